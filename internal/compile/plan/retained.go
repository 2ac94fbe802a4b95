package plan

import "unsafe"

// detach keeps the plan from keeping the IR alive.
func (p *Plan) detach() {
	for _, k := range p.Kernels {
		if k.Value != nil {
			k.Value = k.Value.Outline()
		}
	}
}

// Bytes estimates the memory that the plan keeps alive, apart from the insides of its Groups.
func (p *Plan) Bytes() int {
	const lists = 32 // about what the slices of an access, an instruction or a value point to
	bytes := int(unsafe.Sizeof(*p)) + cap(p.Buffers)*int(unsafe.Sizeof(Buffer{}))
	for _, k := range p.Kernels {
		bytes += int(unsafe.Sizeof(*k)+unsafe.Sizeof(k)) + cap(k.Code)*int(unsafe.Sizeof(Instr{})) + len(k.Code)*lists +
			(cap(k.Stores)+cap(k.In))*int(unsafe.Sizeof(Store{})+lists)
		if k.Value != nil {
			bytes += (2 + len(k.Value.Args)) * int(unsafe.Sizeof(*k.Value)+lists)
		}
	}
	return bytes
}
