package data_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err error, want string) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %s", err, want)
	}
}

// counting is a Source whose batches are their indices and a random number.
type counting struct {
	n, calls int
	failAt   int // the call that fails, from 1
}

var errSource = errors.New("disk on fire")

func (c *counting) Len() int { return c.n }

func (c *counting) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if c.calls++; c.calls == c.failAt {
		return nil, errSource
	}
	return []*storage.Tensor{must(storage.FromInts(indices)), storage.Scalar(rng.Int64())}, nil
}

func ints(t *storage.Tensor) []int64 { return must(storage.ToSlice[int64](t)) }

// epoch returns the first tensor of each remaining batch.
func epoch(l *data.Loader) (batches [][]int64) {
	for batch, err := range l.Batches() {
		batches = append(batches, ints(must(batch, err)[0]))
	}
	return batches
}

func TestOrder(t *testing.T) {
	source := &counting{n: 5}
	for want, l := range map[string]*data.Loader{
		"[[0 1] [2 3] [4]]": must(data.NewLoader(source, 2)),
		"[[0 1] [2 3]]":     must(data.NewLoader(source, 2, data.DropLast(), data.Prefetch(0))),
		"[[0 1 2 3 4]]":     must(data.NewLoader(source, 1<<62, data.Prefetch(1<<62))),
	} {
		for range 2 {
			if got := epoch(l); fmt.Sprint(got) != want || len(got) != l.Len() {
				t.Errorf("got %v of %d batches, want %s", got, l.Len(), want)
			}
		}
	}
}

func TestShuffle(t *testing.T) {
	source := &counting{n: 50}
	order := func(l *data.Loader) []int64 { return slices.Concat(epoch(l)...) }
	l := must(data.NewLoader(source, 8, data.Shuffle(1)))
	first, second := order(l), order(l)
	if !slices.Equal(slices.Sorted(slices.Values(first)), order(must(data.NewLoader(source, 8)))) || slices.IsSorted(first) {
		t.Errorf("%v is not a shuffle", first)
	}
	if slices.Equal(first, second) || slices.Equal(second, order(must(data.NewLoader(source, 8, data.Shuffle(2))))) {
		t.Error("another epoch or seed has the same order")
	}
	if again := order(must(data.NewLoader(source, 3, data.Shuffle(1), data.Prefetch(0)))); !slices.Equal(first, again) {
		t.Errorf("the same seed gave %v and %v", first, again)
	}
}

func TestResumesAfterEveryBatch(t *testing.T) {
	run := func(l *data.Loader) (batches []string, positions [][]byte) {
		for e, _ := l.Position(); e < 3; e++ {
			for batch, err := range l.Batches() {
				batches, positions = append(batches, fmt.Sprint(must(batch, err))), append(positions, must(l.MarshalBinary()))
			}
		}
		return batches, positions
	}
	whole, positions := run(must(data.NewLoader(&counting{n: 10}, 3, data.Shuffle(7))))
	for i, position := range positions {
		l := must(data.NewLoader(&counting{n: 10}, 3, data.Shuffle(99), data.Prefetch(i%3)))
		must(0, l.UnmarshalBinary(position))
		if rest, _ := run(l); len(whole) != 12 || !slices.Equal(rest, whole[i+1:]) {
			t.Fatalf("after batch %d: got %v, want %v", i, rest, whole[i+1:])
		}
	}
}

func TestRefusesForeignPositions(t *testing.T) {
	l := must(data.NewLoader(&counting{n: 10}, 3))
	own := must(l.MarshalBinary())
	wantError(t, l.UnmarshalBinary(must(must(data.NewLoader(&counting{n: 11}, 3)).MarshalBinary())), "is for 11 examples in batches of 3")
	wantError(t, l.UnmarshalBinary(own[:20]), "not a loader's position")
	wantError(t, l.UnmarshalBinary(append(own[:len(own)-1:len(own)-1], 0xff)), "out of range")
	wantError(t, new(data.Loader).UnmarshalBinary(own), "NewLoader")
	for range l.Batches() {
		wantError(t, l.UnmarshalBinary(own), "during its loop")
		for _, err := range l.Batches() {
			wantError(t, err, "already in a loop")
		}
	}
}

