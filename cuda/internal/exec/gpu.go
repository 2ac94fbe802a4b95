// Package exec runs plans on a GPU. It compiles and loads what package lower makes of
// them, queues and replays the steps, and holds the device's memory, streams and faults.
package exec

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/pool"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/mem"
)

// GPU is the state of a cuda.Device, and its backend.Backend.
type GPU struct {
	driver.Context
	Ordinal  int
	stream   driver.Stream // runs all work, in the order of the calls
	compiler *Compiler
	Pool     *pool.Pool
	verdicts *verdicts
	space    *space

	kernels    shared[codegen.Source, entry]
	modules    shared[cacheKey, module]
	operations shared[any, operation] // by driver.Gemm or driver.Conv
	releases   releases
	sightings  sightings
	settling   atomic.Bool // whether a shape is getting exact kernels

	// Compiled counts the kernels that have gone to the compiler.
	Compiled atomic.Int64

	// Tests change these, to reach each way of computing.
	DNN      func() (*driver.DNN, error) // loads it on first use; its result needs queue
	WantsDNN func(driver.Conv) bool
	// NoTiles is for tests of the ways that tiles stand in for.
	NoTiles   bool
	Attention ir.AttentionTarget

	// queue is held while a call's launches are queued, so that they stay together.
	// It guards the fields below and those of all programs. Driver calls that may wait
	// for the whole device hold it too, as they would break a capture. The pool's
	// lock comes before it.
	queue    turn
	capture  driver.Stream // records graphs and never runs anything
	branches []branch
	blas     *driver.BLAS

	calling   context.Context // of the call that is being queued
	cancelled bool            // whether its end has ended a loop
}

// OldestArch is the lowest compute capability that the kernels compile for.
const OldestArch = 75

// Open loads the compiler and cuBLAS for a device. files has the folder kernels.
func Open(context driver.Context, ordinal int, files fs.FS) (*GPU, error) {
	properties := context.Properties()
	if arch := properties.Arch; arch < OldestArch {
		return nil, fmt.Errorf("its compute capability is %d.%d, and Reef needs 7.5 (Turing) or later", arch/10, arch%10)
	}
	major := properties.DriverVersion / 1000
	nvrtc, nvrtcErr := driver.LoadNVRTC(major)
	blas, blasErr := driver.LoadBLAS(context, major)
	if err := errors.Join(nvrtcErr, blasErr); err != nil {
		return nil, err
	}
	compiler, err := NewCompiler(nvrtc, properties.Arch, files)
	if err != nil {
		return nil, err
	}
	compiler.cache = userCache()
	return New(context, ordinal, compiler, blas)
}

// New is Open with its libraries given.
func New(context driver.Context, ordinal int, compiler *Compiler, blas *driver.BLAS) (g *GPU, err error) {
	g = &GPU{Context: context, Ordinal: ordinal, compiler: compiler, blas: blas, queue: newTurn(), Attention: lower.AttentionTarget(context.Properties())}
	g.Pool, g.space = pool.New(poolSource{g}), &space{gpu: g}
	g.DNN, g.WantsDNN = sync.OnceValues(func() (*driver.DNN, error) { return driver.LoadDNN(blas) }), suitsDNN
	if g.stream, err = g.NewStream(); err != nil {
		return nil, err
	}
	if g.capture, err = g.NewStream(); err != nil {
		return nil, err
	}
	g.verdicts, err = newVerdicts(context, g.stream)
	return g, err
}

// Target implements backend.Backend.
func (g *GPU) Target() ir.Target {
	t := lower.Target
	t.Attention = g.Attention
	return t
}

// allocating runs, with the queue to itself, a driver call that takes memory past the pool.
func (g *GPU) allocating(f func() error) error {
	return g.Pool.Retry(func() error {
		g.queue.Lock()
		defer g.queue.Unlock()
		return f()
	})
}

// allocated is allocating for a call with a result.
func allocated[T any](g *GPU, f func() (T, error)) (result T, err error) {
	err = g.allocating(func() (err error) {
		result, err = f()
		return err
	})
	return result, err
}

type poolSource struct{ *GPU }

func (s poolSource) Free(address uint64) error {
	s.queue.Lock()
	defer s.queue.Unlock()
	return errors.Join(s.Synchronize(s.stream), s.GPU.Free(address))
}

// Space returns the device's memory.
func (g *GPU) Space() mem.Space { return g.space }

// Finish waits for the calls made so far, and returns the faults that nobody has been told of.
func (g *GPU) Finish() error {
	through := g.verdicts.issued.Load()
	if err := g.Synchronize(g.stream); err != nil {
		return wrap(err)
	}
	return g.verdicts.claimAll(through)
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cuda: %w", err)
}
