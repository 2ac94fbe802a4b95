// Passing values between the threads of a warp.
#pragma once
#include "access.cu"

// Returns the x of one lane of this thread's group of `lanes`. The whole warp must call it.
template <class T> INLINE T of_lane(T x, int lane, int lanes) {
  auto words = bit_cast<Pack<u32, sizeof(T) / 4>>(x);
  UNROLL for (int w = 0; w < sizeof(T) / 4; w++) words[w] = __shfl_sync(~0u, words[w], lane, lanes);
  return bit_cast<T>(words);
}

// Adds the sums of the earlier lanes of this thread's group.
template <class Sum> INLINE Sum across_lanes(Sum sum, int lane, int lanes) {
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    if (distance >= lanes) break;
    const Sum earlier = of_lane(sum, max(lane - distance, 0), lanes);
    if (lane >= distance) sum = earlier + sum;
  }
  return sum;
}

// Returns the mask of the lanes whose x has the same low Bits as this one's. __match_any_sync takes a turn for each value.
template <int Bits> INLINE u32 lanes_with(u32 x) {
  u32 mask = ~0u;
  UNROLL for (int bit = 0; bit < Bits; bit++) {
    const bool set = x & 1 << bit;
    mask &= __ballot_sync(~0u, set) ^ (set ? 0 : ~0u);
  }
  return mask;
}
