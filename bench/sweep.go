package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/stat"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const (
	sweepTurn   = 0.008 // seconds
	sweepTarget = 0.9   // of PyTorch's speed
)

// sweepRow is a line, alone or with its gradients.
type sweepRow struct {
	line
	grad     bool
	floats   storage.DataType
	operands []string
	own      *reef
	err      error
	times    row
}

func sweepRows(wanted *regexp.Regexp, operands map[string]operand, more ...line) (rows []*sweepRow) {
	words := regexp.MustCompile(`[.']?\w+`)
	add := func(l line, suffix string) {
		r := &sweepRow{line: l, grad: suffix != "", floats: storage.Float32}
		for _, dt := range []storage.DataType{storage.BFloat16, storage.Float64} {
			if path.Base(l.name) == dt.String() {
				r.floats = dt
			}
		}
		for _, word := range words.FindAllString(l.torch, -1) {
			if _, ok := operands[word]; ok && !slices.Contains(r.operands, word) {
				r.operands = append(r.operands, word)
			}
		}
		if r.name = "op/" + l.name + suffix; wanted.MatchString(r.name) {
			rows = append(rows, r)
		}
	}
	for _, l := range slices.Concat(smoothLines, more) {
		add(l, "")
		add(l, "/grad")
	}
	for _, l := range plainLines {
		add(l, "")
	}
	return rows
}

// op is the name in package ops.
func (r *sweepRow) op() string { return strings.Split(r.name, "/")[1] }

// isMixed reports whether both sides round values within the op to BFloat16.
func (r *sweepRow) isMixed() bool { return r.op() == "Attention" && r.floats == storage.BFloat16 }

// build returns the op's results, and then the gradients of the first one for all float operands.
func (r *sweepRow) build(_ *graph.Graph, in []node) (out []node) {
	var args []reflect.Value
	for _, n := range in[:len(r.operands)] {
		args = append(args, reflect.ValueOf(n))
	}
	for _, y := range reflect.ValueOf(r.reef).Call(args) {
		out = append(out, y.Interface().(node))
	}
	if !r.grad {
		return out
	}
	y, wrt := out[0], slices.DeleteFunc(slices.Clone(in[:len(args)]), func(n node) bool { return !n.DataType().IsFloat() })
	seed := ops.Cast(ops.Reshape(ops.Slice(in[len(args)], 0, 0, layout.Count(y.Shape())), y.Shape()...), y.DataType())
	return append(out, graph.Grad(ops.Sum(ops.Mul(y, seed)), wrt...)...)
}

func (r *sweepRow) compile(s *supply) error {
	opts := []graph.Option{graph.Training()}
	if r.isMixed() {
		opts = append(opts, graph.MixedPrecision())
	}
	r.own = &reef{dev: s.dev, f: graph.NewFunc(s.dev, r.build, opts...)}
	names := r.operands
	if r.grad {
		names = append(slices.Clip(names), seeds)
	}
	for _, name := range names {
		t, err := s.tensor(name, r.floats)
		if err != nil {
			return err
		}
		r.own.in = append(r.own.in, t)
	}
	_, err := r.own.f.Plan(r.own.in...)
	return err
}

// measure checks Reef's results against PyTorch's, if that is there, and times both.
func (r *sweepRow) measure(torch *sweepPeer) (err error) {
	if r.own.out, err = r.own.f.Call(r.own.in...); err != nil {
		return err
	}
	peers := []peer{r.own}
	if torch != nil {
		var want [][]float64
		if err := torch.call(&want, "set_up", r.torch, r.operands, r.floats.String(), r.grad, sampleSize); err != nil {
			return fmt.Errorf("PyTorch ended: %w", err)
		}
		if err := r.check(want); err != nil {
			return err
		}
		peers = append(peers, torch)
	}
	times, err := takeTurnsOf(sweepTurn, 1, peers, *rounds)
	if err != nil {
		return err
	}
	if r.times.reef = times[0]; torch != nil {
		r.times.torch = times[1]
	}
	if *profile {
		kernels, err := r.own.f.Profile(r.own.in...)
		log.Print(r.name, ": ", kernels)
		return err
	}
	return nil
}

func (r *sweepRow) check(results [][]float64) error {
	if len(results) != len(r.own.out) {
		return fmt.Errorf("there are %d results in Reef, but %d in PyTorch", len(r.own.out), len(results))
	}
	for n, want := range results {
		got, err := stridedSample(r.own.out[n])
		if err != nil {
			return err
		}
		if len(got) != len(want) {
			return fmt.Errorf("%w: result %d has another size in PyTorch than %v", errWrong, n, r.own.out[n].Shape())
		}
		mean, deviation := stat.PopMeanStdDev(want, nil)
		tolerance := map[storage.DataType]float64{storage.Float64: 1e-10, storage.Float32: 1e-4, storage.BFloat16: 0x1p-7}[r.own.out[n].DataType()]
		if r.isMixed() {
			tolerance = 0x1p-4
		}
		if slices.Contains(randomOps, r.op()) {
			got[0], got[1] = stat.PopMeanStdDev(got, nil)
			want, tolerance = []float64{mean, deviation}, 0.15
		}
		for i, w := range want {
			if !(math.Abs(got[i]-w) <= tolerance*(math.Abs(w)+deviation)) {
				return fmt.Errorf("%w: value %d of result %d is %v in Reef, but %v in PyTorch", errWrong, i, n, got[i], w)
			}
		}
	}
	return nil
}

