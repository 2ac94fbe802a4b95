package kernel

import (
	"math"
	"math/bits"
)

// ForwardShared returns the length of Shared for Forward and Merge.
func (a *Attention[T]) ForwardShared() int {
	if a.splits == 1 {
		return 0
	}
	return a.splits * a.resultLen()
}

func (a *Attention[T]) resultLen() int { return a.Batch * a.Queries * (a.ValueWidth + 2) }

// Extent returns the shares of the keys that a call has, and about how many weights.
func (a *Attention[T]) Extent(x *AttentionArgs[T]) (shares int, weights float64) {
	sequences, blocks := max(a.Sequences, 1), 1
	for i := range sequences {
		keys := a.visible(a.spanOf(x, i*(a.Batch/sequences)), interval{0, a.length})
		blocks, weights = max(blocks, blocksOf(keys).len()), weights+float64(keys.len())
	}
	return min(blocks, a.splits), weights * float64(a.Batch/sequences*a.Queries)
}

// MostShares bounds the shares of Extent.
func (a *Attention[T]) MostShares() int { return a.splits }

// shares is that of Extent.
func (a *Attention[T]) shares(x *AttentionArgs[T]) (n int) {
	if n = a.splits; n > 1 {
		n, _ = a.Extent(x)
	}
	return n
}

// ForwardParts returns the number of parts of Forward.
func (a *Attention[T]) ForwardParts(shares int) int { return a.Batch * a.queryBlocks * shares }

// Forward computes the Result of a block of queries. Where those are
// few it takes only a share of the keys, and leaves the rest to Merge.
func (a *Attention[T]) Forward(part int, x AttentionArgs[T], s *Scratch) {
	shares := a.shares(&x)
	block, split := part/shares, part%shares
	t := a.newTile(x, block/a.queryBlocks, s)
	t.queries = a.queryBlock(block % a.queryBlocks)
	damping := 1.0
	if t.attend(split, damping); !s.Stopped() && !t.isFinite() {
		// The weights are not yet divided by their sum, so that large values may have overflowed.
		damping = math.Ldexp(1, -bits.Len(uint(a.Keys)))
		t.attend(split, damping)
	}
	if s.Stopped() {
		return
	}
	result := x.Result
	if shares > 1 {
		result = x.Shared[split*a.resultLen():]
	}
	out, stats := a.outputs(result, t.batch, t.queries)
	for r, sum := range t.sums[:t.queries.len()] {
		row := out[r*a.ValueWidth:][:a.ValueWidth]
		stats[2*r], stats[2*r+1] = T(shiftFor(t.peaks[r])), T(sum)
		if sum == 0 && (a.mayBeEmpty(&x) || shares > 1) {
			clear(row)
		} else {
			t.combine(Div, row, t.mixed[r*a.ValueWidth:], T(sum*damping))
		}
	}
}

// shiftFor returns what to subtract from scores with the given maximum. If all are hidden, they stay -Inf.
func shiftFor(peak float64) float64 {
	if math.IsInf(peak, -1) {
		return 0
	}
	return peak
}

// attend sets peaks, sums and mixed from one share of the keys. The weights in mixed are multiplied by damping.
func (t *weightTile[T]) attend(split int, damping float64) {
	mixed := t.mixed[:t.queries.len()*t.ValueWidth]
	clear(mixed)
	clear(t.sums)
	Fill(t.peaks, math.Inf(-1))
	visible := t.visible(t.span, t.queries)
	blocks := blocksOf(visible)
	for block := blocks.first + split; block < blocks.end && !t.s.Stopped(); block += t.splits {
		if !t.moveTo(block) {
			continue
		}
		t.multiply()
		for top := 0; top < t.queries.len(); top += stripRows {
			strip := t.exponentials(t.strip(top))
			if damping != 1 {
				apply(t.s, Mul[t.t], strip, each(strip), t.uniform(T(damping)))
			}
			if t.Threshold > 0 {
				t.draw(t.strip(top))
				t.drop(strip)
			}
		}
		if t.isFew {
			next := t.storedRows(t.x.K, t.Width, t.keyBlock(block+t.splits).within(visible))
			t.mixFew(mixed, t.weights, t.pitch, t.fewRows(t.x.V, t.ValueWidth, t.spareV), next, t.s)
		} else {
			t.mix(mixed, Matrix{Ptr: Pointer(t.weights), Row: t.pitch, Col: 1}, t.seenRows(t.x.V, t.ValueWidth, t.spareV), t.ValueWidth, t.s)
		}
	}
}

