package kernel

import (
	"os"

	"golang.org/x/sys/unix"
)

// preferHugePages spares large tensors most TLB misses and page faults. It is only advice.
func preferHugePages(memory []byte) {
	const hugePage = 2 << 20
	// It covers the rest of the last huge page too, which could not become one once part of it is in use.
	first := uintptr(Pointer(memory))
	end := (first + uintptr(len(memory)) + hugePage - 1) &^ (hugePage - 1)
	first &^= uintptr(os.Getpagesize() - 1)
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, first, end-first, unix.MADV_HUGEPAGE)
}

// Discard lets the system take the pages of large memory now, and not some time
// after the next garbage collection. Its contents are lost.
func Discard(memory []byte) {
	if page := os.Getpagesize(); len(memory) >= 1<<20 {
		memory = memory[-uintptr(Pointer(memory))%uintptr(page):]
		_ = unix.Madvise(memory[:len(memory)/page*page], unix.MADV_DONTNEED)
	}
}
