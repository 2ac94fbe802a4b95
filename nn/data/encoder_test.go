package data_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

type record = map[string]any

const shop = "id,plan,zip,size,sold,price,kind\n" +
	"1,pro,10,S,2024-01-01,1,a\n2,Basic,9,L,2024-01-13,,b\n3,PRO,10,S,NA,3,a\n4,,7,,2024-07-02,8,b\n"

var shopOptions = options{
	data.Ignore("id"), data.Standardize(), data.Categories("plan", "zip"), data.OneHot("size"), data.Dates("sold"),
	data.FillMissing(0), data.OtherCategory(2, "zip"),
}

func read(file string, opts ...data.CSVOption) *data.Table {
	return must(data.ReadCSV(strings.NewReader(file), opts...))
}

func floats(t *storage.Tensor) []float32 { return must(storage.ToSlice[float32](t)) }

// The scaled columns are those of scikit-learn's StandardScaler.
func TestFitting(t *testing.T) {
	table := read(shop, shopOptions...)
	got := fmt.Sprintf("%v %q %v\n%.4f", table.Columns, table.Encoder.Categories(), ints(table.Indices), floats(table.Features))
	want := `[size=L size=S sold sold:year_sin sold:year_cos sold:week_sin sold:week_cos price] [["" "Basic" "pro"] ["" "10"]] [2 1 1 0 2 1 0 0]
[0.0000 1.0000 -0.7777 -0.0016 1.0000 0.0000 1.0000 -1.0190 1.0000 0.0000 -0.6341 0.2034 0.9791 -0.9749 -0.2225 0.0000 ` +
		`0.0000 1.0000 0.0000 0.0000 0.0000 0.0000 0.0000 -0.3397 0.0000 0.0000 1.4118 -0.0049 -1.0000 0.7818 0.6235 1.3587]`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got := read("x,y\n0.1,a\n0.1,a\n0.1,a\n", data.Standardize()); slices.Max(floats(got.Features)) != 0 {
		t.Errorf("a constant column became %v", got.Features)
	}
	if got := read("t,y\n1700000000,a\n1700000002,a\n", data.Standardize()); !slices.Equal(floats(got.Features), []float32{-1, 1}) {
		t.Errorf("timestamps became %v", got.Features)
	}
	if got := read("c,y\na,u\nA,v\n", data.Categories("c"), data.Columns("c=a", "c=A")); fmt.Sprint(got.Features.Shape(), ints(got.Indices)) != "[2 0] [1 2]" {
		t.Errorf("listed categories became %v", got.Indices)
	}
}

func TestHoldOutFitsToTheRest(t *testing.T) {
	file := "x,c,row\n"
	for i := range 20 {
		file += fmt.Sprintf("%d,c%d,%[2]d\n", i*i, i)
	}
	opts := options{data.Categories("c"), data.NumericLabel(), data.Standardize()}
	table := read(file, append(opts, data.HoldOut(0.25, 3), data.OtherCategory(1))...)
	_, split, _ := data.Split(read(file, opts...), 0.25, 3)
	if want := must(split.Batch(nil, []int{0, 1, 2, 3, 4}))[2]; !slices.Equal(floats(table.HeldOut.Labels), floats(want)) || table.Len() != 15 {
		t.Errorf("held out %v, but Split takes %v", table.HeldOut.Labels, want)
	}
	var sum, squares float64
	for _, x := range floats(table.Features) {
		sum, squares = sum+float64(x), squares+float64(x*x)
	}
	if math.Abs(sum) > 1e-5 || math.Abs(squares-15) > 1e-5 || slices.Max(ints(table.HeldOut.Indices)) != 0 || len(table.Encoder.Categories()[0]) != 16 {
		t.Errorf("the sums are %v and %v, and the held-out indices %v", sum, squares, table.HeldOut.Indices)
	}
	_, err := data.ReadCSV(strings.NewReader(file), append(opts, data.HoldOut(0.25, 3))...)
	wantError(t, err, "fit with OtherCategory")
}

