package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
)

// remote is a process that answers each line of JSON, a method and its arguments, with one.
type remote struct {
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *json.Decoder
}

func (r *remote) launch() error {
	r.cmd.Stderr = os.Stderr
	input, inputErr := r.cmd.StdinPipe()
	output, outputErr := r.cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return err
	}
	r.input, r.output = input, json.NewDecoder(output)
	return r.cmd.Start()
}

func (r *remote) call(answer any, method string, args ...any) error {
	if err := json.NewEncoder(r.input).Encode(append([]any{method}, args...)); err != nil {
		return err
	}
	return r.output.Decode(answer)
}
