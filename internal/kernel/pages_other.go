//go:build !linux

package kernel

func preferHugePages([]byte) {}

// Discard leaves memory to the garbage collector.
func Discard([]byte) {}
