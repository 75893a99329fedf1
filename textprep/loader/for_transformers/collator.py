"""Makes a trainer's batches from the rows of `for_transformers()`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textprep.errors import UsageError
from textprep.loader.for_transformers.rows import COLUMN, IGNORED, LINE_TO_WRITE, Row


@dataclass(frozen=True)
class Collator:
    """It holds no model, since a loader's workers may get a pickle of it."""

    pad_id: int
    is_packed: bool
    # Such a batch is cut up by rows on its way to the devices, so all in it must have rows.
    is_scattered: bool
    text_config: Any
    arguments: frozenset[str] | None  # what the model takes; None is anything

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        rows = [example.get(COLUMN) for example in examples]
        if not all(isinstance(row, Row) for row in rows):
            raise UsageError(
                "textprep's collator takes only the rows of for_transformers(), which map, "
                "with_format and concatenate_datasets do not keep. To change or mix datasets, "
                "build again."
            )
        return self.collate(rows)  # type: ignore[arg-type]

    def collate(self, rows: Sequence[Row]) -> dict[str, Any]:
        import torch  # here, so that `from textprep import *` does not need it

        if not self.is_packed and any(row.is_packed for row in rows):
            raise UsageError(
                "These rows are packed, and the trainer had none that are when its collator was "
                "made. Make them its train_dataset or eval_dataset, then call collator_for again."
            )
        shape = len(rows), max(row.padded_length for row in rows)
        ids, labels = np.zeros(shape, np.int64), np.full(shape, IGNORED)
        positions, is_token = np.empty(shape, np.int64), np.zeros(shape, np.int64)
        for number, row in enumerate(rows):
            end = len(row.input_ids)
            # A model has no embedding for a pad id past the vocabulary.
            ids[number, end:] = self.pad_id if self.pad_id < row.vocab_size else 0
            ids[number, :end], labels[number, :end] = row.input_ids, row.labels
            # The padding is one more sequence. With all its positions at 0, each token would be.
            positions[number] = np.concatenate([row.position_ids, np.arange(shape[1] - end)])
            is_token[number, :end] = 1

        batch = {"input_ids": torch.from_numpy(ids), "labels": torch.from_numpy(labels)}
        if self.is_packed:
            batch |= self._boundaries(torch.from_numpy(positions))
        else:
            batch["attention_mask"] = torch.from_numpy(is_token)
        if self.arguments is None:
            return batch
        return {name: batch[name] for name in batch if name in self.arguments or name == "labels"}

    def _boundaries(self, positions: Any) -> dict[str, Any]:
        """A model obeys restarting positions only if it has no attention mask and no cache."""
        import torch

        if self.is_scattered:
            if getattr(self.text_config, "use_cache", False):
                raise UsageError(
                    "The documents in a row would attend to one another, as the model uses a "
                    "cache. Set model.config.get_text_config().use_cache = False."
                )
            return {"position_ids": positions}
        is_start = positions.flatten() == 0
        edges = torch.cat([is_start.nonzero().flatten(), torch.tensor([len(is_start)])]).int()
        longest = int(edges.diff().max())
        return {
            "position_ids": positions,
            "use_cache": False,
            # For the kernels of flash attention.
            "cu_seq_lens_q": edges,
            "cu_seq_lens_k": edges,
            "max_length_q": longest,
            "max_length_k": longest,
        }


def collator_for(trainer: Any) -> Collator:
    """The collator for the rows of `for_transformers()`: assign it to `trainer.data_collator`.

    It refuses a `Trainer` or `SFTTrainer` whose model would misread the rows.
    """
    from textprep.loader.for_transformers import models

    if not hasattr(trainer, "train_dataset"):
        raise UsageError(
            f"collator_for takes the trainer, not a {type(trainer).__name__}, since a trainer may "
            f"change its model. Once the trainer is made, write `{LINE_TO_WRITE}`."
        )
    model = models.base_model(trainer)
    models.check_is_causal(model)
    parameters = inspect.signature(model.forward).parameters
    takes_anything = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    collator = Collator(
        # A trainer that counts tokens knows padding by this id.
        pad_id=getattr(tokenizer, "pad_token_id", None) or 0,
        is_packed=_has_packed_rows(trainer.train_dataset) or _has_packed_rows(trainer.eval_dataset),
        is_scattered=bool(trainer.accelerator.dispatch_batches) or trainer.args.n_gpu > 1,
        text_config=model.config.get_text_config() if hasattr(model, "config") else None,
        arguments=None if takes_anything else frozenset(parameters),
    )
    if collator.is_packed:
        if collator.is_scattered and collator.text_config is not None:
            collator.text_config.use_cache = False
        models.check_keeps_documents_apart(trainer, collator.collate, collator.is_scattered)
    return collator


def _has_packed_rows(dataset: Any) -> bool:
    if isinstance(dataset, dict):
        return any(map(_has_packed_rows, dataset.values()))
    first: Mapping[str, Any] = next(iter(dataset), {}) if dataset is not None else {}
    return isinstance(row := first.get(COLUMN), Row) and row.is_packed
