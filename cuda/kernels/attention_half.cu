// The method of attention.cu on bfloat16 tensor cores. A block owns 64 queries or keys, 16 to
// a warp, and the weights stay in registers. The backward pass makes them again from each
// query's Normalizer. Logarithms are to the base 2.
#pragma once
#include "activations.cu"
#include "attention_extras.cu"
#include "lanes.cu"
#include "reducers.cu"
#include "tensor_cores.cu"

template <class G> struct HalfAttention {
  using Stored = typename G::Stored;
  static constexpr i64 KeyHeads = G::Heads > 1 ? G::Heads / G::Group : 1;
  static constexpr i64 Stride = G::Heads * G::Width, KeyStride = KeyHeads * G::Width;  // from row to row
  static constexpr int Width = G::Width, Threads = 128, Owned = 64, Step = Width <= 64 ? 64 : 32;
  static constexpr float scale = G::Scale;
  // A difference of scores times `unit` is a logarithm. A bias might overflow if it were multiplied first.
  static constexpr float unit = Extras<G>::has_bias ? log2_of_e : 1, to_score = G::Scale * (Extras<G>::has_bias ? 1 : log2_of_e);
  using Rows = Strip<Width>;
  using Passing = Tile<Step, Width>;

  static INLINE i64 query_elements(const G& g) { return g.Batch * g.Queries * Width; }

  // The largest score, and the logarithm of the sum of the weights beside it. Unless a bias may dwarf that, it is added to the peak.
  struct alignas(8) Normalizer {
    float peak, log_sum;

    static INLINE Normalizer of(float peak, float sum) { return {Extras<G>::has_bias ? peak : peak + log2f(sum), log2f(sum)}; }
    static INLINE Normalizer load(const G& g, const bf16* out, i64 query) {
      const float* pair = reinterpret_cast<const float*>(out + query_elements(g)) + 2 * query;
      return {__ldg(pair), Extras<G>::has_bias ? __ldg(pair + 1) : 0};
    }
    INLINE float weight(float score) const { return rough_exp2((score - peak) * unit - log_sum); }
  };

  // Where a warp works, among the queries or keys. A matrix takes g.Blocks blocks.
  struct Place {
    const G& g;
    const i64 batch = blockIdx.x / g.Blocks, block_first = i64(blockIdx.x % g.Blocks) * Owned, first = block_first + threadIdx.x / 32 * 16;
    const i64 queries_at = batch / G::Heads * g.Queries * Stride + batch % G::Heads * Width;

    INLINE i64 row(int half) const { return first + lane_row(half); }
    INLINE i64 block_last(i64 rows) const { return min(block_first + Owned, rows) - 1; }
  };

  static INLINE i64 keys_at(const G& g, i64 matrix) { return matrix / KeyHeads * g.Keys * KeyStride + matrix % KeyHeads * Width; }

  // Calls visit(first, a's tile, b's tile) for the tiles from start on, while the next ones load. Only the rows from begin to end are read.
  template <class E, class Visit> static INLINE void sweep(const E* a, const E* b, i64 start, i64 begin, i64 end, i64 stride, Visit visit) {
    __shared__ Passing tiles[2][2];
    const auto request = [&](int turn, i64 first) {
      if (first >= end) return;
      const int skipped = G::Windowed ? max(begin - first, 0ll) : 0;
      tiles[turn][0].template request<Threads>(a, first, end, stride, skipped);
      tiles[turn][1].template request<Threads>(b, first, end, stride, skipped);
    };
    request(0, start);
    int turn = 0;
    _Pragma("unroll 1") for (i64 first = start; first < end; first += Step, turn ^= 1) {
      await_tiles();
      request(turn ^ 1, first + Step);
      visit(first, tiles[turn][0], tiles[turn][1]);
    }
  }

  // The sweep over the keys and values that a block's queries see.
  template <class Visit> static INLINE void sweep_keys(const Place& at, const Extras<G>& extras, const Stored* k, const Stored* v, Visit visit) {
    const i64 offset = keys_at(at.g, extras.key_matrix), begin = extras.first_key(at.block_first);
    sweep(k + offset, v + offset, begin / Step * Step, begin, extras.key_end(at.block_last(at.g.Queries)), KeyStride, visit);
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

  // The columns of a tile, as Sums::each counts them, whose keys a query sees, masks aside.
  struct Seen {
    int first, end;

    INLINE bool has(int column) const { return (!G::Windowed || column >= first) && column < end; }
  };

  static INLINE Seen seen(const G& g, const Extras<G>& extras, i64 query, i64 first_key) {
    if (G::Exact && !G::Causal && !G::Spans && !G::Windowed && g.Keys % Step == 0) return {0, Step};
    return {clamped(extras.first_key(query) - first_key - lane_column()), clamped(extras.key_end(query) - first_key - lane_column())};
  }

  template <class... Given>
  static INLINE void forward(const G& g, bf16* out, const bf16* q, const Stored* k, const Stored* v, Given... given) {
    const Place at{g};
    const Extras<G> extras(g, at.batch, given...);
    const Rows queries = Rows::load(q + at.queries_at, at.first, g.Queries, Stride);
    Sums<Width> mixed;
    float peak[2] = {-0x1.fffffep127f, -0x1.fffffep127f}, total[2] = {};  // finite, so that a tile of -Inf gives zeros

    sweep_keys(at, extras, k, v, [&](i64 first, const Passing& keys, const Passing& values) {
      Sums<Step> weights = keys.dots(queries);
      const Seen limit[2] = {seen(g, extras, at.row(0), first), seen(g, extras, at.row(1), first)};
      float top[2] = {peak[0], peak[1]}, fade[2];
      weights.each([&](float& w, int h, int column) {
        const i64 key = first + lane_column() + column;
        w = limit[h].has(column) && extras.allows(at.row(h), key) ? extras.biased(w * to_score, at.row(h), key) : lowest<float>();
        top[h] = fmaxf(top[h], w);
      });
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
      mixed.each([&](float& x, int h, int) { x *= fade[h]; });
      values.mix(mixed, weights.rounded());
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
    const Place at{g};
    const Extras<G> extras(g, at.batch, given...);
    const Rows queries = Rows::load(q + at.queries_at, at.first, g.Queries, Stride), grad = Rows::load(out_grad + at.queries_at, at.first, g.Queries, Stride);
    const Rows outputs = Rows::load(out + at.queries_at, at.first, g.Queries, Stride);
    Normalizer normalizer[2];
    float along[2];
    UNROLL for (int h = 0; h < 2; h++) {
      const i64 query = at.batch * g.Queries + min(at.row(h), g.Queries - 1);
      normalizer[h] = Normalizer::load(g, out, query);
      along[h] = outputs.dot(grad, h);
      if (lane_column() == 0 && at.row(h) < g.Queries) alongs[query] = along[h];
    }
    Sums<Width> result;
    sweep_keys(at, extras, k, v, [&](i64 first, const Passing& keys, const Passing& values) {
      const auto keeps = draw(extras, at, first);
      Sums<Step> scores = keys.dots(queries), slopes = values.dots(grad);
      const Seen limit[2] = {seen(g, extras, at.row(0), first), seen(g, extras, at.row(1), first)};
      slopes.each([&](float& slope, int h, int column) {
        const i64 key = first + lane_column() + column;
        const float weight = normalizer[h].weight(extras.biased(scores.element(h, column) * to_score, at.row(h), key));
        slope = keeps(h, column) ? slope * extras.rescale : 0;
        slope = limit[h].has(column) && extras.allows(at.row(h), key) ? weight * (slope - along[h]) : 0;
      });
      keys.mix(result, slopes.rounded());
    });
    result.each([](float& x, int, int) { x *= scale; });
    result.rounded().store(grads + at.queries_at, at.first, g.Queries, Stride);
  }

  // Works on the transposed weights: a row is a key, and a column a query. Its Place counts matrices of keys.
  template <class... Given>
  static INLINE void key_gradients(const G& g, bf16* grads, const float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    const Place at{g};
    const i64 offset = keys_at(g, at.batch);
    const Rows keys = Rows::load(k + offset, at.first, g.Keys, KeyStride), values = Rows::load(v + offset, at.first, g.Keys, KeyStride);
    Sums<Width> of_keys, of_values;
    _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
      const Place member{g, at.batch * G::Group + head};
      const Extras<G> extras(g, member.batch, given...);
      const i64 begin = extras.first_query(at.block_first), last = extras.query_end(at.block_first, at.block_last(g.Keys));
      if (head > 0) __syncthreads();  // the last tiles are no longer read
      sweep(q + member.queries_at, out_grad + member.queries_at, begin, begin, last, Stride, [&](i64 first, const Passing& queries, const Passing& grad) {
        const auto keeps = draw_transposed(extras, at, first);
        Sums<Step> weights = queries.dots(keys), slopes = grad.dots(values);
        const i64 own = first + lane_column();
        int start[2], end[2];
        UNROLL for (int h = 0; h < 2; h++) {
          start[h] = G::Causal || G::Windowed ? clamped(extras.first_query(at.row(h)) - own) : 0;
          end[h] = G::Exact && !G::Spans && !G::Windowed && g.Queries % Step == 0 ? Step : clamped(extras.query_end(at.row(h), at.row(h)) - own);
        }
        weights.each([&](float& w, int h, int column) {
          const i64 query = member.batch * g.Queries + (column < end[h] ? own + column : 0);
          const bool sees = column >= start[h] && column < end[h] && extras.allows(own + column, at.row(h));
          const float weight = Normalizer::load(g, out, query).weight(extras.biased(w * to_score, own + column, at.row(h)));
          float& slope = slopes.element(h, column);
          const float product = weight * ((keeps(h, column) ? slope * extras.rescale : 0) - __ldg(alongs + query));
          w = sees && keeps(h, column) ? weight : 0;
          slope = sees ? product : 0;
        });
        grad.mix(of_values, weights.rounded());
        queries.mix(of_keys, slopes.rounded());
      });
    }
    of_keys.each([](float& x, int, int) { x *= scale; });
    of_values.each([](float& x, int, int) { x *= Extras<G>::rescale; });
    grads += query_elements(g) + offset;
    of_keys.rounded().store(grads, at.first, g.Keys, KeyStride);
    of_values.rounded().store(grads + g.Batch / G::Group * g.Keys * Width, at.first, g.Keys, KeyStride);
  }
};
