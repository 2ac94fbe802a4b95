// The ways to fold elements: one struct for each ir.Reducer, with
//
//   Element, State
//   zero()               the State of no elements
//   neutral()            an Element that changes no State, to fill a batch with
//   add(state, batch)    takes in up to 32 elements
//   merge(a, b)
//   finish(state, n)     the result for a divisor n, before it is rounded to the output's type
//
// A batch is folded pairwise in its own type, so its error is a few ulp, and only
// its total goes into the wider State. So the error does not grow with the length,
// and float32 data costs one float64 addition per batch, not per element. A batch
// whose total has left the safe range is scaled and folded again, from registers.
//
// K is the generated kernel, which has the settings P and Out.
#pragma once
#include "access.cu"

// Combines term(x[First]), ..., term(x[First + Count - 1]) as a tree. Its left halves are
// powers of two, so that neutral elements at the end do not change how the others are combined.
template <int First, int Count, class X, class Term, class Combine> INLINE auto tree(const X& x, Term term, Combine combine) {
  constexpr int left = Count > 16 ? 16 : Count > 8 ? 8 : Count > 4 ? 4 : Count > 2 ? 2 : 1;
  if constexpr (Count == 1) return term(x[First]);
  else return combine(tree<First, left>(x, term, combine), tree<First + left, Count - left>(x, term, combine));
}

template <class T, int N, class Term> INLINE auto total(const Pack<T, N>& x, Term term) {
  return tree<0, N>(x, term, [](auto a, auto b) { return a + b; });
}

// The number hi + lo. It has twice a float's precision, at the speed of floats: consumer cards are slow at float64.
struct Twofold {
  float hi, lo = -0.0f;  // which the compiler knows to add nothing

  INLINE Twofold operator+(Twofold other) const {
    const float sum = hi + other.hi, from_other = sum - hi;
    return {sum, lo + other.lo + ((hi - (sum - from_other)) + (other.hi - from_other))};
  }

  INLINE Twofold operator*(Twofold other) const {
    const float product = hi * other.hi;
    return {product, fmaf(lo, other.hi, fmaf(hi, other.lo, fmaf(hi, other.hi, -product)))};
  }

  // A zero keeps its sign, and an infinity leaves out its lo, which is NaN.
  INLINE explicit operator double() const { return fabsf(lo) > 0 ? double(hi) + lo : hi; }
};

// 2^n, for n within the range of normal doubles.
INLINE double two_to(int n) { return __hiloint2double((n + 1023) << 20, 0); }

// Accumulator<T> is a sum of values x·2^exponent that neither overflows nor drifts.
template <class T> struct Accumulator;

template <> struct Accumulator<float> {
  // Totals of squares from `least` on have lost nothing to underflow. Those of a
  // batch scaled by 2^up or 2^-down are safe if its plain total was too small or large.
  static constexpr float least = 0x1p-100f, most = 0x1.fffffep127f;
  static constexpr int up = 100, down = 70, sum_down = 8;

  double sum;

  static INLINE Accumulator of(double x, int exponent = 0) { return {x * two_to(exponent)}; }
  INLINE Accumulator operator+(Accumulator other) const { return {sum + other.sum}; }
  INLINE double over(double divisor) const { return sum / divisor; }
  INLINE double root_over(double divisor) const { return sqrt(sum / divisor); }
};

// The number (hi + lo)·2^exponent, like kernel.Wide.
template <> struct Accumulator<double> {
  static constexpr double least = 0x1p-900, most = 0x1p900;
  static constexpr int up = 600, down = 600, sum_down = 128;

  double hi, lo;
  i64 exponent;

  static INLINE Accumulator of(double x, int exponent = 0) { return {x, 0, exponent}; }

  INLINE Accumulator operator+(Accumulator other) const {
    return exponent == other.exponent ? plus_aligned(other) : plus_unaligned(*this, other);
  }

  INLINE double over(double divisor) const { return ldexp(mantissa() / divisor, int(exponent)); }
  INLINE double root_over(double divisor) const { return ldexp(sqrt(mantissa() / divisor), int(exponent / 2)); }

 private:
  INLINE double mantissa() const { return isfinite(hi) ? hi + lo : hi; }

  INLINE Accumulator plus_aligned(Accumulator other) const {
    const double sum = hi + other.hi, from_other = sum - hi;
    return {sum, lo + other.lo + ((hi - (sum - from_other)) + (other.hi - from_other)), exponent};
  }

  static __device__ __noinline__ Accumulator plus_unaligned(Accumulator a, Accumulator b) {
    if (a.hi == 0 && a.lo == 0) return b;
    if (b.hi == 0 && b.lo == 0) return a;
    const Accumulator large = a.exponent > b.exponent ? a : b, small = a.exponent > b.exponent ? b : a;
    const int shift = small.exponent - large.exponent;
    return large.plus_aligned({ldexp(small.hi, shift), ldexp(small.lo, shift), large.exponent});
  }
};

