package checkpoint

import (
	"fmt"
	"reflect"

	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/storage"
)

// maxPlainDepth stops plain data that refers to itself.
const maxPlainDepth = 32

// addPlain adds the plain data of a field of the state, and fails for what would be lost.
func (p *parts) addPlain(n walk.Node, depth int) {
	v, name := n.Value, walk.Join(n.Name, n.Embedded)
	refuse := func() {
		p.fail(fmt.Errorf("%s, a %v, cannot be saved: it is not plain data and its exported fields hold no variable, optimizer or "+
			"BinaryMarshaler (of a rand.Rand, save the source); tag it `nn:\"-\"` to leave it out", name, v.Type()))
	}
	switch kind := v.Kind(); {
	case p.err != nil || kind == reflect.Invalid || kind == reflect.Func:
	case depth > maxPlainDepth:
		refuse()
	case kind == reflect.Pointer || kind == reflect.Interface:
		n.Value = v.Elem()
		p.addPlain(n, depth+1)
	case isPart(n) && !embedsPart(n), kind != reflect.Struct && holds(n, isPart): // visit has added them
	case n.Name != "" && holds(n, givesVariables): // a model, whose plain fields are settings
	case kind == reflect.Struct:
		isLayer := holds(n, isPart) // such as a Dropout, which keeps its settings to itself
		for field := range v.Type().Fields() {
			if !isLayer && !field.IsExported() && !field.Anonymous && field.Tag.Get("nn") != "-" {
				refuse()
			}
		}
		for _, field := range n.Fields() {
			p.addPlain(field, depth+1)
		}
	case kind == reflect.String:
		p.values = append(p.values, bytesValue(name, v.CanSet(),
			func() ([]byte, error) { return []byte(v.String()), nil },
			func(bytes []byte) error { v.SetString(string(bytes)); return nil }))
	default:
		if plain, ok := numbers(name, v); ok {
			p.values = append(p.values, plain)
		} else if !isEmptyList(v) {
			refuse()
		}
	}
}

// isEmptyList reports whether v is a slice or a map for parts that has none. Other
// empty ones are refused now, not hours later when they have grown.
func isEmptyList(v reflect.Value) bool {
	if v.Kind() != reflect.Slice && v.Kind() != reflect.Map || v.Len() > 0 {
		return false
	}
	element := v.Type().Elem().Kind()
	return element == reflect.Pointer || element == reflect.Interface
}

// numbers returns the value for a number or a bool, or a slice of them.
func numbers(name string, v reflect.Value) (value, bool) {
	element := v
	if v.Kind() == reflect.Slice {
		element = reflect.Zero(v.Type().Elem())
	}
	switch {
	case element.Kind() == reflect.Bool:
		return numbersAs[bool](name, v), true
	case element.Kind() == reflect.Uint8:
		return numbersAs[uint8](name, v), true
	case element.CanInt() || element.CanUint():
		return numbersAs[int64](name, v), true // a uint64 keeps its bits
	case element.Kind() == reflect.Float32:
		return numbersAs[float32](name, v), true
	case element.CanFloat():
		return numbersAs[float64](name, v), true
	}
	return value{}, false
}

func numbersAs[T storage.Element](name string, v reflect.Value) value {
	store := func(x reflect.Value) T { return x.Convert(reflect.TypeFor[T]()).Interface().(T) }
	out := value{name: name, dataType: storage.DataTypeOf[T](), settable: v.CanSet()}
	if v.Kind() == reflect.Slice {
		out.rank = 1
	}
	out.encode = func() (*storage.Tensor, error) {
		if out.rank == 0 {
			return storage.Scalar(store(v)), nil
		}
		data := make([]T, v.Len())
		for i := range data {
			data[i] = store(v.Index(i))
		}
		return storage.FromSlice(data)
	}
	out.decode = func(t *storage.Tensor) error {
		data, err := storage.ToSlice[T](t)
		if err != nil {
			return err
		}
		slice := v.Type()
		if out.rank == 0 {
			slice = reflect.SliceOf(slice)
		}
		loaded := reflect.MakeSlice(slice, len(data), len(data))
		for i, x := range data {
			loaded.Index(i).Set(reflect.ValueOf(x).Convert(slice.Elem()))
			if out.dataType == storage.Int64 && store(loaded.Index(i)) != x {
				return fmt.Errorf("%v does not fit in %v", x, slice.Elem())
			}
		}
		if out.rank == 0 {
			loaded = loaded.Index(0)
		}
		v.Set(loaded)
		return nil
	}
	return out
}
