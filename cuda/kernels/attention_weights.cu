// The method of attention.cu on bfloat16 tensor cores: what becomes of a tile of scores between two products.
// A block owns G::Owned queries or keys, 16 to a warp, and passes over G::Step of the other kind at a time. The weights
// stay in registers, and the backward pass makes them again from each query's Normalizer. Logarithms are to the base 2.
#pragma once
#include "activations.cu"
#include "attention_extras.cu"
#include "lanes.cu"
#include "reducers.cu"
#include "tensor_cores.cu"

template <class G> struct Weights {
  static constexpr int Width = G::Width, Owned = G::Owned, Step = G::Step;
  static_assert(Step % 32 == 0 && (Step <= 64 || G::Threshold == 0));
  static constexpr i64 KeyHeads = G::Heads > 1 && !G::Spans ? G::Heads / G::Group : 1;
  static constexpr i64 Stride = G::Heads * Width, KeyStride = KeyHeads * Width;  // from row to row
  static constexpr bool has_bias = Extras<G>::has_bias;
  // A mask of padding is read once for each key, and all others for each element.
  static constexpr bool masks_keys = G::Mask == Repetition::AllQueries && !has_bias, masks_elements = G::Mask == Repetition::EachQuery || has_bias;
  // A difference of scores times `unit` is a logarithm. A bias might overflow if it were multiplied first.
  static constexpr float scale = G::Scale, unit = has_bias ? log2_of_e : 1, to_score = G::Scale * (has_bias ? 1 : log2_of_e);

  static INLINE i64 query_elements(const G& g) { return g.Batch * g.Queries * Width; }
  static INLINE i64 keys_at(const G& g, i64 matrix) { return matrix / KeyHeads * g.Keys * KeyStride + matrix % KeyHeads * Width; }
  static INLINE int clamped(i64 column) { return int(min(max(column, -1ll), i64(Step))); }

  // Where a warp works, among the queries or keys.
  struct Place {
    const G& g;
    const i64 batch, block_first, first = block_first + threadIdx.x / 32 * 16 % Owned;

    INLINE i64 row(int half) const { return first + lane_row(half); }
    INLINE i64 block_last(i64 rows) const { return min(block_first + Owned, rows) - 1; }
    INLINE i64 queries_at() const { return batch / G::Heads * g.Queries * Stride + batch % G::Heads * Width; }
  };

  // The largest score, and the logarithm of the sum of the weights beside it. Unless a bias may dwarf that, it is added to the peak.
  struct alignas(8) Normalizer {
    float peak, log_sum;

    static INLINE Normalizer of(float peak, float sum) { return {has_bias ? peak : peak + log2f(sum), log2f(sum)}; }
    static INLINE Normalizer* all(const G& g, const bf16* out) { return (Normalizer*)(out + query_elements(g)); }
    INLINE float weight(float score) const { return rough_exp2(has_bias ? (score - peak) * unit - log_sum : score - peak); }
  };

  // A block's pass over the keys that its queries see, in tiles from `start` on. Only those from begin to end may be read.
  struct KeySweep {
    const Place at;
    const Extras<G> extras;
    const i64 offset = keys_at(at.g, extras.key_matrix);
    const i64 begin = extras.first_key(at.block_first), start = begin / Step * Step, end = extras.key_end(at.block_last(at.g.Queries));
    const i64 low = extras.first_key(at.first + 15), high = extras.key_end(at.first) - Step;  // of tiles that the warp sees whole
    Pack<u32, Step / 32> hidden_keys = {};  // a bit for each of a tile, if masks_keys

    template <class... Given> INLINE KeySweep(const Place& at, Given... given) : at(at), extras(at.g, at.batch, given...) {}

    INLINE int skipped(i64 first) const { return G::Windowed ? max(begin - first, 0ll) : 0; }
    INLINE float score(float product, i64 first, int half, int column) const {
      return extras.biased(product * to_score, at.row(half), first + lane_column() + column);
    }

    // Must come before a tile is hidden, and is best done while its product is under way.
    INLINE void read_mask(i64 first) {
      UNROLL for (int i = 0; i < Step / 32 && masks_keys; i++) hidden_keys[i] = __ballot_sync(~0u, !extras.allows(0, first + 32 * i + threadIdx.x % 32));
    }

    // Replaces the elements of a tile whose keys their queries do not see.
    INLINE void hide(Sums<Step>& tile, float hidden, i64 first) const {
      u32 any_key = 0;
      UNROLL for (int i = 0; i < Step / 32; i++) any_key |= hidden_keys[i];
      if (!masks_elements && any_key == 0 && (!G::Windowed || first >= low) && first <= high) return;
      const i64 own = first + lane_column();
      const int from[2] = {clamped(extras.first_key(at.row(0)) - own), clamped(extras.first_key(at.row(1)) - own)};
      const int to[2] = {clamped(extras.key_end(at.row(0)) - own), clamped(extras.key_end(at.row(1)) - own)};
      tile.each([&](float& x, int h, int column) {
        const bool allowed = masks_keys ? (hidden_keys[column / 32] >> lane_column() & 1u << column % 32) == 0 : extras.allows(at.row(h), own + column);
        x = allowed && (!G::Windowed || column >= from[h]) && column < to[h] ? x : hidden;
      });
    }

    // Returns keeps(half, column), which tells whether dropout keeps an element of the warp's tile. A lane draws
    // for two queries and 16 keys, since random words come four keys at a time, and gets its own bits from others.
    INLINE auto draw(i64 first) const {
      Pack<u32, Step / 16> bits = {};
      const auto kept = [&](int half) { return extras.template kept<16>(at.row(half), first + threadIdx.x % 4 * 16); };
      const u32 drawn = kept(0) | kept(1) << 16;
      UNROLL for (int i = 0; i < Step / 16 && G::Threshold > 0; i++) bits[i] = of_lane(drawn, i, 4) >> lane_column();
      return [bits](int half, int column) { return G::Threshold == 0 || bits[column / 16] >> (16 * half + column % 16) & 1; };
    }
  };

  // The forward pass of a warp's queries.
  struct Output {
    Sums<Width> mixed;
    float peak[2] = {-0x1.fffffep127f, -0x1.fffffep127f};  // finite, so that a tile of -Inf gives zeros
    float total[2] = {}, fade[2];

    // Turns the products of queries and keys into weights. Call rescale before those are mixed in.
    INLINE void weigh(Sums<Step>& tile, const KeySweep& sweep, i64 first) {
      // Where it can, the scale waits for the multiply-add that takes the peak off.
      constexpr bool defers = !has_bias && to_score > 0;
      if (!defers) tile.each([&](float& w, int h, int column) { w = sweep.score(w, first, h, column); });
      sweep.hide(tile, lowest<float>(), first);
      float tops[2][2] = {}, sums[2][2] = {}, factor = defers ? to_score : 1;
      tile.each([&](float& w, int h, int column) { tops[h][column % 2] = column < 2 ? w : fmaxf(tops[h][column % 2], w); });
      UNROLL for (int h = 0; h < 2; h++) {
        const float top = fmaxf(peak[h], across_row(fmaxf(tops[h][0], tops[h][1]), [](float a, float b) { return fmaxf(a, b); }) * factor);
        fade[h] = rough_exp2((peak[h] - top) * unit);
        peak[h] = top;
      }
      if (defers && __any_sync(~0u, fmaxf(fabsf(peak[0]), fabsf(peak[1])) > 0x1p12f)) {  // the peak's rounding would show
        tile.each([](float& w, int, int) { w *= to_score; });
        factor = 1;
      }
      const auto keeps = sweep.draw(first);
      tile.each([&](float& w, int h, int column) {
        w = rough_exp2(defers ? fmaf(w, factor, -peak[h]) : (w - peak[h]) * unit);
        sums[h][column % 2] = column < 2 ? w : sums[h][column % 2] + w;
        if (!keeps(h, column)) w = 0;
      });
      UNROLL for (int h = 0; h < 2; h++) total[h] = fmaf(total[h], fade[h], sums[h][0] + sums[h][1]);
    }

    INLINE void rescale() {
      if (__any_sync(~0u, fade[0] != 1 || fade[1] != 1)) mixed.each([&](float& x, int h, int) { x *= fade[h]; });
    }

    INLINE void store(bf16* out, const Place& at) {
      const G& g = at.g;
      UNROLL for (int h = 0; h < 2; h++) {
        const float sum = row_total(total[h]);
        if (lane_column() == 0 && at.row(h) < g.Queries) Normalizer::all(g, out)[at.batch * g.Queries + at.row(h)] = Normalizer::of(peak[h], sum);
        total[h] = Extras<G>::reciprocal_of_weights(sum) * Extras<G>::rescale;
      }
      mixed.each([&](float& x, int h, int) { x = Extras<G>::may_see_none && total[h] == 0 ? 0 : x * total[h]; });  // another query's value may be NaN
      mixed.rounded().store(out + at.queries_at(), at.first, g.Queries, Stride);
    }
  };

  // The gradient of a warp's queries.
  struct QueryGradient {
    Sums<Width> sums;
    Normalizer normalizer[2];
    float along[2];

    // Also leaves in `alongs` the dot product of each query's output and that output's gradient.
    INLINE QueryGradient(const Place& at, float* alongs, const bf16* out, const bf16* out_grad) {
      const G& g = at.g;
      UNROLL for (int h = 0; h < 2; h++) {
        const i64 row = min(at.row(h), g.Queries - 1), query = at.batch * g.Queries + row;
        const auto piece = [&](const bf16* all, int column) {
          return convert_all<float>(bit_cast<Pack<bf16, 8>>(__ldg(reinterpret_cast<const uint4*>(all + at.queries_at() + row * Stride + column))));
        };
        float sum = 0;
        UNROLL for (int c = 0; c < Width; c += 32) {
          const int column = c + threadIdx.x % 4 * 8;
          if (Width % 32 != 0 && column >= Width) break;
          const auto x = piece(out, column), y = piece(out_grad, column);
          UNROLL for (int j = 0; j < 8; j++) sum = fmaf(x[j], y[j], sum);
        }
        along[h] = row_total(sum);
        normalizer[h] = Normalizer::all(g, out)[query];
        if (lane_column() == 0 && at.row(h) < g.Queries) alongs[query] = along[h];
      }
    }

    // Turns the products of queries and keys into weights.
    INLINE void weigh(Sums<Step>& tile, const KeySweep& sweep, i64 first) const {
      tile.each([&](float& w, int h, int column) { w = normalizer[h].weight(sweep.score(w, first, h, column)); });
    }

    // Turns the gradient of the weights into that of the scores.
    template <class Keeps> INLINE void slope(Sums<Step>& tile, Sums<Step>& weights, Keeps keeps, const KeySweep& sweep, i64 first) const {
      tile.each([&](float& x, int h, int column) { x = weights.element(h, column) * ((keeps(h, column) ? x * Extras<G>::rescale : 0) - along[h]); });
      sweep.hide(tile, 0, first);
    }

    INLINE void store(bf16* grads, const Place& at) {
      sums.each([](float& x, int, int) { x *= scale; });
      sums.rounded().store(grads + at.queries_at(), at.first, at.g.Queries, Stride);
    }
  };

  // What the gradients of the keys need of a tile of queries, in shared memory.
  struct alignas(16) QueryNumbers {
    Normalizer normalizers[Step];
    float alongs[Step];
  };

  // A block's pass over the queries of one head that see its keys. The tiles are transposed: a row is a key, and a column a query.
  struct QuerySweep {
    const Place at;  // counts matrices of queries
    const Extras<G> extras;
    const i64 start = extras.first_query(at.block_first), end = extras.query_end(at.block_first, at.block_last(at.g.Keys));
    const i64 low = extras.first_query(at.first + 15), high = extras.query_end(at.first + 15, at.first) - Step;
    const bool is_hidden[2] = {masks_keys && !extras.allows(0, at.row(0)), masks_keys && !extras.allows(0, at.row(1))};

    template <class... Given>
    INLINE QuerySweep(const Place& keys, int head, Given... given) : at{keys.g, keys.batch * G::Group + head, keys.block_first}, extras(at.g, at.batch, given...) {}

    // 128 neighbouring threads call this.
    INLINE void request(QueryNumbers& numbers, const bf16* out, const float* alongs, i64 first) const {
      const int i = threadIdx.x % 128;
      if (i >= Step) return;
      const i64 query = at.batch * at.g.Queries + min(first + i, end - 1);
      request_bytes<8>(&numbers.normalizers[i], Normalizer::all(at.g, out) + query, true);
      request_bytes<4>(&numbers.alongs[i], alongs + query, true);
    }

    // As KeySweep's. A lane draws for the warp's keys and two queries.
    INLINE auto draw(i64 first) const {
      Pack<u32, Step / 8> bits = {};
      const auto kept = [&](int i) { return extras.template kept<16>(first + threadIdx.x % 32 * 2 + i, at.first); };
      const u32 drawn = kept(0) | kept(1) << 16;
      UNROLL for (int i = 0; i < Step / 8 && G::Threshold > 0; i++) bits[i] = of_lane(drawn, 4 * i + threadIdx.x % 4, 32) >> lane_row(0);
      return [bits](int half, int column) { return G::Threshold == 0 || bits[column / 8] >> (column % 2 * 16 + 8 * half) & 1; };
    }

    // Turns the products of keys and queries into weights.
    INLINE void weigh(Sums<Step>& tile, const QueryNumbers& numbers, i64 first) const {
      tile.each([&](float& w, int h, int column) {
        w = numbers.normalizers[lane_column() + column].weight(extras.biased(w * to_score, first + lane_column() + column, at.row(h)));
      });
    }

    // Turns the gradient of the weights into that of the scores, and then drops and hides weights.
    template <class Keeps> INLINE void slope(Sums<Step>& tile, Sums<Step>& weights, Keeps keeps, const QueryNumbers& numbers, i64 first) const {
      weights.each([&](float& w, int h, int column) {
        float& x = tile.element(h, column);
        x = w * ((keeps(h, column) ? x * extras.rescale : 0) - numbers.alongs[lane_column() + column]);
        w = keeps(h, column) ? w : 0;
      });
      if (!masks_elements && !is_hidden[0] && !is_hidden[1] && first >= low && first <= high) return;
      const i64 own = first + lane_column();
      int from[2], to[2];
      UNROLL for (int h = 0; h < 2; h++) {
        from[h] = G::Causal || G::Windowed ? clamped(extras.first_query(at.row(h)) - own) : 0;
        to[h] = is_hidden[h] ? 0 : clamped(extras.query_end(at.row(h), at.row(h)) - own);
      }
      weights.each([&](float& w, int h, int column) {
        const bool sees = (masks_keys || extras.allows(own + column, at.row(h))) && column >= from[h] && column < to[h];
        w = sees ? w : 0;
        tile.element(h, column) = sees ? tile.element(h, column) : 0;
      });
    }
  };

  // Stores the gradient of a warp's keys, or that of its values. The Place counts matrices of keys.
  template <bool OfValues> static INLINE void store_keys(bf16* grads, Sums<Width>& sums, const Place& at) {
    const G& g = at.g;
    sums.each([](float& x, int, int) { x *= OfValues ? Extras<G>::rescale : scale; });
    sums.rounded().store(grads + query_elements(g) + OfValues * (g.Batch / G::Group * g.Keys * Width) + keys_at(g, at.batch), at.first, g.Keys, KeyStride);
  }
};
