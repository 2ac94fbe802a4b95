package mem

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// View is typed, strided access to a Block.
type View struct {
	Block  *Block
	Type   dtype.Type
	Layout layout.Layout
}

// NewView returns a row-major view of a new Block.
func NewView(t dtype.Type, shape []int) View {
	return View{NewBlock(layout.Count(shape)*t.Size(), nil), t, layout.Contiguous(shape)}
}

// NewResult is NewView for what a call will overwrite, and drop if it fails. Its memory is not cleared first.
func NewResult(t dtype.Type, shape []int) View {
	v := NewView(t, shape)
	v.Block.isResult = true
	return v
}

func (v *View) on(base uint64) Strided { return Strided{base, v.Type, v.Layout} }

// Span returns the half-open range of the block's bytes that the view reaches.
func (v *View) Span() (lo, hi int) {
	lo, hi = v.Layout.Span()
	return lo * v.Type.Size(), hi * v.Type.Size()
}

// IsWhole reports whether the view has every element of a block of the given size.
func (v *View) IsWhole(size int) bool {
	return v.Layout.Len()*v.Type.Size() == size && !v.Layout.Repeats()
}

// Check reports whether the block was closed, or resized to less than the view needs.
func (v *View) Check() error {
	_, hi := v.Span()
	v.Block.mu.Lock()
	defer v.Block.mu.Unlock()
	return v.Block.check(hi)
}

// Acquire is Block.Acquire for the view. It returns the block's address, not the first element's.
func (v *View) Acquire(space Space, mode Mode) (Ref, error) {
	_, hi := v.Span()
	if mode == Overwrite && !v.IsWhole(hi) {
		mode = Update
	}
	return v.Block.Acquire(space, mode, hi)
}

// Copy casts src into dst, which has as many elements, and leaves dst current in
// the given space. Of a block on the other side, only the elements in view cross.
func Copy(space Space, dst, src *View) error {
	if dst.Layout.Len() == 0 || dst.Block == src.Block && dst.Type == src.Type && dst.Layout.Equal(src.Layout) {
		return nil
	}
	from := src.Block.Status()
	plain := dst.Type == src.Type && dst.Layout.IsContiguous() && src.Layout.IsContiguous()
	switch stale := from.Device != space && (space != nil || !from.OnHost); {
	case Overlaps(dst, src):
		return copyThrough(space, space, dst, src)
	case !stale || !from.OnHost && from.Device == nil:
	case from.OnHost && plain:
		return transfer(space, nil, dst, src)
	case from.OnHost:
		return copyThrough(space, nil, dst, src)
	case space != nil:
		return copyAcross(space, from.Device, dst, src, plain)
	case src.IsWhole(from.Size):
	case plain:
		return transfer(nil, from.Device, dst, src)
	default:
		return copyThrough(nil, from.Device, dst, src)
	}
	return transfer(space, space, dst, src)
}

// copyThrough gathers src into a temporary in one space before it copies in another.
func copyThrough(space, first Space, dst, src *View) error {
	temp := NewView(src.Type, src.Layout.Shape)
	defer temp.Block.Close()
	if err := Copy(first, &temp, src); err != nil {
		return err
	}
	return transfer(space, space, dst, &temp)
}

// copyAcross copies between two devices, through the host unless they are linked.
func copyAcross(space, from Space, dst, src *View, plain bool) error {
	if l, ok := space.(Linked); !ok || !l.Reaches(from) {
		return copyThrough(space, nil, dst, src)
	}
	if plain {
		return transfer(space, from, dst, src)
	}
	gathered := NewView(src.Type, src.Layout.Shape)
	defer gathered.Block.Close()
	if err := Copy(from, &gathered, src); err != nil {
		return err
	}
	return copyThrough(space, space, dst, &gathered)
}

// transfer copies within one space, or contiguous bytes between the host and a device or between linked devices.
func transfer(dstSpace, srcSpace Space, dst, src *View) error {
	from, err := src.Acquire(srcSpace, Read)
	if err != nil {
		return err
	}
	defer src.Block.Release(nil)
	to, err := dst.Acquire(dstSpace, Overwrite)
	if err != nil {
		return err
	}
	defer dst.Block.Release(nil)

	dstLo, dstHi := dst.Span()
	srcLo, _ := src.Span()
	switch bytes := dstHi - dstLo; {
	case dstSpace != nil && srcSpace != nil && dstSpace != srcSpace:
		return dstSpace.(Linked).Fetch(to.Add(dstLo).Device, srcSpace, from.Add(srcLo).Device, bytes)
	case dstSpace != nil && srcSpace != nil:
		return dstSpace.Copy(dst.on(to.Device), src.on(from.Device))
	case dstSpace != nil:
		return dstSpace.Upload(to.Add(dstLo).Device, kernel.Slice[byte](from.Add(srcLo).Host, bytes))
	case srcSpace != nil:
		return srcSpace.Download(kernel.Slice[byte](to.Add(dstLo).Host, bytes), from.Add(srcLo).Device)
	}
	job := hostCopies.Take()
	job.run(dst, src, to, from)
	hostCopies.Put(job)
	return nil
}

// hostCopy is the working memory of a copy, kept so that a warm one allocates nothing.
type hostCopy struct {
	copier  kernel.Copier
	scratch kernel.Scratch
}

var hostCopies Idle[hostCopy]

func (c *hostCopy) run(dst, src *View, to, from Ref) {
	c.copier.Reset(dst.Layout, dst.Type, src.Layout, src.Type)
	c.copier.Dst, c.copier.Src = to.Host, from.Host
	kernel.Run(&c.copier, c.copier.Parts(), &c.scratch)
	c.copier.Dst, c.copier.Src = nil, nil
	c.scratch.Forget()
}
