package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	routines[ir.ScatterAdd{}.Name()] = func(k *plan.Kernel) step {
		switch k.Value.Type {
		case dtype.Float32:
			return newScatter(k, kernel.Adder32)
		case dtype.Float64:
			return newScatter(k, kernel.Adder64)
		}
		return newScatter(k, kernel.AdderInt)
	}
}

// borrow returns n elements of scratch memory, which hold what its last user left.
func borrow[T any](s *kernel.Scratch, n int) []T {
	var element T
	return kernel.Slice[T](s.Memory(n*int(unsafe.Sizeof(element))+1), n)
}

// scatter adds each sum's terms in the order of their indices, on one thread.
type scatter[A, T any] struct {
	*plan.Kernel
	adder                     *kernel.Adder[A, T]
	batch, terms, rows, width int
	perPart                   int // batch entries, or rows
}

func newScatter[A, T any](k *plan.Kernel, adder *kernel.Adder[A, T]) step {
	shape := k.Out.Layout.Shape
	s := scatter[A, T]{Kernel: k, adder: adder, batch: shape[0], terms: k.In[0].Layout.Shape[1], rows: shape[1], width: shape[2]}
	if s.width == 1 {
		s.perPart = split(s.batch, 2*(s.terms+s.rows))
		return &elementScatter[A, T]{s}
	}
	s.perPart = split(s.rows, s.width*(1+s.terms/s.rows))
	return &rowScatter[A, T]{s}
}

// start sets acc to the starting values of the result's elements from first on.
func (s *scatter[A, T]) start(f *frame, acc []A, first int, scratch *kernel.Scratch) {
	if len(s.In) > 2 && s.Value.Type == dtype.Float32 {
		scratch.Args = kernel.Args{Dst: kernel.Pointer(acc), N: len(acc), Src: [3]kernel.Operand{varying(kernel.Pointer(elements[T](f, &s.In[2])[first:]))}}
		kernel.Cast(dtype.Float64, dtype.Float32)(&scratch.Args)
	} else if clear(acc); len(s.In) > 2 {
		s.adder.Cols(acc, kernel.Pointer(elements[T](f, &s.In[2])[first:]))
	}
}

// finish rounds the sums.
func (s *scatter[A, T]) finish(out []T, acc []A, scratch *kernel.Scratch) {
	if s.Value.Type != dtype.Float32 {
		s.adder.Round(out, acc)
		return
	}
	scratch.Args = kernel.Args{Dst: kernel.Pointer(out), N: len(acc), Src: [3]kernel.Operand{varying(kernel.Pointer(acc))}}
	kernel.Cast(dtype.Float32, dtype.Float64)(&scratch.Args)
}

// addTwo takes whole vectors. A sum of two terms is rounded once, so it needs no wider accumulators.
func (s *scatter[A, T]) addTwo(out, a, b []T, scratch *kernel.Scratch) {
	scratch.Args = kernel.Args{Dst: kernel.Pointer(out), N: len(out), Src: [3]kernel.Operand{varying(kernel.Pointer(a)), varying(kernel.Pointer(b))}}
	kernel.Add[s.Value.Type](&scratch.Args)
}

// elementScatter keeps all the sums of one batch entry.
type elementScatter[A, T any] struct{ scatter[A, T] }

func (s *elementScatter[A, T]) run(f *frame) { f.parallel(s, layout.CeilDiv(s.batch, s.perPart)) }

func (s *elementScatter[A, T]) do(f *frame, part int, scratch *kernel.Scratch) {
	keys, x, out := elements[int64](f, &s.In[0]), elements[T](f, &s.In[1]), elements[T](f, &s.Out)
	acc := borrow[A](scratch, s.rows)
	for b := part * s.perPart; b < min((part+1)*s.perPart, s.batch) && !scratch.Stopped(); b++ {
		s.start(f, acc, b*s.rows, scratch)
		for first, end := range scratch.Stretches(s.terms) {
			s.adder.Scatter(acc, keys[b*s.terms:][first:end], x[b*s.terms+first:])
		}
		s.finish(out[b*s.rows:], acc, scratch)
	}
}

// rowScatter lists each row's terms first, and then sums one row at a time.
type rowScatter[A, T any] struct{ scatter[A, T] }

// lists returns each row's first term and each term's next one, counted from 1.
func (s *rowScatter[A, T]) lists(f *frame) (first, next []int) {
	both := borrow[int](&f.shared, s.rows+s.terms)
	return both[:s.rows], both[s.rows:]
}

func (s *rowScatter[A, T]) run(f *frame) {
	first, next := s.lists(f)
	clear(first)
	for keys, i := elements[int64](f, &s.In[0]), s.terms-1; i >= 0; i-- {
		next[i], first[keys[i]] = first[keys[i]], i+1
	}
	f.parallel(s, layout.CeilDiv(s.rows, s.perPart))
}

func (s *rowScatter[A, T]) do(f *frame, part int, scratch *kernel.Scratch) {
	first, next := s.lists(f)
	x, out := elements[T](f, &s.In[1]), elements[T](f, &s.Out)
	sums := borrow[A](scratch, min(s.width, tile))
	for row := part * s.perPart; row < min((part+1)*s.perPart, s.rows) && !scratch.Stopped(); row++ {
		switch to, term := out[row*s.width:][:s.width], first[row]; {
		case term == 0 && len(s.In) == 2:
			clear(to)
			continue
		case term == 0:
			copy(to, elements[T](f, &s.In[2])[row*s.width:])
			continue
		case next[term-1] == 0 && len(s.In) == 2:
			copy(to, x[(term-1)*s.width:])
			continue
		case next[term-1] == 0 && s.width%kernel.Lanes == 0:
			s.addTwo(to, elements[T](f, &s.In[2])[row*s.width:], x[(term-1)*s.width:], scratch)
			continue
		case len(s.In) == 2 && next[next[term-1]-1] == 0 && s.width%kernel.Lanes == 0:
			s.addTwo(to, x[(term-1)*s.width:], x[(next[term-1]-1)*s.width:], scratch)
			continue
		}
		for col := 0; col < s.width; col += tile {
			acc := sums[:min(tile, s.width-col)]
			s.start(f, acc, row*s.width+col, scratch)
			for term := first[row]; term != 0 && !scratch.Stopped(); term = next[term-1] {
				s.adder.Cols(acc, kernel.Pointer(x[(term-1)*s.width+col:]))
			}
			s.finish(out[row*s.width+col:], acc, scratch)
		}
	}
}
