// How one group of warps fetches tiles for the others of its block, on sm_90a. The tiles go round a ring of
// slots in shared memory. Each slot has a barrier that says it is filled, and one that says it is free.
#pragma once
#include "warpgroups.cu"

template <int Slots> struct RingBarriers {
  u64 filled[Slots], freed[Slots];

  // One thread calls this, before a __syncthreads. The readers are the warps or threads that free a slot.
  INLINE void set_up(int readers) {
    const auto expect = [](u64& barrier, int arrivals) {
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(u32(__cvta_generic_to_shared(&barrier))), "r"(arrivals) : "memory");
    };
    UNROLL for (int i = 0; i < Slots; i++) expect(filled[i], group_threads), expect(freed[i], readers);
  }
};

// A thread's position in a ring.
template <int Slots> class Ring {
 public:
  INLINE explicit Ring(RingBarriers<Slots>& b) : filled(__cvta_generic_to_shared(b.filled)), freed(__cvta_generic_to_shared(b.freed)) {}

  // Calls request(slot) once the next slot is free. Stores says that it writes there itself, and does not only start copies.
  template <bool Stores, class Request> INLINE void fill(Request request) {
    await(freed, next, lap ^ 1);
    const u32 slot = advance(), barrier = filled + 8 * slot;
    request(slot);
    if constexpr (Stores) {
      asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
      arrive(barrier);
    } else {
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
    }
  }

  // Waits until the next slot is filled. As in CUTLASS, the tensor cores then read what was copied there without a fence.
  INLINE void await_next() const { await(filled, next, lap); }

  // Returns the next slot, and passes it.
  INLINE u32 advance() {
    const u32 slot = next;
    if (++next == Slots) next = 0, lap ^= 1;
    return slot;
  }

  INLINE u32 take() { return await_next(), advance(); }

  // Each reader calls one of these once for each slot that it took. racecheck follows threads' own loads only with the first.
  INLINE void free_as_thread(u32 slot) const { arrive(freed + 8 * slot); }

  INLINE void free(u32 slot) const {
    __syncwarp();
    if (threadIdx.x % 32 == 0) free_as_thread(slot);
  }

  // Waits until all readers have freed the slot that was taken last.
  INLINE void await_readers() const { await(freed, next == 0 ? Slots - 1 : next - 1, lap ^ (next == 0)); }

 private:
  const u32 filled, freed;
  u32 next = 0, lap = 0;  // which is 0 or 1

  static INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory"); }

  static INLINE void await(u32 barriers, u32 slot, u32 parity) {
    asm volatile("{\n.reg .pred done;\nagain: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n@!done bra again;\n}" ::"r"(barriers + 8 * slot), "r"(parity) : "memory");
  }
};
