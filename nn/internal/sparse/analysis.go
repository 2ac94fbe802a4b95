package sparse

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// analysis is a matrix that is zero outside the rows which some ScatterAdds name. It is
// made of those by sums, casts, products and other elementwise functions that keep a zero.
type analysis struct {
	root         *ir.Value
	count, width int

	background map[*ir.Value]*ir.Value // the results of outside
	lists      []*ir.Value             // the keys of the ScatterAdds, each once
	starts     map[*ir.Value]int       // where each of them lies among all keys
	mentions   int

	all, first *ir.Value
	restricted map[*ir.Value]*ir.Value // the results of inside
}

// analyse returns nil unless v is such a matrix.
func analyse(v *ir.Value) *analysis {
	if len(v.Shape) != 2 || v.Len() == 0 {
		return nil
	}
	a := &analysis{root: v, count: v.Shape[0], width: v.Shape[1], background: map[*ir.Value]*ir.Value{}, starts: map[*ir.Value]int{}}
	if !isZero(a.outside(v)) {
		return nil
	}
	return a
}

func isZero(v *ir.Value) bool {
	if v == nil {
		return false
	}
	number, isConst := v.Number()
	return isConst && number == 0
}

// unshaped looks through views that only reshape, and through updates that stand for sums.
func unshaped(v *ir.Value) *ir.Value {
	for v = v.Plain(); v.Op == ir.View && v.Layout.Covers(v.Args[0].Len()); {
		v = v.Args[0].Plain()
	}
	return v
}

func (a *analysis) addsRows(v *ir.Value) bool {
	return v.Routine == ir.ScatterAdd{} && slices.Equal(v.Shape, []int{1, a.count, a.width})
}

// scalar returns the one element that v repeats, or nil.
func scalar(v *ir.Value) *ir.Value {
	if v.Op == ir.Const || v.Op == ir.View && !slices.ContainsFunc(v.Layout.Strides, func(stride int) bool { return stride != 0 }) {
		return v.View(layout.Layout{})
	}
	return nil
}

// outside returns the scalar that v has in all rows that no key names, or nil if it knows of none.
func (a *analysis) outside(v *ir.Value) (s *ir.Value) {
	v = unshaped(v)
	s, known := a.background[v]
	if known {
		return s
	}
	defer func() { a.background[v] = s }()
	switch {
	case a.addsRows(v):
		s = v.Like(0)
		if len(v.Args) > 2 {
			s = a.outside(v.Args[2])
		}
		if _, listed := a.starts[v.Args[0]]; !listed {
			a.lists, a.starts[v.Args[0]] = append(a.lists, v.Args[0]), a.mentions
			a.mentions += v.Args[0].Len()
		}
		return s
	case v.Op != ir.Map && v.Op != ir.Cast:
		return scalar(v)
	}
	args := make([]*ir.Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = a.outside(arg)
	}
	// As in PyTorch, a factor that is not finite spoils only the rows that there are.
	switch {
	case v.Fn == ir.Mul && slices.ContainsFunc(args, isZero),
		v.Fn == ir.Div && isZero(args[0]) && args[1] != nil && !isZero(args[1]),
		v.Fn == ir.Where && isZero(args[1]) && isZero(args[2]):
		return v.Like(0)
	case slices.Contains(args, nil):
		return nil
	}
	return redo(v, args)
}

// redo returns the Map or Cast v for other arguments.
func redo(v *ir.Value, args []*ir.Value) *ir.Value {
	if v.Op == ir.Cast {
		return args[0].Cast(v.Type)
	}
	return args[0].Map(v.Fn, args[1:]...)
}

// keys returns the Int64 [M] rows that are named.
func (a *analysis) keys() *ir.Value {
	if a.mentions == 0 {
		return a.root.Builder().Int(dtype.Int64, 0).Broadcast([]int{0})
	}
	return join(a.lists, 1).Reshape(a.mentions)
}

// values returns the packed values of those rows.
func (a *analysis) values() *ir.Value {
	if a.mentions == 0 {
		return a.root.Like(0).Broadcast([]int{0, a.width})
	}
	a.all = a.keys()
	a.first, a.restricted = ir.FirstOfEach(a.all, a.count), map[*ir.Value]*ir.Value{}
	return a.inside(a.root)
}