template <class T> struct Additive {
  using Element = T;
  using State = Accumulator<T>;
  static INLINE State zero() { return State::of(0); }
  static INLINE T neutral() { return 0; }
  static INLINE State merge(State a, State b) { return a + b; }
};

template <class T, class K, bool Abs> struct Total : Additive<T> {
  using State = Accumulator<T>;

  template <int N> static INLINE void add(State& state, const Pack<T, N>& x) {
    const auto term = [](T v) { return Abs ? fabs(v) : v; };
    const T scale = two_to(-State::sum_down);
    if constexpr (sizeof(typename K::Out) > sizeof(T)) {
      const Twofold sum = total(x, [&](T v) { return Twofold{term(v)}; });
      if (fabsf(sum.hi + sum.lo) <= State::most) state = state + State::of(double(sum));
      else state = state + State::of(double(total(x, [&](T v) { return Twofold{term(v) * scale}; })), State::sum_down);
    } else {
      const T sum = total(x, term);
      if (fabs(sum) <= State::most) state = state + State::of(sum);
      else state = state + State::of(total(x, [&](T v) { return term(v) * scale; }), State::sum_down);
    }
  }

  static INLINE double finish(State state, double divisor) { return state.over(divisor); }
};

template <class T, class K> struct Sum : Total<T, K, false> {};
template <class T, class K> struct SumAbs : Total<T, K, true> {};

template <class T, class K> struct RootSquare : Additive<T> {
  using State = Accumulator<T>;

  template <int N> static INLINE void add(State& state, const Pack<T, N>& x) {
    const T sum = total(x, [](T v) { return v * v; });
    if (sum >= State::least && sum <= State::most) {
      state = state + State::of(sum);
    } else {
      const bool small = sum < State::least;
      const T scale = small ? T(two_to(State::up)) : T(two_to(-State::down));
      state = state + State::of(total(x, [&](T v) { return (v * scale) * (v * scale); }), small ? -2 * State::up : 2 * State::down);
    }
  }

  static INLINE double finish(State state, double divisor) { return state.root_over(divisor); }
};

INLINE float rough_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The hardware's logarithm is good to 2^-22 only near 1. So a batch is scaled by
// the power of two 2^-e that brings its dominant element there, and the factor
// 2^(P·e) is put back as a whole power of two and a fraction inside each term.
template <class T, class K> struct RootPower : Additive<float> {
  static constexpr double P = K::P;
  // The first part times an exponent is exact.
  static constexpr float p_hi = int(P * 1024) / 1024.0f, p_lo = P - p_hi;

  static INLINE float neutral() { return P > 0 ? 0 : highest<float>(); }

  template <int N> static INLINE void add(State& state, const Pack<float, N>& x) {
    const float dominant = tree<0, N>(x, [](float v) { return fabsf(v); }, [](float a, float b) { return P > 0 ? fmaxf(a, b) : fminf(a, b); });
    if (dominant >= 0x1p-126f) state = state + powers<0>(x, dominant);
    else state = state + powers<32>(x, dominant);
  }

  static INLINE double finish(State state, double) {
    const double sum = state.sum;
    const int high = __double2hiint(sum), e = (high >> 20) - 1023;
    if (e == -1023 || e == 1024 || high < 0) return sum != sum ? sum : (sum == 0) == (P > 0) ? 0 : highest<double>();
    const float mantissa = __hiloint2double((high & 0xfffff) | 0x3ff00000, __double2loint(sum));
    const double log = (e + double(log2f(mantissa))) * (1 / P), rounded = log + 0x1.8p52;
    return rough_exp2(log - (rounded - 0x1.8p52)) * two_to(min(max(__double2loint(rounded), -1000), 1000));
  }

 private:
  // Lift is the power of two that makes a subnormal dominant element normal.
  template <int Lift, int N> static INLINE State powers(const Pack<float, N>& x, float dominant) {
    constexpr float lift = 1ull << Lift, shifter = 0x1.8p23f;  // adding it rounds to an integer, in the low bits
    const int biased = min(__float_as_int(dominant * lift) >> 23 & 0xff, 253);
    const float scale = __int_as_float((254 - biased) << 23);
    const float e = __int_as_float(0x4b400000 + biased) - (shifter + 127 + Lift);
    const float rounded = fmaf(p_hi, e, shifter), fraction = fmaf(p_lo, e, fmaf(p_hi, e, shifter - rounded));
    const float sum = total(x, [&](float v) { return rough_exp2(fmaf(float(P), rough_log2(fabsf(v) * lift * scale), fraction)); });
    return State::of(sum, __float_as_int(rounded) - 0x4b400000);
  }
};

