// Max and average pooling and their gradients: the kinds of ir.Pool. G is generated
// by lower/pooling.go and has the fields of layout.Pool. Tensors are [Planes / Channels, rows, columns, Channels]. Each thread gathers what its own
// element needs, so there are no atomics.
#pragma once
#include "window.cu"

template <class Index> struct Span { Index first, count; };

// The methods of layout.Window and layout.Pool, for the Window A with so many inputs and outputs.
template <class G, class A> struct PoolAxis {
  using Index = typename G::Index;
  using S = Span<Index>;

  Index in, out;

  INLINE S reads(Index o) const {
    if constexpr (A::size == 0) return scaled(o, in, out);
    if (G::Exact && A::padding == 0 && (out - 1) * A::stride + reach < in) return {o * A::stride, A::size};
    const S taps = within<A::dilation>(o * A::stride, A::padding, A::padding + in, A::size);
    return {A::at(o, taps.first), taps.count};
  }

  INLINE S readers(Index i) const {
    if constexpr (A::size == 0) return scaled(i, out, in);
    else return within<A::stride>(reach, i + A::padding, i + A::padding + reach + 1, out);
  }

  INLINE Index divisor(Index o) const {
    if constexpr (G::count_padding) return min(Index(A::size), in + 2 * A::padding - o * A::stride);
    else return reads(o).count;
  }

 private:
  static constexpr Index reach = A::size == 0 ? 0 : (A::size - 1) * A::dilation;

  static INLINE S scaled(Index i, Index to, Index from) {
    const Index first = u64(i) * to / from;
    return {first, Index((u64(i + 1) * to + from - 1) / from) - first};
  }

  // The i < n for which start + i·Step lies in [low, high).
  template <Index Step> static INLINE S within(Index start, Index low, Index high, Index n) {
    const Index first = (max(low, start) - start + Step - 1) / Step, end = min((max(high, start) - start + Step - 1) / Step, n);
    return {first, max(end, first) - first};
  }
};

