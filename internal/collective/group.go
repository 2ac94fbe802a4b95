package collective

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Group is this process's place among the ranks.
//
// An engine hangs, or worse, if the ranks ask different things of it. So whatever
// they do together begins with a meeting: a collective that is always the same, in
// which each says what it is about to do and whether it has failed.
type Group struct {
	// Mutex is held for a meeting and the collectives that it announces.
	sync.Mutex
	Engine     Engine
	Rank, Size int
	// Parent, if set, is how the ranks found each other. They close it too, if they close together.
	Parent io.Closer
	// Watch is set if the Engine is an Aborter and there are other ranks.
	Watch Watch

	ballot          mem.View
	wantsStop, stop bool
	ended           error // why there can be no more meetings
	released        bool
}

// The elements of a ballot, of which a meeting finds the largest. The ranks agree
// if the largest hash is the complement of the largest complement.
const (
	hashAt = iota
	complementAt
	failedAt
	stopAt
	closingAt
	ballotLen
)

// noteBytes is the room for what a rank is doing, and for why it failed.
const noteBytes = 512

const closing = "closing its communicator"

// NewGroup returns the group of a connected engine.
func NewGroup(e Engine, rank, size int) *Group {
	return &Group{Engine: e, Rank: rank, Size: size, ballot: mem.NewView(dtype.Int64, []int{ballotLen})}
}

// Meet waits for all ranks, and fails on all unless they are doing the same and
// none has a failure. A rank that has one gets it back. The caller holds the lock.
func (g *Group) Meet(doing string, failure error) error {
	_, err := g.meet(doing, failure)
	return err
}

