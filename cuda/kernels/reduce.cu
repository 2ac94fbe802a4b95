// The kernels that fold [Outer, Len, Inner] over Len: short rows, long rows (of
// which a whole tensor is one) and columns. R is a reducer from reducers.cu. K is
// generated as for map.cu, except that apply returns the pack to fold and put
// stores results. fetch also takes the first index of the line, where it loads what is the same all down a column. A pack may be applied twice, which stores the same values again.
// The numbers, which codegen/tiling.go chooses, are
//
//   Shift   a thread takes a group of V << Shift neighbouring elements of a row together
//   Loads   packs that a thread has in flight, which make up a batch
//   Lanes   threads of a block that share a result
//   Splits  blocks that share a result
//
// Which thread folds which elements, and the order in which states are merged,
// depend on these alone. So every run gives the same bits.
//
// A pack has V elements, and is a whole group unless the general form has to load single elements.
// Unroll, Threads and MaxTiles bound Loads, the threads of a block and the results that are split.
#pragma once
#include "activations.cu"
#include "fault.cu"
#include "quantiles.cu"
#include "reducers.cu"

// One thread's batch of a line of `count` groups, which starts at the index `start`
// and has them `stride` indices apart. If ragged, the batch may reach past the end.
template <class R, class K> struct Batch {
  using Index = typename K::Index;
  using Element = typename R::Element;

  typename K::template Inputs<K::V> inputs[K::Unroll];
  Index index[K::Unroll];
  bool inside[K::Unroll];

  INLINE void fetch(const K& k, Index start, Index stride, Index count, Index first, bool ragged) {
    UNROLL for (int u = 0; u < K::Unroll; u++) {
      const Index group = first + (u >> k.Shift) * k.Lanes;
      inside[u] = (K::Exact && !ragged) || group < count;
      // A branch on inside would keep the loads from overlapping.
      index[u] = start + (inside[u] ? group : count - 1) * stride + (u & ((1 << k.Shift) - 1)) * K::V;
      if (u < k.Loads) inputs[u] = k.template fetch<K::V>(index[u], start);
    }
  }

  INLINE Pack<Element, K::Unroll * K::V> elements(const K& k) const {
    Pack<Element, K::Unroll * K::V> all;
    UNROLL for (int e = 0; e < K::Unroll * K::V; e++) all[e] = R::neutral();
    UNROLL for (int u = 0; u < K::Unroll; u++) {
      if (u >= k.Loads) break;
      const Pack<Element, K::V> x = k.apply(index[u], inputs[u]);
      UNROLL for (int j = 0; j < K::V; j++) all[u * K::V + j] = inside[u] ? x[j] : R::neutral();
    }
    return all;
  }
};

template <class R, class K> INLINE typename K::Out result(const K& k, typename R::State state) {
  return convert<typename K::Out>(R::finish(state, k.divisor()));
}

template <class State, class Shuffle> INLINE State shuffled(State state, Shuffle shuffle) {
  auto words = bit_cast<Pack<u32, sizeof(State) / 4>>(state);
  UNROLL for (int w = 0; w < sizeof(State) / 4; w++) words[w] = shuffle(words[w]);
  return bit_cast<State>(words);
}

