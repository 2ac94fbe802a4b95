package kernel

import "unsafe"

// Rescale is the Float32 maps of which norms and softmax are made, for many rows in one call. It sets Dst to
// ((Src·Factor - Mean - Rest)·Scale)·Gain + Bias, and rounds each step as its Map does.
type Rescale struct {
	Operands   [RescaleOperands]Rows
	Rows, Cols int  // Cols is a multiple of Lanes, up to AffineCols
	Divides    bool // by Scale. There must then be no Gain and no Bias.
}

// Rows is an address for the first row, and the bytes from there to that of the next.
type Rows struct {
	At   uintptr
	Step int
}

// The operands of a Rescale. Those from RescaleFactor to RescaleScale have one element for each row.
const (
	RescaleDst = iota
	RescaleSrc
	RescaleFactor
	RescaleMean
	RescaleRest
	RescaleScale
	RescaleGain
	RescaleBias
	RescaleOperands
)

// Rescale returns memory for the arguments of one, with no operands.
func (s *Scratch) Rescale() *Rescale {
	s.rescale = Rescale{}
	return &s.rescale
}

// Run leaves out the steps whose address is zero. It spoils r.
func (r *Rescale) Run() {
	neutral := neutralRows()
	for i, row := range [...]int{1, 0, 0, 1, 1, 2} {
		o := &r.Operands[RescaleFactor+i]
		if o.At == 0 && (RescaleFactor+i < RescaleGain || r.Operands[RescaleGain].At|r.Operands[RescaleBias].At != 0) {
			o.At = addressOf(neutral[row])
		}
	}
	rescale(r)
}

// rescale takes both Gain and Bias, or neither.
var rescale = rescaleGo

func rescaleGo(r *Rescale) {
	for row := range r.Rows {
		at := func(operand, col int) *float32 {
			return (*float32)(unsafe.Add(pointerTo(r.Operands[operand].At), row*r.Operands[operand].Step+4*col))
		}
		for col := range r.Cols {
			y := float32(*at(RescaleSrc, col)**at(RescaleFactor, 0)) - *at(RescaleMean, 0) - *at(RescaleRest, 0)
			if r.Divides {
				y /= *at(RescaleScale, 0)
			} else {
				y = float32(y * *at(RescaleScale, 0))
			}
			if r.Operands[RescaleGain].At != 0 {
				y = float32(y**at(RescaleGain, col)) + *at(RescaleBias, col)
			}
			*at(RescaleDst, col) = y
		}
	}
}
