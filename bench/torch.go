package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/npy"
)

//go:embed peer.py
var peerScript string

// python is a running peer.py.
type python struct {
	remote
	version string
	dir     string
	gpu     bool
	loaded  *storage.Storage // the numbers that it has
}

func startPython(path, device string) (p *python, err error) {
	p = &python{remote: remote{cmd: exec.Command(path, "-c", peerScript, device, fmt.Sprint(runtime.GOMAXPROCS(0)))}, gpu: device == "cuda"}
	if exec.Command(path, "-c", "import torch, numpy").Run() != nil {
		return nil, fmt.Errorf("%s cannot import torch and numpy; name another with -python", path)
	}
	if p.dir, err = os.MkdirTemp("", "reef-bench"); err != nil {
		return nil, err
	}
	if err := p.launch(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(p.dir))
	}
	if err := p.ask(&p.version, "version"); err != nil {
		return nil, errors.Join(err, p.close())
	}
	return p, nil
}

func (p *python) close() error {
	return errors.Join(p.input.Close(), p.cmd.Wait(), os.RemoveAll(p.dir))
}

func (p *python) ask(answer any, method string, args ...any) error {
	if err := p.call(answer, method, args...); err != nil {
		return fmt.Errorf("PyTorch's %s: %w", method, err)
	}
	return nil
}

// setUp sends a problem. With compiled, PyTorch runs it through torch.compile.
func (p *python) setUp(problem problem, compiled bool) error {
	tensors := map[string]*storage.Tensor{}
	x := problem.inputs[0]
	if x.Storage() != p.loaded {
		all, err := storage.FromStorage(x.Storage())
		if err == nil && x.DataType() == storage.BFloat16 { // which NumPy lacks
			narrow := all
			all, err = storage.New(storage.Float32, narrow.Len())
			err = errors.Join(err, storage.Copy(all, narrow))
		}
		if err != nil {
			return err
		}
		tensors["numbers"], p.loaded = all, x.Storage()
	}
	for _, param := range nn.Params(problem.net) {
		t, err := param.Variable.Value()
		if err != nil {
			return err
		}
		tensors["labels"], tensors[param.Name] = problem.inputs[1], t
	}
	files := map[string]string{}
	for name, t := range tensors {
		files[name] = filepath.Join(p.dir, name+".npy")
		if err := npy.Save(files[name], t); err != nil {
			return err
		}
	}
	return p.ask(new(any), "set_up", problem.torch, files, x.DataType().String(), x.Shape(), problem.mixed, compiled || problem.compiled, problem.fromHost, problem.strict)
}

func (p *python) results() (values []float64, err error) {
	err = p.ask(&values, "results", sampleSize, checkedSteps)
	return values, err
}

// spinTime outlasts the 200 ms for which OpenMP's threads spin, on the cores that the next peer needs.
const spinTime = 220 * time.Millisecond

func (p *python) time(repeats int) (seconds float64, err error) {
	if err = p.ask(&seconds, "time", repeats); !p.gpu {
		time.Sleep(spinTime)
	}
	return seconds, err
}
