// Command gen writes the AVX2 and AVX-512 kernels of package kernel. Its file arguments are relative to that
// package's directory. It is a module of its own so that Reef's users do not
// depend on avo.
package main

import (
	"log"
	"os"

	"github.com/mmcloughlin/avo/build"
)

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
	build.ConstraintExpr("!noasm")
	arithmetic(f32)
	arithmetic(f64)
	integers()
	logic()
	casts()
	exponentials(f32)
	exponentials(f64)
	transcendentals()
	for _, p := range []precision{f32, f64} {
		trigonometry(p)
		activations(p)
	}
	philox()
	reducers()
	products()
	moves()
	pools()
	convolutions()
	quantized()
	chains()
	build.Generate()
}
