//go:build !linux

package kernel

// PreferHugePages does nothing here.
func PreferHugePages([]byte) {}

// Discard leaves memory to the garbage collector.
func Discard([]byte) {}
