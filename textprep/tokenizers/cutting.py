"""How tokenizers cut text into pieces, and so where we may cut it without changing an id.

Long documents reach the reference in parts, and textprep's engine encodes each piece alone. Both
rest on what is proven here, for a well-known pattern or for the steps of a `tokenizer.json`.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import orjson

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
R50K_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
CL100K_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
O200K_PATTERN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
LLAMA3_PATTERN = (
    rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
TEKKEN_PATTERN = O200K_PATTERN.replace(f"{_SUFFIX}?", "").replace("{1,3}", "")

TIKTOKEN_PATTERNS = {"gpt2": R50K_PATTERN, "cl100k": CL100K_PATTERN, "o200k": O200K_PATTERN}
GIGATOKEN_SCHEMES = {
    GPT2_PATTERN: "gpt2",
    R50K_PATTERN: "gpt2",
    CL100K_PATTERN: "gpt4",
    O200K_PATTERN: "o200k",
    QWEN2_PATTERN: "qwen2",
    TEKKEN_PATTERN: "nemotron",
}
CUTTABLE_PATTERNS = {
    GPT2_PATTERN,
    R50K_PATTERN,
    CL100K_PATTERN,
    O200K_PATTERN,
    LLAMA3_PATTERN,
    QWEN2_PATTERN,
    TEKKEN_PATTERN,
}

# None of those expressions looks behind, and a space can only start a piece that has other
# characters. So a piece always ends between a visible ASCII character and a space...
BEFORE_SPACE = re.compile(rb"[!-~](?= )")
# ...and after a lone newline between a visible character (or U+3002) and a letter or ideograph.
BEFORE_SPACE_OR_LINE = re.compile(rb"[!-~](?= )|(?:[!-~]|\xe3\x80\x82)\n(?=[A-Za-z\xe5-\xe9])")

_Step: TypeAlias = dict[str, Any]

# These act on one character, or one with its marks, at a time.
LOCAL_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer", "Precompiled"),
    "Nmt",
}
# These pre-tokenizers cut at white space, and drop it.
WORD_SPLITTERS = {"Whitespace", "WhitespaceSplit", "BertPreTokenizer"}

RUNS_OF_SPACES = {"Regex": " {2,}"}


def flatten_steps(part: _Step | None) -> Iterator[_Step]:
    """Of a normalizer or a pre-tokenizer."""
    if part and part["type"] == "Sequence":
        for step in part.get("normalizers") or part.get("pretokenizers") or []:
            yield from flatten_steps(step)
    elif part:
        yield part


def is_byte_level(definition: dict[str, Any]) -> bool:
    return any(step["type"] == "ByteLevel" for step in flatten_steps(definition["pre_tokenizer"]))


def find_safe_cut(
    definition: dict[str, Any], normalize: Callable[[str], str]
) -> re.Pattern[bytes] | None:
    """For a `tokenizer.json`, whose normalizer is `normalize`. None if no place is known."""
    tokens = definition["added_tokens"]
    if any(_reaches_over_a_cut(token, normalize) for token in tokens):
        return None
    normalizers = {step["type"] for step in flatten_steps(definition["normalizer"])}
    steps = list(flatten_steps(definition["pre_tokenizer"]))
    if not normalizers <= LOCAL_NORMALIZERS or not _cuts_before_spaces(steps):
        return None
    lines_too = (
        is_byte_level(definition)
        and normalizers <= {"NFC"}
        and not any(step.get("add_prefix_space") for step in steps)
        and not any(token["lstrip"] or "\n" in token["content"] for token in tokens)
    )
    return BEFORE_SPACE_OR_LINE if lines_too else BEFORE_SPACE


def _reaches_over_a_cut(token: dict[str, Any], normalize: Callable[[str], str]) -> bool:
    """Whether a cut between a visible character and a space can change where it is found."""
    if token["rstrip"] or re.search(r"\S ", token["content"]):
        return True
    # It may be sought in its normalized form, in which "▁" or a tab may have become a space.
    normalize = normalize if token["normalized"] else str
    sought = normalize(token["content"])
    if token["single_word"]:  # then the character before it counts too
        sought = "a" + sought
    # BERT's normalizer puts spaces around an ideograph. No text is cut at those.
    after_spaces = re.findall(r"(?s)[!-~] (?=(.?))", sought)
    return any(normalize(following) != f" {following} " for following in after_spaces)


def _cuts_before_spaces(steps: list[_Step]) -> bool:
    """Whether a space after a visible character starts a piece, wherever the text begins."""
    if any(step.get("prepend_scheme") == "first" for step in steps[1:]):
        return False
    for step in steps:
        match step:
            case {"type": "ByteLevel", "use_regex": True} | {"type": "Metaspace", "split": True}:
                return True
            case {"type": "Split", "behavior": "Isolated", "invert": False}:
                return step["pattern"].get("Regex") in CUTTABLE_PATTERNS
            case {"type": "Digits" | "Punctuation"} if step.get("behavior") in (None, "Isolated"):
                continue
            case _:
                return step["type"] in WORD_SPLITTERS
    return False


class KernelRules(NamedTuple):
    """What happens to a text before the model sees its words."""

    normalizer: Any  # the reference's, with only the steps that act on characters. Or None
    splitter: Any  # the reference's pre-tokenizer that drops white space. Or None
    marker: str  # what Metaspace starts each word with, such as "▁". Or empty
    joins_spaces: bool  # whether a run of spaces counts as one

    def normalize(self, text: str) -> str:
        return self.normalizer.normalize_str(text) if self.normalizer else text


def find_kernel_rules(definition: dict[str, Any]) -> KernelRules | None:
    """None for a `tokenizer.json` that the kernels of `pieces` cannot follow."""
    import tokenizers

    pre_tokenizers = list(flatten_steps(definition["pre_tokenizer"]))
    marker = _find_marker(pre_tokenizers[-1]) if pre_tokenizers else ""
    splitters = pre_tokenizers[:-1] if marker else pre_tokenizers
    kinds = [step["type"] for step in splitters]
    allowed = [[], ["WhitespaceSplit"]] if marker else [[kind] for kind in WORD_SPLITTERS]
    if kinds not in allowed:
        return None

    # Conversions of SentencePiece models end with these two steps.
    normalizers = list(flatten_steps(definition["normalizer"]))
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
    rules = KernelRules(parts.normalizer, parts.pre_tokenizer, marker, joins_spaces)
    spans_a_cut = any(_may_span_a_cut(token, rules) for token in definition["added_tokens"])
    return None if spans_a_cut else rules


def _find_marker(step: _Step) -> str:
    match step:
        case {"type": "Metaspace", "prepend_scheme": "always", "split": True}:
            return "" if step["replacement"].isspace() else str(step["replacement"])
    return ""


def _joins_spaces(step: _Step, marker: str) -> bool:
    is_of_runs = step["type"] == "Replace" and step["pattern"] == RUNS_OF_SPACES
    return is_of_runs and step["content"] in (" ", marker)


def _strips_only_the_end(step: _Step) -> bool:
    return step["type"] == "Strip" and not step["strip_left"]


def _may_span_a_cut(token: dict[str, Any], rules: KernelRules) -> bool:
    text = token["content"] + rules.normalize(token["content"])
    has_marker = bool(token["normalized"] and rules.marker and rules.marker in text)
    return token["rstrip"] or has_marker or any(map(str.isspace, text))
