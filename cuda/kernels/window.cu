// The geometry of convolutions and pools, like layout.Window, and what both kinds of kernel share.
#pragma once
#include "reduce.cu"

// Index is unsigned, which makes divisions cheap. A position in the padding before
// an axis wraps around, so one comparison with the size finds both ends. The sizes of the
// images are not here, but in G: InH, InW, OutH and OutW, and Plane and Pixels for their products.
template <class Index, i64 Size, i64 Stride, i64 Padding, i64 Dilation> struct Window {
  static constexpr Index size = Size, stride = Stride, padding = Padding, dilation = Dilation;

  // Where a tap of an output reads.
  static INLINE Index at(Index output, Index tap) { return output * stride + tap * dilation - padding; }

  // The output whose tap reads an input, if it is less than the number of outputs.
  static INLINE Index reader(Index input, Index tap) {
    const Index start = input + padding - tap * dilation;
    return start % stride == 0 ? start / stride : ~Index(0);
  }
};

template <class Index> INLINE Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }
