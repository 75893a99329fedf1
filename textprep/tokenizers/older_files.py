"""A tokenizer with no tokenizer.json: a vocab.txt, a vocab.json with its merges, and the like.

Such files do not say how text is cut or normalized. They load where a config names their class,
or where they are known by content. Nothing is guessed.
"""

import json
from contextlib import suppress

import tokenizers

from textprep.errors import DataError, TextprepError, UsageError
from textprep.hashing import sha256
from textprep.tokenizers import configs, rank_file, sentencepiece_model
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.configs import CONFIG, MODEL_CONFIG
from textprep.tokenizers.huggingface import (
    DEFINITION,
    START_IDS,
    HuggingFaceTokenizer,
    load_converted,
)
from textprep.tokenizers.places import Place, cannot_load
from textprep.tokenizers.rank_file import END, TiktokenTokenizer
from textprep.tokenizers.recognition import GGUF, NAME_THE_SOURCE, is_rank_file, refuse_foreign

WORD_PIECES, VOCABULARY, MERGES = "vocab.txt", "vocab.json", "merges.txt"
# How the names of a vocabulary and its merges end. The last are OpenAI's own.
PAIRS = {VOCABULARY: MERGES, "encoder.json": "vocab.bpe"}
# Of its tokens and merges, whatever their files' layout.
GPT2_SHA256 = "7af2255eedd60b16dd34cbba614d328a4b0726f23b66fb09c942a867f3ccac38"
# A config with no other keys changes nothing in how a vocabulary is used.
IDLE_KEYS = {"model_max_length", "max_len", "chat_template"}
LEAST_AGREEMENT = 0.99


def load(place: Place) -> Tokenizer:
    if WORD_PIECES in place.names:  # any text at all would pass for one
        refuse_foreign(f"{place.shown}/{WORD_PIECES}", place.head(WORD_PIECES))
    if (name := _find_rank_file(place)) and not _lists_special_tokens(place):
        return TiktokenTokenizer.from_ranks(place.read(name) or b"", f"{place.shown}/{name}")
    try:
        tokenizer = load_converted(place)
    except UsageError as failure:
        for name in sorted(filter(_is_vocabulary_name, place.names)):
            refuse_foreign(f"{place.shown}/{name}", place.head(name))
        if known := _load_without_class(place):
            return known
        raise _explain_failure(place) or failure from None
    if not tokenizer.role_tokens and any(map(rank_file.is_tekken_name, place.names)):
        # transformers leaves them out. A pad token would change datasets that name only an end.
        end, start = rank_file.TEKKEN_ROLES["eos"], rank_file.TEKKEN_ROLES["bos"]
        tokenizer = tokenizer.with_settings(
            {"eos_token": end, "bos_token": start, START_IDS: [tokenizer.token_id(start)]}
        )
    if "do_lower_case" not in place.settings(CONFIG) and _lowers_capitals(place, tokenizer):
        raise UsageError(
            f"{place.shown}/{WORD_PIECES} has capitals, and no config says whether the text is put "
            f'in lower case. Set "do_lower_case" in {CONFIG}: to false for a cased model.'
        )
    return tokenizer


def _find_rank_file(place: Place) -> str | None:
    names = sorted(filter(sentencepiece_model.MODEL_NAME.fullmatch, place.names))
    return next((name for name in names if is_rank_file(place.head(name))), None)


def _lists_special_tokens(place: Place) -> bool:
    """If not, transformers would load a rank file with none at all."""
    config = configs.read_special_tokens_map(place) | place.settings(CONFIG)
    return bool(configs.list_special_tokens(config) or config.get("added_tokens_decoder"))


def _is_vocabulary_name(name: str) -> bool:
    return "/" not in name and (
        name.endswith((WORD_PIECES, *PAIRS, *PAIRS.values()))
        or rank_file.is_tekken_name(name)
        or bool(sentencepiece_model.MODEL_NAME.fullmatch(name))
    )


def pair_names(name: str) -> tuple[str, str] | None:
    """From either name, those of the vocabulary and the merges."""
    for endings in PAIRS.items():
        for ending in endings:
            if name.endswith(ending):
                stem = name.removesuffix(ending)
                return stem + endings[0], stem + endings[1]
    return None


def load_pair(place: Place, vocabulary: str, merges: str) -> Tokenizer:
    """These two files, with no config."""
    if known := _load_gpt2(place, vocabulary, merges):
        return known
    raise _pair_error(place, vocabulary, merges)


def check_is_part_of(tokenizer: Tokenizer, place: Place, name: str) -> None:
    """A vocabulary that was named must not be passed over for another tokenizer beside it."""
    if name == WORD_PIECES:
        lines = (place.read(name) or b"").decode(errors="replace").removesuffix("\n").split("\n")
        ids = {line.rstrip(): id_ for id_, line in enumerate(lines)}
    else:
        name, ids = VOCABULARY, place.settings(VOCABULARY)
    agreeing = sum(tokenizer.token_id(token) == id_ for token, id_ in ids.items())
    # Not all: readers differ on odd spaces, and spare tokens get renamed.
    if agreeing <= LEAST_AGREEMENT * len(ids):
        raise UsageError(
            f"{place.shown}/{name} does not have the ids of the tokenizer in its folder. "
            "Give --tokenizer the folder, or move this vocabulary to one of its own."
        )


