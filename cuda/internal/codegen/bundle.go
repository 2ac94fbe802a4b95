package codegen

import (
	"fmt"
	"slices"
	"strings"
)

// bundleHeader marks a Kernel that takes its parameters as one Table.
const bundleHeader = "bundle.cu"

// TakesTable reports whether the kernel's only argument is the array of its Params.
func (k Kernel) TakesTable() bool { return k.Header == bundleHeader }

// Bundle returns the Kernel that runs independent ones of the exact form side by side, each on blocks
// of its own. They must take their block's number from the variable block, and need
// no header that bundle.cu lacks. Those with equal source, such as the updates of
// equal weights, share their code.
func Bundle(kernels []Kernel) Kernel {
	if len(kernels) == 1 {
		return kernels[0]
	}
	var kinds [][]Kernel
	for _, k := range kernels {
		i := slices.IndexFunc(kinds, func(kind []Kernel) bool {
			o := kind[0]
			return o.Declarations == k.Declarations && o.Body == k.Body && o.Blocks == k.Blocks && o.Threads == k.Threads
		})
		if i < 0 {
			i, kinds = len(kinds), append(kinds, nil)
		}
		kinds[i] = append(kinds[i], k)
	}
	out := Kernel{Header: bundleHeader}
	var declarations, body strings.Builder
	for i, kind := range kinds {
		k, first, args := kind[0], out.Blocks, ""
		for n, p := range k.Params {
			args += fmt.Sprintf(", static_cast<%s*>(p[%d])", p.Type, n)
		}
		fmt.Fprintf(&declarations, "namespace task%d {\n%sINLINE void run(u32 block, %s) {\n  %s\n}\n}\n", i, k.Declarations, k.signature(), k.Body)
		fmt.Fprintf(&body, "if (block < %d) {\n    void* const* p = table.pointers + %d + (block - %d) / %d * %d;\n",
			first+len(kind)*k.Blocks, len(out.Params), first, k.Blocks, len(k.Params))
		fmt.Fprintf(&body, "    if (threadIdx.x < %d) task%d::run((block - %d) %% %d%s);\n    return;\n  }\n  ", k.Threads, i, first, k.Blocks, args)
		for _, each := range kind {
			out.Params, out.Blocks, out.Threads = append(out.Params, each.Params...), out.Blocks+k.Blocks, max(out.Threads, k.Threads)
		}
	}
	out.Declarations, out.Body = declarations.String(), body.String()
	return out
}
