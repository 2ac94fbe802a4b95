// All steps of a loop in one kernel, for sm_80 and later. A thread is a cell of schedule.Cells, and keeps its
// carries in registers. K is generated, and has
//
//   Steps, Reverse
//   start(i), finish(i, c)  load and store the Carries of cell i
//   fetch(i, row)           loads the Inputs of the step that has a row of the windows
//   step(team, row, in, c)  computes that step and stores its results
//
// Without products it has N cells. With them, a team is 8 rows of 16 units, and K has
//
//   Rows, Units
//   Teams                   of a block, which have the same units
//   hold(team)              puts the weights for those into shared memory
//   Held                    the uint4s that they take, after which come the sums of up to Parts parts
//   Words                   that the teams of 8 rows exchange in a step
//
// Before a product, the teams of the same rows hand each other their inputs through an exchange in global memory,
// which begins as zeros. They wait for these, so all blocks must run at once, which a cooperative launch assures.
#pragma once
#include "access.cu"
#include "activations.cu"

constexpr int team_rows = 8, team_units = 16, team_warps = 4, team_threads = team_rows * team_units;

// Weights of [In, Units] by [Out, Units], which lie in shared memory from the uint4 at First on. A slice of their
// depth, for a team's units of one part, is the left operand of an mma, and 8 rows of input are the right one.
template <class T, int Units, int In_, int Out_, int First_> struct Weights {
  using Type = T;
  static constexpr int In = In_, Out = Out_, First = First_, Padded = (Units + team_units - 1) / team_units * team_units;
  static constexpr int PerWord = 4 / sizeof(T), Span = 8 * PerWord, Slices = In * Padded / Span;

  // Lane l has the columns l/4 and l/4 + 8, and two words of depth from the word l%4 * 2 on.
  static INLINE uint4 fragment(const T* w, i64 down, i64 across, u32 slice, u32 part, u32 first_unit, u32 lane) {
    Pack<T, 4 * PerWord> all;
    UNROLL for (int i = 0; i < 4 * PerWord; i++) {
      const u32 word = i / PerWord, depth = slice * Span + (lane % 4 * 2 + word / 2) * PerWord + i % PerWord;
      const u32 from = depth % Padded, to = first_unit + lane / 4 + word % 2 * 8;
      all[i] = from < Units && to < Units ? w[(depth / Padded * Units + from) * down + (part * Units + to) * across] : T{};
    }
    return bit_cast<uint4>(all);
  }
};

// The sums of 16 columns and 8 rows over some slices.
template <class T> struct Partial {
  float at[4] = {};

  INLINE void add(uint4 w, u32 x0, u32 x1) {
#define MMA(type)                                                                                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(at[0]), "+f"(at[1]), "+f"(at[2]), "+f"(at[3]) : "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "r"(x0), "r"(x1))
    if constexpr (is_same<T, bf16>) MMA("bf16");
    else MMA("f16");
#undef MMA
  }

  // Lane l gets the sum for the column l/4 + i/2 * 8 and the row l%4 * 2 + i%2.
  INLINE float total(int i) const { return at[i]; }
};

// Float32 takes no tensor cores. A lane takes all rows at its own depths, in an order that starts with those of its totals.
template <> struct Partial<float> {
  float at[2][team_rows] = {};

  INLINE void add(uint4 words, u32 x0, u32 x1) {
    const auto w = bit_cast<Pack<float, 4>>(words);
    const u32 quarter = threadIdx.x % 4;
    UNROLL for (int r = 0; r < team_rows; r++) {
      const u32 from = (r ^ 2 * quarter) * 4 + quarter;
      const float a = __uint_as_float(of(x0, from)), b = __uint_as_float(of(x1, from));
      UNROLL for (int c = 0; c < 2; c++) at[c][r] = fmaf(w[2 + c], b, fmaf(w[c], a, at[c][r]));
    }
  }

  INLINE float total(int i) const {
    const float* sums = at[i / 2] + i % 2;
    return (sums[0] + __shfl_xor_sync(~0u, sums[2], 1)) + __shfl_xor_sync(~0u, sums[4] + __shfl_xor_sync(~0u, sums[6], 1), 2);
  }

  // It is not volatile, so that the parts of a product share it.
  static INLINE u32 of(u32 x, u32 lane) {
    asm("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(lane));
    return x;
  }
};

// A word of the exchange has 4 bytes of input and the number of its step, counted from 1, so it needs no fence.
// Odd and even steps have words of their own. No team is two steps ahead of one that it waits for.
INLINE void post(u64* to, u32 input, u32 step) { asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(u64(step) << 32 | input) : "memory"); }
INLINE void peek(const u64* from, u64 (&words)[2]) {
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];" : "=l"(words[0]), "=l"(words[1]) : "l"(from) : "memory");
}

extern __shared__ uint4 held[];

