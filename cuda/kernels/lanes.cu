// Passing values between the threads of a warp.
#pragma once
#include "access.cu"

// Returns the x of one lane of this thread's group of `lanes`. The whole warp must call it.
template <class T> INLINE T of_lane(T x, int lane, int lanes) {
  auto words = bit_cast<Pack<u32, sizeof(T) / 4>>(x);
  UNROLL for (int w = 0; w < sizeof(T) / 4; w++) words[w] = __shfl_sync(~0u, words[w], lane, lanes);
  return bit_cast<T>(words);
}
