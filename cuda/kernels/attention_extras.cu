// The optional arguments of ir.Attention, for both of its kernels.
#pragma once
#include "sizes.cu"

// As ir.Repetition. A query or a key past the end counts as the last.
enum class Repetition { None, AllQueries, EachQuery };

// The arguments for one matrix of the batch.
template <class G> struct Extras {
  using T = Computed<typename G::Element>;
  static constexpr T rescale = G::Rescale;
  static constexpr bool has_mask = G::Mask != Repetition::None, has_bias = G::Bias != Repetition::None;

  template <class... Given> INLINE Extras(const G& g, u32 batch, Given... given) : g(g), batch(batch) { (take(given), ...); }

  INLINE bool allows(i64 query, i64 key) const {
    bool allowed = true;
    if constexpr (has_mask) allowed = mask[at(G::Mask, query, key)];
    if constexpr (has_bias) allowed &= bias[at(G::Bias, query, key)] != lowest<T>();
    return allowed;
  }

  INLINE T biased(T score, i64 query, i64 key) const {
    if constexpr (has_bias) return score + bias[at(G::Bias, query, key)];
    else return score;
  }

  // Bit j says that dropout keeps the weight of key first + j, for j below N, which divides first.
  template <int N> INLINE u32 kept(i64 query, i64 first) const {
    if constexpr (G::Threshold == 0) return ~0u;
    const int blocks = g.Keys % 4 == 0 ? (N + 3) / 4 : (N + 6) / 4;
    const u64 index = (batch * g.Queries + query) * g.Keys + first;
    u32 bits = 0;
    UNROLL for (int b = 0; b < (N + 6) / 4; b++) {
      if (b >= (N + 3) / 4 && b >= blocks) break;
      const uint4 w = random_block(seed, stream, index / 4 + b);
      bits |= ((w.x >= G::Threshold) | (w.y >= G::Threshold) << 1 | (w.z >= G::Threshold) << 2 | (w.w >= G::Threshold) << 3) << 4 * b;
    }
    return bits >> index % 4 & (1 << N) - 1;
  }

  // A query whose keys are all masked gives zeros.
  static INLINE T reciprocal_of_weights(T sum) { return (has_mask || has_bias) && sum == 0 ? 0 : 1 / sum; }

 private:
  const G& g;
  const u32 batch;
  const bool* mask;
  const T* bias;
  u64 seed, stream;

  INLINE i64 elements(Repetition r) const { return (r == Repetition::EachQuery ? g.Queries : 1) * g.Keys; }
  INLINE i64 at(Repetition r, i64 query, i64 key) const { return (r == Repetition::EachQuery ? min(query, g.Queries - 1) : 0) * g.Keys + min(key, g.Keys - 1); }

  INLINE void take(const bool* given) { mask = given + batch / g.MaskEach % g.MaskCount * elements(G::Mask); }
  INLINE void take(const T* given) { bias = given + batch / g.BiasEach % g.BiasCount * elements(G::Bias); }
  INLINE void take(const i64* given) { seed = given[0], stream = given[1]; }
};