// synctest fails a test that leaves a goroutine behind.
func TestPrefetchEndsWithTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &counting{n: 20, failAt: 9}
		l := must(data.NewLoader(source, 1, data.Prefetch(3)))
		for range l.Batches() {
			synctest.Wait()
			break
		}
		if source.calls != 4 {
			t.Errorf("the source had %d calls, want the first and 3 ahead", source.calls)
		}
		var last error
		for _, last = range l.Batches() {
		}
		if _, next := l.Position(); !errors.Is(last, errSource) || next != 5 {
			t.Errorf("got %v at batch %d, want the source's error at 5", last, next)
		}
		func() {
			defer func() { _ = recover() }()
			for range l.Batches() {
				panic("in the body")
			}
		}()
		if rest := epoch(l); len(rest) != 14 || rest[0][0] != 6 {
			t.Errorf("the rest of the epoch is %v", rest)
		}
	})
}

func TestTensors(t *testing.T) {
	grid := must(storage.FromInts([]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 4, 3))
	source := must(data.Tensors(must(grid.Slice(0, 1, 4)), must(grid.Transpose()), must(storage.New(storage.Int64, 3, 0))))
	batch := must(source.Batch(nil, []int{2, 0}))
	if got := fmt.Sprint(ints(batch[0]), ints(batch[1]), batch[1].Shape(), batch[2].Shape()); got != "[9 10 11 3 4 5] [2 5 8 11 0 3 6 9] [2 4] [2 0]" {
		t.Errorf("got %s", got)
	}
	_, err := source.Batch(nil, []int{3})
	wantError(t, err, "index 3 is out of range for 3 examples")
	for want, tensors := range map[string][]*storage.Tensor{
		"no tensors": nil, "tensor 1: it is nil": {grid, nil}, "scalar": {storage.Int(1)}, "3 rows, but tensor 0 has 4": {grid, must(grid.Transpose())},
	} {
		_, err := data.Tensors(tensors...)
		wantError(t, err, want)
	}
}

func TestSplit(t *testing.T) {
	for fraction, want := range map[float64]int{0.2: 4, 0.001: 1, 0.999: 19} {
		rest, held, err := data.Split(&counting{n: 20}, fraction, 1)
		both := slices.Concat(epoch(must(data.NewLoader(must(rest, err), 20)))[0], epoch(must(data.NewLoader(held, 20)))[0])
		if slices.Sort(both); held.Len() != want || len(slices.Compact(both)) != 20 {
			t.Errorf("%v holds out %d, and the parts make %v", fraction, held.Len(), both)
		}
	}
	_, _, err := data.Split(&counting{n: 20}, 20, 1)
	wantError(t, err, "between 0 and 1")
	_, _, err = data.Split(&counting{n: 1}, 0.5, 1)
	wantError(t, err, "at least 2 examples")
}

func TestNewLoaderRefuses(t *testing.T) {
	_, err := data.NewLoader(&counting{n: 5}, 0)
	wantError(t, err, "batch size")
	_, err = data.NewLoader(&counting{}, 1)
	wantError(t, err, "no examples")
	_, err = data.NewLoader(&counting{n: 5}, 6, data.DropLast())
	wantError(t, err, "5 examples make no batch of 6")
	_, err = data.NewLoader(&counting{n: 5}, 1, data.Prefetch(-1))
	wantError(t, err, "prefetch")
}

func TestUnmadeLoaderSaysSo(t *testing.T) {
	position := must(must(data.NewLoader(&counting{n: 5}, 1)).MarshalBinary())
	for _, l := range []*data.Loader{nil, {}} {
		var ended error
		for _, err := range l.Batches() {
			ended = err
		}
		_, saving := l.MarshalBinary()
		for _, err := range []error{ended, saving, l.UnmarshalBinary(position), l.Shard(0, 1)} {
			wantError(t, err, "must come from NewLoader")
		}
	}
}
