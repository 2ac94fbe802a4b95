package conformance

import (
	"os"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { suites["more than 2^31 elements"] = hugeTensors }

func hugeTensors(d device) {
	if os.Getenv("REEF_TEST_HUGE") == "" {
		d.Skip("it needs 9 GB of memory; set REEF_TEST_HUGE=1")
	}
	const rows, cols = 1<<15 + 1, 1 << 16
	x, err := storage.New(storage.BFloat16, rows, cols)
	d.check(err)
	d.check(storage.Write(x.Storage(), func(data []storage.BF16) { data[5], data[len(data)-2] = storage.NewBF16(3), storage.NewBF16(-4) }))
	out, err := graph.Eval(d.dev, func(_ *graph.Graph, in []node) []node {
		return []node{ops.Norm(in[0], 2), ops.Slice(ops.Sum(in[0], 0), 0, -2, cols), ops.Copy(ops.Transpose(in[0]))}
	}, x)
	d.check(err)
	d.equal("the norm", d.array(out[0]), vector(5).shaped())
	d.equal("the last sums", d.array(out[1]), vector(-4, 0))
	lastRows, err := out[2].Slice(0, -2, cols)
	d.check(err)
	corner, err := lastRows.Slice(1, -2, rows)
	d.check(err)
	d.equal("the copy's last corner", d.array(corner), vector(0, -4, 0, 0).shaped(2, 2))
}
