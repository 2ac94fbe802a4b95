// Every kernel comes in two forms, from one template. In the exact form its sizes are constants.
// In the general form they are parameters, so that one compilation serves all shapes.
// A template reads a size as a member of the generated struct, k.Len, which works for both.
//
// Both forms add the same numbers in the same order, so they give the same bits.
#pragma once
#include "prelude.cu"

// A size of the general form that is divided by. That takes a multiplication and a shift, which
// codegen/sizes.go has chosen. The dividend must be below half of the range of Index.
template <class Index> struct Divisor {
  Index value, factor;
  u32 shift;

  INLINE operator Index() const { return value; }

  template <class T> friend INLINE Index operator/(T n, Divisor d) {
    static_assert(sizeof(T) <= sizeof(Index));
    if constexpr (sizeof(Index) == 4) return (__umulhi(Index(n), d.factor) + Index(n)) >> d.shift;
    else return (__umul64hi(Index(n), d.factor) + Index(n)) >> d.shift;
  }

  template <class T> friend INLINE Index operator%(T n, Divisor d) { return Index(n) - n / d * d.value; }
};

// Indices are unsigned, which makes divisions cheap, and a negative term wraps around. NVRTC may widen
// such a sum before it adds the sum's constant term. So one that becomes an address is made signed first.
INLINE i32 position(u32 i) { return i; }
INLINE i64 position(u64 i) { return i; }
