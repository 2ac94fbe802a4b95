// Loads and stores through layouts, which take a row-major index to a position.
#pragma once
#include "sizes.cu"

// The elements at V consecutive indices, of which the first is a multiple of V.
template <class T, int V> struct Pack {
  T elements[V];
  INLINE T& operator[](int j) { return elements[j]; }
  INLINE const T& operator[](int j) const { return elements[j]; }
};

template <class To, class From, int V> INLINE Pack<To, V> convert_all(const Pack<From, V>& x) {
  Pack<To, V> y;
  UNROLL for (int j = 0; j < V; j++) y[j] = convert<To>(x[j]);
  return y;
}

// Layout<Offset, Size, Stride, Size, Stride, ...> is a layout of the exact form. The innermost axis comes first.
template <i64 Offset, i64 Size, i64 Stride, i64... Outer> struct Layout {
  // Whether each pack stays within the innermost axis.
  template <int V> static constexpr bool keeps = sizeof...(Outer) == 0 || Size % V == 0;

  // Whether each pack is contiguous and starts at a multiple of A elements.
  template <int V, int A> static __device__ constexpr bool aligns() {
    if constexpr (sizeof...(Outer) > 0) {
      if (!Layout<Offset, Outer...>::template strides_by<A>()) return false;
    }
    return keeps<V> && Stride == 1 && Offset % A == 0;
  }

  template <int A> static __device__ constexpr bool strides_by() {
    if constexpr (sizeof...(Outer) > 0) return Stride % A == 0 && Layout<Offset, Outer...>::template strides_by<A>();
    else return Stride % A == 0;
  }

  template <class Index> static INLINE Index sum(Index i) {
    if constexpr (sizeof...(Outer) > 0) return i % Index(Size) * Index(Stride) + Layout<Offset, Outer...>::sum(i / Index(Size));
    else return i * Index(Stride) + Index(Offset);
  }

  // The position of element j of the pack at i.
  template <int V = 1, class Index> static INLINE auto at(Index i, int j = 0) {
    // A compiler that knows of the alignment shares work within a pack, such as a block of random words.
    if constexpr (sizeof...(Outer) == 0 && (Stride == 1 || Stride == 2) && Offset < Stride) return i * Index(Stride) | Index(j * Stride + Offset);
    const Index total = keeps<V> ? sum(i) + Index(j * Stride) : sum(Index(i + j));
    if constexpr (Stride < 0 || ((Outer < 0) || ...)) return position(total);
    else return total;
  }
};

using Contiguous = Layout<0, 1, 1>;

// A layout of the general form. A kernel takes packs only if each stays within the
// innermost axis, and is aligned if that has a stride of 1, which Unit says.
template <class Index, bool Unit, int Rank> struct Strided {
  Index offset, strides[Rank];
  Divisor<Index> sizes[Rank > 1 ? Rank - 1 : 1];  // of all axes but the outermost

  template <int V, int A> static __device__ constexpr bool aligns() { return Unit; }

  template <int V = 1> INLINE auto at(Index i, int j = 0) const {
    Index sum = offset;
    UNROLL for (int axis = 0; axis < Rank - 1; axis++) {
      sum += i % sizes[axis] * strides[axis];
      i = i / sizes[axis];
    }
    sum += i * strides[Rank - 1];
    // A compiler that knows of the alignment shares work within a pack, such as a block of random words.
    return position(Index(Unit ? (sum & ~Index(V - 1)) | j : sum + j * strides[0]));
  }
};

template <int Bytes> struct WordOf;
template <> struct WordOf<1> { using Type = u8; };
template <> struct WordOf<2> { using Type = u16; };
template <> struct WordOf<4> { using Type = u32; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<16> { using Type = uint4; };

// A pack as the widest words that one instruction moves.
template <class T, int V> struct Words {
  static constexpr int each = V * sizeof(T) < 16 ? V : 16 / sizeof(T), count = V / each;
  using Word = typename WordOf<each * sizeof(T)>::Type;
  Word words[count];
};

template <int V, class L, class T, class Index> INLINE Pack<T, V> load(const L& layout, const T* base, Index i) {
  using W = Words<T, V>;
  if constexpr (V > 1 && L::template aligns<V, W::each>()) {
    W in;
    UNROLL for (int w = 0; w < W::count; w++) in.words[w] = reinterpret_cast<const typename W::Word*>(base + layout.at(i))[w];
    return bit_cast<Pack<T, V>>(in);
  } else {
    Pack<T, V> x;
    UNROLL for (int j = 0; j < V; j++) x[j] = base[layout.template at<V>(i, j)];
    return x;
  }
}

template <class L, int V, class T, class Index> INLINE void store(const L& layout, T* base, Index i, const Pack<T, V>& x) {
  using W = Words<T, V>;
  if constexpr (V > 1 && L::template aligns<V, W::each>()) {
    const W out = bit_cast<W>(x);
    UNROLL for (int w = 0; w < W::count; w++) reinterpret_cast<typename W::Word*>(base + layout.at(i))[w] = out.words[w];
  } else {
    UNROLL for (int j = 0; j < V; j++) base[layout.template at<V>(i, j)] = x[j];
  }
}
