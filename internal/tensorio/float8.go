package tensorio

import "math"

// Float8 is a format of eight-bit floats, which Reef reads as Float32.
type Float8 struct {
	fraction, bias int // bits after the point, and what is added to the exponent
	nan            func(b byte) bool
	infinite       bool // the highest exponent has the infinities
}

// The formats, as in PyTorch. FN has no infinities, and UZ has NaN in place of -0.
var (
	E4M3FN   = &Float8{3, 7, func(b byte) bool { return b&0x7f == 0x7f }, false}
	E5M2     = &Float8{2, 15, func(b byte) bool { return b&0x7f > 0x7c }, true}
	E4M3FNUZ = &Float8{3, 8, func(b byte) bool { return b == 0x80 }, false}
	E5M2FNUZ = &Float8{2, 16, func(b byte) bool { return b == 0x80 }, false}
)

func (f *Float8) value(b byte) float32 {
	exponent, digits := int(b&0x7f)>>f.fraction, int(b)&(1<<f.fraction-1)
	if exponent > 0 {
		digits += 1 << f.fraction
	}
	v := math.Ldexp(float64(digits), max(exponent, 1)-f.bias-f.fraction)
	switch {
	case f.nan(b):
		v = math.NaN()
	case f.infinite && b&0x7f == 0x7c:
		v = math.Inf(1)
	}
	return float32(math.Copysign(v, float64(int8(b))))
}

func (f *Float8) widen(dst []float32, src []byte) {
	var table [256]float32
	for b := range table {
		table[b] = f.value(byte(b))
	}
	for i, b := range src {
		dst[i] = table[b]
	}
}
