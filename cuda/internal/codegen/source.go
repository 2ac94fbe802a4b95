package codegen

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
)

// Source is all that decides a kernel's code. Launches with equal ones share it.
type Source struct {
	label, header, declarations, signature, body string
	threads, resident, sharedBytes               int
}

// Source returns the kernel's source. Its entry point's name begins with label, which must suit an identifier.
func (k Kernel) Source(label string) Source {
	if !k.Follows {
		k.Body = "follow();\n  " + k.Body
	}
	return Source{label, k.Header, k.Declarations, k.signature(), k.Body, cmp.Or(k.MaxThreads, k.Threads), k.Resident, cmp.Or(k.MaxSharedBytes, k.SharedBytes)}
}

// Entry returns the name of the entry point, which differs between sources that do.
func (s Source) Entry() string {
	sum := sha256.Sum256([]byte(s.text("")))
	return fmt.Sprintf("%s_%x", s.label, sum[:16])
}

// SharedBytes is the most dynamic shared memory that a block of any launch takes.
func (s Source) SharedBytes() int { return s.sharedBytes }

// Len is a measure of the work of compiling it.
func (s Source) Len() int { return len(s.declarations) + len(s.body) }

func (s Source) text(entry string) string {
	bounds := strconv.Itoa(s.threads)
	if s.resident > 0 {
		bounds += ", " + strconv.Itoa(s.resident)
	}
	return "#include \"" + s.header + "\"\nnamespace of_" + entry + " {\n" + s.declarations +
		"extern \"C\" __global__ void __launch_bounds__(" + bounds + ") " + entry + "(" + s.signature + ") {\n" +
		"  [[maybe_unused]] const u32 block = blockIdx.x;\n  " + s.body + "\n}\n}\n"
}

// Module returns the translation unit of some sources, of which equal ones count once.
func Module(sources ...Source) string {
	var out strings.Builder
	seen := map[Source]bool{}
	for _, s := range sources {
		if !seen[s] {
			seen[s] = true
			out.WriteString(s.text(s.Entry()))
		}
	}
	return out.String()
}
