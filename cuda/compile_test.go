package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/storage"
)

func loadNVRTC(t *testing.T) *driver.NVRTC {
	t.Helper()
	nvrtc, err := driver.LoadNVRTC(driver.NewestMajor)
	require(t, "REEF_REQUIRE_NVRTC", err)
	return nvrtc
}

// lowered returns the exact form of a plan for an H100.
func lowered(p *plan.Plan, l *offline) *lower.Program {
	return must(lower.Build(p, lower.Options{Multiprocessors: 132, Libraries: l}))
}

// kernelsOf returns the kernels of one form of a plan, and their siblings.
func kernelsOf(p *plan.Plan, general bool) (launched, siblings []codegen.Source) {
	return kernelsFor(0, p, general)
}

// kernelsFor is kernelsOf with the kernels that only some architectures have.
func kernelsFor(arch int, p *plan.Plan, general bool) (launched, siblings []codegen.Source) {
	add := func(to *[]codegen.Source, o lower.Options) {
		o.Arch, o.Multiprocessors, o.Libraries = arch, 132, new(offline)
		for _, s := range must(lower.Build(p, o)).All() {
			if s.Library == nil {
				*to = append(*to, s.Source)
			}
			if s.Siblings != nil {
				siblings = append(siblings, s.Siblings()...)
			}
		}
	}
	if add(&launched, lower.Options{General: general}); general {
		add(&siblings, lower.Options{General: true, Sibling: true})
	}
	return launched, siblings
}

// source has a module for each form.
type source struct{ exact, general string }

func sourceOfPlan(p *plan.Plan) source {
	exact, _ := kernelsOf(p, false)
	return source{codegen.Module(exact...), codegen.Module(slices.Concat(kernelsOf(p, true))...)}
}

func sourceOf(p primitives, in ...*ir.Value) source {
	planned, _ := p.plan(lower.Target, in...)
	return sourceOfPlan(planned)
}

// expectCompiles compiles the exact form for each architecture. The general form has no code that depends on it, and takes the last.
func (s source) expectCompiles(t *testing.T, name string, archs ...int) {
	nvrtc := loadNVRTC(t)
	run := func(form, text string, arch int) {
		t.Run(fmt.Sprintf("sm_%d/%s/%s", arch, name, form), func(t *testing.T) {
			t.Parallel()
			if image, err := newCompiler(nvrtc, arch).Compile(text); err != nil || len(image) == 0 {
				t.Errorf("got an image of %d bytes: %v", len(image), err)
			}
		})
	}
	for _, arch := range archs {
		run("exact", s.exact, arch)
	}
	run("general", s.general, archs[len(archs)-1])
}

var architectures = []int{75, 80, 89, 120, 90}

// everyExactFn has the functions that everyRoundedFn lacks, for each type that they take.
func everyExactFn(in []*ir.Value) (out []*ir.Value) {
	for _, t := range []dtype.Type{dtype.Int64, dtype.Float32, dtype.Float64} {
		x := in[0].Cast(t)
		y := x
		for _, fn := range []*ir.Fn{ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min, ir.Pow} {
			y = y.Map(fn, x)
		}
		for _, fn := range []*ir.Fn{ir.Neg, ir.Abs, ir.Sign, ir.Floor, ir.Ceil, ir.Round, ir.Asin, ir.Acos, ir.SiLUSlope, ir.GELUSlope} {
			if fn.Kernels[t] != nil {
				y = y.Map(fn)
			}
		}
		if t == dtype.Int64 {
			y = y.Map(ir.RandomWord, x, x).Map(ir.ShiftRight, x)
			y = y.Map(ir.BitsUp, x).Map(ir.BitXor, x).Map(ir.BitsDown, x).Map(ir.BitOr, y).Map(ir.BitAnd, x)
		}
		less := x.Map(ir.Less, y)
		out = append(out, less.Map(ir.And, x.Map(ir.Equal, y)).Map(ir.Or, x.Map(ir.LessEqual, y)).Map(ir.Xor, less).Map(ir.Where, x, y))
	}
	return out
}

// checkedAssignment is the plan of a variable that takes on checked values.
func checkedAssignment() *plan.Plan {
	b := ir.NewBuilder(lower.Target)
	x := b.Param(0, dtype.Int64, []int{100})
	checked := x.Require(x.Map(ir.Less, x.Like(10)), func(int64) error { return errors.New("too large") })
	return plan.Build(lower.Target, nil, []plan.Binding{{Slot: 0, Value: checked.Map(ir.Add, x)}})
}

