// One small kernel for each feature of the language. A section has definitions, and then a body for `host.wrap`.

//// promotions
KERNEL {
  unsigned char a = i[0], b = 200;
  o[0] = a + b;
  o[1] = -a;
  o[2] = ~b;
  o[3] = (a += b);
  o[4] = -1 < 1u;
  o[5] = threadIdx.x - 3;
  o[6] = (int)(threadIdx.x - 3) / 2;
  o[7] = i[1] % 3 + sizeof(a + b);
}

//// compound assignments
KERNEL {
  int a = t;
  a *= 1.5;
  short s = 30000;
  s += s;
  signed char c = -t;
  c >>= 1LL;
  bool b = t;
  b += 2;
  float x = f[0];
  x /= 3.0;
  int n = -7;
  n /= 2u;
  o[0] = a;
  o[1] = s;
  o[2] = c;
  o[3] = b;
  o[4] = n;
  r[0] = x++;
  r[1] = x;
  (a += 2) *= 3;
  o[5] = a;
  o[6] = a = s = 70000;
}

//// literals
KERNEL {
  r[0] = 0.1;
  r[1] = 0.1f;
  r[2] = 1 / 2;
  r[3] = 0x1p-3;
  r[4] = -INFINITY;
  r[5] = FLT_MAX;
  r[6] = M_PI;
  o[0] = 0xffffffff + 1;
  o[1] = 4294967295 + 1;
  o[2] = '\xff';
  o[3] = 017 + 0b11 + 1'000;
  o[4] = INT_MIN;
  o[5] = ~0ULL >> 1;
  o[6] = std::numeric_limits<short>::min();
  o[7] = std::numeric_limits<uint32_t>::max();
}

//// loops with parts left out
#define FOREVER for (;;)
KERNEL {
  int a = 0, b = 0;
  for (; a < t;) a += 2;
  for (b = 1;;)
    if (++b > t) break;
  o[0] = a;
  o[1] = b;
  for (;; a++)
    if (a > 20) break;
  FOREVER {
    if (b++ > 30) break;
  }
  bool go;
  for (go = t > 3; go;) go = ++a < 25;
  o[2] = a;
  o[3] = b;
}

//// conditions that declare
KERNEL {
  if (int a = t % 3)
    o[0] = a;
  else
    o[1] = a + 1;
  if (int a = t; a > 4) o[2] = a;
  int n = t;
  while (int half = n / 2) o[3] += n = half;
  switch (int k = t % 2) {
    case 1:
      o[4] = k;
  }
  bool b;
  if (b = t > 2; !b) o[5] = 1;
  if (t > 3)
    b = t > 5;
  else
    o[6] = 2;
  o[7] = b;
  if (n = t; int m = n % 2) r[0] = m;
}

//// switch
enum { A, B };
KERNEL {
  for (int k = 0; k < 4; k++) {
    switch ((t + k) % 5) {
      case A:
        o[0]++;
      case B:
        o[1]++;
        break;
      default:
        o[2]++;
      case 3:
        if (t > 8) continue;
        o[3]++;
    }
    o[4]++;
  }
  switch (t) {
    case 2 ... 5:
      o[5] = 1;
      break;
    case 7:
      o[5] = 2;
  }
}

//// enums
enum class Color : unsigned char { red = 200, blue };
KERNEL {
  Color c = t % 2 ? Color::red : Color::blue;
  o[0] = (int)c;
  o[1] = c == Color::red;
  o[2] = sizeof c;
}

//// pointers
KERNEL {
  int* p = i + 7;
  int* q = &i[2];
  o[0] = p - q;
  o[1] = *--p + p[-1] + 2 [q];
  o[2] = p > q;
  for (int* s = i; s != i + 8; ++s) o[3] += *s;
  q += t % 3;
  o[4] = *(1 + q);
  o[5] = ((char*)i)[t];
  int (*rows)[2] = (int (*)[2])i;
  o[6] = rows[t % 4][1];
  void* v = i;
  o[7] = *(short*)v + (size_t)q % 8;
}

//// pointers into two arrays
KERNEL {
  int own[2] = {5, 6};
  int* p = t % 2 ? i : own;
  p[1] += 2;
  o[0] = *p + own[1];
  int* q = t < 5 ? i + 1 : nullptr;
  if (q) o[1] = *q;
  o[2] = q == nullptr;
  o[6] = (p == i) + 2 * ((size_t)i == (size_t)f);
  int a = 1, b = 2;
  (t % 3 ? a : b) = 7;
  o[3] = 10 * a + b;
  int *from = i, *to = own;
  for (int k = 0; k < 3; k++) {
    to[0] = from[0] + 1;
    std::swap(from, to);
  }
  o[4] = *from;
  int* both[2] = {i, own};
  for (int k = 0; k < 4; k++) o[5] += *both[k % 2];
}

//// pointers to variables
__device__ void split(int n, int* high, int* low) {
  *high = n / 4;
  *low = n % 4;
}
KERNEL {
  int a = t, b = 0;
  int* p = &a;
  int** pp = &p;
  **pp += 1;
  split(a, &a, &b);
  o[0] = a;
  o[1] = b;
  float x = f[0];
  o[2] = *(int*)&x;
  reinterpret_cast<unsigned&>(x) ^= 1u << 31;
  r[0] = x;
}

