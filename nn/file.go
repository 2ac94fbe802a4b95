package nn

import (
	"encoding"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// FileOption configures [Save] or [Load].
type FileOption func(*fileOptions)

type fileOptions struct {
	skip   []string
	prefix string
	report *MismatchError // not nil for a partial load
	files  fs.FS
}

// Skip leaves out the named parts of the model, and what the file has under their
// names: "head" covers head.weight and head.bias, but not header.weight. A name
// that covers nothing is an error. A tied variable counts until all its names are skipped.
func Skip(names ...string) FileOption {
	return func(o *fileOptions) { o.skip = append(o.skip, names...) }
}

// Prefix says that the model is one named part of the file, such as "encoder" of a
// larger model or "model" of a checkpoint. Load ignores the file's other entries.
// The names given to [Skip] do not include the prefix.
func Prefix(name string) FileOption {
	return func(o *fileOptions) { o.prefix = strings.TrimSuffix(name, ".") }
}

// Partial makes Load set the variables that fit the file, and list the rest in
// report, which may be nil. It is still an error if none fits.
func Partial(report *MismatchError) FileOption {
	return func(o *fileOptions) {
		if o.report = report; report == nil {
			o.report = new(MismatchError)
		}
	}
}

// FromFS makes Load open its path in files, such as an embed.FS. The file must be an io.ReaderAt.
func FromFS(files fs.FS) FileOption { return func(o *fileOptions) { o.files = files } }

// MismatchError lists all the ways in which a file does not fit a model, by the names in the file.
type MismatchError struct {
	Missing    []string          // in the model but not in the file
	Unexpected []string          // in the file but not in the model
	Misshapen  map[string]string // how the shape or the type differs
}

func (e *MismatchError) Error() string {
	var lines []string
	if len(e.Missing) > 0 {
		lines = append(lines, "missing from the file: "+strings.Join(e.Missing, ", "))
	}
	if len(e.Unexpected) > 0 {
		lines = append(lines, "unexpected in the file: "+strings.Join(e.Unexpected, ", "))
	}
	for _, name := range slices.Sorted(maps.Keys(e.Misshapen)) {
		lines = append(lines, name+": "+e.Misshapen[name])
	}
	if len(lines) == 0 {
		return "the file fits"
	}
	return "the file does not fit:\n\t" + strings.Join(lines, "\n\t")
}

// Save writes a model's variables to a safetensors file, under the names that
// [Params] describes. As in PyTorch's state_dict, frozen variables and buffers are
// included, random state is not, and a tied variable appears under each name.
// What unexported fields hold is left out, and [Summary] lists those.
//
// The file holds one consistent state: calls that assign the variables wait for
// Save. If it fails or the process dies, a file that was at path is intact.
func Save(path string, model any, opts ...FileOption) error {
	if err := newFileOptions(opts).save(path, model); err != nil {
		return fmt.Errorf("nn.Save %s: %w", path, err)
	}
	return nil
}

// Load sets a model's variables from a safetensors file, all at once or not at all.
// Calls that run meanwhile see the old values or the new.
//
// Each variable needs an entry of its shape and type, except that floats are
// converted, and each entry needs a variable; otherwise the error wraps a
// [*MismatchError]. A tied variable needs one of its names, and if the file has
// several, their values must be the same.
func Load(path string, model any, opts ...FileOption) error {
	if err := newFileOptions(opts).load(path, model); err != nil {
		return fmt.Errorf("nn.Load %s: %w", path, err)
	}
	return nil
}

func newFileOptions(opts []FileOption) *fileOptions {
	o := new(fileOptions)
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
	return o
}

func (o *fileOptions) save(path string, model any) error {
	if o.report != nil || o.files != nil {
		return errors.New("the options Partial and FromFS are for Load")
	}
	variables, _, err := o.choose(model, nil)
	if err != nil {
		return err
	}
	// Hugging Face's loaders go by this mark of PyTorch's layouts.
	return variables.Save(path, true, nil, map[string]string{"format": "pt"})
}

func (o *fileOptions) open(path string) (fs.File, error) {
	if o.files != nil {
		return o.files.Open(path)
	}
	return os.Open(path)
}

func (o *fileOptions) load(path string, model any) error {
	f, err := o.open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	file, err := statefile.NewReader(f)
	if err != nil && slices.Contains([]string{".pt", ".pth", ".bin", ".ckpt"}, filepath.Ext(path)) {
		return fmt.Errorf("%w; if torch.save wrote it, convert it in Python: safetensors.torch.save_file(torch.load(path), \"model.safetensors\")", err)
	} else if err != nil {
		return err
	}
	variables, names, err := o.choose(model, file.Names())
	if err != nil {
		return err
	}
	update, mismatch := variables.Match(file, names, true)
	if o.report != nil {
		*o.report = MismatchError(mismatch)
	}
	if mismatch.Len() > 0 && (o.report == nil || update.Len() == 0) {
		return fmt.Errorf("%w%s", (*MismatchError)(&mismatch), o.advice(model, mismatch, update.Len(), file.Names()))
	}
	if err := update.Read(); err != nil {
		return err
	}
	return update.Commit()
}

// advice names the change that a mismatch seems to call for.
func (o *fileOptions) advice(model any, m statefile.Mismatch, fitting int, inFile []string) string {
	if fields := walk.Overlooked(model); len(fields) > 0 && len(m.Unexpected) > 0 {
		return "\n\tonly exported fields are loaded, so export " + strings.Join(fields, ", ")
	}
	if fitting > 0 && len(m.Missing) > 0 && len(m.Unexpected) > 0 {
		return "\n\tif only the names differ, rename a field with a tag, as in `nn:\"fc\"`, and count activations among the layers " +
			"of a Sequential; to load the rest, use Skip or Partial"
	}
	if fitting > 0 || len(m.Missing) == 0 {
		return "\n\tto load the rest, use Skip or Partial"
	}
	first := "." + strings.TrimPrefix(m.Missing[0], o.prefix+".")
	for _, name := range inFile {
		if prefix, ok := strings.CutSuffix(name, first); ok {
			return fmt.Sprintf("\n\tthe file has %s, so try Prefix(%q)", name, prefix)
		}
	}
	return ""
}

// choose returns the variables of the model and the entries of the file that the options keep.
func (o *fileOptions) choose(model any, inFile []string) (*statefile.Variables, []string, error) {
	used := make([]bool, len(o.skip))
	isLeftOut := func(name string) bool {
		out := o.prefix != "" && !covers(o.prefix, name)
		for i, part := range o.skip {
			if covers(walk.Join(o.prefix, strings.TrimSuffix(part, ".")), name) {
				used[i], out = true, true
			}
		}
		return out
	}
	all := entries(model)
	if len(all) == 0 {
		return nil, nil, fmt.Errorf("the model, a %T, has no variables in its exported fields", model)
	}
	variables := new(statefile.Variables)
	for _, e := range all {
		if name := walk.Join(o.prefix, e.Name); !isLeftOut(name) {
			if err := variables.Add(name, e.Variable); err != nil {
				return nil, nil, err
			}
		}
	}
	// A checkpoint also holds the model's random state, which is no reason to refuse its weights.
	generators := map[string]bool{}
	walk.Root(model).All(func(n walk.Node) {
		if reflect.PointerTo(n.Value.Type()).Implements(reflect.TypeFor[encoding.BinaryUnmarshaler]()) {
			name := walk.Join(o.prefix, walk.Join(n.Name, n.Embedded))
			generators[name] = !variables.Has(name)
		}
	})
	inFile = slices.DeleteFunc(inFile, func(name string) bool { return isLeftOut(name) || generators[name] })
	if i := slices.Index(used, false); i >= 0 {
		var parts []string
		for _, e := range all {
			part, _, _ := strings.Cut(e.Name, ".")
			parts = append(parts, part)
		}
		return nil, nil, fmt.Errorf("there is no part %q to skip; the model has %q", o.skip[i], slices.Compact(parts))
	}
	return variables, inFile, nil
}

func covers(part, name string) bool { return name == part || strings.HasPrefix(name, part+".") }
