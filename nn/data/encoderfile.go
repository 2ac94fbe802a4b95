package data

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/storage"
)

const (
	encoderMark    = "encoder/"
	encoderVersion = encoderMark + "1\n"
)

// MarshalBinary returns all that was fitted. It opens in every later version of Reef.
func (e *Encoder) MarshalBinary() ([]byte, error) {
	if e.check() != nil {
		return nil, nil // a checkpoint asks an encoder that it is about to load for its old state
	}
	text, err := json.Marshal(e.schema)
	return append([]byte(encoderVersion), text...), err
}

// UnmarshalBinary restores what MarshalBinary returned. The encoder must not be in use meanwhile.
func (e *Encoder) UnmarshalBinary(data []byte) error {
	var s schema
	text, ok := bytes.CutPrefix(data, []byte(encoderVersion))
	switch {
	case e == nil:
		return errors.New("data: the encoder is nil")
	case len(data) == 0:
		*e = Encoder{}
		return nil
	case !ok:
		return fmt.Errorf("data: %.10q is not the start of an encoder that this version of Reef reads", data)
	}
	err := json.Unmarshal(text, &s)
	var loaded *Encoder
	if err == nil {
		loaded, err = newEncoder(s)
	}
	if err != nil {
		return fmt.Errorf("data: the encoder is damaged: %w", err)
	}
	*e = *loaded
	return nil
}

// LoadEncoder reads the one [Encoder] of a file that checkpoint.Save or a train.Loop wrote.
// It gives the sizes for building the model, into which the weights can then be loaded.
func LoadEncoder(path string) (*Encoder, error) {
	e, err := loadEncoder(path)
	if err != nil {
		return nil, fmt.Errorf("data.LoadEncoder %s: %w", path, err)
	}
	return e, nil
}

func loadEncoder(path string) (*Encoder, error) {
	file, err := statefile.Open(nil, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var found []byte
	for _, name := range file.Names() {
		if dt, shape, err := file.Describe(name); err != nil || dt != storage.Uint8 || len(shape) != 1 {
			continue
		}
		t, err := file.Tensor(name)
		if err != nil {
			return nil, err
		}
		switch part, err := storage.ToSlice[uint8](t); {
		case err != nil:
			return nil, err
		case !bytes.HasPrefix(part, []byte(encoderMark)):
		case found != nil && !bytes.Equal(found, part):
			return nil, errors.New("the file has several encoders; save each in a file of its own")
		default:
			found = part
		}
	}
	if found == nil {
		return nil, errors.New("the file has no encoder; keep it in an exported field of the model, and save that with checkpoint.Save, not nn.Save")
	}
	e := new(Encoder)
	return e, e.UnmarshalBinary(found)
}
