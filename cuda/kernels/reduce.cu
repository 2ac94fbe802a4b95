// The kernels that fold [Outer, Len, Inner] over Len: short rows, long rows (of
// which a whole tensor is one) and columns. R is a reducer from reducers.cu. K is
// generated as for map.cu, except that apply returns the pack to fold and put
// stores results. A pack may be applied twice, which stores the same values again.
// The constants, which codegen/tiling.go chooses, are
//
//   V       elements per load
//   Unroll  loads that a thread has in flight, which make up a batch
//   Lanes   threads of a block that share a result
//   Splits  blocks that share a result
//
// Which thread folds which elements, and the order in which states are merged,
// depend on these constants alone. So every run gives the same bits.
#pragma once
#include "activations.cu"
#include "fault.cu"
#include "reducers.cu"

// One thread's batch of a line of `count` packs, which starts at the index `start`
// and has them `stride` indices apart. If Ragged, the batch may reach past the end.
template <class R, class K, bool Ragged> struct Batch {
  using Index = typename K::Index;
  using Element = typename R::Element;

  typename K::template Inputs<K::V> inputs[K::Unroll];
  Index index[K::Unroll];
  bool inside[K::Unroll];

  INLINE void fetch(const K& k, Index start, Index stride, Index count, Index first) {
    UNROLL for (int u = 0; u < K::Unroll; u++) {
      const Index pack = first + u * K::Lanes;
      inside[u] = !Ragged || pack < count;
      index[u] = start + (inside[u] ? pack : count - 1) * stride;  // a branch would keep the loads from overlapping
      inputs[u] = k.template fetch<K::V>(index[u]);
    }
  }

  INLINE Pack<Element, K::Unroll * K::V> elements(const K& k) const {
    Pack<Element, K::Unroll * K::V> all;
    UNROLL for (int u = 0; u < K::Unroll; u++) {
      const Pack<Element, K::V> x = k.apply(index[u], inputs[u]);
      UNROLL for (int j = 0; j < K::V; j++) all[u * K::V + j] = inside[u] ? x[j] : R::neutral();
    }
    return all;
  }
};

template <class R, class K> INLINE typename K::Out result(typename R::State state) {
  return convert<typename K::Out>(R::finish(state));
}

template <class State, class Shuffle> INLINE State shuffled(State state, Shuffle shuffle) {
  auto words = bit_cast<Pack<u32, sizeof(State) / 4>>(state);
  UNROLL for (int w = 0; w < sizeof(State) / 4; w++) words[w] = shuffle(words[w]);
  return bit_cast<State>(words);
}

