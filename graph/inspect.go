package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Plan returns a listing of the fused kernels that Call would run for these
// inputs. It is meant for people, and its format may change.
func (f *Func) Plan(in ...*storage.Tensor) (string, error) {
	p, err := f.program(context.Background(), in)
	if err != nil {
		return "", err
	}
	return p.plan.String(), nil
}

// Graphviz returns the graph for these inputs in the DOT language: the ops as they
// were written, gradients included, before any fusion.
func (f *Func) Graphviz(in ...*storage.Tensor) (string, error) {
	if _, err := f.program(context.Background(), in); err != nil {
		return "", err
	}
	g, roots, err := f.trace(context.Background(), in)
	if err != nil {
		return "", err
	}
	ends := map[*Node]string{}
	for i, n := range roots {
		ends[n] += fmt.Sprint("\nresult ", i)
	}
	for _, v := range g.variables {
		if v.assigned {
			ends[v.latest], roots = ends[v.latest]+"\nassigned", append(slices.Clip(roots), v.latest)
		}
	}
	var dot strings.Builder
	dot.WriteString("digraph {\n\tnode [shape=box];\n")
	ids := map[*Node]int{}
	for id, n := range ancestors(roots, func(*Node) bool { return true }) {
		ids[n] = id
		fmt.Fprintf(&dot, "\tn%d [label=%q];\n", id, fmt.Sprint(n.op.Name, "\n", n, ends[n]))
		for _, in := range n.in {
			fmt.Fprintf(&dot, "\tn%d -> n%d;\n", ids[in], id)
		}
	}
	return dot.String() + "}\n", nil
}

// Profile has the time of each kernel of a call, in the order of Func.Plan.
type Profile []KernelTime

// KernelTime is one row of a Profile.
type KernelTime struct {
	Kernel string // for people; the format may change
	Time   time.Duration
	// Least is the machine's limit for the kernel: the longer of the times to do its products at the
	// peak rate, and to read as many bytes as it reads and writes. It is zero where that is not known.
	Least time.Duration
}

// Profile makes one call, which assigns variables as any other does, and times
// its kernels. Call the Func a few times first, to warm its memory. The first Profile
// on the CPU also measures the machine, which takes a fraction of a second and 64 MiB.
func (f *Func) Profile(in ...*storage.Tensor) (Profile, error) {
	p, err := f.program(context.Background(), in)
	if err != nil {
		return nil, err
	}
	profiler, ok := p.Program.(backend.Profiler)
	if !ok {
		return nil, fmt.Errorf("graph: %v cannot time its kernels", f.device)
	}
	timed, times := *p, make([]time.Duration, len(p.plan.Kernels))
	timed.Program = timedProgram{p.Program, profiler, times}
	if err := f.run(context.Background(), &timed, p.newResults(), in); errors.Is(err, errStale) {
		return f.Profile(in...)
	} else if err != nil {
		return nil, err
	}
	profile, least := make(Profile, len(times)), make([]time.Duration, len(times))
	if limited, ok := p.Program.(backend.Limited); ok {
		limited.Least(least)
	}
	for i, k := range p.plan.Kernels {
		profile[i] = KernelTime{k.String(), times[i], least[i]}
	}
	return profile, nil
}

type timedProgram struct {
	backend.Program
	backend.Profiler
	times []time.Duration
}

func (p timedProgram) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	return p.Profile(ctx, slots, p.times)
}

// String returns a table with the slowest kernels first, and equal ones in one row.
// A row has its share of the call's time, and how much of the machine's limit it reaches.
func (p Profile) String() string {
	times, least, counts := map[string]time.Duration{}, map[string]time.Duration{}, map[string]int{}
	var total time.Duration
	for _, k := range p {
		times[k.Kernel] += k.Time
		least[k.Kernel] += k.Least
		counts[k.Kernel]++
		total += k.Time
	}
	hasLimits := slices.ContainsFunc(p, func(k KernelTime) bool { return k.Least > 0 })
	table := fmt.Sprintf("%d kernels, %v\n", len(p), total.Round(time.Microsecond))
	for _, name := range slices.SortedFunc(maps.Keys(times), func(a, b string) int { return cmp.Or(cmp.Compare(times[b], times[a]), cmp.Compare(a, b)) }) {
		table += fmt.Sprintf("%10.1f µs %5.1f%%", times[name].Seconds()*1e6, 100*times[name].Seconds()/max(total, 1).Seconds())
		if hasLimits {
			table += fmt.Sprintf(" %4.0f%% of limit", 100*least[name].Seconds()/max(times[name], 1).Seconds())
		}
		table += fmt.Sprintf(" %3d× %s\n", counts[name], name)
	}
	return table
}
