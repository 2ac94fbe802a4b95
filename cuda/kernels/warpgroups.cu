// The tiles of tensor_cores.cu for sm_90a, where four warps multiply their strips together, by wgmma, and
// the tensor cores read the tile themselves. A product only starts when it is called; `finish` waits for it.
#pragma once
#include "tensor_cores.cu"

// Blocks of 64 columns, in whose rows the pieces of 16 bytes are swizzled as the PTX manual gives it for 128 bytes.
template <int Rows, int Columns> struct alignas(1024) GroupTile {
  static_assert(Rows == 64 && Columns % 64 == 0);
  static constexpr int rows = Rows, columns = Columns;
  static constexpr bool takes_tiles = true;

  bf16 at[Columns / 64][Rows][64];

  INLINE bf16* piece(int row, int column) { return &at[column / 64][row][(column / 8 ^ row) % 8 * 8]; }

  // Sets the sums to strips · tileᵀ. The four warps' strips are a tile too: NVRTC 13.0 overwrites
  // the registers of a left operand that a loop keeps, if a later product's has the same shape.
  INLINE void dots(Sums<Rows>& sums, const GroupTile& strips) const {
    begin();
    UNROLL for (int k = 0; k < Columns; k += 16) multiply(sums, strips.describe(0, k), describe(0, k), k > 0);
    commit();
  }

  // Adds strip · tile to the sums.
  INLINE void mix(Sums<Columns>& sums, Strip<Rows>& strip) const {
    pin(strip);
    pin(sums);
    begin();
    UNROLL for (int k = 0; k < Rows; k += 16) {
      UNROLL for (int n = 0; n < Columns; n += 64) multiply(sums, n, strip, k, describe(k, n));
    }
    commit();
  }

  // Takes all that the products under way write, and the strips that mix reads.
  template <class... Used> static INLINE void finish(Used&... used) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    (pin(used), ...);
  }

  // Lets the tensor cores see what this thread has written, once it has passed a barrier.
  static INLINE void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

 private:
  // The compiler must not move a use of these registers across this point.
  template <int N> static INLINE void pin(Sums<N>& sums) { sums.each([](float& x, int, int) { asm volatile("" : "+f"(x)::"memory"); }); }
  template <int N> static INLINE void pin(Strip<N>& strip) {
    UNROLL for (int i = 0; i < N / 4; i++) asm volatile("" : "+r"(strip.pairs[i / 2][i % 2])::"memory");
  }

  static INLINE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static INLINE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Groups of eight rows lie 1,024 bytes apart, whichever of the two strides a product takes for that.
  INLINE u64 describe(int row, int column) const {
    const u32 start = (u32(__cvta_generic_to_shared(this)) & 0x3ffff) / 16 + ((column / 64 * Rows + row) * 64 + column % 64) / 8;
    return u64(1u << 30 | 64) << 32 | (start + (64 << 16));
  }

#define WGMMA "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
#define FOUR(as, c) as(d[c][0][0]), as(d[c][0][1]), as(d[c][1][0]), as(d[c][1][1])
#define RESULTS(as) FOUR(as, 0), FOUR(as, 1), FOUR(as, 2), FOUR(as, 3), FOUR(as, 4), FOUR(as, 5), FOUR(as, 6), FOUR(as, 7)

  // Adds the strips' 16 columns from k on, times 16 rows of b, to the 64 columns from n on.
  template <int N, int K> static INLINE void multiply(Sums<N>& sums, int n, const Strip<K>& strip, int k, u64 b) {
    auto* d = sums.at + n / 8;
    const auto* a = strip.pairs + k / 8;
    asm volatile(WGMMA "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;" : RESULTS("+f") : "r"(a[0][0]), "r"(a[0][1]), "r"(a[1][0]), "r"(a[1][1]), "l"(b));
  }

  // Multiplies 16 columns of a by those of b.
  static INLINE void multiply(Sums<64>& sums, u64 a, u64 b, bool adds) {
    auto* d = sums.at;
    if (adds) asm volatile(WGMMA "%32, %33, 1, 1, 1, 0, 0;" : RESULTS("+f") : "l"(a), "l"(b));
    else asm volatile(WGMMA "%32, %33, 0, 1, 1, 0, 0;" : RESULTS("=f") : "l"(a), "l"(b));
  }

#undef WGMMA
#undef FOUR
#undef RESULTS
};
