// Command gen writes the AVX2 and AVX-512 kernels of package kernel, or with -neon those for arm64. Its file arguments are relative to that
// package's directory. It is a module of its own so that Reef's users do not
// depend on avo.
package main

import (
	"flag"
	"log"
	"os"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/pass"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

// isNEON is whether package neon compiles the descriptions. Few of them need to know.
var isNEON bool

// isa ends the names of some kernels with 32-byte vectors.
var isa = "AVX2"

func main() {
	// The package is read for its argument types. Without the tag it would need
	// the very declarations that are about to be written.
	if err := os.Setenv("GOFLAGS", "-tags=noasm"); err != nil {
		log.Fatal(err)
	}
	if err := os.Chdir(".."); err != nil {
		log.Fatal(err)
	}
	build.Package("github.com/reef-ml/reef/internal/kernel")
	// Parsing empties the files, so it comes after the package has been read.
	flag.BoolVar(&isNEON, "neon", false, "write for arm64")
	if flag.Parse(); isNEON {
		isa, pass.Compile = "NEON", pass.Func(neon.Compile)
		f32.vmax, f32.vmin, f64.vmax, f64.vmin = neon.Op("fmax.4s"), neon.Op("fmin.4s"), neon.Op("fmax.2d"), neon.Op("fmin.2d")
	} else {
		pass.Compile = pass.Concat(pass.Compile, pass.FunctionPass(encodeDotPairs))
	}
	build.ConstraintExpr("!noasm")
	arithmetic(f32)
	arithmetic(f64)
	integers()
	logic()
	casts()
	exponentials(f32)
	exponentials(f64)
	transcendentals()
	logGamma()
	for _, p := range []precision{f32, f64} {
		trigonometry(p)
		activations(p)
	}
	philox()
	reducers()
	products()
	if !isNEON {
		pairProducts()
	}
	softmax()
	moves()
	rescale("rescale"+isa, 32)
	rescale("rescaleAVX512", 64)
	pools()
	convolutions()
	quantized()
	dense()
	fourier()
	points()
	chains()
	build.Generate()
}
