package codegen

import (
	"slices"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/layout"
)

const (
	tileThreads = 384
	// Two blocks that take so much shared memory fit a multiprocessor, and two that take so much do not.
	pairedBytes, loneBytes = 112 << 10, 116 << 10
)

// clusterRoom has, by the size of a cluster, the per cent of the multiprocessors that such clusters can fill. A cluster
// must fit one of the device's groups of 16 or 18, of which one may be smaller.
var clusterRoom = [...]int{1: 100, 100, 91, 91, 80, 73, 75, 85}

// tileShape has the numbers of tiles.cu.
type tileShape struct {
	vector, run, taps, steps int
	height, width, splits    int
	// lone says that there is at most one block for each multiprocessor. It must then keep others out: blocks that start
	// early crowd onto those that the kernel before has left idle.
	lone bool
}

func (t tileShape) tiles(p *schedule.Products) (n int) {
	for _, one := range p.Each {
		n += layout.CeilDiv(p.Count, t.height) * layout.CeilDiv(one.Columns, t.width)
	}
	return n
}

// cycles estimates the time of a block, from measurements on an H100.
func (t tileShape) cycles(onTensorCores bool) int {
	area, edge := t.height*t.width, t.height+t.width
	perStep := t.run * t.taps * (area + 6*edge) / 100
	if onTensorCores {
		perStep = t.run * t.taps * edge / 9
	}
	return layout.CeilDiv(t.steps, t.splits)*perStep + area/3 + min(t.splits-1, 1)*1500
}

// shapeTiles takes the quickest shape whose blocks all run at once, or else one of which a multiprocessor holds two.
// The general form has that second shape with the splits of the first, since these decide the bits.
func (g *Generator) shapeTiles(p *schedule.Products) tileShape {
	waves := tileShape{vector: 1, run: 32, taps: 1, height: 64, width: 32, splits: 1}
	heightStep, widthStep, onTensorCores := 8, 8, g.takesTensorCores(p)
	if onTensorCores {
		waves.width, heightStep, widthStep = 64, 32, 16
	}
	copiesPacks := !slices.ContainsFunc(p.Each, func(one schedule.Product) bool { return !p.HasWholePacks(one, g.Buffers) })
	if c := p.Conv; copiesPacks && (c == nil || c.In%4 == 0 && c.Taps() <= schedule.MaxTaps) {
		if waves.vector = 4; c != nil {
			waves.run, waves.taps = 8*max(4/c.Taps(), 1), c.Taps()
		}
	}
	waves.steps = layout.CeilDiv(p.Depth/g.perWord(p), waves.run*waves.taps)
	best, t := waves, waves
	t.lone = true
	for t.height = 32; t.height <= 64; t.height += heightStep {
		for t.width = 32; t.width <= 64; t.width += widthStep {
			tiles := t.tiles(p)
			for t.splits = 1; t.splits <= min(len(clusterRoom)-1, t.steps); t.splits++ {
				if g.hasRoom(tiles, t.splits) && (!best.lone || t.cycles(onTensorCores) < best.cycles(onTensorCores)) {
					best = t
				}
			}
		}
	}
	if !g.General {
		return best
	}
	waves.splits = best.splits
	waves.lone = g.hasRoom(waves.tiles(p), waves.splits)
	return waves
}

// hasRoom reports whether so many clusters can have a multiprocessor for each block.
func (g *Generator) hasRoom(clusters, splits int) bool {
	return 100*clusters*splits <= clusterRoom[splits]*g.Multiprocessors
}

// perWord returns the elements in one of the words that tiles.cu copies and counts.
func (g *Generator) perWord(p *schedule.Products) int {
	return 4 / g.Buffers[p.Input.Buffer].Type.Size()
}

func (g *Generator) takesTensorCores(p *schedule.Products) bool { return p.TF32 || g.perWord(p) > 1 }

