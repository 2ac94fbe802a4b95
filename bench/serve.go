package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/reef-ml/reef/cuda"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// serve is Reef's side of a real workload. It answers as twins/serve.py does.
func serve(dev graph.Device, w realWorkload, requests io.Reader, answers io.Writer) error {
	s := &server{reef: reef{dev: dev}, w: w}
	for decoder := json.NewDecoder(requests); decoder.More(); {
		var request []any
		if err := decoder.Decode(&request); err != nil {
			return err
		}
		a, err := s.handle(request)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		if err := json.NewEncoder(answers).Encode(a); err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
	}
	return nil
}

type server struct {
	reef
	w        realWorkload
	batches  [][]*storage.Tensor
	imported *onnx.Model // which then stands in for the Func
}

func (s *server) call() (err error) {
	if s.imported != nil {
		s.out, err = s.imported.Run(s.dev, s.in...)
	} else {
		s.out, err = s.f.Call(s.in...)
	}
	return err
}

func (s *server) step() error {
	if s.imported != nil {
		return s.call()
	}
	return s.reef.step()
}

func (s *server) handle(request []any) (a answer, err error) {
	switch request[0] {
	case "ready":
	case "load":
		err = s.load(request[1].(string))
		debug.FreeOSMemory()
	case "start":
		return s.start(request[1].(float64))
	case "time":
		a.Seconds = make([]float64, 1)
		a.Seconds[0], err = timed(int(request[1].(float64)), s.step, s.dev.Synchronize)
	case "peak":
		a.Bytes = s.dev.(*cuda.Device).MemoryStats().Peak
	case "least":
		var kernels graph.Profile
		kernels, err = s.f.Profile(s.in...)
		for _, k := range kernels {
			a.Seconds = append(a.Seconds, k.Least.Seconds())
		}
	case "profile":
		var kernels graph.Profile
		kernels, err = s.f.Profile(s.in...)
		log.Print(s.w.name, ": ", kernels)
	default:
		err = fmt.Errorf("there is no method %v", request[0])
	}
	return a, err
}

// load puts the weights on the device, and makes no call. If there is a folder, it saves the problem there.
// If there is an ONNX file instead, it loads that, whose weights the first call moves.
func (s *server) load(path string) (err error) {
	var net nn.Layer
	if filepath.Ext(path) != ".onnx" {
		net = s.w.model(rand.New(rand.NewPCG(1, 2)))
	} else if s.imported, err = onnx.Load(path, onnx.FuncOptions(graph.TF32Convolutions())); err != nil {
		return err
	}
	s.batches = make([][]*storage.Tensor, 1)
	if s.w.Stream {
		s.batches = make([][]*storage.Tensor, s.w.Calls)
	}
	named := map[string]*storage.Tensor{}
	for i := range s.batches {
		if s.batches[i], err = s.w.batch(i); err != nil {
			return err
		}
		for j, t := range s.batches[i] {
			named[fmt.Sprintf("%d.%d", i, j)] = t
		}
	}
	floats, err := s.w.quantize(net, path != "")
	if err == nil && path != "" && net != nil {
		err = errors.Join(nn.Save(filepath.Join(path, "weights.safetensors"), floats), safetensors.Save(filepath.Join(path, "batches.safetensors"), named, nil))
	}
	if s.dev != graph.CPU() {
		err = errors.Join(err, moveVariables(reflect.ValueOf(net), s.dev))
		for j := 0; !s.w.Stream && !s.w.Fed && err == nil && j < len(s.batches[0]); j++ {
			s.batches[0][j], err = s.batches[0][j].To(s.dev)
		}
	}
	s.f = s.w.newFunc(s.dev, net)
	return errors.Join(err, s.dev.Synchronize())
}

