package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	table("ordering", orderingCases)
	suites["long sorts"] = longSorts
	suites["sorting extreme integers"] = extremeIntegerSort
	suites["long scans"] = longScans
	suites["long scatters"] = longScatters
	suites["accuracy of scans and scatters"] = runningAccuracy
}

func orderingCases() (cases []opCase) {
	for _, c := range []struct {
		x       input
		axis, k int
	}{
		{floats(3, 4, 5), 0, 2}, {floats(3, 4, 5), 1, 4}, {floats(3, 4, 5), -1, 1}, {floats(131), 0, 7}, {floats(3, 1), 1, 1}, {floats(2, 3), 1, 0},
		{floats(3, 0), 0, 2}, {floats(3, 0), 1, 0}, {ints(-3, 3, 2, 61), 1, 30}, {masks(9, 2), 0, 3},
	} {
		cases = append(cases, unary(fmt.Sprintf("a.cumsum(%d)", c.axis), func(a node) node { return ops.CumSum(a, c.axis) }, c.x))
		for result := range 2 {
			pick := func(values, indices node) node { return []node{values, indices}[result] }
			sorted := fmt.Sprintf("a.sort(dim=%d, stable=True, descending=%%s)[%d]", c.axis, result)
			cases = append(cases,
				unary(fmt.Sprintf(sorted, "False"), func(a node) node { return pick(ops.Sort(a, c.axis)) }, c.x),
				unary(fmt.Sprintf(sorted, "True"), func(a node) node { return pick(ops.Sort(a, c.axis, ops.Descending())) }, c.x),
				unary(fmt.Sprintf(sorted+".narrow(%d, 0, %d)", "True", c.axis, c.k), func(a node) node { return pick(ops.TopK(a, c.k, c.axis)) }, c.x))
		}
	}
	return cases
}

func generated(f func(i int) float64, shape ...int) array {
	a := array{shape, make([]float64, layout.Count(shape))}
	for i := range a.data {
		a.data[i] = f(i)
	}
	return a
}

// stableOrder returns the first k indices of each row's order.
func stableOrder(a array, k, direction int) array {
	order := array{shape: []int{a.shape[0], k}}
	for row := range slices.Chunk(a.data, a.shape[1]) {
		indices := layout.AllAxes(len(row))
		// Negated, NaN is the largest for Compare.
		slices.SortFunc(indices, func(i, j int) int { return cmp.Or(direction*cmp.Compare(-row[j], -row[i]), i-j) })
		for _, i := range indices[:k] {
			order.data = append(order.data, float64(i))
		}
	}
	return order
}

func longSorts(d device) {
	odd := []float64{math.NaN(), -math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 1e-45, -1e-45, 5e-324, 1, 1}
	for _, c := range []struct {
		dt         storage.DataType
		rows, n, k int
	}{
		{storage.Float32, 1, 140_001, 50}, {storage.Float32, 3001, 7, 2}, {storage.Float32, 3, 2048, 1}, {storage.Float64, 1, 33_001, 20_000},
		{storage.Float64, 37, 300, 32}, {storage.Float16, 2, 4099, 17}, {storage.BFloat16, 2, 6145, 2049}, {storage.Int32, 3, 4097, 100},
	} {
		d.run(fmt.Sprint(c), func(d device) {
			rng := seeded("sorts")
			x := d.tensor(c.dt, generated(func(i int) float64 {
				switch rng.IntN(1000) / 2 {
				case 0, 1, 2:
					return odd[rng.IntN(len(odd))]
				case 3:
					return float64(i) // keeps displacing the largest so far
				}
				return rng.NormFloat64() * 100
			}, c.rows, c.n))
			got := d.eval(func(_ *graph.Graph, in []node) []node {
				values, up := ops.Sort(in[0], 1)
				_, down := ops.Sort(in[0], 1, ops.Descending())
				_, top := ops.TopK(in[0], c.k, 1)
				return []node{values, up, down, top}
			}, x)
			a := d.array(x)
			up, down := stableOrder(a, c.n, 1), stableOrder(a, c.n, -1)
			d.equal("the values", got[0], generated(func(i int) float64 { return a.data[i/c.n*c.n+int(up.data[i])] }, c.rows, c.n))
			d.equal("the ascending order", got[1], up)
			d.equal("the descending order", got[2], down)
			d.equal("the top", got[3], generated(func(i int) float64 { return down.data[i/c.k*c.n+i%c.k] }, c.rows, c.k))
		})
	}
}

func extremeIntegerSort(d device) {
	x, err := storage.FromSlice([]int64{math.MaxInt64, 1<<53 + 1, math.MinInt64, 1 << 53, math.MaxInt64 - 1, math.MinInt64, math.MaxInt64})
	d.check(err)
	got := d.eval(func(_ *graph.Graph, in []node) []node {
		_, up := ops.Sort(in[0], 0)
		_, down := ops.Sort(in[0], 0, ops.Descending())
		return []node{up, down}
	}, x)
	d.equal("ascending", got[0], vector(2, 5, 3, 1, 4, 0, 6))
	d.equal("descending", got[1], vector(0, 6, 4, 1, 3, 2, 5))
}

