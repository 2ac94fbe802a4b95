package driver

import (
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Conv is a convolution of tensors with their channels last, whose addresses are aligned to mem.Alignment.
type Conv struct {
	layout.Conv
	Result       ConvPart
	Type         dtype.Type
	TF32         bool
	MaxWorkspace int // bytes
}

// MinDNNChannels is the fewest input channels for which cuDNN's tensor cores repay their padding.
// It must stay above one: there, cuDNN 9 gives weight gradients of halves that are off by a rounding, and no note says so.
const MinDNNChannels = 3

// ConvPart is one of the three tensors of a convolution, numbered as ir.ConvPart is.
type ConvPart uint8

// The parts.
const (
	ConvInput ConvPart = iota
	ConvWeight
	ConvOutput
)

// Constants of cudnn_graph.h: kinds of descriptor, each with the attributes that it takes.
const (
	dnnConvolution                                         = 1
	convolutionType, convolutionMode, convolutionDilations = 100, 101, 102
	convolutionStrides, convolutionAfter                   = 103, 104
	convolutionBefore, convolutionAxes                     = 105, 106
	crossCorrelation                                       = 1

	dnnEngine                        = 2
	engineNumerics, engineBehavior   = 1303, 1305
	numericalNotes, behaviorNotes    = 10, 5 // how many there are
	noteTensorCore, noteDownConverts = 0, 1
	noteNarrowSums, noteFFT          = 2, 3
	noteNondeterministic             = 4
	noteWinograd                     = 5
	noteCompiles                     = 0

	dnnConfig, configEngine = 3, 300

	dnnHeuristic                                    = 4
	heuristicMode, heuristicGraph, heuristicResults = 200, 201, 202
	heuristicModeA                                  = 3

	dnnPlan                               = 5
	planHandle, planConfig, planWorkspace = 400, 401, 402

	dnnGraph                     = 15
	graphHandle, graphOperations = 800, 801

	dnnPack                              = 16
	packIDs, packPointers, packWorkspace = 1000, 1001, 1003

	dnnTensor                                = 17
	tensorAlignment, tensorType, tensorShape = 900, 901, 902
	tensorStrides, tensorID                  = 903, 906
)

// dnnOperations has, by result, the kind of descriptor and the names of its attributes.
var dnnOperations = [...]struct{ kind, alpha, beta, convolution, input, weight, output uintptr }{
	ConvOutput: {10, 700, 701, 702, 704, 703, 705},
	ConvInput:  {12, 706, 707, 708, 710, 709, 711},
	ConvWeight: {11, 712, 713, 714, 716, 715, 717},
}

var tensorIDs = []int64{'x', 'w', 'y'}

type convolution struct {
	descriptors
	plan      uintptr
	workspace int
}

// Prepare takes the first algorithm of the heuristic that repeats its bits and adds the
// products as they are. Timing several would give other bits from run to run.
func (d *DNN) Prepare(c Conv) (WithWorkspace, error) {
	if err := dnnTypes.check(c.Type); err != nil {
		return nil, err
	}
	if err := d.context.Bind(); err != nil {
		return nil, err
	}
	defer d.context.Unbind()
	if d.handle == 0 {
		if err := d.do(&d.create, uintptr(unsafe.Pointer(&d.handle))); err != nil {
			return nil, declined(err) // as for a GPU that it does not know
		}
	}
	op := &convolution{descriptors: descriptors{DNN: d}}
	operation := op.describe(c)
	op.choose(c, op.finished(dnnGraph, attr(graphOperations, typeDescriptor, operation), attr(graphHandle, typeHandle, d.handle)))
	if op.err != nil {
		op.Release()
		return nil, declined(op.err)
	}
	return op, nil
}

func (op *convolution) describe(c Conv) uintptr {
	h, w, names := c.H, c.W, dnnOperations[c.Result]
	pair := func(name uintptr, h, w int) attribute { return attr(name, typeInt64, int64(h), int64(w)) }
	alpha, beta := attr(names.alpha, typeFloat, float32(1)), attr(names.beta, typeFloat, float32(0))
	if c.Type == dtype.Float64 {
		alpha, beta = attr(names.alpha, typeDouble, 1.0), attr(names.beta, typeDouble, 0.0)
	}
	// cuDNN derives the groups from the shapes.
	return op.finished(names.kind,
		attr(names.input, typeDescriptor, op.tensor(ConvInput, c.Type, c.Batch, c.Groups*c.In, h.In, w.In)),
		attr(names.weight, typeDescriptor, op.tensor(ConvWeight, c.Type, c.Groups*c.Out, c.In, h.Size, w.Size)),
		attr(names.output, typeDescriptor, op.tensor(ConvOutput, c.Type, c.Batch, c.Groups*c.Out, h.Out, w.Out)),
		attr(names.convolution, typeDescriptor, op.finished(dnnConvolution,
			attr(convolutionType, typeDataType, dnnTypes.codes[dtype.Compute(c.Type)]),
			attr(convolutionMode, typeConvolutionMode, uint32(crossCorrelation)), attr(convolutionAxes, typeInt64, int64(2)),
			pair(convolutionBefore, h.Padding, w.Padding), pair(convolutionAfter, h.Padding, w.Padding),
			pair(convolutionDilations, h.Dilation, w.Dilation), pair(convolutionStrides, h.Stride, w.Stride))),
		alpha, beta)
}

func (op *convolution) tensor(part ConvPart, t dtype.Type, shape ...int) uintptr {
	if op.err == nil && layout.Count(shape) > math.MaxInt32 {
		op.err = errors.New("many kernels of cuDNN index with 32 bits")
	}
	n, c, h, w := int64(shape[0]), int64(shape[1]), int64(shape[2]), int64(shape[3])
	return op.finished(dnnTensor, attr(tensorType, typeDataType, dnnTypes.codes[t]),
		attr(tensorShape, typeInt64, n, c, h, w), attr(tensorStrides, typeInt64, h*w*c, 1, w*c, c),
		attr(tensorID, typeInt64, tensorIDs[part]), attr(tensorAlignment, typeInt64, int64(mem.Alignment)))
}

func (op *convolution) choose(c Conv, graph uintptr) {
	d := &op.descriptors
	heuristic := d.finished(dnnHeuristic, attr(heuristicGraph, typeDescriptor, graph), attr(heuristicMode, typeHeuristicMode, uint32(heuristicModeA)))
	configs := make([]uintptr, read[uintptr](d, heuristic, heuristicResults, typeDescriptor, nil))
	for i := range configs {
		configs[i] = d.blank(dnnConfig)
	}
	found := read(d, heuristic, heuristicResults, typeDescriptor, configs)
	for _, config := range configs[:min(found, len(configs))] {
		if !op.allows(c, config) {
			continue
		}
		plan, workspace := d.finished(dnnPlan, attr(planConfig, typeDescriptor, config), attr(planHandle, typeHandle, d.handle)), []int64{0}
		switch read(d, plan, planWorkspace, typeInt64, workspace); {
		case d.err == nil && workspace[0] <= int64(c.MaxWorkspace):
			op.plan, op.workspace = plan, int(workspace[0])
			return
		case !errors.Is(d.err, ErrOutOfMemory):
			d.err = nil // the heuristic also names engines that do not apply
		}
	}
	if d.err == nil {
		d.err = errors.New("cuDNN has none that is deterministic, direct and within the bound on memory")
	}
}

// allows rules out Winograd and FFT, which lose accuracy and spread a NaN beyond its windows.
func (op *convolution) allows(c Conv, config uintptr) bool {
	d := &op.descriptors
	engine, numerics, behavior := []uintptr{d.blank(dnnEngine)}, make([]uint32, numericalNotes), make([]uint32, behaviorNotes)
	read(d, config, configEngine, typeDescriptor, engine)
	numerics = numerics[:min(read(d, engine[0], engineNumerics, typeNumericalNote, numerics), numericalNotes)]
	behavior = behavior[:min(read(d, engine[0], engineBehavior, typeBehaviorNote, behavior), behaviorNotes)]
	banned := []uint32{noteNondeterministic, noteDownConverts, noteNarrowSums, noteWinograd, noteFFT}
	if c.Type == dtype.Float32 && !c.TF32 {
		banned = append(banned, noteTensorCore)
	}
	return d.err == nil && !slices.Contains(behavior, noteCompiles) && // which would take seconds in each process
		!slices.ContainsFunc(numerics, func(note uint32) bool { return slices.Contains(banned, note) })
}

func (op *convolution) WorkspaceBytes() int { return op.workspace }

func (op *convolution) Queue(s Stream, at []uint64) error {
	d := op.DNN
	if err := d.context.Bind(); err != nil {
		return err
	}
	defer d.context.Unbind()
	if s != d.stream {
		if err := d.do(&d.setStream, d.handle, uintptr(s)); err != nil {
			return err
		}
		d.stream = s
	}
	once := descriptors{DNN: d}
	defer once.Release()
	pack := once.finished(dnnPack, attr(packPointers, typePointer, at[:3]...), attr(packIDs, typeInt64, tensorIDs...), attr(packWorkspace, typePointer, at[3]))
	if once.err != nil {
		return once.err
	}
	return d.do(&d.execute, d.handle, op.plan, pack)
}
