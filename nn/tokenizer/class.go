package tokenizer

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer/internal/model"
	"github.com/reef-ml/reef/nn/tokenizer/internal/spec"
)

// A class is what one of transformers' tokenizer classes knows without a tokenizer.json.
type class struct {
	name           string
	model          string            // WordPiece or BPE; empty for a class that needs a tokenizer.json
	post           string            // the type of its post-processor
	split          string            // a pattern for words, in place of GPT-2's, after NFC
	tokens         map[string]string // by role
	maskTakesSpace bool
}

// classOf returns the class for a tokenizer_class or a model_type.
func classOf(name string) class {
	const end = "<|endoftext|>"
	c := class{name: name}
	roberta := map[string]string{"bos": "<s>", "eos": "</s>", "unk": "<unk>", "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
	switch strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(name, "Fast"), "Tokenizer")) {
	case "bert", "distilbert", "electra":
		c.model, c.post = "WordPiece", "BertProcessing"
		c.tokens = map[string]string{"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
	case "mpnet":
		c.model, c.post, c.tokens, c.maskTakesSpace = "WordPiece", "RobertaProcessing", roberta, true
		c.tokens["unk"] = "[UNK]"
	case "roberta":
		c.model, c.post, c.tokens = "BPE", "RobertaProcessing", roberta
	case "xlmroberta", "xlm-roberta":
		c.tokens = roberta
	case "gpt2":
		c.model, c.tokens = "BPE", map[string]string{"bos": end, "eos": end, "unk": end}
	case "qwen2", "qwen3":
		c.model, c.tokens = "BPE", map[string]string{"eos": end, "unk": end, "pad": end}
		c.split = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	}
	return c
}

// object is a component of a tokenizer.json that is being made.
type object = map[string]any

// fromVocab makes the tokenizer.json that the folder lacks, but for its post-processor, and names what it was made from.
func (f *folder) fromVocab() (file spec.Object, source string, err error) {
	var bos, eos bool
	if err := f.config.Pick(spec.Fields{"add_bos_token": &bos, "add_eos_token": &eos}); err != nil {
		return nil, "", err
	}
	switch {
	case f.class.model == "":
		return nil, "", fmt.Errorf("the tokenizer class %.60q needs a tokenizer.json: %w", f.class.name, fs.ErrNotExist)
	case f.class.post == "" && (bos || eos):
		return nil, "", errors.New("add_bos_token and add_eos_token need a tokenizer.json")
	case f.class.model == "WordPiece":
		file, err = f.wordPiece()
		return file, "vocab.txt", err
	}
	file, err = f.byteBPE()
	return file, "vocab.json and merges.txt", err
}

func (f *folder) wordPiece() (spec.Object, error) {
	vocab, err := f.lines("vocab.txt", "{}", func(out []byte, i int, line string) []byte {
		return fmt.Appendf(out, "%s:%d", spec.Of(line), i)
	})
	unk := f.config["unk_token"]
	if token, err := unk.Object(); err == nil {
		unk = token["content"]
	}
	return spec.Object{
		"normalizer":    `{"type": "BertNormalizer"}`,
		"pre_tokenizer": `{"type": "BertPreTokenizer"}`,
		"model":         spec.Object{"type": `"WordPiece"`, "unk_token": unk, "vocab": vocab}.Value(),
		"decoder":       `{"type": "WordPiece"}`,
	}, err
}

func (f *folder) byteBPE() (spec.Object, error) {
	path, err := f.find("vocab.json")
	if err != nil {
		return nil, in("no tokenizer.json", err)
	}
	vocab, err := readJSON(path)
	if err != nil {
		return nil, in("no tokenizer.json", err)
	}
	merges, err := f.lines("merges.txt", "[]", func(out []byte, _ int, line string) []byte { return append(out, spec.Of(line)...) })
	file := spec.Object{
		"pre_tokenizer": `{"type": "ByteLevel", "add_prefix_space": false}`,
		"model":         spec.Object{"type": `"BPE"`, "vocab": vocab, "merges": merges}.Value(),
		"decoder":       `{"type": "ByteLevel"}`,
	}
	if f.class.split != "" {
		file["normalizer"] = `{"type": "NFC"}`
		file["pre_tokenizer"] = spec.Of(object{"type": "Sequence", "pretokenizers": []object{
			{"type": "Split", "pattern": object{"Regex": f.class.split}},
			{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
		}})
	}
	return file, err
}

// lines turns a text file into a JSON object or array, with one item for each line.
func (f *folder) lines(name, brackets string, item func(out []byte, i int, line string) []byte) (spec.Value, error) {
	var data []byte
	path, err := f.find(name)
	if err == nil {
		data, err = readFile(path)
	}
	if err != nil {
		return "", in("no tokenizer.json", err)
	}
	if !utf8.Valid(data) {
		return "", fmt.Errorf("%s has invalid UTF-8", path)
	}
	out, i := []byte(brackets[:1]), 0
	for line := range strings.Lines(string(data)) {
		if i == model.MaxTokens || len(out)+len(line) > maxFile {
			return "", fmt.Errorf("%s is too long", path)
		} else if i > 0 {
			out = append(out, ',')
		}
		out = item(out, i, strings.TrimRight(line, "\r\n"))
		i++
	}
	return spec.Value(append(out, brackets[1])), nil
}

func (f *folder) postProcessor(t *Tokenizer) (spec.Value, error) {
	post := object{"type": f.class.post}
	for _, role := range []string{"cls", "sep"} {
		id, ok := t.SpecialID(role)
		if !ok {
			return "", fmt.Errorf("there is no %s_token", role)
		}
		post[role] = []any{t.roles[role], id}
	}
	if f.class.post == "RobertaProcessing" {
		post["add_prefix_space"] = false
	}
	file := spec.Object{"post_processor": spec.Of(post)}
	err := f.override(file)
	return file["post_processor"], err
}

// overrides are the settings that transformers takes from the config, whatever tokenizer.json says.
var overrides = []struct{ model, part, kind, setting, key string }{
	{"WordPiece", "normalizer", "BertNormalizer", "lowercase", "do_lower_case"},
	{"WordPiece", "normalizer", "BertNormalizer", "strip_accents", "strip_accents"},
	{"WordPiece", "normalizer", "BertNormalizer", "handle_chinese_chars", "tokenize_chinese_chars"},
	{"BPE", "pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space"},
	{"BPE", "post_processor", "RobertaProcessing", "add_prefix_space", "add_prefix_space"},
	{"BPE", "post_processor", "RobertaProcessing", "trim_offsets", "trim_offsets"},
}

func (f *folder) override(file spec.Object) error {
	for _, o := range overrides {
		part, _ := file[o.part].Object()
		// Only for strip_accents is null a value, which follows do_lower_case.
		unset := f.config[o.key] == "" || f.config[o.key].Null() && o.key != "strip_accents"
		if o.model != f.class.model || part.Type() != o.kind || unset {
			continue
		}
		if err := f.config.Pick(spec.Fields{o.key: new(bool)}); err != nil {
			return err
		}
		part[o.setting] = f.config[o.key]
		file[o.part] = part.Value()
	}
	return nil
}
