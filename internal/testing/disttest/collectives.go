// Package disttest has the tests that every dist.Communicator must pass. All ranks run each together.
package disttest

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/storage"
)

// Must returns v, or panics. That ends the process and so the job, where t.Fatal would leave other ranks waiting.
func Must[T any](v T, err error) T {
	Check(err)
	return v
}

// Check is Must without a value.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Report is deferred to turn the panic of Must into a failure, if no other rank would be left waiting.
func Report(t *testing.T, comm dist.Communicator) {
	if comm.Size() > 1 {
		return
	}
	if r := recover(); r != nil {
		t.Errorf("%v\n%s", r, debug.Stack())
	}
}

// Refused requires an error that has each of the phrases.
func Refused(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(err.Error(), p) }) {
		t.Errorf("got the error %v, want one with %q", err, phrases)
	}
}

// Values returns the elements of a tensor of any type, on any device.
func Values(t *storage.Tensor) []float64 {
	out := Must(storage.New(storage.Float64, t.Shape()...))
	Check(storage.Copy(out, Must(t.To(graph.CPU()))))
	return Must(storage.ToSlice[float64](out))
}

// Tensor returns a tensor on the communicator's device.
func Tensor(comm dist.Communicator, dt storage.DataType, values []float64, shape ...int) *storage.Tensor {
	t := Must(storage.New(dt, shape...))
	Check(storage.Copy(t, Must(Must(storage.FromSlice(values)).Reshape(shape...))))
	return Must(t.To(comm.Device()))
}

// numbers returns those of a rank. They are so small that every type has the products of three.
func numbers(dt storage.DataType, rank, n int) []float64 {
	values := make([]float64, n)
	for i := range values {
		switch v := (i*(rank+2) + i/7 + 3*rank) % 5; dt {
		case storage.Bool:
			values[i] = float64(v % 2)
		case storage.Uint8:
			values[i] = float64(v)
		default:
			values[i] = float64(v - 2)
		}
	}
	return values
}

var folds = []func(a, b float64) float64{
	dist.Sum:     func(a, b float64) float64 { return a + b },
	dist.Product: func(a, b float64) float64 { return a * b },
	dist.Min:     func(a, b float64) float64 { return min(a, b) },
	dist.Max:     func(a, b float64) float64 { return max(a, b) },
}

func expect(t *testing.T, what string, got *storage.Tensor, want []float64, shape ...int) {
	t.Helper()
	if values := Values(got); !slices.Equal(got.Shape(), shape) || !slices.Equal(values, want) {
		t.Errorf("%s gave %v %v, want %v %v", what, got.Shape(), values[:min(len(values), 12)], shape, want[:min(len(want), 12)])
	}
}

// Collectives checks each collective for each type and op. The engine has no arithmetic for the types in lacks.
func Collectives(t *testing.T, comm dist.Communicator, lacks ...storage.DataType) {
	for dt := storage.Bool; dt <= storage.Float64; dt++ {
		widths := []int{7}
		if dt == storage.Float32 {
			widths = []int{0, 7, 50_001}
		}
		for _, width := range widths {
			moves(t, comm, dt, width)
			if !slices.Contains(lacks, dt) {
				reductions(t, comm, dt, width)
				continue
			}
			Refused(t, comm.AllReduce(Tensor(comm, dt, []float64{1}, 1), dist.Sum), "has no arithmetic for "+dt.String())
		}
	}
	views(t, comm)
	Check(comm.Barrier())
}

func moves(t *testing.T, comm dist.Communicator, dt storage.DataType, n int) {
	var all []float64
	for root := range comm.Size() {
		x := Tensor(comm, dt, numbers(dt, comm.Rank(), n), n)
		Check(comm.Broadcast(x, root))
		expect(t, fmt.Sprint("Broadcast of ", dt, " from ", root), x, numbers(dt, root, n), n)
		all = append(all, numbers(dt, root, n)...)
	}
	expect(t, fmt.Sprint("AllGather of ", dt), Must(comm.AllGather(Tensor(comm, dt, numbers(dt, comm.Rank(), n), n))), all, comm.Size(), n)
}

