package conformance

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["attention cache"] = sharedCache
	suites["attention cache, faults"] = cacheFaults
	suites["attention cache, growing under calls"] = growingCache
	suites["attention cache, gradients"] = cacheGradients
	suites["attention layer with rotary groups"] = rotaryLayer
}

const decoderSize = 64

// decoder is two blocks with a cache, and what they make of three whole texts without it.
type decoder struct {
	device
	blocks       []*nn.TransformerBlock
	cache        *nn.Cache
	next         *graph.Func
	builds       int
	texts, whole array // [3, length, decoderSize]
	tolerance    float64
}

func newDecoder(d device, length int, dt storage.DataType, tolerance float64) *decoder {
	rng := seeded("decoder")
	m := &decoder{device: d, cache: nn.NewCache(2, 2, decoderSize/4, nn.DataType(dt)), texts: normals(rng, 3, length, decoderSize), tolerance: tolerance}
	for _, window := range []nn.LayerOption{{}, nn.SlidingWindow(5)} {
		m.blocks = append(m.blocks, nn.NewTransformerBlock(rng, decoderSize, 4, 8, nn.Causal(), nn.KeyValueHeads(2), nn.Rotary(100), window))
	}
	m.whole = d.eval(func(_ *graph.Graph, in []node) []node { return []node{m.forward(in[0], nil)} }, d.tensor(storage.Float32, m.texts))[0]
	m.next = graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		m.builds++
		in = append(in, nil)
		return []node{m.forward(in[0], m.cache.Extend(in[0], in[1], in[3], in[2]))}
	})
	return m
}

func (m *decoder) forward(x node, step *nn.CacheStep) node {
	for i, block := range m.blocks {
		x = block.ForwardWith(x, nn.InCache(step, i))
	}
	return x
}

// chunk is some tokens of a text, for a row of the cache.
type chunk struct{ text, row, first, count int }

// batch returns the tokens, padded with NaN, and the rows, counts and starts.
func (m *decoder) batch(time int, chunks ...chunk) []*storage.Tensor {
	x, lists := array{[]int{len(chunks), time, decoderSize}, slices.Repeat([]float64{nan}, len(chunks)*time*decoderSize)}, make([][]float64, 3)
	for i, c := range chunks {
		copy(x.data[i*time*decoderSize:], m.tokens(m.texts, c))
		for j, n := range []int{c.row, c.count, c.first} {
			lists[j] = append(lists[j], float64(n))
		}
	}
	in := []*storage.Tensor{m.tensor(storage.Float32, x)}
	for _, list := range lists {
		in = append(in, m.tensor(storage.Int64, vector(list...)))
	}
	return in
}

func (m *decoder) tokens(all array, c chunk) []float64 {
	return all.data[(c.text*all.shape[1]+c.first)*decoderSize:][:c.count*decoderSize]
}

// step gives the starts only if it rewinds.
func (m *decoder) step(time int, rewinds bool, chunks ...chunk) {
	m.Helper()
	in := m.batch(time, chunks...)
	if !rewinds {
		in = in[:3]
	}
	got := m.call(m.next, in...)[0]
	for i, c := range chunks {
		m.near(fmt.Sprint(c), vector(got.data[i*time*decoderSize:][:c.count*decoderSize]...), vector(m.tokens(m.whole, c)...), 0, m.tolerance)
	}
}

func sharedCache(d device) {
	for dt, tolerance := range map[storage.DataType]float64{storage.Float32: 1e-5, storage.Float64: 1e-5, storage.Float16: 3e-3} {
		m := newDecoder(d, 30, dt, tolerance)
		d.check(m.cache.Reserve(2, 12))
		m.step(9, false, chunk{0, 1, 0, 9}, chunk{1, 0, 0, 4})
		m.step(9, false, chunk{1, 0, 4, 6}, chunk{0, 1, 9, 3}) // the padding would not fit
		if m.builds != 1 {
			d.Errorf("built %d times, want once", m.builds)
		}
		old := m.cache.Keys[0]
		d.check(m.cache.Reserve(3, 13))
		if rows, capacity := m.cache.Size(); rows != 3 || capacity != 24 {
			d.Errorf("it grew to %d rows of %d", rows, capacity)
		}
		if _, err := old.Value(); err == nil || !strings.Contains(err.Error(), "replaced") {
			d.Errorf("reading a replaced variable: %v", err)
		}
		m.step(9, false, chunk{2, 2, 0, 1}, chunk{0, 1, 12, 8})
		m.step(1, false, chunk{0, 1, 20, 1}, chunk{2, 2, 1, 1}, chunk{1, 0, 10, 1})
		m.step(1, false, chunk{0, 2, 0, 0}, chunk{2, 2, 2, 1}, chunk{0, 1, 21, 1})
		d.check(m.cache.Truncate(0, 0))
		d.check(m.cache.Truncate(1, 7))
		d.check(m.cache.Reserve(1, 24))
		m.step(1, false, chunk{0, 1, 7, 1}, chunk{2, 0, 0, 1}, chunk{2, 2, 3, 1})
		if m.builds != 3 {
			d.Errorf("built %d times, want 3", m.builds)
		}
		m.step(3, true, chunk{0, 1, 2, 3}, chunk{1, 2, 0, 2}, chunk{0, 0, 9, 0})
		d.equal("the lengths", d.value(m.cache.Lengths), vector(1, 5, 2))
	}
}

