package nccl

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/nn/dist/internal/launcher"
)

// watch limits the meetings of an engine. NCCL cannot tell who is missing, so a rank that has waited for a quarter
// of the limit says so with a file. Those of a job that times out stay, for the ranks that are still to look.
func watch(engine collective.Aborter, id collective.ID, job launcher.Job, limit time.Duration) collective.Watch {
	stem := filepath.Join(os.Getenv(folderVariable), fmt.Sprintf(".reef-nccl-%08x-waiting-", crc32.ChecksumIEEE(id[:])))
	path := func(rank int) string { return fmt.Sprint(stem, rank) }
	return func(met <-chan struct{}) error {
		expired := time.After(limit)
		select {
		case <-met:
			return nil
		case <-time.After(limit / 4):
		}
		unwritten := os.WriteFile(path(job.Rank), nil, 0o600)
		select {
		case <-met:
			_ = os.Remove(path(job.Rank)) // if it stays, a later error at worst names nobody
			return nil
		case <-expired:
		}
		var absent []int
		for rank := range job.Size {
			if _, err := os.Stat(path(rank)); err != nil && unwritten == nil {
				absent = append(absent, rank)
			}
		}
		return errors.Join(collective.TimedOut(limit, absent), engine.Abort())
	}
}
