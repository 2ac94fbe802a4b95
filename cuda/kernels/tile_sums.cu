// How the blocks of tiles.cu multiply what they have in shared memory. Their first 256 threads are Layers teams,
// each with sums for the whole tile, which take turns along the depth.
#pragma once
#include "tensor_cores.cu"

constexpr u32 summing_threads = 256;

// A matrix whose lines have their pieces of Piece elements in different orders, which spreads a column over
// the banks. Padding would do that too, but copies are slower if they split the sectors of global memory.
template <u32 Lines, u32 Length, u32 Piece> struct Swizzled {
  mutable float elements[Lines][Length];

  INLINE float& at(u32 line, u32 place) const {
    constexpr u32 span = Length % 32 == 0 ? 32 : Length & -Length;
    return elements[line][place ^ (line / (32 / span) * Piece % span)];
  }
};

// The operands of one step, as words. A word is a float, or two halves that are neighbours in a line.
template <class G> struct Stage {
  static constexpr u32 Deep = G::Run * G::Taps, PerWord = 4 / sizeof(typename G::Element);
  static constexpr u32 Lines = G::AlongDepth ? G::Width : Deep * PerWord, Length = G::AlongDepth ? Deep : G::Width / PerWord;

  Swizzled<G::Height, Deep, 4> x;
  Swizzled<Lines, Length, G::AlongDepth || PerWord == 2 ? 4 : G::TF32 ? 8 : 0> w;

  // The weight that goes with x.at(row, depth). The inputs have their channels last, and the weights their taps.
  INLINE const float& weight(u32 column, u32 depth) const {
    if constexpr (G::AlongDepth) return w.at(column, G::Taps == 1 ? depth : depth % G::Run * G::Taps + depth / G::Run);
    else return w.at(depth, column);
  }
};

template <class G> using Partial = float[G::Height][G::Width | 8];

// A team is 8 × 8 threads. Neighbouring lanes share a row or a column, which halves the time of a wide load.
template <class G> struct PlainSums {
  static constexpr u32 Layers = 4, Down = G::Height / 8, Across = G::Width / 8, Deep = Stage<G>::Deep;
  static constexpr bool WideAlongDepth = G::AlongDepth && G::Taps == 1, WideAcross = !G::AlongDepth && Across % 4 == 0;

  float at[Down][Across] = {};

  // The compiler would compute these again in each step.
  static INLINE u32 kept(u32 x) { return __shfl_xor_sync(~0u, x, 0); }
  const u32 team = kept(threadIdx.x / 64) % 4, down = kept(threadIdx.x % 2 + threadIdx.x / 16 % 4 * 2) % 8, across = kept(threadIdx.x / 2) % 8;

  INLINE u32 layer() const { return team; }
  INLINE u32 row(u32 i) const { return down + 8 * i; }
  INLINE u32 column(u32 j) const { return WideAcross ? across * 4 + j % 4 + j / 4 * 32 : across + 8 * j; }

  static INLINE Pack<float, 4> four(const float& first) {
    const float4 all = reinterpret_cast<const float4&>(first);
    return {all.x, all.y, all.z, all.w};
  }

  INLINE void add(const Stage<G>& s) {
    _Pragma("unroll (G::Taps > 1 ? 1 : 2)") for (u32 first = 0; first < Deep; first += 4 * Layers) {
      const u32 depth = first + 4 * layer();
      if (first + 4 * Layers > Deep && depth >= Deep) break;
      // Eight lines on, the pieces have the same order.
      float w[Across][4];
      UNROLL for (u32 e = 0; e < 4 * Across; e++) {
        const u32 j = e / 4, d = e % 4;
        if constexpr (WideAlongDepth) w[j][d] = four((&s.weight(column(0), depth))[8 * j * Deep])[d];
        else if constexpr (WideAcross) w[j][d] = four(s.weight(column(j / 4 * 4), depth + d))[j % 4];
        else w[j][d] = s.weight(column(j), depth + d);
      }
      const float* top = &s.x.at(row(0), depth);
      UNROLL for (u32 i = 0; i < Down; i++) {
        const auto x = four(top[8 * i * Deep]);
        UNROLL for (u32 e = 0; e < 4 * Across; e++) at[i][e % Across] = fma(x[e / Across], w[e % Across][e / Across], at[i][e % Across]);
      }
    }
  }

  // Wide stores would tie each sum to the register bank of its weight.
  INLINE void put(Partial<G>* out) const {
    UNROLL for (u32 e = 0; e < Down * Across; e++) static_cast<volatile float&>(out[layer()][row(e / Across)][column(e % Across)]) = at[e / Across][e % Across];
  }
};

