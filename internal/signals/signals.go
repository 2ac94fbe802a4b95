// Package signals keeps C libraries from taking over the signals by which a job is told to save and stop.
//
// Even a library that puts Go's handler back does harm if it uses signal(3). That drops
// SA_ONSTACK and SA_SIGINFO, without which the next signal may crash the process.
package signals
