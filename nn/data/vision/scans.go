package vision

import (
	"bytes"
	"encoding/binary"
)

// maxScans bounds the passes that a JPEG makes over all its pixels, each of which may take only a few bytes. Encoders write about ten.
const maxScans = 100

// scans counts those of a JPEG. As the decoder does, it passes over bytes that begin no segment.
func scans(file []byte) (n int) {
	const stuffed, firstRestart, lastRestart, start, end, scan, fill = 0, 0xd0, 0xd7, 0xd8, 0xd9, 0xda, 0xff
	for file = bytes.TrimPrefix(file, []byte{fill, start}); ; {
		if _, file, _ = bytes.Cut(file, []byte{fill}); len(file) < 3 || file[0] == end {
			return n
		}
		if marker := file[0]; marker != stuffed && marker != fill && (marker < firstRestart || marker > lastRestart) {
			if marker == scan {
				n++
			}
			file = file[min(1+int(binary.BigEndian.Uint16(file[1:])), len(file)):]
		}
	}
}
