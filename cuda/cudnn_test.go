package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/testing/conformance"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// openWith returns a device that offers cuDNN no convolution, or all but those of which driver.MinDNNChannels warns.
func openWith(t testing.TB, cuDNN bool) *Device {
	dev := inBothForms(t, openWithoutTiles(t))
	dev.gpu.WantsDNN = func(c driver.Conv) bool {
		return cuDNN && (c.In > 1 || c.Result != driver.ConvWeight || c.Type == dtype.Compute(c.Type))
	}
	if cuDNN {
		_, err := dev.gpu.DNN()
		require(t, "REEF_REQUIRE_CUDNN", err)
	}
	return dev
}

func bothWays(t *testing.T, test func(t *testing.T, dev *Device)) {
	t.Run("own", func(t *testing.T) { test(t, openWith(t, false)) })
	t.Run("cuDNN", func(t *testing.T) { test(t, openWith(t, true)) })
}

func TestConvolutionsConform(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *Device) { conformance.RunSome(t, dev, "conv") })
}

func TestCuDNNTakesOrdinaryConvolutions(t *testing.T) {
	dnn := must(openWith(t, true).gpu.DNN())
	axis := layout.Window{In: 14, Out: 14, Size: 3, Stride: 1, Padding: 1, Dilation: 1}
	for _, dt := range []dtype.Type{dtype.Float32, dtype.Float16} {
		for _, result := range []driver.ConvPart{driver.ConvInput, driver.ConvWeight, driver.ConvOutput} {
			c := layout.Conv{Batch: 128, Groups: 1, In: 32, Out: 64, H: axis, W: axis}
			if _, err := dnn.Prepare(driver.Conv{Conv: c, Result: result, Type: dt, TF32: true, MaxWorkspace: 512 << 20}); err != nil {
				t.Errorf("%v, part %d: %v", dt, result, err)
			}
		}
	}
}

// convolutionAndProduct returns a convolution, its two gradients and a product.
func convolutionAndProduct(opts ...graph.Option) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			y, w := ops.Conv2D(in[0], in[1], ops.Padding(1)), ops.Flatten(in[1], 1)
			return slices.Concat([]*graph.Node{y}, graph.VJP(y, in[2], in[0], in[1]), []*graph.Node{ops.MatMul(ops.Transpose(w), w)})
		}, opts...)
	}
}

func convolutionInputs(seed uint64) (in []*storage.Tensor) {
	for i, shape := range [][]int{{16, 32, 14, 14}, {128, 32, 3, 3}, {16, 128, 14, 14}} {
		in = append(in, filled(storage.Float32, normal(3*seed+uint64(i), 1), shape...))
	}
	return in
}

func TestTF32OptionsReachOnlyTheirOwnWork(t *testing.T) {
	for want, opts := range map[[2]bool][]graph.Option{{}: nil, {true, false}: {graph.TF32Convolutions()}, {false, true}: {graph.TF32Products()}} {
		l := new(offline)
		lowered(planOf(convolutionAndProduct(opts...), convolutionInputs(0)...), l)
		var got []bool
		for _, c := range l.convolutions {
			got = append(got, c.TF32)
		}
		for _, g := range l.products { // those of the unfolded convolutions come first
			got = append(got, g.TF32)
		}
		if !slices.Equal(got, append(slices.Repeat(want[:1], 6), want[1])) {
			t.Errorf("with TF32 for convolutions and products %v, the libraries were asked for %v", want, got)
		}
	}
}

func relativeError(got, want []float64) float64 {
	var difference, norm float64
	for i, w := range want {
		difference, norm = math.Hypot(difference, got[i]-w), math.Hypot(norm, w)
	}
	return difference / norm
}

