package conformance

import (
	"bytes"
	"compress/gzip"
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

//go:generate go run ./regenerate

//go:embed fixtures/*.gz
var fixtureFiles embed.FS

// fixtureArray has its numbers as strings, since JSON has no NaN or infinity.
type fixtureArray struct {
	Shape []int    `json:"shape"`
	Data  []string `json:"data"`
}

// loadFixtures returns, by case, PyTorch's result followed by the gradient of each float input.
func loadFixtures(d device, table string) map[string][]array {
	file, err := fixtureFiles.Open("fixtures/" + table + ".json.gz")
	d.check(err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	d.check(err)
	var saved map[string][]fixtureArray
	d.check(json.NewDecoder(text).Decode(&saved))
	references := map[string][]array{}
	for name, arrays := range saved {
		for _, a := range arrays {
			data := make([]float64, len(a.Data))
			for i, number := range a.Data {
				data[i], err = strconv.ParseFloat(number, 64)
				d.check(err)
			}
			references[name] = append(references[name], array{a.Shape, data})
		}
	}
	return references
}

// Regenerate has the given Python evaluate the named tables with PyTorch, and
// writes the results to dir, which holds make.py. No names means all tables.
func Regenerate(python, dir string, names []string) error {
	type tensor struct {
		Kind  string    `json:"kind"`
		Shape []int     `json:"shape"`
		Data  []float64 `json:"data"`
	}
	type request struct {
		Expression string   `json:"expression"`
		Inputs     []tensor `json:"inputs"`
	}
	requests := map[string]map[string]request{}
	for name, cases := range tables {
		requests[name] = map[string]request{}
		for _, c := range cases() {
			r := request{c.torch, []tensor{}}
			for i, a := range c.inputs() {
				r.Inputs = append(r.Inputs, tensor{c.in[i].kind, append([]int{}, a.shape...), a.data})
			}
			requests[name][c.name()] = r
		}
	}
	text, err := json.Marshal(requests)
	if err != nil {
		return err
	}
	cmd := exec.Command(python, append([]string{filepath.Join(dir, "make.py")}, names...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(text), os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("running %s, which needs PyTorch: %w", python, err)
	}
	return nil
}
