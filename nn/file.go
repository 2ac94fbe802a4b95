package nn

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// FileOption configures [Save] or [Load].
type FileOption func(*fileOptions)

type fileOptions struct {
	skip, optional, ignore []string
	prefix, base           string
	places                 func(string) Place
	report                 *MismatchError // not nil for a partial load
	files                  fs.FS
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

// Optional is [Skip] for those of the named parts of which the file has nothing. Save ignores it.
func Optional(names ...string) FileOption {
	return func(o *fileOptions) { o.optional = append(o.optional, names...) }
}

// Ignore lets the file have entries that the model lacks, if one of the patterns is somewhere in their names.
// It matches whole components, and a * stands for one: "attn.bias" covers h.0.attn.bias, but not h.0.c_attn.bias.
func Ignore(patterns ...string) FileOption {
	return func(o *fileOptions) { o.ignore = append(o.ignore, patterns...) }
}

// Base names the part in which transformers keeps the body of a model that has a head, such as "bert". The model
// and the file may then each have that prefix or lack it, and Load ignores other heads in the file. Save ignores it.
func Base(name string) FileOption {
	return func(o *fileOptions) { o.base = strings.TrimSuffix(name, ".") }
}

// Place is where a file keeps a variable. The zero Place leaves it out.
type Place struct {
	Name string
	// Transposed says that the entry has its axes in reverse, as the matrices of GPT-2 do.
	Transposed bool
	// Part lets variables share an entry, which joins them along their first axis, in the order of the model's fields.
	Part bool
}

// Places maps the name of each variable to its place in the file, for Load and Save alike.
// [Skip] and [Optional] go by the names in the model.
func Places(place func(name string) Place) FileOption {
	return func(o *fileOptions) { o.places = place }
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
// The model may be [Parameters], which keep their names: Save(path, Params(m))
// writes only what trains, and Load(path, Params(m)) reads that.
//
// The file holds one consistent state: calls that assign the variables wait for
// Save. If it fails or the process dies, a file that was at path is intact.
func Save(path string, model any, opts ...FileOption) error {
	if err := newFileOptions(opts).save(path, model); err != nil {
		return fmt.Errorf("nn.Save %s: %w", path, err)
	}
	return nil
}

// Load sets a model's variables from a file, all at once or not at all. Calls that
// run meanwhile see the old values or the new. The path is that of a safetensors
// file, of one that torch.save wrote, of an index of shards, or of a folder that has
// one of those under transformers' name for it. No code in the file is run.
//
// Each variable needs an entry of its shape and type, except that floats are
// converted, and each entry needs a variable; otherwise the error wraps a
// [*MismatchError]. A tied variable needs one of its names, and if the file has
// several, their values must be the same. The older names gamma and beta stand for
// weight and bias, num_batches_tracked may be missing, and it, position_ids and
// rotary_emb.inv_freq may be spare.
//
// A weight that the file has quantised becomes so, as by [Quantize]. One that is quantised already takes floats too.
//
// Load needs little memory beside the model's. Large variables that already have values
// keep those in a temporary file until it ends, which a model made with [Lazy] is spared.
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
	return variables.Save(path)
}

func (o *fileOptions) load(path string, model any) error {
	file, err := statefile.Open(o.files, path)
	if err != nil {
		return err
	}
	defer file.Close()
	variables, names, err := o.choose(model, file)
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
	return update.Apply()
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