var summedTypes = []storage.DataType{storage.Float32, storage.Float64, storage.Int64}

// longScans sums small integers, so every element must be exact.
func longScans(d device) {
	for _, shape := range [][]int{{1, 1_100_001, 1}, {3, 1025, 1}, {2100, 33, 1}, {2, 17_001, 3}, {2, 4200, 9}, {1, 3, 70_001}} {
		d.run(fmt.Sprint(shape), func(d device) {
			rng := seeded("scans")
			x := generated(func(int) float64 { return float64(rng.IntN(9) - 3) }, shape...)
			want := array{shape, slices.Clone(x.data)}
			for i := range want.data {
				if i/shape[2]%shape[1] > 0 {
					want.data[i] += want.data[i-shape[2]]
				}
			}
			got := d.eval(func(_ *graph.Graph, in []node) (out []node) {
				for _, dt := range summedTypes {
					out = append(out, ops.CumSum(ops.Cast(in[0], dt), 1))
				}
				return out
			}, d.tensor(storage.Float32, x))
			for i, dt := range summedTypes {
				d.equal(dt.String(), got[i], want)
			}
		})
	}
}

// longScatters sends half of the terms to one place and few to most, as text does with tokens.
func longScatters(d device) {
	for _, c := range []struct{ batch, terms, rows, width int }{
		{1, 16384, 256, 12}, {1, 3000, 50_000, 3}, {1, 70, 5, 1030}, {1, 100_001, 10, 1}, {5, 2500, 300, 1}, {700, 9, 40, 1},
	} {
		d.run(fmt.Sprint(c), func(d device) {
			rng := seeded("scatters")
			small := func(int) float64 { return float64(rng.IntN(9) - 3) }
			keys := generated(func(int) float64 { return float64([]int{c.rows / 2, rng.IntN(c.rows)}[rng.IntN(2)]) }, c.batch, c.terms)
			start, src := generated(small, c.batch, c.rows, c.width), generated(small, c.batch, c.terms, c.width)
			want := array{start.shape, slices.Clone(start.data)}
			for i, v := range src.data {
				term := i / c.width
				want.data[(term/c.terms*c.rows+int(keys.data[term]))*c.width+i%c.width] += v
			}
			got := d.eval(func(_ *graph.Graph, in []node) (out []node) {
				for _, dt := range summedTypes {
					if x, src := ops.Cast(in[0], dt), ops.Cast(in[2], dt); c.batch == 1 {
						out = append(out, ops.IndexAdd(x, 1, ops.Reshape(in[1], -1), src))
					} else {
						out = append(out, ops.ScatterAdd(x, 1, ops.Unsqueeze(in[1], 2), src))
					}
				}
				return out
			}, d.tensor(storage.Float32, start), d.tensor(storage.Int32, keys), d.tensor(storage.Float32, src))
			for i, dt := range summedTypes {
				d.equal(dt.String(), got[i], want)
			}
		})
	}
}

func runningAccuracy(d device) {
	// The running sums of a vector as a row and as a column, and its total by both kinds of scatter.
	sums := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		x, n := in[0], in[0].Shape()[0]
		pairs, zeros := ops.Stack(1, x, x), ops.Zeros(g, storage.Int32, n)
		return []node{
			ops.CumSum(x, 0), ops.Reshape(ops.Slice(ops.CumSum(pairs, 0), 1, 1, 2), n),
			ops.ScatterAdd(ops.Slice(x, 0, 0, 1), 0, ops.Slice(zeros, 0, 1, n), ops.Slice(x, 0, 1, n)),
			ops.Reshape(ops.Slice(ops.IndexAdd(ops.Zeros(g, x.DataType(), 1, 2), 0, zeros, pairs), 1, 1, 2), 1),
		}
	})
	check := func(what string, dt storage.DataType, x, want array) {
		for i, got := range d.call(sums, d.tensor(dt, x)) {
			tail := vector(want.data[len(want.data)-len(got.data):]...)
			d.near(fmt.Sprint(dt, " ", what, ", result ", i), got, d.rounded(dt, tail), 2*epsilon[dt], 0)
		}
	}
	const n = 200_000
	for _, dt := range floatTypes {
		term := d.rounded(dt, vector(0.1)).data[0]
		check("tenths", dt, vector(slices.Repeat([]float64{term}, n)...), generated(func(i int) float64 { return term * float64(i+1) }, n))

		huge := map[storage.DataType]float64{storage.Float64: 0x1p1023, storage.Float16: 0x1p15, storage.Float32: 0x1p127, storage.BFloat16: 0x1p127}[dt]
		inf, nan := math.Inf(1), math.NaN()
		check("overflow on the way", dt, vector(huge, huge, huge, -huge, -huge), vector(huge, inf, inf, inf, huge))
		check("infinity", dt, vector(1, 2, inf, 1, 1), vector(1, 3, inf, inf, inf))
		check("opposite infinities", dt, vector(1, -inf, 1, inf, 1), vector(1, -inf, -inf, nan, nan))
	}
}
