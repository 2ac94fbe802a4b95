"""Makes the tiny tokenizers in models/ and folders/, and cases.json, which varies them. Run reference.py afterwards."""

import base64
import json
import struct
import unicodedata
from pathlib import Path
from typing import Any

from reference import texts
from tokenizers import Tokenizer, trainers
from tokenizers.pre_tokenizers import ByteLevel

HERE = Path(__file__).parent
Json = dict[str, Any]

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = [
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'ll)?|\p{N}{1,3}|\s+(?!\S)",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[一-龥぀-ゟ゠-ヿ]+|[!-/:-@\[-`{-~][A-Za-z]+|\s+$|^\P{L}",
    r"\d{1,3}(?=(?:\d{3})*\b)|(?<=a)\w|(?<![a-z]{2})e|\Ba",
    r"[\p{L}&&[^\p{Han}a-e]]++|(?:a|th)+?e|\d{1,2}+|(?>\s*)\x{21}|\u00e9.|\A.|.\z|(?i)k",
    r"a*",
]
BYTES = [f"<0x{b:02X}>" for b in range(256)]


def part(kind: str, **settings: object) -> Json:
    return {"type": kind, **settings}


def sequence(key: str, *parts: Json) -> Json:
    return {"type": "Sequence", key: list(parts)}


def byte_level(space: bool = False, trim: bool = True, regex: bool = True) -> Json:
    return part("ByteLevel", add_prefix_space=space, trim_offsets=trim, use_regex=regex)


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return part("Split", pattern={"Regex": pattern}, behavior=behavior, invert=invert)


def then_bytes(*parts: Json) -> Json:
    return {"pre_tokenizer": sequence("pretokenizers", *parts, byte_level(regex=False))}


def metaspace(scheme: str, splits: bool = True) -> Json:
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def replace(old: str, new: str, kind: str = "String") -> Json:
    return part("Replace", pattern={kind: old}, content=new)


def template(vocab: list[str], single: str, pair: str) -> Json:
    def pieces(text: str) -> list[Json]:
        names = [p.split(":") for p in text.split()]
        return [{"Sequence" if n in "AB" else "SpecialToken": {"id": n, "type_id": int(t)}} for n, t in names]

    specials = {t: {"id": t, "ids": [i], "tokens": [t]} for i, t in enumerate(vocab)}
    return part("TemplateProcessing", single=pieces(single), pair=pieces(pair), special_tokens=specials)


def added(content: str, *flags: str) -> Json:
    return {"id": 0, "content": content} | {
        f: f in flags for f in ("single_word", "lstrip", "rstrip", "normalized", "special")
    }


def charsmap() -> Json:
    """A small table in SentencePiece's form: the size of a double-array trie, the trie, and its strings."""
    some = "ª²½ĳŉǄ΅ำﬁﷺ™…①Ⓜ㊗㍿Ａ１ｶ𝐀\u00a0\u2003\u3000\u0958"
    table = {c: unicodedata.normalize("NFKC", c) for c in [*some, "e\u0301", "a\u0308", "ｶﾞ"]}
    table |= {"\x01": "", "\x7f": "", "\t": " ", "\n": " ", "\r": " ", "\u200d": " ", "\ufeff": " "}
    strings, root = b"", dict[int, Any]()
    for key, value in table.items():
        node = root
        for byte in key.encode():
            node = node.setdefault(byte, {})
        node[0] = len(strings)
        strings += value.encode() + b"\0"
    units, bases = {0: 0}, set[int]()

    def place(at: int, node: dict[int, Any]) -> None:
        base = next(b for b in range(1, 1 << 16) if b not in bases and all(b ^ k not in units for k in node))
        bases.add(base)
        units[at] |= (at ^ base) << 10 | (0 in node) << 8
        units.update({base ^ k: k or 1 << 31 | child for k, child in node.items()})
        for k in filter(None, node):
            place(base ^ k, node[k])

    place(0, root)
    size = (max(units) | 255) + 1
    data = struct.pack(f"<{size + 1}I", 4 * size, *(units.get(i, 0) for i in range(size))) + strings
    return part("Precompiled", precompiled_charsmap=base64.b64encode(data).decode())


def train(model: Json, trainer: trainers.Trainer, **parts: Json) -> Json:
    tokenizer = Tokenizer.from_str(json.dumps({"model": model, **parts}))
    common = "the quick brown fox doesn't jump over another lazy dog, aaaaaaaa, 12345 times.   café 你好 привет"
    tokenizer.train_from_iterator([t for t in texts(150) if len(t) < 40] + [common] * 30, trainer)
    return dict(json.loads(tokenizer.to_str()))


def write(path: str, content: object) -> None:
    (HERE / path).parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    (HERE / path).write_text(text + "\n")


