package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

const (
	farthest = 1<<14 + 1 // of the sizes that are tried, unless the example is near it
	nearby   = 8         // sizes on each side of the example are always tried
	reach    = 128       // from the example, of the search for two others that the model takes
)

// stair is the way in which a stride or a division makes a number follow a dynamic axis: as (size+offset)/width.
type stair struct{ axis, offset, width int }

// sweep is the traces in which one axis differs from the example.
type sweep struct {
	*program
	axis, example int
	traceOf       map[int]int // for each size that was tried, or -1 if the model refuses it
	taken         []int       // in order
	unit          int         // divides their distances
	refusal       error       // the first
}

// vary traces other sizes of one axis, and returns in order all that the model takes.
func (p *program) vary(axis int) []int {
	n := p.traces[0][axis]
	s := &sweep{program: p, axis: axis, example: n, traceOf: map[int]int{n: 0}, taken: []int{n}}
	for d := 1; d <= nearby || d <= reach && len(s.taken) < 3; d++ {
		s.try(n+d, n-d)
	}
	if s.try(2*n, 1, 2, 3, n/2, 3*n, 16, 65, 256, 8*n, 1025, 4096, 64*n, farthest); len(s.taken) < 3 {
		fail("the axis %q cannot be dynamic: %w", p.axes[axis], s.refusal)
	}
	for s.approachLimits() || s.approachStairs() {
		continue
	}
	return s.taken
}

func (s *sweep) try(list ...int) {
	for _, size := range list {
		if _, isTried := s.traceOf[size]; isTried || size < 1 || size > max(farthest, 3*s.example+reach) {
			continue
		}
		sizes := slices.Clone(s.traces[0])
		sizes[s.axis] = size
		if err := s.program.try(sizes); err != nil {
			s.traceOf[size], s.refusal = -1, cmp.Or(s.refusal, fmt.Errorf("with %s: %w", s.describe(sizes), err))
			continue
		}
		at, _ := slices.BinarySearch(s.taken, size)
		s.traceOf[size], s.taken = len(s.traces)-1, slices.Insert(s.taken, at, size)
		for rest := max(size-s.example, s.example-size); rest != 0; {
			s.unit, rest = rest, s.unit%rest
		}
	}
}

// bisect tries a size between two, and reports whether there was a new one.
func (s *sweep) bisect(low, high int) bool {
	middle, before := s.example+((low+high)/2-s.example)/s.unit*s.unit, len(s.traceOf)
	if low < middle && middle < high {
		s.try(middle)
	}
	return len(s.traceOf) > before
}

// approachLimits looks further for the least and the greatest size that the model takes, and reports whether it could.
func (s *sweep) approachLimits() bool {
	tried := slices.Sorted(maps.Keys(s.traceOf))
	first, last := slices.Index(tried, s.taken[0]), slices.Index(tried, s.taken[len(s.taken)-1])
	return first > 0 && s.bisect(tried[first-1], tried[first]) || last+1 < len(tried) && s.bisect(tried[last], tried[last+1])
}

// approachStairs looks further for the two sizes nearest to the example at which each number changes. Numbers that
// agree on both sides of those have the same stairs. It reports whether it could, and else notes the stairs.
func (s *sweep) approachStairs() bool {
	order := span(1, len(s.taken)) // of the gaps below these sizes
	distance := func(i int) int { return max(s.taken[i-1]-s.example, s.example-s.taken[i]) }
	slices.SortStableFunc(order, func(i, j int) int { return distance(i) - distance(j) })
	var stairs []stair
	for number := range s.main.numbers {
		if number.isStatic() {
			continue
		}
		var changes []int
		for _, i := range order {
			if low, high := s.taken[i-1], s.taken[i]; len(changes) < 2 && number[s.traceOf[low]] != number[s.traceOf[high]] {
				if changes = append(changes, high); s.bisect(low, high) {
					return true
				}
			}
		}
		if len(changes) == 2 {
			width := slices.Max(changes) - slices.Min(changes)
			if found := (stair{s.axis, (width - changes[0]%width) % width, width}); width > 1 && !slices.Contains(stairs, found) {
				stairs = append(stairs, found)
			}
		}
	}
	s.stairs = append(s.stairs, stairs...)
	return false
}
