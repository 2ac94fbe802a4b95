"""Make the fixtures of the encoders and their tasks, or with the argument "real" the references of real models.

Needs transformers and sentence-transformers.
"""

import json
import shutil
import string
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from tiny import FIXTURES, family

WORDS = "the a reef coral fish stone sea of in is and query passage".split()
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *".,:é礁", *string.ascii_lowercase]
VOCAB += ["##" + c for c in "aeinorsté"]
TEXTS = [
    "the coral reef",
    "",
    "A fish in the sea, and stones.",
    "sea",
    "reefs café 礁礁 fisher, a [SEP] sea",
    "the reef is a stone of the sea " * 5,
]
TAGS = ["O", "B-FISH", "I-FISH", "B-ROCK", "I-ROCK"]


def labels(*names: str) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}


def families() -> None:
    common = {"vocab_size": len(VOCAB), "max_position_embeddings": 26}
    bert = {**common, "hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 10}
    distil = {**common, "dim": 12, "n_layers": 2, "n_heads": 2, "hidden_dim": 10}
    roberta = {**bert, "type_vocab_size": 1, "layer_norm_eps": 0.01}
    three = labels("low", "middle", "high")
    cases: list[tuple[str, Any, dict[str, Any]]] = [
        ("bert", tf.BertModel, bert),
        ("bert-sequence", tf.BertForSequenceClassification, {**bert, "num_labels": 1}),
        ("bert-tokens", tf.BertForTokenClassification, {**bert, **labels(*TAGS), "hidden_act": "gelu_new"}),
        ("bert-masked", tf.BertForMaskedLM, {**bert, "num_hidden_layers": 1, "hidden_act": "relu"}),
        ("distilbert-sequence", tf.DistilBertForSequenceClassification, {**distil, **three}),
        ("distilbert-tokens", tf.DistilBertForTokenClassification, {**distil, "n_layers": 1}),
        ("distilbert-masked", tf.DistilBertForMaskedLM, {**distil, "n_layers": 1}),
        ("roberta-sequence", tf.RobertaForSequenceClassification, {**roberta, **three}),
        ("roberta-masked", tf.RobertaForMaskedLM, {**roberta, "num_hidden_layers": 1}),
        ("xlm-roberta-tokens", tf.XLMRobertaForTokenClassification, {**roberta, "num_hidden_layers": 1}),
        ("camembert", tf.CamembertModel, {**roberta, "num_hidden_layers": 1}),
        ("mpnet", tf.MPNetModel, {**bert, "max_position_embeddings": 102}),
        ("mpnet-sequence", tf.MPNetForSequenceClassification, {**bert, "num_hidden_layers": 1}),
        ("mpnet-tokens", tf.MPNetForTokenClassification, {**bert, "num_hidden_layers": 1}),
        ("mpnet-masked", tf.MPNetForMaskedLM, {**bert, "num_hidden_layers": 1}),
    ]
    for name, model, settings in cases:
        torch.manual_seed(0)
        lengths = torch.tensor([100, 9] if name == "mpnet" else [7, 1, 4])  # 100 reaches every bucket of distances
        ids = torch.randint(len(VOCAB), (len(lengths), int(lengths[0])))
        ids[0, 2], ids[0, 4] = 0, 1  # the padding tokens, inside a text
        inputs = {"ids": ids, "lengths": lengths}
        if name.startswith("bert"):
            inputs["type_ids"] = torch.randint(2, ids.shape)
        family(name, partial(model, model.config_class(**settings)), **inputs)


def rounded(values: object) -> object:
    return [rounded(v) for v in values] if isinstance(values, Iterable) else float(f"{values:.7g}")


def entities(model: str, texts: list[str], strategy: str) -> list[list[dict[str, Any]]]:
    found = tf.pipeline("token-classification", model, aggregation_strategy=strategy)(texts)
    return [
        [{"Label": e["entity_group"], "Text": text[e["start"] : e["end"]], "Score": rounded(e["score"]),
          "Start": len(text[: e["start"]].encode()), "End": len(text[: e["end"]].encode())} for e in some]
        for text, some in zip(texts, found, strict=True)
    ]  # fmt: skip


def classes(model: str, texts: list[str]) -> list[list[dict[str, Any]]]:
    found = tf.pipeline("text-classification", model, top_k=None, truncation=True)(texts)
    return [[{"Name": c["label"], "Score": rounded(c["score"])} for c in some] for some in found]


def scores(model: str, query: str, passages: list[str]) -> object:
    batch = tf.AutoTokenizer.from_pretrained(model)(
        [query] * len(passages), passages, padding=True, truncation=True, return_tensors="pt"
    )
    return rounded(tf.AutoModelForSequenceClassification.from_pretrained(model)(**batch).logits[:, 0].tolist())


def folder(scratch: str, fixtures: list[str], files: dict[str, Any]) -> str:
    """Join fixtures, and write JSON files over them. Objects are merged."""
    path = Path(tempfile.mkdtemp(dir=scratch))
    for name in fixtures:
        shutil.copytree(FIXTURES / name, path, dirs_exist_ok=True)
    for name, content in files.items():
        file = path / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps({**json.loads(file.read_text()), **content} if file.exists() else content))
    return str(path)


def modules(pooling: dict[str, Any], *rest: str, **files: object) -> dict[str, Any]:
    listed = [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": "sentence_transformers.models." + kind}
        for i, kind in enumerate(["Transformer", "Pooling", *rest])
    ]
    named = {name + ".json": content for name, content in files.items()}
    return {"modules.json": listed, "1_Pooling/config.json": {"word_embedding_dimension": 12, **pooling}, **named}


