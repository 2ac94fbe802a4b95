package tokenizer

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

type truncation struct {
	length int  // 0 for none
	left   bool // tokens go from the front
	only   int  // 1 or 2 if just that text of a pair may be cut
}

func (t *truncation) read(v spec.Value) error {
	if v.Null() {
		return nil
	}
	strategy, direction := "LongestFirst", "Right"
	// The stride shapes only the windows of what is cut off, which are not returned.
	if err := v.Read(spec.Fields{"max_length": &t.length, "strategy": &strategy, "direction": &direction, "stride": nil}); err != nil {
		return err
	}
	only, known := map[string]int{"LongestFirst": 0, "OnlyFirst": 1, "OnlySecond": 2}[strategy]
	switch t.only, t.left = only, direction == "Left"; {
	case !known:
		return fmt.Errorf("unknown strategy %.40q", strategy)
	case !t.left && direction != "Right":
		return fmt.Errorf("unknown direction %.40q", direction)
	case t.length <= 0:
		return fmt.Errorf("max_length is %d", t.length)
	}
	return nil
}

// apply cuts one or two sequences so that they fit beside extra special tokens, and reports whether it had to.
func (t truncation) apply(sequences [][]token, extra int) (bool, error) {
	var keep [2]int
	for i, s := range sequences {
		keep[i] = len(s)
	}
	room := t.length - extra
	switch over := keep[0] + keep[1] - room; {
	case t.length == 0:
		return false, nil
	case room < 0:
		return false, fmt.Errorf("cannot truncate to %d tokens, with %d special ones", t.length, extra)
	case over <= 0:
		return false, nil
	case room == 0:
		keep = [2]int{}
	case t.only > 0:
		if keep[t.only-1] -= over; keep[t.only-1] <= 0 {
			return false, errors.New("the text that the file's truncation strategy may cut is too short, or missing")
		}
	default:
		short := 0
		if keep[0] > keep[1] {
			short = 1
		}
		keep[short] = min(keep[short], room/2)
		keep[1-short] = min(keep[1-short], room-keep[short])
	}
	for i, s := range sequences {
		if sequences[i] = s[:keep[i]]; t.left {
			sequences[i] = s[len(s)-keep[i]:]
		}
	}
	return true, nil
}
