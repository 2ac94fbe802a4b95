// Kernels that load a row into registers once, and then fold it and map it any number
// of times, as a softmax or a layer norm does. K is generated from a schedule.Rows,
// with the method run and these numbers, beside those that reduce.cu explains:
//
//   Count, Len  the rows, and the elements of each, which are whole groups
//   Teams       rows of a block
#pragma once
#include "reduce.cu"

// A thread's share of a row.
template <class K, class T> using Part = Pack<Pack<T, K::V>, K::Unroll>;

template <class K, class T> INLINE Part<K, T> repeat(T x) {
  Part<K, T> part;
  UNROLL for (int e = 0; e < K::Unroll * K::V; e++) part[e / K::V][e % K::V] = x;
  return part;
}

// A thread's place. Those past the last row or group repeat it, but store and add nothing.
template <class K> struct Row {
  using Index = typename K::Index;

  const K& k;
  Index groups, number, team, lane;
  bool exists;

  INLINE Row(const K& k, u32 block) : k(k), groups(k.Len / K::V >> k.Shift), team(threadIdx.x / k.Lanes), lane(threadIdx.x % k.Lanes) {
    const Index wanted = block * k.Teams + team;
    exists = (K::Exact && k.Count % k.Teams == 0) || wanted < k.Count;
    number = exists ? wanted : k.Count - 1;
  }

  INLINE Index group(int u) const { return (u >> k.Shift) * k.Lanes + lane; }
  INLINE bool inside(int u) const { return (K::Exact && (u + 1) * k.Lanes <= groups) || group(u) < groups; }
  INLINE Index index(int u) const { return number * k.Len + (((inside(u) ? group(u) : groups - 1) << k.Shift) + (u & ((1 << k.Shift) - 1))) * K::V; }
  INLINE bool owns(int u) const { return exists && inside(u); }
  INLINE bool leads() const { return exists && lane == 0; }

  // Stores a pack among the rows of the block alone.
  template <class T> INLINE void keep(T* rows, int u, const Pack<T, K::V>& x) const {
    if (owns(u)) store(Contiguous{}, rows, index(u) - (number - team) * k.Len, x);
  }

  // Gives every lane the same result. All threads of the block must call it.
  template <class R, class Out> INLINE Out fold(const Part<K, typename R::Element>& part, double divisor) const {
    Pack<typename R::Element, K::Unroll * K::V> batch;
    UNROLL for (int e = 0; e < K::Unroll * K::V; e++) batch[e] = inside(e / K::V) ? part[e / K::V][e % K::V] : R::neutral();
    auto state = R::zero();
    R::add(state, batch);
    state = merge_lanes<R, K::Threads>(state, k.Lanes);
    if (k.Lanes <= 32) {
      if (k.Lanes > 1) state = shuffled(state, [&](u32 word) { return __shfl_sync(~0u, word, 0, k.Lanes); });
      return convert<Out>(R::finish(state, divisor));
    }
    __shared__ Out results[(K::Threads + 63) / 64];
    if (lane == 0) results[team] = convert<Out>(R::finish(state, divisor));
    __syncthreads();
    return results[team];
  }
};