// inside returns the [M,W] that has the rows of v at their first mentions. If v has a value outside, it has that at the others.
func (a *analysis) inside(v *ir.Value) (rows *ir.Value) {
	v = unshaped(v)
	if rows = a.restricted[v]; rows != nil {
		return rows
	}
	defer func() { a.restricted[v] = rows }()
	switch {
	case a.background[v] == nil:
		return take(v.Reshape(a.count, a.width), a.all)
	case scalar(v) != nil:
		return scalar(v).Broadcast([]int{a.mentions, a.width})
	case a.addsRows(v) || v.Fn == ir.Add && dtype.IsFloat(v.Type):
		return a.sum(v)
	}
	args := make([]*ir.Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = a.inside(arg)
	}
	return redo(v, args)
}

// sum is inside for a sum. All its ScatterAdds become one, or else the cost would be quadratic in their number.
func (a *analysis) sum(root *ir.Value) *ir.Value {
	var keys, terms, others []*ir.Value
	seen := map[*ir.Value]bool{}
	var add func(v *ir.Value)
	add = func(v *ir.Value) {
		v = unshaped(v)
		isNew := !seen[v]
		switch seen[v] = true; {
		case isNew && a.addsRows(v):
			if len(v.Args) > 2 {
				add(v.Args[2])
			}
			keys = append(keys, a.first.View(layout.Contiguous(a.first.Shape).Slice(0, a.starts[v.Args[0]], v.Args[0].Len(), 1)))
			terms = append(terms, v.Args[1].Cast(root.Type))
		case isNew && (v.Fn == ir.Add || v.Op == ir.Cast && dtype.IsFloat(v.Args[0].Type)):
			for _, arg := range v.Args {
				add(arg)
			}
		default:
			others = append(others, a.inside(v).Cast(root.Type))
		}
	}
	if add(root); keys != nil {
		others = append(others, scatter(a.mentions, join(keys, 1), join(terms, a.width)))
	}
	total := others[0]
	for _, other := range others[1:] {
		total = total.Map(ir.Add, other)
	}
	return total
}

// join returns the matrix that has the rows of each part in turn.
func join(parts []*ir.Value, width int) *ir.Value {
	flat, places, end := make([]*ir.Value, len(parts)), make([]layout.Layout, len(parts)), 0
	for i, part := range parts {
		flat[i], places[i] = part.Reshape(part.Len()), layout.Contiguous([]int{part.Len()})
		places[i].Offset, end = end, end+part.Len()
	}
	return parts[0].Builder().Assemble([]int{end}, flat, places).Reshape(end/width, width)
}

// scatter adds rows [M,W] to zeros [count,W].
func scatter(count int, keys, rows *ir.Value) *ir.Value {
	m, width := keys.Len(), rows.Shape[1]
	if m == 0 {
		return rows.Like(0).Broadcast([]int{count, width})
	}
	return rows.Builder().Call(ir.ScatterAdd{}, rows.Type, []int{1, count, width}, keys.Reshape(1, m), rows.Reshape(1, m, width)).Reshape(count, width)
}

// take returns the rows of a matrix at keys [M]. It does not copy a view first.
func take(table, keys *ir.Value) *ir.Value {
	b, m, width, l := table.Builder(), keys.Len(), table.Shape[1], layout.Contiguous(table.Shape)
	if table.Op == ir.View {
		table, l = table.Args[0], table.Layout
	}
	if b.Target.TakesRows && width >= 4 && table.Op != ir.Const && l.Covers(table.Len()) {
		return b.Call(ir.TakeRows{}, table.Type, []int{1, m, width}, table.Reshape(1, l.Shape[0], width), keys).Reshape(m, width)
	}
	firstRow := layout.Layout{Shape: []int{m, width}, Strides: []int{0, l.Strides[1]}, Offset: l.Offset}
	return table.Take(firstRow, keys.Reshape(m, 1).Map(ir.Mul, b.Int(dtype.Int64, int64(l.Strides[0]))))
}
