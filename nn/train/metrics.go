package train

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

const lossName = "loss"

// Objective builds the metrics of a batch from its tensors. Training minimises the
// one called "loss". Like the build callback of a graph.Func, it must have no side
// effects. g.Training tells training from evaluation.
type Objective func(g *graph.Graph, batch []*graph.Node) Metrics

// Metrics are scalars by name, each a mean over the examples of one batch, or the result of [Whole].
type Metrics map[string]*graph.Node

// Scores are the means of Metrics over many batches. Each batch counts by its
// size, which is that of the first axis of its first tensor. A [Whole] metric is that of all batches together.
// A [Confusion] also has the key name[label,prediction] for each count that is not 0.
type Scores map[string]float64

// Names returns the names in order: "loss", and then the others sorted. It leaves out the cells of a [Confusion].
func (s Scores) Names() []string {
	return slices.DeleteFunc(sortedNames(s), func(key string) bool {
		_, _, _, isCell := s.cell(key)
		return isCell
	})
}

// The cells of a confusion matrix are scores of their own, so that a History and its checkpoint have them.
const (
	cellFormat = "[%d,%d]"
	maxClasses = 4096
)

func (s Scores) cell(key string) (name string, label, predicted int, ok bool) {
	i := max(strings.LastIndexByte(key, '['), 0)
	_, err := fmt.Sscanf(key[i:], cellFormat, &label, &predicted)
	_, ok = s[key[:i]]
	return key[:i], label, predicted, ok && err == nil && min(label, predicted) >= 0 && max(label, predicted) < maxClasses
}

// Matrix returns the counts of the [Confusion] with that name, with a row for each label and a
// column for each prediction. It is nil if there is none, or if its score is NaN.
func (s Scores) Matrix(name string) (counts [][]int) {
	cells, size := map[[2]int]int{}, 0
	for key, count := range s {
		if of, label, predicted, ok := s.cell(key); ok && of == name {
			cells[[2]int{label, predicted}], size = int(count), max(size, label+1, predicted+1)
		}
	}
	for range size {
		counts = append(counts, make([]int, size))
	}
	for at, count := range cells {
		counts[at[0]][at[1]] = count
	}
	return counts
}

func sortedNames[V any](m map[string]V) []string {
	key := func(name string) string {
		if name == lossName {
			return ""
		}
		return "." + name
	}
	return slices.SortedFunc(maps.Keys(m), func(a, b string) int { return cmp.Compare(key(a), key(b)) })
}