func combined(comm dist.Communicator, op dist.Op, dt storage.DataType, n int) []float64 {
	want := numbers(dt, 0, n)
	for rank := 1; rank < comm.Size(); rank++ {
		for i, v := range numbers(dt, rank, n) {
			want[i] = folds[op](want[i], v)
		}
	}
	return want
}

func reductions(t *testing.T, comm dist.Communicator, dt storage.DataType, width int) {
	rank, size := comm.Rank(), comm.Size()
	own := numbers(dt, rank, size*width)
	for op := dist.Sum; op <= dist.Max; op++ {
		what, want := fmt.Sprint(" of ", dt, " by ", op), combined(comm, op, dt, len(own))
		x := Tensor(comm, dt, own, size, width)
		expect(t, "ReduceScatter"+what, Must(comm.ReduceScatter(x, op)), want[rank*width:][:width], width)
		Check(comm.AllReduce(x, op))
		expect(t, "AllReduce"+what, x, want, size, width)

		x, root := Tensor(comm, dt, own, size, width), int(op)%size
		if Check(comm.Reduce(x, op, root)); rank != root {
			want = own
		}
		expect(t, "Reduce"+what, x, want, size, width)
	}
}

// views checks that a collective writes through a view, and nowhere else.
func views(t *testing.T, comm dist.Communicator) {
	own, sum := numbers(storage.Float32, comm.Rank(), 9), combined(comm, dist.Sum, storage.Float32, 9)
	for axis, changed := range [][]int{{3, 4, 5}, {1, 4, 7}} {
		whole, want := Tensor(comm, storage.Float32, own, 3, 3), slices.Clone(own)
		Check(comm.AllReduce(Must(whole.Slice(axis, 1, 2)), dist.Sum))
		for _, i := range changed {
			want[i] = sum[i]
		}
		expect(t, fmt.Sprint("AllReduce of a slice of axis ", axis), whole, want, 3, 3)
	}
	ranks := make([]float64, comm.Size())
	for i := range ranks {
		ranks[i] = float64(i)
	}
	expect(t, "AllGather of a scalar", Must(comm.AllGather(Tensor(comm, storage.Int64, ranks[comm.Rank():][:1]))), ranks, comm.Size())
}

// Misuse checks that a bad argument on the last rank is an error on all, after which they can go on.
func Misuse(t *testing.T, comm dist.Communicator) {
	good := Tensor(comm, storage.Float32, make([]float64, comm.Size()), comm.Size())
	closed := Tensor(comm, storage.Float32, []float64{1}, 1)
	Check(closed.Storage().Close())
	for _, c := range []struct {
		want string
		call func() error
	}{
		{"the tensor is nil", func() error { return comm.AllReduce(nil, dist.Sum) }},
		{"closed", func() error { return comm.AllReduce(closed, dist.Sum) }},
		{"Op(9) is none of", func() error { return comm.AllReduce(good, 9) }},
		{"the root is -1", func() error { return comm.Broadcast(good, -1) }},
		{fmt.Sprint("the ranks are 0 to ", comm.Size()-1), func() error { return comm.Reduce(good, dist.Sum, comm.Size()) }},
		{"one entry for each", func() error {
			_, err := comm.ReduceScatter(Tensor(comm, storage.Float32, []float64{1}), dist.Sum)
			return err
		}},
	} {
		if comm.Rank() == comm.Size()-1 {
			Refused(t, c.call(), c.want)
		} else {
			Refused(t, comm.AllReduce(good, dist.Sum), fmt.Sprintf("rank %d failed", comm.Size()-1), c.want)
		}
	}
	Check(comm.AllReduce(good, dist.Sum))
}