// The later calls replay a graph, and their tensors have new addresses.
func TestLibrariesRepeatTheirBitsAndUseTF32OnlyIfAsked(t *testing.T) {
	in := [][]*storage.Tensor{convolutionInputs(0), convolutionInputs(1)}
	want := must(convolutionAndProduct()(graph.CPU()).Call(in[0]...))
	bothWays(t, func(t *testing.T, dev *Device) {
		for _, tf32 := range []bool{false, true} {
			newFunc, low, high := convolutionAndProduct(), 0.0, 5e-6
			if tf32 {
				newFunc, high = convolutionAndProduct(graph.TF32Convolutions(), graph.TF32Products()), 1e-3
			}
			if tf32 && dev.Properties().Major >= 8 {
				low = 1e-5
			}
			first, f := must(newFunc(dev).Call(in[0]...)), newFunc(dev)
			for call := range 5 {
				for i, result := range must(f.Call(in[call%2]...)) {
					if call%2 == 0 {
						expectEqual(t, fmt.Sprint("call ", call, ", result ", i), values(result), values(first[i]))
					}
				}
			}
			var errs []float64
			for i := range want {
				errs = append(errs, relativeError(values(first[i]), values(want[i])))
			}
			if worst := slices.Max(errs); !(low <= worst && worst <= high) {
				t.Errorf("with TF32 %v, the errors are %.2g", tf32, errs)
			}
		}
	})
}

// cuDNN promises that only of some of its engines.
func TestConvolutionsKeepNaN(t *testing.T) {
	in := convolutionInputs(0)
	for i, at := range map[int]int{0: 7*14 + 7, 2: 20*14*14 + 3*14 + 3} { // away from the padding
		check(storage.Write(in[i].Storage(), func(data []float32) { data[at] = float32(math.NaN()) }))
	}
	want := must(convolutionAndProduct()(graph.CPU()).Call(in...))
	bothWays(t, func(t *testing.T, dev *Device) {
		for name, opt := range map[string]graph.Option{"float32": nil, "TF32": graph.TF32Convolutions(), "mixed": graph.MixedPrecision()} {
			for i, got := range must(convolutionAndProduct(opt)(dev).Call(in...))[:3] {
				expectNear(t, fmt.Sprint(name, ", result ", i), values(got), values(want[i]), func(int) float64 { return math.Inf(1) })
			}
		}
	})
}

func TestOnlyConvolutionsLoadCuDNN(t *testing.T) {
	dev := openOwn(t)
	dev.gpu.DNN = func() (*driver.DNN, error) {
		t.Error("a perceptron loads cuDNN")
		return nil, driver.ErrDeclined
	}
	step := newTrainer(dev, 16, 32, 10)
	must(step.Call(step.batch(dev, 1, 32)))
}

// BenchmarkConvolutions times each of the three results both ways, which is what suitsDNN rests on.
func BenchmarkConvolutions(b *testing.B) {
	devices := []*Device{openWith(b, false), openWith(b, true)}
	for _, c := range []struct{ batch, in, out, side, size, stride, groups int }{
		{128, 1, 32, 28, 3, 1, 1}, {128, 32, 64, 14, 3, 1, 1}, {32, 3, 64, 224, 7, 2, 1}, {32, 64, 64, 56, 3, 1, 1},
		{64, 256, 256, 14, 3, 1, 1}, {32, 256, 64, 56, 1, 1, 1}, {32, 96, 96, 56, 3, 1, 96},
	} {
		for precision, opts := range map[string][]graph.Option{"float32": nil, "tf32": {graph.TF32Convolutions()}, "bfloat16": nil} {
			b.Run(fmt.Sprint(c, "/", precision), func(b *testing.B) {
				dt := storage.Float32
				if precision == "bfloat16" {
					dt = storage.BFloat16
				}
				side := (c.side + c.stride - 1) / c.stride
				for way, dev := range devices {
					var in []*storage.Tensor
					for i, shape := range [][]int{{c.batch, c.in, c.side, c.side}, {c.out, c.in / c.groups, c.size, c.size}, {c.batch, c.out, side, side}} {
						in = append(in, must(storage.New(dt, shape...)))
						check(storage.Copy(in[i], must(filled(dt, normal(uint64(i), 1), shape[1:]...).To(dev))))
					}
					for part, name := range []string{"input", "weight", "output"} {
						f := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
							y := ops.Conv2D(in[0], in[1], ops.Padding(c.size/2), ops.Stride(c.stride), ops.Groups(c.groups))
							return append(graph.VJP(y, in[2], in[0], in[1]), y)[part : part+1]
						}, opts...)
						b.Run(name+"/"+[]string{"own", "cuDNN"}[way], func(b *testing.B) { timeCalls(b, dev, f, in...) })
					}
				}
			})
		}
	}
}
