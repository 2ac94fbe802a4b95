// ir.Attention for a few queries, whose time is that of reading the keys and values once.
//
// The visible keys are dealt out in chunks to g.Splits blocks, each of which leaves a partial result for G::Rows
// queries that share those keys. A block without a chunk returns at once, so the grid serves any length.
// The order of the sums depends on the visible keys alone, not on how many more there is room for.
#pragma once
#include "attention_extras.cu"
#include "lanes.cu"

template <class G, class T = typename G::Element, class Stored = typename G::Stored> struct Decode {
  static constexpr int Threads = 128, Rows = G::Rows, Width = G::Width, Values = G::ValueWidth;
  // A team of Lanes threads takes one key at a time, each thread Packs packs of V elements, and has Ahead keys on their way.
  static constexpr int Widest = 16 / sizeof(Stored) < 32 / sizeof(T) ? 16 / sizeof(Stored) : 32 / sizeof(T);
  static constexpr int V = (Width | Values | Widest) & -(Width | Values | Widest), Across = (Width > Values ? Width : Values) / V;
  static constexpr int Lanes = Across > 16 ? 32 : Across > 8 ? 16 : Across > 4 ? 8 : 4, Packs = (Across + Lanes - 1) / Lanes;
  static constexpr int Own = Packs * V, Teams = Threads / Lanes, Ahead = 4, Chunk = Teams * Ahead;
  static constexpr int Partial = Values + 2;  // the weighted values, the peak, and the sum of the weights
  static constexpr T scale = G::Scale;

  static INLINE int column(int e) { return (e / V * Lanes + threadIdx.x % Lanes) * V + e % V; }

  // This thread's elements of a key or a value, with zeros past its end.
  template <int Columns> static INLINE Pack<Stored, Own> share_of(const Stored* row) {
    using Word = typename WordOf<V * sizeof(Stored)>::Type;
    Pack<Word, Packs> words = {};
    UNROLL for (int p = 0; p < Packs; p++) {
      if (column(p * V) < Columns) words[p] = *reinterpret_cast<const Word*>(row + column(p * V));
    }
    return bit_cast<Pack<Stored, Own>>(words);
  }

  // The blocks that have keys of a matrix.
  static INLINE int busy(const G& g, const Extras<G>& extras) {
    return int(min(max(extras.key_end(g.Queries - 1) - extras.first_key(0) + Chunk - 1, 0ll) / Chunk, i64(u32(g.Splits))));
  }

  // The queries of a group take g.Blocks blocks for each split.
  template <class... Given>
  static INLINE void split(const G& g, T* partials, const T* q, const Stored* k, const Stored* v, Given... given) {
    const u32 split = blockIdx.x % g.Splits, block = blockIdx.x / g.Splits, batch = block / g.Blocks * u32(G::Group);
    const Extras<G> extras(g, batch, given...);
    if (int(split) >= busy(g, extras)) return;
    const int team = threadIdx.x / Lanes, length = g.Queries, first_row = block % g.Blocks * Rows, rows = min(int(G::Group) * length - first_row, int(Rows));
    const i64 first_query = i64(batch) * length + first_row, end = extras.key_end(length - 1);
    k += extras.key_matrix * g.Keys * Width;
    v += extras.key_matrix * g.Keys * Values;

    T queries[Rows][Own], mixed[Rows][Own] = {}, peak[Rows], total[Rows] = {};
    int head[Rows], query[Rows];
    UNROLL for (int r = 0; r < Rows; r++) {
      const int row = min(r, rows - 1);
      head[r] = (first_row + row) / length, query[r] = (first_row + row) % length;
      peak[r] = nextafter(lowest<T>(), T(0));  // finite, so that a chunk of -Inf gives zeros
      UNROLL for (int e = 0; e < Own; e++) queries[r][e] = column(e) < Width ? q[(first_query + row) * Width + column(e)] : T(0);
    }

    _Pragma("unroll 1") for (i64 first = extras.first_key(0) + i64(split) * Chunk; first < end; first += i64(u32(g.Splits)) * Chunk) {
      Pack<Stored, Own> keys[Ahead], values[Ahead];
      UNROLL for (int j = 0; j < Ahead; j++) {
        const i64 key = min(first + j * Teams + team, end - 1);
        keys[j] = share_of<Width>(k + key * Width), values[j] = share_of<Values>(v + key * Values);
      }
      UNROLL for (int r = 0; r < Rows; r++) {
        const Extras<G> own = extras.of_head(head[r], given...);
        T scores[Ahead], top = peak[r];
        bool sees[Ahead];
        UNROLL for (int j = 0; j < Ahead; j++) {
          const i64 key = first + j * Teams + team;
          T dot = 0;
          UNROLL for (int e = 0; e < Own; e++) dot = fma(queries[r][e], convert<T>(keys[j][e]), dot);
          UNROLL for (int bit = 1; bit < Lanes; bit *= 2) dot += of_lane(dot, threadIdx.x % Lanes ^ bit, Lanes);
          sees[j] = own.sees(query[r], key);
          scores[j] = sees[j] ? own.biased(dot * scale, query[r], key) : lowest<T>();
          top = fmax(top, scores[j]);
        }
        const T fade = exp(peak[r] - top);
        peak[r] = top, total[r] *= fade;
        UNROLL for (int e = 0; e < Own; e++) mixed[r][e] *= fade;
        UNROLL for (int j = 0; j < Ahead; j++) {
          if (!sees[j]) continue;  // a weight of zero does not hide a NaN
          const T weight = exp(scores[j] - top);
          total[r] += weight;
          UNROLL for (int e = 0; e < Own; e++) mixed[r][e] = fma(weight, convert<T>(values[j][e]), mixed[r][e]);
        }
      }
    }

    // The teams agree on a peak, and their sums are added in their order.
    __shared__ T peaks[Rows][Teams], sums[Rows][Teams][Partial];
    UNROLL for (int r = 0; r < Rows; r++) {
      if (threadIdx.x % Lanes == 0) peaks[r][team] = peak[r];
    }
    __syncthreads();
    UNROLL for (int r = 0; r < Rows; r++) {
      T top = peak[r];
      UNROLL for (int t = 0; t < Teams; t++) top = fmax(top, peaks[r][t]);
      const T fade = exp(peak[r] - top);
      UNROLL for (int e = 0; e < Own; e++) {
        if (column(e) < Values) sums[r][team][column(e)] = mixed[r][e] * fade;
      }
      if (threadIdx.x % Lanes == 0) sums[r][team][Values] = team == 0 ? top : T(0), sums[r][team][Values + 1] = total[r] * fade;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < rows * Partial; i += Threads) {
      T sum = 0;
      UNROLL for (int t = 0; t < Teams; t++) sum += sums[i / Partial][t][i % Partial];
      partials[((first_query + i / Partial) * u32(g.Splits) + split) * Partial + i % Partial] = sum;
    }
  }

  // A block joins the partial results of one query, of which there are at most Threads.
  template <class... Given> static INLINE void merge(const G& g, T* out, const T* partials, Given... given) {
    const int n = busy(g, Extras<G>(g, blockIdx.x / u32(g.Queries), given...)), own = threadIdx.x;
    partials += i64(blockIdx.x) * u32(g.Splits) * Partial;
    __shared__ T peaks[Threads], totals[Threads], fades[Threads];
    if (own < n) peaks[own] = partials[own * Partial + Values], totals[own] = partials[own * Partial + Values + 1];
    __syncthreads();
    if (own < n) {
      T top = peaks[0];
      for (int i = 1; i < n; i++) top = fmax(top, peaks[i]);
      fades[own] = exp(peaks[own] - top);
    }
    __syncthreads();
    for (int c = own; c < Values; c += Threads) {
      T mixed = 0, total = 0;
      _Pragma("unroll 16") for (int i = 0; i < n; i++) mixed = fma(fades[i], partials[i * Partial + c], mixed), total = fma(fades[i], totals[i], total);
      out[i64(blockIdx.x) * Values + c] = total == 0 ? T(0) : mixed / total;
    }
  }
};
