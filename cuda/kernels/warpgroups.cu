// The tiles of tensor_cores.cu for sm_90a, where a group of four warps multiplies its strips together, by wgmma, and
// the tensor cores read the tile themselves. A product only starts when it is called; await_products waits for it.
#pragma once
#include "tensor_cores.cu"

constexpr int group_threads = 128;

// The compiler must not move a use of these registers across this point.
template <int N> INLINE void pin(Sums<N>& sums) { sums.each([](float& x, int, int) { asm volatile("" : "+f"(x)::"memory"); }); }
template <int N> INLINE void pin(Strip<N>& strip) {
  UNROLL for (int i = 0; i < N / 4; i++) asm volatile("" : "+r"(strip.pairs[i / 2][i % 2])::"memory");
}

// Waits for all but the Latest products. It takes the sums that they write, and the strips that they read.
template <int Latest = 0, class... Used> INLINE void await_products(Used&... used) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Latest) : "memory");
  (pin(used), ...);
}

// Blocks of 64 columns, in whose rows the pieces of 16 bytes are swizzled as the PTX manual gives it for 128 bytes.
template <int Rows, int Columns> struct alignas(1024) GroupTile {
  static_assert(Rows % 16 == 0 && Columns % 16 == 0);

  bf16 at[(Columns + 63) / 64][Rows][64];

  // As request of tensor_cores.cu, for one group.
  template <i64 Stride, class E> INLINE void request(const E* matrix, i64 first, i64 rows, int skipped = 0) {
    const int row = threadIdx.x % group_threads / 8, piece = threadIdx.x % 8, count = min(rows - first, i64(Rows));
    const E* from = matrix + (first + row) * Stride + piece * 8;
    bf16* to = &at[0][row][(piece ^ row) % 8 * 8];
    int low = skipped - row, high = count - row;
    asm volatile("" : "+r"(low), "+r"(high));
    const auto copy = [&](bool is_whole) {
      UNROLL for (int r = 0; r < Rows; r += 16, from += 16 * Stride) {
        asm volatile("" : "+l"(from));  // or the compiler keeps an offset for each row, in registers that the group lacks
        UNROLL for (int c = 0; c < Columns; c += 64) {
          if (c + 64 > Columns && c + piece * 8 >= Columns) continue;
          request_piece(to + (c / 64 * Rows + r) * 64, from + c, is_whole || (skipped == 0 || r >= low) && r < high);
        }
      }
    };
    if (is_same<E, bf16> && skipped == 0 && count == Rows) copy(true);
    else copy(false);
    if constexpr (!is_same<E, bf16>) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // shows the stores to the tensor cores
  }

  // Sets the sums to the 64 rows of left from `row` on, times this tile's transpose. Those rows are not kept in registers, since
  // NVRTC 13.0 overwrites the registers of a left operand that a loop keeps, if a later product's has the same shape.
  template <int LeftRows> INLINE void dots(Sums<Rows>& sums, const GroupTile<LeftRows, Columns>& left, int row) const {
    const u32 a = left.start() + row * 8, b = start();
    begin();
    UNROLL for (int k = 0; k < Columns; k += 16) multiply(sums, left.describe(a, 0, k), describe(b, 0, k), k > 0);
    commit();
  }

  // Adds strip · tile to the sums.
  INLINE void mix(Sums<Columns>& sums, Strip<Rows>& strip) const {
    const u32 b = start();
    pin(strip);
    pin(sums);
    begin();
    UNROLL for (int k = 0; k < Rows; k += 16) {
      multiply<0, Columns < 128 ? Columns : 128>(sums, strip, k, describe(b, k, 0));
      if constexpr (Columns > 128) multiply<128, Columns - 128>(sums, strip, k, describe(b, k, 128));
    }
    commit();
  }

  // The low word of a descriptor: the address, and the distance between blocks, in units of 16 bytes.
  INLINE u32 start() const { return (u32(__cvta_generic_to_shared(this)) & 0x3ffff) / 16 + (Rows * 8 << 16); }

  // The high word has the swizzle, and the 1,024 bytes between groups of eight rows.
  static INLINE u64 describe(u32 start, int row, int column) {
    return u64(1u << 30 | 64) << 32 | (start + ((column / 64 * Rows + row) * 64 + column % 64) / 8);
  }

 private:
  static INLINE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static INLINE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// An instruction names N/2 of the 64 results that it is given, so its other operands always have the same numbers.
#define NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NAMES_32 NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_48 NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define NAMES_64 NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_80 NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define NAMES_96 NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_112 NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define NAMES_128 NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define FOUR(as, c) as(d[c][0][0]), as(d[c][0][1]), as(d[c][1][0]), as(d[c][1][1])
#define SIXTEEN(as, c) FOUR(as, c), FOUR(as, c + 1), FOUR(as, c + 2), FOUR(as, c + 3)
#define WGMMA_OF(n, rest, as, ...) \
  if constexpr (N == n) asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" NAMES_##n "}, " rest \
                                     : SIXTEEN(as, 0), SIXTEEN(as, 4), SIXTEEN(as, 8), SIXTEEN(as, 12) : __VA_ARGS__);
#define WGMMA(...) { WGMMA_OF(16, __VA_ARGS__) WGMMA_OF(32, __VA_ARGS__) WGMMA_OF(48, __VA_ARGS__) WGMMA_OF(64, __VA_ARGS__) \
                     WGMMA_OF(80, __VA_ARGS__) WGMMA_OF(96, __VA_ARGS__) WGMMA_OF(112, __VA_ARGS__) WGMMA_OF(128, __VA_ARGS__) }

  // N columns of some sums from First on, and then spare numbers.
  template <int First, int N, int All> struct Results {
    Sums<All>& sums;
    float spare[16][2][2];

    INLINE auto& operator[](int c) { return c < N / 8 ? sums.at[First / 8 + c] : spare[c]; }
  };

  // Adds the strip's 16 columns from k on, times 16 rows of b, to N columns of the sums.
  template <int First, int N> static INLINE void multiply(Sums<Columns>& sums, const Strip<Rows>& strip, int k, u64 b) {
    Results<First, N, Columns> d{sums};
    const auto* a = strip.pairs + k / 8;
    WGMMA("{%64, %65, %66, %67}, %68, 1, 1, 1, 1;", "+f", "r"(a[0][0]), "r"(a[0][1]), "r"(a[1][0]), "r"(a[1][1]), "l"(b))
  }

  // Multiplies 16 columns of a by those of b.
  template <int N> static INLINE void multiply(Sums<N>& sums, u64 a, u64 b, bool adds) {
    static_assert(N <= 128);
    Results<0, N, N> d{sums};
    if (adds) WGMMA("%64, %65, 1, 1, 1, 0, 0;", "+f", "l"(a), "l"(b))
    else WGMMA("%64, %65, 0, 1, 1, 0, 0;", "=f", "l"(a), "l"(b))
  }

#undef FOUR
#undef SIXTEEN
#undef WGMMA_OF
#undef WGMMA
};