func TestKernelsCompile(t *testing.T) {
	matrix := must(storage.New(storage.Float32, 301, 1000))
	sources := map[string]source{
		"rows":           sourceOfPlan(planOf(rowFunc("layer norm"), matrix, matrix)),
		"bundles":        sourceOfPlan(trainingPlan(1)),
		"attention":      attentionSource(storage.Float32),
		"half attention": attentionSource(storage.BFloat16),
		"copy":           {exact: `#include "copy.cu"`},
		"faults":         sourceOfPlan(checkedAssignment()),
		"windows":        sourceOf(everyWindowRoutine, like(storage.BFloat16, 3, 4, 17, 19)),
		"scatter":        sourceOf(scatterAdd, like(storage.Int64, 1, 3000), like(storage.Float32, 1, 3000, 1), like(storage.Float32, 1, 5, 1)),
		"by column":      sourceOf(byColumn, like(storage.BFloat16, 22_003, 96), like(storage.Float32, 4, 96)),
		"access":         sourceOf(everyAccess, like(storage.Float16, 301, 336)),
		"wide indices": sourceOf(func(in []*ir.Value) []*ir.Value {
			x := slice(in[0], 1, 3, 4, -1).Map(ir.Abs)
			sums := x.Reduce(ir.Reduction{Kind: ir.Sum}, []int{1}, dtype.Float32)
			return []*ir.Value{x.Map(ir.Div, sums.Reshape(sums.Len(), 1)), x.Reduce(ir.Reduction{Kind: ir.Largest}, []int{0}, dtype.Float32), x.Permute(1, 0)}
		}, like(storage.Float32, 1<<30, 8)),
		"functions": sourceOf(func(in []*ir.Value) []*ir.Value {
			return append(append(everyExactFn(in), everyRoundedFn(in)...), everyCast(in)...)
		}, like(storage.Float32, 100), like(storage.Float32, 100)),
		// Each reducer meets one of the templates, in turn.
		"reductions": sourceOf(func(in []*ir.Value) (out []*ir.Value) {
			shapes := [][]int{{-1, 8, 1}, {3, -1, 1}, {1, -1, 8}, {8, -1, 1}}
			for _, x := range in {
				for _, r := range reductionsOf(x.Type) {
					shape := must(must(storage.New(storage.Bool, x.Len())).Reshape(shapes[len(out)%len(shapes)]...)).Shape()
					out = append(out, x.Reshape(shape...).Reduce(r, []int{1}, x.Type))
				}
			}
			return out
		}, like(storage.BFloat16, 24*100_001), like(storage.Float64, 24*100_001), like(storage.Int64, 24*101)),
	}
	for name, source := range sources {
		source.expectCompiles(t, name, slices.DeleteFunc(slices.Clone(architectures), func(arch int) bool {
			return name == "half attention" && lower.AttentionTarget(driver.Properties{Arch: arch}).MaxHalfWidth == 0
		})...)
	}
}

func TestEqualKernelsAreCompiledOnce(t *testing.T) {
	for n, marker := range map[int]string{9: "void run(", 1 << 24: "__global__"} { // in one launch, and in three
		source := sourceOf(func(in []*ir.Value) []*ir.Value {
			return []*ir.Value{in[0].Map(ir.Exp), in[1].Map(ir.Exp), in[2].Map(ir.Log)}
		}, like(storage.Float32, n), like(storage.Float32, n), like(storage.Float32, n)).exact
		if kernels := strings.Count(source, marker); kernels != 2 {
			t.Errorf("the module has %d kernels, want 2:\n%s", kernels, source)
		}
	}
}

func TestAGPUNewerThanTheCompilerGetsPTX(t *testing.T) {
	image := must(newCompiler(loadNVRTC(t), 990).Compile(`extern "C" __global__ void nothing() {}`))
	if !bytes.Contains(image, []byte(".entry nothing")) {
		t.Errorf("the image is not PTX: %.100q", image)
	}
}

func TestCompileErrorsHaveTheLog(t *testing.T) {
	_, err := newCompiler(loadNVRTC(t), 80).Compile("int x = undeclared;")
	if err == nil || !strings.Contains(err.Error(), "undeclared") {
		t.Errorf("got %v", err)
	}
}

func newCompiler(nvrtc *driver.NVRTC, arch int) *exec.Compiler {
	return must(exec.NewCompiler(nvrtc, arch, kernelFiles))
}