// quantize gives net the workload's format. For the peers it returns a float model: the one that
// net was if they quantise it themselves, or else the one that its codes stand for.
func (w realWorkload) quantize(net nn.Layer, forPeers bool) (nn.Layer, error) {
	if w.format == 0 || net == nil {
		return net, nil
	}
	own := nn.Params(net)
	if err := nn.Quantize(net, w.format); err != nil || !forPeers {
		return nil, err
	}
	floats := w.model(rand.New(rand.NewPCG(1, 2)))
	if w.Integers {
		return floats, nil
	}
	for i, p := range nn.Params(floats) {
		value, err := own[i].Variable.Value()
		if err = cmp.Or(err, p.Variable.Set(value)); err != nil {
			return nil, err
		}
	}
	return floats, nil
}

// moveVariables replaces the variables that v leads to with copies on dev, where a first call would upload them.
// Quantised ones, which are frozen, are left to that call.
func moveVariables(v reflect.Value, dev graph.Device) (err error) {
	replace := func(v reflect.Value, set func(reflect.Value)) {
		switch old, ok := v.Interface().(*graph.Variable); {
		case err != nil:
		case !ok:
			err = moveVariables(v, dev)
		case old != nil && !old.Frozen():
			var moved *graph.Variable
			moved, err = copyOn(dev, old)
			set(reflect.ValueOf(moved))
		}
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return moveVariables(v.Elem(), dev)
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				replace(field, field.Set)
			}
		}
	case reflect.Slice:
		for _, element := range v.Seq2() {
			replace(element, element.Set)
		}
	case reflect.Map:
		for key, element := range v.Seq2() {
			replace(element, func(moved reflect.Value) { v.SetMapIndex(key, moved) })
		}
	}
	return err
}

func copyOn(dev graph.Device, v *graph.Variable) (*graph.Variable, error) {
	t, err := v.Value()
	if err == nil {
		t, err = t.To(dev)
	}
	if err != nil {
		return nil, err
	}
	moved := graph.NewVariable(t)
	return moved, errors.Join(dev.Synchronize(), t.Storage().Close())
}

func (w realWorkload) newFunc(dev graph.Device, net nn.Layer) *graph.Func {
	opts := []graph.Option{graph.TF32Convolutions()} // as PyTorch does
	if w.Optimizer == "" {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []node) []node { return []node{net.Forward(in[0])} }, opts...)
	}
	if w.Mixed {
		opts = append(opts, graph.MixedPrecision())
	}
	var opt optim.Optimizer
	switch w.Optimizer {
	case "sgd":
		opt = optim.NewSGD(nn.Params(net), w.Rate, optim.Momentum(0.9))
	case "sparse sgd":
		opt = optim.NewSGD(nn.Params(net), w.Rate)
	case "sparse adam":
		opt = optim.NewAdam(nn.Params(net), w.Rate)
	default:
		opt = optim.NewAdamW(nn.Params(net), w.Rate)
	}
	return graph.NewFunc(dev, func(_ *graph.Graph, in []node) []node {
		loss := nn.CrossEntropy(net.Forward(in[0]), in[1])
		opt.Minimize(loss)
		return []node{loss}
	}, append(opts, graph.Training())...)
}

// start makes the first calls, or those of a stream that begin within limit seconds, and reads each result.
func (s *server) start(limit float64) (a answer, err error) {
	for i := 0; i < s.w.Calls && (!s.w.Stream || sum(a.Seconds) < limit); i++ {
		s.in = s.batches[i%len(s.batches)]
		begin := time.Now()
		if err = s.call(); err != nil {
			return a, err
		}
		result, err := onHost(s.out[0])
		if err != nil {
			return a, err
		}
		a.Seconds = append(a.Seconds, time.Since(begin).Seconds())
		for j := 0; j < len(result); j += len(result)/s.w.Samples | 1 {
			a.Values = append(a.Values, float64(result[j]))
		}
	}
	return a, nil
}

func onHost(t *storage.Tensor) ([]float32, error) {
	if t.DataType() == storage.Float32 {
		return storage.ToSlice[float32](t)
	}
	narrow, err := storage.ToSlice[storage.BF16](t)
	wide := make([]float32, len(narrow))
	for i, v := range narrow {
		wide[i] = v.Float32()
	}
	return wide, err
}
