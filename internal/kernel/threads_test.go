package kernel

import (
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/fstest"
)

func TestThreadsAreNoMoreThanCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.NumCPU() + 5))
	if n := Threads(); n < 1 || n > runtime.NumCPU() {
		t.Errorf("%d threads for %d cores", n, runtime.NumCPU())
	}
	defer SetThreads(runtime.NumCPU() + 3)()
	if Threads() != runtime.NumCPU()+3 {
		t.Error("a test cannot have more")
	}
}

func TestCPUQuota(t *testing.T) {
	const (
		groups, mounts = "proc/self/cgroup", "proc/self/mountinfo"
		unified        = "30 25 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"
	)
	for name, c := range map[string]struct {
		want  float64
		files map[string]string
	}{
		"no files":    {math.Inf(1), nil},
		"no quota":    {math.Inf(1), map[string]string{groups: "0::/\n", mounts: unified, "cg/cpu.max": "max 100000\n"}},
		"a container": {1.5, map[string]string{groups: "0::/\n", mounts: unified, "cg/cpu.max": "150000 100000\n"}},
		"an ancestor": {2, map[string]string{
			groups: "0::/a/b\n", mounts: unified, "cg/a/b/cpu.max": "800 100\n", "cg/a/cpu.max": "200 100\n", "cg/c/cpu.max": "1 100\n",
		}},
		"version 1, partly mounted": {3, map[string]string{
			groups:                  "5:cpuset:/x\n4:cpu,cpuacct:/pod/c\n0::/\n",
			mounts:                  unified + "31 25 0:27 /pod /v1 rw - cgroup cgroup rw,cpu,cpuacct\n",
			"v1/c/cpu.cfs_quota_us": "300\n", "v1/c/cpu.cfs_period_us": "100\n", "v1/cpu.cfs_quota_us": "-1\n", "v1/cpu.cfs_period_us": "100\n",
		}},
		"nonsense": {math.Inf(1), map[string]string{groups: "?\n0::/\n", mounts: " - \n" + unified, "cg/cpu.max": "5 0"}},
	} {
		root := fstest.MapFS{}
		for name, text := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := cpuQuota(root); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

// stoppingJob has parts that last until they are stopped, which the last of its threads to arrive does.
type stoppingJob struct {
	threads int32
	begun   atomic.Int32
	stop    chan struct{}
}

func (j *stoppingJob) Do(_ int, s *Scratch) {
	if j.begun.Add(1) == j.threads {
		close(j.stop)
	}
	for !s.Stopped() {
		runtime.Gosched()
	}
}

func TestAStopReachesEveryThread(t *testing.T) {
	for _, threads := range []int32{1, 3} {
		restore := SetThreads(int(threads))
		job := &stoppingJob{threads: threads, stop: make(chan struct{})}
		if Run(job, 100, &Scratch{Stop: job.stop}); job.begun.Load() != threads {
			t.Errorf("%d parts began on %d threads", job.begun.Load(), threads)
		}
		restore()
	}
}