def _load_without_class(place: Place) -> Tokenizer | None:
    if len(tekkens := list(filter(rank_file.is_tekken_name, place.names))) == 1:
        return rank_file.parse_tekken(place.read(tekkens[0]) or b"", f"{place.shown}/{tekkens[0]}")
    if configs.read_class_name(place) or configs.ADDED_TOKENS in place.names:
        return None
    keys = place.settings(CONFIG).keys() - IDLE_KEYS
    if keys == {"do_lower_case"} and _is_berts(place):
        return load_converted(place, "bert")
    pair = _find_pair(place)
    return _load_gpt2(place, *pair) if pair and not keys else None


def _find_pair(place: Place) -> tuple[str, str] | None:
    return min(filter(None, map(pair_names, place.names)), default=None)


def _is_berts(place: Place) -> bool:
    tokens = set((place.read(WORD_PIECES) or b"").splitlines())
    return tokens >= {b"[UNK]", b"[CLS]", b"[SEP]"} and any(t.startswith(b"##") for t in tokens)


def _load_gpt2(place: Place, vocabulary: str, merges: str) -> Tokenizer | None:
    with suppress(ValueError):  # then they are not GPT-2's
        ids = place.settings(vocabulary)
        lines = (place.read(merges) or b"").decode().splitlines()
        split = (line.split() for line in lines if line and not line.startswith("#version"))
        pairs = [(left, right) for left, right in split]
        if sha256([json.dumps([ids, pairs], sort_keys=True).encode()]) == GPT2_SHA256:
            backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, pairs))
            backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
            backend.decoder = tokenizers.decoders.ByteLevel()
            backend.add_special_tokens([END])
            chat = configs.read_chat_settings(place, {END})
            return HuggingFaceTokenizer.of(backend, {"eos": END, "bos": END, "unk": END}, chat)
    return None


def _lowers_capitals(place: Place, tokenizer: Tokenizer) -> bool:
    if WORD_PIECES not in place.names or tokenizer.token_id("A") is None:
        return False
    upper, lower = tokenizer.reference(False)([b"A", b"a"]).to_arrays()
    return bool(upper.tolist() == lower.tolist())


def _explain_failure(place: Place) -> TextprepError | None:
    """None where transformers' own complaint says more."""
    if models := sentencepiece_model.find_models(place):
        return UsageError(
            f"{place.shown} may not use the ids of its SentencePiece model as they are: "
            f"{sentencepiece_model.why_other_ids(place)}, which textprep cannot apply. If it does, "
            f"{sentencepiece_model.how_to_use_alone(place, models[0])}. If not, give --tokenizer a "
            f"{DEFINITION}."
        )
    if place.settings(CONFIG).get("auto_map"):
        return UsageError(
            f"The tokenizer of {place.shown} is Python code of its own, and textprep runs none. "
            f"Give --tokenizer a {DEFINITION} of it, or its rank file with --tokenizer-pattern."
        )
    pair, has_class = _find_pair(place), bool(configs.read_class_name(place))
    if pair and not (has_class and place.names >= set(pair)):
        return _pair_error(place, *pair)
    if lists := sorted(name for name in place.names if name.endswith(WORD_PIECES)):
        return None if has_class else word_list_error(place, lists[0])
    if others := sorted(filter(_is_vocabulary_name, place.names)):
        choice = f"{place.shown} holds {', '.join(others)}. Give --tokenizer one of these files."
        return UsageError(choice) if others[1:] and not has_class else None
    if ggufs := sorted(name for name in place.names if name.endswith(".gguf")):
        return DataError(f"{place.shown}/{ggufs[0]} is {GGUF}")
    if ranks := sorted(name for name in place.names if name.endswith(".tiktoken")):
        return UsageError(f"{place.shown} holds a rank file. Give --tokenizer {ranks[0]} itself.")
    if "manifest.json" in place.names or place.read(f"tokenizer/{CONFIG}"):
        return UsageError(
            f"{place.shown} is no tokenizer itself. If it has a folder tokenizer/, name that."
        )
    return cannot_load(place, "it has no vocabulary file")


def word_list_error(place: Place, name: str) -> UsageError:
    return UsageError(
        f"{place.shown}/{name} is a list of tokens, which does not say how text is cut or whether "
        f"it is cased. {NAME_THE_SOURCE}. Or, for BERT's rules, put it as {WORD_PIECES} beside a "
        f'{CONFIG} with {{"tokenizer_class": "BertTokenizer", "do_lower_case": true}}, or false.'
    )


def _pair_error(place: Place, vocabulary: str, merges: str) -> UsageError:
    for present, missing in ((vocabulary, merges), (merges, vocabulary)):
        if missing not in place.names:
            return UsageError(
                f"{place.shown}/{present} is half of a BPE tokenizer, and {missing} is not beside "
                f"it. {NAME_THE_SOURCE}, or put both files in one folder."
            )
    return UsageError(
        f"{place.shown}/{vocabulary} and {merges} are a BPE vocabulary, which does not say how "
        f"text is cut. {NAME_THE_SOURCE}. Or put them as {VOCABULARY} and {MERGES} beside its "
        f'{MODEL_CONFIG}, or beside a {CONFIG} such as {{"tokenizer_class": "GPT2Tokenizer"}}.'
    )
