package kernel

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
)

func containerOf(files map[string]string) []controlGroup {
	root := fstest.MapFS{
		"proc/self/cgroup":    {Data: []byte("4:memory:/job\n0::/a/b\n")},
		"proc/self/mountinfo": {Data: []byte("30 25 0:26 / /cg rw - cgroup2 cgroup2 rw\n31 25 0:27 / /v1 rw - cgroup cgroup rw,memory\n")},
	}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return groupsWithMemoryLimits(root)
}

func inContainer(t *testing.T, files map[string]string) {
	old := limitingGroups
	t.Cleanup(func() { limitingGroups = old })
	limitingGroups = func() []controlGroup { return containerOf(files) }
}

func TestContainerRoom(t *testing.T) {
	const swap = "MemFree: 9 kB\nSwapFree: 2 kB\n"
	for name, c := range map[string]struct {
		want  int
		files map[string]string
	}{
		"no limit":     {math.MaxInt, map[string]string{"cg/a/b/memory.max": "max\n", "v1/job/memory.limit_in_bytes": "9223372036854771712\n"}},
		"cached files": {1200, map[string]string{"cg/a/b/memory.max": "1600\n", "cg/a/b/memory.stat": "anon 200\nfile 900\nshmem 100\n"}},
		"an ancestor":  {500, map[string]string{"cg/a/b/memory.max": "1600", "cg/a/memory.max": "3200", "cg/a/memory.stat": "anon 2500"}},
		"full":         {0, map[string]string{"cg/a/b/memory.max": "1600", "cg/a/b/memory.stat": "anon 1600"}},
		"swap":         {3548, map[string]string{"cg/a/b/memory.max": "1600", "cg/a/b/memory.swap.max": "max", "proc/meminfo": swap}},
		"no swap":      {1500, map[string]string{"cg/a/b/memory.max": "1600", "cg/a/b/memory.swap.max": "0", "proc/meminfo": swap}},
		"version 1": {1250, map[string]string{
			"v1/job/memory.limit_in_bytes": "1600", "v1/job/memory.stat": "rss 1\ntotal_rss 300", "v1/job/memory.memsw.limit_in_bytes": "1650", "proc/meminfo": swap,
		}},
		"nonsense": {1500, map[string]string{"cg/a/memory.max": "-?", "cg/a/b/memory.max": "1600", "cg/a/b/memory.stat": "anon"}},
	} {
		if inContainer(t, c.files); containerRoom() != c.want {
			t.Errorf("%s: got %d, want %d", name, containerRoom(), c.want)
		}
	}
}

// The container counts none of the memory, since nothing touches it.
func TestManySmallAllocationsMeetAContainersLimit(t *testing.T) {
	inContainer(t, map[string]string{"cg/a/b/memory.max": fmt.Sprint(256 << 20), "proc/self/status": "RssAnon: 1 kB"})
	var held [][]byte
	var err error
	for len(held) < 100 && err == nil {
		err = Afford(4<<20, func() { held = append(held, make([]byte, 4<<20)) })
	}
	if err == nil || !strings.Contains(err.Error(), "container's limit") || len(held) > 60 || len(held) < 20 {
		t.Errorf("after %d MiB: %v", 4*len(held), err)
	}
	runtime.KeepAlive(held)
	if err := Afford(64<<20, func() {}); err != nil {
		t.Errorf("with that memory free again: %v", err)
	}
}

type greedyJob struct {
	part int
	done atomic.Int32
}

func (j *greedyJob) Do(part int, s *Scratch) {
	if part == j.part {
		s.Memory(64 << 20)
	}
	Slice[byte](s.Memory(100), 100)[99] = 1
	j.done.Add(1)
}

func TestAShortageOnAnyThreadReachesTheCaller(t *testing.T) {
	inContainer(t, map[string]string{"cg/a/b/memory.max": fmt.Sprint(32 << 20)})
	var s Scratch
	run := func(job Job) (err error) {
		defer func() { err = Shortage(recover()) }()
		Run(job, 50, &s)
		return nil
	}
	for _, threads := range []int{1, 3} {
		restore := SetThreads(threads)
		for _, part := range []int{0, 49} {
			if err := run(&greedyJob{part: part}); err == nil || !strings.Contains(err.Error(), "out of memory") {
				t.Errorf("part %d on %d threads: got %v", part, threads, err)
			}
			if next := (&greedyJob{part: -1}); run(next) != nil || next.done.Load() != 50 {
				t.Errorf("the next job did %d parts", next.done.Load())
			}
		}
		restore()
	}
}
