// Package checkpoint saves all the state of a training run in one file, so that a
// run that is stopped and resumed ends with the same bits as one that was not.
//
// The state is a struct of the caller's, walked and named as nn.Params walks a
// model. These parts are saved, at any depth:
//
//   - a *graph.Variable, also if it is frozen or a buffer;
//   - the variables of a value with the method State() nn.Parameters, such as an optimizer;
//   - a value that is an encoding.BinaryMarshaler and BinaryUnmarshaler, such as a
//     graph.RNG, a rand.PCG or a data loader.
//
// A field of the state itself may instead be plain data, such as a count of steps:
// a bool, a number, a string, a slice of numbers, or a struct with exported fields
// of those and of marshalers, such as a time.Time. So that nothing is lost unnoticed,
// it is an error if a field of the state holds neither, unless it is a nil pointer,
// a func or tagged `nn:"-"`. The fields of a struct that the state embeds count as its
// own. Any other struct that holds variables is a model, whose plain fields are
// settings and are not saved. A layer or variable in an unexported field is an error
// too, unless it has that tag or belongs to one of the parts above.
//
// A checkpoint is a safetensors file with a format version and checksums. It
// opens in every later version of Reef.
package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/storage"
)

const (
	versionKey = "reef.checkpoint"
	version    = 1
)

// Save writes state to path. If it fails or the process dies, a file that was at
// path is intact. Call it between steps, so that the parts agree with each other.
func Save(path string, state any) error {
	if err := save(path, state); err != nil {
		return fmt.Errorf("checkpoint.Save %s: %w", path, err)
	}
	return nil
}

// Load restores state, which must be built as the saved one was, from path. It
// sets all parts or none; to undo a failure it hands each BinaryUnmarshaler what
// that had marshalled before.
//
// The error wraps fs.ErrNotExist if there is no file, and an *nn.MismatchError if
// names, shapes or types differ. Unlike nn.Load, it converts no floats.
// A file whose tensors do not match their checksums is refused.
func Load(path string, state any) error {
	if err := load(path, state); err != nil {
		return fmt.Errorf("checkpoint.Load %s: %w", path, err)
	}
	return nil
}

func save(path string, state any) error {
	p, err := findParts(state)
	if err != nil {
		return err
	}
	tensors, err := p.encode()
	if err != nil {
		return err
	}
	return p.variables.SaveCheckpoint(path, tensors, map[string]string{versionKey: strconv.Itoa(version)})
}

func load(path string, state any) error {
	p, err := findParts(state)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(p.values, func(v value) bool { return !v.settable }); i >= 0 {
		return fmt.Errorf("cannot set %s, which was passed by value; hold it, or the state, by a pointer", p.values[i].name)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	file, err := statefile.NewReader(f)
	if err != nil {
		return err
	}
	if err := checkVersion(file.Metadata()); err != nil {
		return err
	}

	names := file.Names()
	update, mismatch := p.variables.Match(file, slices.DeleteFunc(slices.Clone(names), p.hasValue), false)
	for _, v := range p.values {
		switch dt, shape, err := file.Describe(v.name); {
		case !slices.Contains(names, v.name):
			mismatch.Missing = append(mismatch.Missing, v.name)
		case err != nil:
			mismatch.Reject(v.name, "%v", err)
		case dt != v.dataType || len(shape) != v.rank:
			mismatch.Reject(v.name, "the file has %v%v, the state needs %v of rank %d", dt, shape, v.dataType, v.rank)
		}
	}
	if mismatch.Len() > 0 {
		return (*nn.MismatchError)(&mismatch)
	}
	tensors := map[string]*storage.Tensor{}
	for _, v := range p.values {
		if tensors[v.name], err = file.Tensor(v.name); err != nil {
			return err
		}
	}
	if err := update.Read(); err != nil {
		return err
	}
	return p.commit(tensors, update)
}

// commit sets the values, which may refuse, and then the variables, which cannot.
func (p *parts) commit(tensors map[string]*storage.Tensor, update *statefile.Update) error {
	before, err := p.encode()
	if err != nil {
		return err
	}
	for i, v := range p.values {
		if err := v.decode(tensors[v.name]); err != nil {
			err = fmt.Errorf("restoring the part %s: %w", v.name, err)
			for _, v := range slices.Backward(p.values[:i+1]) {
				if undo := v.decode(before[v.name]); undo != nil {
					err = errors.Join(err, fmt.Errorf("%s could not be put back: %w", v.name, undo))
				}
			}
			return err
		}
	}
	return update.Commit()
}

func checkVersion(metadata map[string]string) error {
	text, ok := metadata[versionKey]
	if !ok {
		return errors.New("the file is not a checkpoint; nn.Load reads plain weights")
	}
	switch n, err := strconv.Atoi(text); {
	case err != nil || n < 1:
		return fmt.Errorf("%q is not a format version", text)
	case n > version:
		return fmt.Errorf("the file has format version %d, and this program reads up to version %d; build it with a newer Reef", n, version)
	}
	return nil
}
