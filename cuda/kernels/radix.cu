// A pass of the radix sort of long rows, which orders them by the 8 bits of their keys from Shift on.
// A block has one of a row's Tiles. The pass counts each tile's digits into [Rows, 256, Tiles],
// has cumsum.cu add these along the tiles, and moves each item behind all that come before it.
#pragma once
#include "sort.cu"

template <class G> struct Radix : SortStep<G> {
  using Step = SortStep<G>;
  using I = typename Step::I;
  static constexpr int digits = 256, warps = digits / 32, each = G::Tile / digits;  // a thread also stands for a digit

  static INLINE u32 digit(const G& g, I item) { return item.key() >> g.Shift & (digits - 1); }

  // A warp has neighbouring items, so that it can rank them by itself.
  template <class T> static INLINE Pack<I, each> take(const G& g, const T* x, const void* in) {
    const u64 row = blockIdx.x / g.Tiles, first = blockIdx.x % g.Tiles * G::Tile + threadIdx.x / 32 * 32 * each + threadIdx.x % 32;
    return Step::template take<each>(g, x, in, [&](int j) { return typename Step::Place{row, first + 32 * j}; });
  }

  static INLINE u64 line(const G& g) { return (blockIdx.x / g.Tiles * digits + threadIdx.x) * g.Tiles; }

  // The items that fill up the last tile count as the last digit, where they move no other.
  template <class T> static INLINE void count(const G& g, i64* counts, const T* x, const void* in) {
    __shared__ u32 seen[digits];
    const auto items = take(g, x, in);
    seen[threadIdx.x] = 0;
    __syncthreads();
    UNROLL for (int j = 0; j < each; j++) atomicAdd(&seen[digit(g, items[j])], 1);
    __syncthreads();
    counts[line(g) + blockIdx.x % g.Tiles] = seen[threadIdx.x];
  }

  // Returns the sum of x over the earlier threads of the block. It may be called once for each type.
  template <class T> static INLINE T before(T x) {
    __shared__ T totals[warps];
    T sum = across_lanes(x, threadIdx.x % 32, 32);
    if (threadIdx.x % 32 == 31) totals[threadIdx.x / 32] = sum;
    __syncthreads();
    UNROLL for (int w = 0; w < warps - 1; w++) sum += w < threadIdx.x / 32 ? totals[w] : 0;
    return sum - x;
  }

  // The tile is put in order in shared memory first, so that neighbouring threads write to neighbouring places.
  template <class T> static INLINE void move(const G& g, void* out, const i64* counts, const T* x, const void* in) {
    __shared__ I tile[G::Tile];
    __shared__ u32 starts[warps][digits];  // in the tile, of a warp's items with a digit
    __shared__ u64 shifts[digits];         // from a place in the tile to that in the row
    const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const u64 number = blockIdx.x % g.Tiles, in_row = counts[line(g) + g.Tiles - 1], in_earlier = number > 0 ? counts[line(g) + number - 1] : 0;
    const auto items = take(g, x, in);
    UNROLL for (int d = 0; d < digits; d += 32) starts[warp][d + lane] = 0;
    __syncwarp();
    UNROLL for (int j = 0; j < each; j++) atomicAdd(&starts[warp][digit(g, items[j])], 1);
    __syncthreads();

    u32 in_tile = 0;
    UNROLL for (int w = 0; w < warps; w++) in_tile += starts[w][threadIdx.x];
    u32 start = before(in_tile);
    shifts[threadIdx.x] = before(in_row) + in_earlier - start;
    UNROLL for (int w = 0; w < warps; w++) {
      const u32 in_warp = starts[w][threadIdx.x];
      starts[w][threadIdx.x] = start, start += in_warp;
    }
    __syncthreads();

    UNROLL for (int j = 0; j < each; j++) {
      const u32 d = digit(g, items[j]), peers = lanes_with<8>(d), place = starts[warp][d] + __popc(peers & ((1u << lane) - 1));
      tile[place] = items[j];
      __syncwarp();
      if (peers >> lane == 1) starts[warp][d] = place + 1;
      __syncwarp();
    }
    __syncthreads();
    UNROLL for (int j = 0; j < each; j++) {
      const u32 place = j * digits + threadIdx.x;
      Step::put(g, out, {blockIdx.x / g.Tiles, shifts[digit(g, tile[place])] + place}, tile[place]);
    }
  }
};
