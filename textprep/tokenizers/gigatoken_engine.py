"""gigatoken behind our `Engine` type. Use it only through `GuardedEngine`."""

import re
import string
import tempfile
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import orjson

from textprep.arrays import Array, Ragged
from textprep.tokenizers.base import Engine, NoFastEngine, spell
from textprep.tokenizers.configs import ADDED_TOKEN_FLAGS

EACH_DIGIT = {"type": "Digits", "individual_digits": True}
NO_TEXT = "\U0010fffe"  # a noncharacter
EXACT_MATCH = dict.fromkeys((*ADDED_TOKEN_FLAGS, "normalized", "special"), False)


def from_json(definition: bytes) -> Engine:
    import gigatoken

    return _load_engine(lambda: gigatoken.Tokenizer.from_json(definition))


def from_ranks(ranks: bytes, scheme: str, special_tokens: dict[str, int]) -> Engine:
    import gigatoken

    with tempfile.NamedTemporaryFile(suffix=".tiktoken") as file:
        file.write(ranks)
        file.flush()
        return _load_engine(
            lambda: gigatoken.Tokenizer.from_tiktoken(file.name, scheme, special_tokens)
        )


def from_uneven_ranks(ranks: dict[bytes, int], pattern: str, special: dict[str, int]) -> Engine:
    """For a file such as Llama 3's, in which not every token is made of two earlier ones.

    Every way to part a token becomes a merge. Only the one that tiktoken takes can ever occur.
    """
    vocab = {spell(token): rank for token, rank in ranks.items()}
    merges = [
        (token[:at], token[at:])
        for token in vocab
        for at in range(1, len(token))
        if token[:at] in vocab and token[at:] in vocab
    ]
    cut = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    definition = {
        "added_tokens": [{"id": special[text], "content": text, **EXACT_MATCH} for text in special],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [cut, as_bytes]},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": True},
    }
    return from_json(orjson.dumps(definition))


def from_sentencepiece(model: Any, normalize: Callable[[bytes], bytes]) -> Engine:
    """Of a `ModelProto`, which it changes. No text may hold `NO_TEXT`.

    The library's own `normalize` runs first, since gigatoken's follows `tokenizers`, which differs.
    """
    import gigatoken

    _check_merges_alike(model)
    for number, piece in enumerate(model.pieces):
        if piece.type in (piece.CONTROL, piece.UNKNOWN):  # gigatoken would find it in a text
            piece.piece = f"{NO_TEXT}{number}{NO_TEXT}"
        if piece.type == piece.UNKNOWN:
            model.trainer_spec.unk_piece = piece.piece
    rules = model.normalizer_spec
    whole = "".join(piece.piece for piece in model.pieces if piece.type == piece.USER_DEFINED)
    if not (rules.precompiled_charsmap or rules.remove_extra_whitespaces or {" ", "▁"} & {*whole}):
        # As for Llama, there is nothing else to do, and that call would add a third to the time.
        start = b" " * rules.add_dummy_prefix
        normalize = lambda text: text and start + text  # noqa: E731
    rules.precompiled_charsmap = b""
    rules.remove_extra_whitespaces = rules.add_dummy_prefix = False
    engine = _load_engine(lambda: gigatoken.Tokenizer.from_sentencepiece(model.SerializeToString()))
    return lambda texts: engine(list(map(normalize, texts)))


def _check_merges_alike(model: Any) -> None:
    """SentencePiece merges by scores, and gigatoken by a list that is made from them."""
    if model.trainer_spec.model_type != model.trainer_spec.BPE:
        raise NoFastEngine("a Unigram model is fast in its own library")
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == piece.NORMAL}
    merged = [score for text, score in scores.items() if len(text) > 1 and text.strip("▁")]
    if (
        len(set(merged)) < len(merged)  # only runs of spaces may tie, and the trial has those
        or not set("".join(scores)) <= scores.keys()
        or any(piece.type == piece.UNUSED for piece in model.pieces)
    ):
        raise NoFastEngine("gigatoken might merge its pieces in another order")


def _load_engine(load: Callable[[], Any]) -> Engine:
    tokenizer = _load(load)

    def encode(texts: list[bytes]) -> Ragged:
        if len(texts) < 2:  # a batch costs 0.2 ms to wrap, ten times a short text's encoding
            return Ragged.of_arrays([tokenizer.encode(text) for text in texts])
        return _encode_batch(tokenizer, texts)

    return encode


def _load(load: Callable[[], Any]) -> Any:
    try:
        return load()
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as refusal:  # a Rust panic is no Exception
        reason = re.split(r"\n|: gigatoken supports", str(refusal))[0][:120]
        raise NoFastEngine(f"gigatoken refuses it ({reason})") from None


