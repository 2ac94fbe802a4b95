package nn_test

import (
	"bytes"
	"go/token"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf8"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func FuzzLoad(f *testing.F) {
	for _, prefix := range []string{"", "m."} {
		var b bytes.Buffer
		w := tt.Sample(storage.Float16)
		tt.Must(0, safetensors.Write(&b, map[string]*storage.Tensor{prefix + "a": w, prefix + "b": w, prefix + "c.n": storage.Int(5)}, nil))
		f.Add(b.Bytes(), prefix, "", false)
		f.Add(b.Bytes(), prefix, "c", true)
	}
	f.Fuzz(func(t *testing.T, file []byte, prefix, skip string, partial bool) {
		tied := graph.NewVariable(tt.Must(storage.New(storage.Float64, 2, 3)))
		model := map[string]*graph.Variable{"a": tied, "b": tied, "c.n": graph.NewVariable(storage.Int(0))}
		opts := []nn.FileOption{nn.FromFS(fstest.MapFS{"file": {Data: file}}), nn.Prefix(prefix)}
		if skip != "" {
			opts = append(opts, nn.Skip(skip))
		}
		if partial {
			opts = append(opts, nn.Partial(nil))
		}
		var err error
		tt.AllocatesAtMost(t, 200*(len(file)+len(prefix)+len(skip)), func() { err = nn.Load("file", model, opts...) })
		for name, v := range model {
			got := tt.Must(v.Value())
			if err != nil {
				tt.Equal(t, name+" after an error", got, tt.Must(storage.New(v.DataType(), v.Shape()...)))
			} else if !partial && skip == "" && prefix == "" {
				// A tied variable may be in the file under its other name alone.
				if want, err := tt.Must(safetensors.NewReader(bytes.NewReader(file), int64(len(file)))).Tensor(name); err == nil {
					tt.Equal(t, name, got, tt.Of(v.DataType(), v.Shape(), tt.Values(want)...))
				} else if v != tied {
					t.Errorf("%s loaded from nothing: %v", name, err)
				}
			}
		}
	})
}

func FuzzFieldNames(f *testing.F) {
	for _, tag := range []string{"", "-", "c_attn", ",buffer", ",inline", "a.b,other"} {
		f.Add("QKVProjIDs", tag)
	}
	f.Fuzz(func(t *testing.T, field, tag string) {
		if !token.IsIdentifier(field) || !token.IsExported(field) || field[0] >= utf8.RuneSelf {
			return
		}
		v := graph.NewVariable(storage.Scalar(1.0))
		model := reflect.New(reflect.StructOf([]reflect.StructField{
			{Name: field, Type: reflect.TypeOf(v), Tag: reflect.StructTag("nn:" + strconv.Quote(tag))},
		}))
		model.Elem().Field(0).Set(reflect.ValueOf(v))
		params := nn.Params(model.Interface())
		name, flag, _ := strings.Cut(tag, ",")
		if skipped := name == "-" || flag == "buffer"; skipped != (len(params) == 0) {
			t.Fatalf("there are %d parameters", len(params))
		} else if skipped {
			return
		}
		got := params[0].Name
		if name == "" && flag != "inline" { // snake case only lowers the letters and parts them
			got, name = strings.ReplaceAll(got, "_", ""), strings.ReplaceAll(strings.ToLower(field), "_", "")
		}
		if got != name {
			t.Errorf("the name is %q", params[0].Name)
		}
	})
}
