package pretrained

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/reef-ml/reef/nn/pretrained/internal/batch"
	"github.com/reef-ml/reef/nn/pretrained/internal/sample"
	"github.com/reef-ml/reef/nn/tokenizer"
)

// Outcome is how a request went. [Report] asks for it.
type Outcome struct {
	Reason       StopReason
	PromptTokens int
	CachedTokens int // of the prompt, whose work was reused
	NewTokens    int // with the one that ended the text
}

// StopReason says why a text ended.
type StopReason string

// The reasons.
const (
	EndOfText   StopReason = "end of text" // the model ended it
	StopString  StopReason = "stop string"
	TokenLimit  StopReason = "token limit" // MaxTokens
	ContextFull StopReason = "context full"
	Interrupted StopReason = "interrupted" // by an error, the context's end, or leaving the loop
)

// stream runs a request each time that its result is ranged over.
func (g *Generator) stream(ctx context.Context, function string, opts []GenerateOption, prompt func(*generation) ([]int, error)) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if g == nil || g.engine == nil {
			yield("", fmt.Errorf("pretrained.%s: the generator is not from NewGenerator", function))
			return
		}
		s, err := g.defaults.with(opts)
		outcome := s.report
		if outcome == nil {
			outcome = new(Outcome)
		}
		if *outcome = (Outcome{Reason: Interrupted}); ctx == nil {
			err = errNilContext
		}
		var ids []int
		if err == nil {
			ids, err = prompt(s)
		}
		if err == nil {
			err = g.run(ctx, s, ids, outcome, yield)
		}
		if err != nil && (ctx == nil || err != ctx.Err()) { //nolint:errorlint // the context's own error stays as it is
			explain(&err, function, g.name)
		}
		if err != nil {
			yield("", err)
		}
	}
}

// run hands a prompt to the engine, and yields what that makes of it.
func (g *Generator) run(ctx context.Context, s *generation, ids []int, outcome *Outcome, yield func(string, error) bool) error {
	if outcome.PromptTokens = len(ids); len(ids) == 0 {
		return errors.New("the prompt is empty, and the model has no token to begin with")
	}
	if i := slices.IndexFunc(ids, func(id int) bool { return id < 0 || id >= g.vocabulary }); i >= 0 {
		return fmt.Errorf("the prompt has token %d, but the model has only %d", ids[i], g.vocabulary)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.maxTokens == 0 {
		outcome.Reason = TokenLimit
		return nil
	}
	var how []tokenizer.DecodeOption
	if s.continues {
		how = append(how, tokenizer.Continuation())
	}
	w := &writer{
		generation: s, sampler: sample.New(s.Settings, ids), decoder: g.tokenizer.NewDecoder(how...),
		room: g.maxLength - len(ids), ready: make(chan struct{}, 1),
	}
	request := &batch.Request{Tokens: ids, Next: w.next, Fail: func(err error) { w.send(piece{reason: Interrupted, err: err}) }}
	defer request.Cancel()
	defer context.AfterFunc(ctx, request.Cancel)() // also while the loop is stuck
	g.engine.Submit(request)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-w.ready:
		}
		outcome.CachedTokens = int(request.Reused.Load())
		for _, p := range w.take() {
			if err := ctx.Err(); err != nil {
				return err
			}
			if p.err != nil {
				return p.err
			}
			if outcome.NewTokens++; p.text != "" && !yield(p.text, nil) {
				return nil
			}
			if p.reason != "" {
				outcome.Reason = p.reason
				return nil
			}
		}
	}
}

// piece is what one token adds. The last has a reason.
type piece struct {
	text   string
	reason StopReason
	err    error
}

// writer turns a request's logits into pieces, when the engine calls it. It never waits for their reader.
type writer struct {
	*generation
	sampler    *sample.Sampler
	decoder    *tokenizer.Decoder
	made, room int    // tokens
	held       string // the end of the text, which may begin a stop string

	mu     sync.Mutex
	unread []piece
	ready  chan struct{}
}

func (w *writer) next(logits sample.Logits) (token int, more bool) {
	var p piece
	if token, p.err = w.sampler.Next(logits); p.err == nil {
		p = w.write(token)
	}
	w.send(p)
	return token, p.reason == "" && p.err == nil
}

func (w *writer) write(token int) (p piece) {
	switch w.made++; {
	case slices.Contains(w.ends, token):
		p.reason = EndOfText
	case w.made == w.maxTokens:
		p.reason = TokenLimit
	case w.made == w.room:
		p.reason = ContextFull
	}
	var text, rest string
	if p.reason != EndOfText {
		text, p.err = w.decoder.Next(token)
	}
	if p.reason != "" && p.err == nil {
		rest, p.err = w.decoder.Flush()
	}
	text = w.held + text + rest
	end, stopped := beforeStop(text, w.stops)
	if stopped {
		p.reason = StopString
	} else if p.reason != "" {
		end = len(text)
	}
	p.text, w.held = text[:end], text[end:]
	return p
}

// beforeStop returns where the first stop string in text begins. If there is none, it is where one may yet.
func beforeStop(text string, stops []string) (end int, found bool) {
	end = len(text)
	for _, stop := range stops {
		if i := strings.Index(text, stop); i >= 0 {
			end, found = min(end, i), true
		}
	}
	for i := 0; !found && i < end; i++ {
		if slices.ContainsFunc(stops, func(stop string) bool { return strings.HasPrefix(stop, text[i:]) }) {
			end = i
		}
	}
	return end, found
}

func (w *writer) send(p piece) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unread = append(w.unread, p)
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

func (w *writer) take() (pieces []piece) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pieces, w.unread = w.unread, nil
	return pieces
}
