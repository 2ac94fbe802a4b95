"""Times Python's tokenizers on the rows of bench_test.go, in processor time on one thread."""

import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from reference import load, texts

os.environ["TOKENIZERS_PARALLELISM"] = "false"
NAMES = """file:sentence-transformers/all-MiniLM-L6-v2 file:distilbert/distilgpt2
file:HuggingFaceTB/SmolLM2-135M-Instruct file:google-t5/t5-small
file:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 case:llama2 case:qwen2""".split()


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    prose = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()
    letters = re.sub("[^a-z]", "", prose)
    inputs = {"prose": prose.split("\n\n"), "awkward": list(texts(1000))}
    inputs |= {f"word{n}": [(letters * (n // len(letters) + 1))[:n]] for n in (1 << 14, 1 << 20)}
    for name in NAMES:
        tokenizer = load(name)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        print(f"Load/{Path(name).name} {1e3 * seconds(partial(load, name)):.1f} ms")
        for row, batch in inputs.items():
            rate = len("".join(batch).encode()) / seconds(partial(tokenizer.encode_batch, batch))
            print(f"Encode/{Path(name).name}/{row} {rate / 1e6:.2f} MB/s")


if __name__ == "__main__":
    main()
