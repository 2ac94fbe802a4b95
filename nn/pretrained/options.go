package pretrained

import (
	"errors"
	"fmt"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/storage"
)

// Option configures [Load] or the constructor of a task. All of them take [Revision], [Hub], [DataType], [Quantize] and [Adapter],
// and each lists what else it takes. Any other option is an error.
type Option struct {
	name  string
	apply func(*settings) error
}

type settings struct {
	hub         []hub.Option
	dataType    storage.DataType
	format      nn.Quantization // or 0
	funcs       []graph.Option
	maxLength   int // 0 is the model's own
	batchBytes  int
	cacheBytes  int64 // 0 is the default
	aggregation string
	newHead     []string

	adapterName string
}

// everywhere has the options that every constructor takes.
var everywhere = []string{"Hub", "DataType", "Quantize", "Adapter"}

func newSettings(opts []Option, allowed []string) (settings, error) {
	s := settings{dataType: storage.Float32, batchBytes: 256 << 20}
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if !slices.Contains(everywhere, opt.name) && !slices.Contains(allowed, opt.name) {
			return s, fmt.Errorf("the option %s does not apply here", opt.name)
		}
		if err := opt.apply(&s); err != nil {
			return s, fmt.Errorf("the option %s: %w", opt.name, err)
		}
	}
	return s, nil
}

// Revision names a branch, a tag or a commit of a model on the hub. The default is "main".
func Revision(name string) Option { return Hub(hub.Revision(name)) }

// Hub passes options to package hub, such as the folder of the cache, a token, or where progress goes.
func Hub(opts ...hub.Option) Option {
	return Option{"Hub", func(s *settings) error { s.hub = append(s.hub, opts...); return nil }}
}

// DataType sets the float type of the weights and activations. It is Float32 by default, whatever the files hold,
// except that a [Generator] on a GPU keeps the half type that the config names.
func DataType(dt storage.DataType) Option {
	return Option{"DataType", func(s *settings) error {
		if s.dataType = dt; !dt.IsFloat() {
			return fmt.Errorf("%v is not a float type", dt)
		}
		return nil
	}}
}

// Quantize stores the weights in a narrow format as they are read, so the float model is never held. A classifier's
// head stays in floats. See nn.Quantize. A folder that was saved quantised needs no option.
func Quantize(format nn.Quantization) Option {
	return Option{"Quantize", func(s *settings) error {
		if s.format = format; format == 0 {
			return errors.New("give nn.Int8, nn.Int4 or nn.Int8Activations")
		}
		return nil
	}}
}

// FuncOptions passes options to a task's graph.Func, such as graph.MixedPrecision().
func FuncOptions(opts ...graph.Option) Option {
	return Option{"FuncOptions", func(s *settings) error { s.funcs = append(s.funcs, opts...); return nil }}
}

// MaxLength sets the most tokens that the model sees at once, special ones included, in place of the limit that its
// files state. It is an error if the model has fewer positions.
func MaxLength(tokens int) Option {
	return Option{"MaxLength", func(s *settings) error { s.maxLength = tokens; return positive(tokens) }}
}

// BatchBytes bounds the working memory of one batch, by an estimate. It is 256 MiB by default. A batch has at least one input.
func BatchBytes(n int) Option {
	return Option{"BatchBytes", func(s *settings) error { s.batchBytes = n; return positive(n) }}
}

// NewHead gives a classifier an output for each label, with random weights, whatever head the checkpoint has.
// The weights are the same on each load.
func NewHead(labels ...string) Option {
	labels = slices.Clone(labels)
	return Option{"NewHead", func(s *settings) error {
		if s.newHead = labels; len(labels) == 0 {
			return errors.New("it needs at least one label")
		}
		if len(slices.Compact(slices.Sorted(slices.Values(labels)))) < len(labels) {
			return errors.New("two labels are the same")
		}
		return nil
	}}
}

func positive(n int) error {
	if n < 1 {
		return fmt.Errorf("%d is not positive", n)
	}
	return nil
}