// Merges the states of each `lanes` neighbouring threads, a power of two, into the first of them.
template <class R, int Threads> INLINE typename R::State merge_lanes(typename R::State state, u32 lanes) {
  using State = typename R::State;
  UNROLL for (int distance = 16; distance > 0; distance /= 2) {
    if (distance < lanes) state = R::merge(state, shuffled(state, [&](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
  }
  if (lanes > 32) {
    __shared__ State warps[Threads / 32];
    const int warp = threadIdx.x / 32;
    if (threadIdx.x % 32 == 0) warps[warp] = state;
    __syncthreads();
    if ((threadIdx.x & (lanes - 1)) == 0) {
      for (int w = 1; w < lanes / 32; w++) state = R::merge(state, warps[warp + w]);
    }
  }
  return state;
}

// Reports whether this block is the last of its tile to have written its partial
// states, which it may then read. The counter wraps to zero for the next launch.
template <class K> INLINE bool arrives_last(const K& k, u32 tile) {
  static __device__ u32 arrived[K::MaxTiles];
  __threadfence();
  __syncthreads();
  const u32 others = k.Splits - 1;
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(&arrived[tile], others) == others);
  if (last) __threadfence();
  return last;
}

// Rows that fit one batch of up to a warp of lanes. Each thread takes several rows at once, so that enough
// loads are in flight. It has only the exact form, and reduce_rows gives the same bits.
template <class R, class K> INLINE void reduce_short_rows(const K& k, u32 block) {
  using Index = typename K::Index;
  constexpr Index packs = K::Len / K::V;
  const Index lane = threadIdx.x % K::Lanes, first = block * (K::Teams * K::Rows) + threadIdx.x / K::Lanes;

  Batch<R, K> batches[K::Rows];
  UNROLL for (int r = 0; r < K::Rows; r++) {
    batches[r].fetch(k, min(first + r * K::Teams, K::Outer - 1) * K::Len, K::V, packs, lane, packs != K::Lanes * K::Unroll);
  }
  UNROLL for (int r = 0; r < K::Rows; r++) {
    auto state = R::zero();
    R::add(state, batches[r].elements(k));
    state = merge_lanes<R, K::Threads>(state, K::Lanes);
    const Index row = first + r * K::Teams;
    if (lane == 0 && row < K::Outer) k.put(row, Pack<typename K::Out, 1>{result<R>(k, state)});
  }
}

// Rows of any length, of which a block has Teams. If they are split over blocks, that is one.
template <class R, class K> INLINE void reduce_rows(const K& k, u32 block, void* scratch) {
  using Index = typename K::Index;
  const Index group = K::V << k.Shift, per_batch = k.Lanes * (k.Loads >> k.Shift);
  const Index tile = block / k.Splits, split = block % k.Splits;
  const Index lane = threadIdx.x % k.Lanes, row = tile * k.Teams + threadIdx.x / k.Lanes;

  // A row is a head of single elements, whole groups, and a tail of single elements.
  const bool even = (k.Len & (group - 1)) == 0;
  const Index start = min(row, k.Outer - 1) * k.Len;
  const Index head = even ? 0 : -start & (group - 1), groups = (k.Len - head) / K::V >> k.Shift;

  auto state = R::zero();
  _Pragma("unroll 1") for (Index first = split * per_batch + lane; first < groups; first += k.Splits * per_batch) {
    Batch<R, K> batch;
    batch.fetch(k, start + head, group, groups, first, !even || groups % per_batch != 0);
    R::add(state, batch.elements(k));
  }
  if (!even) {
    _Pragma("unroll 1") for (Index j = lane; split == 0 && j < k.Len - groups * group; j += k.Lanes) {
      const Index i = start + (j < head ? j : j + groups * group);
      R::add(state, k.apply(i, k.template fetch<1>(i)));
    }
  }
  state = merge_lanes<R, K::Threads>(state, k.Lanes);

  if (k.Splits > 1) {
    auto* partials = static_cast<typename R::State*>(scratch) + tile * k.Splits;
    if (lane == 0) partials[split] = state;
    if (!arrives_last(k, tile)) return;
    state = R::zero();
    _Pragma("unroll 4") for (int s = lane; s < int(k.Splits); s += int(k.Lanes)) state = R::merge(state, partials[s]);
    state = merge_lanes<R, K::Threads>(state, k.Lanes);
  }
  if (lane == 0 && row < k.Outer) k.put(row, Pack<typename K::Out, 1>{result<R>(k, state)});
}

// Merges the states of the threads that are a multiple of Teams apart into the first of them.
template <class R, class K> INLINE void merge_down(const K& k, Pack<typename R::State, K::V>& states) {
  __shared__ typename R::State shared[K::V][K::Threads];
  const int lane = threadIdx.x / k.Teams;
  _Pragma("unroll 1") for (int live = k.Lanes; live > 1;) {
    const int kept = (live + 1) / 2;
    if (lane >= kept && lane < live) {
      UNROLL for (int j = 0; j < K::V; j++) shared[j][threadIdx.x] = states[j];
    }
    __syncthreads();
    if (lane + kept < live) {
      UNROLL for (int j = 0; j < K::V; j++) states[j] = R::merge(states[j], shared[j][threadIdx.x + kept * int(k.Teams)]);
    }
    live = kept;
  }
}

// A thread folds a strip of V neighbouring columns, of which a row has Strips. A block is Teams strips
// wide and Lanes rows deep, so that with narrow columns too it reads whole cache lines.
template <class R, class K> INLINE void reduce_columns(const K& k, u32 block, void* scratch) {
  using Index = typename K::Index;
  using States = Pack<typename R::State, K::V>;
  constexpr int V = K::V;
  const Index inner = k.Strips * V, strips = k.Outer * k.Strips, per_batch = k.Lanes * k.Loads;
  const Index tile = block % k.Tiles, split = block / k.Tiles;
  const Index lane = threadIdx.x / k.Teams, across = threadIdx.x % k.Teams;
  const Index wanted = tile * k.Teams + across, strip = min(wanted, strips - 1);
  const Index start = strip / k.Strips * (k.Len * inner) + strip % k.Strips * V;

  States states;
  UNROLL for (int j = 0; j < V; j++) states[j] = R::zero();
  _Pragma("unroll 1") for (Index first = split * per_batch + lane; first < k.Len; first += k.Splits * per_batch) {
    Batch<R, K> batch;
    batch.fetch(k, start, inner, k.Len, first, k.Len % per_batch != 0);
    const auto all = batch.elements(k);
    UNROLL for (int j = 0; j < V; j++) {
      Pack<typename R::Element, K::Unroll> column;
      UNROLL for (int u = 0; u < K::Unroll; u++) column[u] = all[u * V + j];
      R::add(states[j], column);
    }
  }
  merge_down<R>(k, states);

  if (k.Splits > 1) {
    States* partials = static_cast<States*>(scratch) + tile * (k.Splits * k.Teams) + across;
    if (lane == 0) partials[split * k.Teams] = states;
    if (!arrives_last(k, tile)) return;
    UNROLL for (int j = 0; j < V; j++) states[j] = R::zero();
    _Pragma("unroll 2") for (int s = lane; s < int(k.Splits); s += int(k.Lanes)) {
      const States other = partials[s * int(k.Teams)];
      UNROLL for (int j = 0; j < V; j++) states[j] = R::merge(states[j], other[j]);
    }
    merge_down<R>(k, states);
  }
  if (lane == 0 && wanted < strips) {
    Pack<typename K::Out, V> results;
    UNROLL for (int j = 0; j < V; j++) results[j] = result<R>(k, states[j]);
    k.put(strip * V, results);
  }
}
