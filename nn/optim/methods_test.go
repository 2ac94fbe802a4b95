package optim_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/storage"
)

func TestNilOptimizersReportErrors(t *testing.T) {
	for _, opt := range []optim.Optimizer{(*optim.SGD)(nil), (*optim.Adam)(nil), (*optim.AdamW)(nil), (*optim.RMSProp)(nil)} {
		building := func(use func(x *graph.Node)) error {
			_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node { use(in[0]); return nil }, storage.Scalar(1.0))
			return err
		}
		_, lrErr := opt.LR()
		_, stepsErr := opt.Steps()
		for i, err := range []error{lrErr, stepsErr, opt.SetLR(1), building(opt.Minimize), building(func(x *graph.Node) { opt.Apply([]*graph.Node{x}) })} {
			if !strings.Contains(fmt.Sprint(err), "must come from a constructor") {
				t.Errorf("%T: call %d gave %v", opt, i, err)
			}
		}
		if len(opt.Params())+len(opt.State()) > 0 {
			t.Errorf("%T has variables", opt)
		}
	}
}
