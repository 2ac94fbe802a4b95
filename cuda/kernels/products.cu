// Products of a few rows, whose time is that of reading the weights once, or of the launch itself.
// K is generated as for map.cu, and apply also takes a result of the product. It has
//
//   Count, Columns, Depth  the product is [Count, Depth] times [Depth, Columns]
//   AlongDepth, Lead       whether the weights of a column are contiguous, and how far apart their lines are
//   Height                 the rows of a block, which are a chunk
//   Width, Lanes           Lanes threads are a team, which shares the sums of Width columns
//   Ahead                  patches that a thread has in flight
//
// The order of a sum depends on Lanes alone.
#pragma once
#include "rows.cu"

// The weights of Width columns at V neighbouring depths. W is a float type, or i8 or u8 for the codes of ir.QuantizedProduct.
template <class K, class W> struct Patch {
  static constexpr bool Scaled = sizeof(W) == 1;
  static constexpr int PerElement = is_same<W, u8> ? 2 : 1, V = 16 / sizeof(W) * PerElement, Lines = K::AlongDepth ? K::Width : V;
  using Word = typename WordOf<K::AlongDepth ? 16 : K::Width * sizeof(W)>::Type;

  Word words[Lines];
  float scales[K::Width];

  // Columns past the last repeat others.
  static INLINE const Word* line(const K& k, const W* w, u32 column, u32 depth, int i) {
    if constexpr (K::AlongDepth) w += u64(min(column + i, k.Columns - 1)) * k.Lead + depth / PerElement;
    else w += u64(depth + i) * k.Lead + min(column, k.Columns - K::Width);
    return reinterpret_cast<const Word*>(w);
  }

  template <class Scale> INLINE void fetch(const K& k, const W* w, const Scale* all, u32 column, u32 depth) {
    UNROLL for (int i = 0; i < Lines; i++) {
      words[i] = *line(k, w, column, depth, i);
      const u64 row = min(column + i, k.Columns - 1);
      if constexpr (Scaled) scales[i] = convert<float>(all[is_same<W, u8> ? row * (k.Depth / V) + depth / V : row]);
    }
  }

  // A byte becomes the low bits of 2²³, which is much quicker than a conversion.
  static INLINE float from_byte(u32 bytes, int i, float zero) { return __uint_as_float(__byte_perm(bytes, 0x4b000000, 0x7440 + i)) - (0x1p23f + zero); }

  INLINE float at(int column, int j) const {
    const Word word = words[K::AlongDepth ? column : j];
    if constexpr (is_same<W, i8>) return from_byte(bit_cast<Pack<u32, 4>>(word)[j / 4] ^ 0x80808080, j % 4, 128);
    else if constexpr (is_same<W, u8>) return from_byte(bit_cast<Pack<u32, 4>>(word)[j / 4 % 4] >> j / 16 * 4 & 0x0f0f0f0f, j % 4, 8);
    else return convert<float>(bit_cast<Pack<W, sizeof(Word) / sizeof(W)>>(word)[K::AlongDepth ? j : column]);
  }
};

// Each of a block's first threads finishes one result. What else the map needs is on its way while the block multiplies.
template <class K, int Across> struct Finish {
  const u32 rows, row = threadIdx.x / Across, column;
  const bool finishes;
  const typename K::Index index;
  typename K::template Inputs<1> others;

  INLINE Finish(const K& k, u32 tile, u32 chunk)
      : rows(min(k.Count - chunk * K::Height, u32(K::Height))), column(tile * Across + threadIdx.x % Across), finishes(row < rows && column < k.Columns),
        index(typename K::Index(chunk * K::Height + row) * k.Columns + column) {
    if (finishes) others = k.template fetch<1>(index);
  }

  // totals is in shared memory, and has each warp's share of the sums.
  template <class T, int Warps> INLINE void with(const K& k, const float (&totals)[Warps][K::Height][Across]) const {
    __syncthreads();
    if (!finishes) return;
    float total = 0;
    UNROLL for (int warp = 0; warp < Warps; warp++) total += totals[warp][row][threadIdx.x % Across];
    k.apply(index, others, {convert<T>(total)});
  }
};

