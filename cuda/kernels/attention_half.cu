// The method of attention.cu on bfloat16 tensor cores. A block owns 64 queries or keys, 16 to a warp, and the weights
// stay in registers. The backward pass makes them again from each query's Normalizer. Logarithms are to the base 2.
// G also has the type of tile, Passing, and the SharedBytes of a block.
#pragma once
#include "activations.cu"
#include "attention_extras.cu"
#include "lanes.cu"
#include "reducers.cu"
#include "warpgroups.cu"

template <class G> struct HalfAttention {
  using Stored = typename G::Stored;
  static constexpr i64 KeyHeads = G::Heads > 1 ? G::Heads / G::Group : 1;
  static constexpr i64 Stride = G::Heads * G::Width, KeyStride = KeyHeads * G::Width;  // from row to row
  using Passing = typename G::Passing;
  static constexpr int Width = G::Width, Threads = 128, Owned = 64, Step = Passing::rows;
  static constexpr float scale = G::Scale;
  // A difference of scores times `unit` is a logarithm. A bias might overflow if it were multiplied first.
  static constexpr float unit = Extras<G>::has_bias ? log2_of_e : 1, to_score = G::Scale * (Extras<G>::has_bias ? 1 : log2_of_e);
  using Rows = Strip<Width>;
  static constexpr bool is_masked = Extras<G>::has_mask || Extras<G>::has_bias;

  static INLINE i64 query_elements(const G& g) { return g.Batch * g.Queries * Width; }

  // The largest score, and the logarithm of the sum of the weights beside it. Unless a bias may dwarf that, it is added to the peak.
  struct alignas(8) Normalizer {
    float peak, log_sum;

    static INLINE Normalizer of(float peak, float sum) { return {Extras<G>::has_bias ? peak : peak + log2f(sum), log2f(sum)}; }
    static INLINE const Normalizer* all(const G& g, const bf16* out) { return reinterpret_cast<const Normalizer*>(out + query_elements(g)); }
    INLINE float weight(float score) const { return rough_exp2(Extras<G>::has_bias ? (score - peak) * unit - log_sum : score - peak); }
  };

  // The tiles of two turns, and what the queries of those have. Any that hold the block's own rows follow.
  struct Shared {
    Passing tiles[2][2];
    Normalizer normalizers[2][Step];
    alignas(8) float alongs[2][Step];
  };

  static INLINE Shared& shared() {
    static_assert(alignof(Shared) + sizeof(Shared) <= G::SharedBytes);
    extern __shared__ u8 memory[];
    return *reinterpret_cast<Shared*>(memory + -u32(__cvta_generic_to_shared(memory)) % alignof(Shared));
  }

  // Where a warp works, among the queries or keys. A matrix takes g.Blocks blocks, of which those with the most work come first.
  struct Place {
    const G& g;
    const bool backwards;
    const i64 batch = blockIdx.x / g.Blocks;
    const i64 block_first = i64(backwards ? g.Blocks - 1 - blockIdx.x % g.Blocks : blockIdx.x % g.Blocks) * Owned, first = block_first + threadIdx.x / 32 * 16;
    const i64 queries_at = batch / G::Heads * g.Queries * Stride + batch % G::Heads * Width;

    INLINE i64 row(int half) const { return first + lane_row(half); }
    INLINE i64 block_last(i64 rows) const { return min(block_first + Owned, rows) - 1; }
  };

  // Returns the warp's rows of a matrix, as dots takes them. A tile is ready once a sweep has begun.
  template <int Which, i64 RowStride, class E> static INLINE decltype(auto) hold(const Place& at, const E* matrix, i64 rows) {
    if constexpr (Passing::takes_tiles) {
      static_assert(alignof(Shared) + sizeof(Shared) + (Which + 1) * sizeof(Passing) <= G::SharedBytes);
      Passing& held = reinterpret_cast<Passing*>(&shared() + 1)[Which];
      request<Threads, RowStride>(held, matrix, at.block_first, rows);
      return static_cast<const Passing&>(held);
    } else {
      return Rows::load(matrix, at.first, rows, RowStride);
    }
  }

  static INLINE i64 keys_at(const G& g, i64 matrix) { return matrix / KeyHeads * g.Keys * KeyStride + matrix % KeyHeads * Width; }

  // Calls visit(first, turn, a's tile, b's tile, fetch) for the tiles from start on. It must call fetch, which requests the next
  // ones, and whatever also(first, turn) requests. Only the rows from begin to end are read.
  template <i64 RowStride, class E, class Also, class Visit> static INLINE void sweep(const E* a, const E* b, i64 start, i64 begin, i64 end, Also also, Visit visit) {
    auto& tiles = shared().tiles;
    const auto fetch = [&](int turn, i64 first) {
      if (first >= end) return;
      const int skipped = G::Windowed ? max(begin - first, 0ll) : 0;
      request<Threads, RowStride>(tiles[turn][0], a, first, end, skipped);
      request<Threads, RowStride>(tiles[turn][1], b, first, end, skipped);
      also(first, turn);
    };
    fetch(0, start);
    if (start >= end) await_tiles<Passing>();  // those that it holds
    int turn = 0;
    _Pragma("unroll 1") for (i64 first = start; first < end; first += Step, turn ^= 1) {
      await_tiles<Passing>();
      visit(first, turn, tiles[turn][0], tiles[turn][1], [&] { fetch(turn ^ 1, first + Step); });
    }
  }

  // The sweep over the keys and values that a block's queries see. visit also learns whether the warp's queries see all of a tile.
  template <class Visit> static INLINE void sweep_keys(const Place& at, const Extras<G>& extras, const Stored* k, const Stored* v, Visit visit) {
    const i64 offset = keys_at(at.g, extras.key_matrix), begin = extras.first_key(at.block_first);
    const i64 low = extras.first_key(at.first + 15), high = extras.key_end(at.first) - Step;
    sweep<KeyStride>(k + offset, v + offset, begin / Step * Step, begin, extras.key_end(at.block_last(at.g.Queries)), [](i64, int) {},
                     [&](i64 first, int, const Passing& keys, const Passing& values, auto fetch) {
                       visit(first, !is_masked && (!G::Windowed || first >= low) && first <= high, keys, values, fetch);
                     });
  }

  // These return keeps(half, column), which tells whether dropout keeps an element of the warp's Sums<Step>.
  // A lane draws for two queries and 16 keys, since random words come four keys at a time, and gets its own bits from others.
  static INLINE auto draw(const Extras<G>& extras, const Place& at, i64 first_key) {
    const auto kept = [&](int half) { return extras.template kept<16>(at.row(half), first_key + threadIdx.x % 4 * 16); };
    const u32 drawn = kept(0) | kept(1) << 16;
    Pack<u32, Step / 16> bits = {};
    UNROLL for (int i = 0; i < Step / 16 && G::Threshold > 0; i++) bits[i] = of_lane(drawn, i, 4) >> lane_column();
    return [bits](int half, int column) { return G::Threshold == 0 || bits[column / 16] >> (16 * half + column % 16) & 1; };
  }

  static INLINE auto draw_transposed(const Extras<G>& extras, const Place& at, i64 first_query) {
    const auto kept = [&](int i) { return extras.template kept<16>(first_query + threadIdx.x % 32 * 2 + i, at.first); };
    const u32 drawn = kept(0) | kept(1) << 16;
    Pack<u32, Step / 8> bits = {};
    UNROLL for (int i = 0; i < Step / 8 && G::Threshold > 0; i++) bits[i] = of_lane(drawn, 4 * i + threadIdx.x % 4, 32) >> lane_row(0);
    return [bits](int half, int column) { return G::Threshold == 0 || bits[column / 8] >> (column % 2 * 16 + 8 * half) & 1; };
  }

  static INLINE int clamped(i64 column) { return int(min(max(column, -1ll), i64(Step))); }

  // Replaces the elements of a tile whose keys their queries do not see.
  static INLINE void hide(Sums<Step>& tile, float hidden, const Extras<G>& extras, const Place& at, i64 first) {
    const i64 own = first + lane_column();
    const int start[2] = {clamped(extras.first_key(at.row(0)) - own), clamped(extras.first_key(at.row(1)) - own)};
    const int end[2] = {clamped(extras.key_end(at.row(0)) - own), clamped(extras.key_end(at.row(1)) - own)};
    tile.each([&](float& x, int h, int column) {
      x = (!G::Windowed || column >= start[h]) && column < end[h] && extras.allows(at.row(h), own + column) ? x : hidden;
    });
  }

  template <class... Given>
  static INLINE void forward(const G& g, bf16* out, const bf16* q, const Stored* k, const Stored* v, Given... given) {
    const Place at{g, G::Causal};
    const Extras<G> extras(g, at.batch, given...);
    const auto& queries = hold<0, Stride>(at, q + at.queries_at, g.Queries);
    Sums<Width> mixed;
    float peak[2] = {-0x1.fffffep127f, -0x1.fffffep127f}, total[2] = {};  // finite, so that a tile of -Inf gives zeros

    sweep_keys(at, extras, k, v, [&](i64 first, bool sees_all, const Passing& keys, const Passing& values, auto fetch) {
      Sums<Step> weights;
      keys.dots(weights, queries);
      fetch();
      Passing::finish(weights);
      weights.each([&](float& w, int h, int column) { w = extras.biased(w * to_score, at.row(h), first + lane_column() + column); });
      if (!sees_all) hide(weights, lowest<float>(), extras, at, first);
      float top[2] = {peak[0], peak[1]}, fade[2];
      weights.each([&](float& w, int h, int) { top[h] = fmaxf(top[h], w); });
      UNROLL for (int h = 0; h < 2; h++) {
        top[h] = across_row(top[h], [](float a, float b) { return fmaxf(a, b); });
        fade[h] = rough_exp2((peak[h] - top[h]) * unit);
        peak[h] = top[h];
        total[h] *= fade[h];
      }
      const auto keeps = draw(extras, at, first);
      weights.each([&](float& w, int h, int column) {
        total[h] += w = rough_exp2((w - peak[h]) * unit);
        if (!keeps(h, column)) w = 0;
      });
      if (__any_sync(~0u, fade[0] != 1 || fade[1] != 1)) mixed.each([&](float& x, int h, int) { x *= fade[h]; });
      auto rounded = weights.rounded();
      values.mix(mixed, rounded);
      Passing::finish(mixed, rounded);
    });

    Normalizer* normalizers = reinterpret_cast<Normalizer*>(out + query_elements(g)) + at.batch * g.Queries;
    UNROLL for (int h = 0; h < 2; h++) {
      const float sum = row_total(total[h]);
      if (lane_column() == 0 && at.row(h) < g.Queries) normalizers[at.row(h)] = Normalizer::of(peak[h], sum);
      total[h] = extras.reciprocal_of_weights(sum) * extras.rescale;
    }
    mixed.each([&](float& x, int h, int) { x = extras.may_see_none && total[h] == 0 ? 0 : x * total[h]; });  // another query's value may be NaN
    mixed.rounded().store(out + at.queries_at, at.first, g.Queries, Stride);
  }

  // Also leaves in `alongs` the dot product of each query's output and that output's gradient.
  template <class... Given>
  static INLINE void query_gradient(const G& g, bf16* grads, float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    const Place at{g, G::Causal};
    const Extras<G> extras(g, at.batch, given...);
    const auto& queries = hold<0, Stride>(at, q + at.queries_at, g.Queries);
    const auto& grad = hold<1, Stride>(at, out_grad + at.queries_at, g.Queries);
    const Rows outputs = Rows::load(out + at.queries_at, at.first, g.Queries, Stride), own_grad = Rows::load(out_grad + at.queries_at, at.first, g.Queries, Stride);
    Normalizer normalizer[2];
    float along[2];
    UNROLL for (int h = 0; h < 2; h++) {
      const i64 query = at.batch * g.Queries + min(at.row(h), g.Queries - 1);
      normalizer[h] = Normalizer::all(g, out)[query];
      along[h] = outputs.dot(own_grad, h);
      if (lane_column() == 0 && at.row(h) < g.Queries) alongs[query] = along[h];
    }
    Sums<Width> result;
    sweep_keys(at, extras, k, v, [&](i64 first, bool sees_all, const Passing& keys, const Passing& values, auto fetch) {
      Sums<Step> scores, slopes;
      keys.dots(scores, queries);
      values.dots(slopes, grad);
      fetch();
      const auto keeps = draw(extras, at, first);
      Passing::finish(scores, slopes);
      slopes.each([&](float& slope, int h, int column) {
        const float weight = normalizer[h].weight(extras.biased(scores.element(h, column) * to_score, at.row(h), first + lane_column() + column));
        slope = weight * ((keeps(h, column) ? slope * extras.rescale : 0) - along[h]);
      });
      if (!sees_all) hide(slopes, 0, extras, at, first);
      auto rounded = slopes.rounded();
      keys.mix(result, rounded);
      Passing::finish(result, rounded);
    });
    result.each([](float& x, int, int) { x *= scale; });
    result.rounded().store(grads + at.queries_at, at.first, g.Queries, Stride);
  }

  // Works on the transposed weights: a row is a key, and a column a query. Its Place counts matrices of keys.
  template <class... Given>
  static INLINE void key_gradients(const G& g, bf16* grads, const float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    const Place at{g, false};
    const i64 offset = keys_at(g, at.batch);
    const auto& keys = hold<0, KeyStride>(at, k + offset, g.Keys);
    const auto& values = hold<1, KeyStride>(at, v + offset, g.Keys);
    Sums<Width> of_keys, of_values;
    _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
      const Place member{g, false, at.batch * G::Group + head};
      const Extras<G> extras(g, member.batch, given...);
      const i64 begin = extras.first_query(at.block_first), last = extras.query_end(at.block_first, at.block_last(g.Keys));
      const i64 low = extras.first_query(at.first + 15), high = extras.query_end(at.first + 15, at.first) - Step;
      const auto also = [&](i64 first, int turn) {
        if (threadIdx.x >= Step) return;
        const i64 query = member.batch * g.Queries + min(first + threadIdx.x, last - 1);
        request_bytes<8>(&shared().normalizers[turn][threadIdx.x], Normalizer::all(g, out) + query, true);
        request_bytes<4>(&shared().alongs[turn][threadIdx.x], alongs + query, true);
      };
      if (head > 0) __syncthreads();  // the last tiles are no longer read
      sweep<Stride>(q + member.queries_at, out_grad + member.queries_at, begin, begin, last, also, [&](i64 first, int turn, const Passing& queries, const Passing& grad, auto fetch) {
        Sums<Step> weights, slopes;
        queries.dots(weights, keys);
        grad.dots(slopes, values);
        fetch();
        const auto keeps = draw_transposed(extras, at, first);
        Passing::finish(weights, slopes);
        const i64 own = first + lane_column();
        weights.each([&](float& w, int h, int column) {
          const float weight = shared().normalizers[turn][lane_column() + column].weight(extras.biased(w * to_score, own + column, at.row(h)));
          float& slope = slopes.element(h, column);
          slope = weight * ((keeps(h, column) ? slope * extras.rescale : 0) - shared().alongs[turn][lane_column() + column]);
          w = keeps(h, column) ? weight : 0;
        });
        if (is_masked || first < low || first > high) {
          int start[2], end[2];
          UNROLL for (int h = 0; h < 2; h++) {
            start[h] = G::Causal || G::Windowed ? clamped(extras.first_query(at.row(h)) - own) : 0;
            end[h] = clamped(extras.query_end(at.row(h), at.row(h)) - own);
          }
          weights.each([&](float& w, int h, int column) {
            const bool sees = column >= start[h] && column < end[h] && extras.allows(own + column, at.row(h));
            w = sees ? w : 0;
            slopes.element(h, column) = sees ? slopes.element(h, column) : 0;
          });
        }
        auto rounded_weights = weights.rounded(), rounded_slopes = slopes.rounded();
        grad.mix(of_values, rounded_weights);
        queries.mix(of_keys, rounded_slopes);
        Passing::finish(of_values, of_keys, rounded_weights, rounded_slopes);
      });
    }
    of_keys.each([](float& x, int, int) { x *= scale; });
    of_values.each([](float& x, int, int) { x *= Extras<G>::rescale; });
    grads += query_elements(g) + offset;
    of_keys.rounded().store(grads, at.first, g.Keys, KeyStride);
    of_values.rounded().store(grads + g.Batch / G::Group * g.Keys * Width, at.first, g.Keys, KeyStride);
  }
};
