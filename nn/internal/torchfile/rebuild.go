package torchfile

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/tensorio"
)

// element is a type of PyTorch.
type element struct {
	name, storage string
	size          int
	dataType      dtype.Type // or 0 if Reef lacks it
	float8        *tensorio.Float8
}

var elements = []element{
	{"bool", "Bool", 1, dtype.Bool, nil}, {"uint8", "Byte", 1, dtype.Uint8, nil}, {"int8", "Char", 1, dtype.Int8, nil},
	{"int16", "Short", 2, dtype.Int16, nil}, {"int32", "Int", 4, dtype.Int32, nil}, {"int64", "Long", 8, dtype.Int64, nil},
	{"float16", "Half", 2, dtype.Float16, nil}, {"bfloat16", "BFloat16", 2, dtype.BFloat16, nil},
	{"float32", "Float", 4, dtype.Float32, nil}, {"float64", "Double", 8, dtype.Float64, nil},
	{"float8_e4m3fn", "", 1, dtype.Float32, tensorio.E4M3FN}, {"float8_e4m3fnuz", "", 1, dtype.Float32, tensorio.E4M3FNUZ},
	{"float8_e5m2", "", 1, dtype.Float32, tensorio.E5M2}, {"float8_e5m2fnuz", "", 1, dtype.Float32, tensorio.E5M2FNUZ},
	{"uint16", "", 2, 0, nil}, {"uint32", "", 4, 0, nil}, {"uint64", "", 8, 0, nil}, {"float8_e8m0fnu", "", 1, 0, nil},
	{"complex64", "ComplexFloat", 8, 0, nil}, {"complex128", "ComplexDouble", 16, 0, nil},
}

// elementOf returns the type that a dtype or a class of storages stands for, or nil.
func elementOf(g global) *element {
	name, ok := strings.CutPrefix(strings.Replace(string(g), "torch.cuda.", "torch.", 1), "torch.")
	if name == "storage.UntypedStorage" {
		name = "uint8"
	}
	i := slices.IndexFunc(elements, func(e element) bool { return name == e.name || e.storage != "" && name == e.storage+"Storage" })
	if !ok || i < 0 {
		return nil
	}
	return &elements[i]
}

// storage is the bytes that tensors share.
type storage struct {
	*element
	bytes int64
	data  *io.SectionReader // once it is found
}

type tensor struct {
	*element
	storage *storage
	layout  layout.Layout
}

// known has the other names that a pickle may use. Those from torch.Tensor on stand beside weights in checkpoints.
var known = strings.Fields(`
	collections.OrderedDict torch._utils._rebuild_tensor torch._utils._rebuild_tensor_v2 torch._utils._rebuild_tensor_v3
	torch._utils._rebuild_parameter torch._utils._rebuild_parameter_with_state torch._tensor._rebuild_from_type_v2
	torch.Tensor torch.nn.parameter.Parameter torch.Size torch.device torch.torch_version.TorchVersion
	collections.Counter argparse.Namespace _codecs.encode builtins.set builtins.complex builtins.bytearray
	numpy.dtype numpy.ndarray numpy.core.multiarray.scalar numpy.core.multiarray._reconstruct`)

var olderModules = strings.NewReplacer("__builtin__", "builtins", "numpy._core", "numpy.core")

func (m *machine) global(module, name string) global {
	if !m.require(len(module)+len(name) < 1000) {
		return ""
	}
	g := global(olderModules.Replace(module) + "." + name)
	if !slices.Contains(known, string(g)) && elementOf(g) == nil {
		m.fail(fmt.Errorf("it needs the Python code %q, and Reef runs none; if you trust the file, "+
			"load it in Python and save the model's state_dict() alone", g))
	}
	return g
}

// rebuild returns what stands for the result of a call.
func (m *machine) rebuild(f global, args tuple) any {
	if f == "torch._tensor._rebuild_from_type_v2" { // of a tensor with attributes
		f, args = at[global](m, args, 0), at[tuple](m, args, 2)
	}
	switch f {
	case "collections.OrderedDict":
		d := new(dict)
		if len(args) > 0 { // Python 2 gives the pairs here
			pairs := at[*list](m, args, 0)
			for ; m.err == nil && len(pairs.items) > 0; pairs.items = pairs.items[1:] {
				if pair := at[*list](m, pairs.items, 0); m.require(pair != nil && len(pair.items) == 2) {
					d.pairs = append(d.pairs, pair.items...)
				}
			}
		}
		return d
	case "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state":
		return at[*tensor](m, args, 0)
	case "torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2":
		return m.tensor(args, nil, 6)
	case "torch._utils._rebuild_tensor_v3":
		e := elementOf(at[global](m, args, 6))
		m.require(e != nil)
		return m.tensor(args, e, 7)
	}
	return opaque{}
}

// storage reads ("storage", class, key, device, elements), to which the legacy format adds a view.
func (m *machine) storage(id tuple) *storage {
	kind, e, key, count := at[string](m, id, 0), elementOf(at[global](m, id, 1)), at[string](m, id, 2), at[int64](m, id, 4)
	if !m.require(kind == "storage" && e != nil && len(key) < 1000 && count >= 0 && count < 1<<56) {
		return nil
	}
	if len(id) > 5 && id[5] != nil {
		m.fail(fmt.Errorf("it has a view of a storage, as PyTorch wrote before 0.4; %s", saveAgain))
	}
	if m.storages[key] == nil {
		m.storages[key] = &storage{element: e, bytes: count * int64(e.size)}
	}
	return m.storages[key]
}

// tensor reads (storage, offset, shape, strides, ...), with flags at a given place. A nil e is the storage's type.
func (m *machine) tensor(args tuple, e *element, flagsAt int) *tensor {
	s, offset, shape, strides := at[*storage](m, args, 0), at[int64](m, args, 1), at[tuple](m, args, 2), at[tuple](m, args, 3)
	if m.err != nil || !m.require(len(shape) == len(strides) && len(shape) <= layout.MaxRank && offset >= 0) {
		return nil
	}
	if e == nil {
		e = s.element
	}
	if len(args) > flagsAt && args[flagsAt] != nil && e.dataType != 0 {
		m.fail(fmt.Errorf("it has a tensor that is marked as negated; call resolve_neg() and %s", saveAgain))
	}
	t := &tensor{e, s, layout.Layout{Shape: []int{}, Offset: int(offset)}}
	room := s.bytes/int64(e.size) - 1 - offset // for the strides to reach
	for i := range shape {
		size, stride := at[int64](m, shape, i), at[int64](m, strides, i)
		if !m.require(size >= 0 && stride >= 0 && int64(int(size)) == size) {
			return nil
		}
		if size > 1 && stride > room/(size-1) {
			room = -1
		} else if size > 1 {
			room -= (size - 1) * stride
		}
		t.layout.Shape, t.layout.Strides = append(t.layout.Shape, int(size)), append(t.layout.Strides, int(stride))
	}
	if err := layout.Check(t.layout.Shape, 8); err != nil {
		m.fail(err)
	} else if t.layout.Len() == 0 {
		t.layout = layout.Contiguous(t.layout.Shape)
	} else if room < 0 {
		m.fail(fmt.Errorf("a tensor of shape %v reaches beyond its storage", t.layout.Shape))
	}
	return t
}
