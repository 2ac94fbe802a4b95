// The optional arguments of ir.Attention, for both of its kernels.
#pragma once
#include "prelude.cu"

// As ir.Repetition. A query or a key past the end counts as the last.
template <i64 Count, i64 Each, i64 Rows, i64 Keys> struct Repetition {
  static constexpr bool exists = Count > 0;
  static INLINE i64 at(i64 batch, i64 query, i64 key) { return (batch / Each % Count * Rows + (Rows > 1 ? min(query, Rows - 1) : 0)) * Keys + min(key, Keys - 1); }
};

template <class G> struct Extras {
  using T = Computed<typename G::Element>;
  static constexpr T rescale = G::Rescale;

  template <class... Given> INLINE explicit Extras(Given... given) { (take(given), ...); }

  INLINE bool allows(i64 batch, i64 query, i64 key) const {
    bool allowed = true;
    if constexpr (G::Mask::exists) allowed = mask[G::Mask::at(batch, query, key)];
    if constexpr (G::Bias::exists) allowed &= bias[G::Bias::at(batch, query, key)] != lowest<T>();
    return allowed;
  }

  INLINE T biased(T score, i64 batch, i64 query, i64 key) const {
    if constexpr (G::Bias::exists) return score + bias[G::Bias::at(batch, query, key)];
    else return score;
  }

  // Bit j says that dropout keeps the weight of key first + j, for j below N, which divides first.
  template <int N> INLINE u32 kept(i64 batch, i64 query, i64 first) const {
    if constexpr (G::Threshold == 0) return ~0u;
    constexpr int blocks = G::Keys % 4 == 0 ? (N + 3) / 4 : (N + 6) / 4;
    const u64 index = (batch * G::Queries + query) * G::Keys + first;
    u32 bits = 0;
    UNROLL for (int b = 0; b < blocks; b++) {
      const uint4 w = random_block(seed, stream, index / 4 + b);
      bits |= ((w.x >= G::Threshold) | (w.y >= G::Threshold) << 1 | (w.z >= G::Threshold) << 2 | (w.w >= G::Threshold) << 3) << 4 * b;
    }
    return bits >> index % 4 & (1 << N) - 1;
  }

  // A query whose keys are all masked gives zeros.
  static INLINE T reciprocal_of_weights(T sum) { return (G::Mask::exists || G::Bias::exists) && sum == 0 ? 0 : 1 / sum; }

 private:
  const bool* mask;
  const T* bias;
  u64 seed, stream;

  INLINE void take(const bool* given) { mask = given; }
  INLINE void take(const T* given) { bias = given; }
  INLINE void take(const i64* given) { seed = given[0], stream = given[1]; }
};
