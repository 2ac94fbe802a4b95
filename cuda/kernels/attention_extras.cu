// The optional arguments of ir.Attention, and which keys a query sees, for all of its kernels.
#pragma once
#include "sizes.cu"

// As ir.Repetition. A query or a key past the end counts as the last.
enum class Repetition { None, AllQueries, EachQuery };

// Which block of queries or keys a task has. There are g.Tasks, and g.Blocks to a matrix. Those of g.Together matrices are
// neighbours, so that what they read stays in the cache. Among them the first blocks come first, or the last, whichever have most work.
struct Task {
  u32 matrix, block;

  template <class G> INLINE Task(const G& g, u32 number, bool backwards) {
    const u32 first = number / g.Blocks / g.Together * g.Together, count = min(u32(g.Together), g.Tasks / g.Blocks - first);
    const u32 rank = number - first * g.Blocks;
    matrix = first + rank % count;
    block = backwards ? g.Blocks - 1 - rank / count : rank / count;
  }
};

// The arguments for one matrix of the batch.
template <class G> struct Extras {
  using T = Computed<typename G::Element>;
  static constexpr T rescale = G::Rescale;
  static constexpr bool has_mask = G::Mask != Repetition::None, has_bias = G::Bias != Repetition::None;
  static constexpr bool may_see_none = has_mask || has_bias || G::Spans || G::Windowed;

  i64 key_matrix;  // which of k and v it reads

  template <class... Given> INLINE Extras(const G& g, u32 batch, Given... given) : key_matrix(batch / u32(G::Group)), g(g), batch(batch), length(g.Keys) {
    (take(given), ...);
  }

  // Those of a later matrix of the same group.
  template <class... Given> INLINE Extras of_head(u32 head, Given... given) const {
    if constexpr (has_mask || has_bias) return Extras(g, batch + head, given...);
    else return *this;
  }

  // Masks aside, a query sees the keys from first_key up to key_end. Neither falls from one query to the next.
  INLINE i64 first_key(i64 query) const { return G::Windowed ? max(start + query + 1 - g.Window, 0ll) : 0; }
  INLINE i64 key_end(i64 query) const { return G::Causal || G::Windowed ? min(start + query + (G::Causal ? 1 : i64(g.Window)), length) : length; }

  // Likewise, the keys from first to last are seen by the queries from first_query(first) up to query_end.
  INLINE i64 first_query(i64 key) const { return G::Causal || G::Windowed ? max(key - start + 1 - (G::Causal ? 1 : i64(g.Window)), 0ll) : 0; }
  INLINE i64 query_end(i64 first, i64 last) const {
    if (G::Spans && first >= length) return 0;
    return G::Windowed ? min(last - start + g.Window, i64(g.Queries)) : i64(g.Queries);
  }

  INLINE bool sees(i64 query, i64 key) const { return query < g.Queries && (!G::Windowed || key >= first_key(query)) && key < key_end(query) && allows(query, key); }

  // Whether each of so many queries from one on surely sees each of as many keys.
  INLINE bool sees_all(i64 query, i64 key, int count) const {
    return !has_mask && !has_bias && query + count <= g.Queries && key >= first_key(query + count - 1) && key + count <= key_end(query);
  }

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

  // A query whose keys are all hidden gives zeros.
  static INLINE T reciprocal_of_weights(T sum) { return may_see_none && sum == 0 ? 0 : 1 / sum; }

 private:
  const G& g;
  const u32 batch;
  i64 length, start = 0;
  const bool* mask = nullptr;
  const T* bias = nullptr;
  u64 seed = 0, stream = 0;

  INLINE i64 elements(Repetition r) const { return (r == Repetition::EachQuery ? g.Queries : 1) * g.Keys; }
  INLINE i64 at(Repetition r, i64 query, i64 key) const { return (r == Repetition::EachQuery ? min(query, g.Queries - 1) : 0) * g.Keys + min(key, g.Keys - 1); }

  INLINE void take(const bool* given) { mask = given + batch / g.MaskEach % g.MaskCount * elements(G::Mask); }
  INLINE void take(const T* given) { bias = given + batch / g.BiasEach % g.BiasCount * elements(G::Bias); }
  INLINE void take(const i64* given) { seed = given[0], stream = given[1]; }
  INLINE void take(const i32* given) {
    const i32* span = given + i64(batch / g.SpanEach) * 3;
    key_matrix = (i64(span[0]) * u32(g.SpanEach) + batch % g.SpanEach) / G::Group, start = span[1], length = span[2];
  }
};
