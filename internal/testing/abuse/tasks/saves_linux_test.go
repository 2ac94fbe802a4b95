package tasks_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/abuse"
	"github.com/reef-ml/reef/internal/testing/families"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// A format saves into dir a model whose parts all hold one number, and loads those numbers again. dir/base has a tiny BERT.
type format struct {
	save func(t *testing.T, dir string, mark int) error
	load func(t *testing.T, dir string) ([]float64, error)
	// config is a file that changes with each save, and so may be missing after a kill.
	config string
}

func newModel() nn.Layer { return nn.NewLinear(rand.New(rand.NewPCG(1, 2)), 4, 128) }

func setAll(model any, mark int) {
	tt.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		for _, p := range nn.Params(model) {
			g.Assign(p.Variable, ops.Full(g, storage.Float32, mark, p.Variable.Shape()...))
		}
		return nil
	}))
}

func marksOf(model any) (marks []float64) {
	for _, p := range nn.Params(model) {
		marks = append(marks, tt.Values(tt.Must(p.Variable.Value()))...)
	}
	return marks
}

// pretrainedFormat has the number in its label too, if the config is to change.
func pretrainedFormat(config string, adapted bool) format {
	return format{func(t *testing.T, dir string, mark int) error {
		label := "same"
		if config != "" {
			label = fmt.Sprint(mark)
		}
		m := tt.Must(pretrained.Load(t.Context(), filepath.Join(dir, "base"), models.SequenceClassification, pretrained.NewHead(label)))
		if adapted {
			tt.Must(0, lora.Attach(rand.New(rand.NewPCG(1, 2)), m, lora.Config{}))
		}
		setAll(m, mark)
		return m.Save(t.Context(), filepath.Join(dir, "saved"))
	}, func(t *testing.T, dir string) ([]float64, error) {
		m, err := pretrained.Load(t.Context(), filepath.Join(dir, "saved"), models.SequenceClassification)
		if err != nil {
			return nil, err
		} else if label, err := strconv.ParseFloat(m.Labels[0], 64); err == nil {
			return append(marksOf(m), label), nil
		}
		return marksOf(m), nil
	}, config}
}

var formats = map[string]format{
	"weights of a folder": pretrainedFormat("", false),
	"folder":              pretrainedFormat("config.json", false),
	"adapter":             pretrainedFormat("adapter_config.json", true),
	"onnx": {save: func(_ *testing.T, dir string, mark int) error {
		model := newModel()
		setAll(model, mark)
		return onnx.Export(filepath.Join(dir, "saved"), model, nil, []onnx.Info{{Name: "x", DataType: storage.Float32, Shape: []int{1, 4}}})
	}, load: func(_ *testing.T, dir string) ([]float64, error) {
		m, err := onnx.Load(filepath.Join(dir, "saved"))
		return marksOf(m), err
	}},
}

// begun returns a folder in which the mark 0 is saved.
func (f format) begun(t *testing.T) string {
	dir := t.TempDir()
	tt.Must(0, errors.Join(os.Rename(families.Folder(t, "bert", "wordpiece"), filepath.Join(dir, "base")), f.save(t, dir, 0)))
	return dir
}

func TestKillsLeaveNoMixOfTwoModels(t *testing.T) {
	if name, dir, ok := strings.Cut(os.Getenv(abuse.ChildVariable), ":"); ok {
		for mark := 1; ; mark++ {
			tt.Must(0, formats[name].save(t, dir, mark))
			fmt.Print(".")
		}
	}
	for name, f := range formats {
		dir, halfway := f.begun(t), 0
		for kill := range tt.Rounds(5) {
			abuse.KillSoon(t, abuse.Child(t, name+":"+dir), 1, time.Duration(kill*1777%20_000)*time.Microsecond)
			marks, err := f.load(t, dir)
			if rest := tt.Must(filepath.Glob(filepath.Join(dir, "saved", ".saving-*", "model", f.config))); err != nil && f.config != "" && rest != nil {
				halfway++
			} else if err != nil || slices.Min(marks) != slices.Max(marks) || marks[0] == 0 {
				t.Fatalf("%s: got the marks %v, and %v", name, slices.Compact(marks), err)
			}
		}
		t.Logf("%s: %d kills came while files were moving", name, halfway)
	}
}

// withFullDisk calls f while no file can grow past a size.
func withFullDisk(bytes uint64, f func() error) error {
	var old syscall.Rlimit
	tt.Must(0, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
	tt.Must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: bytes, Max: old.Max}))
	defer func() { tt.Must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old)) }()
	return f()
}

func filesBelow(dir string) (names []string) {
	tt.Must(0, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error { names = append(names, name); return err }))
	return names
}

