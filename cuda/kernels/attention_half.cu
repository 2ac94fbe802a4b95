// The kernels of attention_weights.cu for any card with bfloat16 tensor cores. A block's four warps keep
// their own rows in registers, and fetch the next two tiles while they multiply by the present ones.
#pragma once
#include "attention_weights.cu"

template <class G> struct HalfAttention {
  using W = Weights<G>;
  using Place = typename W::Place;
  using Stored = typename G::Stored;
  static constexpr int Threads = 128, Width = G::Width, Step = G::Step;
  using Passing = Tile<Step, Width>;
  using Rows = Strip<Width>;

  static INLINE Place place(const G& g, bool backwards) {
    const Task task(g, blockIdx.x, backwards);
    return {g, task.matrix, i64(task.block) * G::Owned};
  }

  // Calls visit(first, turn, a's tile, b's tile, fetch) for the tiles from start on. It must call fetch, which requests the next
  // ones, and whatever also(first, turn) requests. Only the rows from begin to end are read.
  template <i64 RowStride, class E, class Also, class Visit> static INLINE void pass(const E* a, const E* b, i64 start, i64 begin, i64 end, Also also, Visit visit) {
    __shared__ Passing tiles[2][2];
    const auto fetch = [&](int turn, i64 first) {
      if (first >= end) return;
      const int skipped = G::Windowed ? max(begin - first, 0ll) : 0;
      request<Threads, RowStride>(tiles[turn][0], a, first, end, skipped);
      request<Threads, RowStride>(tiles[turn][1], b, first, end, skipped);
      also(first, turn);
    };
    fetch(0, start);
    int turn = 0;
    _Pragma("unroll 1") for (i64 first = start; first < end; first += Step, turn ^= 1) {
      await_tiles();
      visit(first, turn, tiles[turn][0], tiles[turn][1], [&] { fetch(turn ^ 1, first + Step); });
    }
  }

  template <class Visit> static INLINE void pass_keys(const typename W::KeySweep& sweep, const Stored* k, const Stored* v, Visit visit) {
    pass<W::KeyStride>(k + sweep.offset, v + sweep.offset, sweep.start, sweep.begin, sweep.end, [](i64, int) {}, visit);
  }

  template <class... Given>
  static INLINE void forward(const G& g, bf16* out, const bf16* q, const Stored* k, const Stored* v, Given... given) {
    const Place at = place(g, G::Causal);
    typename W::KeySweep sweep(at, given...);
    const Rows queries = Rows::load(q + at.queries_at(), at.first, g.Queries, W::Stride);
    typename W::Output result;
    pass_keys(sweep, k, v, [&](i64 first, int, const Passing& keys, const Passing& values, auto fetch) {
      Sums<Step> weights;
      keys.dots(weights, queries);
      fetch();
      sweep.read_mask(first);
      result.weigh(weights, sweep, first);
      result.rescale();
      if constexpr (G::Unrounded) values.mix(result.mixed, weights.parts());
      else values.mix(result.mixed, weights.rounded());
    });
    result.store(out, at);
  }

  template <class... Given>
  static INLINE void query_gradient(const G& g, bf16* grads, float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    const Place at = place(g, G::Causal);
    typename W::KeySweep sweep(at, given...);
    const Rows queries = Rows::load(q + at.queries_at(), at.first, g.Queries, W::Stride), grad = Rows::load(out_grad + at.queries_at(), at.first, g.Queries, W::Stride);
    typename W::QueryGradient result(at, alongs, out, out_grad);
    pass_keys(sweep, k, v, [&](i64 first, int, const Passing& keys, const Passing& values, auto fetch) {
      Sums<Step> weights, slopes;
      keys.dots(weights, queries);
      values.dots(slopes, grad);
      fetch();
      sweep.read_mask(first);
      result.weigh(weights, sweep, first);
      result.slope(slopes, weights, sweep.draw(first), sweep, first);
      keys.mix(result.sums, slopes.rounded());
    });
    result.store(grads, at);
  }

  template <class... Given>
  static INLINE void key_gradients(const G& g, bf16* grads, const float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    __shared__ typename W::QueryNumbers numbers[2];
    const Place at = place(g, false);
    const i64 offset = W::keys_at(g, at.batch);
    const Rows keys = Rows::load(k + offset, at.first, g.Keys, W::KeyStride), values = Rows::load(v + offset, at.first, g.Keys, W::KeyStride);
    Sums<Width> of_keys, of_values;
    _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
      const typename W::QuerySweep sweep(at, head, given...);
      const auto also = [&](i64 first, int turn) { sweep.request(numbers[turn], out, alongs, first); };
      if (head > 0) __syncthreads();  // the last tiles are no longer read
      pass<W::Stride>(q + sweep.at.queries_at(), out_grad + sweep.at.queries_at(), sweep.start, sweep.start, sweep.end, also,
                      [&](i64 first, int turn, const Passing& queries, const Passing& grad, auto fetch) {
        Sums<Step> weights, slopes;
        queries.dots(weights, keys);
        grad.dots(slopes, values);
        fetch();
        sweep.weigh(weights, numbers[turn], first);
        sweep.slope(slopes, weights, sweep.draw(first), numbers[turn], first);
        grad.mix(of_values, weights.rounded());
        queries.mix(of_keys, slopes.rounded());
      });
    }
    W::template store_keys<false>(grads, of_keys, at);
    W::template store_keys<true>(grads, of_values, at);
  }
};