def models() -> dict[str, Json]:
    bert = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    marks = ["<unk>", "<s>", "</s>"]
    bpe = part("BPE", vocab={}, merges=[])
    out = {
        "bert": train(
            part("WordPiece", vocab={}, unk_token="[UNK]", continuing_subword_prefix="##", max_input_chars_per_word=20),
            trainers.WordPieceTrainer(vocab_size=600, special_tokens=bert),
            normalizer=part("BertNormalizer", clean_text=True, handle_chinese_chars=True, lowercase=True),
            pre_tokenizer=part("BertPreTokenizer"),
            post_processor=template(bert, "[CLS]:0 A:0 [SEP]:0", "[CLS]:0 A:0 [SEP]:0 B:1 [SEP]:1"),
            decoder=part("WordPiece", prefix="##", cleanup=True),
        ),
        "gpt2": train(
            bpe,
            trainers.BpeTrainer(vocab_size=600, special_tokens=marks, initial_alphabet=ByteLevel.alphabet()),
            pre_tokenizer=byte_level(),
            post_processor=byte_level(True, False),
            decoder=byte_level(),
        ),
        "llama2": train(
            bpe | {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
            trainers.BpeTrainer(vocab_size=600, special_tokens=marks + BYTES, limit_alphabet=80, max_token_length=8),
            normalizer=sequence("normalizers", part("Prepend", prepend="▁"), replace(" ", "▁")),
            post_processor=template(marks, "<s>:0 A:0", "<s>:0 A:0 <s>:1 B:1"),
            decoder=sequence(
                "decoders",
                replace("▁", " "),
                part("ByteFallback"),
                part("Fuse"),
                part("Strip", content=" ", start=1, stop=0),
            ),
        ),
        "affixes": train(
            bpe | {"unk_token": "<unk>"},
            trainers.BpeTrainer(
                vocab_size=350,
                special_tokens=marks,
                limit_alphabet=60,
                continuing_subword_prefix="@@",
                end_of_word_suffix="</w>",
            ),
            pre_tokenizer=part("Whitespace"),
            decoder=part("BPEDecoder", suffix="</w>"),
        ),
        "t5": train(
            part("Unigram", vocab=[["<unk>", 0.0]], unk_id=0),
            trainers.UnigramTrainer(vocab_size=500, special_tokens=marks, unk_token="<unk>"),
            normalizer=charsmap(),
            pre_tokenizer=sequence("pretokenizers", part("WhitespaceSplit"), metaspace("always")),
            post_processor=template(marks, "A:0 </s>:0", "A:0 </s>:0 B:0 </s>:0"),
            decoder=metaspace("always"),
        ),
        "words": train(
            part("WordLevel", vocab={}, unk_token="<unk>"),
            trainers.WordLevelTrainer(vocab_size=100, special_tokens=marks),
            pre_tokenizer=part("Whitespace"),
        ),
    }
    llama2 = out["llama2"]
    llama2["added_tokens"] = llama2["added_tokens"][:3]
    # Converted SentencePiece files list merges in an order that training never gives, and in the older form.
    merges = [" ".join(m) for m in llama2["model"]["merges"]]
    llama2["model"]["merges"] = merges[1::2] + merges[::2]
    return out


def cases(tiny: dict[str, Json]) -> dict[str, Json]:
    """Each case is a tiny model with some parts replaced. Settings under "model" replace those of the model."""
    out: dict[str, Json] = {name: {"base": name} for name in tiny}

    def case(name: str, base: str, *changes: Json, **parts: object) -> None:
        out[name] = {"base": base, **parts} | {k: v for change in changes for k, v in change.items()}

    bos = template(["<unk>", "<s>"], "<s>:0 A:0", "<s>:0 A:0 <s>:1 B:1")
    chat = [
        added("<|im_start|>", "special"),
        added("<|im_end|>", "special"),
        added("<think>"),
        added("   ", "normalized"),
    ]
    case(
        "llama3",
        "gpt2",
        then_bytes(split(WORDS.replace("DIGITS", r"\p{N}{1,3}"))),
        model={"ignore_merges": True, "merges": tiny["gpt2"]["model"]["merges"][:60]},
        post_processor=sequence("processors", byte_level(True, False), bos),
    )
    case(
        "qwen2", "gpt2", then_bytes(split(WORDS.replace("DIGITS", r"\p{N}"))), normalizer=part("NFC"), added_tokens=chat
    )
    case("mistral", "llama2", normalizer=None, pre_tokenizer=metaspace("first", False))
    for space in False, True:
        roberta = part("RobertaProcessing", sep=["</s>", 2], cls=["<s>", 1], trim_offsets=True, add_prefix_space=space)
        case(
            f"roberta-{space}",
            "gpt2",
            pre_tokenizer=byte_level(space),
            post_processor=roberta,
            added_tokens=[added("<mask>", "special", "lstrip"), added("<s>", "special", "rstrip")],
        )
    case("trim", "gpt2", pre_tokenizer=byte_level(True), post_processor=byte_level(True))
    case(
        "cased",
        "bert",
        post_processor=part("BertProcessing", sep=["[SEP]", 3], cls=["[CLS]", 2]),
        normalizer=part(
            "BertNormalizer", clean_text=False, handle_chinese_chars=False, strip_accents=True, lowercase=False
        ),
        decoder=part("WordPiece", prefix="##", cleanup=False),
    )
    case("fuse-unk", "affixes", model={"fuse_unk": True})
    case("no-unk", "affixes", model={"unk_token": None})
    case(
        "unigram-bytes",
        "t5",
        decoder=sequence("decoders", part("ByteFallback"), metaspace("always")),
        model={"byte_fallback": True, "vocab": tiny["t5"]["model"]["vocab"][:80] + [[b, 0] for b in BYTES[:0xF0]]},
    )
    case(
        "added",
        "gpt2",
        normalizer=sequence("normalizers", part("NFKC"), part("Lowercase")),
        added_tokens=[
            added("[MASK]", "normalized", "lstrip", "rstrip"),
            added("the", "single_word"),
            added("Fox", "normalized", "single_word"),
            added("<s>", "special", "rstrip"),
            added("<s", "special"),
            added("你好"),
            added("aa", "lstrip"),
            added("é", "normalized"),
        ],
    )
    case(
        "fused", "llama2", decoder=sequence("decoders", part("Fuse"), replace("▁+", " ", "Regex"), part("ByteFallback"))
    )
    for scheme in "always", "first", "never":
        case(f"metaspace-{scheme}", "t5", pre_tokenizer=metaspace(scheme), decoder=metaspace(scheme))
    for strategy, direction in (
        ("LongestFirst", "Right"),
        ("LongestFirst", "Left"),
        ("OnlyFirst", "Right"),
        ("OnlySecond", "Right"),
    ):
        case(
            f"{strategy}-{direction}",
            "bert",
            truncation={"max_length": 16, "strategy": strategy, "direction": direction, "stride": 0},
        )
    # Over byte-level BPE, which hides no character.
    for normalizer in [
        *map(part, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]),
        part("Strip", strip_left=True, strip_right=True),
        replace(r"\s{2,}|e", "<é>", "Regex"),
        tiny["bert"]["normalizer"],
        charsmap(),
    ]:
        case(normalizer["type"], "gpt2", normalizer=normalizer)
    for pre in part("Whitespace"), part("BertPreTokenizer"), part("CharDelimiterSplit", delimiter="a"):
        case(pre["type"], "gpt2", then_bytes(pre))
    for each in False, True:
        case(f"Digits-{each}", "gpt2", then_bytes(part("Digits", individual_digits=each)))
    for behavior in "Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous":
        case(f"Punctuation-{behavior}", "gpt2", then_bytes(part("Punctuation", behavior=behavior)))
        case(f"invert-{behavior}", "gpt2", then_bytes(split(r"[\sa]", behavior, True)))
    for i, pattern in enumerate(PATTERNS):
        case(f"pattern-{i}", "gpt2", then_bytes(split(pattern)))
    return out


