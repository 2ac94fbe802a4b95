// The elementwise kernel. K is generated from a plan.Kernel:
//
//   Index            u32 if every index and position fits it, or else u64
//   fetch<V>(i)      loads the Inputs<V> of the pack at i
//   apply(i, inputs) computes the pack and stores the results
//
// The two are apart so that a thread has all its loads in flight before it computes.
#pragma once
#include "access.cu"
#include "activations.cu"
#include "fault.cu"
#include "quantiles.cu"

// An order deals out packs: place sets the one in a slot of a block, if there is one.
struct InOrder {
  template <class K, class Index> static INLINE bool place(const K& k, u32 block, u32 slot, Index& pack) {
    constexpr Index per_block = K::Threads * K::Unroll;
    pack = block * per_block + slot;
    return (K::Exact && k.N / K::V % per_block == 0) || pack < k.N / K::V;
  }
};

// For a kernel that stores along the rows of [..., Rows, Packs] and loads down its
// columns. A warp takes a patch that is WarpRows high, so that it uses whole sectors
// both ways without shared memory, and a block takes a tile that is 16 packs wide.
// A matrix is Across by Down tiles. With no Rows, the matrices are too small for that.
template <int WarpRows> struct InTiles {
  template <class K, class Index> static INLINE bool place(const K& k, u32 block, u32 slot, Index& pack) {
    if (k.Rows == 0) return InOrder::place(k, block, slot, pack);
    constexpr u32 width = 16, height = K::Threads * K::Unroll / width, warp_width = 32 / WarpRows, warps_across = width / warp_width;
    const u32 warp = slot / 32, lane = slot % 32;
    const Index col = block % k.Across * width + warp % warps_across * warp_width + lane % warp_width;
    const Index row = block / k.Across % k.Down * height + warp / warps_across * WarpRows + lane / warp_width;
    pack = (block / k.Across / k.Down * k.Rows + row) * k.Packs + col;
    return ((K::Exact && k.Packs % width == 0) || col < k.Packs) && ((K::Exact && k.Rows % height == 0) || row < k.Rows);
  }
};

template <class Order, class K> INLINE void map(const K& k, u32 block) {
  using Index = typename K::Index;
  constexpr int V = K::V, Unroll = K::Unroll;

  typename K::template Inputs<V> inputs[Unroll];
  Index packs[Unroll];
  bool inside[Unroll];
  UNROLL for (int u = 0; u < Unroll; u++) {
    inside[u] = Order::place(k, block, u * K::Threads + threadIdx.x, packs[u]);
    if (inside[u]) inputs[u] = k.template fetch<V>(packs[u] * V);
  }
  UNROLL for (int u = 0; u < Unroll; u++) {
    if (inside[u]) k.apply(packs[u] * V, inputs[u]);
  }
  if constexpr (K::Exact) {  // the general form has whole packs
    if constexpr (K::N % V != 0) {
      const Index i = K::N / V * V + threadIdx.x;
      if (block == 0 && i < K::N) k.apply(i, k.template fetch<1>(i));
    }
  }
}

// For whole packs of the exact form, where a block's threads span whole rows. All packs of a thread
// then have the same columns, so fetch loads what goes with a column at the first of them, and thus only once.
template <class K> INLINE void map_in_step(const K& k, u32 block) {
  using Index = typename K::Index;
  constexpr Index apart = K::Threads * K::V;
  const Index top = Index(block) * (K::Unroll * apart) + threadIdx.x * K::V;
  const auto inside = [&](int u) { return K::N % (K::Unroll * apart) == 0 || top + u * apart < K::N; };
  if (!inside(0)) return;
  typename K::template Inputs<K::V> inputs[K::Unroll];
  UNROLL for (int u = 0; u < K::Unroll; u++) inputs[u] = k.template fetch<K::V>(inside(u) ? top + u * apart : top, top);
  UNROLL for (int u = 0; u < K::Unroll; u++) {
    if (inside(u)) k.apply(top + u * apart, inputs[u]);
  }
}
