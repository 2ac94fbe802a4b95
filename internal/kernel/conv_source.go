package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

// phase is the results along one axis that share their taps, as a window that slides over the source.
// A convolution has one. The gradient of its input has one for each remainder of the stride.
type phase struct {
	layout.Window
	first, pitch  int           // result o of the window is at first + o·pitch
	tap, tapPitch int           // its tap t is the weight's at tap + t·tapPitch
	before        int           // the taps of the earlier phases
	inside        []layout.Span // for each tap, the results for which it reads no padding
}

func forwardPhase(w layout.Window) phase { return phase{Window: w, pitch: 1, tapPitch: 1}.tabulated() }

func (p phase) tabulated() phase {
	p.inside = tabulate(p.Size, func(t int) layout.Span { outputs, _ := p.Tap(t); return outputs })
	return p
}

// backwardPhases returns the phases that take the outputs of w to its inputs.
func backwardPhases(w layout.Window) []phase {
	period := 1
	for period*w.Dilation%w.Stride != 0 {
		period++
	}
	phases := tabulate(min(w.Stride, w.In), func(i int) phase {
		window := layout.Window{In: w.Out, Out: layout.CeilDiv(w.In-i, w.Stride), Stride: 1, Dilation: period * w.Dilation / w.Stride}
		return phase{Window: window, first: i, pitch: w.Stride, tapPitch: -period}
	})
	for t := w.Size - 1; t >= max(w.Size-period, 0); t-- {
		reach := t*w.Dilation - w.Padding
		if i := (reach%w.Stride + w.Stride) % w.Stride; i < len(phases) {
			phases[i].tap, phases[i].Size, phases[i].Padding = t, t/period+1, (reach-i)/w.Stride
		}
	}
	before := 0
	for i, p := range phases {
		p.before, before = before, before+p.Size
		phases[i] = p.tabulated()
	}
	return phases
}

// source is an image whose channels are last, as the kernels read it: by runs, which are
// the channels of a tap. If those are few, a run is all the taps of a row of the window.
type source struct {
	images, bytes int // of a pixel
	joinsTaps     bool
	excess        int // the bytes that are read beyond a pixel
}

// runs returns the number of runs in a window, and of taps in a run.
func (s source) runs(h, w *phase) (runs, taps int) {
	if s.joinsTaps {
		return h.Size, w.Size
	}
	return h.Size * w.Size, 1
}

// addresses is a table of where the runs of some windows begin, with the memory that stands in for padding.
type addresses struct {
	table              []uintptr
	runStep, pixelStep int // in entries
	zeros, patches     []byte
	ring               Ring // of the image
}

const entryBytes = int(unsafe.Sizeof(uintptr(0)))

// layOut takes from m the memory for a table of the given pixels, with windows of up to h by w taps.
func (s source) layOut(m *carver, pixels, h, w int) addresses {
	runs, run, patches := h*w, s.bytes+s.excess, 2*(s.bytes+s.excess)
	if s.joinsTaps {
		runs, run, patches = h, w*s.bytes, pixels*h*w*s.bytes
	}
	return addresses{carve[uintptr](m, runs*pixels), pixels, 1, carve[byte](m, run), carve[byte](m, patches), Ring{}}
}

// locate fills the table for n windows of x from the first on. The zeros must have been cleared.
func (s source) locate(a *addresses, x unsafe.Pointer, h, w *phase, first, n int) {
	runs, taps := s.runs(h, w)
	perRow, zeros, patches := runs/h.Size, addressOf(a.zeros), a.patches
	line, step := w.In*s.bytes, w.Stride*s.bytes
	col, row, image := first%w.Out, first/w.Out%h.Out, first/w.Out/h.Out
	for done := 0; done < n; col = 0 {
		count, entries := min(n-done, w.Out-col), a.table[done*a.pixelStep:]
		for i := range h.Size {
			y := row*h.Stride + i*h.Dilation - h.Padding
			for j := range perRow {
				entries := entries[(i*perRow+j)*a.runStep:]
				if y < 0 || y >= h.In {
					ramp(entries, a.pixelStep, 0, count, zeros, 0)
					continue
				}
				left, right := w.inside[j], w.inside[j+taps-1]
				lo, hi := min(max(left.First-col, 0), count), min(max(right.First+right.Count-col, 0), count)
				if hi < lo || left.Count == 0 {
					hi = lo
				}
				from, start := unsafe.Add(x, a.ring.place(image*h.In+y)*line), (col*w.Stride+j*w.Dilation-w.Padding)*s.bytes
				ramp(entries, a.pixelStep, lo, hi, uintptr(from)+uintptr(start+lo*step), step)
				for k := 0; k < count-(hi-lo); k++ {
					k, address := k+(hi-lo)*flag(k >= lo), zeros
					if at := start + k*step; taps > 1 && at < line && at+taps*s.bytes > 0 {
						patch := patches[:taps*s.bytes]
						clear(patch)
						copy(patch[max(-at, 0):], Slice[byte](from, line)[max(at, 0):])
						address, patches = addressOf(patch), patches[len(patch):]
					}
					entries[k*a.pixelStep] = address
				}
			}
		}
		if done, row = done+count, row+1; row == h.Out {
			row, image = 0, image+1
		}
	}
	if s.excess > 0 && a.ring.Rows == 0 {
		s.keepInside(a, Slice[byte](x, s.images*h.In*line), runs, n)
	}
}

// next returns where the source of the n windows after those up to end begins to be new,
// and the step that goes through it in so many requests.
func (s source) next(x unsafe.Pointer, h, w *phase, end, n, requests int) (ahead uintptr, step int) {
	each, reach := float64(h.In*w.In*s.bytes)/float64(h.Out*w.Out), (h.Size-1)*h.Dilation+1-h.Stride-h.Padding
	return uintptr(x) + uintptr(int(each*float64(end))+reach*w.In*s.bytes), min(int(each*float64(n)/float64(requests))+1, cacheLine)
}

// ramp sets the entries from lo up to hi, which lie pitch apart, to addresses that lie step apart.
func ramp(entries []uintptr, pitch, lo, hi int, address uintptr, step int) {
	if pitch == 1 && hi-lo >= 8 && vectorRamp != nil {
		vectorRamp(Pointer(entries[lo:hi]), hi-lo, address, step)
		return
	}
	for i := lo * pitch; i < hi*pitch; i += pitch {
		*at[uintptr](Pointer(entries), i) = address
		address += uintptr(step)
	}
}

// vectorRamp speeds ramp up for at least four entries side by side.
var vectorRamp func(entries unsafe.Pointer, n int, address uintptr, step int)

// keepInside sends the runs whose excess would lie beyond x to a copy of its end.
func (s source) keepInside(a *addresses, x []byte, runs, n int) {
	end := x[max(len(x)-s.bytes-s.excess, 0):]
	clear(a.patches[copy(a.patches, end):])
	for run := range runs {
		for i := range n {
			entry := &a.table[run*a.runStep+i*a.pixelStep]
			if offset := *entry - addressOf(end); offset < uintptr(len(end)) {
				*entry = addressOf(a.patches) + offset
			}
		}
	}
}

func tabulate[E any](n int, f func(int) E) []E {
	table := make([]E, n)
	for i := range table {
		table[i] = f(i)
	}
	return table
}
