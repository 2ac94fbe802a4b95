package batch

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/internal/sample"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// rig has a model whose one logit is the mean of the tokens in the cache's row.
type rig struct {
	*testing.T
	*Engine
	done   sync.WaitGroup
	builds int
}

func newRig(t *testing.T, rows, positions int) *rig {
	r := &rig{T: t}
	r.Engine = New(Model{
		Device: graph.CPU(), Rows: rows, Chunk: 32, Positions: positions,
		NewCache: func() *nn.Cache { return nn.NewCache(1, 1, 1) },
		Logits: func(ids, counts *graph.Node, step *nn.CacheStep) *graph.Node {
			r.builds++
			v := ops.Unsqueeze(ops.Cast(ids, storage.Float32), 1, 3)
			means := ops.Reshape(step.Attend(0, ops.Mul(v, 0), v, v, ops.Causal()), ids.Shape()...)
			return ops.Gather(means, 1, ops.Unsqueeze(ops.Maximum(ops.Sub(counts, 1), 0), 1))
		},
	})
	return r
}

// submit asks for n tokens, and checks the logit and the cache's size before each. It calls each with their number.
func (r *rig) submit(prompt []int, n int, each func(made int)) *Request {
	r.done.Add(1)
	request := &Request{Tokens: slices.Clone(prompt), Fail: func(err error) { r.Error(err); r.done.Done() }}
	request.Next = func(l sample.Logits) (int, bool) {
		logits, _ := l.All()
		sum, made := 0, len(request.Tokens)-len(prompt)+1
		for _, id := range request.Tokens {
			sum += id
		}
		if want := float64(sum) / float64(len(request.Tokens)); math.Abs(float64(logits[0])-want) > 1e-3 {
			r.Errorf("the mean of %d tokens is %v, want %v", len(request.Tokens), logits[0], want)
		}
		if rows, capacity := r.cache.Size(); rows > r.model.Rows || rows*capacity > r.model.Positions {
			r.Errorf("the cache has %d rows of %d", rows, capacity)
		}
		if each != nil {
			each(made)
		}
		if made == n {
			r.done.Done()
		}
		return sum % 97, made < n
	}
	r.Submit(request)
	return request
}

func TestRandomRequests(t *testing.T) {
	for _, positions := range []int{512, 1024, 1 << 20} {
		r := newRig(t, 8, positions)
		var spawn func(n uint64)
		spawn = func(n uint64) {
			rng := rand.New(rand.NewPCG(n, 2))
			prompt, at := slices.Repeat([]int{rng.IntN(3)}, 1+rng.IntN(2)*rng.IntN(300)), 1+rng.IntN(10)
			prompt[rng.IntN(len(prompt))] = rng.IntN(97)
			r.submit(prompt, at+rng.IntN(60), func(made int) {
				if made == at && n < 32 {
					spawn(2 * n)
					spawn(2*n + 1)
				}
			})
		}
		spawn(1)
		// Four sizes of batch and two of chunk, for each of three sizes of the cache.
		if r.done.Wait(); positions == 1<<20 && r.builds > 18 {
			t.Errorf("63 requests took %d builds", r.builds)
		}
	}
}

func TestPromptsThatFillTheCache(t *testing.T) {
	for n := leastCapacity - 1; n <= leastCapacity+1; n++ {
		r := newRig(t, 4, 1<<20)
		r.submit(slices.Repeat([]int{5}, n), 3, nil)
		r.done.Wait()
	}
}

func TestALongPromptStallsNobody(t *testing.T) {
	r := newRig(t, 4, 1<<20)
	var decoded, beforeLong, beforeShort int
	r.submit([]int{1}, 50, func(made int) {
		if decoded = made; made != r.turn {
			t.Errorf("token %d came in turn %d", made, r.turn)
		}
		if made == 1 {
			r.submit(slices.Repeat([]int{2}, 20*32), 1, func(int) { beforeLong = decoded })
			r.submit([]int{3, 4}, 1, func(int) { beforeShort = decoded })
		}
	})
	if r.done.Wait(); beforeShort > 3 || beforeLong < 20 {
		t.Errorf("the short prompt was read after %d tokens, and the long one after %d", beforeShort, beforeLong)
	}
}

func TestConversationsKeepTheirRows(t *testing.T) {
	r := newRig(t, 4, 1<<20)
	for turn := 1; turn <= 3; turn++ {
		for who := range 3 {
			request := r.submit(append([]int{9, 9, 9}, slices.Repeat([]int{who}, 10*turn)...), 1, nil)
			if r.done.Wait(); turn > 1 && int(request.Reused.Load()) != 3+10*(turn-1) {
				t.Errorf("turn %d of conversation %d reused %d tokens", turn, who, request.Reused.Load())
			}
		}
	}
}

func TestAFailureEndsOnlyItsBatch(t *testing.T) {
	r, failed := newRig(t, 4, 1<<20), make(chan error)
	good := r.model.NewCache
	r.model.NewCache = func() *nn.Cache { r.model.NewCache = good; return nn.NewCache(1, 2, 1) }
	r.Submit(&Request{Tokens: []int{1}, Fail: func(err error) { failed <- err }})
	if <-failed == nil {
		t.Error("the error is nil")
	}
	r.submit([]int{1, 2}, 3, nil)
	r.done.Wait()
}

func TestTheDevicePicksOutTheGreatestLogits(t *testing.T) {
	logits := tensortest.Must(storage.FromSlice([]float32{1, 9, 3, 7, 8, 2, 0, 4}, 2, 4))
	out := tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return Model{Greatest: 2}.results(in[0]) }, logits))
	l := tensortest.Must(fetch(out))(1)
	if all := tensortest.Must(l.All()); !slices.Equal(l.IDs, []int{0, 3}) || !slices.Equal(l.Greatest, []float32{8, 4}) || !slices.Equal(all, []float32{8, 2, 0, 4}) {
		t.Errorf("the second row has %v at %v, of %v", l.Greatest, l.IDs, all)
	}
}
