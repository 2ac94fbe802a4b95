package statefile

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/storage"
)

// stored returns the variables with codes and scales in place of the quantised ones. If there is a file to follow, those
// that it has in floats stay, and float ones that it has quantised get new weights, which are returned too.
func (vs *Variables) stored(file *File) (*Variables, map[*graph.Variable]*quant.Weight, error) {
	out, adopted := new(Variables), map[*graph.Variable]*quant.Weight{}
	for _, v := range vs.list {
		w, slots := quant.Of(v), vs.slots[v]
		if i := slices.IndexFunc(slots, func(s Slot) bool { return file != nil && file.Has(s.Name) }); i >= 0 {
			dt, rounds := storage.DataType(file.tensors[slots[i].Name].Type), file.Has(quant.ScalesName(slots[i].Name, true))
			if dt.IsFloat() {
				w = nil
			} else if w == nil && quant.Fits(v, dt) && file.Has(quant.ScalesName(slots[i].Name, rounds)) {
				w = quant.New(v, dt, rounds)
				adopted[v] = w
			}
		}
		for _, slot := range slots {
			part := v
			if w != nil {
				scales := slot
				part, scales.Name = w.Codes, quant.ScalesName(slot.Name, w.RoundsInput)
				if err := out.Place(scales, w.Scales); err != nil {
					return nil, nil, err
				}
			}
			if err := out.Place(slot, part); err != nil {
				return nil, nil, err
			}
		}
	}
	return out, adopted, nil
}

// encode stages codes and scales for the quantised variables that the file has in floats.
func (u *Update) encode() error {
	for i, v := range u.variables {
		w, from := quant.Of(v), u.sources[i][0]
		if w == nil {
			continue
		}
		parts, err := quant.Encode(w, func(to *mem.View, first int) error {
			rows := from.Stored
			rows.Layout = rows.Layout.Slice(0, first, to.Layout.Shape[0], 1)
			return tensorio.ReadAll([]tensorio.Transfer{{Name: from.name, From: rows, To: to}})
		})
		if err != nil {
			return fmt.Errorf("%s: %w", from.name, err)
		}
		u.variables[i], u.staged[i] = w.Codes, parts[0]
		u.variables, u.staged = append(u.variables, w.Scales), append(u.staged, parts[1])
	}
	return nil
}

// adopt quantises the variables whose new weights were set whole.
func (u *Update) adopt() error {
	for v, w := range u.adopted {
		if slices.Contains(u.variables, w.Codes) && slices.Contains(u.variables, w.Scales) {
			if err := quant.Adopt(v, w); err != nil {
				return err
			}
		}
	}
	return nil
}
