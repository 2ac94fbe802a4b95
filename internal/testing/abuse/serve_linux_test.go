package abuse_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/reef-ml/reef/internal/testing/abuse"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
)

func residentBytes() int {
	var mapped, resident int
	tt.Must(fmt.Sscan(string(tt.Must(os.ReadFile("/proc/self/statm"))), &mapped, &resident))
	return resident * os.Getpagesize()
}

// BenchmarkBurst reports how much the process has grown just after a burst, and two idle seconds later.
func BenchmarkBurst(b *testing.B) {
	for _, callers := range []int{1, 16} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			debug.FreeOSMemory()
			f, x, before := stem(), floats(1, 3, 224, 224), residentBytes()
			for b.Loop() {
				abuse.Together(callers, func(int) { tt.Must(f.Call(x)) })
			}
			b.ReportMetric(float64(residentBytes()-before)/1e6, "peak-MB")
			time.Sleep(2 * time.Second)
			b.ReportMetric(float64(residentBytes()-before)/1e6, "retained-MB")
			runtime.KeepAlive(f)
		})
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	tt.Must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkThreads should report the same whatever GOMAXPROCS is above the number of cores.
func BenchmarkThreads(b *testing.B) {
	f, x := inference(nn.NewTransformerBlock(rand.New(rand.NewPCG(1, 2)), 256, 4, 1024)), floats(1, 64, 256)
	for _, callers := range []int{1, 4} {
		for _, procs := range []int{runtime.NumCPU(), 32 * runtime.NumCPU()} {
			b.Run(fmt.Sprintf("callers=%d/GOMAXPROCS=%d", callers, procs), func(b *testing.B) {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
				times, start := make([]time.Duration, callers*b.N), cpuTime()
				abuse.Together(callers, func(caller int) {
					out := tt.Must(f.Call(x))
					for i := range b.N {
						begun := time.Now()
						tt.Must(0, f.CallInto(out, x))
						times[caller*b.N+i] = time.Since(begun)
					}
				})
				slices.Sort(times)
				b.ReportMetric((cpuTime()-start).Seconds()*1e3/float64(len(times)), "cpu-ms/call")
				b.ReportMetric(times[len(times)/2].Seconds()*1e3, "p50-ms")
				b.ReportMetric(times[len(times)*99/100].Seconds()*1e3, "p99-ms")
			})
		}
	}
}
