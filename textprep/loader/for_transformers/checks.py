"""Refuses a trainer that would train on masked tokens, or let a row's documents see each other."""

import inspect
from typing import Any

import torch
import transformers

from textprep.errors import UsageError
from textprep.loader.for_transformers.examples import IGNORED, Example, NoMask

# Other kinds of layer carry a state along the row, which positions do not reset.
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
UNPACK = "build the dataset with pack='pad', which gives each document its own row."


def check_trainer(trainer: Any, example: Example, is_packed: bool, is_training: bool) -> None:
    """It shows the trainer's collator one example, and looks at the batch."""
    is_ignored = torch.tensor(example["labels"] == IGNORED)
    batch = trainer.data_collator([example])
    collator = getattr(trainer.data_collator, "__name__", type(trainer.data_collator).__name__)
    if "labels" not in batch or (batch["labels"][0, : len(is_ignored)][is_ignored] >= 0).any():
        raise UsageError(
            f"The collator {collator} does not keep the rows' labels. Leave data_collator out."
        )
    if is_packed and (fault := _why_documents_join(trainer, batch, is_training)):
        raise UsageError(f"The documents in a row would attend to one another: {fault}")


def _why_documents_join(trainer: Any, batch: Any, is_training: bool) -> str | None:
    """The cause and its fix."""
    mask = batch.get("attention_mask")
    if mask is not None and mask.ndim == 2 and not isinstance(mask, NoMask):
        return "the collator adds an attention mask. Leave data_collator out."
    if "position_ids" not in batch:
        return f"the model gets no position_ids. If it takes none, {UNPACK}"
    is_adapted = hasattr(trainer.model, "get_base_model")  # as by LoRA
    model = trainer.model.get_base_model() if is_adapted else trainer.model
    if not isinstance(model, transformers.PreTrainedModel):
        return None
    if "position_ids" not in inspect.signature(type(model).forward).parameters:
        return f"the model takes no position_ids. To train it, {UNPACK}"
    if "cu_seq_lens_q" in batch:
        return None  # TRL gives each kind of kernel the boundaries, and turns the cache off
    config = model.config.get_text_config()
    if getattr(config, "use_cache", False):
        return (
            "the model uses a cache. Once the trainer is made, set "
            "model.config.get_text_config().use_cache = False."
        )
    if others := set(getattr(config, "layer_types", None) or ()) - ATTENTION_LAYERS:
        return f"the model has {min(others)} layers. Use TRL's SFTTrainer, or {UNPACK}"
    is_flash = "flash" in (getattr(config, "_attn_implementation", None) or "")
    batch_size = "per_device_train_batch_size" if is_training else "per_device_eval_batch_size"
    if is_flash and getattr(trainer.args, batch_size) > 1:
        return (
            "flash attention finds their boundaries only in a batch of one row. Set "
            f"{batch_size}=1, or use attn_implementation='sdpa' or TRL's SFTTrainer."
        )
    return None