def folders(tiny: dict[str, Json]) -> None:
    def folder(name: str, model_type: str, **files: object) -> None:
        write(f"folders/{name}/config.json", {"model_type": model_type})
        for file, content in files.items():
            write(f"folders/{name}/{file}." + ("txt" if isinstance(content, str) else "json"), content)

    words = [t for t in tiny["bert"]["model"]["vocab"] if t.isascii() or t in "é你好"]
    folder(
        "bert",
        "bert",
        vocab="\n".join(words + ["É", "The"]),
        added_tokens={"fox": len(words) + 2},
        tokenizer_config={"do_lower_case": False, "max_len": 64},
        special_tokens_map={"mask_token": "<mask>"},
    )
    folder("mpnet", "mpnet", vocab="\n".join(["<s>", "<pad>", "</s>", *words, "<mask>"]))
    small = {t: i for t, i in tiny["gpt2"]["model"]["vocab"].items() if i < 320}
    merges = "\n".join(
        ["#version: 0.2"] + [f"{a} {b}" for a, b in tiny["gpt2"]["model"]["merges"] if a + b in small][:61]
    )
    folder("gpt2", "gpt2", vocab=small, merges=merges)
    folder("roberta", "roberta", vocab=small, merges=merges, tokenizer_config={"add_prefix_space": True})
    start = {k: v for k, v in added("<|im_start|>", "special").items() if k != "id"}
    folder(
        "qwen2",
        "qwen2",
        vocab=small,
        merges=merges,
        tokenizer_config={
            "added_tokens_decoder": {"320": start},
            "eos_token": "<|im_end|>",
            "extra_special_tokens": ["<think>"],
        },
    )
    folder(
        "overridden",
        "bert",
        tokenizer=tiny["bert"] | {"model": tiny["bert"]["model"] | {"max_input_chars_per_word": 100}},
        tokenizer_config={"tokenizer_class": "BertTokenizer", "do_lower_case": False, "tokenize_chinese_chars": False},
    )


def main() -> None:
    tiny = models()
    for name, model in tiny.items():
        write(f"models/{name}.json", model)
    lines = (f'"{name}": {json.dumps(case, ensure_ascii=False)}' for name, case in cases(tiny).items())
    write("cases.json", "{\n" + ",\n".join(lines) + "\n}")
    folders(tiny)


if __name__ == "__main__":
    main()
