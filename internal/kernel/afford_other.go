//go:build !unix && !windows

package kernel

// WebAssembly has no way to ask, and 4 GiB of addresses.
func systemGrants(bytes int) bool { return bytes < 1<<31 }
