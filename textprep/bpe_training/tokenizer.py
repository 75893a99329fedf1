"""The public byte-level BPE tokenizer: train, encode, decode, save and load."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Self, Unpack

from textprep import storage
from textprep.config.keywords import BpeKeywords
from textprep.config.loading import load_settings
from textprep.config.python_wording import naming_keywords
from textprep.config.sections import BpeTraining
from textprep.tokenizers.base import encode_utf8
from textprep.tokenizers.bpe_model import BpeModel, format_bpe_files, load_bpe_files

AllowedSpecial = str | Iterable[str] | None
BATCH_BYTES = 2 << 20


class BPETokenizer:
    """Ids are the special tokens, then the 256 bytes, then one for each merge.

    >>> tokenizer = BPETokenizer().train("low lower lowest", vocab_size=264)
    >>> tokenizer.encode("low<|endoftext|>", allowed_special="all")
    [263, 0]

    The keywords are those of `textprep train-bpe`: `special_token`, `pattern`, `min_frequency`,
    `max_token_bytes` and `tie_break`.
    """

    @naming_keywords()
    def __init__(self, vocab_size: int = 32_000, **settings: Unpack[BpeKeywords]) -> None:
        self._settings = load_settings(BpeTraining, {"vocab_size": vocab_size, **settings})
        self._model = BpeModel.for_training(self._settings)

    @naming_keywords()
    def train(
        self,
        corpus: str | Iterable[str],
        vocab_size: int | None = None,
        *,
        allowed_special: AllowedSpecial = None,
        progress: bool = False,
    ) -> Self:
        """Start afresh on one document or many, in this process. For files, use `train_bpe`."""
        from textprep.bpe_training.coordinator import LocalMergers, learn_merges, merge_rule
        from textprep.bpe_training.counting import PieceCounter
        from textprep.bpe_training.pieces import (
            check_pattern_suits,
            count_cuts_at_marks,
            split_pieces,
        )

        settings = self._settings
        if vocab_size is not None:
            settings = load_settings(
                BpeTraining, settings.model_dump(exclude_unset=True) | {"vocab_size": vocab_size}
            )
        model, counter = BpeModel.for_training(settings), PieceCounter()
        cut_out = model.allowed(
            settings.allowed_special if allowed_special is None else allowed_special
        )
        for texts in _batches([corpus] if isinstance(corpus, str) else corpus):
            counter.add(split_pieces(texts, model.pattern, cut_out))
        counts, rule, done = counter.result(), merge_rule(settings), 0
        check_pattern_suits(settings, count_cuts_at_marks(counts), int(counts.counts.sum()))

        def advance(merges: int) -> None:
            nonlocal done
            if progress and (done + merges) * 10 // rule.merges > done * 10 // rule.merges:
                print(f"Merging: {done + merges:,} of {rule.merges:,}", file=sys.stderr)
            done += merges

        size = int(counts.counts @ counts.pieces.lengths)
        learned = learn_merges(LocalMergers([lambda: [counts]]), rule, size, advance)
        self._settings, self._model = settings, model.with_learned(learned.merges)
        return self

    def encode(self, text: str, allowed_special: AllowedSpecial = None) -> list[int]:
        """Special tokens are ordinary text unless `allowed_special` names them, or is "all"."""
        model = self._model
        allowed = sorted(map(encode_utf8, model.allowed(allowed_special)), key=len, reverse=True)
        data = encode_utf8(text)
        parts = re.split(b"(%s)" % b"|".join(map(re.escape, allowed)), data) if allowed else [data]
        stretches = model.encode(parts[::2])
        ids = stretches[0]
        for special, stretch in zip(parts[1::2], stretches[1:], strict=True):
            ids += [model.special_tokens.index(special.decode()), *stretch]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        tokens = self._model.tokens
        parts = (tokens[id_] if 0 <= id_ < len(tokens) else b"<|unk|>" for id_ in map(int, ids))
        return b"".join(parts).decode(errors="replace")

    @naming_keywords()
    def save(self, directory: str | os.PathLike[str], name: str = "tokenizer") -> None:
        storage.write_together(storage.absolute(directory), format_bpe_files(self._model, name))

    @classmethod
    @naming_keywords()
    def load(cls, directory: str | os.PathLike[str], name: str = "tokenizer") -> Self:
        model = load_bpe_files(storage.absolute(directory), name)
        tokenizer = cls(model.target, special_token=model.special_tokens, pattern=model.pattern)
        tokenizer._model = model
        return tokenizer

    def __len__(self) -> int:
        return len(self._model.tokens)

    @property
    def merges(self) -> Sequence[tuple[int, int]]:
        return list(self._model.merges)

    @property
    def special_tokens(self) -> dict[str, int]:
        return {token: id_ for id_, token in enumerate(self._model.special_tokens)}

    @property
    def eos_token_id(self) -> int:
        return self.special_tokens[self._model.roles["eos"]]

    @property
    def pad_token_id(self) -> int | None:
        return self.special_tokens.get(self._model.roles.get("pad", ""))

    @property
    def unk_token_id(self) -> int | None:
        return self.special_tokens.get(self._model.roles.get("unk", ""))


def _batches(documents: Iterable[str]) -> Iterable[list[bytes]]:
    batch, size = [], 0
    for document in documents:
        batch.append(encode_utf8(document))
        size += len(batch[-1]) + 1
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
