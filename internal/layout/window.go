package layout

// Window says how a convolution or a pool slides along one axis. Tap t of output
// o reads the input at o·Stride + t·Dilation - Padding, if there is one.
//
// A Size of zero makes it adaptive: output o then covers the inputs from
// ⌊o·In/Out⌋ up to ⌈(o+1)·In/Out⌉, and Dilation is 1.
type Window struct {
	In, Out                         int
	Size, Stride, Padding, Dilation int
}

// Span is Count indices from First on.
type Span struct{ First, Count int }

// within returns the i in [0, n) for which start + i·step lies in [0, size).
func within(start, step, n, size int) Span {
	first := CeilDiv(max(-start, 0), step)
	end := min(CeilDiv(max(size-start, 0), step), n)
	if end <= first {
		return Span{}
	}
	return Span{first, end - first}
}

// Reads returns the inputs of output o, which lie Dilation apart.
func (w Window) Reads(o int) Span {
	if w.Size == 0 {
		return scaled(o, w.In, w.Out)
	}
	start := o*w.Stride - w.Padding
	taps := within(start, w.Dilation, w.Size, w.In)
	if taps.Count == 0 {
		return Span{}
	}
	return Span{start + taps.First*w.Dilation, taps.Count}
}

// Readers returns the outputs whose windows extend over input i.
func (w Window) Readers(i int) Span {
	if w.Size == 0 {
		return scaled(i, w.Out, w.In)
	}
	reach := (w.Size - 1) * w.Dilation
	return within(reach-w.Padding-i, w.Stride, w.Out, reach+1)
}

// scaled returns the indices out of to that overlap index i out of from.
func scaled(i, to, from int) Span {
	first := i * to / from
	return Span{first, CeilDiv((i+1)*to, from) - first}
}

// Tap returns the outputs for which tap t reads an input, and where it points for output 0.
func (w Window) Tap(t int) (outputs Span, start int) {
	start = t*w.Dilation - w.Padding
	return within(start, w.Stride, w.Out, w.In), start
}

// Conv is the geometry of a convolution of x[Batch, Groups·In, H.In, W.In] with
// w[Groups·Out, In, H.Size, W.Size], which gives y[Batch, Groups·Out, H.Out, W.Out].
type Conv struct {
	Batch, Groups int
	In, Out       int // channels per group
	H, W          Window
}

// Taps returns the number of weights per pair of channels.
func (c *Conv) Taps() int { return c.H.Size * c.W.Size }

// IsPointwise reports whether the input is its own patches.
func (c *Conv) IsPointwise() bool {
	return c.Groups == 1 && c.Taps() == 1 && c.H.Stride == 1 && c.W.Stride == 1 && c.H.Padding == 0 && c.W.Padding == 0 && c.H.In == c.H.Out && c.W.In == c.W.Out
}

// Extent bounds the positions that arise on the way to a window's taps.
func (w Window) Extent() int { return w.In + 2*w.Padding + w.Stride + w.Size*w.Dilation }

// Pool is the geometry of pooling x[Planes, H.In, W.In] to y[Planes, H.Out, W.Out].
type Pool struct {
	Planes int
	H, W   Window
	// CountPadding says that an average counts the padding in its window as zeros.
	CountPadding bool
}

// Divisor returns the share of one axis in the divisor of an average.
func (p *Pool) Divisor(w Window, o int) int {
	if !p.CountPadding {
		return w.Reads(o).Count
	}
	return min(w.Size, w.In+2*w.Padding-o*w.Stride)
}