def _encode_batch(tokenizer: Any, texts: Any) -> Ragged:
    layout = tokenizer.encode_batch(texts, parallel=False).layout
    return Ragged(np.asarray(layout.content.data), np.asarray(layout.offsets.data, np.int64))


def from_byte_level(definition: dict[str, Any], vocab_size: int) -> Engine:
    """First rewrites a byte-level `definition` that gigatoken would refuse, as it does SmolLM2's.

    - It needs a token for every byte. A missing one gets an id past the vocabulary, and the guard
      sends each text with such an id to the reference.
    - It has no `Digits` step, which sets each digit apart. So the texts are cut there first.
    """
    import gigatoken

    vocab, new_ids = definition["model"]["vocab"], count(vocab_size)
    for token in (spell(bytes([byte])) for byte in range(256)):
        if token not in vocab:
            vocab[token] = next(new_ids)
    if not _cuts_digits_first(definition):
        return from_json(orjson.dumps(definition))

    definition["pre_tokenizer"] = definition["pre_tokenizer"]["pretokenizers"][1]
    are_loose = _digits_join_nothing(definition)
    for digit in "" if are_loose else string.digits:  # an added token cuts a text too, but slowly
        definition["added_tokens"].append({"id": vocab[digit], "content": digit, **EXACT_MATCH})
    tokenizer = _load(lambda: gigatoken.Tokenizer.from_json(orjson.dumps(definition)))

    def encode(texts: list[bytes]) -> Ragged:
        data, starts = Ragged.of_bytes([*texts, bytes(3)])
        cuts = [*_around_other_digits(data), *([_after_spaces(data)] if are_loose else [])]
        edges = np.sort(np.concatenate([starts[:-1], *cuts]), kind="stable")
        ids = _encode_batch(tokenizer, _as_awkward(Ragged(data, edges)))
        return Ragged(ids.values, ids.offsets[edges.searchsorted(starts[:-1])])

    return encode


def _cuts_digits_first(definition: dict[str, Any]) -> bool:
    match definition["pre_tokenizer"].get("pretokenizers"):
        case [first, {"type": "ByteLevel", "add_prefix_space": False}] if first == EACH_DIGIT:
            # A normalized one is looked for only after the digits have been taken out.
            return not definition["normalizer"] and not any(
                character.isnumeric() and (token["normalized"] or not character.isascii())
                for token in definition["added_tokens"]
                for character in token["content"]
            )
    return False


def _digits_join_nothing(definition: dict[str, Any]) -> bool:
    """Whether 0 to 9 are in no merge, and `_after_spaces` could cut no added token."""
    model, added = definition["model"], [token["content"] for token in definition["added_tokens"]]
    if model.get("ignore_merges") or any(re.search("[^!-~][0-9]", text) for text in added):
        return False
    return not re.search("[0-9]", "".join(map("".join, model["merges"])))


def _after_spaces(data: Array) -> Array:
    """Such a digit changes no id but in a run of white space, which would leave it its last one."""
    may_be_space = data.view(np.int8) <= ord(" ")  # as may any byte that is not ASCII
    is_digit = data[2:] - np.uint8(ord("0")) < 10
    return np.flatnonzero(is_digit & may_be_space[1:-1] & may_be_space[:-2]) + 2


def _around_other_digits(data: Array) -> tuple[Array, Array]:
    """Where those such as "½" start and end. Three more bytes must follow the text."""
    may_start, spellings = _other_digits()
    starts = np.flatnonzero(data >= 0xC0)
    words = np.ndarray(len(data) - 3, ">u4", data.data, strides=1)[starts].astype(np.int64)
    starts, words = starts[is_likely := may_start[words >> 16]], words[is_likely]
    sizes = 2 + (words >> 24 >= 0xE0) + (words >> 24 >= 0xF0)
    is_digit = np.isin(words >> 8 * (4 - sizes), spellings)
    return starts[is_digit], (starts + sizes)[is_digit]


@cache
def _other_digits() -> tuple[Array, Array]:
    """By two bytes, whether one starts so; and the UTF-8 of each, as a number.

    Those of a newer Unicode are missing, and `CodePointGuard` finds them.
    """
    numeric = filter(str.isnumeric, map(chr, range(0x80, 0x20000)))  # two planes have all
    digits = [digit.encode() for digit in numeric if unicodedata.category(digit).startswith("N")]
    may_start = np.zeros(1 << 16, np.bool_)
    may_start[[int.from_bytes(digit[:2]) for digit in digits]] = True
    return may_start, np.array(list(map(int.from_bytes, digits)))


def _as_awkward(texts: Ragged) -> Any:
    """gigatoken takes that without a copy."""
    import awkward as ak

    data = ak.contents.NumpyArray(texts.values, parameters={"__array__": "byte"})
    offsets, kind = ak.index.Index64(texts.offsets), {"__array__": "bytestring"}
    return ak.Array(ak.contents.ListOffsetArray(offsets, data, parameters=kind))