template <class G> struct Pooling {
  using Index = typename G::Index;
  using H = typename G::H;
  using W = typename G::W;
  static constexpr Index none = ~Index(0);

  static INLINE PoolAxis<G, H> down(const G& g) { return {g.InH, g.OutH}; }
  static INLINE PoolAxis<G, W> across(const G& g) { return {g.InW, g.OutW}; }

  // An element of the input or the output.
  struct Place { Index image, row, col, channel; };

  static INLINE Place input(const G& g, Index i) { return {i / G::Channels / g.Plane, i / G::Channels / g.InW % g.InH, i / G::Channels % g.InW, i % G::Channels}; }
  static INLINE Place output(const G& g, Index i) { return {i / G::Channels / g.Pixels, i / G::Channels / g.OutW % g.OutH, i / G::Channels % g.OutW, i % G::Channels}; }

  // The index of a pixel in the plane of p.
  static INLINE Index in_input(const G& g, Place p, Index row, Index col) { return (p.image * g.Plane + row * g.InW + col) * G::Channels + p.channel; }
  static INLINE Index in_output(const G& g, Place p, Index row, Index col) { return (p.image * g.Pixels + row * g.OutW + col) * G::Channels + p.channel; }

  // Finds the first largest element or first NaN, whichever way its window is shared out.
  template <class T> struct Peak {
    struct State { Computed<T> value; Index at; };

    static INLINE State merge(State a, State b) {
      const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
      const bool tie = a.value == b.value || a_nan && b_nan;
      return (tie ? a.at < b.at : a_nan || a.value > b.value) ? a : b;
    }
  };

  // Calls found(output, peak) with indices into the whole tensors. g.Lanes threads share a window.
  template <class T, class F> static INLINE void find_peaks(const G& g, const T* x, F found) {
    const Index thread = thread_index<Index>(), o = thread / g.Lanes;
    if (o >= g.Planes * g.Pixels) return;
    const Place p = output(g, o);
    const auto rows = down(g).reads(p.row), cols = across(g).reads(p.col);
    typename Peak<T>::State peak{lowest<Computed<T>>(), none};
    for (Index i = 0; i < rows.count; i++) {
      for (Index j = thread % g.Lanes; j < cols.count; j += g.Lanes) {
        const Index at = in_input(g, p, rows.first + i * H::dilation, cols.first + j * W::dilation);
        peak = Peak<T>::merge(peak, {convert<Computed<T>>(x[position(at)]), at});
      }
    }
    peak = merge_lanes<Peak<T>, G::Threads>(peak, g.Lanes);
    if (thread % g.Lanes == 0) found(o, peak);
  }

  template <class T> static INLINE void largest(const G& g, T* y, const T* x) {
    find_peaks(g, x, [&](Index o, auto peak) { y[o] = convert<T>(peak.value); });
  }

  template <class T> static INLINE void gather(const G& g, T* y, const T* x, const T* v) {
    find_peaks(g, x, [&](Index o, auto peak) { y[o] = peak.at == none ? T{} : v[peak.at]; });
  }

  template <class Stored, class T> static INLINE void locate(const G& g, Stored* peaks, const T* x) {
    find_peaks(g, x, [&](Index o, auto peak) { peaks[o] = peak.at; });
  }

  // Takes the peaks that locate has found.
  template <class T, class Stored> static INLINE void scatter(const G& g, T* v, const Stored* peaks, const T* y) {
    const Index at = thread_index<Index>();
    if (at >= g.Planes * g.Plane) return;
    const Place p = input(g, at);
    const auto rows = down(g).readers(p.row), cols = across(g).readers(p.col);
    Computed<T> sum = 0;
    for (Index i = 0; i < rows.count; i++) {
      for (Index j = 0; j < cols.count; j++) {
        const Index o = in_output(g, p, rows.first + i, cols.first + j);
        if (Index(peaks[position(o)]) == at) sum += convert<Computed<T>>(y[position(o)]);
      }
    }
    v[at] = convert<T>(sum);
  }

  // Sums term(i, j) over a rectangle as accurately as a reduction does. So many lanes share it.
  template <class T, class F> static INLINE Accumulator<T> add_up(Index lanes, Span<Index> rows, Span<Index> cols, F term) {
    using R = Sum<T, SameType<T>>;
    constexpr int batch = 4;
    Accumulator<T> sum = R::zero();
    for (Index i = 0; i < rows.count; i++) {
      for (Index j = threadIdx.x & (lanes - 1); j < cols.count; j += batch * lanes) {
        Pack<T, batch> terms;
        UNROLL for (int u = 0; u < batch; u++) terms[u] = j + u * lanes < cols.count ? term(rows.first + i, cols.first + j + u * lanes) : 0;
        R::add(sum, terms);
      }
    }
    return merge_lanes<R, G::Threads>(sum, lanes);
  }

  template <class T> static INLINE void average(const G& g, T* y, const T* x) {
    const Index thread = thread_index<Index>(), o = thread / g.Lanes;
    if (o >= g.Planes * g.Pixels) return;
    const Place p = output(g, o);
    const auto sum = add_up<Computed<T>>(g.Lanes, down(g).reads(p.row), across(g).reads(p.col), [&](Index i, Index j) {
      return convert<Computed<T>>(x[position(in_input(g, p, i, j))]);
    });
    if (thread % g.Lanes == 0) y[o] = convert<T>(sum.over(double(down(g).divisor(p.row)) * across(g).divisor(p.col)));
  }

  template <class T> static INLINE void spread(const G& g, T* x, const T* y) {
    const Index at = thread_index<Index>();
    if (at >= g.Planes * g.Plane) return;
    const Place p = input(g, at);
    const auto sum = add_up<Computed<T>>(1, down(g).readers(p.row), across(g).readers(p.col), [&](Index r, Index c) {
      return convert<Computed<T>>(y[position(in_output(g, p, r, c))]) / (Computed<T>(down(g).divisor(r)) * across(g).divisor(c));
    });
    x[at] = convert<T>(sum.over(1));
  }
};
