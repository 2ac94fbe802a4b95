//go:build !linux && !darwin && !noasm

package kernel

func detectBF16() bool { return false }
