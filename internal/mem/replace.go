package mem

import "github.com/reef-ml/reef/internal/kernel"

// Defer makes a new block read as what fill writes into its zeros. Fill runs when the
// bytes are first needed, so never if all of them are overwritten before that.
func (b *Block) Defer(fill func(host []byte) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.deferred = fill
}

// settle runs the deferred fill.
func (b *Block) settle() error {
	err := b.toHost(Overwrite)
	if err == nil {
		err = b.deferred(b.host)
	}
	if b.hostCurrent = err == nil; err == nil {
		b.deferred = nil
	}
	return err
}

// IsVacant reports whether the block has no host memory, and would take another's in Move.
func (b *Block) IsVacant() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.isVacant()
}

func (b *Block) isVacant() bool {
	return b.host == nil && b.allocator == nil && b.room <= b.size && !b.closed && !b.resident
}

// Move is Copy to the host between whole, row-major views of one type and shape, where
// src is on Go's heap and is not used again. A vacant dst takes its memory.
func Move(dst, src *View) error {
	b := dst.Block
	b.mu.Lock()
	takes := b.isVacant()
	if takes {
		b.host = src.Block.host
	}
	b.mu.Unlock()
	if !takes {
		defer kernel.Discard(src.Block.host)
		return Copy(nil, dst, src)
	}
	_, err := dst.Acquire(nil, Overwrite)
	if err == nil {
		b.Release(nil)
	}
	return err
}
