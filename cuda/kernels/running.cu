// Running<T> is a sum that takes one element at a time, for routines. All zeros stand for no elements.
#pragma once
#include "reducers.cu"

template <class T> struct Running {
  struct Settings { using Out = T; };
  using R = Sum<T, Settings>;

  typename R::State state;

  static INLINE Running of(T x) {
    Running sum{};
    R::add(sum.state, Pack<T, 1>{x});
    return sum;
  }
  static INLINE Running of(Running sum) { return sum; }
  INLINE Running operator+(Running other) const { return {R::merge(state, other.state)}; }
  INLINE T over(T divisor) const { return R::finish(state, divisor); }
  INLINE explicit operator T() const { return over(1); }
};

// The number (hi + lo)·2^exponent, of which hi is the nearest float. Only sums beyond the floats need float64.
template <> struct Running<float> {
  float hi, lo;
  i32 exponent;

  static INLINE Running of(float x) { return {x, 0, 0}; }
  static INLINE Running of(Running sum) { return sum; }

  INLINE Running operator+(Running other) const {
    const Twofold sum = Twofold{hi, lo} + Twofold{other.hi, other.lo};
    const float nearest = sum.hi + sum.lo;
    if ((exponent | other.exponent) != 0 || !isfinite(nearest)) return add_widely(*this, other);
    return {nearest, sum.lo - (nearest - sum.hi), 0};
  }

  INLINE float over(float divisor) const {
    const float rough = hi / divisor;
    return scaled(isfinite(rough) ? rough + (fmaf(-rough, divisor, hi) + lo) / divisor : rough);
  }
  INLINE explicit operator float() const { return scaled(hi); }

 private:
  static constexpr int far = 64;

  INLINE float scaled(float x) const { return exponent == 0 ? x : x * 0x1p64f; }

  static __device__ __noinline__ Running add_widely(Running a, Running b) {
    const double sum = (double(a.hi) + a.lo) * two_to(a.exponent) + (double(b.hi) + b.lo) * two_to(b.exponent);
    if (!isfinite(sum)) return of(float(sum));
    const int exponent = fabs(sum) > 0x1p126 ? far : 0;
    const double rest = sum * two_to(-exponent);
    return {float(rest), float(rest - float(rest)), exponent};
  }
};

// lower/cumsum.go has these sizes too.
static_assert(sizeof(Running<float>) == 12 && sizeof(Running<double>) == 24 && sizeof(Running<i64>) == 8);
