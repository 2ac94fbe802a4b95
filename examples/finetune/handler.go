package main

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/reef-ml/reef/nn/pretrained"
)

const maxBytes, maxTexts = 1 << 20, 256

func routes(classifier *pretrained.TextClassifier) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /classify", func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Texts []string }
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBytes)).Decode(&request)
		if err == nil && (len(request.Texts) == 0 || len(request.Texts) > maxTexts) {
			err = fmt.Errorf("there are %d texts", len(request.Texts))
		}
		if err != nil {
			http.Error(w, fmt.Sprintf(`%v; send {"texts": [...]} with 1 to %d texts in up to 1 MiB`, err, maxTexts), http.StatusBadRequest)
			return
		}
		labels, err := classifier.Classify(r.Context(), request.Texts)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(labels) // it fails only if the client has gone
	})
	return mux
}
