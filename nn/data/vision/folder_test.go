package vision_test

import (
	"bytes"
	"fmt"
	"image"
	"image/jpeg"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/data/vision"
)

// tree makes a folder with the same content in each of the files.
func tree(t testing.TB, content []byte, files string) string {
	dir := t.TempDir()
	for name := range strings.FieldsSeq(files) {
		path := filepath.Join(dir, name)
		tt.Must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		tt.Must(0, os.WriteFile(path, content, 0o600))
	}
	return dir
}

func TestFolder(t *testing.T) {
	t.Chdir(tree(t, kind("rgb.png"), `cover.jpg .git/a.png __MACOSX/dog/a.png dog/b.JPG dog/._b.JPG dog/Thumbs.db dog/a.png
		dog/.ipynb_checkpoints/a.png cat/2024/x.webp cat/notes.txt`))
	for link, target := range map[string]string{"eel": tree(t, []byte("text"), "e.gif"), "dog/loop": ".", "dog/up": "..", "dog/gone": "nowhere"} {
		if err := os.Symlink(target, link); err != nil {
			t.Skip(err)
		}
	}
	s := tt.Must(vision.Folder("."))
	if got := filepath.ToSlash(fmt.Sprint(s.Classes, s.Paths, s.Labels)); got != "[cat dog eel] [cat/2024/x.webp dog/a.png dog/b.JPG eel/e.gif] [0 1 1 2]" {
		t.Fatalf("got %s", got)
	}
	if batch := tt.Must(s.Batch(nil, []int{2, 0})); fmt.Sprint(batch[0].Shape(), tt.Values(batch[1])) != "[2 3 29 43] [1 0]" {
		t.Errorf("got %v", batch)
	}
	wantError(t, errOf(s.Batch(nil, []int{0, 3})), "e.gif: it is not a JPEG")
	wantError(t, errOf(s.Batch(nil, []int{4})), "out of range")
	tt.Must(0, os.Truncate(s.Paths[1], 1<<30+1))
	wantError(t, errOf(s.Batch(nil, []int{1})), "a.png: the file is above the limit")
	s.Labels = s.Labels[1:]
	wantError(t, errOf(s.Batch(nil, []int{0})), "3 Labels for 4 Paths")

	wantError(t, errOf(vision.Folder("absent")), "absent")
	wantError(t, errOf(vision.Folder(tree(t, nil, "a.png"))), "one for each class")
	wantError(t, errOf(vision.Folder(tree(t, nil, "cat/a.png dog/a.heic"))), "dog has no file that ends in")
}

// epoch returns the pixels of all batches.
func epoch(source data.Source, opts ...data.LoaderOption) (values []float64) {
	for batch, err := range tt.Must(data.NewLoader(source, 2, opts...)).Batches() {
		values = append(values, tt.Values(tt.Must(batch, err)[0])...)
	}
	return values
}

func TestOnlyTrainingIsAugmented(t *testing.T) {
	file, transforms := kind("420.jpg"), steps{vision.RandomResizedCrop(8, 8, 0.08), vision.RandomFlip()}
	s := tt.Must(vision.Folder(tree(t, file, "a/1.jpg a/2.jpg a/3.jpg b/1.jpg b/2.jpg b/3.jpg c/1.jpg c/2.jpg"), transforms...))
	plain := tt.Values(tt.Must(vision.Pixels([]image.Image{decoded(file)}, transforms...)))

	rest, heldOut, err := data.Split(tt.Must(data.Zip(s, data.Padded(make([][]int, 8), 0))), 0.25, 1)
	rest, test, err := data.Split(tt.Must(rest, err), 0.3, 1)
	validation := tt.Must(tt.Must(s, err).Validation(tree(t, file, "a/1.jpg c/1.jpg")))
	for _, source := range []data.Source{heldOut, test, validation} {
		if !slices.Equal(epoch(source, data.Shuffle(3)), slices.Repeat(plain, 2)) {
			t.Errorf("a %T is augmented", source)
		}
	}
	want := epoch(rest, data.Shuffle(1), data.Workers(0))
	if forms := slices.CompactFunc(append(slices.Collect(slices.Chunk(want, len(plain))), plain), slices.Equal); len(forms) != 5 {
		t.Errorf("4 images for training and the plain one have %d forms", len(forms))
	}
	if !slices.Equal(epoch(rest, data.Shuffle(1), data.Workers(3)), want) || slices.Equal(epoch(rest, data.Shuffle(2)), want) {
		t.Error("the augmentation does not depend on the seed alone")
	}

	if got := tt.Values(tt.Must(validation.Batch(nil, []int{0, 1}))[1]); !slices.Equal(got, []float64{0, 2}) {
		t.Errorf("a folder without the second class has the labels %v", got)
	}
	wantError(t, errOf(s.Validation(tree(t, file, "d/1.jpg"))), `the class "d"`)
}

func BenchmarkBatch(b *testing.B) {
	var file bytes.Buffer
	photo, small := image.NewRGBA(image.Rect(0, 0, 500, 375)), decoded(kind("rgb.png"))
	for i := range 500 * 375 {
		photo.Set(i%500, i/500, small.At(i%500/3%43, i/500/3%29))
	}
	tt.Must(0, jpeg.Encode(&file, photo, &jpeg.Options{Quality: 90}))
	s := tt.Must(vision.Folder(tree(b, file.Bytes(), "a/1.jpg"), vision.RandomResizedCrop(224, 224, 0.08), vision.RandomFlip()))
	for rng := rand.New(rand.NewPCG(1, 2)); b.Loop(); {
		tt.Must(s.Batch(rng, make([]int, 32)))
	}
}
