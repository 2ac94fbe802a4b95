package tensortest

import (
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// AllocatesAtMost fails the test if f allocates more than bytes, beyond a mebibyte for buffers of a fixed size.
func AllocatesAtMost(t testing.TB, bytes int, f func()) {
	t.Helper()
	if got, limit := Allocated(f), uint64(bytes+1<<20); got > limit {
		t.Errorf("%d bytes were allocated, above the bound of %d", got, limit)
	}
}

// Expansion bounds what a reader allocates for each byte of deflated input, which may stand for 1,032.
const Expansion = 8 * 1032

// Rounds returns how often to repeat a random test: n, times the number in REEF_TEST_SOAK if there is one.
func Rounds(n int) int {
	times, _ := strconv.Atoi(os.Getenv("REEF_TEST_SOAK"))
	return n * max(times, 1)
}

var (
	jsonValue = regexp.MustCompile(`[:\[,]\s*("(?:[^"\\]|\\.)*"|[-+\w.]+)\s*[,}\]]`)
	oddValues = strings.Fields(`null true false 0 1 2 3 -1 0.5 1024 65535 16777216 4294967295 9223372036854775807 1e-99 1e99
		[] [0,0] {} "" "a" "\u0020" "▁" "ab" "B" "a*" "^|$" "Sequence" "../a"`)
)

// Damaged returns JSON with one of its values replaced. Changing bytes, as a fuzzer does, seldom leaves JSON.
func Damaged(rng *rand.Rand, text []byte) []byte {
	all := jsonValue.FindAllSubmatchIndex(text, -1)
	if all == nil {
		return text
	}
	at := all[rng.IntN(len(all))]
	return slices.Concat(text[:at[2]], []byte(oddValues[rng.IntN(len(oddValues))]), text[at[3]:])
}
