"""Finds out whether transformers' AutoTokenizer would give other ids than a tokenizer.json does.

A model's own tokenizer class keeps the file's vocabulary, and replaces the rules that prepare a
text for it. Importing transformers takes seconds, so the common classes' rules are stated here.
A warning needs a text on which the ids differ. In any doubt there is none.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from textprep.errors import TextprepError
from textprep.tokenization import patterns
from textprep.tokenization.configs import CONFIG, MODEL_CONFIG
from textprep.tokenization.places import Folder, Place

Config = dict[str, Any]

TRIAL_TEXTS = (
    "Hello world",
    " Hello",
    "in 2024, 1234567",
    "a  1",
    "a\n\n1",
    "It's DON'T (x_y).\n",
    "f(x);\n\n    return\r\n",
    "caf\u00e9",
    "cafe\u0301",
    "\ufb01 x\u00b2",
    "日本語",
)
# With one of these in a config, AutoTokenizer may run other code or read another file.
DOUBTFUL_KEYS = {"auto_map", "fast_tokenizer_files", "fix_mistral_regex"}
# Only these model types are judged. For many others AutoTokenizer ignores the named class.
MODEL_TYPES = {
    "gpt2": "GPT2Tokenizer",
    "gpt_neo": "GPT2Tokenizer",
    "gptj": "GPT2Tokenizer",
    "opt": "GPT2Tokenizer",
    "phi": "GPT2Tokenizer",
    "starcoder2": "GPT2Tokenizer",
    "roberta": "RobertaTokenizer",
    "gpt_neox": "GPTNeoXTokenizer",
    "mpt": "GPTNeoXTokenizer",
    "olmo": "GPTNeoXTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "bert": "BertTokenizer",
}
# This one has no class of its own, so the named class is used.
ANY_CLASS_TYPE = "llama"


class Rules(NamedTuple):
    """What happens to a text before the vocabulary is applied."""

    normalizer: Any
    pre_tokenizer: Any

    def normalized(self, text: str) -> str:
        return str(self.normalizer.normalize_str(text)) if self.normalizer else text

    def ids(self, text: str, model: Any) -> list[int]:
        pieces = [self.normalized(text)]
        if self.pre_tokenizer:
            pieces = [piece for piece, _ in self.pre_tokenizer.pre_tokenize_str(pieces[0])]
        return [token.id for piece in pieces for token in model.tokenize(piece)]


def _is_plain_bpe(model: Any) -> bool:
    return isinstance(model, models.BPE) and not (
        model.dropout
        or model.ignore_merges
        or model.continuing_subword_prefix
        or model.end_of_word_suffix
    )


def _is_byte_level_bpe(model: Any) -> bool:
    return _is_plain_bpe(model) and not model.byte_fallback and not model.unk_token


def _byte_level(config: Config, use_regex: bool = True) -> Any:
    add_prefix_space = bool(config.get("add_prefix_space"))
    return pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)


def _gpt2(model: Any, config: Config) -> Rules | None:
    if not _is_byte_level_bpe(model):
        return None
    return Rules(None, _byte_level(config))


def _gpt_neox(model: Any, config: Config) -> Rules | None:
    if not _is_byte_level_bpe(model):
        return None
    return Rules(normalizers.NFC(), _byte_level(config))


def _qwen2(model: Any, config: Config) -> Rules | None:
    if not _is_byte_level_bpe(model):
        return None
    split = pre_tokenizers.Split(tokenizers.Regex(patterns.QWEN2), "isolated")
    steps = [split, _byte_level(config, use_regex=False)]
    return Rules(normalizers.NFC(), pre_tokenizers.Sequence(steps))


def _llama(model: Any, config: Config) -> Rules | None:
    # A byte-level file that names this class is loaded as it is written.
    if not (_is_plain_bpe(model) and model.byte_fallback and model.token_to_id("▁") is not None):
        return None
    scheme = "never" if config.get("add_prefix_space") is False else "first"
    return Rules(None, pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False))


def _bert(model: Any, config: Config) -> Rules | None:
    if not (isinstance(model, models.WordPiece) and model.continuing_subword_prefix == "##"):
        return None
    strip_accents = config.get("strip_accents")
    normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=bool(config.get("tokenize_chinese_chars", True)),
        strip_accents=None if strip_accents is None else bool(strip_accents),
        lowercase=bool(config.get("do_lower_case", True)),
    )
    return Rules(normalizer, pre_tokenizers.BertPreTokenizer())


# Each gives the class's rules, or None if the class would also change the file's model.
CLASSES: dict[str, Callable[[Any, Config], Rules | None]] = {
    "GPT2Tokenizer": _gpt2,
    "RobertaTokenizer": _gpt2,
    "GPTNeoXTokenizer": _gpt_neox,
    "Qwen2Tokenizer": _qwen2,
    "LlamaTokenizer": _llama,
    "BertTokenizer": _bert,
}


def warnings_about(place: Place, backend: tokenizers.Tokenizer) -> list[str]:
    config = place.settings(CONFIG)
    named = _class_in(config)
    # The model's config may need a download, so it is read only if it can matter.
    if named and not _text_with_other_ids(named, backend, config):
        return []
    used = _class_used(place, config)
    text = used and _text_with_other_ids(used, backend, config)
    if not text:
        return []
    return [
        f"transformers' AutoTokenizer loads {place.shown} as a {used}, which replaces the "
        "normalizer and pre-tokenizer of its tokenizer.json. That gives other ids for some texts, "
        f"such as {text!a}. textprep follows the file. To get the dataset's ids, give "
        "AutoTokenizer the dataset's own tokenizer/ folder. Giving --tokenizer a copy of that "
        "folder ends this warning."
    ]


def _class_in(config: Config) -> str:
    return str(config.get("tokenizer_class") or "").removesuffix("Fast")


def _class_used(place: Place, config: Config) -> str | None:
    """The class that AutoTokenizer would choose, if that is certain."""
    model_config = _model_config(place)
    if model_config is None or DOUBTFUL_KEYS & {*config, *model_config}:
        return None
    named = _class_in(config) or _class_in(model_config)
    model_type = model_config.get("model_type")
    if model_type in (None, ANY_CLASS_TYPE):
        return named
    usual = MODEL_TYPES.get(str(model_type))
    return usual if named in ("", usual) else None


def _model_config(place: Place) -> Config | None:
    """None if it is not known. A repository that seems to have none may just be out of reach."""
    quiet = copy(place)
    quiet.warnings = []  # the tokenizer does not need this file, so its lack is no cause to warn
    with suppress(TextprepError):
        found = quiet.settings(MODEL_CONFIG)
        if found or isinstance(place, Folder):
            return found
    return None


def _text_with_other_ids(name: str, backend: tokenizers.Tokenizer, config: Config) -> str | None:
    """A trial text to which this class and the file give different ids."""
    model = backend.model
    of_class = CLASSES[name](model, config) if name in CLASSES else None
    if of_class is None:
        return None
    of_file = Rules(backend.normalizer, backend.pre_tokenizer)
    added = [token.content for token in backend.get_added_tokens_decoder().values()]
    for text in TRIAL_TEXTS:
        forms = text, of_file.normalized(text), of_class.normalized(text)
        # An added token is cut out before the rules apply, which `Rules.ids` does not do.
        if any(token in form for token in added for form in forms):
            continue
        with suppress(Exception):  # a model that lacks its own unknown token fails on some texts
            if of_class.ids(text, model) != of_file.ids(text, model):
                return text
    return None