// stridedSample returns the elements that sweep.py does, in one transfer.
func stridedSample(t *storage.Tensor) ([]float64, error) {
	step := t.Len()/sampleSize | 1
	t, err := t.Reshape(-1)
	if err == nil {
		t, err = t.Slice(0, 0, t.Len()/step*step)
	}
	if err == nil {
		t, err = t.Reshape(-1, step)
	}
	if err == nil {
		t, err = t.Slice(1, step-1, step)
	}
	if err == nil {
		t, err = converted(t, storage.Float64)
	}
	if err != nil {
		return nil, err
	}
	return storage.ToSlice[float64](t)
}

// sweepPeer is a running twins/sweep.py.
type sweepPeer struct{ remote }

func startSweepPeer(folder string) (*sweepPeer, error) {
	p := &sweepPeer{remote{cmd: exec.Command(*pythonPath, filepath.Join(folder, "twins", "sweep.py"), folder, *deviceName, fmt.Sprint(runtime.GOMAXPROCS(0)))}}
	// Its threads still spin from one call to the next, but not on into Reef's turn.
	p.cmd.Env = append(os.Environ(), "KMP_BLOCKTIME=1", "GOMP_SPINCOUNT=30000")
	if err := os.CopyFS(folder, twins); err != nil {
		return nil, err
	}
	return p, p.launch()
}

func (*sweepPeer) results() ([]float64, error) { return nil, errors.ErrUnsupported }

func (p *sweepPeer) time(repeats int) (seconds float64, err error) {
	err = p.call(&seconds, "time", repeats)
	time.Sleep(2 * time.Millisecond)
	return seconds, err
}

// reportSweep compiles all rows side by side, and then measures one after another.
func reportSweep(out io.Writer, dev graph.Device, wanted *regexp.Regexp) (failures error) {
	s := &supply{dev: dev, operands: sweepOperands(8)}
	var more []line
	if dev != graph.CPU() {
		s.operands, more = sweepOperands(64), longAttentionLines()
	}
	rows := sweepRows(wanted, s.operands, more...)
	if len(rows) == 0 {
		return errors.New("no op matches; their names are like op/GELU, op/GELU/grad and op/Sum/columns/float64")
	}
	var torch *sweepPeer
	if *pythonPath != "" {
		var err error
		if s.folder, err = os.MkdirTemp("", "reef-bench"); err != nil {
			return err
		}
		defer os.RemoveAll(s.folder)
		if torch, err = startSweepPeer(s.folder); err != nil {
			return err
		}
		defer func() { failures = errors.Join(failures, torch.input.Close(), torch.cmd.Wait()) }()
	}
	var compilers errgroup.Group
	compilers.SetLimit(runtime.GOMAXPROCS(0))
	for _, r := range rows {
		compilers.Go(func() error { r.err = r.compile(s); return nil })
	}
	_ = compilers.Wait()
	begin := time.Now()
	for i, r := range rows {
		if time.Since(begin) > *limit {
			log.Printf("the -limit leaves out the %d rows from %s on", len(rows)-i, r.name)
			break
		}
		if r.err == nil {
			r.err = r.measure(torch)
		}
		if r.own = nil; r.err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", r.name, r.err))
		}
	}
	fmt.Fprintf(out, "%v, %d threads, %s.\n\n", dev, runtime.GOMAXPROCS(0), runtime.Version())
	writeSweep(out, slices.DeleteFunc(rows, func(r *sweepRow) bool { return r.times.reef == nil }))
	return failures
}

// writeSweep puts the lowest ratios first.
func writeSweep(out io.Writer, rows []*sweepRow) {
	var ratios []float64
	if len(rows) > 0 && rows[0].times.torch != nil {
		ratio := func(r *sweepRow) float64 { return r.times.speedup(r.times.torch) }
		slices.SortFunc(rows, func(a, b *sweepRow) int { return cmp.Compare(ratio(a), ratio(b)) })
		for _, r := range rows {
			ratios = append(ratios, ratio(r))
		}
		below, _ := slices.BinarySearch(ratios, sweepTarget)
		fmt.Fprintf(out, "%d of %d rows are below %v× PyTorch. The geometric mean is %.2f×.\n\n", below, len(rows), sweepTarget, stat.GeometricMean(ratios, nil))
	}
	fmt.Fprint(out, "| Op | Reef | PyTorch | Ratio |\n|---|--:|--:|--:|\n")
	for _, r := range rows {
		fmt.Fprintf(out, "| %s | %v | %v | %s |\n", r.name, r.times.reef, r.times.torch, r.times.ratio(r.times.torch))
	}
}