func TestDatesAsPeopleWriteThem(t *testing.T) {
	dates := func(first, second string, opts ...data.CSVOption) string {
		return describe(read("t;y\n"+first+";a\n"+second+";b\n", append(opts, data.Dates("t"))...))
	}
	want := dates("2024-03-02", "2024-03-25")
	for _, pair := range [][2]string{
		{"02/03/2024", "25/03/2024"}, {"3/2/2024", "3/25/2024"}, {"2-3-2024", "25-3-2024"}, {"02.03.2024", "25.03.2024"}, {"2024/3/2", "20240325"},
		{"2 Mar 2024", "25-MAR-2024"}, {"March 2, 2024", "Mar 25, 2024"}, {"2024-03-02T00:00:00Z", "2024-03-25 00:00:00.000"},
	} {
		if got := dates(pair[0], pair[1]); got != want {
			t.Errorf("%q: got %s, want %s", pair, got, want)
		}
	}
	if got := dates("2/3/24", "25/3/24 0:00", data.DateLayout("2/1/06")); got != want {
		t.Errorf("with a layout: got %s, want %s", got, want)
	}
	want = dates("2024-03-02 18:00", "2024-03-25 06:00")
	for _, pair := range [][2]string{{"3/2/2024 6:00 pm", "3/25/2024 6:00:00 AM"}, {"2024-03-02T20:00:00+02:00", "2024-03-25 06:00:00 UTC"}} {
		if got := dates(pair[0], pair[1]); got != want || !strings.Contains(got, "t:day_sin t:day_cos] [19784.75 ") {
			t.Errorf("%q: got %s, want %s", pair, got, want)
		}
	}
}

func TestSavedEncoderReadsRecordsAndFiles(t *testing.T) {
	table, path := read(shop, shopOptions...), filepath.Join(t.TempDir(), "model")
	type model struct {
		Encoder *data.Encoder
		Weight  *graph.Variable
	}
	saved := &model{table.Encoder, graph.NewVariable(storage.Int(1))}
	must(0, checkpoint.Save(path, saved))
	restored := &model{new(data.Encoder), saved.Weight}
	must(0, checkpoint.Load(path, restored))
	want := fmt.Sprint(floats(table.Features), ints(table.Indices))
	for _, e := range []*data.Encoder{table.Encoder, must(data.LoadEncoder(path)), restored.Encoder} {
		batch := must(e.Encode(
			record{"plan": "pro", "zip": 10.0, "size": "S", "sold": time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC), "price": true, "note": []int{}},
			record{"Plan": " basic", "ZIP": 12345, "size": "l", "sold": "13 Jan 2024", "price": math.NaN()},
			record{"plan": "pro", "zip": json.Number("10"), "size": "S", "sold": nil, "price": "300%"},
			record{"plan": "N/A", "zip": "7", "size": "", "sold": "2024-07-02", "price": uint8(8)},
		))
		if got := fmt.Sprint(floats(batch[0]), ints(batch[1])); got != want {
			t.Errorf("the records gave %s, want %s", got, want)
		}
		const other = "Sales, 2024\n\nPRICE;Sold;size;zip;plan%s\n1,0;1/1/2024;S;10;Pro%s\n;13/1/2024;L;9;basic%s\n3;;S;10,0;pro%s\n8;2/7/2024;;8;%s\n"
		second := must(e.ReadCSV(strings.NewReader(fmt.Sprintf(other, ";kind", ";a", ";B", ";a", ";b"))))
		if describe(second) != describe(table) || !slices.Equal(ints(second.Indices), ints(table.Indices)) {
			t.Errorf("another file gave %s, want %s", describe(second), describe(table))
		}
		if second = must(e.ReadCSV(strings.NewReader(fmt.Sprintf(other, "", "", "", "", "")))); second.Labels != nil || second.Len() != 4 {
			t.Errorf("a file without labels gave %s", describe(second))
		}
	}
	must(0, nn.Save(path, saved))
	_, err := data.LoadEncoder(path)
	wantError(t, err, "checkpoint.Save, not nn.Save")
}

const version1 = "encoder/1\n" + `{"fields":[{"name":"x","kind":"number","at":[2],"fill":"NaN","mean":1,"scale":2},` +
	`{"name":"c","kind":"oneHot","at":[1,0],"scale":1,"categories":["a","b"]},{"name":"t","kind":"date","at":[3],"scale":1,"layout":"2/1/2006"},` +
	`{"name":"k","kind":"categories","scale":1,"categories":["u"],"other":true}],"label":"y","classes":["n","p"],"decimalComma":true}`

