package kernel

import "testing"

// A page that went back to the system reads as zeros.
func TestOutgrownMemoryGoesBackAtOnce(t *testing.T) {
	const size = 2 << 20
	var s Scratch
	old := Slice[byte](s.Memory(size), size)
	old[size/2] = 1
	if s.Memory(size); old[size/2] != 1 {
		t.Error("asking for the same size lost the contents")
	}
	if s.Memory(size + 1); old[size/2] != 0 {
		t.Error("the outgrown memory is still resident")
	}
}
