package hub

import (
	"os"
	"os/exec"
	"slices"
	"testing"
)

// TestSharesPythonsCache needs REEF_TEST_PYTHON to name a Python that has huggingface_hub.
func TestSharesPythonsCache(t *testing.T) {
	python := os.Getenv("REEF_TEST_PYTHON")
	if python == "" {
		t.Skip("REEF_TEST_PYTHON is not set")
	}
	run := func(script string) {
		t.Helper()
		if out, err := exec.Command(python, "-c", "import huggingface_hub as h, huggingface_hub.utils\nm = 'org/model'\n"+script).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	f := newFake(t)
	expectAll(t, open(t, model))
	f.seen()
	run(`
assert open(h.hf_hub_download(m, "pool/a b#.json", local_files_only=True)).read() == "mean"
assert h.try_to_load_from_cache(m, "optional.json") is h._CACHED_NO_EXIST
h.hf_hub_download(m, "model.bin")
scan = h.scan_cache_dir()
assert not scan.warnings and [r.nb_files for r in scan.repos] == [4], scan`)
	if slices.ContainsFunc(f.seen(), f.atCDN) {
		t.Error("Python downloaded the weights again")
	}

	f = newFake(t)
	run(`
for name in "config.json", "pool/a b#.json", "empty", "model.bin":
    h.hf_hub_download(m, name)
try:
    h.hf_hub_download(m, "optional.json")
except h.errors.EntryNotFoundError:
    pass`)
	f.seen()
	r := open(t, model)
	if expectAll(t, r); len(f.seen()) != 1 {
		t.Error("Python's files were not used")
	}
	_, unlock, err := r.cache.lock(t.Context(), "key")
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	run(`
try:
    with h.utils.WeakFileLock(h.constants.HF_HUB_CACHE + "/.locks/models--org--model/key.lock", timeout=0.1):
        raise AssertionError("the lock was free")
except TimeoutError:
    pass`)
}
