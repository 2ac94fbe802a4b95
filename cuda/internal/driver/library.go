package driver

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// PathVariable names the list of directories that are searched first for NVIDIA's libraries.
const PathVariable = "REEF_CUDA_PATH"

// The major versions of CUDA that Reef can use.
const (
	oldestMajor = 12
	// NewestMajor accepts every library that Reef knows.
	NewestMajor = 13
)

// library says how to find one of NVIDIA's libraries.
type library struct {
	title  string
	files  []string // the preferred one first
	helper string   // a pattern for the files beside it that it loads by name
	advice string
}

func driverLibrary(goos string) library {
	l := library{title: "the NVIDIA driver", files: []string{"libcuda.so.1"},
		advice: "install it from https://www.nvidia.com/drivers, or start the container with --gpus all"}
	if goos == "windows" {
		l.files = []string{"nvcuda.dll"}
	}
	return l
}

// toolkitLibrary fills in the versions of CUDA up to newest.
func toolkitLibrary(title, condaPackage, pattern, helper string, newest int) library {
	newest = min(newest, NewestMajor)
	l := library{title: title, helper: helper, advice: fmt.Sprintf(
		"install the CUDA %d toolkit from https://developer.nvidia.com/cuda-downloads or conda-forge's %s, or set %s to the directory that has it",
		newest, condaPackage, PathVariable)}
	for major := newest; major >= oldestMajor; major-- {
		l.files = append(l.files, fmt.Sprintf(pattern, major))
	}
	return l
}

func nvrtcLibrary(goos string, newest int) library {
	if goos == "windows" {
		return toolkitLibrary("NVRTC", "cuda-nvrtc", "nvrtc64_%d0_0.dll", "nvrtc-builtins64_*.dll", newest)
	}
	return toolkitLibrary("NVRTC", "cuda-nvrtc", "libnvrtc.so.%d", "libnvrtc-builtins.so.??.?", newest)
}

func cublasLibrary(goos string, newest int) library {
	if goos == "windows" {
		return toolkitLibrary("cuBLAS", "libcublas", "cublas64_%d.dll", "", newest)
	}
	return toolkitLibrary("cuBLAS", "libcublas", "libcublas.so.%d", "", newest)
}

func cublasLtLibrary(goos string, newest int) library {
	if goos == "windows" {
		return toolkitLibrary("cuBLASLt", "libcublas", "cublasLt64_%d.dll", "", newest)
	}
	return toolkitLibrary("cuBLASLt", "libcublas", "libcublasLt.so.%d", "", newest)
}

func cudnnLibrary(goos string) library {
	l := library{title: "cuDNN", files: []string{"libcudnn.so.9"},
		advice: "install cuDNN 9 from https://developer.nvidia.com/cudnn or conda-forge's libcudnn, or set " + PathVariable + " to the directory that has it"}
	if goos == "windows" {
		l.files, l.helper = []string{"cudnn64_9.dll"}, "cudnn_*64_9.dll"
	}
	return l
}

// directories returns where to look, in order. The empty name stands for the system's own search.
func directories() (dirs []string) {
	for _, dir := range filepath.SplitList(os.Getenv(PathVariable)) {
		if abs, err := filepath.Abs(dir); dir != "" && err == nil {
			dirs = append(dirs, abs)
		}
	}
	dirs = append(dirs, "")
	if runtime.GOOS != "windows" {
		return append(dirs, "/usr/local/cuda/lib64", "/opt/cuda/lib64")
	}
	if root := os.Getenv("CUDA_PATH"); root != "" { // set by the toolkit's installer
		dirs = append(dirs, filepath.Join(root, "bin", "x64"), filepath.Join(root, "bin"))
	}
	return dirs
}

// function is an entry point of a library.
type function struct {
	name    string
	address uintptr
}

// load opens the library and looks up the functions.
func (l library) load(functions map[string]*function) error {
	handle, path, err := l.open()
	if err != nil {
		return err
	}
	for name, f := range functions {
		address, err := findSymbol(handle, name)
		if err != nil {
			return fmt.Errorf("%s (%s) is too old, since it lacks %s: %s", l.title, path, name, l.advice)
		}
		*f = function{name, address}
	}
	return nil
}

func (l library) open() (handle uintptr, path string, err error) {
	broken := ""
	for _, dir := range directories() {
		for _, file := range l.files {
			path = filepath.Join(dir, file)
			if _, err := os.Stat(path); dir != "" && err != nil {
				continue
			}
			if handle, err = openLibrary(path); err == nil {
				l.openHelpers(dir)
				return handle, path, nil
			}
			if dir != "" {
				broken += fmt.Sprintf("; %s does not load: %v", path, err)
			}
		}
	}
	return 0, "", fmt.Errorf("%s was not found (%s%s): %s", l.title, strings.Join(l.files, " or "), broken, l.advice)
}

// openHelpers loads files that the system's search would not find in dir.
func (l library) openHelpers(dir string) {
	if dir == "" || l.helper == "" {
		return
	}
	paths, _ := filepath.Glob(filepath.Join(dir, l.helper))
	for _, path := range paths {
		_, _ = openLibrary(path) // if the library needs it, the library reports that
	}
}

// frame is heap memory for the arguments of one call, which would otherwise be allocated anew.
type frame struct {
	args       [24]uintptr
	node       kernelNodeParams
	launch     launchConfig
	attributes [2]launchAttribute
}

var frames = sync.Pool{New: func() any { return new(frame) }}

// call runs the function. A pointer must be converted to uintptr in the argument
// list itself, which moves what it points at to the heap and keeps that alive.
//
//go:uintptrescapes
func (f *function) call(args ...uintptr) uintptr { return f.callHeap(args...) }

// callHeap is call without allocations. The compiler knows nothing of pointers among its
// arguments: they must point into the heap, and the caller must keep them alive.
func (f *function) callHeap(args ...uintptr) uintptr {
	fr := frames.Get().(*frame)
	result := callC(f.address, fr.args[:copy(fr.args[:], args)])
	frames.Put(fr)
	return result
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

// goString copies the string at an address that C returned.
func goString(address uintptr) string {
	p := *(*unsafe.Pointer)(unsafe.Pointer(&address))
	if p == nil {
		return ""
	}
	n := 0
	for *(*byte)(unsafe.Add(p, n)) != 0 {
		n++
	}
	return string(unsafe.Slice((*byte)(p), n))
}

func trimNul(text []byte) string {
	s, _, _ := strings.Cut(string(text), "\x00")
	return s
}
