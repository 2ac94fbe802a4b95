"""Writes tables.txt: which characters the `tokenizers` library puts in each class, found by asking it about them all.

Each line is a name and hexadecimal pairs: the ends of ranges, or for "lowercase" a character and its lower case.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import regex
from tokenizers import Regex, normalizers, pre_tokenizers

ALL = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
TEXT = "".join(ALL)
PROPERTIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn Han"
GRAPHEMES = "GCB=Extend GCB=SpacingMark GCB=Control GCB=Prepend InCB=Consonant InCB=Linker InCB=Extend ExtPict"


def ranges(members: Iterable[str]) -> list[list[int]]:
    out: list[list[int]] = []
    for c in sorted(map(ord, members)):
        if out and out[-1][1] == c - 1:
            out[-1][1] = c
        else:
            out.append([c, c])
    return out


def matched(pattern: str) -> str:
    return str(normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str(TEXT))


def removed(normalizer: normalizers.Normalizer) -> set[str]:
    return set(ALL) - set(normalizer.normalize_str(TEXT))


def where(holds: Callable[[str], bool]) -> list[str]:
    return [c for c in ALL if holds(c)]


def main() -> None:
    nfd, nfkd = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str
    strip = normalizers.BertNormalizer(False, False, True, False).normalize_str
    clean = normalizers.BertNormalizer(True, False, False, False).normalize_str
    digits = pre_tokenizers.Digits(True).pre_tokenize_str
    punctuation = pre_tokenizers.Punctuation().pre_tokenize_str
    words = pre_tokenizers.Whitespace().pre_tokenize_str
    lower = normalizers.Lowercase().normalize_str

    classes: dict[str, Iterable[str]] = {name: matched(rf"\p{{{name}}}") for name in PROPERTIES.split()}
    classes |= {name: regex.findall(rf"\p{{{name}}}", TEXT) for name in GRAPHEMES.split()}
    classes |= {
        "pattern-word": matched(r"\w"),
        "word": where(lambda c: len(words(f"a{c}a")) == 1),
        "numeric": where(lambda c: len(digits(c + c)) == 2),
        "punctuation": where(lambda c: len(punctuation(c + c)) == 2),
        "unclean": where(lambda c: not clean(c)),
        "nonspacing": where(lambda c: not strip(c) and nfd(c) == c),
        "mark": removed(normalizers.StripAccents()),
        # A character that decomposes, or that sorts before the last of the combining marks.
        "normalizable": where(lambda c: nfkd("\u0345" + c) != "\u0345" + c or c == "\u0345"),
    }
    tables = {name: ranges(members) for name, members in classes.items()}
    tables["lowercase"] = [[ord(c), ord(lower(c)[0])] for c in where(lambda c: lower(c) != c)]
    lines = (" ".join([name, *(f"{a:x}-{b:x}" for a, b in pairs)]) + "\n" for name, pairs in tables.items())
    Path(__file__).with_name("tables.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