func TestCategoriesThatAreNumbersMatchWithEitherMark(t *testing.T) {
	fitted := read("size;x;label\n2,5;0,5;a\n3,0;1,5;b\n1;2,5;a\n1.000;3,5;b\n", data.Categories("size"), data.OtherCategory(0))
	loaded := new(data.Encoder)
	if err := loaded.UnmarshalBinary(must(fitted.Encoder.MarshalBinary())); err != nil {
		t.Fatal(err)
	}
	want := must(storage.ToSlice[int64](fitted.Indices))
	for _, e := range []*data.Encoder{fitted.Encoder, loaded} {
		for row, spellings := range [][]any{{"2,5", "2.5", 2.5}, {"3,0", "3.0", 3}, {1, "1,0"}, {"1.000"}} {
			for _, size := range spellings {
				if got := must(must(e.Encode(map[string]any{"size": size, "x": 0}))[1].Item()); int64(got) != want[row] {
					t.Errorf("the size %#v has the index %v, want %d", size, got, want[row])
				}
			}
		}
		other := must(e.ReadCSV(strings.NewReader("size,x\n2.5,0.5\n3.0,1.5\n")))
		if got := must(storage.ToSlice[int64](other.Indices)); !slices.Equal(got, want[:2]) {
			t.Errorf("a file with decimal points has the indices %v, want %v", got, want[:2])
		}
	}
}

func TestEncoderOfVersion1(t *testing.T) {
	e := new(data.Encoder)
	must(0, e.UnmarshalBinary([]byte(version1)))
	batch := must(e.Encode(record{"x": 5, "c": "a", "t": "3/1/1970", "k": "u"}, record{"x": nil, "c": "b", "t": "1/2/1970", "k": "v"}))
	if got := fmt.Sprint(e.Columns(), e.Classes(), floats(batch[0]), ints(batch[1])); got != "[c=b c=a x t] [n p] [0 1 2 2 1 0 NaN 31] [1 0]" {
		t.Error(got)
	}
	for want, change := range map[string]record{
		`"c": the value "z" is not one of the categories ["a" "b"]`: {"c": "z"},
		`"c": the value is missing`:                                 {"c": nil},
		`"1.234" could be 1.234 or 1234`:                            {"x": "1.234"},
		`"2 kg" is not a number`:                                    {"x": "2 kg"},
		"too large for a float32":                                   {"x": 1e300},
		"a []int is no value":                                       {"x": []int{1}},
		`"1/13/2024" is not a date like "2/1/2006"`:                 {"t": "1/13/2024"},
	} {
		r := record{"x": 1.234, "c": "a", "t": "2024-01-01", "k": 1}
		maps.Copy(r, change)
		_, err := e.Encode(r)
		wantError(t, err, want)
	}
	_, err := e.Encode(record{"x": 1})
	wantError(t, err, `record 0 needs one key "c"`)
	_, err = e.ReadCSV(strings.NewReader(clean), data.Standardize())
	wantError(t, err, "the encoder has fixed the columns")
	wantError(t, e.UnmarshalBinary([]byte(strings.Replace(version1, "[2]", "[9]", 1))), "damaged")
}

func FuzzEncoder(f *testing.F) {
	f.Add(version1, "1")
	f.Fuzz(func(t *testing.T, saved, value string) {
		e := new(data.Encoder)
		if e.UnmarshalBinary([]byte(saved)) != nil {
			return
		}
		if batch, err := e.Encode(record{"x": value, "c": "a", "t": "1/2/2024", "k": value}); err == nil && batch[0].Len() != len(e.Columns()) {
			t.Errorf("got %v for the columns %q", batch[0], e.Columns())
		}
	})
}

func manyCategories(n int, as func(...string) data.CSVOption) *data.Table {
	var file strings.Builder
	file.WriteString("city,sold,x,y\n")
	for i := range n {
		fmt.Fprintf(&file, "c%d,2024-01-02,%[1]d,a\n", i)
	}
	return read(file.String(), as("city"), data.Dates("sold"), data.Standardize())
}

var oneRecord = record{"city": "c7", "sold": "2024-05-06", "x": 1.5}

func TestARecordCostsTheSameWithManyCategories(t *testing.T) {
	allocations := func(n int) float64 {
		e := manyCategories(n, data.Categories).Encoder
		return testing.AllocsPerRun(20, func() { must(e.Encode(oneRecord)) })
	}
	if few, many := allocations(10), allocations(4000); many > few+1 || many > 40 {
		t.Errorf("it takes %v allocations with 10 categories, and %v with 4,000", few, many)
	}
}

func BenchmarkOneRecord(b *testing.B) {
	for name, as := range map[string]func(...string) data.CSVOption{"Categories": data.Categories, "OneHot": data.OneHot} {
		e := manyCategories(4000, as).Encoder
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(e.Encode(oneRecord))
			}
		})
	}
	listed := data.Columns(manyCategories(4000, data.OneHot).Columns[:4000]...)
	b.Run("listed", func(b *testing.B) {
		for b.Loop() {
			read("city\nc7\n", listed, data.OneHot("city"), data.NoLabel())
		}
	})
}
