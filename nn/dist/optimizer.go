package dist

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/optim"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// Optimizer is an optim.Optimizer that averages the gradients over the ranks before
// it uses them. Its state, and so its checkpoint, is that of the one that it wraps.
//
// Every rank must call the training step equally often. A call that meets a fault
// on one rank fails on all, and assigns nothing on any.
type Optimizer struct {
	wrapped optim.Optimizer
	comm    Communicator
	params  nn.Parameters
	share   atomic.Uint64 // the bits of a float64
	rooms   sync.Map      // by exchange, the []atomic.Int64 that the ranks last agreed on
}

// Wrap returns opt for training on all ranks, each of which must call it. It sets
// the variables of the model and the state of opt to those of rank 0, and gives each
// rank its own numbers from every graph.RNG in the model, such as that of a Dropout.
func Wrap(comm Communicator, model any, opt optim.Optimizer) (*Optimizer, error) {
	if comm == nil {
		return nil, errors.New("dist: Wrap: the communicator is nil")
	}
	o := &Optimizer{wrapped: opt, comm: comm}
	if err := comm.group().Agree("in Wrap", o.findParams()); err != nil {
		return nil, named("Wrap", err)
	}
	o.share.Store(math.Float64bits(1 / float64(comm.Size())))
	if o.isAlone() {
		return o, nil
	}
	var all nn.Parameters
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil {
			for name, part := range quant.Parts(n.Name, v) {
				all = append(all, nn.Parameter{Name: name, Variable: part})
			}
		} else if n.Value.Type() == reflect.TypeFor[graph.RNG]() && n.Value.CanAddr() {
			graphs.Branch(n.Value.Addr().Interface().(*graph.RNG), comm.Rank())
		}
	})
	seen := map[*graph.Variable]bool{}
	for _, p := range slices.Concat(all, o.params, opt.State()) {
		if seen[p.Variable] {
			continue
		}
		seen[p.Variable] = true
		if err := comm.group().Spread(p.Name, p.Variable); err != nil {
			return nil, named("Wrap", err)
		}
	}
	// A rank that has fewer variables than another must not return as if all were well.
	if err := comm.group().Agree("done with Wrap", nil); err != nil {
		return nil, named("Wrap", err)
	}
	return o, nil
}

func (o *Optimizer) findParams() error {
	if walk.IsNil(o.wrapped) {
		return errors.New("the optimizer is nil")
	}
	if _, ok := o.wrapped.(*Optimizer); ok {
		return errors.New("the optimizer is wrapped already")
	}
	o.params = o.Params()
	_, err := o.Steps()
	return err
}

func (o *Optimizer) isAlone() bool { return o.Communicator().group().Engine == alone{} }

// inner returns the wrapped optimizer or, if o is not from Wrap, one that reports so from each use.
func (o *Optimizer) inner() optim.Optimizer {
	if o == nil || o.wrapped == nil {
		return new(optim.SGD)
	}
	return o.wrapped
}

// SetLR changes the wrapped optimizer's learning rate. All ranks must set the same.
func (o *Optimizer) SetLR(lr float64) error { return o.inner().SetLR(lr) }

// LR returns the wrapped optimizer's learning rate.
func (o *Optimizer) LR() (float64, error) { return o.inner().LR() }

// Steps returns the wrapped optimizer's number of updates.
func (o *Optimizer) Steps() (int, error) { return o.inner().Steps() }

// Params returns the wrapped optimizer's parameters.
func (o *Optimizer) Params() nn.Parameters { return o.inner().Params() }

// State returns the wrapped optimizer's state.
func (o *Optimizer) State() nn.Parameters { return o.inner().State() }

// Communicator returns the one that was given to Wrap.
func (o *Optimizer) Communicator() Communicator {
	if o == nil || o.comm == nil {
		return Single()
	}
	return o.comm
}

// SetShare sets the weight of this rank's gradients in the average, from the next
// call on. It starts at 1/Size, and the shares of all ranks should add up to 1. Where
// batches do not split evenly, pass data.Loader.Share for each, as train.Loop does.
func (o *Optimizer) SetShare(share float64) error {
	if o == nil {
		return errors.New("dist: SetShare: the optimizer is nil")
	}
	if !(share >= 0 && share <= 1) {
		return fmt.Errorf("dist: SetShare: the share must be from 0 to 1, but is %v", share)
	}
	o.share.Store(math.Float64bits(share))
	return nil
}

// Minimize is shorthand for graph.Grad and Apply.
func (o *Optimizer) Minimize(loss *graph.Node) {
	o.Apply(graph.Grad(loss, cmp.Or(o, &Optimizer{}).params.Read(graphs.Check("Minimize", loss))...))
}

// Apply takes this rank's gradients, and gives their averages to the wrapped
// optimizer. All ranks must skip the same parameters, as frozen or unused.
func (o *Optimizer) Apply(grads []*graph.Node) {
	if !o.isAlone() && len(grads) == len(o.params) { // any other number is for the wrapped one to refuse
		grads = o.average(grads)
	}
	o.inner().Apply(grads)
}
