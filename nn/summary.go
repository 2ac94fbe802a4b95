package nn

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// SetFrozen freezes or thaws every parameter of a model, or of a part of one, from
// the next call on. [Params] leaves out what is frozen, so make the optimizer
// first if you mean to thaw later. Buffers are not affected.
func SetFrozen(model any, frozen bool) {
	for _, e := range entries(model) {
		if !e.buffer {
			e.Variable.SetFrozen(frozen)
		}
	}
}

// Summary returns a table of a model's variables, followed by their totals, in
// which a tied variable counts once, and by any unexported fields that hold
// variables. It is meant for people, and its format may change.
func Summary(model any) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "name\ttype\tshape\telements\trole")
	names, totals, bytes := map[*graph.Variable]string{}, map[string]int{}, 0
	for _, e := range entries(model) {
		v, role := e.Variable, "trainable"
		count := layout.Count(v.Shape())
		switch {
		case e.buffer:
			role = "buffer"
		case v.Frozen():
			role = "frozen"
		}
		if first, tied := names[v]; tied {
			role = "tied to " + first
		} else {
			names[v] = e.Name
			totals[role] += count
			for _, part := range quant.Parts(e.Name, v) {
				bytes += layout.Count(part.Shape()) * part.DataType().Size()
			}
		}
		kind := v.DataType().String()
		if q := quant.Of(v); q != nil {
			kind += " as " + formatOf(q).String()
		}
		fmt.Fprintf(table, "%s\t%v\t%v\t%d\t%s\n", e.Name, kind, v.Shape(), count, role)
	}
	table.Flush()
	fmt.Fprintf(&text, "%d trainable, %d frozen, %d in buffers; %d bytes\n", totals["trainable"], totals["frozen"], totals["buffer"], bytes)
	if fields := walk.Overlooked(model); len(fields) > 0 {
		fmt.Fprintf(&text, "unexported, so neither trained nor saved: %s\n", strings.Join(fields, ", "))
	}
	return text.String()
}
