package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"
)

// cu has the driver's entry points, once loadDriver has succeeded.
var cu struct {
	init, version, errorName, errorString                                      function
	deviceCount, device, deviceName, attribute, retain, setCurrent             function
	alloc, free, hostAlloc, hostAddress, memset, upload, download, copy        function
	streamCreate, streamSync, streamQuery, eventCreate, eventRecord, eventSync function
	eventRecordFlags, eventElapsed, eventDestroy, totalMemory, enablePeer      function
	streamWait, load, unload, function, setAttribute, launch                   function
	beginCapture, captureInfo, endCapture, graphDestroy                        function
	instantiate, setParams, update, graphLaunch, execDestroy                   function
}

var driverFunctions = map[string]*function{
	"cuInit":                            &cu.init,
	"cuDriverGetVersion":                &cu.version,
	"cuGetErrorName":                    &cu.errorName,
	"cuGetErrorString":                  &cu.errorString,
	"cuDeviceGetCount":                  &cu.deviceCount,
	"cuDeviceGet":                       &cu.device,
	"cuDeviceGetName":                   &cu.deviceName,
	"cuDeviceGetAttribute":              &cu.attribute,
	"cuDevicePrimaryCtxRetain":          &cu.retain,
	"cuCtxSetCurrent":                   &cu.setCurrent,
	"cuDeviceTotalMem_v2":               &cu.totalMemory,
	"cuCtxEnablePeerAccess":             &cu.enablePeer,
	"cuMemAlloc_v2":                     &cu.alloc,
	"cuMemFree_v2":                      &cu.free,
	"cuMemHostAlloc":                    &cu.hostAlloc,
	"cuMemHostGetDevicePointer_v2":      &cu.hostAddress,
	"cuMemsetD8Async":                   &cu.memset,
	"cuMemcpyHtoDAsync_v2":              &cu.upload,
	"cuMemcpyDtoHAsync_v2":              &cu.download,
	"cuMemcpyDtoDAsync_v2":              &cu.copy,
	"cuStreamCreate":                    &cu.streamCreate,
	"cuStreamSynchronize":               &cu.streamSync,
	"cuStreamQuery":                     &cu.streamQuery,
	"cuStreamWaitEvent":                 &cu.streamWait,
	"cuEventCreate":                     &cu.eventCreate,
	"cuEventRecord":                     &cu.eventRecord,
	"cuEventSynchronize":                &cu.eventSync,
	"cuEventElapsedTime":                &cu.eventElapsed,
	"cuEventDestroy_v2":                 &cu.eventDestroy,
	"cuEventRecordWithFlags":            &cu.eventRecordFlags,
	"cuModuleLoadData":                  &cu.load,
	"cuModuleUnload":                    &cu.unload,
	"cuModuleGetFunction":               &cu.function,
	"cuFuncSetAttribute":                &cu.setAttribute,
	"cuLaunchKernelEx":                  &cu.launch,
	"cuStreamBeginCapture_v2":           &cu.beginCapture,
	"cuStreamGetCaptureInfo_v2":         &cu.captureInfo,
	"cuStreamEndCapture":                &cu.endCapture,
	"cuGraphDestroy":                    &cu.graphDestroy,
	"cuGraphInstantiateWithFlags":       &cu.instantiate,
	"cuGraphExecKernelNodeSetParams_v2": &cu.setParams,
	"cuGraphExecUpdate_v2":              &cu.update,
	"cuGraphLaunch":                     &cu.graphLaunch,
	"cuGraphExecDestroy":                &cu.execDestroy,
}

// Constants of cuda.h.
const (
	errorOutOfMemory = 2
	errorNoDevice    = 100
	errorNotReady    = 600
	errorPeerEnabled = 704
	errorGraphUpdate = 910

	attributeMultiprocessors = 16
	attributeMajor           = 75
	attributeMinor           = 76
	attributeCooperative     = 95
	attributeSharedBytes     = 97

	hostAllocPortable   = 1
	hostAllocDeviceMap  = 2
	streamNonBlocking   = 1
	eventDisableTiming  = 2
	eventRecordExternal = 1
	captureModeRelaxed  = 2

	launchCooperative               = 2
	launchClusterDimension          = 4
	launchProgrammaticSerialization = 6
	functionMaxDynamicShared        = 8
)

// kernelNodeParams is CUDA_KERNEL_NODE_PARAMS_v2.
type kernelNodeParams struct {
	function    Function
	grid, block [3]uint32
	sharedBytes uint32
	args        *unsafe.Pointer
	_           [3]uintptr // extra, kern, ctx
}

