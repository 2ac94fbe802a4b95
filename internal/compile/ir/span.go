package ir

// Span is the values that were made one after another, with IDs from First up to End.
// Two spans of a Builder are apart, or one holds the other.
type Span struct{ First, End int32 }

// Holds reports whether s has all values of o.
func (s Span) Holds(o Span) bool { return s.First <= o.First && o.End <= s.End }

// NextID returns the ID that the next new value gets.
func (b *Builder) NextID() int32 { return int32(len(b.values)) }

// Since returns the values from an ID on.
func (b *Builder) Since(first int32) []*Value { return b.values[first:] }

// EndPart marks the values from first on as ones that later backward passes compute again.
func (b *Builder) EndPart(first int32) {
	if first < b.NextID() {
		b.Parts = append(b.Parts, Span{first, b.NextID()})
	}
}

// EndPass marks the values from first on as one backward pass, which takes in those made meanwhile.
func (b *Builder) EndPass(first int32) {
	if len(b.Parts) == 0 {
		return
	}
	for len(b.Passes) > 0 && b.Passes[len(b.Passes)-1].First >= first {
		b.Passes = b.Passes[:len(b.Passes)-1]
	}
	b.Passes = append(b.Passes, Span{first, b.NextID()})
}

// Unrepeatable is a Routine that does more than compute its result, and so is never computed again.
type Unrepeatable interface {
	Routine
	Unrepeatable()
}
