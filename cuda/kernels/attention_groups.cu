// The kernels of attention_weights.cu for sm_90a, arranged as in FlashAttention-3. There is one block to a multiprocessor, and it takes
// one task after another. Its last group of warps only fetches tiles. The other two take turns at the tensor cores, so that
// one multiplies while another makes weights. Which block gets a task does not show in the result.
#pragma once
#include "attention_weights.cu"
#include "ring.cu"

template <class G> struct GroupAttention {
  using W = Weights<G>;
  using Place = typename W::Place;
  using KeySweep = typename W::KeySweep;
  using QuerySweep = typename W::QuerySweep;
  using Stored = typename G::Stored;
  static constexpr int Groups = 2, Width = G::Width, Owned = G::Owned, Step = G::Step;
  static constexpr int FetchingRegisters = 40, Registers = 232;  // of a thread; each starts with their mean
  static constexpr bool converts = !is_same<Stored, bf16>;

  // A task holds its own rows of one or two matrices, and those of two others pass by.
  struct Shared {
    GroupTile<Owned, Width> held[G::HeldSlots][G::HeldTiles];
    GroupTile<Step, Width> passing[G::Slots];
    typename W::QueryNumbers numbers[G::NumberSlots];
    RingBarriers<G::HeldSlots> held_barriers;
    RingBarriers<G::Slots> passing_barriers;
    u32 tasks[G::HeldSlots], drawn[2];
  };

  // What a thread keeps from task to task.
  struct Worker {
    Shared& shared;
    const u32 group = __shfl_sync(~0u, threadIdx.x / group_threads, 0);  // which shows the compiler that a warp has only one
    Ring<G::HeldSlots> held{shared.held_barriers};
    Ring<G::Slots> passing{shared.passing_barriers};

    template <int N> INLINE void dots(Sums<N>& sums, u32 own, int which, u32 slot) const { shared.passing[slot].dots(sums, shared.held[own][which], group * 64 % Owned); }

    // Barrier 0 is the block's, and 1 the fetching group's.
    INLINE void await_turn() const { asm volatile("bar.sync %0, %1;" ::"r"(2 + group), "n"(2 * group_threads) : "memory"); }
    INLINE void end_turn() const { asm volatile("bar.arrive %0, %1;" ::"r"(3 - group), "n"(2 * group_threads) : "memory"); }

    INLINE void fetch_keys(const KeySweep& sweep, const Stored* matrices, i64 first) {
      passing.template fill<converts>([&](u32 slot) {
        shared.passing[slot].template request<W::KeyStride>(matrices + sweep.offset, first, sweep.end, sweep.skipped(first));
      });
    }
  };

  static INLINE Place place(const G& g, u32 number, bool backwards) {
    const Task task(g, number, backwards);
    return {g, task.matrix, i64(task.block) * Owned};
  }

  // For each task, the fetching group calls hold(place, tiles) and fetch(worker, place). The others
  // call compute(worker, place, slot), which must free that slot of held tiles and all those that pass.
  template <class Hold, class Fetch, class Compute> static INLINE void run(const G& g, bool backwards, Hold hold, Fetch fetch, Compute compute) {
    static_assert(alignof(Shared) + sizeof(Shared) <= G::SharedBytes);
    extern __shared__ u8 memory[];
    Worker w{*reinterpret_cast<Shared*>(memory + -u32(__cvta_generic_to_shared(memory)) % alignof(Shared))};
    if (threadIdx.x == 0) w.shared.held_barriers.set_up(4 * Groups), w.shared.passing_barriers.set_up(4 * Groups);
    __syncthreads();
    follow();
    if (w.group == Groups) {
      static __device__ u32 drawn;  // counts once for each task, so it wraps to zero for the next launch
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FetchingRegisters));
      const bool leads = threadIdx.x % group_threads == 0;
      _Pragma("unroll 1") for (u32 task = blockIdx.x, side = 0;; side ^= 1) {
        const Place at = place(g, min(task, g.Tasks - 1), backwards);
        w.held.template fill<true>([&](u32 slot) {
          if (leads) w.shared.tasks[slot] = task;
          if (task < g.Tasks) hold(at, w.shared.held[slot]);
        });
        if (task >= g.Tasks) break;
        fetch(w, at);
        if (leads) w.shared.drawn[side] = gridDim.x + atomicInc(&drawn, g.Tasks - 1);
        asm volatile("bar.sync 1, %0;" ::"n"(group_threads) : "memory");
        task = w.shared.drawn[side];
      }
      asm volatile("cp.async.wait_all;" ::: "memory");
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
      if (w.group == Groups - 1) w.end_turn();
      _Pragma("unroll 1") for (;;) {
        // Only the lane that will free the slot reads it, so that racecheck sees the order too.
        const u32 own = w.held.take(), task = __shfl_sync(~0u, threadIdx.x % 32 == 0 ? w.shared.tasks[own] : 0, 0);
        if (task >= g.Tasks) break;
        compute(w, place(g, task, backwards), own);
      }
      if (w.group == 0) w.await_turn();  // the one that nobody has taken
    }
  }

  // A tile's values are mixed in while the next one's weights are made.
  template <class... Given>
  static INLINE void forward(const G& g, bf16* out, const bf16* q, const Stored* k, const Stored* v, Given... given) {
    const auto hold = [&](const Place& at, auto* tiles) { tiles[0].template request<W::Stride>(q + at.queries_at(), at.block_first, g.Queries); };
    const auto fetch = [&](Worker& w, const Place& at) {
      const KeySweep sweep(at, given...);
      if (sweep.start >= sweep.end) return;
      _Pragma("unroll 1") for (i64 first = sweep.start; first < sweep.end + Step; first += Step) {
        if (first < sweep.end) w.fetch_keys(sweep, k, first);
        if (first > sweep.start) w.fetch_keys(sweep, v, first - Step);
      }
    };
    run(g, G::Causal, hold, fetch, [&](Worker& w, const Place& at, u32 own) {
      KeySweep sweep(at, given...);
      typename W::Output result;
      if (sweep.start >= sweep.end) {
        w.held.free(own);
      } else {
        Sums<Step> weights;
        u32 keys = w.passing.take();
        w.dots(weights, own, 0, keys);
        sweep.read_mask(sweep.start);
        await_products(weights);
        w.passing.free(keys);
        result.weigh(weights, sweep, sweep.start);
        Strip<Step> rounded = weights.rounded();
        // Its branch keeps the compiler from waiting for the values' product before it makes the weights.
        const auto await_next_keys = [&](i64 first) {
          if (first + Step < sweep.end) w.passing.await_next();
        };
        await_next_keys(sweep.start);
        _Pragma("unroll 1") for (i64 first = sweep.start + Step; first < sweep.end; first += Step) {
          keys = w.passing.advance();
          const u32 values = w.passing.take();
          w.await_turn();
          w.dots(weights, own, 0, keys);
          w.shared.passing[values].mix(result.mixed, rounded);
          w.end_turn();
          sweep.read_mask(first);
          await_products<1>(weights);
          w.passing.free(keys);
          result.weigh(weights, sweep, first);
          pin(weights);
          await_next_keys(first);
          await_products(result.mixed, rounded);
          w.passing.free(values);
          result.rescale();
          rounded = weights.rounded();
        }
        w.held.free(own);
        const u32 values = w.passing.take();
        w.shared.passing[values].mix(result.mixed, rounded);
        await_products(result.mixed, rounded);
        w.passing.free(values);
      }
      result.store(out, at);
    });
  }

  // The groups take no turns here, which would be slower.
  template <class... Given>
  static INLINE void query_gradient(const G& g, bf16* grads, float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    const auto hold = [&](const Place& at, auto* tiles) {
      tiles[0].template request<W::Stride>(q + at.queries_at(), at.block_first, g.Queries);
      tiles[1].template request<W::Stride>(out_grad + at.queries_at(), at.block_first, g.Queries);
    };
    const auto fetch = [&](Worker& w, const Place& at) {
      const KeySweep sweep(at, given...);
      _Pragma("unroll 1") for (i64 first = sweep.start; first < sweep.end; first += Step) w.fetch_keys(sweep, v, first), w.fetch_keys(sweep, k, first);
    };
    run(g, G::Causal, hold, fetch, [&](Worker& w, const Place& at, u32 own) {
      KeySweep sweep(at, given...);
      typename W::QueryGradient result(at, alongs, out, out_grad);
      if (sweep.start >= sweep.end) w.held.free(own);
      _Pragma("unroll 1") for (i64 first = sweep.start; first < sweep.end; first += Step) {
        Sums<Step> weights, slopes;
        const u32 values = w.passing.take(), keys = w.passing.take();
        w.dots(weights, own, 0, keys);
        w.dots(slopes, own, 1, values);
        sweep.read_mask(first);
        const auto keeps = sweep.draw(first);
        await_products(weights, slopes);
        w.passing.free(values);
        if (first + Step >= sweep.end) w.held.free(own);
        result.weigh(weights, sweep, first);
        result.slope(slopes, weights, keeps, sweep, first);
        Strip<Step> rounded = slopes.rounded();
        w.shared.passing[keys].mix(result.sums, rounded);
        await_products(result.sums, rounded);
        w.passing.free(keys);
      }
      result.store(grads, at);
    });
  }

  // Where a group lacks the registers for both gradients, two have the same keys and take one each.
  template <class... Given>
  static INLINE void key_gradients(const G& g, bf16* grads, const float* alongs, const bf16* q, const Stored* k, const Stored* v, const bf16* out, const bf16* out_grad, Given... given) {
    const auto hold = [&](const Place& at, auto* tiles) {
      tiles[0].template request<W::KeyStride>(k + W::keys_at(g, at.batch), at.block_first, g.Keys);
      tiles[1].template request<W::KeyStride>(v + W::keys_at(g, at.batch), at.block_first, g.Keys);
    };
    const auto fetch = [&](Worker& w, const Place& at) {
      _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
        const QuerySweep sweep(at, head, given...);
        _Pragma("unroll 1") for (i64 first = sweep.start; first < sweep.end; first += Step) {
          w.passing.template fill<false>([&](u32 slot) {
            w.shared.passing[slot].template request<W::Stride>(q + sweep.at.queries_at(), first, sweep.end);
            sweep.request(w.shared.numbers[slot], out, alongs, first);
          });
          w.passing.template fill<false>([&](u32 slot) { w.shared.passing[slot].template request<W::Stride>(out_grad + sweep.at.queries_at(), first, sweep.end); });
        }
      }
    };
    run(g, false, hold, fetch, [&](Worker& w, const Place& at, u32 own) {
      if constexpr (Owned == 64 * Groups) sum_over_queries<true, true>(w, at, own, grads, given...);
      else if (w.group == 0) sum_over_queries<true, false>(w, at, own, grads, given...);
      else sum_over_queries<false, true>(w, at, own, grads, given...);
    });
  }

  template <bool OfKeys, bool OfValues, class... Given> static INLINE void sum_over_queries(Worker& w, const Place& at, u32 own, bf16* grads, Given... given) {
    static_assert(G::Slots >= 4, "a group keeps its turn while it waits for two tiles, and the other may still have two");
    Sums<Width> of_keys, of_values;
    w.await_turn();
    _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
      const QuerySweep sweep(at, head, given...);
      _Pragma("unroll 1") for (i64 first = sweep.start; first < sweep.end; first += Step) {
        Sums<Step> weights, slopes;
        const u32 queries = w.passing.take(), grad = w.passing.take();
        w.dots(weights, own, 0, queries);
        if (OfKeys) w.dots(slopes, own, 1, grad);
        w.end_turn();
        const auto keeps = sweep.draw(first);
        if (OfKeys) await_products(weights, slopes);
        else await_products(weights);
        sweep.weigh(weights, w.shared.numbers[queries], first);
        sweep.slope(slopes, weights, keeps, w.shared.numbers[queries], first);
        Strip<Step> rounded_weights = weights.rounded(), rounded_slopes = slopes.rounded();
        if (OfKeys) pin(rounded_slopes);
        if (OfValues) pin(rounded_weights);
        w.await_turn();
        if (OfKeys) w.shared.passing[queries].mix(of_keys, rounded_slopes);
        if (OfValues) w.shared.passing[grad].mix(of_values, rounded_weights);
        if (OfKeys) await_products<OfValues>(of_keys, rounded_slopes);
        w.passing.free(queries);
        if (OfValues) await_products(of_values, rounded_weights);
        w.passing.free(grad);
      }
    }
    w.end_turn();
    w.held.free(own);
    if (OfKeys) W::template store_keys<false>(grads, of_keys, at);
    if (OfValues) W::template store_keys<true>(grads, of_values, at);
  }
};
