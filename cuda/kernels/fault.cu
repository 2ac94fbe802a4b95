// How a failed ir.Require stops the assignments and reaches the host. The other
// half is in exec/fault.go, which mirrors these structs.
#pragma once
#include "prelude.cu"

// One per device, which is enough because calls run one after another.
struct Faults {
  u64 published;  // the number of verdicts so far
  i64 value;
  u32 code;    // of the first Require that failed in this call, or zero
  u32 failed;  // whether the latest verdict was a fault; assignments read it
};

// An entry of a ring in the host's memory.
struct Verdict {
  u64 number;
  i64 value;
  u64 code;
};

INLINE i64 require(bool ok, i64 value, Faults* faults, u32 code) {
  if (ok) return value;
  if (atomicCAS(&faults->code, 0, code) == 0) faults->value = value;
  return 0;
}

// Runs as one thread, after the last kernel of a call that has a Require.
template <int Ring> INLINE void publish(Faults* faults, volatile Verdict* ring) {
  const Faults seen = *faults;
  const u64 number = seen.published + 1;
  *faults = {number, 0, 0, seen.code != 0};
  volatile Verdict& verdict = ring[number % Ring];
  if (seen.code != 0) {  // the host leaves both at zero
    verdict.value = seen.value;
    verdict.code = seen.code;
    __threadfence_system();
  }
  verdict.number = number;
}

// Before a call that ranks make together publishes, each votes, NCCL finds the
// largest ballot, and a rank without a fault of its own adopts that one.
template <int Rank> INLINE void vote(const Faults* faults, i32* ballot) { *ballot = faults->code != 0 ? Rank + 1 : 0; }

template <u32 Code> INLINE void adopt(Faults* faults, const i32* ballot) { require(*ballot == 0, *ballot - 1, faults, Code); }
