package tokenizer

import "github.com/reef-ml/reef/nn/tokenizer/internal/spec"

// Parse is Load without a disk, for the fuzzers.
func Parse(data []byte) (*Tokenizer, error) {
	v, err := spec.Parse(data)
	if err != nil {
		return nil, err
	}
	file, err := v.Object()
	if err != nil {
		return nil, err
	}
	return build(file, nil)
}