//// references
__device__ int& at(int* p, int n) { return p[n]; }
__device__ int& larger(int& a, int& b) { return a > b ? a : b; }
__device__ int least(const int& a, const int& b) { return a < b ? a : b; }
template <int N>
__device__ int total(int (&a)[N]) {
  int s = 0;
  for (int x : a) s += x;
  return s;
}
KERNEL {
  int a = t;
  int& b = a;
  b++;
  const double& c = a;
  a++;
  o[0] = a;
  r[0] = c;
  at(i, 2) = 5;
  larger(a, i[1]) = 0;
  o[1] = a;
  o[2] = least(t, 4);
  o[3] = total(reinterpret_cast<int (&)[8]>(*i));
}

//// arrays
__device__ int last(int a[][3]) { return a[1][0]; }
KERNEL {
  int m[2][3] = {1, 2, 3, 4}, n[][2] = {{t}, {2, 3}};
  float z[40] = {};
  char s[] = "ab\n";
  o[0] = m[t % 2][t % 3];
  o[1] = n[0][0] + n[0][1] + sizeof n;
  r[0] = z[t];
  o[2] = s[t % 4];
  for (auto& row : m)
    for (int& x : row) x *= 2;
  o[3] = last(m) + (&m[0][0])[3];
}

//// tables
__device__ const int PRIMES[] = {2, 3, 5, 7};
__constant__ float FILTER[2][3] = {{1, -2.5f}, {1 / 3.0f}};
struct Pair {
  int n;
  float x;
};
__constant__ Pair PAIRS[] = {{1, 2}, {3, 4}};
constexpr float2 ORIGIN{1, 2};
constexpr int twice(int n) { return 2 * n; }
constexpr int N = twice(4);
KERNEL {
  o[0] = PRIMES[t % 4];
  r[0] = FILTER[t % 2][t % 3];
  static const short own[] = {-1, 9};
  o[1] = own[t % 2];
  r[1] = PAIRS[t % 2].x + PAIRS[1].n;
  o[2] = N;
  r[2] = ORIGIN.y;
}

//// structs
struct Inner {
  short n;
  double x;
};
struct Outer {
  char tag;
  Inner in;
  int v[2];
};
__device__ Outer bump(Outer s) {
  s.in.n++;
  s.in.x /= 2;
  return s;
}
KERNEL {
  Outer a = {1, {2, 3.5}, 4, 5}, b{}, c = {.tag = 'x'}, d;
  b = a;
  b.in.n += t;
  d = bump(b);
  o[0] = b.in.n;
  o[1] = d.in.n;
  o[2] = d.v[t % 2] + c.tag + c.v[1];
  r[0] = bump(a).in.x;
  o[3] = sizeof a;
  auto [n, x] = d.in;
  r[1] = n + x;
  auto& [m, y] = a.in;
  m = 9;
  o[4] = a.in.n;
  Inner e = t % 2 ? a.in : Inner();
  o[5] = e.n;
}

//// structs in memory
struct Mixed {
  short a, b;
  int c;
};
KERNEL {
  Mixed* p = (Mixed*)i;
  Mixed m = p[t % 2];
  o[0] = m.a;
  o[1] = m.b;
  o[2] = p->c;
  m.b++;
  p[2] = m;
  p[3].a = 1;
  Mixed own[2];
  own[t % 2].c = t;
  m = own[t % 2];
  o[3] = m.c;
}

//// classes
struct Complex {
  float re, im;
  __device__ Complex(float a, float b = 0) : re(a), im(b) {}
  __device__ Complex() : Complex(1, 2) {}
  __device__ Complex operator-() const { return {-re, -im}; }
  __device__ Complex& operator+=(Complex z) {
    re += z.re;
    this->im += z.im;
    return *this;
  }
  __device__ float sum() const { return re + im; }
  __device__ operator double() const { return sum(); }
  __device__ Complex operator+(int n) const { return Complex(re + n, im); }
};
struct Span {
  int* p;
  int n;
  __device__ int& operator[](int k) const { return p[k]; }
  __device__ Span tail() const { return {p + 1, n - 1}; }
  static __device__ int unit() { return 1; }
};
struct Base {
  int n;
  __device__ int twice() { return 2 * n; }
};
struct Child : Base {
  int extra = n + 1;
  __device__ Child(int k) : Base{k} {}
};
struct Defaults {
  int a = 3, b = a + 1;
};
KERNEL {
  Complex z(f[0], f[1]), w, many[2];
  w += z + 2;
  r[0] = w.re;
  r[1] = (-w).sum();
  r[2] = w;
  r[3] = many[t % 2].im;
  Span s{i, 3};
  s[1] = 4;
  o[0] = s.tail()[0] + Span::unit();
  Child c(t);
  o[1] = c.twice() + c.extra;
  Base b = c;
  o[2] = b.n;
  Base* p = &c;
  o[3] = p->n;
  static_cast<Base&>(c).n = 8;
  o[6] = c.n;
  Defaults d;
  o[4] = d.b;
  Defaults e{t};
  o[5] = e.b;
}

