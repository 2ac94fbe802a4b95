// Max and average pooling and their gradients: the kinds of ir.Pool. G is generated
// by lower/pooling.go and has the fields of layout.Pool. Tensors are [Planes / Channels, rows, columns, Channels].
// Each thread gathers what V neighbouring channels of its own pixel need, so there are no atomics.
#pragma once
#include "running.cu"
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

  static constexpr int V = G::V;
  template <class T> using Wide = Pack<Computed<T>, V>;

  // A pack of the input or the output.
  struct Place { Index image, row, col, channel; };

  static INLINE Place input(const G& g, Index i) { return {i / G::Channels / g.Plane, i / G::Channels / g.InW % g.InH, i / G::Channels % g.InW, i % G::Channels}; }
  static INLINE Place output(const G& g, Index i) { return {i / G::Channels / g.Pixels, i / G::Channels / g.OutW % g.OutH, i / G::Channels % g.OutW, i % G::Channels}; }

  // The pack of another pixel in the planes of p.
  template <class T> static INLINE auto in_input(const G& g, const T* x, Place p, Index row, Index col) {
    return load<V>(Contiguous{}, x, position((p.image * g.Plane + row * g.InW + col) * G::Channels + p.channel));
  }
  template <class T> static INLINE auto in_output(const G& g, const T* y, Place p, Index row, Index col) {
    return load<V>(Contiguous{}, y, position((p.image * g.Pixels + row * g.OutW + col) * G::Channels + p.channel));
  }

  // Numbers the pixels that an output reads, in their order. A byte counts within the window, and a wider Stored within the plane.
  template <class Stored> static INLINE Index number(const G& g, Index out_row, Index out_col, Index row, Index col) {
    if constexpr (sizeof(Stored) > 1) return row * g.InW + col;
    else return (row - H::at(out_row, 0)) * ((W::size - 1) * W::dilation + 1) + (col - W::at(out_col, 0));
  }

  // Finds the first largest element or first NaN, whichever way its window is shared out.
  template <class T> struct Peak {
    struct State { Computed<T> value; Index at; };

    static INLINE State merge(State a, State b) {
      const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
      const bool tie = a.value == b.value || a_nan && b_nan;
      return (tie ? a.at < b.at : a_nan || a.value > b.value) ? a : b;
    }
  };

  // Stores result(place, channel, peak) in out. g.Lanes threads share a window.
  template <class Stored, class Out, class T, class F> static INLINE void find_peaks(const G& g, Out* out, const T* x, F result) {
    const Index thread = thread_index<Index>(), o = thread / g.Lanes * V;
    if (o >= g.Planes * g.Pixels) return;
    const Place p = output(g, o);
    const auto rows = down(g).reads(p.row), cols = across(g).reads(p.col);
    typename Peak<T>::State peaks[V];
    UNROLL for (int c = 0; c < V; c++) peaks[c] = {lowest<Computed<T>>(), none};
    for (Index i = 0; i < rows.count; i++) {
      for (Index j = thread % g.Lanes; j < cols.count; j += g.Lanes) {
        const Index row = rows.first + i * H::dilation, col = cols.first + j * W::dilation, at = number<Stored>(g, p.row, p.col, row, col);
        const auto values = convert_all<Computed<T>>(in_input(g, x, p, row, col));
        UNROLL for (int c = 0; c < V; c++) {
          const auto old = peaks[c].value;
          if (peaks[c].at == none || old == old && !(values[c] <= old)) peaks[c] = {values[c], at};
        }
      }
    }
    Pack<Out, V> results;
    UNROLL for (int c = 0; c < V; c++) results[c] = result(p, p.channel + c, merge_lanes<Peak<T>, G::Threads>(peaks[c], g.Lanes));
    if (thread % g.Lanes == 0) store(Contiguous{}, out, o, results);
  }

  template <class T> static INLINE void largest(const G& g, T* y, const T* x) {
    find_peaks<Index>(g, y, x, [](Place, Index, auto peak) { return convert<T>(peak.value); });
  }

  template <class T> static INLINE void gather(const G& g, T* y, const T* x, const T* v) {
    find_peaks<Index>(g, y, x, [&](Place p, Index channel, auto peak) {
      return peak.at == none ? T{} : v[position((p.image * g.Plane + peak.at) * G::Channels + channel)];
    });
  }

  template <class Stored, class T> static INLINE void locate(const G& g, Stored* peaks, const T* x) {
    find_peaks<Stored>(g, peaks, x, [](Place, Index, auto peak) { return Stored(peak.at); });
  }

  // Takes the peaks that locate has found.
  template <class T, class Stored> static INLINE void scatter(const G& g, T* v, const Stored* peaks, const T* y) {
    const Index at = thread_index<Index>() * V;
    if (at >= g.Planes * g.Plane) return;
    const Place p = input(g, at);
    const auto rows = down(g).readers(p.row), cols = across(g).readers(p.col);
    Wide<T> sums{};
    for (Index row = rows.first; row < rows.first + rows.count; row++) {
      for (Index col = cols.first; col < cols.first + cols.count; col++) {
        const auto found = in_output(g, peaks, p, row, col);
        const auto terms = convert_all<Computed<T>>(in_output(g, y, p, row, col));
        UNROLL for (int c = 0; c < V; c++) sums[c] += found[c] == Stored(number<Stored>(g, row, col, p.row, p.col)) ? terms[c] : 0;
      }
    }
    store(Contiguous{}, v, at, convert_all<T>(sums));
  }

  template <class T> struct Merging {
    using State = Running<T>;
    static INLINE State merge(State a, State b) { return a + b; }
  };

  // Sums the packs term(row, col) over a rectangle, which so many lanes share, and divides that.
  template <class T, class F> static INLINE Pack<T, V> add_up(Index lanes, Span<Index> rows, Span<Index> cols, Computed<T> divisor, F term) {
    using Sum = Running<Computed<T>>;
    Sum sums[V] = {};
    for (Index i = 0; i < rows.count; i++) {
      for (Index j = threadIdx.x & (lanes - 1); j < cols.count; j += lanes) {
        const Wide<T> terms = term(rows.first + i, cols.first + j);
        UNROLL for (int c = 0; c < V; c++) sums[c] = sums[c] + Sum::of(terms[c]);
      }
    }
    Pack<T, V> results;
    UNROLL for (int c = 0; c < V; c++) results[c] = convert<T>(merge_lanes<Merging<Computed<T>>, G::Threads>(sums[c], lanes).over(divisor));
    return results;
  }

  template <class T> static INLINE T divisor(const G& g, Index row, Index col) { return T(down(g).divisor(row)) * across(g).divisor(col); }

  template <class T> static INLINE void average(const G& g, T* y, const T* x) {
    const Index thread = thread_index<Index>(), o = thread / g.Lanes * V;
    if (o >= g.Planes * g.Pixels) return;
    const Place p = output(g, o);
    const auto means = add_up<T>(g.Lanes, down(g).reads(p.row), across(g).reads(p.col), divisor<Computed<T>>(g, p.row, p.col), [&](Index row, Index col) {
      return convert_all<Computed<T>>(in_input(g, x, p, row, col));
    });
    if (thread % g.Lanes == 0) store(Contiguous{}, y, o, means);
  }

  template <class T> static INLINE void spread(const G& g, T* x, const T* y) {
    const Index at = thread_index<Index>() * V;
    if (at >= g.Planes * g.Plane) return;
    const Place p = input(g, at);
    store(Contiguous{}, x, at, add_up<T>(1, down(g).readers(p.row), across(g).readers(p.col), 1, [&](Index row, Index col) {
      auto terms = convert_all<Computed<T>>(in_output(g, y, p, row, col));
      UNROLL for (int c = 0; c < V; c++) terms[c] /= divisor<Computed<T>>(g, row, col);
      return terms;
    }));
  }
};
