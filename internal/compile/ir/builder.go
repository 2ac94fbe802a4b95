package ir

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/slab"
)

// Builder makes the values of one program.
type Builder struct {
	Target Target
	// Mixed says that Float32 products, convolutions and attention compute in BFloat16.
	Mixed bool
	// Sources has, for each slot, what its maker passed to Param.
	Sources []any
	// Parts are computed again by the backward Passes that follow them. Both are in the order of their ends.
	Parts, Passes []Span

	values []*Value // by ID
	// table finds values by hash, with linear probing. It is at most half full, and
	// a map would take several times its memory.
	table []entry

	asUpdates map[*Value]*Value        // as Cheaper has noted them
	plain     map[*Value]func() *Value // the other way round, for Plain
	asRows    map[*Value]*Value        // as TakeRows has noted them
	convolves bool
	restored  map[*Value]Quantized // by their Float32 values

	memory struct {
		values   slab.Of[Value]
		settings slab.Of[settings]
		args     slab.Of[*Value]
	}
}

type entry struct {
	hash   uint32
	number int32 // the value's ID plus 1, or 0 if the entry is free
}

// NewBuilder starts a program for a device.
func NewBuilder(t Target) *Builder { return &Builder{Target: t, table: make([]entry, 64)} }

// Param returns the value of a new slot.
func (b *Builder) Param(source any, t dtype.Type, shape []int) *Value {
	b.Sources = append(b.Sources, source)
	return b.add(Value{Op: Param, Type: t, Shape: shape, Slot: len(b.Sources) - 1}, nil)
}

// Call returns the result of a routine.
func (b *Builder) Call(r Routine, t dtype.Type, shape []int, args ...*Value) *Value {
	return b.add(Value{Op: Call, Type: t, Shape: shape}, &settings{Routine: r}, args...)
}

// add returns the value that is v with these settings, which may be nil, and arguments.
// It copies them only if there is no such value yet. All empty values are constants.
func (b *Builder) add(v Value, s *settings, args ...*Value) *Value {
	if v.Len() == 0 {
		v, s, args = Value{Op: Const, Type: v.Type, Shape: v.Shape}, nil, nil
	}
	old, hash, at := b.find(&v, s, args...)
	if old != nil {
		return old
	}
	made := b.memory.values.New(v)
	made.ID, made.Args, made.settings, made.builder = int32(len(b.values)), b.memory.args.Clone(args), &noSettings, b
	if s != nil {
		_, isConv := s.Routine.(Conv)
		made.settings, b.convolves = b.memory.settings.New(*s), b.convolves || isConv || convolvesBytes(s.Routine)
	}
	if made.Shape == nil {
		made.Shape = []int{}
	}
	b.values, b.table[at] = append(b.values, made), entry{hash, made.ID + 1}
	if 2*len(b.values) > len(b.table) {
		b.growTable()
	}
	return made
}

// find returns the value if there is one already, and its hash and place in the table.
func (b *Builder) find(v *Value, s *settings, args ...*Value) (_ *Value, hash, at uint32) {
	hash, mask := hashOf(v, s, args), uint32(len(b.table)-1)
	for at = hash & mask; b.table[at].number != 0; at = (at + 1) & mask {
		if e := b.table[at]; e.hash == hash && b.values[e.number-1].equals(v, s, args) {
			return b.values[e.number-1], hash, at
		}
	}
	return nil, hash, at
}

func (b *Builder) growTable() {
	table := make([]entry, 2*len(b.table))
	mask := uint32(len(table) - 1)
	for _, e := range b.table {
		if e.number == 0 {
			continue
		}
		at := e.hash & mask
		for table[at].number != 0 {
			at = (at + 1) & mask
		}
		table[at] = e
	}
	b.table = table
}

func (v *Value) equals(w *Value, s *settings, args []*Value) bool {
	return v.Op == w.Op && v.Type == w.Type && v.Slot == w.Slot && v.Bits == w.Bits && v.Fn == w.Fn &&
		slices.Equal(v.Shape, w.Shape) && slices.Equal(v.Args, args) && (s == nil || s.equal(v.settings))
}

// equal ignores the Fault and the Blame, so of two equal checks the first one reports.
func (s *settings) equal(o *settings) bool {
	return s.Layout.Equal(o.Layout) && slices.EqualFunc(s.Pieces, o.Pieces, layout.Layout.Equal) &&
		s.Reduction == o.Reduction && slices.Equal(s.Axes, o.Axes) && s.Routine == o.Routine
}

// hashOf leaves out only what few values differ in alone.
func hashOf(v *Value, s *settings, args []*Value) uint32 {
	h := hasher(v.Bits).mix(int(v.Op), int(v.Type), v.Slot).mix(v.Shape...)
	for _, a := range args {
		h = h.mix(int(a.ID))
	}
	if v.Fn != nil {
		h = h.mix(len(v.Fn.Name), int(v.Fn.Name[0]))
	}
	if s != nil {
		h = (h ^ hasher(math.Float64bits(s.Reduction.P))).mix(s.Layout.Offset).mix(s.Layout.Strides...).mix(s.Axes...)
		for _, p := range s.Pieces {
			h = h.mix(p.Offset)
		}
	}
	return uint32(h)
}

type hasher uint64

func (h hasher) mix(words ...int) hasher {
	for _, w := range words {
		h = (h + hasher(w) + 1) * 0x9e3779b97f4a7c15
		h ^= h >> 32
	}
	return h
}
