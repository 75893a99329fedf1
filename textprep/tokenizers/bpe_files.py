"""A BPE model's files: its own two, and those for Hugging Face and tiktoken."""

import re
from typing import Annotated

import msgspec
import numpy as np
import orjson

from textprep import storage
from textprep.errors import DataError, UsageError
from textprep.tokenizers.bpe_model import EXPRESSIONS, BpeModel
from textprep.tokenizers.rank_file import TiktokenTokenizer, format_ranks

MERGE_LINE = re.compile(rb"\s*(\d{1,10})\s+(\d{1,10})\s*")
FIX = "Restore the file, or train again."


class _Vocabulary(msgspec.Struct):
    vocab_size: Annotated[int, msgspec.Meta(ge=-(1 << 31), lt=1 << 31)]
    num_special: int
    num_base: int
    special_tokens: dict[str, int]
    vocab: dict[int, list[Annotated[int, msgspec.Meta(ge=0, le=255)]]]
    pattern: str = "gpt2"


def files_of(model: BpeModel, name: str = "tokenizer") -> dict[str, bytes]:
    if "/" in name or not name:
        raise UsageError(f"The name {name!r} is not a plain file name. Choose another.")
    special = {token: id_ for id_, token in enumerate(model.special_tokens)}
    if model.clash in special:
        raise UsageError(
            f"The special token {model.clash!r} is also an ordinary token, which tokenizer.json "
            "cannot hold. Choose another, or train with --allowed-special all."
        )
    vocabulary = {
        "vocab_size": model.target,
        "num_special": len(special),
        "num_base": 256,
        "special_tokens": special,
        "vocab": {
            str(id_): np.frombuffer(token, np.uint8) for id_, token in enumerate(model.tokens)
        },
        **({} if model.pattern == "gpt2" else {"pattern": model.pattern}),
    }
    merges = [
        f"# {len(model.merges)} merges: left id, right id",
        *(f"{a} {b}" for a, b in model.merges),
    ]
    files = {
        f"{name}_vocab.json": orjson.dumps(
            vocabulary, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY
        ),
        f"{name}_merges.txt": "\n".join([*merges, ""]).encode(),
    }
    if model.clash is not None:
        return files
    ranks = {token: id_ for id_, token in enumerate(model.tokens) if id_ >= len(special)}
    # tiktoken drops the text that a pattern passes over.
    own = model.pattern
    expression = EXPRESSIONS.get(own) or rf"(?:{own})|(?:(?!(?:{own}))[\s\S])+"
    for_tiktoken = TiktokenTokenizer.of(format_ranks(ranks), expression, special)
    return files | for_tiktoken.files | model.as_huggingface().files


def load(folder: str, name: str) -> BpeModel:
    paths = f"{folder}/{name}_vocab.json", f"{folder}/{name}_merges.txt"
    vocabulary, merges = map(storage.read, paths)
    return parse(vocabulary, merges, *map(storage.shown, paths))


def parse(vocabulary: bytes, merge_lines: bytes, vocab_place: str, merges_place: str) -> BpeModel:
    try:
        saved = msgspec.json.decode(vocabulary.removeprefix(b"\xef\xbb\xbf"), type=_Vocabulary)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{vocab_place} is not a BPE vocabulary ({error}). {FIX}") from None
    special = tuple(sorted(saved.special_tokens, key=saved.special_tokens.__getitem__))
    tokens = list(BpeModel(special, saved.pattern, 0).tokens)
    if (
        sorted(saved.special_tokens.values()) != list(range(len(special)))
        or (saved.num_special, saved.num_base) != (len(special), 256)
        or any(saved.vocab.get(id_) != list(token) for id_, token in enumerate(tokens))
    ):
        raise DataError(f"{vocab_place}: its special tokens or bytes are out of place. {FIX}")
    merges = []
    for number, line in enumerate(merge_lines.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith(b"#"):
            continue
        match = MERGE_LINE.fullmatch(line)
        left, right = map(int, match.groups()) if match else (-1, -1)
        if not len(special) <= min(left, right) <= max(left, right) < len(tokens):
            raise DataError(f"{merges_place}, line {number}: not two earlier ids. {FIX}")
        tokens.append(tokens[left] + tokens[right])
        if saved.vocab.get(len(tokens) - 1) != list(tokens[-1]):
            raise DataError(f"{merges_place}, line {number}: {vocab_place} disagrees. {FIX}")
        merges.append((left, right))
    if len(tokens) != len(saved.vocab):
        raise DataError(f"{merges_place} is cut short: {vocab_place} has more ids. {FIX}")
    return BpeModel(special, saved.pattern, saved.vocab_size, tuple(merges))
