package batch

const (
	leastCapacity = 256
	spareRows     = 4 // so that a few conversations which take turns each keep theirs
)

type row struct {
	number int
	tokens []int // whose keys and values it holds
	prompt int   // how many of them were its last request's prompt
	taken  bool
	freed  int // the turn
}

// seat gives rows to the longest head of the queue that fits the limits, and returns it.
func (e *Engine) seat() ([]*Request, error) {
	m := e.model
	n, capacity := 0, min(leastCapacity, m.Positions)
	for ; n < min(len(e.queue), m.Rows); n++ {
		wider := max(capacity, bucket(len(e.queue[n].Tokens)))
		if n > 0 && bucket(n+1) > m.Positions/wider {
			break
		}
		capacity = wider
	}
	if err := e.reserve(bucket(n), capacity); err != nil {
		return e.queue[:n], err
	}
	for _, r := range e.queue[n:] {
		e.unseat(r)
	}
	// Continuations choose first, lest a new text take their rows.
	for _, anyRow := range []bool{false, true} {
		for _, r := range e.queue[:n] {
			if r.row == nil {
				e.choose(r, anyRow)
			}
		}
	}
	return e.queue[:n], nil
}

// reserve makes the cache grow. If that would pass the limit, it is replaced, and the requests read their tokens again.
func (e *Engine) reserve(rows, capacity int) error {
	if e.cache != nil {
		oldRows, oldCapacity := e.cache.Size()
		if max(rows, oldRows) > e.model.Positions/max(capacity, oldCapacity) {
			e.forget()
		}
	}
	if e.cache == nil {
		e.cache = e.model.NewCache()
		e.pass, rows = e.model.pass(e.cache), max(rows, min(spareRows, e.model.Rows, e.model.Positions/capacity))
	}
	for len(e.rows) < rows {
		e.rows = append(e.rows, &row{number: len(e.rows)})
	}
	return e.cache.Reserve(rows, capacity)
}

func (e *Engine) forget() {
	for _, r := range e.queue {
		r.row = nil
	}
	e.cache, e.pass, e.rows = nil, nil, nil
}

func (e *Engine) unseat(r *Request) {
	if r.row != nil {
		r.row.taken, r.row.freed, r.row = false, e.turn, nil
	}
}

// choose gives r the free row that has most of its tokens, among those whose prompt it mostly repeats: sharing only
// a system message is no reason to overwrite another conversation. Failing that, with anyRow, it is the longest unused.
func (e *Engine) choose(r *Request, anyRow bool) {
	var best *row
	for _, row := range e.rows {
		switch n := row.common(r); {
		case row.taken:
		case anyRow && (best == nil || row.freed < best.freed),
			!anyRow && n > 0 && 4*n >= 3*min(row.prompt, len(row.tokens)) && (best == nil || n > best.common(r)):
			best = row
		}
	}
	if best == nil {
		return
	}
	kept := min(best.common(r), len(r.Tokens)-1) // the last is read for its logits
	r.row, r.turn = best, e.turn
	best.taken, best.tokens, best.prompt = true, best.tokens[:kept], r.prompt
	if len(r.Tokens) == r.prompt {
		r.Reused.Store(int64(kept))
	}
}

// common returns the length of the prefix that the row shares with r.
func (w *row) common(r *Request) (n int) {
	for n < min(len(w.tokens), len(r.Tokens)) && w.tokens[n] == r.Tokens[n] {
		n++
	}
	return n
}
