package data_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

type options = []data.CSVOption

// describe returns the whole table in one line.
func describe(t *data.Table) string {
	text := fmt.Sprint(t.Columns, must(storage.ToSlice[float32](t.Features)))
	switch {
	case t.Labels == nil:
		return text
	case t.Classes == nil:
		return fmt.Sprint(text, " ", t.Label, t.Labels.Shape(), must(storage.ToSlice[float32](t.Labels)))
	}
	return fmt.Sprint(text, " ", t.Label, t.Classes, ints(t.Labels))
}

const clean = "size,mass,kind\n1.125,1200,tea\n-2.5,3,café\n4,5.5,tea\n"

const plans = "Export;;\nplan;age;y\npro;30;a\nbasic;;b\n;N/A;a\n"

func TestCSVAsPeopleSaveIt(t *testing.T) {
	const want = "[size mass] [1.125 1200 -2.5 3 4 5.5] kind[café tea] [1 0 1]"
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, file := range map[string]string{
		"clean":                clean,
		"byte-order mark":      "\ufeff" + clean,
		"UTF-16":               must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(with(",", "\t"))),
		"Windows line ends":    with("\n", "\r\n"),
		"old Mac line ends":    with("\n", "\r"),
		"no last line end":     strings.TrimSpace(clean),
		"semicolons":           with(",", ";"),
		"vertical bars":        with(",", " | "),
		"decimal commas":       with(",", ";", ".", ","),
		"quoted decimal comma": with("1.125", `"1,125"`, "-2.5", `"-2,5"`, "5.5", `"5,5"`),
		"thousands commas":     with("1200", `"1,200"`),
		"thousands points":     with(",", "\t", ".", ",", "1200", "1.200"),
		"thousands spaces":     with(",", ";", ".", ",", "1200", "1\u00a0200,0"),
		"other notations":      with("1200", "+1.2E3", "-", "\u2212"),
		"quotes and spaces":    with(",tea", ` , "tea"`, "size,", `"size ", `),
		"empty rows":           "\n" + with("\n", "\n  \n,,\n\n"),
		"empty columns":        with("\n", ",,\n", ",", ",,"),
		"title":                "The \"good\" data,,\n,,\n" + clean,
		"export details":       "Report\nRows,3\nDate,2024-05-01\n\n" + clean,
		"group names":          "measured,,known\n" + clean,
		"Excel's hint":         "sep=;\n" + with(",", ";"),
		"row names":            "," + with("\n1", "\n0,1", "\n-", "\n1,-", "\n4", "\n2,4"),
		"NumPy's header":       "# made by a script, in May, 2024\n# " + clean,
		"comment on top":       "# sizes, masses, kinds\n" + clean,
		"comments":             with("tea\n", "tea\n# recalibrated\n#again\n# the \"good\" one\n# padded,,\n# a, b, c, d\n"),
		"percentages":          with("1.125", "112.5%", "1200", "120000 %"),
		"R's row names":        with("\n1", "\n\"7\",1", "\n-", "\n\"2\",-", "\n4", "\n\"9\",4"),
		"R's bare row names":   with("\n1", "\n1,1", "\n-", "\n2,-", "\n4", "\n3,4"),
		"R's row names, text":  with("\n1", "\nAda,1", "\n-", "\nBo,-", "\n4", "\nCy,4"),
		"index saved twice":    ",Unnamed: 0.1,Unnamed: 0," + with("\n1", "\n0,0,0,1", "\n-", "\n1,1,1,-", "\n4", "\n2,2,2,4"),
		"decomposed accent":    with("é", "e\u0301"),
	} {
		for _, opts := range []options{nil, {data.Label("KIND")}} {
			if table, err := data.ReadCSV(strings.NewReader(file), opts...); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if got := describe(table); got != want {
				t.Errorf("%s: got %s, want %s", name, got, want)
			}
		}
	}
}

