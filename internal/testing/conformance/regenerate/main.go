// Command regenerate rewrites the conformance suite's PyTorch references. Run it in
// internal/testing/conformance, with the names of tables or none for all. The environment
// variable PYTHON names an interpreter that has PyTorch.
package main

import (
	"cmp"
	"log"
	"os"

	"github.com/reef-ml/reef/internal/testing/conformance"
)

func main() {
	if err := conformance.Regenerate(cmp.Or(os.Getenv("PYTHON"), "python3"), "fixtures", os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
