package ir

import (
	"math"

	"github.com/reef-ml/reef/internal/kernel"
)

// The elementwise primitives that random numbers are made with.
var (
	// RandomWord is the 32-bit word number c in stream b of the seed a; see kernel.RandomWord.
	RandomWord = &Fn{"random_word", 30, kernel.RandomWord, "random_word(a, b, c)"}
	// ShiftRight takes integers that are not negative, and shifts below 64.
	ShiftRight = &Fn{"shift_right", 1, kernel.BitsDown, "a >> b"}
	Erfinv     = &Fn{"erfinv", 40, kernel.Erfinv, "erfinv(a)"}
)

// Dropout is the probability with which an element is dropped.
type Dropout float64

// Threshold returns the least random word that keeps its element.
func (p Dropout) Threshold() int64 { return int64(math.Round(float64(p) * 0x1p32)) }

// Rescale returns the factor of the elements that are kept.
func (p Dropout) Rescale() float64 {
	if p == 1 {
		return 1
	}
	return 1 / float64(1-p)
}
