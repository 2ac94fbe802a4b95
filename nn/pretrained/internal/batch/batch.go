// Package batch decodes the sequences of concurrent requests together, in the rows of one cache.
//
// It works in turns. A turn reads one chunk of one prompt, and then gives a token to every request that is past its
// prompt. Requests join and leave between turns. A row remembers its tokens after its request has left, so that a
// later one which begins alike need not read them again.
package batch

import (
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/internal/sample"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const leastChunk = 16

// Model is a decoder, with the limits of its use.
type Model struct {
	Device   graph.Device
	NewCache func() *nn.Cache
	Options  []graph.Option
	// Logits returns [batch, vocabulary] for the last real token of each sequence.
	Logits func(ids, counts *graph.Node, step *nn.CacheStep) *graph.Node

	Rows      int // requests at a time; a power of two
	Chunk     int // tokens of a prompt in one turn
	Positions int // of all rows together; a power of two, and no request may be longer
	Greatest  int // logits that the device picks out, or 0
}

// Request is a sequence to be continued. The engine calls its functions one at a time, and they must not block.
type Request struct {
	Tokens []int // not empty; the engine's, once it is submitted
	// Next takes the logits after the tokens, which it may overwrite, and returns the next token or that there is none.
	Next func(logits sample.Logits) (token int, more bool)
	Fail func(error)
	// Reused is how many tokens of the prompt were in the cache.
	Reused atomic.Int64

	ended  atomic.Bool
	prompt int // its length
	row    *row
	turn   int // in which it got its row, or a chunk was last read
}

// Cancel ends the request at the next turn.
func (r *Request) Cancel() { r.ended.Store(true) }

// unread returns the tokens that its row lacks.
func (r *Request) unread() []int { return r.Tokens[len(r.row.tokens):] }

// Engine has a goroutine only while it has requests, so it needs no closing.
type Engine struct {
	model Model

	mu      sync.Mutex
	arrived []*Request
	running bool

	// The rest is the goroutine's.
	queue []*Request // in order of arrival
	turn  int
	rows  []*row
	cache *nn.Cache
	pass  *graph.Func
}

// New returns an engine that has no cache yet.
func New(m Model) *Engine { return &Engine{model: m} }

// Submit adds a request, and returns at once.
func (e *Engine) Submit(r *Request) {
	r.prompt = len(r.Tokens)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.arrived = append(e.arrived, r); !e.running {
		e.running = true
		go e.run()
	}
}

func (e *Engine) run() {
	for e.gather() {
		e.turn++
		seated, err := e.seat()
		if err == nil {
			err = e.advance(seated)
		}
		if err != nil { // such as a device out of memory, which dropping the cache may mend for the others
			for _, r := range seated {
				if !r.ended.Swap(true) {
					r.Fail(err)
				}
			}
			e.forget()
		}
	}
}

// gather lets requests leave and join, and reports whether there are any.
func (e *Engine) gather() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.queue = slices.DeleteFunc(append(e.queue, e.arrived...), func(r *Request) bool {
		ended := r.ended.Load()
		if ended {
			e.unseat(r)
		}
		return ended
	})
	e.arrived, e.running = nil, len(e.queue) > 0
	return e.running
}

// advance is one turn. Prompts take theirs in rotation, so that a short one does not wait for all of a long one.
func (e *Engine) advance(seated []*Request) error {
	var reader *Request
	var decoding []*Request // without the reader, whose next token has no room yet
	for _, r := range seated {
		if len(r.unread()) == 1 {
			decoding = append(decoding, r)
		} else if reader == nil || r.turn < reader.turn {
			reader = r
		}
	}
	if reader != nil {
		reader.turn = e.turn
		if err := e.step([]*Request{reader}, min(max(bucket(len(reader.unread())), leastChunk), e.model.Chunk)); err != nil {
			return err
		}
	}
	if len(decoding) == 0 {
		return nil
	}
	return e.step(decoding, 1)
}

// bucket rounds up to a power of two, which bounds the number of programs.
func bucket(n int) int { return 1 << bits.Len(uint(n-1)) }

// step runs the model on up to width tokens of each request.
func (e *Engine) step(requests []*Request, width int) error {
	// One upload: for each sequence its row, start and count, and then its tokens.
	table := make([]int32, bucket(len(requests))*(3+width))
	for i, r := range requests {
		line, chunk := table[i*(3+width):], r.unread()[:min(width, len(r.unread()))]
		line[0], line[1], line[2] = int32(r.row.number), int32(len(r.row.tokens)), int32(len(chunk))
		for j, id := range chunk {
			line[3+j] = int32(id)
		}
		r.row.tokens = append(r.row.tokens, chunk...)
	}
	in, err := storage.FromSlice(table, bucket(len(requests)), 3+width)
	if err != nil {
		return err
	}
	out, err := e.pass.Call(in)
	if err != nil {
		return err
	}
	logitsOf, err := fetch(out)
	if err != nil {
		return err
	}
	var others sync.WaitGroup // sampling a batch would take one core longer than the step takes a GPU
	for i := 1; i < len(requests); i++ {
		others.Go(func() { requests[i].take(logitsOf(i)) })
	}
	requests[0].take(logitsOf(0))
	others.Wait()
	return nil
}

// take adds a token, if the logits are those after all that it has.
func (r *Request) take(logits sample.Logits) {
	if len(r.unread()) > 0 || r.ended.Load() {
		return
	}
	if token, more := r.Next(logits); more {
		r.Tokens = append(r.Tokens, token)
	} else {
		r.Cancel()
	}
}

// pass returns the Func that step calls.
func (m Model) pass(cache *nn.Cache) *graph.Func {
	return graph.NewFunc(m.Device, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		column := func(i int) *graph.Node { return ops.Squeeze(ops.Slice(in[0], 1, i, i+1), 1) }
		ids, counts := ops.Slice(in[0], 1, 3, in[0].Shape()[1]), column(2)
		logits := m.Logits(ids, counts, cache.Extend(ids, column(0), column(1), counts))
		return m.results(ops.Cast(logits, storage.Float32))
	}, append(slices.Clip(m.Options), graph.EvalMode())...)
}
