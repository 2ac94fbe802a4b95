package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/disttest"
)

const asProgram = "REEF_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func expectAccuracy(t *testing.T, ranks int, out string, err error) {
	lines := strings.Split(strings.TrimSpace(out), "\n")
	var accuracy float64
	if _, scanErr := fmt.Sscanf(lines[len(lines)-1], "test accuracy %f", &accuracy); err != nil || scanErr != nil || accuracy < 0.95 ||
		!strings.Contains(out, fmt.Sprint("ranks: ", ranks)) || strings.Count(out, "epoch 20/20") != 1 {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAlone(t *testing.T) {
	t.Setenv(asProgram, "1")
	out, err := exec.Command(disttest.Must(os.Executable())).CombinedOutput()
	expectAccuracy(t, 1, string(out), err)
}

func TestTwoRanks(t *testing.T) {
	disttest.EachMPI(t, func(t *testing.T, mpiexec disttest.Launcher) {
		out, err := mpiexec.Run(t, 2, []string{asProgram + "=1"})
		expectAccuracy(t, 2, out, err)
	})
}