func cacheFaults(d device) {
	for text, chunks := range map[string][]chunk{
		"would hold 7 positions, but the cache has room for 6": {{0, 1, 0, 1}, {0, 0, 4, 3}},
		"row 2 is out of range for a cache of 2 rows":          {{0, 1, 0, 1}, {0, 2, 0, 1}},
		"two sequences of the batch continue row 1":            {{0, 1, 0, 1}, {0, 1, 0, 2}},
		"start 5 is negative, or past the positions":           {{0, 1, 0, 1}, {0, 0, 5, 1}},
		"all counts are 0": {{0, 1, 0, 0}, {0, 0, 0, 0}},
	} {
		m := newDecoder(d, 8, storage.Float32, 1e-5)
		d.check(m.cache.Reserve(2, 6))
		m.step(4, false, chunk{0, 0, 0, 4})
		keys := d.value(m.cache.Keys[1])
		d.fails(text, m.next, m.batch(3, chunks...)...)
		d.equal(text+": the keys", d.value(m.cache.Keys[1]), keys)
		d.equal(text+": the lengths", d.value(m.cache.Lengths), vector(4, 0))
	}
}

func growingCache(d device) {
	const length = 20
	m := newDecoder(d, length, storage.Float32, 1e-5)
	var wg sync.WaitGroup
	for row := range 3 {
		spawn(&wg, func() {
			for i := range length {
				d.check(m.cache.Reserve(row+1, i+1))
				m.step(1, false, chunk{row, row, i, 1})
			}
		})
	}
	wg.Wait()
}

// cacheGradients requires the same gradients of two steps, the second with padding, as of one pass.
func cacheGradients(d device) {
	m := newDecoder(d, 6, storage.Float32, 0)
	d.check(m.cache.Reserve(3, 9))
	got := d.eval(func(g *graph.Graph, in []node) []node {
		parts := ops.Split(in[0], 1, 2, 4)
		padded := ops.Concat(1, parts[1], parts[0])
		first := m.forward(parts[0], m.cache.Extend(parts[0], nil, nil, nil))
		second := m.forward(padded, m.cache.Extend(padded, nil, nil, ops.Full(g, storage.Int32, 4, 3)))
		y := ops.Concat(1, first, ops.Slice(second, 1, 0, 4))
		return append(graph.VJP(y, weights(y), in[0]), graph.VJP(m.forward(in[0], nil), weights(y), in[0])...)
	}, d.tensor(storage.Float32, m.texts))
	d.near("the gradient", got[0], got[1], 0, 1e-5*got[1].largest())
}

// rotaryLayer compares the layer's options with ops, whole and through a KVCache.
func rotaryLayer(d device) {
	rng := seeded("rotary layer")
	l := nn.NewMultiheadAttention(rng, 24, 6, nn.Causal(), nn.KeyValueHeads(2), nn.SlidingWindow(3), nn.Rotary(50), nn.NoBias())
	cache := l.NewCache(2, 9)
	got := d.eval(func(g *graph.Graph, in []node) []node {
		x, lengths := in[0], ops.Sub(ops.Arange(g, storage.Int64, 2), -4)
		qkv := ops.Split(ops.SwapAxes(ops.Reshape(ops.MatMul(x, ops.Transpose(g.Read(l.InProjWeight))), 2, 7, 10, 4), 1, 2), 1, 6, 2, 2)
		turn := func(x node) node {
			return ops.Rotary(x, ops.Arange(g, storage.Int64, 7), ops.RotaryFrequencies(g, 4, 50))
		}
		byOps := func(option ops.AttentionOption) node {
			y := ops.Attention(turn(qkv[0]), turn(qkv[1]), qkv[2], ops.Causal(), ops.GroupedHeads(), ops.SlidingWindow(3), option)
			return l.OutProj.Forward(ops.Flatten(ops.SwapAxes(y, 1, 2), 2))
		}
		parts := ops.Split(x, 1, 4, 1, 2)
		for i, x := range parts {
			parts[i] = l.ForwardWith(x, x, x, nn.Cached(cache))
		}
		return []node{l.Forward(x), ops.Concat(1, parts...), byOps(composing), l.ForwardWith(x, x, x, nn.KeyLengths(lengths)), byOps(ops.KeyLengths(lengths))}
	}, d.tensor(storage.Float32, normals(rng, 2, 7, 24)))
	d.near("the layer", got[0], got[2], 0, 1e-5)
	d.near("with a cache", got[1], got[2], 0, 1e-5)
	d.near("with lengths", got[3], got[4], 0, 1e-5)
}
