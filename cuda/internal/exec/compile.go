package exec

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
)

// Compiler turns sources, which may include any file of kernels/, into images for
// one architecture. Many goroutines may use it at once.
type Compiler struct {
	nvrtc   *driver.NVRTC
	headers []driver.Header
	options []string
	setup   [sha256.Size]byte // digests all but the source that decides an image
	cache   *diskCache
}

// NewCompiler returns a Compiler without a cache. files has the folder kernels.
func NewCompiler(nvrtc *driver.NVRTC, arch int, files fs.FS) (*Compiler, error) {
	target, err := nvrtc.Target(arch)
	if err != nil {
		return nil, err
	}
	// Each operation rounds as IEEE 754 says, so fusing operations never changes a value.
	c := &Compiler{nvrtc: nvrtc, options: []string{
		"--gpu-architecture=" + target, "--std=c++17", "--device-as-default-execution-space",
		"--fmad=false", "--prec-div=true", "--prec-sqrt=true", "--ftz=false",
	}}
	if nvrtc.Version() >= 12040 {
		c.options = append(c.options, "--minimal") // compiles sooner without textures and the device runtime
	}
	if nvrtc.Version() >= 12090 {
		c.options = append(c.options, "--no-cache") // the driver's own would only hold each image again
	}
	entries, err := fs.ReadDir(files, "kernels")
	if err != nil {
		return nil, err
	}
	for _, f := range entries {
		text, err := fs.ReadFile(files, "kernels/"+f.Name())
		if err != nil {
			return nil, err
		}
		c.headers = append(c.headers, driver.Header{Name: f.Name(), Text: string(text)})
	}
	c.setup = sha256.Sum256(fmt.Appendf(nil, "%d %q %q", nvrtc.Version(), c.options, c.headers))
	return c, nil
}

func (c *Compiler) key(text string) cacheKey { return sha256.Sum256(append(c.setup[:], text...)) }

// Compile returns the image of a source.
func (c *Compiler) Compile(source string) ([]byte, error) {
	key := c.key(source)
	if image := c.cache.get(key); image != nil {
		return image, nil
	}
	image, err := c.nvrtc.Compile(source, c.headers, c.options)
	if err == nil {
		c.cache.put(key, image)
	}
	return image, err
}

// compileKernels makes one image of some kernels. For each, the cache then has the key of that image.
func (c *Compiler) compileKernels(sources []codegen.Source) (key cacheKey, image []byte, err error) {
	text := codegen.Module(sources...)
	if image, err = c.Compile(text); err != nil {
		return key, nil, err
	}
	key = c.key(text)
	for _, s := range sources {
		c.cache.put(c.key(s.Entry()), key[:])
	}
	return key, image, nil
}

func (c *Compiler) isCached(s codegen.Source) bool {
	_, ok := c.cachedImage(s)
	return ok
}

// cachedImage returns the key of an image that has a kernel.
func (c *Compiler) cachedImage(s codegen.Source) (key cacheKey, ok bool) {
	ok = copy(key[:], c.cache.get(c.key(s.Entry()))) == len(key)
	return key, ok
}

func (c *Compiler) readImage(key cacheKey) ([]byte, error) {
	if image := c.cache.get(key); image != nil {
		return image, nil
	}
	return nil, errors.New("the kernel cache has lost an image")
}
