package main

import (
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

const tableHeader = `| Workload | Reef | PyTorch | Ratio | Gorgonia | Ratio | Of limit | Compile | Allocs |
|---|--:|--:|--:|--:|--:|--:|--:|--:|
`

func (t timing) String() string {
	if len(t) == 0 {
		return ""
	}
	value, unit := t.median()*1e3, "ms"
	if value < 0.9995 {
		value, unit = value*1e3, "µs"
	}
	return fmt.Sprintf("%.*f %s ±%.0f%%", max(2-int(math.Log10(value)), 0), value, unit, 50*t.spread())
}

// speedup is another peer's time over Reef's.
func (r row) speedup(other timing) float64 { return other.median() / r.reef.median() }

func (r row) ratio(other timing) string {
	if len(other) == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f×", r.speedup(other))
}

func (r row) write(out io.Writer, l limits) {
	share := ""
	if s := l.share(r.workload, r.reef.median()); s > 0 {
		share = fmt.Sprintf("%.0f%%", 100*s)
	}
	fmt.Fprintf(out, "| %s | %v | %v | %s | %v | %s | %s | %d ms | %.0f |\n",
		r.name, r.reef, r.torch, r.ratio(r.torch), r.stock, r.ratio(r.stock), share, r.compile.Milliseconds(), r.allocations)
}

// summarize reports the norms and means together.
func summarize(out io.Writer, rows []row) {
	var ratios []float64
	logSum := 0.0
	for _, r := range rows {
		if len(r.torch) > 0 && (strings.HasPrefix(r.name, "norm/") || strings.HasPrefix(r.name, "mean/")) {
			ratios = append(ratios, r.speedup(r.torch))
			logSum += math.Log(r.speedup(r.torch))
		}
	}
	if len(ratios) > 0 {
		fmt.Fprintf(out, "\nThe %d reductions against PyTorch: geometric mean %.2f×, lowest %.2f×.\n",
			len(ratios), math.Exp(logSum/float64(len(ratios))), slices.Min(ratios))
	}
}

// chart draws one bar per workload, from parity with its peer to Reef's speedup.
func chart(path, title string, rows []row) error {
	var names []string
	var faster, slower plotter.Values
	for _, r := range slices.Backward(rows) {
		if len(r.torch) > 0 {
			doublings := math.Log2(r.speedup(r.torch))
			names, faster, slower = append(names, r.name), append(faster, max(doublings, 0)), append(slower, min(doublings, 0))
		}
	}
	p := plot.New()
	p.Title.Text, p.X.Label.Text = title, "PyTorch's time divided by Reef's"
	if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, "real/") }) {
		p.X.Label.Text = "The best peer's time divided by Reef's"
	}
	for i, values := range []plotter.Values{faster, slower} {
		bars, err := plotter.NewBarChart(values, vg.Points(8))
		if err != nil {
			return fmt.Errorf("the chart needs PyTorch's times: %w", err)
		}
		bars.Horizontal, bars.Width, bars.LineStyle.Width = true, vg.Points(8), 0
		bars.Color = []color.Color{color.RGBA{0x1f, 0x77, 0xb4, 0xff}, color.RGBA{0xd6, 0x27, 0x28, 0xff}}[i]
		p.Add(bars)
	}
	p.NominalY(names...)
	var ticks plot.ConstantTicks
	for doublings := -5.0; doublings <= 8; doublings++ {
		ticks = append(ticks, plot.Tick{Value: doublings, Label: fmt.Sprint(math.Exp2(doublings), "×")})
	}
	p.X.Tick.Marker = ticks
	return p.Save(7*vg.Inch, vg.Points(float64(70+12*len(names))), path)
}