// meet also reports whether another meeting could find the ranks closer together.
func (g *Group) meet(doing string, failure error) (apart bool, err error) {
	if g.ended != nil {
		return false, cmp.Or(failure, g.ended)
	}
	hash := fnv.New64a()
	hash.Write([]byte(doing))
	sum := int64(hash.Sum64())
	votes := [ballotLen]int64{
		hashAt: sum, complementAt: ^sum, failedAt: bit(failure != nil), stopAt: bit(g.wantsStop), closingAt: bit(doing == closing),
	}
	// Closing has no time limit, since another rank may go on alone for long, to evaluate or to save.
	vote := func() error { return g.vote(&votes, doing == closing) }
	if g.Watch == nil || doing == closing {
		err = vote()
	} else {
		err = g.watch(vote)
	}
	if err != nil {
		g.ended = err
		return false, errors.Join(failure, err)
	}
	g.stop, apart = votes[stopAt] > 0, votes[hashAt] != ^votes[complementAt]
	if !apart && votes[failedAt] == 0 {
		return false, nil
	}
	if err = g.explain(doing, failure); votes[closingAt] > 0 {
		g.ended, apart = err, false
	}
	return apart, cmp.Or(failure, err)
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func (g *Group) vote(votes *[ballotLen]int64, untimed bool) error {
	if err := onHost(&g.ballot, mem.Overwrite, func(own []int64) { copy(own, votes[:]) }); err != nil {
		return err
	}
	if err := g.run(Request{Kind: AllReduce, Op: Max, Type: dtype.Int64, Count: ballotLen, Untimed: untimed}, &g.ballot, &g.ballot); err != nil {
		return err
	}
	return onHost(&g.ballot, mem.Read, func(largest []int64) { copy(votes[:], largest) })
}

// explain finds out what went wrong at a meeting.
func (g *Group) explain(doing string, failure error) error {
	own, all := mem.NewView(dtype.Uint8, []int{2, noteBytes}), mem.NewView(dtype.Uint8, []int{g.Size, 2, noteBytes})
	if err := onHost(&own, mem.Update, func(notes []byte) {
		if copy(notes[:noteBytes], doing); failure != nil {
			copy(notes[noteBytes:], failure.Error())
		}
	}); err != nil {
		return err
	}
	if err := g.run(Request{Kind: AllGather, Type: dtype.Uint8, Count: 2 * noteBytes}, &all, &own); err != nil {
		return err
	}
	var tasks, failures []string
	if err := onHost(&all, mem.Read, func(notes []byte) {
		text := func(note []byte) string { return strings.TrimRight(string(note), "\x00") }
		for pair := range slices.Chunk(notes, 2*noteBytes) {
			tasks, failures = append(tasks, text(pair[:noteBytes])), append(failures, text(pair[noteBytes:]))
		}
	}); err != nil {
		return err
	}
	if rank := slices.IndexFunc(failures, func(text string) bool { return text != "" }); rank >= 0 {
		return fmt.Errorf("rank %d failed: %s", rank, failures[rank])
	}
	if rank := slices.IndexFunc(tasks, func(text string) bool { return text != tasks[0] }); rank >= 0 {
		return fmt.Errorf("the ranks disagree: rank 0 is %s, but rank %d is %s", tasks[0], rank, tasks[rank])
	}
	return fmt.Errorf("the ranks disagree about %s", doing)
}

// onHost calls f with the elements of a view that has a block to itself.
func onHost[T any](v *mem.View, mode mem.Mode, f func([]T)) error {
	ref, err := v.Acquire(nil, mode)
	if err != nil {
		return err
	}
	defer v.Block.Release(nil)
	f(kernel.Slice[T](ref.Host, v.Layout.Len()))
	return nil
}

func (g *Group) run(r Request, dst, src *mem.View) error {
	return g.with(dst, src, func(to, from mem.Ref, err error) error {
		if err != nil {
			return err
		}
		return g.Engine.Run(r, to, from)
	})
}

// with calls f with the addresses of contiguous views in the engine's memory, or with why there are none.
func (g *Group) with(dst, src *mem.View, f func(to, from mem.Ref, err error) error) error {
	to, err := dst.Acquire(g.Engine.Space(), mem.Update)
	if err != nil {
		return f(to, to, err)
	}
	defer dst.Block.Release(nil)
	first, _ := dst.Span()
	if to = to.Add(first); src == dst {
		return f(to, to, nil)
	}
	from, err := src.Acquire(g.Engine.Space(), mem.Read)
	if err != nil {
		return f(to, from, err)
	}
	defer src.Block.Release(nil)
	first, _ = src.Span()
	return f(to, from.Add(first), nil)
}

// Do meets, and runs a request on contiguous views, which are the same one or do not overlap.
func (g *Group) Do(doing string, r Request, dst, src *mem.View) error {
	if r.Count == 0 {
		return g.Agree(doing, nil)
	}
	g.Lock()
	defer g.Unlock()
	return g.with(dst, src, func(to, from mem.Ref, err error) error {
		if err := g.Meet(doing, err); err != nil {
			return err
		}
		return g.Engine.Run(r, to, from)
	})
}

// Largest returns a function that replaces n numbers by the largest that any rank has of each.
func (g *Group) Largest(doing string, n int) func(numbers []int64) error {
	view := mem.NewView(dtype.Int64, []int{n})
	return func(numbers []int64) error {
		if err := onHost(&view, mem.Overwrite, func(own []int64) { copy(own, numbers) }); err != nil {
			return g.Agree(doing, err)
		}
		if err := g.Do(doing, Request{Kind: AllReduce, Op: Max, Type: dtype.Int64, Count: n}, &view, &view); err != nil {
			return err
		}
		return onHost(&view, mem.Read, func(largest []int64) { copy(numbers, largest) })
	}
}

// Variable is a *graph.Variable.
type Variable interface {
	Value() (*storage.Tensor, error)
	Set(t *storage.Tensor) error
}

// Spread sets a variable on every rank to that of rank 0.
func (g *Group) Spread(name string, v Variable) error {
	t, err := v.Value()
	if err != nil {
		return g.Agree("broadcasting", fmt.Errorf("%s: %w", name, err))
	}
	view, r := mem.ViewOf(t), Request{Kind: Broadcast, Type: dtype.Uint8, Count: t.Len() * t.DataType().Size()}
	if err := g.Do(fmt.Sprintf("broadcasting %q, which is %v%v", name, t.DataType(), t.Shape()), r, view, view); err != nil {
		return err
	}
	return v.Set(t)
}

// Agree is Meet for a caller that does not hold the lock.
func (g *Group) Agree(doing string, failure error) error {
	g.Lock()
	defer g.Unlock()
	return g.Meet(doing, failure)
}

// Leave is Agree at the end of joint work. It fails each meeting of the ranks that
// are still at work, until they leave too. It withdraws a wish to stop.
func (g *Group) Leave(doing string, failure error) error {
	g.Lock()
	defer g.Unlock()
	for g.wantsStop = false; ; {
		apart, err := g.meet(doing, failure)
		if !apart {
			return err
		}
	}
}

// Stopping reports whether some rank wished to stop at the latest meeting, and sets this rank's wish for the next.
func (g *Group) Stopping(wish bool) bool {
	g.Lock()
	defer g.Unlock()
	g.wantsStop = wish
	return g.stop
}

// Close ends the group. Ranks that are doing something else get an error, then and ever after.
func (g *Group) Close() error {
	g.Lock()
	defer g.Unlock()
	if g.released {
		return nil
	}
	err := g.Meet(closing, nil)
	g.ended, g.released = errors.New("the communicator is closed"), true
	if err = errors.Join(err, g.Engine.Close(err == nil)); err != nil || g.Parent == nil {
		return err
	}
	return g.Parent.Close()
}