//// unions
struct Tagged {
  int tag;
  union {
    int whole;
    short low;
  };
};
KERNEL {
  union {
    float x;
    unsigned bits;
    unsigned char bytes[4];
  } u;
  u.x = f[0];
  o[0] = u.bits;
  o[1] = u.bytes[t % 4];
  Tagged a{1, {t}}, b = a;
  o[2] = b.low + b.tag;
}

//// vectors
KERNEL {
  float4 v = *(float4*)f;
  v.y += v.w;
  ((float4*)f)[1] = v;
  r[0] = ((float*)&v)[t % 4];
  __align__(16) float own[4];
  reinterpret_cast<float4&>(own[0]) = make_float4(1, 2, 3, t);
  r[1] = own[3];
  float3 w = ((float3*)f)[1];
  r[2] = w.z;
  uchar4 c = ((uchar4*)i)[2];
  o[0] = c.x + c.w;
  int4 bits = *(int4*)f;
  o[1] = bits.z;
  float2 two[2] = {{1, 2}, {3, 4}};
  r[3] = two[t % 2].y;
}

//// bytes
KERNEL {
  float x = f[0];
  int n;
  memcpy(&n, &x, sizeof n);
  o[0] = n;
  short s[4];
  memcpy(s, i, 8);
  o[1] = s[t % 4];
  memset(i + 4, 0xab, 4 * (t % 3));
  long long wide = 0;
  memcpy(&wide, &x, 3);
  o[2] = wide;
  float2 pair = {x, 2};
  memcpy(o + 3, &pair, 8);
}

//// templates
template <int N, class T>
__device__ T scale(T x, int by = N) {
  if constexpr (std::is_same_v<T, float>)
    return x * by;
  else
    return x + sizeof(T);
}
template <class... T>
__device__ auto sum(T... x) {
  return (x + ...) + sizeof...(x);
}
template <int N>
__device__ int power(int x) {
  return x * power<N - 1>(x);
}
template <>
__device__ int power<0>(int) {
  return 1;
}
template <class T, int N>
struct Row {
  T v[N];
  static constexpr int size = N;
  __device__ void fill(T x) {
    for (int k = 0; k < N; k++) v[k] = x + k;
  }
};
struct Twice {
  __device__ int operator()(int x) { return 2 * x; }
};
__device__ int negated(int x) { return -x; }
template <int (*F)(int)>
__host__ __device__ int fixed(int x) {
  return F(x);
}
template <class F>
__device__ int apply(F f, int x) {
  return f(x);
}
__device__ int factorial(int n) { return n ? n * factorial(n - 1) : 1; }
KERNEL {
  r[0] = scale<2>(f[0]);
  o[0] = scale<0>(i[0], 1);
  o[1] = sum(t, 2, 3LL);
  o[2] = power<3>(t);
  Row<short, 3> row;
  row.fill(t);
  o[3] = row.v[2] + row.size;
  o[4] = apply(Twice(), t) + apply(negated, t);
  o[5] = factorial(5) + fixed<negated>(t);
}

//// lambdas
__device__ auto adder(int n) {
  return [n](int k) { return n + k; };
}
struct Box {
  int n;
  __device__ int get() {
    return [&] { return n + 1; }();
  }
};
KERNEL {
  int a = t;
  const int two = 2;
  auto copy = [=](int k) { return a + i[k] * two; };
  auto add = [&](auto k) { a += k; };
  add(3);
  add(1.5);
  o[0] = copy(1);
  o[1] = a;
  o[2] = [b = a + 1, &a] { return a++ + b; }();
  o[3] = a;
  auto next = [a]() mutable { return a++; };
  next();
  o[4] = next() + a;
  o[5] = adder(t)(2);
  o[6] = Box{t}.get();
}

//// short circuits
KERNEL {
  int a = 0;
  o[0] = t > 3 && a++;
  o[1] = t > 7 || (a += 2);
  o[2] = (a++, t ? a : -a);
  t % 2 ? (void)a++ : (void)0;
  o[3] = a;
  o[4] = !f[0] + (f[1] && i);
}

//// math
KERNEL {
  float x = f[0], y = fabsf(f[1]);
  r[0] = sqrtf(y) + expf(-y) + logf(y) + tanhf(x);
  r[1] = pow(y, 2) + pow(2, t);
  r[2] = sin(x) + cos(t) + atan2f(x, y);
  r[3] = floorf(x) + ceil(x) + roundf(x) + rintf(x) + truncf(x);
  r[4] = fmodf(x, y) + fminf(x, NAN) + fmaf(x, y, 1);
  r[5] = erff(x) + copysignf(1, x);
  o[0] = abs(i[0]) + lrintf(x);
  o[1] = isnan(sqrtf(x)) + 2 * isinf(x / 0);
  float s, c;
  sincosf(x, &s, &c);
  r[6] = s - c;
  r[7] = ldexpf(x, t) + frexpf(x, i);
}