func TestAFullDiskLeavesTheLastModel(t *testing.T) {
	if !abuse.Limited(t, syscall.RLIMIT_FSIZE, 1<<30) {
		return
	}
	for name, f := range formats {
		dir := f.begun(t)
		before := filesBelow(dir)
		for _, room := range []uint64{0, 300, 1500} {
			if err := withFullDisk(room, func() error { return f.save(t, dir, 1) }); !errors.Is(err, syscall.EFBIG) {
				t.Errorf("%s, with %d bytes: got %v", name, room, err)
			}
			if marks, err := f.load(t, dir); err != nil || slices.Max(marks) != 0 || !slices.Equal(filesBelow(dir), before) {
				t.Errorf("%s, with %d bytes: %v, or it has changed; the files are %v", name, room, err, filesBelow(dir))
			}
		}
	}
}

// dribble is a file that comes slowly, and counts its bytes.
type dribble struct {
	io.ReadSeeker
	sent *atomic.Int64
}

func (d dribble) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	n, err := d.ReadSeeker.Read(p)
	d.sent.Add(int64(n))
	return n, err
}

// serveHub has the hub be a local server, with the same content for every name, and gives it an empty cache.
func serveHub(t *testing.T) (content []byte, sent *atomic.Int64) {
	content, sent = make([]byte, 2<<20), new(atomic.Int64)
	tt.Must(rand.NewChaCha8([32]byte{}).Read(content))
	tag := fmt.Sprintf(`"%x"`, sha256.Sum256(content))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		w.Header().Set("ETag", tag)
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r, "", time.Time{}, dribble{bytes.NewReader(content), sent})
	}))
	t.Cleanup(server.Close)
	for key, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": t.TempDir(),
		"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"} {
		t.Setenv(key, value)
	}
	return content, sent
}

// Each model is fetched by up to three processes that are killed, and then by this one.
func TestKilledDownloadsLeaveAGoodCache(t *testing.T) {
	if model := os.Getenv(abuse.ChildVariable); model != "" {
		fmt.Print(".")
		tt.Must(hub.File(t.Context(), model, "weights"))
		time.Sleep(time.Hour)
	}
	content, _ := serveHub(t)
	unfinished := 0
	for round := range tt.Rounds(2) {
		model := fmt.Sprint("org/model", round)
		for kill := range 3 {
			abuse.KillSoon(t, abuse.Child(t, model), 1, time.Duration(10+(round*3+kill)*7%50)*time.Millisecond)
			if path, err := hub.File(t.Context(), model, "weights", hub.Offline()); err != nil {
				unfinished++
			} else if !bytes.Equal(tt.Must(os.ReadFile(path)), content) {
				t.Fatal("the cache has a part of the file as the whole")
			}
		}
		if !bytes.Equal(tt.Must(os.ReadFile(tt.Must(hub.File(t.Context(), model, "weights")))), content) {
			t.Fatal("the resumed download is wrong")
		}
	}
	if t.Log(unfinished, "kills came before the end of a download"); unfinished == 0 {
		t.Fail()
	}
}

func TestADownloadGoesOnWhenTheDiskHasRoomAgain(t *testing.T) {
	if !abuse.Limited(t, syscall.RLIMIT_FSIZE, 1<<30) {
		return
	}
	content, sent := serveHub(t)
	for _, room := range []int{0, len(content) - 1000} {
		if err := withFullDisk(uint64(room), func() error { _, err := hub.File(t.Context(), "org/model", "weights"); return err }); !errors.Is(err, syscall.EFBIG) {
			t.Errorf("with %d bytes: got %v", room, err)
		}
	}
	sent.Store(0)
	if got := tt.Must(os.ReadFile(tt.Must(hub.File(t.Context(), "org/model", "weights")))); !bytes.Equal(got, content) || sent.Load() > int64(len(content)/2) {
		t.Errorf("the file is wrong, or came again: %d more bytes were sent", sent.Load())
	}
}

// An archive or a clone of a model can hold either.
func TestPipesAndDevicesAreNoFiles(t *testing.T) {
	for name, create := range map[string]func(path string) error{
		"pipe":   func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"device": func(path string) error { return os.Symlink("/dev/zero", path) },
	} {
		dir := t.TempDir()
		families.Patch(t, dir, "index", `{"weight_map": {"a": "adapter_config.json"}}`)
		odd := filepath.Join(dir, "adapter_config.json")
		tt.Must(0, create(odd))
		for _, err := range []error{nn.Load(odd, newModel()), nn.Load(filepath.Join(dir, "index"), newModel()), lora.Load(dir, newModel())} {
			if err == nil || !strings.Contains(err.Error(), "not a regular file") {
				t.Errorf("a %s: got %v", name, err)
			}
		}
	}
}

func TestTooLongATextIsAnErrorUnderAMemoryCap(t *testing.T) {
	t.Setenv("MALLOC_ARENA_MAX", "1")
	if !abuse.Capped(t, 400<<20) {
		return
	}
	e := tt.Must(pretrained.NewEmbedder(t.Context(), graph.CPU(), families.Folder(t, "bert", "wordpiece")))
	if _, err := e.Embed(t.Context(), []string{strings.Repeat("the reef ", 4<<20)}); err == nil || !strings.Contains(err.Error(), "out of memory") {
		t.Errorf("got %v", err)
	}
	tt.Must(e.Embed(t.Context(), []string{"the reef"}))
}