func TestCSVOptions(t *testing.T) {
	for _, c := range []struct {
		file, want string
		opts       options
	}{
		{"Label,x\n10,1\n9.0,2\n9,3\n", "[x] [1 2 3] Label[9 10] [1 0 0]", nil},
		{"# label,a,b\n0,1.5,2\n1,3,4\n", "[a b] [1.5 2 3 4] label[0 1] [0 1]", nil},
		{"# x y\n1 2\n", "[x] [1] y[2] [0]", options{data.Separator(' ')}},
		{"# of legs,y\n4,a\n", "[# of legs] [4] y[a] [0]", nil},
		{"# legs,y\n4,a\n", "[# legs] [4] y[a] [0]", options{data.Columns("# legs")}},
		{"# c,y\nc,y\nred,a\n", "[c=red] [1] y[a] [0]", options{data.OneHot("c")}},
		{"label,x,z\n#f00,1,2\n#0f0,3\n", "[x z] [1 2 3 0] label[#0f0 #f00] [1 0]", options{data.FillMissing(0)}},
		{",x,y\n7,1,a\n", "[] [7] y[a] [0]", options{data.Columns("")}},
		{"x,y\n1,total\n2,none\n3,total\n", "[x] [1 2 3] y[none total] [1 0 1]", nil},
		{"film,x,z,w,y\nUp,1,5,5,a\nIt,0,6,6,b\nTotal Recall,1,7,7,a\n", "[x z w] [1 5 5 0 6 6 1 7 7] y[a b] [0 1 0]", options{data.Ignore("film")}},
		{"#,x,y\n#1,2,a\n# 2,3,b\n", "[x] [2 3] y[a b] [0 1]", options{data.Ignore("#")}},
		{"x,z,y\nTrue,no,True\nFALSE,Yes,False\n", "[x z] [1 0 0 1] y[False True] [1 0]", nil},
		{"x;5%;y\n1,250%;2,5%;10%\n", "[x 5%] [0.0125 0.025] y[10%] [0]", nil},
		{"Unnamed: 0,x,y\n5,1,a\n", "[Unnamed: 0] [5] y[a] [0]", options{data.Columns("Unnamed: 0"), data.Label("y")}},
		{"x,y\n1,none\n2,partial\n9,total\n", "[x] [1 2 9] y[none partial total] [0 1 2]", nil},
		{"x,y\n1,a\n2,a\n3,total\n", "[x] [1 2 3] y[a total] [0 0 1]", options{data.Classes("a", "total")}},
		{"x,y\n1.234,1.000000e+00\n", "[x] [1.234] y[1] [0]", nil},
		{"x,spam\n1,spam\n2,ham\n", "[x] [1 2] spam[ham spam] [1 0]", options{data.Label("spam")}},
		{"x,y\n1,label\n2,other\n", "[x] [1 2] y[label other] [0 1]", nil},
		{"400,410,kind\n1,2,a\n", "[400 410] [1 2] kind[a] [0]", options{data.Label("kind")}},
		{clean, "[mass size] [1200 1.125 3 -2.5 5.5 4]", options{data.Columns("Mass", "size"), data.NoLabel()}},
		{clean, "[size] [1.125 -2.5 4] mass[3 1] [1200 3 5.5]", options{data.Ignore("kind"), data.NumericLabel()}},
		{"x;y\n1,5;1.250\n", "[x] [1.5] y[1 1] [1250]", options{data.NumericLabel()}},
		{"x,y\n1,Tea.\n2,NA\n", "[x] [1 2] y[NA other tea] [2 0]", options{data.Classes("NA", "other", "tea")}},
		{"x,y\n1,a\n2,A\n", "[x] [1 2] y[a A] [0 1]", options{data.Classes("a", "A")}},
		{"a,1,2\nb,3,4\n", "[2 3] [1 2 3 4] 1[a b] [0 1]", options{data.NoHeader(), data.Label("1")}},
		{"x   y\n1  a\n", "[x] [1] y[a] [0]", options{data.Separator(' ')}},
		{"x;y\n1.234;a\n", "[x] [1234] y[a] [0]", options{data.Decimal(',')}},
		{"rows,1\nx,y\n1,a\n", "[x] [1] y[a] [0]", options{data.SkipLines(1)}},
		{"x\n1\n2\n", "[x] [1 2]", options{data.NoLabel()}},
		{"x,note,y\n1,\"a;b\nc\",a\n", "[x] [1] y[a] [0]", options{data.Ignore("note")}},
		{plans, "[plan=basic plan=pro age] [0 1 30 1 0 -1 0 0 -1] y[a b] [0 1 0]", options{data.OneHot("Plan"), data.FillMissing(-1)}},
		{plans, "[age] [30 NaN NaN] y[a b] [0 1 0]", options{data.Ignore("plan"), data.FillMissing(0), data.FillMissing(math.NaN(), "age")}},
		{plans, "[plan=team age plan=pro plan=basic] [0 30 1 0 0 0 0 1 0 0 0 0]",
			options{data.OneHot("plan"), data.FillMissing(0), data.NoLabel(), data.Columns("plan=team", "age", "PLAN=pro", "plan=basic")}},
		{"a=b,y\nNA,a\n,b\nx=1,a\n", "[a=b=NA a=b=x=1] [1 0 0 0 0 1] y[a b] [0 1 0]",
			options{data.OneHot("a=b"), data.FillMissing(0), data.Columns("a=b=NA", "a=b=x=1")}},
		{"zip;c;y\n10;r;a\n9;g;b\n", "[zip=9 zip=10 c=g c=r] [0 1 0 1 1 0 1 0] y[a b] [0 1]", options{data.OneHot("zip", "c")}},
		{"c,d,y\n1,u,a\n2,u,b\n", "[c=1 c=2 d=u] [1 0 1 0 1 1] y[a b] [0 1]", options{data.OneHot("c"), data.OneHot("d")}},
		{"c,y\nr,n\ng,y\n", "[c=g c=r] [0 1 1 0] y[n y] [0 1]", options{data.OneHot("c"), data.Label("y")}},
		{"c,y\nbox,a\nlabel,b\n", "[c=box c=label] [1 0 0 1] y[a b] [0 1]", options{data.OneHot("c")}},
		{"c,y\nu|v,a\nu|v,b\n", "[c=u|v] [1 1] y[a b] [0 1]", options{data.OneHot("c")}},
		{"x,y\nNA,y\n1,n\n", "[x] [7 1] y[n y] [1 0]", options{data.FillMissing(7), data.Label("y")}},
		{"c;y\nr;a\ng;b\n", "[c=g c=r] [0 1 1 0] y[a b] [0 1]", options{data.OneHot("c")}},
		{"x;z;y\n;1.250;a\n0,5;?;a\n", "[x z] [7 1250 0.5 7] y[a] [0 0]", options{data.FillMissing(7)}},
	} {
		if table, err := data.ReadCSV(strings.NewReader(c.file), c.opts...); err != nil {
			t.Errorf("%q: %v", c.file, err)
		} else if got := describe(table); got != c.want {
			t.Errorf("%q: got %s, want %s", c.file, got, c.want)
		}
	}
}

