package data

// Augmented is a Source that changes its examples at random, which is for training only.
// The part of it that [Split] holds out is plain, and so is what package train evaluates on.
type Augmented interface {
	Source
	// Plain returns the same examples, in the same order, without those changes.
	Plain() Source
}

func plain(source Source) Source {
	if augmented, ok := source.(Augmented); ok {
		return augmented.Plain()
	}
	return source
}

func (s *subset) Plain() Source { return &subset{plain(s.whole), s.indices} }
