package graph

import (
	"errors"
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
)

// errStale ends a run before it has done anything. The caller looks for a program again.
var errStale = errors.New("graph: an assumption of the program no longer holds")

type assumptions []bridge.Assumption

func (internals) Assume(g *Graph, a bridge.Assumption) (place int) {
	for i := 0; a.Confirm != nil && i < len(g.assumptions); i++ {
		if g.assumptions[i].Confirm != nil {
			place++
		}
	}
	g.assumptions = append(g.assumptions, a)
	return place
}

func (all assumptions) hold() bool {
	return !slices.ContainsFunc(all, func(a bridge.Assumption) bool { return !a.Holds() })
}

// confirm is called in the turn of a run, so no other call can change what it has found.
func (all assumptions) confirm() (outcome error) {
	if !all.hold() {
		return errStale
	}
	for _, a := range all {
		if a.Confirm == nil {
			continue
		}
		if ok, err := a.Confirm(); err != nil {
			return err
		} else if !ok {
			outcome = errStale
		}
	}
	return outcome
}
