//go:build (amd64 || arm64) && !noasm

package kernel

import "testing"

func init() {
	withQuantizedSets = func(t *testing.T, test func(*testing.T)) {
		defer func(bytes, nibbles codeKernels, tiles *byteTiling) {
			byteCodes, nibbleCodes, byteTiles = bytes, nibbles, tiles
		}(byteCodes, nibbleCodes, byteTiles)
		byteCodes, nibbleCodes, byteTiles = portableCodes(false), portableCodes(true), portableByteTiles()
		vector := toBytes
		toBytes = portableToBytes
		t.Run("Go", test)
		toBytes = vector
		for _, set := range quantizedSets {
			t.Run(set.name, func(t *testing.T) {
				if !set.runs {
					t.Skip("the processor lacks it")
				}
				byteCodes, nibbleCodes, byteTiles = set.bytes, set.nibbles, set.tiles
				test(t)
			})
		}
	}
}
