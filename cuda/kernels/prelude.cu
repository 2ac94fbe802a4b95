// The element types, their conversions and the functions that ir.Fn names. Like
// every file here it includes nothing of the toolkit's, whose headers users lack.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_real = is_same<T, float> || is_same<T, double>;

template <class To, class From> INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T> INLINE T highest() {
  if constexpr (is_real<T>) return T(__int_as_float(0x7f800000));
  else if constexpr (is_same<T, u8>) return 0xff;
  else return T(~0ull >> (65 - 8 * sizeof(T)));
}

template <class T> INLINE T lowest() {
  if constexpr (is_real<T>) return -highest<T>();
  else return T(~highest<T>());
}

// A kernel may start while the one before it still runs, which hides the time of its launch. It
// must call this before it touches memory. That waits for the other's end, and lets the next one start.
INLINE void follow() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Conversions

INLINE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

INLINE float widen(f16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}

template <class Half> INLINE Half narrow(float x) {
  if constexpr (is_same<Half, f16>) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
  } else {
#if __CUDA_ARCH__ >= 800
    u32 pair;  // the paired conversion has a higher throughput than the single one
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
    return {u16(pair)};
#else
    const u32 bits = __float_as_uint(x);
    return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  }
}

// Rounds to odd: bits that do not fit leave a mark in the last that does, so that
// rounding the result to a half type gives what rounding x would.
template <class T> INLINE float sticky_float(T x) {
  float y;
  if constexpr (is_same<T, double>) y = __double2float_rz(x);
  else y = __ll2float_rz(x);
  return __uint_as_float(__float_as_uint(y) | (T(y) != x));
}

template <class Integer, class Real> INLINE Integer saturate(Real x) {
  if (x != x) return 0;
  if (x <= Real(lowest<Integer>())) return lowest<Integer>();
  if (x >= Real(highest<Integer>())) return highest<Integer>();
  return Integer(x);
}

// Computed<T> is the type in which floats of type T are computed.
template <class T> struct Computation { using Type = T; };
template <> struct Computation<f16> { using Type = float; };
template <> struct Computation<bf16> { using Type = float; };
template <class T> using Computed = typename Computation<T>::Type;

// Follows kernel.Cast: floats round once, integers wrap, a float saturates to an
// integer with NaN as 0, and whatever is not zero is true.
template <class To, class From> INLINE To convert(From x) {
  if constexpr (is_same<To, From>) return x;
  else if constexpr (is_half<From>) return convert<To>(widen(x));
  else if constexpr (is_same<To, bool>) return x != 0;
  else if constexpr (is_half<To> && (is_same<From, float> || sizeof(From) <= 2)) return narrow<To>(float(x));
  else if constexpr (is_half<To>) return narrow<To>(sticky_float(x));
  else if constexpr (is_real<From> && !is_real<To>) return saturate<To>(x);
  else if constexpr (is_same<From, i64> && is_same<To, float>) return x == i32(x) ? float(i32(x)) : float(x);  // 64 bits convert at the rate of float64
  else return To(x);
}

// Elementwise functions. Integers compute unsigned where they must wrap.

template <class T> INLINE T plus(T a, T b) { return a + b; }
template <class T> INLINE T minus(T a, T b) { return a - b; }
template <class T> INLINE T times(T a, T b) { return a * b; }
template <class T> INLINE T divide(T a, T b) { return a / b; }
INLINE i64 plus(i64 a, i64 b) { return u64(a) + u64(b); }
INLINE i64 minus(i64 a, i64 b) { return u64(a) - u64(b); }
INLINE i64 times(i64 a, i64 b) { return u64(a) * u64(b); }

// It has no branch. With branches on a divisor that is a parameter, NVRTC 13.0 can take many minutes for one kernel.
INLINE i64 divide(i64 a, i64 b) {
  const i64 safe = b == 0 || b == -1 ? 1 : b, floored = a / safe - ((a % safe != 0) & ((a < 0) != (safe < 0)));
  return safe == b ? floored : times(a, b);
}

template <class T> INLINE T larger(T a, T b) { return a != a || b != b ? a + b : max(a, b); }
template <class T> INLINE T smaller(T a, T b) { return a != a || b != b ? a + b : min(a, b); }

#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T> INLINE T magnitude(T a) { return fabs(a); }
INLINE i64 magnitude(i64 a) { return a < 0 ? minus(0ll, a) : a; }

// The compiler would take a constant base's logarithm more exactly than the GPU does, and the two forms
// of a kernel would differ. So the base gains a zero that it cannot see: grids have one dimension.
INLINE float power(float a, float b) { return pow(__uint_as_float(__float_as_uint(a) | (gridDim.y - 1)), b); }
INLINE double power(double a, double b) { return pow(__longlong_as_double(__double_as_longlong(a) | (gridDim.y - 1)), b); }

INLINE i64 power(i64 a, i64 b) {
  i64 result = 1;
  for (; b > 0; b >>= 1, a = times(a, a)) {
    if (b & 1) result = times(result, a);
  }
  return result;
}

// The low and the high half of a product. Written in C++, each takes one more addition.
INLINE uint2 halves(u32 a, u32 b) {
  uint2 product;
  asm("{ .reg .b64 p; mul.wide.u32 p, %2, %3; mov.b64 {%0, %1}, p; }" : "=r"(product.x), "=r"(product.y) : "r"(a), "r"(b));
  return product;
}

// A block of Philox4x32-10.
INLINE uint4 random_block(u64 seed, u64 stream, u64 block) {
  u32 k0 = seed, k1 = seed >> 32;
  uint4 c = {u32(block), u32(block >> 32), u32(stream), u32(stream >> 32)};
  UNROLL for (int round = 0; round < 10; round++, k0 += 0x9e3779b9, k1 += 0xbb67ae85) {
    const uint2 p = halves(c.x, 0xd2511f53), q = halves(c.z, 0xcd9e8d57);
    c = {q.y ^ c.y ^ k0, q.x, p.y ^ c.w ^ k1, p.x};
  }
  return c;
}

// As kernel.RandomWord.
INLINE i64 random_word(u64 seed, u64 stream, u64 index) {
  const uint4 c = random_block(seed, stream, index / 4);
  return index & 2 ? (index & 1 ? c.w : c.z) : (index & 1 ? c.y : c.x);
}
