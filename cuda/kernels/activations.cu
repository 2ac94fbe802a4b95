// Sigmoid, SiLU and GELU. Their float32 forms have no branch, so that a thread's elements overlap, and no float64.
#pragma once
#include "prelude.cu"

INLINE float rough_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// n / d, to little more than half an ulp, if both d and the result are far from overflow and d is normal.
INLINE float quotient(float n, float d) {
  const float r = rough_reciprocal(d), q = n * r;
  return fmaf(fmaf(-d, q, n), r, q);
}

INLINE double quotient(double n, double d) { return n / d; }

template <class T> INLINE T sigmoid(T a) {
  const T e = exp(-fabs(a));
  return quotient(a >= 0 ? T(1) : e, 1 + e);
}

// 2^(x·(hi + lo) + Bias), which must be normal. The power would magnify the error of a rounded product.
template <int Bias> INLINE float exp2_of_product(float x, float hi, float lo) {
  constexpr float shifter = 0x1.8p23f + Bias;  // adding it rounds to an integer, in the low bits
  const float rounded = fmaf(x, hi, shifter), f = fmaf(x, lo, fmaf(x, hi, shifter - rounded));
  const float tail = fmaf(fmaf(fmaf(1.5252734e-5f, f, 1.5403530e-4f), f, 1.3333558e-3f), f, 9.6181291e-3f);
  const float power = fmaf(fmaf(fmaf(fmaf(tail, f, 5.5504109e-2f), f, 2.4022651e-1f), f, 6.9314718e-1f), f, 1);  // 2^f by its series
  return __uint_as_float(__float_as_uint(power) + (__float_as_uint(rounded) << 23));
}

constexpr double log2_of_e = 1.4426950408889634, gelu_linear = 1.5957691216057308, gelu_cubic = 0.07135481627260025;

INLINE double gelu(double a) { return a < -1000 ? -0.0 : a * normcdf(a); }

// The parts of t·Φ(-t), which is e^(-t²/2)·s·Q(s - 1/2) for s = t / (t + 2). Q is a minimax fit with a relative error of 3e-8.
struct NormalTail {
  static constexpr float lead = 0.672407985f;
  float r, s;   // 1 / (t + 2), and t times that
  float rest;   // Q(x) is lead + x·rest
  float power;  // 2^48·e^(-t²/2)

  INLINE explicit NormalTail(float t) : r(rough_reciprocal(t + 2)) {
    constexpr float half_log = -log2_of_e / 2, half_log_lo = -log2_of_e / 2 - half_log;
    constexpr float Q[] = {-0.662808836f, 0.115193136f, 0.29375875f, -0.00771201821f, -0.215822786f,
                           -0.12115439f, 0.111608677f, 0.1853064f, 0.0197211597f, -0.0754557103f};
    const float rough = t * r, p = t * half_log;
    s = fmaf(fmaf(-rough, t, fmaf(-rough, 2, t)), r, rough);
    rest = Q[9];
    UNROLL for (int i = 8; i >= 0; i--) rest = fmaf(rest, s - 0.5f, Q[i]);
    power = exp2_of_product<48>(t, p, fmaf(t, half_log_lo, fmaf(t, half_log, -p)));
  }
};

// max(a, 0) - t·Φ(-t) for t = |a|.
INLINE float gelu(float a) {
  const NormalTail n(fminf(fabsf(a), 14.5f));  // beyond, the term rounds to 0
  return fmaf(fmaf(n.s, n.lead, n.rest * fmaf(n.s, n.s, -0.5f * n.s)) * n.power, -0x1p-48f, larger(a, -0.0f));
}

// x / (1 + 2^u) for u = -x·(hi + lo) between -75 and 175. The scale keeps the divisor finite.
INLINE float gated(float x, float hi, float lo) {
  return copysignf(quotient(x, exp2_of_product<-48>(-x, hi, lo) + 0x1p-48f) * 0x1p-48f, x);
}

INLINE double silu(double a) { return a < -1000 ? -0.0 : a * sigmoid(a); }

INLINE float silu(float a) {
  constexpr float hi = log2_of_e, lo = log2_of_e - hi;
  const float y = gated(fmaxf(a, -110), hi, lo);  // below, the result rounds to 0, and above 20 to a
  return a < 20 ? y : a;
}

INLINE double gelu_tanh(double a) { return a < -1000 ? -0.0 : a / (1 + exp(-a * (gelu_linear + gelu_cubic * a * a))); }

// The gate's rate is p = linear + cubic·a². The first part of `linear` is short enough for linear - p to be exact.
INLINE float gelu_tanh(float a) {
  constexpr float linear = int(gelu_linear * log2_of_e * 0x1p18) * 0x1p-18f, linear_lo = gelu_linear * log2_of_e - linear;
  constexpr float cubic = gelu_cubic * log2_of_e, cubic_lo = gelu_cubic * log2_of_e - cubic;
  const float x = fmaxf(a, -11), square = x * x, p = fmaf(cubic, square, linear);  // below, the result rounds to 0, and above 6 to a
  const float y = gated(x, p, fmaf(cubic, square, linear - p) + fmaf(cubic, fmaf(x, x, -square), fmaf(cubic_lo, square, linear_lo)));
  return a < 6 ? y : a;
}

template <class T> INLINE T gelu_tanh_slope(T a) {
  const T linear = gelu_linear, cubic = gelu_cubic, x = smaller(larger(a, T(-1000)), T(1000));
  const T e = exp(-fabs(x * fma(x * x, cubic, linear)));
  const T large = quotient(T(1), 1 + e), small = e * large;
  return fma(x * fma(x * x, 3 * cubic, linear), small * large, x < 0 ? small : large);
}

template <class T> INLINE T silu_slope(T a) {
  const T x = smaller(larger(a, T(-1000)), T(1000)), e = exp(-fabs(x));
  const T large = quotient(T(1), 1 + e), small = e * large;
  return fma(x, small * large, x < 0 ? small : large);
}

constexpr double normal_peak = 0.3989422804014327;

INLINE double gelu_slope(double a) {
  const double x = smaller(larger(a, -1000.0), 1000.0);
  return fma(x * normal_peak, exp(-0.5 * x * x), normcdf(x));
}

// That at -t is Φ(-t) - t·φ(t), and the two at ±t add up to 1.
INLINE float gelu_slope(float a) {
  const float t = fminf(fabsf(a), 15);  // beyond, it rounds to 0
  const NormalTail n(t);
  const float below = fmaf(fmaf(n.rest, n.s - 0.5f, n.lead), n.r, t * float(-normal_peak)) * n.power * 0x1p-48f;
  return a < 0 ? below : a > 0 ? 1 - below : a + 0.5f;
}
