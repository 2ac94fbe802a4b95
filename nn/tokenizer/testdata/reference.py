"""Writes digests of what Python's tokenizers makes of seeded awkward texts. reference_test.go computes the same.

reference.py tiny         tiny.digests, from the fixtures
reference.py real         real.digests, from models on the hub
reference.py NAME BLOCK   the lines behind one digest, to compare with those that a failing test logs
"""

import json
import sys
import zlib
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from tokenizers import Tokenizer

HERE = Path(__file__).parent
BLOCK = 100
REAL = """sentence-transformers/all-MiniLM-L6-v2 sentence-transformers/all-mpnet-base-v2
sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 intfloat/e5-small-v2 cross-encoder/ms-marco-MiniLM-L6-v2
FacebookAI/roberta-base distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct google-t5/t5-small""".split()
VOCAB_ONLY = ["distilbert/distilbert-base-uncased-finetuned-sst-2-english", "dslim/bert-base-NER"]
# transformers 5 departs from these files: it drops SmolLM2's Digits step, and rounds T5's scores otherwise.
REBUILT = ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"]
SWEPT = "NFC NFKD Lowercase StripAccents BertNormalizer Precompiled Whitespace BertPreTokenizer Digits-True".split()


class Random:
    def __init__(self, seed: int) -> None:
        self.state = seed

    def below(self, n: int) -> int:
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 33) % n


def texts(count: int) -> Iterator[str]:
    atoms, random = json.loads((HERE / "atoms.json").read_text()), Random(1)

    def atom() -> str:
        if random.below(12) > 0:
            return str(atoms[random.below(len(atoms) if random.below(3) > 0 else 52)])
        code = random.below(0x20000 if random.below(2) > 0 else 0x3400)
        return "?" if 0xD800 <= code < 0xE000 else chr(code)

    for i in range(count):
        yield "".join(atom() for _ in range(random.below(200 if i % 50 == 49 else 16)))


def sweep() -> Iterator[str]:
    """Every character of the first two planes, between a letter and a mark."""
    for first in range(0, 0x20000, 64):
        if not 0xD800 <= first < 0xE000:
            yield "".join(f"ª{chr(c)}\u0323 " for c in range(first, first + 64))


def lines(tokenizer: Tokenizer, inputs: list[str], vary: bool) -> Iterator[str]:
    """Encodes texts alone, in pairs, truncated and without special tokens by turns. Also decodes random ids."""
    tokenizer.no_padding()
    own, random, size = tokenizer.truncation, Random(2), tokenizer.get_vocab_size()
    for i, text in enumerate(inputs):
        turn = i % 7 if vary else 0
        pair = inputs[i - 1] if turn in (1, 3, 5) else None
        if turn in (2, 3):
            tokenizer.enable_truncation(**(own or {}) | {"max_length": 5 + i % 20})
        elif own:
            tokenizer.enable_truncation(**own)
        else:
            tokenizer.no_truncation()
        noise = [random.below(size) for _ in range(8)]
        try:
            e = tokenizer.encode(text, pair, add_special_tokens=turn not in (4, 5))
        except Exception as error:
            if "Truncation error" not in str(error):
                raise
            yield "error"
            continue
        # Python counts characters. Without a post-processor, only the type tells the two texts apart.
        at = [list(accumulate((len(c.encode()) for c in t), initial=0)) for t in (text, pair or "")]
        which = e.sequence_ids if tokenizer.post_processor else e.type_ids
        # The library numbers words from where it stopped encoding a text that it cuts on the left.
        words = [0] * len(e) if own and own["direction"] == "left" else [-1 if w is None else w for w in e.word_ids]
        tokens = zip(e.ids, e.type_ids, e.offsets, which, words, e.special_tokens_mask, strict=True)
        line = "".join(f"{n}/{t}/{at[s or 0][a]}-{at[s or 0][b]}/{w}{'*' * m} " for n, t, (a, b), s, w, m in tokens)
        decoded = [tokenizer.decode(e.ids) if e.ids else "", tokenizer.decode(e.ids + noise, skip_special_tokens=False)]
        yield line + " ".join(d.encode().hex() for d in decoded)


def load(name: str) -> Tokenizer:
    kind, _, what = name.partition(":")
    if kind in ("case", "sweep"):
        case = json.loads((HERE / "cases.json").read_text())[what]
        base = json.loads((HERE / "models" / f"{case.pop('base')}.json").read_text())
        return Tokenizer.from_str(json.dumps(base | case | {"model": base["model"] | case.get("model", {})}))
    if kind == "file" or what in REBUILT:
        from huggingface_hub import hf_hub_download

        return Tokenizer.from_file(hf_hub_download(what, "tokenizer.json"))
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(HERE / "folders" / what if kind == "folder" else what).backend_tokenizer
    tokenizer.no_truncation()
    return tokenizer


def blocks(name: str) -> list[str]:
    kind = name.partition(":")[0]
    inputs = sweep() if kind == "sweep" else texts({"file": 5000, "model": 2000}.get(kind, 1000))
    all_lines = [line + "\n" for line in lines(load(name), list(inputs), kind != "sweep")]
    return ["".join(all_lines[i : i + BLOCK]) for i in range(0, len(all_lines), BLOCK)]


def main() -> None:
    if len(sys.argv) == 3:
        print(blocks(sys.argv[1])[int(sys.argv[2])], end="")
        return
    names = {
        "tiny": [f"case:{c}" for c in json.loads((HERE / "cases.json").read_text())]
        + [f"folder:{f.name}" for f in sorted((HERE / "folders").iterdir())]
        + [f"sweep:{c}" for c in SWEPT],
        "real": [f"file:{m}" for m in REAL] + [f"model:{m}" for m in REAL + VOCAB_ONLY],
    }[sys.argv[1]]
    rows = [" ".join([name, *(f"{zlib.crc32(b.encode()):08x}" for b in blocks(name))]) + "\n" for name in names]
    (HERE / f"{sys.argv[1]}.digests").write_text("".join(rows))


if __name__ == "__main__":
    main()
