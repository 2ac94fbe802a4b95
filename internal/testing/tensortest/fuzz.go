package tensortest

import "testing"

// AllocatesAtMost fails the test if f allocates more than bytes, beyond a mebibyte for buffers of a fixed size.
func AllocatesAtMost(t testing.TB, bytes int, f func()) {
	t.Helper()
	if got, limit := Allocated(f), uint64(bytes+1<<20); got > limit {
		t.Errorf("%d bytes were allocated, above the bound of %d", got, limit)
	}
}

// Expansion bounds what a reader allocates for each byte of deflated input, which may stand for 1,032.
const Expansion = 8 * 1032