template <class T, class K> struct NonZeros {
  using Element = T;
  using State = i64;
  static INLINE State zero() { return 0; }
  static INLINE T neutral() { return 0; }
  template <int N> static INLINE void add(State& state, const Pack<T, N>& x) { state += total(x, [](T v) { return u32(v != 0); }); }
  static INLINE State merge(State a, State b) { return a + b; }
  static INLINE i64 finish(State state, double) { return state; }
};

// The exponent is kept apart, so that only the result can overflow. Every rounding
// of a product reaches the result, so a batch of float32 is multiplied as Twofolds.
template <class T, class K> struct Product {
  using Element = T;
  struct State { double mantissa; i64 exponent; };
  static INLINE State zero() { return {1, 0}; }
  static INLINE T neutral() { return 1; }

  template <int N> static INLINE void add(State& state, const Pack<T, N>& x) {
    int exponent = 0;
    const auto mantissa = [&](T v) {
      int e;
      const T m = frexp(v, &e);
      exponent += e;
      if constexpr (is_same<T, float>) return Twofold{m};
      else return m;
    };
    const double product = double(tree<0, N>(x, mantissa, [](auto a, auto b) { return a * b; }));
    state = merge(state, {product, exponent});
  }

  static INLINE State merge(State a, State b) {
    int exponent;
    const double mantissa = frexp(a.mantissa * b.mantissa, &exponent);
    return {mantissa, exponent + a.exponent + b.exponent};
  }

  static INLINE double finish(State state, double) { return ldexp(state.mantissa, int(min(max(state.exponent, -4096ll), 4096ll))); }
};

// The reducers that make no rounding error, and so need no wider State.
template <class T, class Self> struct Exact {
  using Element = T;
  using State = T;
  static INLINE T zero() { return Self::neutral(); }
  static INLINE T term(T x) { return x; }
  static INLINE T finish(T state, double) { return state; }

  template <int N> static INLINE void add(T& state, const Pack<T, N>& x) {
    state = Self::merge(state, tree<0, N>(x, [](T v) { return Self::term(v); }, [](T a, T b) { return Self::merge(a, b); }));
  }
};

template <class T, class K> struct Largest : Exact<T, Largest<T, K>> {
  static INLINE T neutral() { return lowest<T>(); }
  static INLINE T merge(T a, T b) { return larger(a, b); }
};

template <class T, class K> struct Smallest : Exact<T, Smallest<T, K>> {
  static INLINE T neutral() { return highest<T>(); }
  static INLINE T merge(T a, T b) { return smaller(a, b); }
};

template <class T, class K> struct MaxAbs : Exact<T, MaxAbs<T, K>> {
  static INLINE T neutral() { return 0; }
  static INLINE T term(T x) { return fabs(x); }
  static INLINE T merge(T a, T b) { return larger(a, b); }
};

template <class T, class K> struct MinAbs : Exact<T, MinAbs<T, K>> {
  static INLINE T neutral() { return highest<T>(); }
  static INLINE T term(T x) { return fabs(x); }
  static INLINE T merge(T a, T b) { return smaller(a, b); }
};

template <class K> struct Sum<i64, K> : Exact<i64, Sum<i64, K>> {
  static INLINE i64 neutral() { return 0; }
  static INLINE i64 merge(i64 a, i64 b) { return plus(a, b); }
};

template <class K> struct Product<i64, K> : Exact<i64, Product<i64, K>> {
  static INLINE i64 neutral() { return 1; }
  static INLINE i64 merge(i64 a, i64 b) { return times(a, b); }
};

template <class A, class B> struct Two {
  A first;
  B second;
};

template <class A, class B, int N> INLINE Pack<A, N> firsts(const Pack<Two<A, B>, N>& x) {
  Pack<A, N> y;
  UNROLL for (int i = 0; i < N; i++) y[i] = x[i].first;
  return y;
}

template <class A, class B, int N> INLINE Pack<B, N> seconds(const Pack<Two<A, B>, N>& x) {
  Pack<B, N> y;
  UNROLL for (int i = 0; i < N; i++) y[i] = x[i].second;
  return y;
}

// Two reducers that share a pass. K::Out has the types of both results.
template <class R, class S, class K> struct Both {
  using Element = Two<typename R::Element, typename S::Element>;
  using State = Two<typename R::State, typename S::State>;
  static INLINE State zero() { return {R::zero(), S::zero()}; }
  static INLINE Element neutral() { return {R::neutral(), S::neutral()}; }
  static INLINE State merge(State a, State b) { return {R::merge(a.first, b.first), S::merge(a.second, b.second)}; }

  template <int N> static INLINE void add(State& state, const Pack<Element, N>& x) {
    R::add(state.first, firsts(x));
    S::add(state.second, seconds(x));
  }

  static INLINE typename K::Out finish(State state, Two<double, double> n) {
    return {convert<decltype(K::Out::first)>(R::finish(state.first, n.first)), convert<decltype(K::Out::second)>(S::finish(state.second, n.second))};
  }
};
