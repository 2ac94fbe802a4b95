//go:build !(linux && (amd64 || arm64))

package signals

// Restoring only calls f on this system.
func Restoring(f func()) { f() }

// Shielded only calls f on this system.
func Shielded(f func()) { f() }