// launchConfig is CUlaunchConfig.
type launchConfig struct {
	grid, block [3]uint32
	sharedBytes uint32
	stream      Stream
	attributes  *launchAttribute
	count       uint32
}

// launchAttribute is CUlaunchAttribute.
type launchAttribute struct {
	id    uint64
	value [8]uint64
}

var (
	startsEarly = launchAttribute{launchProgrammaticSerialization, [8]uint64{1}}
	cooperates  = launchAttribute{launchCooperative, [8]uint64{1}}
)

// callError is a CUresult other than success.
type callError struct {
	function string
	code     uint32
}

func (e *callError) Error() string {
	var name, text uintptr
	cu.errorName.call(uintptr(e.code), uintptr(unsafe.Pointer(&name)))
	cu.errorString.call(uintptr(e.code), uintptr(unsafe.Pointer(&text)))
	return fmt.Sprintf("%s: %s (%s, %d)", e.function, goString(text), goString(name), e.code)
}

func (e *callError) Is(target error) bool {
	return target == ErrOutOfMemory && e.code == errorOutOfMemory
}

func hasCode(err error, code uint32) bool {
	e, ok := errors.AsType[*callError](err)
	return ok && e.code == code
}

func check(f *function, result uintptr) error {
	if code := uint32(result); code != 0 {
		return &callError{f.name, code}
	}
	return nil
}

// callDriver calls a function that needs no context.
//
//go:uintptrescapes
func callDriver(f *function, args ...uintptr) error { return check(f, f.callHeap(args...)) }

var errNoDevice = errors.New("the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")

var loadDriver = sync.OnceValue(func() error {
	if !supported {
		return fmt.Errorf("NVIDIA has no CUDA for %s/%s", runtime.GOOS, runtime.GOARCH)
	}
	if err := driverLibrary(runtime.GOOS).load(driverFunctions); err != nil {
		return err
	}
	switch err := callDriver(&cu.init, 0); {
	case hasCode(err, errorNoDevice):
		return errNoDevice
	case err != nil:
		return fmt.Errorf("the NVIDIA driver does not start, so check nvidia-smi: %w", err)
	}
	return nil
})

// Count returns the number of devices, and an error if that is zero.
func Count() (int, error) {
	if err := loadDriver(); err != nil {
		return 0, err
	}
	var count int32
	err := callDriver(&cu.deviceCount, uintptr(unsafe.Pointer(&count)))
	if err == nil && count == 0 {
		err = errNoDevice
	}
	return int(count), err
}

// Open returns the primary context of a device, which other libraries in the process share.
func Open(ordinal int) (Context, error) {
	switch count, err := Count(); {
	case err != nil:
		return nil, err
	case ordinal < 0 || ordinal >= count:
		return nil, fmt.Errorf("there is no GPU %d: the driver finds %d, numbered from 0", ordinal, count)
	}
	var device, version, major, minor, multiprocessors, cooperative, shared int32
	if err := callDriver(&cu.device, uintptr(unsafe.Pointer(&device)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	var memory uintptr
	c, name := new(context), make([]byte, 256)
	if err := errors.Join(
		callDriver(&cu.version, uintptr(unsafe.Pointer(&version))),
		callDriver(&cu.deviceName, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), uintptr(device)),
		callDriver(&cu.attribute, uintptr(unsafe.Pointer(&major)), attributeMajor, uintptr(device)),
		callDriver(&cu.attribute, uintptr(unsafe.Pointer(&minor)), attributeMinor, uintptr(device)),
		callDriver(&cu.attribute, uintptr(unsafe.Pointer(&multiprocessors)), attributeMultiprocessors, uintptr(device)),
		callDriver(&cu.attribute, uintptr(unsafe.Pointer(&cooperative)), attributeCooperative, uintptr(device)),
		callDriver(&cu.attribute, uintptr(unsafe.Pointer(&shared)), attributeSharedBytes, uintptr(device)),
		callDriver(&cu.totalMemory, uintptr(unsafe.Pointer(&memory)), uintptr(device)),
		callDriver(&cu.retain, uintptr(unsafe.Pointer(&c.handle)), uintptr(device)),
	); err != nil {
		return nil, err
	}
	c.properties = Properties{trimNul(name), int(10*major + minor), int(multiprocessors), int(memory), int(version), int(cooperative * shared)}
	return bind(c, ordinal)
}
