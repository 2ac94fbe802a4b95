package kernel

import (
	"os"

	"golang.org/x/sys/unix"
)

// preferHugePages spares large tensors most TLB misses and page faults. It is only advice.
func preferHugePages(memory []byte) {
	skip := int(-uintptr(Pointer(memory)) % uintptr(os.Getpagesize()))
	_ = unix.Madvise(memory[skip:], unix.MADV_HUGEPAGE)
}

// Discard lets the system take the pages of large memory now, and not some time
// after the next garbage collection. Its contents are lost.
func Discard(memory []byte) {
	if page := os.Getpagesize(); len(memory) >= 1<<20 {
		memory = memory[-uintptr(Pointer(memory))%uintptr(page):]
		_ = unix.Madvise(memory[:len(memory)/page*page], unix.MADV_DONTNEED)
	}
}
