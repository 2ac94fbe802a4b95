package cpu

import (
	"bytes"
	"maps"
	"math/bits"
	"sync"
	"time"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

// Least implements backend.Limited. A call goes through all its tensors, so those are read at the rate of
// memory of that size. An intermediate value may still be in a cache that holds it.
func (p *program) Least(times []time.Duration) {
	tensors := 0
	for _, b := range p.plan.Buffers {
		if b.Slot != plan.Arena {
			tensors += b.Bytes()
		}
	}
	for i, k := range p.plan.Kernels {
		times[i] = time.Duration(1e9 * least(p.plan, k, tensors))
	}
}

// least returns seconds.
func least(p *plan.Plan, k *plan.Kernel, tensors int) (seconds float64) {
	if l, ok := k.Group.(*plan.Loop); ok {
		if l.IsStatic() {
			for _, inner := range l.Body.Kernels {
				seconds += float64(l.Steps) * least(l.Body, inner, 0)
			}
		}
		return seconds
	}
	touched, near := map[int]int{}, 0
	touch(touched, p, k)
	for b, n := range touched {
		if n *= p.Buffers[b].Type.Size(); p.Buffers[b].Slot == plan.Arena || tensors == 0 {
			near += n
		} else {
			seconds += float64(n) / readRate(tensors)
		}
	}
	return max(seconds+float64(near)/readRate(near), 2*products(p, k)/peakRate())
}

// touch notes how many elements of each buffer a kernel is sure to read or write.
func touch(touched map[int]int, p *plan.Plan, k *plan.Kernel) {
	note := func(buffer, n int) { touched[buffer] = max(touched[buffer], min(n, p.Buffers[buffer].Len)) }
	switch g := k.Group.(type) {
	case *finished:
		touch(touched, p, g.Main)
		touch(touched, p, g.Map)
	case *convChain:
		for _, link := range g.links {
			touch(touched, p, link.whole)
		}
		maps.DeleteFunc(touched, func(b, _ int) bool { return g.isInner(b) })
	case *softmax:
		note(g.src.Buffer, g.rows*g.cols)
		note(g.dst.Buffer, g.rows*g.cols)
	case *bands:
		for _, w := range g.Windows {
			note(w.Buffer, g.Count*w.Step)
		}
	default:
		for _, a := range appendAccesses(nil, k) {
			note(a.Buffer, a.Layout.Len())
		}
		if k.Op == ir.Call && readsSome(k.Value.Routine) {
			for _, a := range k.In {
				touched[a.Buffer] = min(touched[a.Buffer], k.Value.Len())
			}
		}
	}
}

func readsSome(r ir.Routine) bool {
	attention, _ := r.(ir.Attention)
	return r == ir.TakeRows{} || attention.Sequences > 0
}

// products returns the multiplications that a kernel is sure to do as matrix products.
func products(p *plan.Plan, k *plan.Kernel) (count float64) {
	switch g := k.Group.(type) {
	case *finished:
		return products(p, g.Main)
	case *convChain:
		for _, link := range g.links {
			count += products(p, link.whole)
		}
		return count
	case *bands:
		for _, inner := range g.Body.Kernels {
			count += float64(g.Count) * products(g.Body, inner)
		}
		return count
	}
	if k.Op == ir.MatMul {
		if count = float64(k.Out.Layout.Len()) * float64(k.In[0].Layout.Shape[2]); newMatMul(p, k).paired != nil {
			count /= 2 // a lane has two halves
		}
		return count
	} else if k.Op != ir.Call {
		return 0
	}
	switch r := k.Value.Routine.(type) {
	case ir.Conv:
		return kernel.ConvProducts(k.Value.Type, r.Conv)
	case ir.QuantizedProduct:
		return multiplyAdds(k)
	case ir.ByteProduct:
		return multiplyAdds(k) / 4 // a lane has four bytes
	case ir.Attention:
		if r.Sequences == 0 {
			return attentionWork(r) / weightWork(r) * float64(r.Width+r.ValueWidth)
		}
	}
	return 0
}

// onAllThreads returns the shortest of a few times that the threads take for some work each.
func onAllThreads(work func(thread int)) float64 {
	job, best := threadJob(work), time.Hour
	for range 6 {
		start := time.Now()
		kernel.Run(job, kernel.Threads(), new(kernel.Scratch))
		best = min(best, time.Since(start))
	}
	return max(best.Seconds(), 1e-9)
}

type threadJob func(thread int)

func (j threadJob) Do(part int, _ *kernel.Scratch) { j(part) }

// peakRate is in Float32 operations per second.
var peakRate = sync.OnceValue(func() float64 {
	flops := 4e6
	if kernel.Vectorized() {
		flops = 2e8
	}
	return flops * float64(kernel.Threads()) / onAllThreads(func(int) { kernel.MultiplyInCache(flops) })
})

// readRates are in bytes per second, for 64 KiB, 256 KiB and so on up to 64 MiB.
var readRates = func() (rates [6]func() float64) {
	for class := range rates {
		rates[class] = sync.OnceValue(func() float64 {
			data := kernel.Aligned(64 << 10 << (2 * class))
			kernel.Fill(data, 1)
			each, repeats := len(data)/kernel.Threads(), max(32<<20/len(data), 1)
			return float64(len(data)*repeats) / onAllThreads(func(thread int) {
				for range repeats {
					_ = bytes.IndexByte(data[thread*each:][:each], 0)
				}
			})
		})
	}
	return rates
}()

func readRate(size int) float64 {
	return readRates[min(max(bits.Len(uint(size>>16))-1, 0)/2, len(readRates)-1)]()
}
