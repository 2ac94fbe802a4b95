package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The ring that uploads pass through.
const stagingSegments, segmentBytes = 8, 2 << 20

func TestUploadsOfEverySize(t *testing.T) {
	space := mem.SpaceOf(open(t))
	var buffers []mem.Buffer
	var sent [][]byte
	for i, n := range []int{0, 1, 255, segmentBytes - 1, segmentBytes + 1, 3 * stagingSegments * segmentBytes, 7} {
		data := make([]byte, n)
		for j := range data {
			data[j] = byte(i + j + j>>8 + j>>20)
		}
		buffers, sent = append(buffers, must(space.Alloc(n))), append(sent, slices.Clone(data))
		check(space.Zero(buffers[i].Address(), n))
		check(space.Upload(buffers[i].Address(), data))
		clear(data)
	}
	for i, want := range sent {
		got := make([]byte, len(want))
		if check(space.Download(got, buffers[i].Address())); !slices.Equal(got, want) {
			t.Errorf("%d bytes came back changed", len(want))
		}
		buffers[i].Free()
	}
}

// Each call is slow, so the next batches arrive while it still reads its own from the same address.
func TestUploadsOvertakeNoCall(t *testing.T) {
	const side, calls = 512, 3 * stagingSegments * segmentBytes / (4 * 512 * 512)
	f := graph.NewFunc(open(t), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{ops.Mean(ops.Mul(ops.Broadcast(in[0], 2048, side, side), ops.Reshape(in[1], -1, 1, 1)))}
	})
	data, ones := make([]float32, side*side), filled(storage.Float32, func(int) float64 { return 1 }, 2048)
	batch := must(storage.FromSlice(data, side, side))
	var means []*storage.Tensor
	for call := range calls {
		for i := range data {
			data[i] = float32(call)
		}
		means = append(means, must(f.Call(batch, ones))[0])
	}
	for call, mean := range means {
		expectNear(t, "the mean of a batch", values(mean), []float64{float64(call)}, func(int) float64 { return 1e-4 })
	}
}

func TestStridedCopies(t *testing.T) {
	copyOn := func(dev graph.Device) []float64 {
		src := must(filled(storage.Float32, normal(1, 100), 6, 50, 70).To(dev))
		dst := must(filled(storage.Int16, normal(2, 100), 70, 9, 50).To(dev))
		check(storage.Copy(must(dst.Slice(1, 2, 8)), must(src.Transpose(2, 0, 1))))
		check(storage.Copy(must(dst.Slice(1, 0, 2)), must(must(src.Slice(0, 5, 6)).Transpose(2, 0, 1))))
		return values(dst)
	}
	expectEqual(t, "the copy", copyOn(open(t)), copyOn(graph.CPU()))
}

func TestAFullDeviceStaysUsable(t *testing.T) {
	dev := open(t)
	if _, err := mem.SpaceOf(dev).Alloc(1 << 40); err == nil || !strings.Contains(err.Error(), "no room") {
		t.Errorf("allocating a terabyte returned %v", err)
	}
	x := filled(storage.Float32, normal(1, 1), 100)
	expectEqual(t, "a copy", values(must(x.To(dev))), values(x))
}

func TestDroppedResultsReturnTheirMemory(t *testing.T) {
	const bytes = 64 << 20
	dev := open(t)
	x := must(filled(storage.Float32, normal(1, 1), bytes/4).To(dev))
	f := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{ops.Neg(in[0])} })
	check(dev.gpu.Pool.Collect())
	before := dev.gpu.Pool.Stats().Reserved
	for range 300 {
		must(f.Call(x))
	}
	if grown := dev.gpu.Pool.Stats().Reserved - before; grown > before+8*bytes {
		t.Errorf("dropped results of %d bytes each have taken %d", bytes, grown)
	}
}

func TestMoreThanFourBillionElements(t *testing.T) {
	const rows, cols = 1<<16 + 1, 1 << 16
	dev := open(t)
	room, err := mem.SpaceOf(dev).Alloc(3 * rows * cols)
	if err != nil {
		t.Skip(err)
	}
	room.Free()
	column := filled(storage.Uint8, func(i int) float64 { return float64(i % 251) }, rows, 1)
	x, total := must(storage.New(storage.Uint8, rows, cols)), 0.0
	check(storage.Copy(x, must(column.To(dev))))
	defer x.Storage().Close()
	for _, v := range values(column) {
		total += v
	}
	out := primitives(func(in []*ir.Value) []*ir.Value {
		sum := ir.Reduction{Kind: ir.Sum}
		return []*ir.Value{
			in[0].Reduce(sum, []int{0, 1}, dtype.Int64), in[0].Reduce(sum, []int{0}, dtype.Int64),
			in[0].Reduce(ir.Reduction{Kind: ir.Largest}, []int{1}, dtype.Uint8), slice(in[0], 0, rows-1, rows, -1),
		}
	}).compile(dev, like(storage.Uint8, rows, cols))(x)
	defer out[3].Storage().Close()
	expectEqual(t, "the sum", values(out[0]), []float64{total * cols})
	expectEqual(t, "the sums of columns", values(out[1]), slices.Repeat([]float64{total}, cols))
	expectEqual(t, "the maxima of rows", values(out[2]), values(column))
	flipped := values(column)
	slices.Reverse(flipped)
	expectEqual(t, "the flipped rows", values(must(out[3].Slice(1, cols-1, cols))), flipped)
}
