package pretrained_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

func TestAWarmCacheFollowsTheHub(t *testing.T) {
	first, second := strings.Repeat("a", 40), strings.Repeat("b", 40)
	folders := map[string]string{first: families.Folder(t, "bert", "wordpiece"), second: families.Folder(t, "distilbert-tokens", "wordpiece")}
	var main atomic.Value
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		commit, file, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/tiny/model/resolve/"), "/")
		commit = cmp.Or(strings.TrimPrefix(commit, "main"), main.Load().(string))
		w.Header().Set("X-Repo-Commit", commit)
		content, err := os.ReadFile(filepath.Join(folders[commit], file))
		if err != nil {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	defer server.Close()
	for key, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""} {
		t.Setenv(key, value)
	}
	for _, step := range []struct {
		main, want string
		isWarm     bool
	}{{first, "*models.bert", false}, {first, "*models.bert", true}, {second, "*models.distilBERT", false}, {second, "*models.distilBERT", true}} {
		main.Store(step.main)
		requests.Store(0)
		m := tensortest.Must(pretrained.Load(t.Context(), "tiny/model", models.Bare))
		if got := fmt.Sprintf("%T", m.Model); got != step.want || step.isWarm != (requests.Load() == 1) {
			t.Errorf("%+v: got %s after %d requests", step, got, requests.Load())
		}
	}
}
