// What kernels use of the standard headers, for a 64-bit Linux host.
#pragma once

#define __XV_TYPEDEF(T, name) typedef T name; namespace std { using ::name; }
__XV_TYPEDEF(signed char, int8_t) __XV_TYPEDEF(short, int16_t) __XV_TYPEDEF(int, int32_t) __XV_TYPEDEF(long, int64_t)
__XV_TYPEDEF(unsigned char, uint8_t) __XV_TYPEDEF(unsigned short, uint16_t) __XV_TYPEDEF(unsigned, uint32_t)
__XV_TYPEDEF(unsigned long, uint64_t) __XV_TYPEDEF(long, intptr_t) __XV_TYPEDEF(unsigned long, uintptr_t)
typedef long ssize_t;
typedef unsigned long ulong;
typedef unsigned char uchar;

#define CHAR_BIT 8
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295u
#define LONG_MAX 9223372036854775807L
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX (~0UL)
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX (~0ULL)
#define INT8_MAX SCHAR_MAX
#define INT8_MIN SCHAR_MIN
#define UINT8_MAX UCHAR_MAX
#define INT16_MAX SHRT_MAX
#define INT16_MIN SHRT_MIN
#define UINT16_MAX USHRT_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define UINT64_MAX ULONG_MAX
#define SIZE_MAX ULONG_MAX
#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define HUGE_VAL __builtin_inf()
#define HUGE_VALF INFINITY
#define M_E 2.718281828459045
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_PI 3.141592653589793
#define M_PI_2 (M_PI / 2)
#define M_PI_4 (M_PI / 4)
#define M_1_PI 0.3183098861837907
#define M_2_PI (2 * M_1_PI)
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 (M_SQRT2 / 2)
#define CUDART_INF HUGE_VAL
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_PI M_PI
#define CUDART_PI_F float(M_PI)

namespace std {
template <class T, T v> struct integral_constant {
  static constexpr T value = v;
  constexpr operator T() const { return v; }
};
template <bool b> using bool_constant = integral_constant<bool, b>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class T, class U> struct is_same : bool_constant<__is_same(T, U)> {};
template <class T, class U> constexpr bool is_same_v = __is_same(T, U);
#define __XV_TRAIT(name) \
  template <class T> constexpr bool name##_v = __##name(T); \
  template <class T> struct name : bool_constant<name##_v<T>> {};
__XV_TRAIT(is_integral) __XV_TRAIT(is_floating_point) __XV_TRAIT(is_signed) __XV_TRAIT(is_unsigned)
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool b, class T = void> using enable_if_t = typename enable_if<b, T>::type;
template <bool, class T, class F> struct conditional { typedef T type; };
template <class T, class F> struct conditional<false, T, F> { typedef F type; };
template <bool b, class T, class F> using conditional_t = typename conditional<b, T, F>::type;

template <class T> constexpr T min(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T max(T a, T b) { return a < b ? b : a; }
template <class T> constexpr T clamp(T x, T lo, T hi) { return x < lo ? lo : hi < x ? hi : x; }
template <class T> constexpr void swap(T& a, T& b) { T old = a; a = b; b = old; }

template <class T> struct numeric_limits {
  static constexpr T max() { return ~0ULL >> (64 - 8 * sizeof(T) + is_signed_v<T>); }
  static constexpr T min() { return is_signed_v<T> ? -max() - 1 : 0; }
  static constexpr T lowest() { return min(); }
};
#define __XV_LIMITS(T, prefix) template <> struct numeric_limits<T> { \
  static constexpr T max() { return prefix##_MAX; } static constexpr T min() { return prefix##_MIN; } \
  static constexpr T lowest() { return -max(); } static constexpr T epsilon() { return prefix##_EPSILON; } \
  static constexpr T infinity() { return INFINITY; } static constexpr T quiet_NaN() { return NAN; } };
__XV_LIMITS(float, FLT) __XV_LIMITS(double, DBL)
}
namespace cuda { namespace std { using namespace ::std; } }
