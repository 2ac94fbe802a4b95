package data_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

func ExamplePadded() {
	labels, _ := data.Tensors(must(storage.FromInts([]int{0, 1, 1})))
	source, _ := data.Zip(data.Padded([][]int{{5}, {6, 7, 8}, {9, 4}}, 0), labels)
	loader, _ := data.NewLoader(source, 2, data.GroupByLength())
	for batch := range loader.Batches() {
		fmt.Println(batch[0].Shape(), ints(batch[0]), ints(batch[1]), ints(batch[2]))
	}
	// Output:
	// [2 3] [6 7 8 9 4 0] [3 2] [1 1]
	// [1 3] [5 0 0] [1] [0]
}

func TestPaddedHasFewShapes(t *testing.T) {
	rows, times := make([][]int, 301), []int{}
	for i := range rows {
		rows[i] = make([]int, i)
	}
	for batch, err := range must(data.NewLoader(data.Padded(rows, -1), 1)).Batches() {
		times = append(times, must(batch, err)[0].Shape()[1])
		if n := ints(batch[1])[0]; slices.Contains(ints(batch[0])[:n], -1) || slices.Contains(ints(batch[0])[n:], 0) {
			t.Fatalf("a row of %d is %v", n, batch[0])
		}
	}
	if got := fmt.Sprint(slices.Compact(times)); got != "[8 16 24 32 40 48 56 64 80 96 112 128 160 192 224 256 300]" {
		t.Errorf("the times are %s", got)
	}
	_, err := data.Padded(rows, 0).Batch(nil, []int{301})
	wantError(t, err, "out of range")
}

// texts returns a part of a source whose batches have tokens, lengths and the examples' numbers.
func texts(n int) data.Source {
	rng, rows, numbers := rand.New(rand.NewPCG(1, 2)), make([][]int, n), make([]int, n)
	for i := range rows {
		rows[i], numbers[i] = make([]int, 1+int(40*rng.ExpFloat64())), i
	}
	rest, _, err := data.Split(must(data.Zip(data.Padded(rows, 0), must(data.Tensors(must(storage.FromInts(numbers)))))), 0.1, 1)
	return must(rest, err)
}

func TestGroupByLength(t *testing.T) {
	source := texts(2003)
	pass := func(l *data.Loader) (numbers []int64, times []int, padded int) {
		for batch, err := range l.Batches() {
			numbers, times, padded = append(numbers, ints(must(batch, err)[2])...), append(times, batch[0].Shape()[1]), padded+batch[0].Len()
		}
		return numbers, times, padded
	}
	all, _, ungrouped := pass(must(data.NewLoader(source, 16)))
	l := must(data.NewLoader(source, 16, data.Shuffle(1), data.GroupByLength()))
	first, times, padded := pass(l)
	if !slices.Equal(slices.Sorted(slices.Values(first)), all) || padded > ungrouped*2/5 {
		t.Errorf("an epoch has %d of %d examples, in %d tokens against %d", len(first), len(all), padded, ungrouped)
	}
	rises := 0
	for i := 1; i < len(times); i++ {
		if times[i] > times[i-1] {
			rises++
		}
	}
	if second, _, _ := pass(l); slices.Equal(first, second) || rises < len(times)/3 {
		t.Errorf("the batches are not shuffled: their times are %v", times)
	}

	l, seen := must(data.NewLoader(texts(50), 16, data.Shuffle(1), data.GroupByLength(), data.DropLast())), []int64{}
	for range 10 {
		numbers, _, _ := pass(l)
		seen = append(seen, numbers...)
	}
	if slices.Sort(seen); len(slices.Compact(seen)) != 45 {
		t.Error("DropLast leaves out the same examples in every epoch")
	}
}

func TestGroupedLoaderResumes(t *testing.T) {
	source := texts(30)
	whole, positions := untilEpoch(must(data.NewLoader(source, 4, data.Shuffle(1), data.GroupByLength())), 2)
	for i, position := range positions {
		l := must(data.NewLoader(source, 4, data.Shuffle(2), data.GroupByLength(), data.Workers(3)))
		must(0, l.UnmarshalBinary(position))
		if rest, _ := untilEpoch(l, 2); !slices.Equal(rest, whole[i+1:]) {
			t.Fatalf("after batch %d: got %v, want %v", i, rest, whole[i+1:])
		}
	}
	wantError(t, must(data.NewLoader(source, 4, data.Shuffle(1))).UnmarshalBinary(positions[0]), "GroupByLength true), but")
	_, err := data.NewLoader(must(data.Zip(slow{n: 3})), 1, data.GroupByLength())
	wantError(t, err, "GroupByLength needs")
}

func TestZipRefuses(t *testing.T) {
	for want, sources := range map[string][]data.Source{
		"no sources": nil, "source 1 is nil": {slow{n: 2}, nil}, "source 1 has 3 examples, but source 0 has 2": {slow{n: 2}, slow{n: 3}},
	} {
		_, err := data.Zip(sources...)
		wantError(t, err, want)
	}
}