func TestCSVErrors(t *testing.T) {
	for _, c := range []struct {
		file, want string
		opts       options
	}{
		{"title\n\n" + clean + "\n1,,tea\n", `row 8, column 2 ("mass"): the cell is empty`, nil},
		{"x\tz\ty\n1\t\ta\n", `row 2, column 2 ("z"): the cell is empty`, nil},
		{"x,z,y\n1\n1,2,a\n3,4,b\n", `row 2, column 2 ("z"): the cell is empty`, nil},
		{clean + "1,2\n", `row 5, column 3 ("kind"): the label is empty`, nil},
		{clean + "1,2 kg,tea\n", `row 5, column 2 ("mass"): "2 kg" is not a number`, nil},
		{clean + "NaN,2,tea\n", `"NaN" is not a number`, nil},
		{clean + "0x10,2,tea\n", `"0x10" is not a number`, nil},
		{clean + "12 34,2,tea\n", `"12 34" is not a number`, nil},
		{clean + "1e39,2,tea\n", "too large for a float32", nil},
		{clean + "\"1,5\",2,tea\n", `"1,5" has another decimal mark than "-2.5" at row 3`, nil},
		{clean, `"-2.5" is not a number with the decimal mark ','`, options{data.Decimal(',')}},
		{"x;y\n1.234;a\n", `row 2, column 1 ("x"): "1.234" could be 1.234 or 1234`, nil},
		{"x,y\n1.234,a\n\"1,234\",a\n", `"1,234" could be 1234 or 1.234`, nil},
		{"x,y\n1,5,a\n2,5,b\n", "row 2 has 3 cells, but the table has 2 columns", nil},
		{"x,,y\n1,2,a\n", `row 2, column 2: "2" is in a column that has no name`, nil},
		{"x,z,y\ncm,kg,\n1,2,a\n", `"cm" is not a number; the row has no numbers at all`, nil},
		{"x,z,y\nn/a,n/a,a\n1,2,a\n", `row 2, column 1 ("x"): "n/a" is not a number`, nil},
		{"name,x,y\nAda,1,a\n", "if the column is not a feature, ignore it", nil},
		{clean + "1,2,Tea\n", `row 5, column 3 ("kind"): the label "Tea" differs from "tea" in row 2 only in letter case`, nil},
		{clean + "1,2,#N/A\n", "stands for a missing value", nil},
		{"x,y\n1,2.5\n", `"2.5" is not a whole number`, nil},
		{clean, `the label "café" is not one of the classes ["tea"]`, options{data.Classes("tea")}},
		{clean, "listed twice", options{data.Classes("tea", "tea")}},
		{clean + "1,2,\"tea\n3,4,tea\n", "row 5: extraneous or missing", nil},
		{"x,y\n1,caf\xe9\n", "row 2: the file is not UTF-8", nil},
		{"1,2,a\n3,4,b\n", "row 1 has numbers where the names of the columns should be", nil},
		{"1,2\n1,2,a\n3,4,b\n", "row 1 has numbers, but no row above it names the 3 columns", nil},
		{"x y\n1 a\n", `only one column, which starts with "x y"`, nil},
		{" \n", "the file is empty", nil},
		{"x,y\n", "no rows of data", nil},
		{clean, `there is no column "type"; the header has ["size" "mass" "kind"]`, options{data.Label("type")}},
		{"y,x,y\n1,2,3\n", `columns 1 and 3 are both called "y"`, options{data.Label("y")}},
		{clean, "also in Columns or Ignore", options{data.Label("kind"), data.Columns("size", "kind")}},
		{clean, "no column is left for the features", options{data.Ignore("size", "mass")}},
		{clean, "no column is left for the features", options{data.Ignore("size"), data.Ignore("mass")}},
		{clean, "no column is left for the label", options{data.Columns("size", "mass", "kind")}},
		{plans, "if it has categories, use OneHot", nil},
		{plans, `row 4, column 2 ("age"): the cell is empty; fill it in, or use FillMissing`, options{data.OneHot("plan")}},
		{plans, `row 5, column 1 ("plan"): the value is empty; use FillMissing`, options{data.OneHot("plan"), data.FillMissing(0, "age")}},
		{plans, `the value "basic" is not one of the categories ["pro"]`, options{data.OneHot("plan"), data.FillMissing(0), data.Columns("plan=pro")}},
		{plans, `"pro" is listed twice`, options{data.OneHot("plan"), data.FillMissing(0), data.Columns("plan=pro", "plan=pro")}},
		{plans, "pass OneHot too", options{data.Columns("plan=pro")}},
		{plans, `OneHot names the column "y", which is not a feature`, options{data.OneHot("y")}},
		{plans, `there is no column "z"`, options{data.FillMissing(0, "z")}},
		{strings.Repeat("x,", 1<<17) + "y\n" + strings.Repeat("1\n", 1<<21), "the table is too large", options{data.FillMissing(0), data.Label("y"), data.Separator(',')}},
		{plans, "too large for a float32", options{data.FillMissing(1e39)}},
		{"c,x,y\n,1,a\n", "only missing values", options{data.OneHot("c"), data.FillMissing(0)}},
		{"c,x,y\nred,1,a\nRed,1,a\n", `or list the categories in Columns, each as "column=category"`, options{data.OneHot("c")}},
		{clean + "1,2 kg,tea\n", `"2 kg" is not a number`, options{data.FillMissing(0)}},
		{clean + "2.625,1208.5,Total\n", `row 5, column 3 ("kind"): "Total" is a row of totals`, nil},
		{"id,x,y\na,1,2\nb,3,4\nGrand Total,2,6\n", "is a row of totals", options{data.Ignore("id"), data.NumericLabel()}},
		{"id,x,y\na,1,u\nTotal,1,\n", "if it is a row of totals", options{data.Ignore("id")}},
		{zipped(clean), "compressed with gzip", nil},
		{"PK\x03\x04", "a zip archive or a spreadsheet", nil},
		{"x,y\n1.5,2,a\n2.5,3,b\n", "row 2 has 3 cells", nil},
		{"t,y\n01/02/2024,a\n", `row 2, column 1 ("t"): "01/02/2024" could have the day or the month first`, options{data.Dates("t")}},
		{"t,y\n13/02/2024,a\n02/13/2024,a\n", `row 3, column 1 ("t"): "02/13/2024" is not a date like "2/1/2006"`, options{data.Dates("t")}},
		{"t,y\n2023-02-29,a\n", "is not a date", options{data.Dates("t")}},
		{"t,y\n1/2/24,a\n", "use DateLayout", options{data.Dates("t")}},
		{plans, "can be only one of", options{data.Categories("plan"), data.Dates("plan")}},
		{plans, `Standardize is not for a column such as "plan"`, options{data.Standardize("plan"), data.Categories("plan")}},
		{plans, "ask OtherCategory for fewer", options{data.Categories("plan"), data.FillMissing(0), data.OtherCategory(2)}},
		{clean, "HoldOut: the fraction must be", options{data.HoldOut(20, 1)}},
		{clean, "cannot be a separator", options{data.Separator('"')}},
		{clean, "decimal mark must be", options{data.Decimal('x')}},
		{clean, "NoLabel does not go with", options{data.NoLabel(), data.Label("kind")}},
	} {
		_, err := data.ReadCSV(strings.NewReader(c.file), c.opts...)
		wantError(t, err, c.want)
	}
	_, err := data.ReadCSV(iotest.ErrReader(errSource))
	wantError(t, err, errSource.Error())
}

func FuzzReadCSV(f *testing.F) {
	f.Add(clean, uint8(0))
	f.Add("size,x,y\nbig,,a\n,1,b\n", uint8(12))
	f.Add("title\n;x;y\n0;1.234,5;\"a\"\n", uint8(1))
	f.Fuzz(func(t *testing.T, file string, option uint8) {
		opts := options{data.Label(""), data.Label("y"), data.NoHeader(), data.NoLabel(), data.NumericLabel(), data.SkipLines(1)}
		more := []options{nil, {data.OneHot("size")}, {data.OneHot("size"), data.FillMissing(0)},
			{data.Categories("size"), data.OtherCategory(1), data.HoldOut(0.5, 1)}, {data.Dates("size"), data.Standardize(), data.FillMissing(0)}}
		table, err := data.ReadCSV(strings.NewReader(file), append(more[int(option)/len(opts)%len(more)], opts[int(option)%len(opts)])...)
		if err == nil && (table.Features.Shape()[1] != len(table.Columns) || table.Labels != nil && table.Labels.Len() != table.Features.Shape()[0]) {
			t.Errorf("inconsistent table %s", describe(table))
		}
	})
}
