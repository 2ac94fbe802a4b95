package exec

import (
	"errors"

	"github.com/reef-ml/reef/cuda/internal/driver"
)

// branch is what a capture needs to record a step beside others. Like the capture's own stream, it never runs anything.
type branch struct {
	stream     driver.Stream
	fork, join driver.Event
}

// captureStep records the first of some steps. One with a branch starts when the latest without one does, and the next without one waits for it.
func (g *GPU) captureStep(steps []*step) error {
	s := steps[0]
	if s.branch > 0 {
		b := g.branches[s.branch-1]
		return errors.Join(g.Follow(b.stream, b.fork), s.run(g, b.stream), g.Record(b.join, b.stream), g.Follow(g.capture, b.join))
	}
	for i := 0; i+1 < len(steps) && steps[i+1].branch > 0; i++ {
		if i == len(g.branches) {
			if err := g.addBranch(); err != nil {
				return err
			}
		}
		if err := g.Record(g.branches[i].fork, g.capture); err != nil {
			return err
		}
	}
	return s.run(g, g.capture)
}

func (g *GPU) addBranch() error {
	stream, streamErr := g.NewStream()
	fork, forkErr := g.NewEvent()
	join, joinErr := g.NewEvent()
	err := errors.Join(streamErr, forkErr, joinErr)
	if err == nil {
		g.branches = append(g.branches, branch{stream, fork, join})
	}
	return err
}
