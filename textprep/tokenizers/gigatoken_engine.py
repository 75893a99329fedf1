"""gigatoken behind our `Engine` type. Use it only through `GuardedEngine`."""

import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import orjson

from textprep.arrays import Array, Ragged, offsets_of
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
    try:
        tokenizer = load()
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as refusal:  # a Rust panic is no Exception
        reason = re.split(r"\n|: gigatoken supports", str(refusal))[0][:120]
        raise NoFastEngine(f"gigatoken refuses it ({reason})") from None

    def encode(texts: list[bytes]) -> Ragged:
        if len(texts) < 2:  # a batch costs 0.2 ms to wrap, ten times a short text's encoding
            return Ragged.of_arrays([tokenizer.encode(text) for text in texts])
        layout = tokenizer.encode_batch(texts, parallel=False).layout
        return Ragged(np.asarray(layout.content.data), np.asarray(layout.offsets.data, np.int64))

    return encode


def from_byte_level(definition: dict[str, Any], vocab_size: int, reference: Engine) -> Engine:
    """First rewrites a byte-level `definition` that gigatoken would refuse, as it does SmolLM2's.

    - It has no `Digits` step. But an added token also cuts the text, so each digit becomes one.
    - It needs a token for every byte. A missing one gets an id past the vocabulary, and the guard
      sends each text with such an id to the reference.
    """
    vocab, new_ids = definition["model"]["vocab"], count(vocab_size)
    for token in (spell(bytes([byte])) for byte in range(256)):
        if token not in vocab:
            vocab[token] = next(new_ids)
    if not _cuts_digits_first(definition):
        return from_json(orjson.dumps(definition))

    definition["pre_tokenizer"] = definition["pre_tokenizer"]["pretokenizers"][1]
    ascii_digits = [digit for digit in _digits() if digit.isascii()]
    others = [digit for digit in _digits() if not digit.isascii()]
    # The others, such as "½", may be several tokens. Each gets an id that stands for those.
    stand_ins = [next(new_ids) for _ in others]
    for digit, id_ in zip(
        ascii_digits + others, [*map(vocab.get, ascii_digits), *stand_ins], strict=True
    ):
        definition["added_tokens"].append({"id": id_, "content": digit, **EXACT_MATCH})
    engine = from_json(orjson.dumps(definition))
    ids_of_others = reference([digit.encode() for digit in others])
    return lambda texts: _expand_stand_ins(engine(texts), stand_ins[0], ids_of_others)


def _cuts_digits_first(definition: dict[str, Any]) -> bool:
    match definition["pre_tokenizer"].get("pretokenizers"):
        case [first, {"type": "ByteLevel", "add_prefix_space": False}] if first == EACH_DIGIT:
            tokens = definition["added_tokens"]
            # A normalized one is looked for only after the digits have been taken out.
            late = "".join(added["content"] for added in tokens if added["normalized"])
            return not definition["normalizer"] and not any(map(str.isnumeric, late))
    return False


@cache
def _digits() -> list[str]:
    """Those of a newer Unicode are missing, and `CodePointGuard` finds them."""
    numeric = filter(str.isnumeric, map(chr, range(sys.maxunicode // 8)))  # two planes have all
    return [digit for digit in numeric if unicodedata.category(digit).startswith("N")]


def _expand_stand_ins(ids: Ragged, first_stand_in: int, meanings: Ragged) -> Ragged:
    places: Array = np.flatnonzero(ids.values >= first_stand_in)
    if not len(places):
        return ids
    meant = [meanings.at(number) for number in (ids.values[places] - first_stand_in).tolist()]
    sizes = np.array(list(map(len, meant)))
    added_before = offsets_of(sizes - 1)[places.searchsorted(ids.offsets)]
    where = np.repeat(places - np.arange(len(places)), sizes)
    values = np.insert(np.delete(ids.values, places), where, np.concatenate(meant))
    return Ragged(values, ids.offsets + added_before)
