// Command bench times Reef beside PyTorch, ONNX Runtime and stock Gorgonia, on the
// same data and in one run, and checks that their results agree. It prints Markdown
// tables; docs/performance.md explains the method.
//
// The workloads whose names begin with real/ are well-known models with random
// weights: -run ^real selects them, and -run '^[^r]' the others. The one of 8 billion
// weights runs only on a GPU, and only if the pattern contains "8b".
//
// A pattern that contains "op/" selects from the sweep instead: every op of package
// ops, alone and with its gradients, beside PyTorch.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/reef-ml/reef/cuda"
	"github.com/reef-ml/reef/graph"
)

var (
	deviceName = flag.String("device", "cpu", "cpu or cuda")
	pattern    = flag.String("run", "", "run only the workloads that match this `regexp`")
	pythonPath = flag.String("python", "python3", "an `interpreter` that has PyTorch, or \"\" to go without")
	withStock  = flag.Bool("gorgonia", true, "time stock Gorgonia too, on the CPU")
	compiled   = flag.Bool("compile", false, "run PyTorch's chain and models through torch.compile")
	rounds     = flag.Int("rounds", 5, "turns for each peer")
	scaling    = flag.Bool("scaling", false, "time Reef against itself: at odd sizes, at ten times the size, and on one thread")
	profile    = flag.Bool("profile", false, "print the time of each of Reef's kernels to standard error")
	chartPath  = flag.String("chart", "", "draw the speedups over PyTorch in this SVG or PNG `file`")
	peakOf     = flag.String("peak-of", "", "only print the bytes of memory that this `workload` takes in Reef")
	limit      = flag.Duration("limit", 5*time.Minute, "cut a side's stream or the sweep short, or give up on torch.compile for a real model, after this `time`")
	together   = flag.Int("together", max(runtime.GOMAXPROCS(0)/2, 1), "load this `many` real models at once, and run torch.compile on them, before timing each alone")
	served     = flag.String("serve", "", "only be Reef's side of this real `workload`, for another run of this command")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func openDevice(name string) (graph.Device, error) {
	switch name {
	case "cpu":
		return graph.CPU(), nil
	case "cuda":
		return cuda.Open(0)
	}
	return nil, fmt.Errorf("-device must be cpu or cuda, not %q", name)
}

func run() error {
	if *rounds < 1 || *together < 1 || *limit <= 0 {
		return errors.New("-rounds, -together and -limit must be positive")
	}
	dev, err := openDevice(*deviceName)
	if err != nil {
		return err
	}
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		return err
	}
	if strings.Contains(*pattern, "op/") {
		return reportSweep(os.Stdout, dev, wanted)
	}
	size := sizesFor(dev != graph.CPU(), false, 1)
	chosen := slices.DeleteFunc(append(workloads(size), machineWorkloads(size)...), func(w workload) bool {
		return !wanted.MatchString(w.name) || *peakOf != "" && w.name != *peakOf || *asRank != "" && w.name != *asRank
	})
	reals := realWorkloads(trueShapes, size.gpu)
	if i := slices.IndexFunc(reals, func(w realWorkload) bool { return w.name == *served }); i >= 0 {
		return serve(dev, reals[i], os.Stdin, os.Stdout)
	}
	onlySmall := *asRank != "" || *ranks != 0 || *peakOf != ""
	reals = slices.DeleteFunc(reals, func(w realWorkload) bool {
		return onlySmall || !wanted.MatchString(w.name) || w.huge && !strings.Contains(*pattern, "8b")
	})
	if len(chosen)+len(reals) == 0 || *served != "" {
		return errors.New("no workload matches; their names are like norm/float32/rows/p=2, train/mlp and real/minilm/b1x16")
	}
	if *asRank != "" {
		return runAsRank(chosen[0])
	}
	if *ranks != 0 {
		return reportRanks(os.Stdout, chosen)
	}
	if *scaling {
		return errors.Join(reportScaling(os.Stdout, dev, wanted, *rounds), reportRealScaling(os.Stdout, dev, reals, *rounds))
	}
	if *peakOf != "" {
		bytes, err := ownPeak(chosen[0])
		fmt.Println(bytes)
		return err
	}

	return report(dev, size, chosen, reals)
}

// report prints the table of the small workloads, and then those of the real models.
func report(dev graph.Device, size sizes, chosen []workload, reals []realWorkload) (err error) {
	s := session{dev: dev, compiled: *compiled, profile: *profile, stock: *withStock && !size.gpu, rounds: *rounds}
	versions := ""
	if *pythonPath != "" && len(chosen) > 0 {
		if s.python, err = startPython(*pythonPath, *deviceName); err != nil {
			log.Print("going on without PyTorch: ", err)
		} else {
			defer s.python.close()
			versions = ", PyTorch " + s.python.version
		}
	}
	var models *suite
	if len(reals) > 0 {
		if models, err = newSuite(size.gpu); err != nil {
			return err
		}
		defer models.close()
		versions = cmp.Or(models.versions, versions)
	}
	l, err := measureLimits(dev, size)
	if err != nil {
		return err
	}
	title := fmt.Sprintf("%v, %d threads, %s%s", dev, runtime.GOMAXPROCS(0), runtime.Version(), versions)
	fmt.Printf("%s. Limits: copy %.0f GB/s", title, l.copy/1e9)
	if !size.gpu {
		fmt.Printf(", read %.0f GB/s, %.0f GFLOP/s", l.read/1e9, l.flops/1e9)
	}
	if fmt.Println("."); len(chosen) > 0 {
		fmt.Print("\n", tableHeader)
	}
	var rows []row
	var failures error
	for _, w := range chosen {
		r, err := s.measure(w)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", w.name, err))
			continue
		}
		r.write(os.Stdout, l)
		rows = append(rows, r)
	}
	summarize(os.Stdout, rows)
	if !size.gpu && runtime.GOOS == "linux" {
		failures = errors.Join(failures, reportMemory(chosen, s.python != nil))
	}
	if models != nil {
		more, err := models.report(os.Stdout, reals, l)
		rows, failures = append(rows, more...), errors.Join(failures, err)
	}
	if *chartPath != "" {
		failures = errors.Join(failures, chart(*chartPath, title, rows))
	}
	return failures
}

func reportMemory(chosen []workload, withTorch bool) error {
	for _, w := range chosen {
		if w.name != "train/cnn" && w.name != "train/gpt" {
			continue
		}
		own, err := reefPeak(w)
		if err != nil {
			return err
		}
		fmt.Printf("\nPeak memory of %s: Reef %d MiB", w.name, own>>20)
		if withTorch {
			other, err := torchPeak(*pythonPath, w)
			if err != nil {
				return err
			}
			fmt.Printf(", PyTorch %d MiB", other>>20)
		}
		fmt.Println(".")
	}
	return nil
}
