package tasks_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/abuse"
	"github.com/reef-ml/reef/internal/testing/families"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/storage"
)

// A task answers the request that a seed stands for, whose inputs are about so many times the usual in number and length.
type task func(ctx context.Context, seed, times int) ([]float32, error)

// texts differ from seed to seed, and have words that no vocabulary has.
func texts(seed, times int) []string {
	rng, words := rand.New(rand.NewPCG(1, uint64(seed))), strings.Fields("the a coral reef of stone sea fish , é")
	all := make([]string, times*(1+rng.IntN(4)))
	for i := range all {
		for range rng.IntN(24 * times) {
			all[i] += words[rng.IntN(len(words))] + " "
		}
		all[i] += fmt.Sprint(seed)
	}
	return all
}

func scoresOf(labels [][]pretrained.Label, err error) (scores []float32, _ error) {
	for _, label := range slices.Concat(labels...) {
		scores = append(scores, label.Score)
	}
	return scores, err
}

var tasks = map[string]func(t testing.TB) task{
	"embedder": func(t testing.TB) task {
		e := tt.Must(pretrained.NewEmbedder(t.Context(), graph.CPU(), families.Folder(t, "bert", "wordpiece")))
		return func(ctx context.Context, seed, times int) ([]float32, error) {
			vectors, err := e.Embed(ctx, texts(seed, times))
			return slices.Concat(vectors...), err
		}
	},
	"int8 reranker": func(t testing.TB) task {
		r := tt.Must(pretrained.NewReranker(t.Context(), graph.CPU(), families.Folder(t, "bert-sequence", "wordpiece"), pretrained.Quantize(nn.Int8)))
		return func(ctx context.Context, seed, times int) ([]float32, error) {
			return r.Score(ctx, "a fish", texts(seed, times))
		}
	},
	"classifier": func(t testing.TB) task {
		c := tt.Must(pretrained.NewTextClassifier(t.Context(), graph.CPU(), families.Folder(t, "distilbert-sequence", "wordpiece")))
		return func(ctx context.Context, seed, times int) ([]float32, error) {
			return scoresOf(c.Classify(ctx, texts(seed, times)))
		}
	},
	"tagger": func(t testing.TB) task {
		tagger := tt.Must(pretrained.NewTagger(t.Context(), graph.CPU(), families.Folder(t, "bert-tokens", "wordpiece")))
		return func(ctx context.Context, seed, times int) (results []float32, _ error) {
			entities, err := tagger.Tag(ctx, texts(seed, times))
			for _, e := range slices.Concat(entities...) {
				results = append(results, float32(e.Start), float32(e.End), e.Score)
			}
			return results, err
		}
	},
	"images": func(t testing.TB) task {
		c := tt.Must(pretrained.NewImageClassifier(t.Context(), graph.CPU(), families.Folder(t, "images")))
		return func(ctx context.Context, seed, times int) ([]float32, error) {
			var images []image.Image
			for _, text := range texts(seed, times) {
				images = append(images, families.Picture(len(text), 1+seed%50*times))
			}
			return scoresOf(c.Classify(ctx, images))
		}
	},
	"chat": func(t testing.TB) task {
		g := tt.Must(pretrained.NewGenerator(t.Context(), graph.CPU(), families.Folder(t, "generator")))
		return func(ctx context.Context, seed, times int) (answer []float32, failure error) {
			text := texts(seed, times)[0]
			messages := []pretrained.Message{{Role: "user", Content: strings.ToValidUTF8(text[:min(len(text), 900)], "")}}
			for piece, err := range g.Chat(ctx, messages, pretrained.MaxTokens(times*(1+seed%4)), pretrained.TopP(0.9), pretrained.Seed(uint64(seed))) {
				for _, c := range piece {
					answer = append(answer, float32(c))
				}
				failure = cmp.Or(failure, err)
			}
			return answer, failure
		}
	},
	"onnx": func(t testing.TB) task {
		path, block := filepath.Join(t.TempDir(), "model.onnx"), nn.NewTransformerBlock(rand.New(rand.NewPCG(1, 2)), 8, 2, 8)
		tt.Must(0, onnx.Export(path, block, nil, []onnx.Info{{Name: "x", DataType: storage.Float32, Shape: []int{2, 3, 8}, Axes: []string{"batch", "length"}}}))
		m := tt.Must(onnx.Load(path))
		return func(ctx context.Context, seed, times int) ([]float32, error) {
			all := texts(seed, times)
			length := 1 + strings.Count(all[0], " ")
			x := make([]float32, len(all)*length*8)
			for i := range x {
				x[i] = float32((seed + i) % 7)
			}
			out, err := m.RunContext(ctx, graph.CPU(), tt.Must(storage.FromSlice(x, len(all), length, 8)))
			if err != nil {
				return nil, err
			}
			return storage.ToSlice[float32](out[0])
		}
	},
}

// A third of the requests are given up at some point, which must not harm the others.
func TestSixtyFourGoroutinesShareEachTask(t *testing.T) {
	for name, construct := range tasks {
		t.Run(name, func(t *testing.T) {
			alone, shared := construct(t), construct(t)
			want := make([][]float32, 16)
			for seed := range want {
				want[seed] = tt.Must(alone(t.Context(), seed, 1))
			}
			abuse.Together(64, func(g int) {
				for call := range tt.Rounds(3) {
					seed, patience := (7*g+call)%len(want), time.Hour
					if (g+call)%3 == 0 {
						patience = time.Duration(g*g) * time.Microsecond
					}
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					if got, err := shared(ctx, seed, 1); err == nil {
						families.Near(t, fmt.Sprint("request ", seed), got, want[seed], 1e-5)
					} else if !errors.Is(err, context.DeadlineExceeded) {
						t.Error(err)
					}
					cancel()
				}
			})
		})
	}
}

// BenchmarkRequests reports how much the live heap grows over 100,000 requests of random lengths, after the first tenth of them.
func BenchmarkRequests(b *testing.B) {
	const requests, callers = 100_000, 4
	for name, construct := range tasks {
		b.Run(name, func(b *testing.B) {
			serve := construct(b)
			heapAfter := func(first, end int) float64 {
				abuse.Together(callers, func(caller int) {
					for seed := first + caller; seed < end; seed += callers {
						tt.Must(serve(b.Context(), seed, 1))
					}
				})
				live, _ := abuse.HeapBytes()
				return float64(live) / 1e6
			}
			for b.Loop() {
				early := heapAfter(0, requests/10)
				b.ReportMetric(heapAfter(requests/10, requests)-early, "growth-MB")
			}
			b.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
			runtime.KeepAlive(serve)
		})
	}
}

func TestTasksTakeTenTimesTheUsualInput(t *testing.T) {
	for name, construct := range tasks {
		serve := construct(t)
		for seed := range tt.Rounds(2) {
			if results, err := serve(t.Context(), seed, 10); err != nil || slices.ContainsFunc(results, func(x float32) bool { return x-x != 0 }) {
				t.Errorf("%s, request %d: %v, or a result is not finite", name, seed, err)
			}
		}
	}
}
