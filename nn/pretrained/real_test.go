package pretrained_test

import (
	"os"
	"testing"
)

// needsRealModel skips a test of a model from the hub, unless REEF_TEST_MODELS is "all", or is "small" and so is the model.
func needsRealModel(t *testing.T, small bool) {
	t.Helper()
	if which := os.Getenv("REEF_TEST_MODELS"); which != "all" && (which != "small" || !small) {
		t.Skip("set REEF_TEST_MODELS=all to run it")
	}
}
