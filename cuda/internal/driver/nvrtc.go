package driver

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/signals"
)

// NVRTC is the run-time compiler. Many goroutines may use it at once.
type NVRTC struct {
	version int // such as 13000 for 13.0
	archs   []int32

	errorString, create, compile, destroy function
	logSize, log                          function
	cubinSize, cubin, ptxSize, ptx        function
}

// Header is a file that a source may include.
type Header struct{ Name, Text string }

// LoadNVRTC finds the compiler of a major version of CUDA up to newest. It needs no GPU or driver.
func LoadNVRTC(newest int) (*NVRTC, error) {
	n := new(NVRTC)
	var version, archCount, archs function
	if err := nvrtcLibrary(runtime.GOOS, newest).load(map[string]*function{
		"nvrtcVersion": &version, "nvrtcGetNumSupportedArchs": &archCount, "nvrtcGetSupportedArchs": &archs,
		"nvrtcGetErrorString": &n.errorString,
		"nvrtcCreateProgram":  &n.create, "nvrtcCompileProgram": &n.compile, "nvrtcDestroyProgram": &n.destroy,
		"nvrtcGetProgramLogSize": &n.logSize, "nvrtcGetProgramLog": &n.log,
		"nvrtcGetCUBINSize": &n.cubinSize, "nvrtcGetCUBIN": &n.cubin, "nvrtcGetPTXSize": &n.ptxSize, "nvrtcGetPTX": &n.ptx,
	}); err != nil {
		return nil, err
	}
	var major, minor, count int32
	if err := n.do(&version, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))); err != nil {
		return nil, err
	}
	if err := n.do(&archCount, uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	n.version, n.archs = int(1000*major+10*minor), make([]int32, count)
	return n, n.do(&archs, uintptr(unsafe.Pointer(unsafe.SliceData(n.archs))))
}

//go:uintptrescapes
func (n *NVRTC) do(f *function, args ...uintptr) error {
	if code := uint32(f.callHeap(args...)); code != 0 {
		return fmt.Errorf("%s: %s", f.name, goString(n.errorString.callHeap(uintptr(code))))
	}
	return nil
}

// Version returns the compiler's version of CUDA, such as 13000 for 13.0.
func (n *NVRTC) Version() int { return n.version }

// Target returns the --gpu-architecture for a compute capability. For a GPU that
// is newer than the compiler, that is a virtual one, whose PTX the driver finishes.
func (n *NVRTC) Target(arch int) (string, error) {
	if arch == 90 {
		return "sm_90a", nil // which adds wgmma, and which every NVRTC from 12.0 on has
	} else if slices.Contains(n.archs, int32(arch)) {
		return fmt.Sprint("sm_", arch), nil
	}
	for _, older := range slices.Backward(n.archs) {
		if int(older) < arch {
			return fmt.Sprint("compute_", older), nil
		}
	}
	return "", fmt.Errorf("NVRTC %d does not support compute capability %d.%d: install an older one", n.version/1000, arch/10, arch%10)
}

// Compile returns an image for Context.Load.
func (n *NVRTC) Compile(source string, headers []Header, options []string) (image []byte, err error) {
	// NVRTC would answer SIGINT and SIGTERM by ending the process.
	signals.Shielded(func() { image, err = n.build(source, headers, options) })
	return image, err
}

func (n *NVRTC) build(source string, headers []Header, options []string) ([]byte, error) {
	var names, texts, flags []*byte
	for _, h := range headers {
		names, texts = append(names, cString(h.Name)), append(texts, cString(h.Text))
	}
	for _, o := range options {
		flags = append(flags, cString(o))
	}
	var program uintptr
	if err := n.do(&n.create, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(cString(source))), uintptr(unsafe.Pointer(cString("program.cu"))),
		uintptr(len(headers)), uintptr(unsafe.Pointer(unsafe.SliceData(texts))), uintptr(unsafe.Pointer(unsafe.SliceData(names)))); err != nil {
		return nil, err
	}
	defer func() { n.destroy.call(uintptr(unsafe.Pointer(&program))) }()
	if err := n.do(&n.compile, program, uintptr(len(flags)), uintptr(unsafe.Pointer(unsafe.SliceData(flags)))); err != nil {
		log, _ := n.output(program, &n.logSize, &n.log)
		return nil, fmt.Errorf("%w\n%s", err, trimNul(log))
	}
	if image, err := n.output(program, &n.cubinSize, &n.cubin); err != nil || len(image) > 0 {
		return image, err
	}
	return n.output(program, &n.ptxSize, &n.ptx)
}

func (n *NVRTC) output(program uintptr, size, get *function) ([]byte, error) {
	var bytes uintptr
	if err := n.do(size, program, uintptr(unsafe.Pointer(&bytes))); err != nil || bytes == 0 {
		return nil, err
	}
	out := make([]byte, bytes)
	return out, n.do(get, program, uintptr(unsafe.Pointer(&out[0])))
}
