package kernel

import "golang.org/x/sys/windows"

func systemGrants(bytes int) bool {
	address, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err == nil && windows.VirtualFree(address, 0, windows.MEM_RELEASE) == nil
}
