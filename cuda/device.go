// Package cuda runs Reef on NVIDIA GPUs.
//
// It needs no cgo and no toolkit to build. At run time it loads the driver, NVRTC
// and cuBLAS of CUDA 12 or 13, and cuDNN 9 if there is one, looking first in the
// directories that the environment variable REEF_CUDA_PATH lists. See docs/cuda.md.
package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/pool"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/mem"
)

// Device is one GPU. It is a graph.Device, which any goroutine may use, and many at once.
type Device struct {
	handle
	gpu *gpu
}

type handle = backend.Handle

var opened = struct {
	sync.Mutex
	devices map[int]*Device
}{devices: map[int]*Device{}}

// Open returns the GPU with the given number, counted from 0. All calls for one
// GPU return the same Device, which needs no closing. If there is no such GPU, or
// a library is missing, the error says so and how to get it.
func Open(ordinal int) (*Device, error) {
	opened.Lock()
	defer opened.Unlock()
	if d := opened.devices[ordinal]; d != nil {
		return d, nil
	}
	context, err := driver.Open(ordinal)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	d, err := newDevice(context, ordinal)
	if err != nil {
		return nil, fmt.Errorf("cuda: %s: %w", context.Properties().Name, err)
	}
	opened.devices[ordinal] = d
	return d, nil
}

// String returns the device's number and model, such as "cuda:0 (NVIDIA H100 80GB HBM3)".
func (d *Device) String() string {
	if mem.CheckDevice(d) != nil {
		return "cuda (not opened)"
	}
	return fmt.Sprintf("cuda:%d (%s)", d.gpu.ordinal, d.gpu.Properties().Name)
}

// Synchronize waits for the calls made so far. It returns a fault that an
// assigning call met, unless a later Call has returned it already.
func (d *Device) Synchronize() error {
	if err := mem.CheckDevice(d); err != nil {
		return wrap(err)
	}
	through := d.gpu.verdicts.issued.Load()
	if err := d.gpu.Synchronize(d.gpu.stream); err != nil {
		return wrap(err)
	}
	return d.gpu.verdicts.claimAll(through)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cuda: %w", err)
}

// gpu is the state of a Device, and its backend.Backend.
type gpu struct {
	driver.Context
	ordinal  int
	stream   driver.Stream // runs all work, in the order of the calls
	compiler *compiler
	pool     *pool.Pool
	verdicts *verdicts
	space    *space
	dnn      func() (*driver.DNN, error) // loads it on first use; its result needs queue

	// Tests change these, to reach each way of computing.
	wantsDNN  func(driver.Conv) bool
	attention ir.AttentionTarget

	// queue is held while a call's launches are queued, so that they stay together.
	// It guards the fields below and those of all programs. Driver calls that may wait
	// for the whole device hold it too, as they would break a capture. The pool's
	// lock comes before it.
	queue   sync.Mutex
	capture driver.Stream // records graphs and never runs anything
	blas    *driver.BLAS
}

// oldestArch is the lowest compute capability that the kernels compile for.
const oldestArch = 75

func newDevice(context driver.Context, ordinal int) (*Device, error) {
	properties := context.Properties()
	if arch := properties.Arch; arch < oldestArch {
		return nil, fmt.Errorf("its compute capability is %d.%d, and Reef needs 7.5 (Turing) or later", arch/10, arch%10)
	}
	g := &gpu{Context: context, ordinal: ordinal, attention: attentionTarget(properties.Arch)}
	major := properties.DriverVersion / 1000
	nvrtc, nvrtcErr := driver.LoadNVRTC(major)
	blas, blasErr := driver.LoadBLAS(context, major)
	err := errors.Join(nvrtcErr, blasErr)
	if err != nil {
		return nil, err
	}
	g.blas, g.pool = blas, pool.New(poolSource{g})
	g.dnn, g.wantsDNN = sync.OnceValues(func() (*driver.DNN, error) { return driver.LoadDNN(blas) }), suitsDNN
	if g.compiler, err = newCompiler(nvrtc, properties.Arch, userCache()); err != nil {
		return nil, err
	}
	if g.stream, err = g.NewStream(); err != nil {
		return nil, err
	}
	if g.capture, err = g.NewStream(); err != nil {
		return nil, err
	}
	if g.verdicts, err = newVerdicts(context, g.stream); err != nil {
		return nil, err
	}
	g.space = &space{gpu: g}
	return &Device{backend.NewHandle(g, g.space), g}, nil
}

// target describes every GPU. Arithmetic is cheap there, and memory traffic is not.
var target = ir.Target{HalfProducts: true, RecomputeCost: 80}

func (g *gpu) Target() ir.Target {
	t := target
	t.Attention = g.attention
	return t
}

func (g *gpu) NewExecutor() backend.Executor { return &executor{gpu: g} }

// allocating runs, with the queue to itself, a driver call that takes memory past the pool.
func (g *gpu) allocating(f func() error) error {
	return g.pool.Retry(func() error {
		g.queue.Lock()
		defer g.queue.Unlock()
		return f()
	})
}

// allocated is allocating for a call with a result.
func allocated[T any](g *gpu, f func() (T, error)) (result T, err error) {
	err = g.allocating(func() (err error) {
		result, err = f()
		return err
	})
	return result, err
}

// load compiles a source and loads it.
func (g *gpu) load(source string) (driver.Module, error) {
	image, err := g.compiler.compile(source)
	if err != nil {
		return 0, err
	}
	return allocated(g, func() (driver.Module, error) { return g.Load(image) })
}

type poolSource struct{ *gpu }

func (s poolSource) Free(address uint64) error {
	s.queue.Lock()
	defer s.queue.Unlock()
	return errors.Join(s.Synchronize(s.stream), s.gpu.Free(address))
}