def tasks(scratch: str) -> None:
    for name in ["wordpiece", "dense/2_Dense"]:
        (FIXTURES / name).mkdir(parents=True, exist_ok=True)
    (FIXTURES / "wordpiece/vocab.txt").write_text("\n".join(VOCAB) + "\n")
    (FIXTURES / "wordpiece/tokenizer_config.json").write_text(
        '{"tokenizer_class": "BertTokenizer", "do_lower_case": false, "model_max_length": 22}\n'
    )
    (FIXTURES / "dense/2_Dense/config.json").write_text(
        '{"in_features": 12, "out_features": 5, "bias": true, '
        '"activation_function": "torch.nn.modules.activation.Tanh"}\n'
    )
    torch.manual_seed(0)
    save_file(
        {"linear.weight": torch.randn(5, 12) / 4, "linear.bias": torch.randn(5) / 4},
        FIXTURES / "dense/2_Dense/model.safetensors",
    )

    flags = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
    every = {"pooling_mode_" + flag: True for flag in flags}
    prompts = {"prompts": {"query": "query: ", "passage": "a passage of the sea: "}, "default_prompt_name": "query"}
    embedders: list[tuple[str, str, dict[str, Any], str | None]] = [
        ("plain", "distilbert-masked", {}, None),
        ("every mode", "bert", modules(every), None),
        ("listed modes", "mpnet", modules({"pooling_mode": ["lasttoken", "cls"]}, "Normalize"), None),
        (
            "dense",
            "bert",
            modules({"pooling_mode": "cls"}, "Dense", "Normalize", config_sentence_transformers={"truncate_dim": 4}),
            None,
        ),
        (
            "short and lower",
            "bert",
            modules({}, sentence_bert_config={"max_seq_length": 9, "do_lower_case": True}),
            None,
        ),
        ("default prompt", "bert", modules({}, config_sentence_transformers=prompts), None),
        (
            "prompt left out",
            "bert",
            modules({**every, "include_prompt": False}, config_sentence_transformers=prompts),
            "passage",
        ),
    ]
    out: dict[str, Any] = {"Texts": TEXTS, "Embedders": [], "Classifiers": []}
    for name, model, files, prompt in embedders:
        fixtures = [model, "wordpiece", "dense"]
        # The library lowers after it has found the special tokens, and Reef before.
        texts = [t.replace("[SEP]", "") for t in TEXTS] if "lower" in name else TEXTS
        vectors = SentenceTransformer(folder(scratch, fixtures, files)).encode(texts, prompt_name=prompt)
        out["Embedders"].append(
            {
                "Name": name,
                "Fixtures": fixtures,
                "Files": files,
                "Prompt": prompt,
                "Texts": texts,
                "Want": rounded(vectors),
            }
        )
    problems = [None, "multi_label_classification", "regression"]
    for model, problem in [("bert-sequence", None)] + [("distilbert-sequence", p) for p in problems]:
        fixtures, files = [model, "wordpiece"], {"config.json": {"problem_type": problem}}
        want = classes(folder(scratch, fixtures, files), TEXTS)
        out["Classifiers"].append({"Name": f"{model} {problem}", "Fixtures": fixtures, "Files": files, "Want": want})
    reranker, tagger = (folder(scratch, [name, "wordpiece"], {}) for name in ["bert-sequence", "bert-tokens"])
    out["Scores"] = scores(reranker, TEXTS[0], TEXTS)
    out["Entities"] = {s: entities(tagger, TEXTS[:-1], s) for s in ["simple", "first", "average", "max"]}
    (FIXTURES / "encoder-tasks.json").write_text(json.dumps(out, ensure_ascii=False) + "\n")


def real() -> None:
    texts = [
        "A coral reef is a barrier of living stone.",
        "",
        "Angela Merkel met Zoë Kravitz at the Café Müller in São Paulo, said Volkswagen's spokesman.",
        "  珊瑚礁は生きている 🐠 Кораллы\t<pad> [PAD] don't   sleep\n",
        "The film was dull, though Wolfgang liked the ending. " * 60,
    ]
    out: dict[str, Any] = {"Texts": texts, "Vectors": {}}
    names = ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"]
    others = ["intfloat/e5-small-v2", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
    for name in ["sentence-transformers/" + n for n in names] + others:
        out["Vectors"][name] = rounded(SentenceTransformer(name).encode(texts, batch_size=1)[:, ::6])
    out["Scores"] = scores("cross-encoder/ms-marco-MiniLM-L6-v2", "what is a reef?", texts)
    out["Labels"] = classes("distilbert/distilbert-base-uncased-finetuned-sst-2-english", texts)
    out["Entities"] = {s: entities("dslim/bert-base-NER", texts[:-1], s) for s in ["simple", "first"]}
    batch = tf.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")(
        "The capital of France is <mask>.", return_tensors="pt"
    )
    out["Masked"] = rounded(
        tf.AutoModelForMaskedLM.from_pretrained("FacebookAI/roberta-base")(**batch).logits.flatten()[::3001].tolist()
    )
    (Path(__file__).parent / "encoders.json").write_text(json.dumps(out, ensure_ascii=False) + "\n")


if sys.argv[1:] == ["real"]:
    real()
else:
    families()
    with tempfile.TemporaryDirectory() as temporary:
        tasks(temporary)
