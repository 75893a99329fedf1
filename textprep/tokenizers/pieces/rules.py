"""Which definitions the kernels can follow. It loads no kernel."""

from typing import Any, NamedTuple

import orjson
import tokenizers

from textprep.tokenizers.steps import LOCAL_NORMALIZERS, WORD_SPLITTERS, Step, steps_of

RUNS_OF_SPACES = {"Regex": " {2,}"}


class Rules(NamedTuple):
    """What happens to a text before the model sees its words."""

    normalizer: Any  # the reference's, with only the steps that act on characters. Or None
    splitter: Any  # the reference's pre-tokenizer that drops white space. Or None
    marker: str  # what Metaspace starts each word with, such as "▁". Or empty
    joins_spaces: bool  # whether a run of spaces counts as one

    def normalized(self, text: str) -> str:
        return self.normalizer.normalize_str(text) if self.normalizer else text


def rules_of(definition: dict[str, Any]) -> Rules | None:
    pre_tokenizers = list(steps_of(definition["pre_tokenizer"]))
    marker = _marker_of(pre_tokenizers[-1]) if pre_tokenizers else ""
    splitters = pre_tokenizers[:-1] if marker else pre_tokenizers
    kinds = [step["type"] for step in splitters]
    allowed = [[], ["WhitespaceSplit"]] if marker else [[kind] for kind in WORD_SPLITTERS]
    if kinds not in allowed:
        return None

    # Conversions of SentencePiece models end with these two steps.
    normalizers = list(steps_of(definition["normalizer"]))
    joins_spaces = bool(not splitters and normalizers and _joins_spaces(normalizers[-1], marker))
    if joins_spaces:
        normalizers.pop()
    if not splitters and normalizers and _strips_only_the_end(normalizers[-1]):
        normalizers.pop()
    if not {step["type"] for step in normalizers} <= LOCAL_NORMALIZERS:
        return None

    bare = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers} if normalizers else None,
        "pre_tokenizer": splitters[0] if splitters else None,
        "model": {"type": "WordLevel", "vocab": {}, "unk_token": ""},
    }
    parts = tokenizers.Tokenizer.from_buffer(orjson.dumps(bare))
    rules = Rules(parts.normalizer, parts.pre_tokenizer, marker, joins_spaces)
    spans_a_cut = any(_may_span_a_cut(token, rules) for token in definition["added_tokens"])
    return None if spans_a_cut else rules


def _marker_of(step: Step) -> str:
    match step:
        case {"type": "Metaspace", "prepend_scheme": "always", "split": True}:
            return "" if step["replacement"].isspace() else str(step["replacement"])
    return ""


def _joins_spaces(step: Step, marker: str) -> bool:
    is_of_runs = step["type"] == "Replace" and step["pattern"] == RUNS_OF_SPACES
    return is_of_runs and step["content"] in (" ", marker)


def _strips_only_the_end(step: Step) -> bool:
    return step["type"] == "Strip" and not step["strip_left"]


def _may_span_a_cut(token: dict[str, Any], rules: Rules) -> bool:
    text = token["content"] + rules.normalized(token["content"])
    has_marker = bool(token["normalized"] and rules.marker and rules.marker in text)
    return token["rstrip"] or has_marker or any(map(str.isspace, text))
