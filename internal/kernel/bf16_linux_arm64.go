//go:build !noasm

package kernel

import (
	"slices"

	"golang.org/x/sys/unix"
)

func detectBF16() bool {
	const hwcap2, bf16 = 26, 1 << 14
	pairs, _ := unix.Auxv() // none if it fails
	return slices.ContainsFunc(pairs, func(p [2]uintptr) bool { return p[0] == hwcap2 && p[1]&bf16 != 0 })
}
