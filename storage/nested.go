package storage

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// ToNested returns a copy of the elements as nested slices. It is an error unless
// S has one level of slices for each axis, around the tensor's own type: for a
// Float32 matrix S is [][]float32, and for a Float32 scalar it is float32.
func ToNested[S any](t *Tensor) (S, error) {
	var nested S
	if t.isNil() {
		return nested, wrap("ToNested", errNil)
	}
	shape, element := t.Shape(), t.DataType().info().goType
	inner, depth := reflect.TypeFor[S](), 0
	for ; depth < len(shape) && inner.Kind() == reflect.Slice; depth++ {
		inner = inner.Elem()
	}
	if depth != len(shape) || inner != element {
		return nested, t.fail("ToNested", fmt.Errorf("it makes a %s%v, not a %v", strings.Repeat("[]", len(shape)), element, reflect.TypeFor[S]()))
	}
	const sliceBytes = 24
	rows := layout.Count(shape[:max(len(shape)-1, 0)])
	if err := mem.Afford(t.Len()*t.DataType().Size() + rows*sliceBytes); err != nil {
		return nested, t.fail("ToNested", err)
	}
	flat := reflect.MakeSlice(reflect.SliceOf(element), t.Len(), t.Len())
	out := borrow(t.DataType(), kernel.Slice[byte](flat.UnsafePointer(), t.Len()*t.DataType().Size()), layout.Contiguous(shape))
	if err := mem.Copy(nil, out.view(), t.view()); err != nil {
		return nested, t.fail("ToNested", err)
	}
	nest(reflect.ValueOf(&nested).Elem(), flat, shape)
	return nested, nil
}

// nest sets dst to slices of flat. Appending to one does not overwrite the next.
func nest(dst, flat reflect.Value, shape []int) {
	switch len(shape) {
	case 0:
		dst.Set(flat.Index(0))
	case 1:
		dst.Set(flat)
	default:
		dst.Set(reflect.MakeSlice(dst.Type(), shape[0], shape[0]))
		for i, each := 0, layout.Count(shape[1:]); i < shape[0]; i++ {
			nest(dst.Index(i), flat.Slice3(i*each, (i+1)*each, (i+1)*each), shape[1:])
		}
	}
}
