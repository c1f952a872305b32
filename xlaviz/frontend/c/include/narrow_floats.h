// The functions that half and nv_bfloat16 share. Each of those is one of clang's own arithmetic types.
#pragma once

#define __XV_PAIR_UNARY(P, name, scalar) __XV_INLINE P name(P a) { return {scalar(a.x), scalar(a.y)}; }
#define __XV_PAIR_BINARY(P, name, scalar) __XV_INLINE P name(P a, P b) { return {scalar(a.x, b.x), scalar(a.y, b.y)}; }
#define __XV_NARROW_MATH(T, P, name) __XV(#name) T h##name(T); __XV_PAIR_UNARY(P, h2##name, h##name)
#define __XV_NARROW_OPERATOR(T, P, name, op) \
  __XV_INLINE T name(T a, T b) { return a op b; } \
  __XV_PAIR_BINARY(P, name##2, name) __XV_PAIR_BINARY(P, operator op, name) \
  __XV_INLINE P& operator op##=(P& a, P b) { return a = a op b; }
#define __XV_NARROW_TEST(T, P, name, op) \
  __XV_INLINE bool __h##name(T a, T b) { return a op b; } \
  __XV_INLINE P __h##name##2(P a, P b) { return {T(a.x op b.x), T(a.y op b.y)}; } \
  __XV_INLINE bool __hb##name##2(P a, P b) { return a.x op b.x && a.y op b.y; }

#define __XV_NARROW_FLOAT(T, P, name) \
  struct __align__(4) P { T x, y; }; \
  __XV("convert") T __float2##name(float); __XV("convert") T __float2##name##_rn(float); \
  __XV("convert") T __double2##name(double); __XV("convert") float __##name##2float(T); \
  __XV_CONVERSIONS(T, name) __XV_CONVERT(T, name, short, short) __XV_CONVERT(T, name, unsigned short, ushort) \
  __XV("bitcast") short __##name##_as_short(T); __XV("bitcast") unsigned short __##name##_as_ushort(T); \
  __XV("bitcast") T __short_as_##name(short); __XV("bitcast") T __ushort_as_##name(unsigned short); \
  __XV("tuple") P make_##name##2(T, T); __XV("tuple") P __halves2##name##2(T, T); \
  __XV_INLINE P __##name##2##name##2(T a) { return {a, a}; } \
  __XV_INLINE P __float2##name##2_rn(float a) { return {T(a), T(a)}; } \
  __XV_INLINE P __floats2##name##2_rn(float a, float b) { return {T(a), T(b)}; } \
  __XV_INLINE P __float22##name##2_rn(float2 a) { return {T(a.x), T(a.y)}; } \
  __XV_INLINE float2 __##name##22float2(P a) { return {float(a.x), float(a.y)}; } \
  __XV_INLINE T __low2##name(P a) { return a.x; } __XV_INLINE T __high2##name(P a) { return a.y; } \
  __XV_INLINE float __low2float(P a) { return a.x; } __XV_INLINE float __high2float(P a) { return a.y; } \
  __XV_INLINE P __low2##name##2(P a) { return {a.x, a.x}; } __XV_INLINE P __high2##name##2(P a) { return {a.y, a.y}; } \
  __XV_INLINE P __lowhigh2highlow(P a) { return {a.y, a.x}; } \
  __XV_NARROW_OPERATOR(T, P, __hadd, +) __XV_NARROW_OPERATOR(T, P, __hsub, -) \
  __XV_NARROW_OPERATOR(T, P, __hmul, *) __XV_NARROW_OPERATOR(T, P, __hdiv, /) __XV_PAIR_BINARY(P, __h2div, __hdiv) \
  __XV("add") T __hadd_rn(T, T); __XV("subtract") T __hsub_rn(T, T); __XV("multiply") T __hmul_rn(T, T); \
  __XV("fma") T __hfma(T, T, T); \
  __XV_INLINE P __hfma2(P a, P b, P c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
  __XV("negate") T __hneg(T); __XV_PAIR_UNARY(P, __hneg2, __hneg) __XV_PAIR_UNARY(P, operator-, __hneg) \
  __XV("abs") T __habs(T); __XV_PAIR_UNARY(P, __habs2, __habs) \
  __XV("fmin") T __hmin(T, T); __XV_PAIR_BINARY(P, __hmin2, __hmin) __XV("minimum") T __hmin_nan(T, T); \
  __XV("fmax") T __hmax(T, T); __XV_PAIR_BINARY(P, __hmax2, __hmax) __XV("maximum") T __hmax_nan(T, T); \
  __XV_NARROW_TEST(T, P, eq, ==) __XV_NARROW_TEST(T, P, lt, <) __XV_NARROW_TEST(T, P, le, <=) \
  __XV_NARROW_TEST(T, P, gt, >) __XV_NARROW_TEST(T, P, ge, >=) \
  __XV_INLINE bool __hne(T a, T b) { return a < b || a > b; } \
  __XV("isnan") bool __hisnan(T); __XV_INLINE int __hisinf(T a) { return isinf(float(a)) ? a < T(0) ? -1 : 1 : 0; } \
  __XV_NARROW_MATH(T, P, sqrt) __XV_NARROW_MATH(T, P, rsqrt) __XV_NARROW_MATH(T, P, exp) __XV_NARROW_MATH(T, P, exp2) \
  __XV_NARROW_MATH(T, P, exp10) __XV_NARROW_MATH(T, P, log) __XV_NARROW_MATH(T, P, log2) __XV_NARROW_MATH(T, P, log10) \
  __XV_NARROW_MATH(T, P, sin) __XV_NARROW_MATH(T, P, cos) __XV_NARROW_MATH(T, P, tanh) __XV_NARROW_MATH(T, P, floor) \
  __XV_NARROW_MATH(T, P, ceil) __XV_NARROW_MATH(T, P, trunc) __XV_NARROW_MATH(T, P, rint) \
  __XV_INLINE T hrcp(T a) { return T(1) / a; } __XV_PAIR_UNARY(P, h2rcp, hrcp) \
  __XV("atomic add") T atomicAdd(T*, T); \
  __XV_INLINE P atomicAdd(P* p, P a) { return {atomicAdd(&p->x, a.x), atomicAdd(&p->y, a.y)}; }
