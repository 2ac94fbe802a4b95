package tokenizer_test

import (
	"fmt"
	"log"

	"github.com/reef-ml/reef/nn/tokenizer"
)

func Example() {
	tok, err := tokenizer.Load("testdata/models/bert.json")
	if err != nil {
		log.Fatal(err)
	}
	const text = "The lazy Café"
	e, err := tok.Encode(text)
	if err != nil {
		log.Fatal(err)
	}
	for i, id := range e.IDs {
		token, _ := tok.Token(id)
		fmt.Printf("%s %q\n", token, text[e.Offsets[i].Start:e.Offsets[i].End])
	}
	// Output:
	// [CLS] ""
	// the "The"
	// lazy "lazy"
	// cafe "Café"
	// [SEP] ""
}
