"""T5's objective: spans of a row give way to sentinels, and become its labels.

See Raffel et al. 2020, section 3.1.4. The spans follow from the seed, the epoch and the row's
number, so nothing is stored for a resume.
"""

import sys
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import numpy as np

from textprep import storage
from textprep.arrays import Array, locate
from textprep.dataset.folder import read_tokenizer_files
from textprep.dataset.manifest import TokenizerRecord
from textprep.errors import UsageError
from textprep.hashing import number_of
from textprep.jit import kernel, mixed, plus
from textprep.loader.sampler import View, check_whole_number
from textprep.loader.split_reader import INDEXES, SplitReader
from textprep.tokenizers.loading import restore_tokenizer

SENTINELS = ("<extra_id_{}>", "<sen{:03d}>")  # T5's, and those of `SentinelTokenizer`
IGNORED = -100  # the label that torch's loss skips


class RowInEpoch(int):
    """A row's number from a sampler. It takes its epoch along to a loader's workers."""

    epoch: int


class SpanCorruption(View[dict[str, Array]]):
    """All rows of a packed dataset have the same lengths. A short one is padded to those."""

    _noun = "row"
    _followed = -1  # the last epoch that was taken from a loader of accelerate's

    def __init__(
        self,
        reader: SplitReader,
        record: TokenizerRecord,
        seed: int,
        density: float,
        mean_span: float,
    ) -> None:
        shown = storage.shown(reader.folder)
        if not (0 < density < 1 and mean_span >= 1):
            raise UsageError("density must lie between 0 and 1, and mean_span be at least 1.")
        if reader.layout.has_mask:
            raise UsageError(f"{shown} has a loss mask, for which span corruption has no place.")
        tokenizer = restore_tokenizer(record.kind, read_tokenizer_files(reader.folder, record))
        known = (takewhile(tokenizer.token_id, map(form.format, count())) for form in SENTINELS)
        names = max(map(list, known), key=len)
        if not names or "eos" not in tokenizer.roles:
            raise UsageError(
                f"The tokenizer of {shown} lacks sentinels or an end token. Build it with T5's, "
                "with a SentinelTokenizer, or with add_token=['<extra_id_0>', '<extra_id_1>', ...]."
            )
        self._reader, self._density, self._mean_span = reader, density, mean_span
        self._seed = number_of(f"spans {check_whole_number('seed', seed, 0)}") >> 1
        self._sentinels = np.array(list(map(tokenizer.token_id, names)), np.int64)
        self._end_id = tokenizer.roles["eos"]
        self._pad_id = tokenizer.roles.get("pad", self._end_id)
        # With torch, a loader's lasting workers see it change.
        torch = sys.modules.get("torch")
        self._epoch = (
            torch.zeros(1, dtype=torch.int64).share_memory_() if torch else np.zeros(1, int)
        )
        # T5's tokenizer gives a sentinel's id for a text that spells it, which would mislead.
        self._plain_ids = np.arange(tokenizer.vocab_size, dtype=np.int32)
        self._plain_ids[self._sentinels] = tokenizer.roles.get("unk", self._pad_id)
        self._start_caches()
        if reader.layout.seq_len:
            self._sizes(reader.layout.seq_len)  # it may refuse

    def _start_caches(self) -> None:
        self._sizes, self._row_spans = (
            lru_cache(4096)(self._count),
            lru_cache(INDEXES)(self._find_rows),
        )
        self._epoch_view = np.asarray(self._epoch)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_sizes", "_row_spans", "_epoch_view"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_caches()

    def _count_in(self, shards: int) -> int:
        return int(self._reader.row_edges[shards])

    def _samples(self) -> str:
        return f"rows with {self._density} of them in spans of {self._mean_span}, by {self._seed}"

    def set_epoch(self, epoch: int) -> None:
        """From 0. A row that `sampler()` names has that sampler's epoch instead."""
        self._epoch_view[0] = check_whole_number("epoch", epoch, 0)

    def __len__(self) -> int:
        """A loader's sampler asks as each epoch starts, which is the time to learn of that.

        accelerate, which `Trainer` uses, skips `set_epoch` with several processes or on a resume.
        """
        if accelerate := sys.modules.get("accelerate.state"):
            loader = accelerate.GradientState().active_dataloader
            if getattr(loader, "dataset", None) is self and loader.iteration != self._followed:
                self._followed = loader.iteration
                self.set_epoch(loader.iteration)
        return super().__len__()

    def _for_epochs(self, numbers: Array, epochs: Array) -> list[int]:
        rows = list(map(RowInEpoch, numbers.tolist()))
        for row, epoch in zip(rows, epochs.tolist(), strict=True):
            row.epoch = epoch
        return list(rows)

    def __getitem__(self, number: int) -> dict[str, Array]:
        if isinstance(number, RowInEpoch):
            return self._corrupt_row(self._check_number(number), number.epoch)
        return self._read(self._check_number(number))

    def _read(self, number: int) -> dict[str, Array]:
        return self._corrupt_row(number, self._epoch_view.item())

    def _corrupt_row(self, number: int, epoch: int) -> dict[str, Array]:
        reader, (shard, row) = self._reader, locate(self._reader.row_edges, number)
        starts, ends = self._row_spans(shard)
        ids = reader.read_slots(shard, starts.item(row), ends.item(row))
        noise, spans, _, _ = self._sizes(len(ids))
        _, _, inputs, labels = self._sizes(reader.layout.seq_len or len(ids))
        out = np.empty(2 * inputs + labels, np.int64)
        shape = noise, spans, inputs, self._end_id, self._pad_id
        _corrupt(ids, self._plain_ids, self._sentinels, out, self._seed, epoch, number, *shape)
        return {
            "input_ids": out[:inputs],
            "attention_mask": out[inputs : 2 * inputs],
            "labels": out[2 * inputs :],
        }

    def _count(self, tokens: int) -> tuple[int, int, int, int]:
        """The tokens that are noise, the spans, and the lengths of the input and the labels."""
        noise = min(max(round(tokens * self._density), 1), tokens - 1)
        spans = min(max(round(noise / self._mean_span), 1), noise, tokens - noise)
        if spans > len(self._sentinels):
            most = int(len(self._sentinels) * self._mean_span / self._density)
            raise UsageError(
                f"A row of {tokens:,} tokens has {spans} spans, and the tokenizer only "
                f"{len(self._sentinels)} sentinels. Build rows of at most {most:,}, or raise "
                "mean_span."
            )
        return noise, spans, tokens - noise + spans + 1, noise + spans + 1

    def _find_rows(self, shard: int) -> tuple[Array, Array]:
        """The slots at which each row's tokens start and end. Its padding follows them."""
        starts, ends, _, _ = self._reader.extents(shard)
        if not (seq_len := self._reader.layout.seq_len):
            return starts, ends
        edges = np.arange(self._reader.shards[shard].rows + 1) * seq_len
        return edges, np.minimum(ends[starts.searchsorted(edges[1:]) - 1], edges[1:])


