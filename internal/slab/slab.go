// Package slab hands out many small objects from few allocations. It suits those
// that die together, since each keeps its neighbours alive.
package slab

// Of is a source of zero values. Its own zero value is ready for use, by one goroutine at a time.
type Of[T any] struct {
	free []T
	made int
}

// Make returns a slice of n elements with no room for more.
func (s *Of[T]) Make(n int) []T {
	if len(s.free) < n {
		// Growing with the demand keeps what is left over small.
		s.free = make([]T, max(n, min(4+s.made/4, 256)))
		s.made += len(s.free)
	}
	part := s.free[:n:n]
	s.free = s.free[n:]
	return part
}

// New returns a pointer to a copy of v.
func (s *Of[T]) New(v T) *T {
	p := &s.Make(1)[0]
	*p = v
	return p
}

// Clone returns a copy of a slice, or nil if that is empty.
func (s *Of[T]) Clone(from []T) []T {
	if len(from) == 0 {
		return nil
	}
	to := s.Make(len(from))
	copy(to, from)
	return to
}
