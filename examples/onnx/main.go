// Command onnx prints the inputs, the outputs and the speed of an ONNX file. It feeds the model ones.
//
//	go run ./examples/onnx -file model.onnx -sizes batch_size=8,sequence_length=128
//
// With no file it downloads a sentence encoder, of 90 MB.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/reef-ml/reef/examples/internal/device"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/storage"
)

func main() {
	file := flag.String("file", "", "the model's `path` (default: Xenova/all-MiniLM-L6-v2 from the hub)")
	sizes := flag.String("sizes", "", "the sizes of dynamic axes, as `name=n,name=n`; the others are 1")
	runs := flag.Int("runs", 10, "how many runs to time")
	dev := device.ParseFlags()
	var err error
	if *file == "" {
		*file, err = hub.File(context.Background(), "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
	}
	if err == nil {
		err = describe(os.Stdout, dev, *file, *sizes, *runs)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func describe(w io.Writer, dev graph.Device, file, sizes string, runs int) error {
	if runs < 1 {
		return fmt.Errorf("-runs must be at least 1, not %d", runs)
	}
	model, err := onnx.Load(file)
	if err != nil {
		return err
	}
	for _, info := range model.Inputs() {
		fmt.Fprintln(w, "input: ", info)
	}
	for _, info := range model.Outputs() {
		fmt.Fprintln(w, "output:", info)
	}
	in, err := ones(model.Inputs(), sizes)
	if err != nil {
		return err
	}
	var out []*storage.Tensor
	times := make([]time.Duration, 1+runs)
	for i := range times {
		start := time.Now()
		if out, err = model.Run(dev, in...); err != nil {
			return err
		}
		if err := dev.Synchronize(); err != nil {
			return err
		}
		times[i] = time.Since(start).Round(time.Microsecond)
	}
	for i, info := range model.Outputs() {
		fmt.Fprintf(w, "result: %s %v%v\n", info.Name, out[i].DataType(), out[i].Shape())
	}
	slices.Sort(times[1:])
	fmt.Fprintf(w, "the first run, which compiles, took %v; the median of %d more is %v\n", times[0], runs, times[1+runs/2])
	return nil
}

// ones returns a tensor for each input.
func ones(inputs []onnx.Info, sizes string) (tensors []*storage.Tensor, err error) {
	given := map[string]int{}
	for _, pair := range strings.FieldsFunc(sizes, func(r rune) bool { return r == ',' }) {
		name, number, _ := strings.Cut(pair, "=")
		if given[name], err = strconv.Atoi(number); err != nil {
			return nil, fmt.Errorf("-sizes: %q is not name=n", pair)
		}
		if !slices.ContainsFunc(inputs, func(info onnx.Info) bool { return slices.Contains(info.Axes, name) }) {
			return nil, fmt.Errorf("-sizes: no input has an axis %q", name)
		}
	}
	for _, info := range inputs {
		for axis, n := range info.Shape {
			if size, ok := given[info.Axes[axis]]; ok {
				info.Shape[axis] = size
			} else if n < 0 {
				info.Shape[axis] = 1
			}
		}
		t, err := storage.New(info.DataType, info.Shape...)
		if err == nil {
			err = storage.Copy(t, storage.Int(1))
		}
		if err != nil {
			return nil, fmt.Errorf("input %s: %w", info.Name, err)
		}
		tensors = append(tensors, t)
	}
	return tensors, nil
}
