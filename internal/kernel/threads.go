package kernel

import (
	"io/fs"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
)

// Threads returns how many goroutines can compute at once: GOMAXPROCS, unless the affinity
// mask or the CPU quota that the process started with allows fewer. More would only spin and wait.
func Threads() int {
	n := int(cores.Load())
	if n == 0 {
		n = runtime.NumCPU()
		if runtime.GOOS == "linux" {
			n = int(min(float64(n), math.Ceil(cpuQuota(os.DirFS("/")))))
		}
		cores.Store(int64(n))
	}
	return min(runtime.GOMAXPROCS(0), n)
}

var cores atomic.Int64 // zero until it is needed

// SetThreads makes Threads return n whatever the machine has, so that a test can try other splits of the work.
func SetThreads(n int) (restore func()) {
	oldCores, oldProcs := cores.Swap(int64(n)), runtime.GOMAXPROCS(n)
	return func() {
		cores.Store(oldCores)
		runtime.GOMAXPROCS(oldProcs)
	}
}

// cpuQuota returns the smallest quota, in cores, of the process's control groups and their ancestors, or
// +Inf. Go's runtime reads it too, but keeps it to itself, and ignores it once GOMAXPROCS is set.
func cpuQuota(root fs.FS) float64 {
	least := math.Inf(1)
	for _, g := range controlGroups(root, "cpu") {
		limit := g.read("cpu.max")
		if !g.unified {
			limit = g.read("cpu.cfs_quota_us") + " " + g.read("cpu.cfs_period_us")
		}
		least = min(least, parseQuota(limit))
	}
	return least
}

// parseQuota takes a quota and its period. No quota is written as "max" or -1.
func parseQuota(limit string) float64 {
	if fields := strings.Fields(limit); len(fields) == 2 {
		quota, _ := strconv.Atoi(fields[0])
		period, _ := strconv.Atoi(fields[1])
		if quota > 0 && period > 0 {
			return float64(quota) / float64(period)
		}
	}
	return math.Inf(1)
}