// Neighbouring threads read neighbouring weights, whichever way those lie.
template <class K, class W> struct FewRows {
  using P = Patch<K, W>;
  static constexpr int V = P::V, Height = K::Height, Width = K::Width, Teams = K::Threads / K::Lanes, Across = Teams * Width;
  // The threads of a team that are in one warp differ in the bits from Low up to High.
  static constexpr int Low = K::AlongDepth ? 1 : Teams, High = K::AlongDepth && K::Lanes < 32 ? K::Lanes : 32, Warps = K::Lanes / (High / Low);

  static INLINE u32 team() { return K::AlongDepth ? threadIdx.x / K::Lanes : threadIdx.x % Teams; }
  static INLINE u32 lane() { return K::AlongDepth ? threadIdx.x % K::Lanes : threadIdx.x / Teams; }

  // Starts the first weights on their way to the cache, which is safe while the kernel before still runs.
  static INLINE void prefetch(const K& k, u32 tile, const W* w) {
    UNROLL for (int u = 0; u < K::Ahead; u++) {
      const u32 depth = (u * K::Lanes + lane()) * V;
      UNROLL for (int i = 0; i < P::Lines; i++) {
        if (depth < k.Depth) asm volatile("prefetch.L2 [%0];" ::"l"(P::line(k, w, tile * Across + team() * Width, depth, i)));
      }
    }
  }

  template <class T> static INLINE void add(float (&sums)[Height * Width], const P& patch, const T* x, u32 rows, u32 stride) {
    constexpr int Step = 16 / sizeof(T);
    float unscaled[Height * Width] = {};
    float* to = P::Scaled ? unscaled : sums;
    UNROLL for (int first = 0; first < V; first += Step) {
      UNROLL for (int r = 0; r < Height; r++) {
        const auto inputs = convert_all<float>(load<Step>(Contiguous{}, x, min(u32(r), rows - 1) * stride + first));
        UNROLL for (int e = 0; e < Step * Width; e++) to[r * Width + e % Width] = fma(inputs[e / Width], patch.at(e % Width, first + e / Width), to[r * Width + e % Width]);
      }
    }
    if constexpr (P::Scaled) {
      UNROLL for (int i = 0; i < Height * Width; i++) sums[i] = fma(unscaled[i], patch.scales[i % Width], sums[i]);
    }
  }

  // Adds up the sums of a team's threads in one warp. At each step a thread gives half of them away, and goes on with those from `first`.
  template <int Count, int Bit> static INLINE void merge(float* sums, int first, bool leads, float (&totals)[Height][Across]) {
    const bool upper = threadIdx.x & Bit;
    if constexpr (Bit == High) {
      UNROLL for (int i = 0; i < Count; i++) {
        if (leads) totals[(first + i) / Width][team() * Width + (first + i) % Width] = sums[i];
      }
    } else if constexpr (Count == 1) {
      sums[0] += __shfl_xor_sync(~0u, sums[0], Bit);
      merge<1, 2 * Bit>(sums, first, leads && !upper, totals);
    } else {
      UNROLL for (int i = 0; i < Count / 2; i++) {
        const float low = sums[i], high = sums[i + Count / 2];
        sums[i] = (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, Bit);
      }
      merge<Count / 2, 2 * Bit>(sums, first + (upper ? Count / 2 : 0), leads, totals);
    }
  }

  // x has the rows of the chunk.
  template <class T, class Scale> static INLINE void run(const K& k, u32 tile, u32 chunk, const T* x, const W* w, const Scale* scales) {
    const Finish<K, Across> finish(k, tile, chunk);
    float sums[Height * Width] = {};
    _Pragma("unroll 1") for (u32 first = lane() * V; first < k.Depth; first += K::Ahead * K::Lanes * V) {
      P patches[K::Ahead];
      UNROLL for (int u = 0; u < K::Ahead; u++) patches[u].fetch(k, w, scales, tile * Across + team() * Width, min(first + u * K::Lanes * V, k.Depth - V));
      UNROLL for (int u = 0; u < K::Ahead; u++) {
        if (const u32 depth = first + u * K::Lanes * V; depth < k.Depth) add(sums, patches[u], x + depth, finish.rows, k.Depth);
      }
    }

    __shared__ float totals[Warps][Height][Across];
    merge<Height * Width, Low>(sums, 0, true, totals[threadIdx.x / 32 % Warps]);
    finish.template with<T>(k, totals);
  }
};
