package statefile

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/nn/internal/quant"
)

// Up to this many bytes of variables are replaced by way of a second copy in memory.
const maxDoubledBytes = 4 << 20

// Update is the entries of a file that fit variables.
type Update struct {
	file      *File
	variables []*graph.Variable
	sources   [][]source  // of each variable
	staged    []*mem.View // the new value of each, or nil
	adopted   map[*graph.Variable]*quant.Weight
}

type source struct {
	name string
	tensorio.Stored
}

// Len returns the number of variables that the update sets.
func (u *Update) Len() int { return len(u.variables) }

// check refuses damaged entries, tied variables that differ in the file, and a small file whose strides make it stand for a huge model.
func (u *Update) check() error {
	for i, sources := range u.sources {
		if graphs.Notes(u.variables[i]).Optional.Load() {
			continue // it may be absent, and the parameter that it copies bounds its size
		}
		if err := u.file.spend(sources[0].Stored); err != nil {
			return err
		}
	}
	for _, sources := range u.sources {
		if err := u.file.verify(sources[0].name, sources[0].Data); err != nil {
			return err
		}
		for _, twin := range sources[1:] {
			if equal, err := tensorio.Equal(twin.name, sources[0].Stored, twin.Stored); err != nil {
				return err
			} else if !equal {
				return fmt.Errorf("%s and %s are tied, but differ in the file", sources[0].name, twin.name)
			}
		}
	}
	u.staged = make([]*mem.View, len(u.variables))
	return u.encode()
}

func (u *Update) transfer(i int, to *mem.View) tensorio.Transfer {
	return tensorio.Transfer{Name: u.sources[i][0].name, From: u.sources[i][0].Stored, To: to}
}

// stage reads the chosen values into new memory, if they are not there yet.
func (u *Update) stage(chosen func(i int) bool) error {
	var transfers []tensorio.Transfer
	for i, v := range u.variables {
		if u.staged[i] == nil && chosen(i) {
			u.staged[i] = new(mem.NewView(dtype.Type(v.DataType()), v.Shape()))
			transfers = append(transfers, u.transfer(i, u.staged[i]))
		}
	}
	return tensorio.ReadAll(transfers)
}

func all(int) bool { return true }

// Read takes all new values from the file, and changes no variable.
func (u *Update) Read() error {
	if err := u.check(); err != nil {
		return err
	}
	return u.stage(all)
}

// Commit sets all the variables at once to what Read took. It writes their host
// sides, so no fault of a device can stop it halfway.
func (u *Update) Commit() error { return graphs.Lock(u.variables, true, u.move) }

func (u *Update) move(views []*mem.View) error {
	for i, staged := range u.staged {
		if staged != nil {
			if err := mem.Move(views[i], staged); err != nil {
				return err
			}
		}
	}
	return nil
}

// Apply is Read and Commit with no second copy of the model in memory. A variable that has no
// host memory takes that of its new value. The others are overwritten where they are.
func (u *Update) Apply() error {
	if err := u.check(); err != nil {
		return err
	}
	vacant, held := make([]bool, u.Len()), 0
	err := graphs.Lock(u.variables, false, func(views []*mem.View) error {
		for i, view := range views {
			if vacant[i] = view.Block.IsVacant(); !vacant[i] {
				held += view.Block.Status().Size
			}
		}
		return nil
	})
	if err = cmp.Or(err, u.stage(func(i int) bool { return vacant[i] || held <= maxDoubledBytes })); err != nil {
		return err
	}
	err = graphs.Lock(u.variables, true, func(views []*mem.View) error {
		if err := u.overwrite(views); err != nil {
			return err
		}
		return u.move(views)
	})
	if err != nil {
		return err
	}
	return u.adopt()
}

// overwrite reads what is not staged into its variables. The file may fail or be cut short meanwhile,
// so their old values wait in a temporary file. Where there can be none, it stages them after all.
func (u *Update) overwrite(views []*mem.View) error {
	var transfers []tensorio.Transfer
	for i, view := range views {
		if u.staged[i] == nil {
			transfers = append(transfers, u.transfer(i, view))
		}
	}
	if transfers == nil {
		return nil
	}
	log, err := os.CreateTemp("", "reef-undo-")
	if err != nil {
		return u.stage(all)
	}
	if os.Remove(log.Name()) != nil { // Windows removes no open file
		defer os.Remove(log.Name())
	}
	defer log.Close()
	undo, err := record(log, transfers)
	if err != nil {
		_ = log.Truncate(0)
		return u.stage(all)
	}
	if err = tensorio.ReadAll(transfers); err != nil {
		if failure := tensorio.ReadAll(undo); failure != nil {
			return errors.Join(err, fmt.Errorf("the old values could not be put back: %w", failure))
		}
	}
	return err
}

// record writes what the transfers would overwrite, and returns those that bring it back.
func record(log *os.File, transfers []tensorio.Transfer) ([]tensorio.Transfer, error) {
	undo, w := slices.Clone(transfers), bufio.NewWriter(log)
	var offset int64
	for i, t := range transfers {
		if err := tensorio.Write(w, bridge.TensorOf(*t.To), binary.NativeEndian); err != nil {
			return nil, err
		}
		_, size := t.To.Span()
		undo[i].From = tensorio.Stored{Data: io.NewSectionReader(log, offset, int64(size)), Order: binary.NativeEndian, Type: t.To.Type, Layout: t.To.Layout}
		offset += int64(size)
	}
	return undo, w.Flush()
}