// A team is 2 × 2 warps, whose lanes have the words that the PTX manual gives for mma.m16n8k8 in TF32, and for mma.m16n8k16 in halves.
template <class G> struct TensorSums {
  static constexpr bool Halves = is_half<typename G::Element>;
  static constexpr u32 Layers = 2, Down = G::Height / 32, Across = G::Width / 16, Deep = Stage<G>::Deep;

  float at[Down][Across][4] = {};

  static INLINE u32 layer() { return threadIdx.x / 128; }
  static INLINE u32 top() { return threadIdx.x / 32 % 2 * (G::Height / 2); }
  static INLINE u32 left() { return threadIdx.x / 64 % 2 * (G::Width / 2); }

  // Tensor cores would cut the bits off, which shrinks the results of every layer of a network. A pair of halves stays as it is.
  static INLINE u32 rounded(float x) {
    u32 y = __float_as_uint(x);
    if constexpr (!Halves) asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
    return y;
  }

  // The right operand for 8 columns.
  static INLINE uint2 weights(const Stage<G>& s, u32 column, u32 depth) {
    const u32 lane = threadIdx.x % 32;
    if constexpr (Halves && !G::AlongDepth) {
      uint2 w;
      const u32 from = __cvta_generic_to_shared(&s.w.at(2 * depth + lane % 16, column / 2));
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(w.x), "=r"(w.y) : "r"(from) : "memory");
      return w;
    } else {
      return {rounded(s.weight(column + lane / 4, depth + lane % 4)), rounded(s.weight(column + lane / 4, depth + lane % 4 + 4))};
    }
  }

  static INLINE void multiply(float (&d)[4], const u32 (&x)[4], uint2 w) {
    if constexpr (Halves) {
      multiply_halves<typename G::Element>(d, x, w.x, w.y);
    } else {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(w.x), "r"(w.y));
    }
  }

  INLINE void add(const Stage<G>& s) {
    UNROLL for (u32 first = 0; first < Deep; first += 8 * Layers) {
      const u32 depth = first + 8 * layer(), lane = threadIdx.x % 32;
      if (first + 8 * Layers > Deep && depth >= Deep) break;
      u32 x[Down][4];
      UNROLL for (u32 i = 0; i < Down; i++) {
        const u32 from = __cvta_generic_to_shared(&s.x.at(top() + lane % 16, depth + lane / 16 * 4)) + i * sizeof(float[16][Deep]);
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(x[i][0]), "=r"(x[i][1]), "=r"(x[i][2]), "=r"(x[i][3]) : "r"(from) : "memory");
        UNROLL for (u32& element : x[i]) element = rounded(__uint_as_float(element));
      }
      UNROLL for (u32 j = 0; j < Across; j++) {
        const uint2 w = weights(s, left() + 8 * j, depth);
        UNROLL for (u32 i = 0; i < Down; i++) multiply(at[i][j], x[i], w);
      }
    }
  }

  INLINE void put(Partial<G>* out) const {
    UNROLL for (u32 e = 0; e < 2 * Down * Across; e++) {
      const u32 half = e % 2, i = e / 2 % Down, j = e / 2 / Down;
      reinterpret_cast<float2&>(out[layer()][top() + 16 * i + lane_row(half)][left() + 8 * j + lane_column()]) = {at[i][j][2 * half], at[i][j][2 * half + 1]};
    }
  }
};
