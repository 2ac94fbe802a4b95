package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// LoadFolder reads the tokenizer of a model's folder, as transformers' AutoTokenizer does: from tokenizer.json, or else
// from vocab.txt or from vocab.json and merges.txt, with the settings and special tokens of tokenizer_config.json.
// As there, and unlike [Load], nothing is truncated unless [Truncate] asks for it.
func LoadFolder(dir string) (*Tokenizer, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return LoadFiles(func(name string) (string, error) { return filepath.Join(dir, name), nil })
}

// LoadFiles is [LoadFolder] for files that are fetched when needed. find returns the path of the model's file of that
// name, or an error that wraps [fs.ErrNotExist] if it has none.
func LoadFiles(find func(name string) (path string, err error)) (*Tokenizer, error) {
	if find == nil {
		return nil, errors.New("tokenizer: the function that finds files is nil")
	}
	t, err := (&folder{find: find}).load()
	if err != nil {
		return nil, fmt.Errorf("tokenizer: %w", err)
	}
	return t, nil
}

type folder struct {
	find   func(name string) (string, error)
	config spec.Object // tokenizer_config.json, over the defaults of its class
	added  spec.Value  // added_tokens.json
	class  class
}

// optional reads a file of the folder, or returns the zero value if there is none.
func optional[T any](f *folder, name string, read func(path string) (T, error)) (content T, err error) {
	path, err := f.find(name)
	if err == nil {
		content, err = read(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return content, err
}

func (f *folder) load() (*Tokenizer, error) {
	if err := f.readConfig(); err != nil {
		return nil, err
	}
	file, err := optional(f, "tokenizer.json", readObject)
	if err != nil {
		return nil, err
	}
	source := "tokenizer.json"
	if file == nil {
		if file, source, err = f.fromVocab(); err != nil {
			return nil, err
		}
	}
	if err := f.override(file); err != nil {
		return nil, in("tokenizer_config.json", err)
	}
	t, err := build(file, func(t *Tokenizer) error { return in("tokenizer_config.json", f.configure(t, file)) })
	return t, in(source, err)
}

func (f *folder) readConfig() error {
	given, err := optional(f, "tokenizer_config.json", readObject)
	if err != nil {
		return err
	}
	name, _ := given["tokenizer_class"].Text()
	if name == "" {
		model, err := optional(f, "config.json", readObject)
		if err != nil {
			return err
		}
		if name, _ = model["tokenizer_class"].Text(); name == "" {
			name, _ = model["model_type"].Text()
		}
	}
	f.class, f.config = classOf(name), spec.Object{}
	for role, token := range f.class.tokens {
		f.config[role+"_token"] = spec.Of(token)
	}
	maps.Copy(f.config, given)
	if given["added_tokens_decoder"] != "" {
		return nil
	}
	older, err := optional(f, "special_tokens_map.json", readObject)
	if err != nil {
		return err
	}
	maps.Copy(f.config, older)
	f.added, err = optional(f, "added_tokens.json", readJSON)
	return err
}

// configure gives t the config's limits and tokens. For a file that was made from a vocabulary, it then writes the
// post-processor, which needs their ids.
func (f *folder) configure(t *Tokenizer, file spec.Object) error {
	var length float64 // 1e30 stands for none
	side := map[bool]string{false: "right", true: "left"}[t.defaults.truncation.left]
	err := errors.Join(
		f.config.Pick(spec.Fields{"max_len": &length}),
		f.config.Pick(spec.Fields{"model_max_length": &length, "truncation_side": &side, "split_special_tokens": &t.defaults.allLiteral}))
	if err != nil {
		return err
	}
	if side != "left" && side != "right" {
		return fmt.Errorf("unknown truncation_side %.20q", side)
	}
	if t.defaults.truncation = (truncation{left: side == "left"}); 0 < length && length < 1<<31 {
		t.maxLength = int(length)
	}
	if err := f.addTokens(t); err != nil {
		return err
	}
	if file["post_processor"] == "" && f.class.post != "" {
		file["post_processor"], err = f.postProcessor(t)
	}
	return err
}

// addTokens adds the numbered tokens in the order of their ids, and then the special ones that are still missing.
func (f *folder) addTokens(t *Tokenizer) error {
	specials, err := f.specialTokens(t.roles)
	if err != nil {
		return err
	}
	isSpecial := map[string]bool{}
	for _, a := range specials {
		isSpecial[a.content] = true
	}
	numbered := map[int]addedToken{}
	number := func(id string, a addedToken) error {
		n, err := strconv.Atoi(id)
		if err != nil {
			return fmt.Errorf("the added token %.40q has the id %.20q", a.content, id)
		}
		if numbered[n] = a; len(numbered) > maxAdded {
			return errTooManyAdded
		}
		return nil
	}
	for id, v := range f.config["added_tokens_decoder"].Members() {
		var a addedToken
		if err := a.read(v); err != nil {
			return in("added_tokens_decoder", err)
		}
		if err := number(id, a); err != nil {
			return err
		}
	}
	for content, id := range f.added.Members() {
		if t.added.byContent[content] == nil {
			if err := number(string(id), addedToken{content: content, normalized: !isSpecial[content]}); err != nil {
				return err
			}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(numbered)) {
		a := numbered[id]
		a.special = a.special || isSpecial[a.content]
		if err := t.added.add(a, t.model); err != nil {
			return err
		}
	}
	for _, a := range specials {
		if t.added.byContent[a.content] == nil {
			if err := t.added.add(a, t.model); err != nil {
				return err
			}
		}
	}
	return nil
}

// specialTokens returns the config's special tokens in transformers' order, and notes those that have roles.
func (f *folder) specialTokens(roles map[string]string) (tokens []addedToken, err error) {
	add := func(role string, v spec.Value) {
		content, plain := v.Text()
		a := addedToken{content: content, lstrip: plain && role == "mask" && f.class.maskTakesSpace}
		if v.IsObject() {
			err = cmp.Or(err, a.read(v))
		}
		if a.special = true; len(tokens) == maxAdded {
			err = errTooManyAdded
		} else if a.content != "" {
			tokens, roles[role] = append(tokens, a), a.content
		}
	}
	standard := []string{"bos", "eos", "unk", "sep", "pad", "cls", "mask"}
	for _, role := range standard {
		add(role, f.config[role+"_token"])
	}
	for _, key := range slices.Sorted(maps.Keys(f.config)) {
		if role, ok := strings.CutSuffix(key, "_token"); ok && !slices.Contains(standard, role) {
			add(role, f.config[key])
		}
	}
	for _, key := range []string{"extra_special_tokens", "additional_special_tokens"} {
		for name, v := range f.config[key].Members() {
			add(strings.TrimSuffix(name, "_token"), v)
		}
		if f.config[key].IsArray() {
			for v := range f.config[key].Items() {
				add("", v)
			}
		}
	}
	delete(roles, "")
	return tokens, err
}
