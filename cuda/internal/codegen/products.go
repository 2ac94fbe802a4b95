package codegen

import (
	"strconv"
	"strings"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// maxPrefetched is the most weights of a launch that it asks for early. With many more, that costs more than it hides.
const maxPrefetched = 1 << 23

// productTiling has the numbers of products.cu.
type productTiling struct {
	width, lanes, ahead int
	isInt4              bool // whether it is for products_int4.cu
}

func (t productTiling) tiles(columns int) int {
	return layout.CeilDiv(columns, t.width*blockThreads/t.lanes)
}

// tileProduct shares out the sums until the device is busy with so many columns. It looks at the
// chunk and not at the count of rows, so that a few kernels serve all counts.
func (g *Generator) tileProduct(p *schedule.Products, one schedule.Product, columns int) productTiling {
	weights := g.Buffers[one.Weights.Buffer].Type
	patches, mostLanes, busy := p.Depth*weights.Size()/16, blockThreads, g.Multiprocessors
	if weights == dtype.Uint8 {
		if patches /= 2; g.HasTensorCores && g.Buffers[p.Input.Buffer].Type.Size() == 2 {
			const columns, groups, mostAhead = 16, 32, 2 // of a block, at a time
			return productTiling{width: columns, lanes: blockThreads, ahead: min(layout.CeilDiv(patches, groups), mostAhead), isInt4: true}
		}
	}
	if !one.AlongDepth {
		mostLanes /= 4 // so that a block reads whole sectors
	}
	if p.Chunk == schedule.MaxChunk {
		busy /= 4
	}
	t := productTiling{width: 4, lanes: min(max(layout.CeilPow2(patches), warp/2), warp), ahead: 1}
	for t.tiles(columns) < 2*busy && t.lanes < min(patches, mostLanes) {
		t.lanes *= 2
	}
	for t.tiles(columns) < busy && t.width > 1 && one.AlongDepth {
		t.width /= 2
	}
	if one.AlongDepth && p.Chunk < schedule.MaxChunk {
		t.ahead = min(8/t.width, layout.CeilDiv(patches, t.lanes))
	}
	// Codes take much arithmetic, so a last wave of long blocks would leave much of the device idle.
	if lanes := 4 * warp; weights.Size() == 1 && p.Chunk < schedule.MaxChunk && patches >= lanes && t.tiles(columns) < 8*busy {
		t.lanes, t.ahead = max(t.lanes, lanes), 1
	}
	return t
}

// Products returns the kernel of products.cu. Its blocks take each chunk of rows in turn, for each tile of each product.
func (g *Generator) Products(p *schedule.Products) Kernel {
	columns, chunks, element := 0, layout.CeilDiv(p.Count, p.Chunk), g.Buffers[p.Input.Buffer].Type
	for _, one := range p.Each {
		columns += one.Columns
	}
	grid, parts, tiles := g.Sizes("u32"), make([]Kernel, len(p.Each)), 0
	header := "products.cu"
	grid.Divisor("Chunks", chunks)
	grid.Size("u64", "ChunkLen", p.Chunk*p.Depth)
	for i, one := range p.Each {
		grid.Size("u32", "First"+strconv.Itoa(i), tiles)
		t := g.tileProduct(p, one, columns)
		if parts[i] = g.writeProduct(p, one, t); t.isInt4 {
			header = "products_int4.cu"
		}
		tiles += parts[i].Blocks
	}
	out := Kernel{Header: header, Numbers: grid.numbers, Blocks: tiles * chunks, Threads: blockThreads, Follows: true}
	declaration, value := grid.declaration("G", nil)
	out.Declarations = declaration + "using T = " + TypeName(element) + ";\n"

	input := ""
	if p.Before == nil {
		input = "const T* x = p0 + chunk * g.ChunkLen;"
		out.Params = []Param{g.pointerTo(p.Input)}
	} else {
		args := out.include("before", "INLINE void run(u32 block, bool writes, T* kept", g.keptRows(p))
		input = "__shared__ __align__(16) T x[" + strconv.Itoa(p.Chunk*p.Depth) + "];\n  before::run(chunk, tile == 0, x" + args + ");\n  __syncthreads();"
	}
	var early, late strings.Builder
	for i := len(parts) - 1; i >= 0; i-- {
		name, first := "product"+strconv.Itoa(i), "g.First"+strconv.Itoa(i)
		args := out.include(name, "template <bool Early> INLINE void run(u32 tile, u32 chunk, const T* x", parts[i])
		if columns*p.Depth <= maxPrefetched {
			write(&early, "if (tile >= ", first, ") ", name, "::run<true>(tile - ", first, ", chunk, nullptr", args, ");\n  else ")
		}
		write(&late, "if (tile >= ", first, ") ", name, "::run<false>(tile - ", first, ", chunk, x", args, ");\n  else ")
	}
	out.Body = "const auto g = " + value + ";\n  const u32 tile = block / g.Chunks, chunk = block % g.Chunks;\n  " +
		early.String() + "{}\n  follow();\n  " + input + "\n  " + late.String() + "{}"
	return out
}

// writeProduct returns a kernel whose Blocks are its tiles.
func (g *Generator) writeProduct(p *schedule.Products, one schedule.Product, t productTiling) Kernel {
	own := tiling{vector: 1, unroll: 1, threads: blockThreads, tiles: t.tiles(one.Columns)}
	f := g.newFunctor(one.After.N, accessesOf(one.After), own)
	f.result = one.Result
	f.Size("u32", "Count", p.Count)
	f.Size("u32", "Columns", one.Columns)
	f.Size("u32", "Depth", p.Depth)
	f.Size("u32", "Lead", one.Lead)
	f.write("  static constexpr bool AlongDepth = ", strconv.FormatBool(one.AlongDepth), ";\n")
	f.Fixed("int", "Height", p.Chunk)
	f.Fixed("int", "Width", t.width)
	f.Fixed("int", "Lanes", t.lanes)
	f.Fixed("int", "Ahead", t.ahead)
	f.writeFetch(one.After)
	f.writeApply(one.After)
	weights := g.pointerTo(one.Weights)
	w, scales := f.member(weights), f.pointer(one.Scales)
	out, value := f.finish("", own)
	kind := "FewRows<K, " + weights.Type + ">"
	if t.isInt4 {
		kind = "Int4Rows<K>"
	}
	out.Body = "using P = " + kind + ";\n  if constexpr (Early) P::prefetch(" + value + ", tile, " + w + ");\n" +
		"  else P::run(" + value + ", tile, chunk, x, " + w + ", " + scales + ");"
	return out
}

// include makes a function of a part's code, in a namespace of its own. head is its declaration
// up to the part's parameters, which become k's too. It returns these as arguments, each after a comma.
func (k *Kernel) include(namespace, head string, part Kernel) string {
	var args strings.Builder
	for i := range part.Params {
		write(&args, ", p", strconv.Itoa(len(k.Params)+i))
	}
	for i := range part.Numbers {
		write(&args, ", n", strconv.Itoa(len(k.Numbers)+i))
	}
	if signature := part.signature(); signature != "" {
		head += ", " + signature
	}
	k.Params, k.Numbers = append(k.Params, part.Params...), append(k.Numbers, part.Numbers...)
	k.Declarations += "namespace " + namespace + " {\n" + part.Declarations + head + ") {\n  " + part.Body + "\n}\n}\n"
	return args.String()
}
