// Running<T> is an Adder<T> as a value, for kernels that keep sums in memory.
#pragma once
#include "reducers.cu"

template <class T> struct Running {
  typename Adder<T>::State state;  // all zeros for no elements

  static INLINE Running of(T x) {
    Running sum{};
    Adder<T>::take(sum.state, x);
    return sum;
  }
  static INLINE Running of(Running sum) { return sum; }
  INLINE Running operator+(Running other) const { return {Adder<T>::merge(state, other.state)}; }
  INLINE explicit operator T() const { return Adder<T>::finish(state, 1); }
};

// lower/cumsum.go has these sizes too.
static_assert(sizeof(Running<float>) == 8 && sizeof(Running<double>) == 24 && sizeof(Running<i64>) == 8);