// Merges the states of each Lanes neighbouring threads into the first of them.
template <class R, int Lanes, int Threads> INLINE typename R::State merge_lanes(typename R::State state) {
  using State = typename R::State;
  UNROLL for (int distance = (Lanes < 32 ? Lanes : 32) / 2; distance > 0; distance /= 2) {
    state = R::merge(state, shuffled(state, [&](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
  }
  if constexpr (Lanes > 32) {
    __shared__ State warps[Threads / 32];
    const int warp = threadIdx.x / 32;
    if (threadIdx.x % 32 == 0) warps[warp] = state;
    __syncthreads();
    if (threadIdx.x % Lanes == 0) {
      for (int w = 1; w < Lanes / 32; w++) state = R::merge(state, warps[warp + w]);
    }
  }
  return state;
}

// Reports whether this block is the last of its tile to have written its partial
// states, which it may then read. The counter wraps to zero for the next launch.
template <class K> INLINE bool arrives_last(u32 tile) {
  static __device__ u32 arrived[K::Tiles];
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(&arrived[tile], K::Splits - 1) == K::Splits - 1);
  if (last) __threadfence();
  return last;
}

// Rows that fit one batch of up to a warp of lanes. Each thread takes several
// rows at once, so that enough loads are in flight.
template <class R, class K> INLINE void reduce_short_rows(const K& k, u32 block) {
  using Index = typename K::Index;
  constexpr int teams = K::Threads / K::Lanes;
  constexpr Index packs = K::Len / K::V;
  const Index lane = threadIdx.x % K::Lanes, first = block * Index(teams * K::Rows) + threadIdx.x / K::Lanes;

  Batch<R, K, packs != K::Lanes * K::Unroll> batches[K::Rows];
  UNROLL for (int r = 0; r < K::Rows; r++) {
    batches[r].fetch(k, min(first + r * teams, Index(K::Outer - 1)) * Index(K::Len), K::V, packs, lane);
  }
  UNROLL for (int r = 0; r < K::Rows; r++) {
    auto state = R::zero();
    R::add(state, batches[r].elements(k));
    state = merge_lanes<R, K::Lanes, K::Threads>(state);
    const Index row = first + r * teams;
    if (lane == 0 && row < K::Outer) k.put(row, Pack<typename K::Out, 1>{result<R, K>(state)});
  }
}

// Rows of any length. If they are split over blocks, a block has one row.
template <class R, class K> INLINE void reduce_rows(const K& k, u32 block, void* scratch) {
  using Index = typename K::Index;
  constexpr int V = K::V;
  constexpr Index per_batch = K::Lanes * K::Unroll;
  const Index tile = block / K::Splits, split = block % K::Splits;
  const Index lane = threadIdx.x % K::Lanes, row = tile * (K::Threads / K::Lanes) + threadIdx.x / K::Lanes;

  // A row is a head of single elements, whole packs, and a tail of single elements.
  constexpr bool even = K::Len % V == 0;
  const Index start = min(row, Index(K::Outer - 1)) * Index(K::Len);
  const Index head = even ? 0 : -start % V, packs = (Index(K::Len) - head) / V;

  auto state = R::zero();
  _Pragma("unroll 1") for (Index first = split * per_batch + lane; first < packs; first += K::Splits * per_batch) {
    Batch<R, K, !even || K::Len / V % per_batch != 0> batch;
    batch.fetch(k, start + head, V, packs, first);
    R::add(state, batch.elements(k));
  }
  if constexpr (!even) {
    _Pragma("unroll 1") for (Index j = lane; split == 0 && j < K::Len - packs * V; j += K::Lanes) {
      const Index i = start + (j < head ? j : j + packs * V);
      R::add(state, k.apply(i, k.template fetch<1>(i)));
    }
  }
  state = merge_lanes<R, K::Lanes, K::Threads>(state);

  if constexpr (K::Splits > 1) {
    auto* partials = static_cast<typename R::State*>(scratch) + tile * K::Splits;
    if (lane == 0) partials[split] = state;
    if (!arrives_last<K>(tile)) return;
    state = R::zero();
    _Pragma("unroll 4") for (int s = lane; s < K::Splits; s += K::Lanes) state = R::merge(state, partials[s]);
    state = merge_lanes<R, K::Lanes, K::Threads>(state);
  }
  if (lane == 0 && row < K::Outer) k.put(row, Pack<typename K::Out, 1>{result<R, K>(state)});
}

// Merges the states of the threads that are a multiple of Width apart into the first of them.
template <class R, class K, int Width> INLINE void merge_down(Pack<typename R::State, K::V>& states) {
  if constexpr (K::Lanes > 1) {
    __shared__ typename R::State shared[K::V][K::Threads];
    const int lane = threadIdx.x / Width;
    _Pragma("unroll 1") for (int live = K::Lanes; live > 1;) {
      const int kept = (live + 1) / 2;
      if (lane >= kept && lane < live) {
        UNROLL for (int j = 0; j < K::V; j++) shared[j][threadIdx.x] = states[j];
      }
      __syncthreads();
      if (lane + kept < live) {
        UNROLL for (int j = 0; j < K::V; j++) states[j] = R::merge(states[j], shared[j][threadIdx.x + kept * Width]);
      }
      live = kept;
    }
  }
}

// A thread folds a strip of V neighbouring columns. A block is Width strips wide
// and Lanes rows deep, so that with narrow columns too it reads whole cache lines.
template <class R, class K> INLINE void reduce_columns(const K& k, u32 block, void* scratch) {
  using Index = typename K::Index;
  using States = Pack<typename R::State, K::V>;
  constexpr int V = K::V, Width = K::Threads / K::Lanes;
  constexpr Index per_row = K::Inner / V, strips = K::Outer * per_row, per_batch = K::Lanes * K::Unroll;
  const Index tile = block % K::Tiles, split = block / K::Tiles;
  const Index lane = threadIdx.x / Width, across = threadIdx.x % Width;
  const Index wanted = tile * Width + across, strip = min(wanted, strips - 1);
  const Index start = strip / per_row * Index(K::Len * K::Inner) + strip % per_row * V;

  States states;
  UNROLL for (int j = 0; j < V; j++) states[j] = R::zero();
  _Pragma("unroll 1") for (Index first = split * per_batch + lane; first < K::Len; first += K::Splits * per_batch) {
    Batch<R, K, K::Len % per_batch != 0> batch;
    batch.fetch(k, start, K::Inner, K::Len, first);
    const auto all = batch.elements(k);
    UNROLL for (int j = 0; j < V; j++) {
      Pack<typename R::Element, K::Unroll> column;
      UNROLL for (int u = 0; u < K::Unroll; u++) column[u] = all[u * V + j];
      R::add(states[j], column);
    }
  }
  merge_down<R, K, Width>(states);

  if constexpr (K::Splits > 1) {
    States* partials = static_cast<States*>(scratch) + tile * (K::Splits * Width) + across;
    if (lane == 0) partials[split * Width] = states;
    if (!arrives_last<K>(tile)) return;
    UNROLL for (int j = 0; j < V; j++) states[j] = R::zero();
    _Pragma("unroll 2") for (int s = lane; s < K::Splits; s += K::Lanes) {
      const States other = partials[s * Width];
      UNROLL for (int j = 0; j < V; j++) states[j] = R::merge(states[j], other[j]);
    }
    merge_down<R, K, Width>(states);
  }
  if (lane == 0 && wanted < strips) {
    Pack<typename K::Out, V> results;
    UNROLL for (int j = 0; j < V; j++) results[j] = result<R, K>(states[j]);
    k.put(strip * V, results);
  }
}
