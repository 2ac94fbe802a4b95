package kernel

import (
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// controlGroup is a folder with the limits that Linux sets a container or a batch job.
type controlGroup struct {
	root    fs.FS
	dir     string
	unified bool // it is of version 2
}

func readText(root fs.FS, name ...string) string {
	text, _ := fs.ReadFile(root, strings.TrimPrefix(path.Join(name...), "/")) // no file, no limit
	return string(text)
}

func (g controlGroup) read(name string) string {
	return strings.TrimSpace(readText(g.root, g.dir, name))
}

// controlGroups returns the process's groups that may have a controller, and their ancestors.
func controlGroups(root fs.FS, controller string) (all []controlGroup) {
	groups := map[string]string{} // by the type of their file system
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case fields[1] == "":
			groups["cgroup2"] = fields[2]
		case slices.Contains(strings.Split(fields[1], ","), controller):
			groups["cgroup"] = fields[2]
		}
	}
	for line := range strings.Lines(readText(root, "proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) == 0 || groups[system[0]] == "" {
			continue
		}
		// A container may have only a part of the tree mounted.
		below, ok := strings.CutPrefix(groups[system[0]]+"/", strings.TrimSuffix(mount[3], "/")+"/")
		for dir := path.Clean("/" + below); ok; dir, ok = path.Dir(dir), dir != "/" {
			all = append(all, controlGroup{root, path.Join(mount[4], dir), system[0] == "cgroup2"})
		}
	}
	return all
}

// memoryLimit returns zero for none, which is written as "max" or as a huge number.
func (g controlGroup) memoryLimit() int64 {
	name := "memory.limit_in_bytes"
	if g.unified {
		name = "memory.max"
	}
	if limit, err := strconv.ParseInt(g.read(name), 10, 64); err == nil && limit > 0 && limit < 1<<60 {
		return limit
	}
	return 0
}

// memoryRoom returns the bytes that the group's processes may still touch, less a margin. Cached files make way.
func (g controlGroup) memoryRoom() int64 {
	limit, stat := g.memoryLimit(), g.read("memory.stat")
	if limit == 0 {
		return math.MaxInt64
	}
	used, swap := numberAfter(stat, "anon")+numberAfter(stat, "shmem"), numberAfter(readText(g.root, "proc/meminfo"), "SwapFree:")<<10
	allowed, err := strconv.ParseInt(g.read("memory.swap.max"), 10, 64)
	if !g.unified {
		used = numberAfter(stat, "total_rss") + numberAfter(stat, "total_shmem")
		allowed, err = strconv.ParseInt(g.read("memory.memsw.limit_in_bytes"), 10, 64)
		allowed -= limit
	}
	if err == nil {
		swap = min(swap, allowed)
	}
	return limit - min(limit/16, askedBytes) - used + swap
}

// numberAfter returns the number that follows a word, or zero.
func numberAfter(text, word string) int64 {
	words := strings.Fields(text)
	if i := slices.Index(words, word); i >= 0 && i+1 < len(words) {
		n, _ := strconv.ParseInt(words[i+1], 10, 64)
		return n
	}
	return 0
}

var limitingGroups = sync.OnceValue(func() []controlGroup {
	if runtime.GOOS != "linux" {
		return nil
	}
	return groupsWithMemoryLimits(os.DirFS("/"))
})

func groupsWithMemoryLimits(root fs.FS) []controlGroup {
	return slices.DeleteFunc(controlGroups(root, "memory"), func(g controlGroup) bool { return g.memoryLimit() == 0 })
}

// containerRoom returns how much more the process may allocate before the kernel would kill it.
func containerRoom() int {
	groups, room := limitingGroups(), int64(math.MaxInt)
	if len(groups) == 0 {
		return math.MaxInt
	}
	untouched := untouchedBytes(groups[0].root)
	for _, g := range groups {
		room = min(room, g.memoryRoom()-untouched)
	}
	return int(max(room, 0))
}

// untouchedBytes returns what Go has allocated and a group does not count yet, since nothing was written there.
func untouchedBytes(root fs.FS) int64 {
	status := readText(root, "proc/self/status")
	touched := (numberAfter(status, "RssAnon:") + numberAfter(status, "VmSwap:")) << 10
	if touched == 0 {
		return 0
	}
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return max(int64(samples[0].Value.Uint64()-samples[1].Value.Uint64())-touched, 0)
}
