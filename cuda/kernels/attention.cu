// ir.Attention, by the method of FlashAttention: the weights exist one tile at a time,
// and the backward pass makes them again from two numbers for each query.
//
// A block owns a tile's side of queries or keys, and sweeps over the other kind. So each
// result has one writer and one order of summation, at the price of two backward kernels.
// G is generated, and has the fields of ir.Attention. attention_half.cu is for bfloat16, and attention_decode.cu for few queries.
#pragma once
#include "attention_extras.cu"
#include "lanes.cu"

template <class G, class T = typename G::Element, class Stored = typename G::Stored> struct Attention {
  // The 16×16 threads each have N×N elements of a tile.
  static constexpr int Threads = 256, N = 16 / sizeof(T), Side = 16 * N, Width = G::Width, Values = G::ValueWidth;
  static constexpr T scale = G::Scale;
  using Line = Pack<T, N>;
  using Tile = Pack<Line, N>;
  template <int Columns> using Strip = Pack<Tile, (Columns + Side - 1) / Side>;
  struct alignas(16) Panel { T at[Side][Side + N]; };  // the padding spreads a column over the banks

  // A query's weights are exp(score - peak)·factor.
  struct Normalizer { T peak, factor; };

  static INLINE int row(int i) { return threadIdx.x / 16 * N + i; }
  static INLINE int column(int j) { return threadIdx.x % 16 * N + j; }

  template <class Visit> static INLINE void each(Visit visit) {
    UNROLL for (int i = 0; i < N; i++) UNROLL for (int j = 0; j < N; j++) visit(i, j);
  }

  // Combines the values of the 16 threads that share a row. All get the same bits.
  template <class Combine> static INLINE T across_row(T x, Combine combine) {
    UNROLL for (int bit = 1; bit < 16; bit *= 2) x = combine(x, of_lane(x, threadIdx.x % 16 ^ bit, 16));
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

    INLINE void store(const Strip<Columns>& strip, Line factors) const {
      UNROLL for (int c = 0; c < Columns; c += Side) each([&](int i, int j) {
        if (row(i) < rows && c + column(j) < Columns) start[row(i) * Columns + c + column(j)] = strip[c / Side][i][j] * factors[i];
      });
    }
  };

  static INLINE Panel& panel(int which) {
    __shared__ Panel panels[2];
    return panels[which];
  }

  // Adds the product of the first panel's transpose and the second, over their first rows.
  static INLINE void multiply(Tile& sums, int depth) {
    struct alignas(16) Aligned : Line {};
    __syncthreads();
    _Pragma("unroll 8") for (int d = 0; d < depth; d++) {
      const Aligned x = reinterpret_cast<Aligned&>(panel(0).at[d][row(0)]), y = reinterpret_cast<Aligned&>(panel(1).at[d][column(0)]);
      each([&](int i, int j) { sums[i][j] = fma(x[i], y[j], sums[i][j]); });
    }
    __syncthreads();
  }

  // The dot product of each row of a with each of b.
  template <class A, class B> static INLINE Tile dots(A a, B b) {
    Tile sums = {};
    _Pragma("unroll 1") for (int first = 0; first < A::columns; first += Side) {
      const int depth = min(A::columns - first, int(Side));
      _Pragma("unroll 4") for (int i = threadIdx.x; i < (depth + 7) / 8 * 8 * Side; i += Threads) {
        const int r = i / 8 % Side, d = i / (8 * Side) * 8 + i % 8;
        panel(0).at[d][r] = a(r, first + d);
        panel(1).at[d][r] = b(r, first + d);
      }
      multiply(sums, depth);
    }
    return sums;
  }

  // Adds weights·b.
  template <class B> static INLINE void mix(Strip<B::columns>& sums, const Tile& weights, B b) {
    each([&](int i, int j) { panel(0).at[column(j)][row(i)] = weights[i][j]; });
    UNROLL for (int c = 0; c < B::columns; c += Side) {
      _Pragma("unroll 4") for (int i = threadIdx.x; i < Side * Side; i += Threads) panel(1).at[i / Side][i % Side] = b(i / Side, c + i % Side);
      multiply(sums[c / Side], Side);
    }
  }

  // Where a block works, among the queries or keys. A matrix takes g.Blocks blocks.
  struct Place {
    const G& g;
    const i64 batch = blockIdx.x / g.Blocks, first = i64(blockIdx.x % g.Blocks) * Side;

    INLINE i64 last(i64 rows) const { return min(first + Side, rows) - 1; }
    INLINE i64 query(i64 q) const { return batch * g.Queries + min(q, g.Queries - 1); }
    template <int Columns, class E> INLINE auto queries(E* all, i64 from) const { return Band<E, Columns>(all, g.Queries, batch, from, 0, g.Queries); }
    template <int Columns, class E> INLINE auto keys(E* all) const { return Band<E, Columns>(all, g.Keys, batch, first, 0, g.Keys); }
  };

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

  static INLINE Line all(T x) {
    Line line;
    UNROLL for (int i = 0; i < N; i++) line[i] = x;
    return line;
  }

  template <class... Given>
  static INLINE void forward(const G& g, T* out, const T* q, const Stored* k, const Stored* v, Given... given) {
    const Place at{g};
    const Extras<G> extras(g, at.batch, given...);
    const Seen seen(at, extras);
    Strip<Values> mixed = {};
    Line peak = all(nextafter(lowest<T>(), T(0))), total = {};  // finite, so that a tile of -Inf gives zeros

    _Pragma("unroll 1") for (i64 first = seen.first_tile(); first < seen.end; first += Side) {
      Tile w = dots(at.template queries<Width>(q, at.first), seen.template band<Width>(k, first));
      UNROLL for (int i = 0; i < N; i++) {
        const i64 query = at.first + row(i);
        T top = peak[i], sum = 0;
        UNROLL for (int j = 0; j < N; j++) {
          w[i][j] = extras.sees(query, first + column(j)) ? extras.biased(w[i][j] * scale, query, first + column(j)) : lowest<T>();
          top = fmax(top, w[i][j]);
        }
        top = across_row(top, [](T a, T b) { return fmax(a, b); });
        const T fade = exp(peak[i] - top);
        UNROLL for (int j = 0; j < N; j++) sum += w[i][j] = exp(w[i][j] - top);
        UNROLL for (int c = 0; c < Values; c += Side) UNROLL for (int j = 0; j < N; j++) mixed[c / Side][i][j] *= fade;
        peak[i] = top;
        total[i] = fma(total[i], fade, sum);
        const u32 kept = extras.template kept<N>(query, first + column(0));
        UNROLL for (int j = 0; j < N; j++) w[i][j] = kept >> j & 1 ? w[i][j] : 0;
      }
      mix(mixed, w, seen.template band<Values>(v, first));
    }

    UNROLL for (int i = 0; i < N; i++) {
      total[i] = extras.reciprocal_of_weights(row_total(total[i]));
      if (column(0) == 0 && at.first + row(i) < g.Queries) normalizers(g, out)[at.query(at.first + row(i))] = {peak[i], total[i]};
      if (extras.may_see_none && total[i] == 0) {  // another query's value may be NaN
        UNROLL for (int c = 0; c < Values; c += Side) mixed[c / Side][i] = all(0);
      }
      total[i] *= extras.rescale;
    }
    at.template queries<Values>(out, at.first).store(mixed, total);
  }

  // Also leaves in `alongs` the dot product of each query's output and that output's gradient.
  template <class... Given>
  static INLINE void query_gradient(const G& g, T* grads, T* alongs, const T* q, const Stored* k, const Stored* v, const T* out, const T* out_grad, Given... given) {
    const Place at{g};
    const Extras<G> extras(g, at.batch, given...);
    const auto outputs = at.template queries<Values>(out, at.first), grad = at.template queries<Values>(out_grad, at.first);
    Line along = {};
    Normalizer normalizer[N];
    UNROLL for (int i = 0; i < N; i++) {
      for (int c = threadIdx.x % 16; c < Values; c += 16) along[i] = fma(outputs(row(i), c), grad(row(i), c), along[i]);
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
      u32 kept[N];
      UNROLL for (int i = 0; i < N; i++) kept[i] = extras.template kept<N>(at.first + row(i), first + column(0));
      each([&](int i, int j) {
        const i64 query = at.first + row(i), key = first + column(j);
        const T slope = (kept[i] >> j & 1 ? slopes[i][j] * extras.rescale : 0) - along[i];
        slopes[i][j] = extras.sees(query, key) ? weight(extras.biased(scores[i][j] * scale, query, key), normalizer[i]) * slope : 0;
      });
      mix(result, slopes, keys);
    }
    at.template queries<Width>(grads, at.first).store(result, all(scale));
  }

  // Works on the transposed weights: a row is a key, and a column a query. Its Place counts matrices of keys.
  template <class... Given>
  static INLINE void key_gradients(const G& g, T* grads, const T* alongs, const T* q, const Stored* k, const Stored* v, const T* out, const T* out_grad, Given... given) {
    const Place at{g};
    Strip<Width> of_keys = {};
    Strip<Values> of_values = {};
    _Pragma("unroll 1") for (int head = 0; head < G::Group; head++) {
      const Place own{g, at.batch * G::Group + head};
      const Extras<G> extras(g, own.batch, given...);
      _Pragma("unroll 1") for (i64 first = extras.first_query(at.first); first < extras.query_end(at.first, at.last(g.Keys)); first += Side) {
        const auto queries = own.template queries<Width>(q, first);
        const auto grad = own.template queries<Values>(out_grad, first);
        Tile w = dots(at.template keys<Width>(k), queries), slopes = dots(at.template keys<Values>(v), grad);
        u32 kept[N];
        UNROLL for (int j = 0; j < N; j++) kept[j] = extras.template kept<N>(first + column(j), at.first + row(0));
        each([&](int i, int j) {
          const i64 query = first + column(j), key = at.first + row(i);
          const bool sees = extras.sees(query, key), keeps = kept[j] >> i & 1;
          const T whole = sees ? weight(extras.biased(w[i][j] * scale, query, key), normalizers(g, out)[own.query(query)]) : 0;
          slopes[i][j] = sees ? whole * ((keeps ? slopes[i][j] * extras.rescale : 0) - alongs[own.query(query)]) : 0;
          w[i][j] = keeps ? whole : 0;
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
