#pragma once

#define __XV_COMPLEX(T, C, f) \
  typedef T##2 C; \
  __XV("tuple") C make_##C(T, T); \
  __XV_INLINE T cuCreal##f(C a) { return a.x; } \
  __XV_INLINE T cuCimag##f(C a) { return a.y; } \
  __XV_INLINE T cuCabs##f(C a) { return hypot(a.x, a.y); } \
  __XV_INLINE C cuConj##f(C a) { return {a.x, -a.y}; } \
  __XV_INLINE C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; } \
  __XV_INLINE C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; } \
  __XV_INLINE C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  __XV_INLINE C cuCdiv##f(C a, C b) { \
    T size = cuCabs##f(b); \
    C product = cuCmul##f(a, {b.x / size, -b.y / size}); \
    return {product.x / size, product.y / size}; \
  }
__XV_COMPLEX(float, cuFloatComplex, f)
__XV_COMPLEX(double, cuDoubleComplex, )
typedef cuFloatComplex cuComplex;
__XV("tuple") cuComplex make_cuComplex(float, float);
