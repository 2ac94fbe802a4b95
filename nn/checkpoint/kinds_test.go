package checkpoint_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/storage"
)

// Numbers has the plain data that the type plain lacks.
type Numbers struct {
	Byte    uint8
	Rate    float32
	Elapsed time.Duration
	Limit   *int
	Bytes   []byte
	Flags   []bool
	Counts  []uint16
	Scores  []float64
	None    []int
	Timing  struct {
		Started time.Time
		Laps    int
	}
}

// kinds has what run and the runs of package train lack: every rule of naming, every
// data type, and every layer with random state.
type kinds struct {
	Numbers
	*Optimizer
	Model struct {
		*rand.PCG
		ByType           map[int]*graph.Variable
		QKVProj, BN1     *graph.Variable
		TokenIDs         [1]*graph.Variable
		Renamed          *graph.Variable            `nn:"c_attn,buffer"`
		Inline           map[string]*graph.Variable `nn:",inline"`
		First, Second    *nn.Linear
		Block, LSTM, GRU any
	}
	Adam    *optim.Adam
	Sources []*rand.ChaCha8
}

// newKinds returns the state of the fixture if filled, and otherwise one that is built alike.
func newKinds(filled bool) *kinds {
	k, seed := &kinds{Numbers: Numbers{Limit: new(0)}}, uint64(0)
	if filled {
		seed = 1
		k.Numbers = Numbers{
			Byte: 200, Rate: 0.1, Elapsed: time.Hour, Limit: new(-7),
			Bytes: []byte{0, 255}, Flags: []bool{true, false}, Counts: []uint16{65535}, Scores: []float64{0.1}, None: []int{},
		}
		k.Timing.Started, k.Timing.Laps = time.Unix(1e9, 5).UTC(), 4
	}
	scalar := func(x float64) *graph.Variable { return graph.NewVariable(storage.Scalar(x * float64(seed))) }
	m, rng := &k.Model, rand.New(rand.NewPCG(seed, 0))
	m.PCG, m.ByType = rand.NewPCG(seed, 5), map[int]*graph.Variable{}
	for i, dt := range allTypes {
		if m.ByType[i] = graph.NewVariable(tt.Must(storage.New(dt, 2, 3))); filled {
			m.ByType[i] = graph.NewVariable(tt.Sample(dt))
		}
	}
	m.QKVProj, m.BN1, m.TokenIDs[0], m.Renamed, m.Inline = scalar(1), scalar(2), scalar(3), scalar(4), map[string]*graph.Variable{"Key": scalar(5)}
	m.First, m.Second = nn.NewLinear(rng, 1, 1, nn.DataType(storage.Float16)), nn.NewLinear(rng, 1, 1, nn.DataType(storage.BFloat16))
	m.Block = nn.NewTransformerBlock(rng, 1, 1, 1, nn.DropoutRate(0.5))
	m.LSTM = nn.NewLSTM(rng, 1, 1, nn.Layers(2), nn.DropoutRate(0.5))
	m.GRU = nn.NewGRU(rng, 1, 1, nn.Layers(2), nn.DropoutRate(0.5))
	k.Optimizer, k.Sources = &Optimizer{scalar(6)}, []*rand.ChaCha8{rand.NewChaCha8([32]byte{byte(seed)})}
	k.Adam = optim.NewAdam(append(nn.Params(m.First), nn.Params(m.Second)...), 0.5+float64(seed))
	return k
}

var allTypes = []storage.DataType{
	storage.Bool, storage.Uint8, storage.Int8, storage.Int16, storage.Int32, storage.Int64,
	storage.Float16, storage.BFloat16, storage.Float32, storage.Float64,
}

func (k *kinds) contents() []any {
	m := &k.Model
	all := []any{k.Numbers, *m.PCG, tt.Must(k.Sources[0].MarshalBinary()), tt.Must(k.Adam.LR())}
	variables := []*graph.Variable{m.QKVProj, m.BN1, m.TokenIDs[0], m.Renamed, m.Inline["Key"], k.moment}
	for i := range allTypes {
		variables = append(variables, m.ByType[i])
	}
	for _, v := range variables {
		all = append(all, tt.Values(tt.Must(v.Value())))
	}
	return all
}

// The file stands for those that users hold, so it must never be made again.
func TestVersion1Kinds(t *testing.T) {
	const path = "testdata/v1-kinds.safetensors"
	k := newKinds(false)
	if err := checkpoint.Load(path, k); err != nil {
		t.Fatal(err)
	}
	if got, want := k.contents(), newKinds(true).contents(); !reflect.DeepEqual(got, want) {
		t.Errorf("the state is %v, want %v", got, want)
	}
	if !bytes.Equal(withoutChecksums(saved(t, k)), tt.Must(os.ReadFile(path))) {
		t.Error("Save no longer writes version 1 as it did")
	}
}