@kernel
def _draw_lengths(total: int, parts: int, state: int, lengths: Array) -> None:
    """Each way to cut `total` into `parts` is equally likely: Floyd's sample of the gaps."""
    is_end = np.zeros(total + 1, np.bool_)
    is_end[total] = True
    for gap in range(total - parts + 1, total):
        drawn = 1 + ((mixed(plus(state, gap)) & 0xFFFFFFFF) * gap >> 32)
        is_end[gap if is_end[drawn] else drawn] = True
    part = start = 0
    for end in range(1, total + 1):
        if is_end[end]:
            lengths[part], start, part = end - start, end, part + 1


@kernel
def _corrupt(
    ids: Array,
    plain_ids: Array,
    sentinels: Array,
    out: Array,  # the input, its mask and the labels, end to end
    seed: int,
    epoch: int,
    row: int,
    noise: int,
    spans: int,
    input_length: int,
    end_id: int,
    pad_id: int,
) -> None:
    """Kept text and noise take turns, from the first to the second."""
    inputs, mask, labels = out[:input_length], out[input_length:], out[2 * input_length :]
    state, lengths = mixed(plus(mixed(plus(seed, epoch)), row)), np.empty((2, spans), np.int64)
    if spans:
        _draw_lengths(len(ids) - noise, spans, state, lengths[0])
        _draw_lengths(noise, spans, mixed(state), lengths[1])
    read = given = labelled = 0
    for span in range(spans):
        for at in range(lengths[0, span]):
            inputs[given + at] = plain_ids[ids[read + at]]
        read, given = read + lengths[0, span], given + lengths[0, span]
        inputs[given] = labels[labelled] = sentinels[span]
        for at in range(lengths[1, span]):
            labels[labelled + 1 + at] = plain_ids[ids[read + at]]
        read, given, labelled = read + lengths[1, span], given + 1, labelled + 1 + lengths[1, span]
    if not spans:  # a row of one token
        inputs[0], given = plain_ids[ids[0]], 1
    inputs[given] = labels[labelled] = end_id
    inputs[given + 1 :], labels[labelled + 1 :] = pad_id, IGNORED
    mask[: given + 1], mask[given + 1 : input_length] = 1, 0