// exponentials turns a strip of products into weights, relative to the largest score so
// far, and adds them to the sums. Where that score rises, it scales down what came before.
func (t *weightTile[T]) exponentials(rows interval) []T {
	var before [stripRows]float64
	var shifts [stripRows]T
	strip, peaks, sums := t.scores(rows), t.peaks[rows.first:rows.end], t.sums[rows.first:rows.end]
	copy(before[:], peaks)
	t.largest.Rows(peaks, Pointer(strip), t.pitch)
	for r, peak := range peaks {
		if shifts[r] = T(shiftFor(peak)); peak > before[r] && sums[r] != 0 {
			factor, mixed := T(exp(before[r]-peak)), t.mixed[(rows.first+r)*t.ValueWidth:][:t.ValueWidth]
			sums[r] *= float64(factor)
			t.combine(Mul, mixed, mixed, factor)
		}
	}
	t.byRow(Sub, strip, shifts[:], 1)
	apply(t.s, Exp[t.t], strip, each(strip), Operand{})
	t.sum.Rows(sums, Pointer(strip), t.pitch)
	return strip
}

// combine sets dst[i] = f(src[i], v), and writes nothing past dst. src must lie in the tile's memory.
func (t *weightTile[T]) combine(f *Family, dst, src []T, v T) {
	body, by := len(dst)&^(Lanes-1), t.uniform(v)
	if body > 0 {
		apply(t.s, f[t.t], dst[:body], each(src), by)
	}
	if body < len(dst) {
		tail := t.uniforms[Lanes:][:len(dst)-body]
		apply(t.s, f[t.t], tail, each(src[body:]), by)
		copy(dst[body:], tail)
	}
}

func (t *weightTile[T]) isFinite() bool {
	largest := Slice[float64](Pointer(t.uniforms), 1)
	largest[0] = 0
	t.maxAbs.Rows(largest, Pointer(t.mixed), t.queries.len()*t.ValueWidth)
	return isFinite(largest[0])
}

// MergeParts returns the number of parts of Merge, which may be zero.
func (a *Attention[T]) MergeParts(shares int) int { return min(shares-1, 1) * a.Batch * a.Queries }

// Merge computes the Result of one query from those for the shares of the keys.
func (a *Attention[T]) Merge(part int, x AttentionArgs[T], s *Scratch) {
	batch, query := part/a.Queries, interval{part % a.Queries, part%a.Queries + 1}
	peak, sum, splits := math.Inf(-1), 0.0, a.shares(&x)
	for split := range splits {
		if _, stats := a.outputs(x.Shared[split*a.resultLen():], batch, query); stats[1] != 0 {
			peak = max(peak, float64(stats[0]))
		}
	}
	var shares [attentionParts]float64
	for split := range splits {
		if _, stats := a.outputs(x.Shared[split*a.resultLen():], batch, query); stats[1] != 0 {
			shares[split] = float64(stats[1]) * exp(float64(stats[0])-peak)
			sum += shares[split]
		}
	}
	mixed := Slice[float64](s.Memory(8*a.ValueWidth), a.ValueWidth)
	clear(mixed)
	for split := 0; split < splits && (sum != 0 || !a.mayBeEmpty(&x)); split++ {
		partial, _ := a.outputs(x.Shared[split*a.resultLen():], batch, query)
		share := shares[split] / sum
		for i, v := range partial {
			mixed[i] += share * float64(v)
		}
	}
	out, stats := a.outputs(x.Result, batch, query)
	for i, v := range mixed {
		out[i] = T(v)
	}
	stats[0], stats[1] = T(shiftFor(peak)), T(sum)
}
