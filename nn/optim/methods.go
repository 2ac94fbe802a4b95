package optim

import (
	"cmp"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
)

// Each optimizer declares its methods, because promoted ones would panic on a nil pointer.
// A nil optimizer stands for the zero one, which reports from each use that it needs a constructor.

func (o *AdamW) base() *optimizer { return &cmp.Or(o, new(AdamW)).optimizer }

// Minimize adds one step down the gradient of loss to its graph. It is shorthand
// for graph.Grad and Apply.
func (o *AdamW) Minimize(loss *graph.Node) { o.base().Minimize(loss) }

// Apply adds one step to the graph of grads, which has one node per parameter, of
// its shape. It skips a parameter that is frozen, has a nil gradient, or that
// graph.Grad found unused: its weight, moments and count of steps stay as they are.
func (o *AdamW) Apply(grads []*graph.Node) { o.base().Apply(grads) }

// SetLR changes the learning rate from the next call on, without recompiling.
// Schedules and [LRScale] multiply the new rate as they did the old one.
func (o *AdamW) SetLR(lr float64) error { return o.base().SetLR(lr) }

// LR returns the learning rate of the next update, with the schedule applied. It waits for the device.
func (o *AdamW) LR() (float64, error) { return o.base().LR() }

// Steps returns the number of updates so far, which is the position in the
// schedule. It waits for the device.
func (o *AdamW) Steps() (int, error) { return o.base().Steps() }

// Params returns the parameters that the optimizer trains, in the order of Apply's gradients.
func (o *AdamW) Params() nn.Parameters { return o.base().Params() }

// State returns the variables that a checkpoint must hold for training to go on
// as if it had not stopped. Their names are stable:
//
//   - "lr" is the learning rate before the schedule.
//   - "steps" counts the updates: of the optimizer, then of each parameter in order.
//   - A moment has its parameter's name followed by PyTorch's, as in "out.weight.exp_avg".
//     The second of two parameters that share the name "weight" is "weight#2".
//   - With [Centered], an element of "square_avg" that is not positive is minus the variance.
//   - A parameter of a half type has a "master", which is its value before rounding. An element
//     counts only while it rounds to the parameter's, so the parameter may be set at any time.
//   - With [Accumulate], each parameter has a "grad_sum", and "pending" counts the
//     gradients in them as "steps" counts updates. The weight of an embedding with nn.Sparse
//     also has "grad_rows" and "grad_room", which say what rows of its sum are in use.
func (o *AdamW) State() nn.Parameters { return o.base().State() }

func (o *Adam) base() *optimizer { return &cmp.Or(o, new(Adam)).optimizer }

// Minimize is as [AdamW.Minimize].
func (o *Adam) Minimize(loss *graph.Node) { o.base().Minimize(loss) }

// Apply is as [AdamW.Apply].
func (o *Adam) Apply(grads []*graph.Node) { o.base().Apply(grads) }

// SetLR is as [AdamW.SetLR].
func (o *Adam) SetLR(lr float64) error { return o.base().SetLR(lr) }

// LR is as [AdamW.LR].
func (o *Adam) LR() (float64, error) { return o.base().LR() }

// Steps is as [AdamW.Steps].
func (o *Adam) Steps() (int, error) { return o.base().Steps() }

// Params is as [AdamW.Params].
func (o *Adam) Params() nn.Parameters { return o.base().Params() }

// State is as [AdamW.State].
func (o *Adam) State() nn.Parameters { return o.base().State() }

func (o *SGD) base() *optimizer { return &cmp.Or(o, new(SGD)).optimizer }

// Minimize is as [AdamW.Minimize].
func (o *SGD) Minimize(loss *graph.Node) { o.base().Minimize(loss) }

// Apply is as [AdamW.Apply].
func (o *SGD) Apply(grads []*graph.Node) { o.base().Apply(grads) }

// SetLR is as [AdamW.SetLR].
func (o *SGD) SetLR(lr float64) error { return o.base().SetLR(lr) }

// LR is as [AdamW.LR].
func (o *SGD) LR() (float64, error) { return o.base().LR() }

// Steps is as [AdamW.Steps].
func (o *SGD) Steps() (int, error) { return o.base().Steps() }

// Params is as [AdamW.Params].
func (o *SGD) Params() nn.Parameters { return o.base().Params() }

// State is as [AdamW.State].
func (o *SGD) State() nn.Parameters { return o.base().State() }

func (o *RMSProp) base() *optimizer { return &cmp.Or(o, new(RMSProp)).optimizer }

// Minimize is as [AdamW.Minimize].
func (o *RMSProp) Minimize(loss *graph.Node) { o.base().Minimize(loss) }

// Apply is as [AdamW.Apply].
func (o *RMSProp) Apply(grads []*graph.Node) { o.base().Apply(grads) }

// SetLR is as [AdamW.SetLR].
func (o *RMSProp) SetLR(lr float64) error { return o.base().SetLR(lr) }

// LR is as [AdamW.LR].
func (o *RMSProp) LR() (float64, error) { return o.base().LR() }

// Steps is as [AdamW.Steps].
func (o *RMSProp) Steps() (int, error) { return o.base().Steps() }

// Params is as [AdamW.Params].
func (o *RMSProp) Params() nn.Parameters { return o.base().Params() }

// State is as [AdamW.State].
func (o *RMSProp) State() nn.Parameters { return o.base().State() }
