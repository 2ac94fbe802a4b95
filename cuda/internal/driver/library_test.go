package driver

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

func TestLibraryNames(t *testing.T) {
	for _, c := range []struct {
		got  library
		want []string
	}{
		{driverLibrary("linux"), []string{"libcuda.so.1"}},
		{driverLibrary("windows"), []string{"nvcuda.dll"}},
		{nvrtcLibrary("linux", 14), []string{"libnvrtc.so.13", "libnvrtc.so.12"}},
		{nvrtcLibrary("windows", 13), []string{"nvrtc64_130_0.dll", "nvrtc64_120_0.dll"}},
		{cublasLibrary("linux", 12), []string{"libcublas.so.12"}}, // an older driver cannot run a newer library
		{cublasLibrary("windows", 13), []string{"cublas64_13.dll", "cublas64_12.dll"}},
		{cublasLtLibrary("linux", 13), []string{"libcublasLt.so.13", "libcublasLt.so.12"}},
		{cublasLtLibrary("windows", 12), []string{"cublasLt64_12.dll"}},
		{cudnnLibrary("linux"), []string{"libcudnn.so.9"}},
		{cudnnLibrary("windows"), []string{"cudnn64_9.dll"}},
	} {
		if !slices.Equal(c.got.files, c.want) {
			t.Errorf("%s has the files %q, want %q", c.got.title, c.got.files, c.want)
		}
	}
}

func TestTheOverrideComesFirst(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	t.Setenv(PathVariable, strings.Join([]string{first, "", second}, string(os.PathListSeparator)))
	if got := directories()[:3]; !slices.Equal(got, []string{first, second, ""}) {
		t.Errorf("the search begins with %q", got)
	}
}

func TestAMissingLibrarySaysHowToGetIt(t *testing.T) {
	dir := t.TempDir()
	t.Setenv(PathVariable, dir)
	damaged := filepath.Join(dir, "reef-absent.12")
	if err := os.WriteFile(damaged, []byte("not a library"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := toolkitLibrary("Absent", "absent-package", "reef-absent.%d", "", 13).load(nil)
	for _, want := range []string{"Absent was not found", "reef-absent.13", damaged + " does not load", "absent-package", PathVariable} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %q: %v", want, err)
		}
	}
}

func TestAMissingTypeNamesTheOthers(t *testing.T) {
	_, err := new(BLAS).Prepare(Gemm{Type: dtype.Int32, Result: dtype.Int32})
	if want := "cuBLAS has no int32, only float16, bfloat16, float32, float64"; err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
	if _, err := new(DNN).Prepare(Conv{Type: dtype.Int64}); err == nil || !strings.HasPrefix(err.Error(), "cuDNN has no int64, only float16") {
		t.Errorf("got %v", err)
	}
}

func TestNodeParamsMatchTheDriver(t *testing.T) {
	if !supported {
		t.Skip("there is no driver for this system")
	}
	var p kernelNodeParams
	if unsafe.Sizeof(p) != 72 || unsafe.Offsetof(p.args) != 40 {
		t.Errorf("the struct has %d bytes and its arguments at %d", unsafe.Sizeof(p), unsafe.Offsetof(p.args))
	}
}