template <class K> struct Team {
  static constexpr u32 Tiles = (K::Units + team_units - 1) / team_units;
  static constexpr int Pitch = team_units + 4;  // which spreads a warp's sums over the banks
  using Sums = float[K::Parts][team_warps][team_rows][Pitch];

  u64* exchange;
  u32 tile, step;
  typename K::Index index;  // of this thread's cell. One past the edges repeats another, and writes nothing.
  bool exists;

  static INLINE u32 row() { return threadIdx.x % team_threads / team_units; }
  static INLINE u32 unit() { return threadIdx.x % team_units; }

  INLINE Team(const K& k, u32 block, u64* all) : tile(block % Tiles) {
    const u32 group = block / Tiles * K::Teams + threadIdx.x / team_threads, r = group * team_rows + row(), u = tile * team_units + unit();
    exchange = all + u64(group) * 2 * K::Words;
    exists = r < k.Rows && u < K::Units;
    index = exists ? r * K::Units + u : 0;
  }

  template <class W> INLINE void hold(const typename W::Type* w, i64 down, i64 across) const {
    _Pragma("unroll 4") for (u32 i = threadIdx.x; i < W::Slices * W::Out * 32; i += K::Threads) {
      held[W::First + i] = W::fragment(w, down, across, i / 32 / W::Out, i / 32 % W::Out, tile * team_units, i % 32);
    }
  }

  // Returns the cell's results of a product, whose words begin at First.
  template <class W, int First> INLINE Pack<float, W::Out> multiply(const Pack<typename W::Type, W::In>& x) const {
    u64* words = exchange + step % 2 * K::Words + First;
    UNROLL for (int part = 0; part < W::In; part++) {
      u32 input = exists ? bit_cast<typename WordOf<sizeof(x[0])>::Type>(x[part]) : 0;
      if constexpr (W::PerWord == 2) input |= __shfl_down_sync(~0u, input, 1) << 16;
      const u32 depth = part * W::Padded + tile * team_units + unit();
      if (unit() % W::PerWord == 0) post(words + depth / W::Span * 64 + row() * 8 + depth % W::Span / W::PerWord, input, step);
    }
    __syncthreads();  // all have read the last sums

    // Each warp takes every fourth slice, and waits for a batch of them at a time.
    constexpr int Each = (W::Slices + team_warps - 1) / team_warps, Most = K::Teams > 2 ? 8 : 16, Batches = (Each + Most - 1) / Most, Batch = (Each + Batches - 1) / Batches;
    constexpr int Chains = W::Out == 1 && W::PerWord == 2 ? 4 : 1;  // since an mma waits for the one before
    const u32 warp = threadIdx.x / 32 % team_warps, lane = threadIdx.x % 32;
    Partial<typename W::Type> partials[W::Out][Chains];
    _Pragma("unroll 1") for (int first = 0; first < Each; first += Batch) {
      const auto slice = [&](int i) { return (first + i) * team_warps + warp; };
      const auto has = [&](int i) { return W::Slices % (Batch * team_warps) == 0 || slice(i) < W::Slices; };
      u64 got[Batch][2];
      bool waits;
      do {
        waits = false;
        UNROLL for (int i = 0; i < Batch; i++) peek(words + (has(i) ? slice(i) : 0) * 64 + lane * 2, got[i]);
        UNROLL for (int i = 0; i < Batch; i++) waits |= u32(got[i][0] >> 32) != step || u32(got[i][1] >> 32) != step;
      } while (__any_sync(~0u, waits));
      UNROLL for (int i = 0; i < Batch; i++) {
        if (!has(i)) break;
        UNROLL for (int part = 0; part < W::Out; part++) partials[part][i % Chains].add(held[W::First + (slice(i) * W::Out + part) * 32 + lane], got[i][0], got[i][1]);
      }
    }

    Sums& sums = reinterpret_cast<Sums*>(held + K::Held)[threadIdx.x / team_threads];
    UNROLL for (int part = 0; part < W::Out; part++) {
      UNROLL for (int i = 0; i < 4; i++) {
        float sum = partials[part][0].total(i);
        UNROLL for (int chain = 1; chain < Chains; chain++) sum += partials[part][chain].total(i);
        sums[part][warp][lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] = sum;
      }
    }
    __syncthreads();
    Pack<float, W::Out> y;
    UNROLL for (int part = 0; part < W::Out; part++) {
      const auto of = [&](int warp) { return sums[part][warp][row()][unit()]; };
      y[part] = (of(0) + of(1)) + (of(2) + of(3));
    }
    return y;
  }
};

// A cell of a loop without products needs no team.
template <class K> struct Loner {
  u32 step;
  typename K::Index index;
  bool exists;

  INLINE Loner(const K& k, u32 block) : index(typename K::Index(block) * K::Threads + threadIdx.x), exists(index < k.N) { index = exists ? index : 0; }
};

template <class K, class T> INLINE void cells(const K& k, T team) {
  const auto row = [&](u32 step) { return i64(K::Reverse ? k.Steps - min(step, u32(k.Steps)) : min(step, u32(k.Steps)) - 1); };
  auto carries = k.start(team.index);
  auto next = k.fetch(team.index, row(1));
  if constexpr (is_same<T, Team<K>>) k.hold(team);
  _Pragma("unroll 1") for (team.step = 1; team.step <= k.Steps; team.step++) {
    const auto in = next;
    next = k.fetch(team.index, row(team.step + 1));
    k.step(team, row(team.step), in, carries);
  }
  if (team.exists) k.finish(team.index, carries);
}
