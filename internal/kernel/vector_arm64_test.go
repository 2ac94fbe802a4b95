//go:build !noasm

package kernel

// extension is the variable by which some maps pick one of two ways.
var extension = &hasBF16
