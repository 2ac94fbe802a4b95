package ir

// means returns v. If that is an Update, it notes that plain gives the same to rounding, as a sum that shows its terms.
func (v *Value) means(plain func() *Value) *Value {
	if b := v.builder; v.Op == Update {
		if b.plain == nil {
			b.plain = map[*Value]func() *Value{}
		}
		b.plain[v] = plain
	}
	return v
}

// Plain returns the Add or the ScatterAdd that an Update was made in place of, or else v.
func (v *Value) Plain() *Value {
	if plain := v.builder.plain[v]; plain != nil {
		return plain()
	}
	return v
}
