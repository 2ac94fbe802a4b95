// Products of half matrices on the tensor cores of sm_80 and later, summed in float32.
// A warp keeps a strip of 16 rows in registers and multiplies it by a tile in shared memory.
// Which lane has which element is as the PTX manual gives it for mma.m16n8k16.
#pragma once
#include "access.cu"

// Lane l has the rows l/4 and l/4 + 8, and of each 8 columns the two from l%4 * 2 on.
INLINE int lane_row(int half) { return threadIdx.x % 32 / 4 + 8 * half; }
INLINE int lane_column() { return threadIdx.x % 4 * 2; }

// Combines the values of the four lanes that share a row. All four get the same bits.
template <class Combine> INLINE float across_row(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}

INLINE float row_total(float x) { return across_row(x, [](float a, float b) { return a + b; }); }

INLINE u32 narrow_pair(float first, float second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Adds 16 × 16 halves times 16 × 8 to the sums.
template <class Half> INLINE void multiply_halves(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MULTIPLY(type)                                                                                                        \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<Half, bf16>) MULTIPLY("bf16");
  else MULTIPLY("f16");
#undef MULTIPLY
}

// 16 rows of bfloat16, as the left operand of a product.
template <int Columns> struct Strip {
  u32 pairs[Columns / 8][2];

  // Loads the rows from `first` on of a matrix that has `rows`. Those past its end repeat the last.
  template <class E> static INLINE Strip load(const E* matrix, i64 first, i64 rows, i64 stride) {
    Strip s;
    UNROLL for (int h = 0; h < 2; h++) {
      const E* row = matrix + min(first + lane_row(h), rows - 1) * stride + lane_column();
      UNROLL for (int c = 0; c < Columns / 8; c++) {
        if constexpr (is_same<E, bf16>) s.pairs[c][h] = *reinterpret_cast<const u32*>(row + 8 * c);
        else s.pairs[c][h] = narrow_pair(convert<float>(row[8 * c]), convert<float>(row[8 * c + 1]));
      }
    }
    return s;
  }

  // The four lanes of a row trade pairs, so that each writes 16 bytes.
  INLINE void store(bf16* matrix, i64 first, i64 rows, i64 stride) const {
    const i64 row = first + lane_row(threadIdx.x / 2 % 2);
    UNROLL for (int c = 0; c < Columns / 8; c += 2) {
      u32 x[4] = {pairs[c][0], pairs[c + 1][0], pairs[c][1], pairs[c + 1][1]};
      const auto trade = [&](int low, int bit) {
        const bool is_high = threadIdx.x & bit;
        const u32 got = __shfl_xor_sync(~0u, is_high ? x[low] : x[low + bit], bit);
        x[low] = is_high ? got : x[low];
        x[low + bit] = is_high ? x[low + bit] : got;
      };
      trade(0, 1), trade(2, 1), trade(0, 2), trade(1, 2);
      if (row < rows) reinterpret_cast<uint4*>(matrix + row * stride)[c + threadIdx.x % 2] = uint4{x[0], x[1], x[2], x[3]};
    }
  }
};

// 16 rows of float32, as the result of a product.
template <int Columns> struct Sums {
  float at[Columns / 8][2][2] = {};

  // Calls f(element, half, column) for each element of this lane. The column lacks lane_column().
  template <class F> INLINE void each(F f) {
    UNROLL for (int c = 0; c < Columns / 8; c++) {
      UNROLL for (int e = 0; e < 4; e++) f(at[c][e / 2][e % 2], e / 2, 8 * c + e % 2);
    }
  }

  INLINE float& element(int half, int column) { return at[column / 8][half][column % 2]; }

  INLINE Strip<Columns> rounded() const {
    Strip<Columns> s;
    UNROLL for (int c = 0; c < Columns / 8; c++) {
      UNROLL for (int h = 0; h < 2; h++) s.pairs[c][h] = narrow_pair(at[c][h][0], at[c][h][1]);
    }
    return s;
  }

  // Returns three strips whose sum is these elements, which must not be negative. No later part of a
  // positive one is zero, but the least bfloat16 instead, since its product with an infinity would be NaN.
  INLINE Pack<Strip<Columns>, 3> parts() const {
    Pack<Strip<Columns>, 3> s;
    UNROLL for (int e = 0; e < Columns / 4; e++) {
      float first = at[e / 2][e % 2][0], second = at[e / 2][e % 2][1];
      u32 least = 0;
      UNROLL for (int part = 0; part < 3; part++) {
        const u32 cut = __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
        s[part].pairs[e / 2][e % 2] = __vmaxu2(cut, least);
        if (part == 0) least = __vminu2(cut, 0x00010001);
        first -= __uint_as_float(cut << 16), second -= __uint_as_float(__float_as_uint(second) & 0xffff0000);
      }
    }
    return s;
  }
};

