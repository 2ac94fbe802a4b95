package collective

import (
	"fmt"
	"math"
	"os"
	"strings"
	"time"
)

const timeoutVariable = "REEF_DIST_TIMEOUT"

// Timeout returns how long a rank waits for the others.
func Timeout() (time.Duration, error) {
	text := os.Getenv(timeoutVariable)
	if text == "" {
		return 30 * time.Minute, nil
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit < 0 {
		return 0, fmt.Errorf("%s=%q is not a time such as 90s or 2h, or 0 for no limit", timeoutVariable, text)
	} else if limit == 0 {
		limit = math.MaxInt64
	}
	return limit, nil
}

// TimedOut returns the error of a wait that has reached its limit. Absent has the ranks that were not waiting too, as far as is known.
func TimedOut(limit time.Duration, absent []int) error {
	const listed = 16
	who := "a rank"
	switch list := strings.ReplaceAll(strings.Trim(fmt.Sprint(absent[:min(len(absent), listed)]), "[]"), " ", ", "); {
	case len(absent) == 1:
		who = "rank " + list
	case len(absent) > listed:
		who = fmt.Sprintf("ranks %s and %d more", list, len(absent)-listed)
	case len(absent) > 1:
		who = "ranks " + list
	}
	return fmt.Errorf("%s kept the others waiting for %v, so the job cannot go on; if that is no hang, raise %s: %w", who, limit, timeoutVariable, os.ErrDeadlineExceeded)
}

// Aborter is an Engine whose Run only queues, so that it cannot limit the wait itself.
type Aborter interface {
	// Abort ends the collectives that are queued, with arbitrary results. Any goroutine may call it, once.
	Abort() error
}

// Watch runs beside a meeting that takes long. It returns nil once met is closed, or else aborts the engine and says why.
type Watch func(met <-chan struct{}) error

// watchAfter spares the usual meeting a goroutine.
const watchAfter = 100 * time.Millisecond

// watch runs a meeting under the group's Watch.
func (g *Group) watch(meeting func() error) error {
	met, verdict := make(chan struct{}), make(chan error)
	timer := time.AfterFunc(watchAfter, func() { verdict <- g.Watch(met) })
	err := meeting()
	if close(met); !timer.Stop() {
		if aborted := <-verdict; aborted != nil {
			return aborted
		}
	}
	return err
}
