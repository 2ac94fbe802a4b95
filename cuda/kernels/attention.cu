// ir.Attention, by the method of FlashAttention: the weights exist one tile at a time,
// and the backward pass makes them again from two numbers for each query.
//
// A block owns a tile's side of queries or keys, and sweeps over the other kind. So each
// result has one writer and one order of summation, at the price of two backward kernels.
// In the forward pass it may own fewer queries, G::Owned, which does not change that order.
// G is generated, and has the fields of ir.Attention. attention_weights.cu is for bfloat16, and attention_decode.cu for few queries.
#pragma once
#include "attention_extras.cu"
#include "lanes.cu"

template <class G, class T = typename G::Element, class Stored = typename G::Stored> struct Attention {
  // Each thread has M×N elements of a tile, and 16 share a row. It loads up to Loads lines of a panel.
  static constexpr int Threads = 128, N = 16 / sizeof(T), Side = 16 * N, Owned = G::Owned, M = 16 * Owned / Threads, Loads = 16 * Side / Threads;
  static constexpr int Width = G::Width, Values = G::ValueWidth;
  static constexpr T scale = G::Scale;
  template <int Count> struct alignas(Count * sizeof(T) < 16 ? Count * sizeof(T) : 16) Run : Pack<T, Count> {};
  using Line = Run<N>;
  using Column = Run<M>;
  using Tile = Pack<Line, M>;
  struct alignas(16) Panel { T at[Side][Side + N]; };  // the padding spreads a column over the banks

  // A result, as tiles side by side. If half of one is enough, a thread has only half of its columns.
  template <int Columns> static constexpr int share = Columns <= Side / 2 ? N / 2 : N;
  template <int Columns> using Strip = Pack<Pack<Run<share<Columns>>, M>, (Columns + Side - 1) / Side>;

  // A query's weights are exp(score - peak)·factor.
  struct Normalizer { T peak, factor; };

  // Neighbouring lanes read the same columns of a panel, and next neighbours the same rows, which halves the time that either takes.
  static INLINE int row(int i) { return (threadIdx.x / 32 * 2 + threadIdx.x % 2) * M + i; }
  template <int Share = N> static INLINE int column(int j) { return threadIdx.x / 2 % 16 * Share + j; }

  template <int Share = N, class Visit> static INLINE void each(Visit visit) {
    UNROLL for (int i = 0; i < M; i++) UNROLL for (int j = 0; j < Share; j++) visit(i, j);
  }

  // Combines the values of the 16 threads that share a row. All get the same bits.
  template <class Combine> static INLINE T across_row(T x, Combine combine) {
    UNROLL for (int bit = 2; bit < 32; bit *= 2) x = combine(x, of_lane(x, threadIdx.x % 32 ^ bit, 32));
    return x;
  }

  static INLINE T row_total(T x) { return across_row(x, [](T a, T b) { return a + b; }); }

  // A tile's side of rows of one matrix of the batch. Elements outside the rows from begin to end read as zero.
  template <class Element, int Columns> struct Band {
    static constexpr int columns = Columns;
    Element* start;
    int rows, skipped;

    INLINE Band(Element* all, i64 height, i64 batch, i64 first, i64 begin, i64 end)
        : start(all + (batch * height + first) * Columns), rows(min(end - first, i64(Side))), skipped(G::Windowed ? max(begin - first, 0ll) : 0) {}
    INLINE T operator()(int r, int c) const { return r >= skipped && r < rows && c < Columns ? convert<T>(start[r * Columns + c]) : T(0); }

    // The elements from column c on, which is a multiple of N.
    INLINE Line line(int r, int c) const {
      Line x = {};
      if constexpr (Columns % N == 0) {
        struct alignas(N * sizeof(Element) < 16 ? N * sizeof(Element) : 16) Whole { Element at[N]; };
        const Whole whole = r >= skipped && r < rows && c < Columns ? *reinterpret_cast<const Whole*>(start + r * Columns + c) : Whole{};
        UNROLL for (int j = 0; j < N; j++) x[j] = convert<T>(whole.at[j]);
      } else {
        UNROLL for (int j = 0; j < N; j++) x[j] = (*this)(r, c + j);
      }
      return x;
    }

    INLINE void store(const Strip<Columns>& strip, Column factors) const {
      UNROLL for (int c = 0; c < Columns; c += Side) each<share<Columns>>([&](int i, int j) {
        const int to = c + column<share<Columns>>(j);
        if (row(i) < rows && to < Columns) start[row(i) * Columns + to] = strip[c / Side][i][j] * factors[i];
      });
    }
  };

  static INLINE Panel& panel(int which) {
    __shared__ Panel panels[2];
    return panels[which];
  }

  // Adds the product of the first panel's transpose and the second, over their first rows.
  template <int Share> static INLINE void multiply(Pack<Run<Share>, M>& sums, int depth) {
    __syncthreads();
    _Pragma("unroll 8") for (int d = 0; d < depth; d++) {
      const auto x = reinterpret_cast<Column&>(panel(0).at[d][row(0)]);
      const auto y = reinterpret_cast<Run<Share>&>(panel(1).at[d][column<Share>(0)]);
      each<Share>([&](int i, int j) { sums[i][j] = fma(x[i], y[j], sums[i][j]); });
    }
    __syncthreads();
  }

  // The dot product of each row of a with each of b.
  template <class A, class B> static INLINE Tile dots(A a, B b) {
    Tile sums = {};
    _Pragma("unroll 1") for (int first = 0; first < A::columns; first += Side) {
      const int depth = min(A::columns - first, int(Side));
      const int r = threadIdx.x / 2 % Side;
      constexpr int Lines = A::columns <= Side / 2 ? Loads / 2 : Loads;
      const auto from = [](int i) { return (i * Threads / Side + threadIdx.x / (2 * Side) * 2 + threadIdx.x % 2) * N; };
      Pack<Line, Lines> x, y;  // all loads start before any has to end
      UNROLL for (int i = 0; i < Lines; i++) x[i] = a.line(r, first + from(i)), y[i] = b.line(r, first + from(i));
      UNROLL for (int i = 0; i < Lines; i++) {
        UNROLL for (int j = 0; j < N; j++) panel(0).at[from(i) + j][r] = x[i][j], panel(1).at[from(i) + j][r] = y[i][j];
      }
      multiply(sums, depth);
    }
    return sums;
  }

  // Adds weights·b.
  template <class B> static INLINE void mix(Strip<B::columns>& sums, const Tile& weights, B b) {
    UNROLL for (int j = 0; j < N; j++) {
      Column across;
      UNROLL for (int i = 0; i < M; i++) across[i] = weights[i][j];
      reinterpret_cast<Column&>(panel(0).at[column(j)][row(0)]) = across;
    }
    UNROLL for (int c = 0; c < B::columns; c += Side) {
      const int r = threadIdx.x / 16 * Loads, from = threadIdx.x % 16 * N;
      Pack<Line, Loads> x;
      UNROLL for (int i = 0; i < Loads; i++) x[i] = b.line(r + i, c + from);
      UNROLL for (int i = 0; i < Loads; i++) reinterpret_cast<Line&>(panel(1).at[r + i][from]) = x[i];
      multiply(sums[c / Side], Side);
    }
  }

  // Where a block works, among the queries or keys.
  struct Place {
    const G& g;
    const i64 batch, first;

    INLINE i64 last(i64 rows) const { return min(first + Owned, rows) - 1; }
    INLINE i64 query(i64 q) const { return batch * g.Queries + min(q, g.Queries - 1); }
    template <int Columns, class E> INLINE auto queries(E* all, i64 from) const { return Band<E, Columns>(all, g.Queries, batch, from, 0, min(from + Owned, i64(g.Queries))); }
    template <int Columns, class E> INLINE auto keys(E* all) const { return Band<E, Columns>(all, g.Keys, batch, first, 0, g.Keys); }
  };

  static INLINE Place place(const G& g, bool backwards) {
    const Task task(g, blockIdx.x, backwards);
    return {g, task.matrix, i64(task.block) * Owned};
  }

  // The keys that a block's queries see, masks aside. No other is read.
  struct Seen {
    const i64 height, matrix, begin, end;

    INLINE Seen(const Place& at, const Extras<G>& extras)
        : height(at.g.Keys), matrix(extras.key_matrix), begin(extras.first_key(at.first)), end(extras.key_end(at.last(at.g.Queries))) {}
    INLINE i64 first_tile() const { return begin / Side * Side; }
    template <int Columns> INLINE auto band(const Stored* all, i64 from) const { return Band<const Stored, Columns>(all, height, matrix, from, begin, end); }
  };

  static INLINE Normalizer* normalizers(const G& g, const T* out) { return (Normalizer*)(out + g.Batch * g.Queries * Values); }
  static INLINE T weight(T score, Normalizer n) { return exp(score - n.peak) * n.factor; }

  static INLINE Column all(T x) {
    Column column;
    UNROLL for (int i = 0; i < M; i++) column[i] = x;
    return column;
  }

  // Calls hide(i, j, is_hidden) for the elements of the tile that begins at a query and a key, unless none is hidden.
  template <bool Transposed, class Hide> static INLINE void mask(const Extras<G>& extras, i64 query, i64 key, Hide hide) {
    if (extras.sees_all(query, key, Side)) return;
    each([&](int i, int j) { hide(i, j, !extras.sees(query + (Transposed ? column(j) : row(i)), key + (Transposed ? row(i) : column(j)))); });
  }

  template <class... Given>
  static INLINE void forward(const G& g, T* out, const T* q, const Stored* k, const Stored* v, Given... given) {
    const Place at = place(g, G::Causal);
    const Extras<G> extras(g, at.batch, given...);
    const Seen seen(at, extras);
    Strip<Values> mixed = {};
    Column peak = all(nextafter(lowest<T>(), T(0))), total = {};  // finite, so that a tile of -Inf gives zeros

    _Pragma("unroll 1") for (i64 first = seen.first_tile(); first < seen.end; first += Side) {
      Tile w = dots(at.template queries<Width>(q, at.first), seen.template band<Width>(k, first));
      each([&](int i, int j) { w[i][j] = extras.biased(w[i][j] * scale, at.first + row(i), first + column(j)); });
      mask<false>(extras, at.first, first, [&](int i, int j, bool is_hidden) { w[i][j] = is_hidden ? lowest<T>() : w[i][j]; });
      UNROLL for (int i = 0; i < M; i++) {
        T top = peak[i], sum = 0;
        UNROLL for (int j = 0; j < N; j++) top = fmax(top, w[i][j]);
        top = across_row(top, [](T a, T b) { return fmax(a, b); });
        const T fade = exp(peak[i] - top);
        UNROLL for (int j = 0; j < N; j++) sum += w[i][j] = exp(w[i][j] - top);
        UNROLL for (int c = 0; c < Values; c += Side) UNROLL for (int j = 0; j < share<Values>; j++) mixed[c / Side][i][j] *= fade;
        peak[i] = top;
        total[i] = fma(total[i], fade, sum);
        const u32 kept = extras.template kept<N>(at.first + row(i), first + column(0));
        UNROLL for (int j = 0; j < N; j++) w[i][j] = kept >> j & 1 ? w[i][j] : 0;
      }
      mix(mixed, w, seen.template band<Values>(v, first));
    }

    UNROLL for (int i = 0; i < M; i++) {
      total[i] = extras.reciprocal_of_weights(row_total(total[i]));
      if (column(0) == 0 && at.first + row(i) < g.Queries) normalizers(g, out)[at.query(at.first + row(i))] = {peak[i], total[i]};
      if (extras.may_see_none && total[i] == 0) {  // another query's value may be NaN
        UNROLL for (int c = 0; c < Values; c += Side) mixed[c / Side][i] = {};
      }
      total[i] *= extras.rescale;
    }
    at.template queries<Values>(out, at.first).store(mixed, total);
  }

  // Also leaves in `alongs` the dot product of each query's output and that output's gradient.
  template <class... Given>
  static INLINE void query_gradient(const G& g, T* grads, T* alongs, const T* q, const Stored* k, const Stored* v, const T* out, const T* out_grad, Given... given) {
    const Place at = place(g, G::Causal);
    const Extras<G> extras(g, at.batch, given...);
    const auto outputs = at.template queries<Values>(out, at.first), grad = at.template queries<Values>(out_grad, at.first);
    Column along = {};
    Normalizer normalizer[M];
    UNROLL for (int i = 0; i < M; i++) {
      for (int c = column<1>(0); c < Values; c += 16) along[i] = fma(outputs(row(i), c), grad(row(i), c), along[i]);
      along[i] = row_total(along[i]);
      normalizer[i] = normalizers(g, out)[at.query(at.first + row(i))];
      if (column(0) == 0 && row(i) < grad.rows) alongs[at.query(at.first + row(i))] = along[i];
    }
    const Seen seen(at, extras);
    Strip<Width> result = {};
    _Pragma("unroll 1") for (i64 first = seen.first_tile(); first < seen.end; first += Side) {
      const auto keys = seen.template band<Width>(k, first);
      const Tile scores = dots(at.template queries<Width>(q, at.first), keys);
      Tile slopes = dots(grad, seen.template band<Values>(v, first));
      u32 kept[M];
      UNROLL for (int i = 0; i < M; i++) kept[i] = extras.template kept<N>(at.first + row(i), first + column(0));
      each([&](int i, int j) {
        const T slope = (kept[i] >> j & 1 ? slopes[i][j] * extras.rescale : 0) - along[i];
        slopes[i][j] = weight(extras.biased(scores[i][j] * scale, at.first + row(i), first + column(j)), normalizer[i]) * slope;
      });
      mask<false>(extras, at.first, first, [&](int i, int j, bool is_hidden) { slopes[i][j] = is_hidden ? 0 : slopes[i][j]; });
      mix(result, slopes, keys);
    }
    at.template queries<Width>(grads, at.first).store(result, all(scale));
  }

  // Works on the transposed weights: a row is a key, and a column a query. Its Place counts matrices of keys.
  template <class... Given>
  static INLINE void key_gradients(const G& g, T* grads, const T* alongs, const T* q, const Stored* k, const Stored* v, const T* out, const T* out_grad, Given... given) {
    const Place at = place(g, false);
    Strip<Width> of_keys = {};
    Strip<Values> of_values = {};
    _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
      const Place own{g, at.batch * G::Group + head, at.first};
      const Extras<G> extras(g, own.batch, given...);
      _Pragma("unroll 1") for (i64 first = extras.first_query(at.first); first < extras.query_end(at.first, at.last(g.Keys)); first += Side) {
        const auto queries = own.template queries<Width>(q, first);
        const auto grad = own.template queries<Values>(out_grad, first);
        Tile w = dots(at.template keys<Width>(k), queries), slopes = dots(at.template keys<Values>(v), grad);
        UNROLL for (int j = 0; j < N; j++) {
          const i64 query = first + column(j);
          const Normalizer normalizer = normalizers(g, out)[own.query(query)];
          const T along = alongs[own.query(query)];
          const u32 kept = extras.template kept<M>(query, at.first + row(0));
          UNROLL for (int i = 0; i < M; i++) {
            const T whole = weight(extras.biased(w[i][j] * scale, query, at.first + row(i)), normalizer);
            slopes[i][j] = whole * ((kept >> i & 1 ? slopes[i][j] * extras.rescale : 0) - along);
            w[i][j] = kept >> i & 1 ? whole : 0;
          }
        }
        mask<true>(extras, first, at.first, [&](int i, int j, bool is_hidden) {
          w[i][j] = is_hidden ? 0 : w[i][j];
          slopes[i][j] = is_hidden ? 0 : slopes[i][j];
        });
        mix(of_values, w, grad);
        mix(of_keys, slopes, queries);
      }
    }
    grads += g.Batch * g.Queries * Width;
    at.template keys<Width>(grads).store(of_keys, all(scale));
    at.template keys<Values>(grads + g.Batch / G::Group * g.Keys * Width).store(of_values, all(Extras<G>::rescale));
  }
};
