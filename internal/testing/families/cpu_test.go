package families

import (
	"testing"

	"github.com/reef-ml/reef/graph"
)

func TestCPU(t *testing.T) { Run(t, graph.CPU()) }
