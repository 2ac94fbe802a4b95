// The functions that make uniform random numbers normal.
#pragma once
#include "prelude.cu"

// The factor of the highest power comes first.
template <class T, int N> INLINE T polynomial(T x, const T (&factors)[N]) {
  T sum = factors[0];
  UNROLL for (int i = 1; i < N; i++) sum = fma(sum, x, factors[i]);
  return sum;
}

// As ir.NormalQuantile. The result is nearly flat in w, so a rough logarithm is enough.
template <int M, int N> INLINE float normal_quantile(float high, float low, const float (&middle)[M], const float (&tail)[N]) {
  constexpr float minus_ln2 = -0.6931471805599453;
  float log, rough;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log) : "f"((high + low) * fmaf(low, -4, fmaf(high, -4, 4))));
  const float w = log * minus_ln2;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(w));
  const float root = w * rough, far = polynomial(fmaf(fmaf(-root, root, w), 0.5f * rough, root - 3), tail);
  const float near = polynomial(fmaf(log, minus_ln2, -1), middle);
  return (w < 4 ? near : far) * fmaf(low, 2, fmaf(high, 2, -1));
}

// atanh(s) / s as a series in s². An instruction reads a double from here for free, while a literal takes two more.
__constant__ double atanh_factors[] = {1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1};

// ln(x) for a positive, normal x, within a few ulp. x is 2^n·m for an m around 1, and ln(m) = 2·atanh((m - 1) / (m + 1)).
INLINE double plain_log(double x) {
  const int n = (__double2hiint(x) - 0x3fe6a09e) >> 20;
  const double m = __hiloint2double(__double2hiint(x) - (n << 20), __double2loint(x));
  double rough;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(rough) : "d"(m + 1));
  const double error = fma(-rough, m + 1, 1.0), s = (m - 1) * fma(rough, fma(error, error, error), rough);
  return fma(s + s, polynomial(s * s, atanh_factors), n * 0.6931471805599453);
}

// erfinv(x) / x as a polynomial in -ln(1 - x²) - 3.125, which agrees with it at the Chebyshev points of ±3.125.
__constant__ double erfinv_factors[] = {
    -2.362369698566107e-22, -1.6787330615256773e-19, 1.1027771591500033e-18, 1.1125794759379464e-17, -1.290702354613073e-16, 2.166994626283574e-17,
    6.581955305929239e-15,  -4.0554139746886e-14,    -8.106594456438496e-14, 2.6335724924608484e-12, -1.2977505202014966e-11, -5.4154417754696635e-11,
    1.0512202440121784e-09, -4.112633104297614e-09,  -2.907038666019143e-08, 4.2347877672780653e-07, -1.3654691796592068e-06, -1.3882523361276876e-05,
    0.0001867342080212427,  -0.0007407025341669402,  -0.006033670871427011,  0.2401581824255897,     1.6536545626831027};

INLINE double inverse_erf(double x) {
  const double rest = fma(-x, x, 1.0);
  return rest > 0x1p-9 ? polynomial(-plain_log(rest) - 3.125, erfinv_factors) * x : erfinv(x);
}
