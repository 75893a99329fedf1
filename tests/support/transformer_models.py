"""Tiny transformers with random weights, as `save_pretrained` writes them."""

import pytest

from support import BERT, tokenizer_named

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_model(folder, tokenizer=BERT, kind="bert", **config):
    """By default a regression, as FineWeb-Edu's is."""
    torch = pytest.importorskip("torch")
    from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

    tokenizer_named(tokenizer)
    loaded = AutoTokenizer.from_pretrained(tokenizer)
    config = {"num_labels": 1, "problem_type": "regression", "initializer_range": 0.3} | config
    torch.manual_seed(0)
    made = AutoConfig.for_model(
        kind, vocab_size=len(loaded), intermediate_size=64, **SHAPE, **config
    )
    AutoModelForSequenceClassification.from_config(made).save_pretrained(folder)
    loaded.save_pretrained(folder)
    return folder


def pipeline_scores(model, texts, label=None):
    """Each text alone, as transformers' own pipeline scores it."""
    from transformers import pipeline

    found = pipeline("text-classification", str(model), device="cpu")(
        texts, truncation=True, top_k=None
    )
    return [next(s["score"] for s in scores if label in (None, s["label"])) for scores in found]
