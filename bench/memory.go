package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/reef-ml/reef/graph"
)

// Peak memory is how far a fresh process's resident set grows from just before
// it gets the problem until it has taken some steps. Only Linux reports that.

// resident returns a field of a process's status, in bytes.
func resident(pid int, field string) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kilobytes int
	_, scanErr := fmt.Sscan(rest, &kilobytes)
	return 1024 * kilobytes, errors.Join(err, scanErr)
}

// resetPeak makes a process's VmHWM start again from its present size.
func resetPeak(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

func growth(pid int, setUp func() (peer, error)) (int, error) {
	before, err := resident(pid, "VmRSS")
	if err != nil {
		return 0, err
	}
	p, err := setUp()
	if err != nil {
		return 0, err
	}
	_, resultsErr := p.results()
	_, timeErr := p.time(3)
	peak, err := resident(pid, "VmHWM")
	return peak - before, errors.Join(resultsErr, timeErr, err)
}

// ownPeak is the work of the child that reefPeak starts.
func ownPeak(w workload) (int, error) {
	return growth(os.Getpid(), func() (peer, error) {
		p, err := newProblem(w)
		if err != nil {
			return nil, err
		}
		return newReef(graph.CPU(), p)
	})
}

func reefPeak(w workload) (bytes int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	out, err := exec.Command(self, append(os.Args[1:], "-peak-of", w.name)...).Output()
	if err == nil {
		_, err = fmt.Sscan(string(out), &bytes)
	}
	return bytes, err
}

func torchPeak(path string, w workload) (int, error) {
	py, err := startPython(path, "cpu")
	if err != nil {
		return 0, err
	}
	defer py.close()
	p, err := newProblem(w)
	if err != nil {
		return 0, err
	}
	return growth(py.cmd.Process.Pid, func() (peer, error) { return py, py.setUp(p, false) })
}
