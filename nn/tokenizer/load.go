package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/reef-ml/reef/nn/tokenizer/internal/decode"
	"github.com/reef-ml/reef/nn/tokenizer/internal/model"
	"github.com/reef-ml/reef/nn/tokenizer/internal/prepare"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

const maxFile = 128 << 20

// Load reads a tokenizer.json. The file's truncation applies unless [Truncate] replaces it. Its padding never does:
// whoever makes a batch pads it, with the id from [Tokenizer.SpecialID].
func Load(path string) (*Tokenizer, error) {
	file, err := readObject(path)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	t, err := build(file, nil)
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %s: %w", path, err)
	}
	return t, nil
}

func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file; LoadFolder reads a model's folder", path)
	case info.Size() > maxFile:
		return nil, fmt.Errorf("%s has %d bytes, over the limit of %d", path, info.Size(), maxFile)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, fmt.Errorf("%s is a Git LFS pointer; git lfs pull fetches the file", path)
	}
	return data, nil
}

func readJSON(path string) (spec.Value, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	v, err := spec.Parse(data)
	return v, in(path, err)
}

func readObject(path string) (spec.Object, error) {
	v, err := readJSON(path)
	if err != nil {
		return nil, err
	}
	o, err := v.Object()
	return o, in(path, err)
}

// in says where an error, if any, arose.
func in(where string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", where, err)
}

// build makes the tokenizer that a tokenizer.json describes. If there is a more, it adds tokens after the file's own.
func build(file spec.Object, more func(*Tokenizer) error) (t *Tokenizer, err error) {
	if file["model"].Null() {
		return nil, errors.New(`not a tokenizer.json: it has no "model"`)
	}
	version := "1.0"
	err = file.Read(spec.Fields{
		"version": &version, "truncation": nil, "padding": nil, "added_tokens": nil, "normalizer": nil, "pre_tokenizer": nil,
		"model": nil, "post_processor": nil, "decoder": nil,
	})
	if err != nil {
		return nil, err
	}
	if version != "1.0" {
		return nil, fmt.Errorf("unknown version %.20q", version)
	}
	t = &Tokenizer{roles: map[string]string{}}
	t.added.byContent, t.added.byID = map[string]*addedToken{}, map[int]*addedToken{}
	for _, part := range []struct {
		name string
		read func(spec.Value) error
	}{
		{"truncation", t.defaults.truncation.read},
		{"padding", t.readPadding},
		{"normalizer", func(v spec.Value) (err error) { t.normalizer, err = prepare.Normalizer(v); return err }},
		{"pre_tokenizer", func(v spec.Value) (err error) { t.preTokenizer, err = prepare.PreTokenizer(v); return err }},
		{"decoder", func(v spec.Value) (err error) { t.decoder, err = decode.Read(v); return err }},
		{"model", func(v spec.Value) (err error) { t.model, err = model.Read(v); return err }},
		{"added_tokens", t.readAdded},
	} {
		if err := part.read(file[part.name]); err != nil {
			return nil, in(part.name, err)
		}
	}
	if more != nil {
		if err := more(t); err != nil {
			return nil, err
		}
	}
	if err := t.added.index(t.normalizer); err != nil {
		return nil, in("added_tokens", err)
	}
	return t, in("post_processor", t.post.read(file["post_processor"], t.Size()))
}

func (t *Tokenizer) readPadding(v spec.Value) error {
	if v.Null() {
		return nil
	}
	var pad string
	err := v.Read(spec.Fields{"pad_token": &pad, "pad_id": nil, "pad_type_id": nil, "strategy": nil, "direction": nil, "pad_to_multiple_of": nil})
	t.roles["pad"] = pad
	return err
}

func (t *Tokenizer) readAdded(v spec.Value) error {
	if !v.Null() && !v.IsArray() {
		return errors.New("want a list")
	}
	for item := range v.Items() {
		var a addedToken
		if err := a.read(item); err != nil {
			return err
		}
		if err := t.added.add(a, t.model); err != nil {
			return err
		}
	}
	return nil
}