// Rows of a matrix in shared memory. The padding spreads a column over the banks.
template <int Rows, int Columns> struct alignas(16) Tile {
  static constexpr int rows = Rows, columns = Columns;

  bf16 at[Rows][Columns + 8];

  INLINE bf16* piece(int row, int column) { return &at[row][column]; }

  // Sets the sums to strip · tileᵀ.
  INLINE void dots(Sums<Rows>& sums, const Strip<Columns>& strip) const {
    sums = {};
    const int lane = threadIdx.x % 32;
    UNROLL for (int k = 0; k < Columns; k += 16) {
      UNROLL for (int n = 0; n < Rows; n += 16) {
        u32 b[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(address(n + lane % 8 + lane / 16 * 8, k + lane / 8 % 2 * 8)) : "memory");
        multiply(sums, n, strip, k, b);
      }
    }
  }

  // Adds strip · tile to the sums.
  INLINE void mix(Sums<Columns>& sums, const Strip<Rows>& strip) const {
    UNROLL for (int k = 0; k < Rows; k += 16) {
      UNROLL for (int n = 0; n < Columns; n += 16) {
        u32 b[4];
        load_turned(b, k, n);
        multiply(sums, n, strip, k, b);
      }
    }
  }

  // Likewise for the parts of a strip. Tensor cores cut bits off as they add, which would shrink a long sum, so they add only one tile's terms.
  INLINE void mix(Sums<Columns>& sums, const Pack<Strip<Rows>, 3>& parts) const {
    UNROLL for (int n = 0; n < Columns; n += 16) {
      Sums<16> own;
      UNROLL for (int k = 0; k < Rows; k += 16) {
        u32 b[4];
        load_turned(b, k, n);
        UNROLL for (int part = 2; part >= 0; part--) multiply(own, 0, parts[part], k, b);
      }
      own.each([&](float x, int half, int column) { sums.element(half, n + column) += x; });
    }
  }

 private:
  // Loads the 16 × 16 block at a row and a column, as a right operand.
  INLINE void load_turned(u32 (&b)[4], int row, int column) const {
    const int lane = threadIdx.x % 32;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                 : "r"(address(row + lane % 16, column + lane / 16 * 8)) : "memory");
  }

  INLINE u32 address(int row, int column) const { return u32(__cvta_generic_to_shared(&at[row][column])); }

  // Adds the strip's 16 columns from k on, times the 16 × 16 block b, to the 16 columns from n on.
  template <int N, int K> static INLINE void multiply(Sums<N>& sums, int n, const Strip<K>& strip, int k, const u32 (&b)[4]) {
    const u32 a[4] = {strip.pairs[k / 8][0], strip.pairs[k / 8][1], strip.pairs[k / 8 + 1][0], strip.pairs[k / 8 + 1][1]};
    UNROLL for (int i = 0; i < 2; i++) multiply_halves<bf16>(reinterpret_cast<float(&)[4]>(sums.at[n / 8 + i]), a, b[2 * i], b[2 * i + 1]);
  }
};

// Starts to copy so many bytes to shared memory, or to write zeros there.
template <int Bytes> INLINE void request_bytes(void* to, const void* from, bool exists) {
  const u32 place = u32(__cvta_generic_to_shared(to));
  if constexpr (Bytes == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from), "r"(exists ? 16 : 0) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(place), "l"(from), "n"(Bytes), "r"(exists ? Bytes : 0) : "memory");
}

// Likewise for eight elements. Those of another type are rounded, which is done when it returns.
template <class E> INLINE void request_piece(bf16* to, const E* from, bool exists) {
  if constexpr (is_same<E, bf16>) {
    request_bytes<16>(to, from, exists);
  } else {
    Pack<uint4, sizeof(E) / 2> words;
    UNROLL for (int w = 0; w < sizeof(E) / 2; w++) words[w] = exists ? __ldg(reinterpret_cast<const uint4*>(from) + w) : uint4{};
    const auto x = bit_cast<Pack<E, 8>>(words);
    const auto pair = [&](int i) { return narrow_pair(convert<float>(x[2 * i]), convert<float>(x[2 * i + 1])); };
    *reinterpret_cast<uint4*>(to) = uint4{pair(0), pair(1), pair(2), pair(3)};
  }
}

// Starts to copy the rows from `first` on of a matrix that has `rows`. Those past its end, and the first
// `skipped` of the tile, become zeros.
template <int Threads, i64 Stride, class T, class E> INLINE void request(T& tile, const E* matrix, i64 first, i64 rows, int skipped = 0) {
  constexpr u32 per_row = T::columns / 8, pieces = T::rows * per_row;
  constexpr bool keeps_column = Threads % per_row == 0;
  const int count = min(rows - first, i64(T::rows));
  const E* corner = matrix + first * Stride;
  UNROLL for (u32 round = 0; round < (pieces + Threads - 1) / Threads; round++) {
    const u32 piece = round * Threads + threadIdx.x, column = (keeps_column ? threadIdx.x : piece) % per_row * 8;
    const int row = keeps_column ? threadIdx.x / per_row + round * (Threads / per_row) : piece / per_row;
    if (pieces % Threads != 0 && piece >= pieces) break;
    const bool exists = row >= skipped && row < count;
    request_piece(tile.piece(row, column), exists ? corner + (row * Stride + column) : matrix, exists);
  }
}

// Waits for the tiles that the block has requested, and for all of its threads.
INLINE void await_tiles() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}