// Tiles returns the kernel of tiles.cu. It completes the struct G, which has a convolution's geometry, if any.
func (g *Generator) Tiles(p *schedule.Products, sizes *Sizes) Kernel {
	t, sums, layers := g.shapeTiles(p), "PlainSums", 4
	if g.takesTensorCores(p) {
		sums, layers = "TensorSums", 2
	}
	down, stageBytes := layout.CeilDiv(p.Count, t.height), 4*t.run*t.taps*(t.height+t.width)
	out, stages := Kernel{Header: "tiles.cu", Threads: tileThreads, Resident: 2, Cluster: t.splits, MaxSharedBytes: loneBytes, Follows: true}, 4
	if t.lone && !g.General {
		out.Resident, stages = 1, 8
	}
	stages = min(stages, pairedBytes/stageBytes)
	needed := max(stages*stageBytes, 4*layers*t.height*(t.width|8)) + 16*stages
	if out.SharedBytes = needed; t.lone {
		out.SharedBytes = loneBytes
	}
	sizes.Printf("  using Element = %s;\n", TypeName(g.Buffers[p.Input.Buffer].Type))
	sizes.Printf("  static constexpr bool Slides = %t, AlongDepth = %t, TF32 = %t;\n", p.Conv != nil, p.Each[0].AlongDepth, p.TF32)
	sizes.Printf("  static constexpr u32 V = %d, Run = %d, Taps = %d, Height = %d, Width = %d, Stages = %d, MaxSplits = %d, SharedBytes = %d;\n",
		t.vector, t.run, t.taps, t.height, t.width, stages, len(clusterRoom)-1, needed)
	sizes.Size("u32", "Count", p.Count)
	sizes.Size("u32", "Depth", p.Depth/g.perWord(p))
	sizes.Size("u32", "Steps", t.steps)
	sizes.Divisor("Splits", t.splits)
	sizes.Divisor("Down", down)
	across := 0
	for i, one := range p.Each {
		n := strconv.Itoa(i)
		sizes.Size("u32", "First"+n, across)
		sizes.Size("u32", "Columns"+n, one.Columns)
		sizes.Size("u32", "Lead"+n, one.Lead/g.perWord(p))
		across += layout.CeilDiv(one.Columns, t.width)
		out.Params = append(out.Params, g.pointerTo(one.Weights))
	}
	declaration, value := sizes.declaration("G", nil)
	out.Declarations, out.Numbers, out.Blocks = declaration+"using T = Tiles<G, "+sums+"<G>>;\n", sizes.numbers, across*down*t.splits
	out.Params = append(out.Params, g.pointerTo(p.Input))

	var choose, finish strings.Builder
	for i := len(p.Each) - 1; i >= 0; i-- {
		n, branch := strconv.Itoa(i), "\n  "
		if i > 0 {
			branch += "if (t.across >= g.First" + n + ") "
		}
		args := out.include("product"+n, "INLINE void run(const T& t, const T::Weights& w", g.finishTile(p.Each[i]))
		write(&choose, branch, "w = {p", n, ", g.Columns", n, ", g.Lead", n, ", (t.across - g.First", n, ") * G::Width};")
		if write(&finish, branch, "product", n, "::run(t, w", args, ");"); i > 0 {
			write(&choose, " else")
			write(&finish, " else")
		}
	}
	out.Body = "const auto g = " + value + ";\n  const T t{g};\n  T::Weights w;" + choose.String() +
		"\n  t.multiply(p" + strconv.Itoa(len(p.Each)) + ", w);" + finish.String()
	return out
}

// finishTile returns the code that applies the map after a product.
func (g *Generator) finishTile(one schedule.Product) Kernel {
	accesses, t := accessesOf(one.After), tiling{vector: 1, unroll: unrolling(one.After, 2)}
	if one.Columns%4 == 0 && g.widestVector(accesses) > 1 && takesPacks(accesses, 4) {
		t.vector = 4
	}
	f := g.newFunctor(one.After.N, accesses, t)
	f.result = one.Result
	f.writeFetch(one.After)
	f.writeApply(one.After)
	out, value := f.finish("", t)
	out.Body = "t.finish(" + value + ", w);"
	return out
}
