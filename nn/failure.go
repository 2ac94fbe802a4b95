package nn

import (
	"errors"
	"reflect"

	"github.com/reef-ml/reef/graph"
)

// keepFailure is deferred by constructors, which return no error. It turns theirs into a
// layer whose one variable holds it, so that whatever walks or runs the model finds it.
func keepFailure[T any](layer **T) {
	switch r := recover().(type) {
	case nil:
	case *graph.Error:
		plant(reflect.ValueOf(layer).Elem(), graphs.Failed(r))
	default:
		panic(r)
	}
}

// plant puts v where a layer's first variable goes.
func plant(place reflect.Value, v *graph.Variable) {
	switch place.Interface().(type) {
	case *graph.Variable:
		place.Set(reflect.ValueOf(v))
	case map[string]*graph.Variable:
		place.Set(reflect.ValueOf(map[string]*graph.Variable{"weight": v}))
	default:
		place.Set(reflect.New(place.Type().Elem()))
		plant(place.Elem().Field(0), v)
	}
}

// planted returns the variable in the place where plant puts one, or nil.
func planted(place reflect.Value) *graph.Variable {
	for place.CanInterface() {
		switch v := place.Interface().(type) {
		case *graph.Variable:
			return v
		case map[string]*graph.Variable:
			return v["weight"]
		}
		if place.Kind() != reflect.Pointer || place.Elem().Kind() != reflect.Struct {
			break
		}
		place = place.Elem().Field(0)
	}
	return nil
}

// constructed refuses a layer whose constructor failed, and one that is nil or zero, as a field that nobody set is.
func constructed[T any](layer *T) *T {
	if layer == nil || reflect.ValueOf(layer).Elem().IsZero() {
		name := reflect.TypeFor[T]().Name()
		fail(name, nil, "the layer is not set; make it with nn.New%s", name)
	}
	if v := planted(reflect.ValueOf(layer)); v != nil {
		if failure, ok := errors.AsType[*graph.Error](failureOf(v)); ok {
			panic(failure)
		}
	}
	return layer
}

// failureOf returns why a variable has no value, or nil.
func failureOf(v *graph.Variable) (err error) {
	if v.DataType() == 0 {
		_, err = v.Value()
	}
	return err
}
