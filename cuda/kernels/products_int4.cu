// products.cu for Int4 codes and rows of a half type, on the tensor cores of sm_80 and later. In floats, such codes
// take longer to unpack than to read. A block takes 16 columns, and its warps take turns along the depth.
//
// The codes are the left operand of mma.m16n8k16, and each of the four lanes of a column has a group of its own, with
// its own scale. So the right operand keeps them apart: its column 2·i + r is row r of the input at the places of lane i, and
// zero at the others. Each lane then gets the sums of its own group, for two rows.
#pragma once
#include "products.cu"
#include "tensor_cores.cu"

template <class K> struct Int4Rows {
  static constexpr u32 Height = K::Height, Pairs = (Height + 1) / 2, Across = 16, Warps = K::Threads / 32, Group = 32, Stride = 4 * Warps;
  static_assert(K::Width == Across && K::Lanes == K::Threads);

  static INLINE u32 first_group() { return threadIdx.x / 32 * 4 + threadIdx.x % 4; }

  // Columns past the last repeat it.
  static INLINE u64 column(const K& k, u32 tile, int half) { return min(tile * Across + lane_row(half), k.Columns - 1); }
  static INLINE const uint4* codes(const K& k, const u8* w, u64 column, u32 group) { return reinterpret_cast<const uint4*>(w + column * k.Lead) + group; }

  static INLINE void prefetch(const K& k, u32 tile, const u8* w) {
    UNROLL for (int e = 0; e < 2 * K::Ahead; e++) {
      const u32 group = first_group() + e / 2 * Stride;
      if (group < k.Depth / Group) asm volatile("prefetch.L2 [%0];" ::"l"(codes(k, w, column(k, tile, e % 2), group)));
    }
  }

  // It asks for the neighbours' codes too, and leaves the first cache to the input.
  static INLINE uint4 streamed(const uint4* from) {
    uint4 x;
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(from) : "memory");
    return x;
  }

  // The codes in the lowest bits of both halves become the last bits of a power of two, which is taken off with the 8.
  template <class T> static INLINE u32 levels(u32 bits) {
    constexpr u32 power = is_same<T, bf16> ? 0x43004300 : 0x64006400, offset = power | 0x80088008;  // -(power + 8)
    u32 pair;
    asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(pair) : "r"(bits), "n"(power));  // bits & mask | power, which takes two instructions in C++
    if constexpr (is_same<T, bf16>) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3f803f80), "r"(offset));
    else asm("add.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(offset));
    return pair;
  }

  // Adds one group of two columns, times pairs of rows.
  template <class T> static INLINE void add(float (&sums)[Pairs][4], const uint4 (&words)[2], const Pack<uint4, 4> (&inputs)[Pairs]) {
    UNROLL for (int i = 0; i < 4; i++) {
      // The bytes of neighbouring depths go to different halves.
      const u32 top = __byte_perm(bit_cast<Pack<u32, 4>>(words[0])[i], 0, 0x3120), bottom = __byte_perm(bit_cast<Pack<u32, 4>>(words[1])[i], 0, 0x3120);
      UNROLL for (int shift = 0; shift < 8; shift += 4) {
        const u32 a[4] = {levels<T>(top >> shift), levels<T>(bottom >> shift), levels<T>(top >> shift + 8), levels<T>(bottom >> shift + 8)};
        UNROLL for (u32 p = 0; p < Pairs; p++) {
          const auto x = bit_cast<Pack<u32, 16>>(inputs[p]);
          multiply_halves<T>(sums[p], a, x[2 * shift + 2 * i], x[2 * shift + 2 * i + 1]);
        }
      }
    }
  }

  template <class T, class Scale> static INLINE void run(const K& k, u32 tile, u32 chunk, const T* x, const u8* w, const Scale* scales) {
    const Finish<K, Across> finish(k, tile, chunk);
    const u32 groups = k.Depth / Group, own = threadIdx.x % 4;
    const bool has_input = lane_row(0) / 2 == own;
    float sums[Pairs][4] = {};
    Pack<uint4, 4> inputs[Pairs] = {};
    _Pragma("unroll 1") for (u32 first = first_group(); first - own < groups; first += K::Ahead * Stride) {
      uint4 words[K::Ahead][2];
      Scale factors[K::Ahead][2];
      UNROLL for (int e = 0; e < 2 * K::Ahead; e++) {
        const u32 group = min(first + e / 2 * Stride, groups - 1);
        words[e / 2][e % 2] = streamed(codes(k, w, column(k, tile, e % 2), group));
        factors[e / 2][e % 2] = scales[column(k, tile, e % 2) * groups + group];
      }
      __syncwarp();  // or the compiler would start each load just before its use
      UNROLL for (int u = 0; u < K::Ahead; u++) {
        const u32 group = first + u * Stride;
        UNROLL for (u32 p = 0; p < Pairs; p++) {
          const T* from = x + (min(2 * p + lane_row(0) % 2, finish.rows - 1) * k.Depth + min(group, groups - 1) * Group);
          UNROLL for (int i = 0; i < 4; i++) {
            if (has_input) inputs[p][i] = reinterpret_cast<const uint4*>(from)[i];
          }
        }
        float unscaled[Pairs][4] = {};
        add<T>(unscaled, words[u], inputs);
        UNROLL for (u32 e = 0; e < 4 * Pairs; e++) {
          if (group < groups) sums[e / 4][e % 4] = fma(unscaled[e / 4][e % 4], convert<float>(factors[u][e / 2 % 2]), sums[e / 4][e % 4]);
        }
      }
    }

    __shared__ float totals[Warps][Height][Across];
    UNROLL for (u32 e = 0; e < 2 * Height; e++) {
      const u32 row = e / 2, half = e % 2;
      const float total = row_total(sums[row / 2][2 * half + row % 2]);
      if (own == 0) totals[threadIdx.x / 32][row][lane_row(half)] = total;
    }
    finish.template with<T>(k, totals);
  }
};
