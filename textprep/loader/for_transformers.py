"""Rows with boundaries go in, and batches for transformers' and TRL's trainers come out.

`lazy_rows` is a `datasets.Dataset` of row numbers, whose transform reads those rows from the
shards. They fail in any collator but that of `collator_for`. It is made from the trainer, and so
can refuse a model that would misread the rows, or let a row's documents see each other.

torch and transformers are imported where they are used, since `from textprep import *` needs
neither.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import datasets
import numpy as np

from textprep.arrays import Array
from textprep.errors import UsageError
from textprep.loader.sampler import View

IGNORED = -100  # the label that torch's loss skips
COLUMN = "input_ids"  # a name that no trainer removes as unused
LINE_TO_WRITE = "trainer.data_collator = textprep.collator_for(trainer)"

# Other kinds of layer carry something along the row, which positions may not reset.
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# For where a model cannot be tried. The tests show that each of these keeps documents apart.
KNOWN_FAMILIES = """
    Apertus Arcee Cohere Cohere2 DeepseekV3 Ernie4_5 Exaone4 Gemma Gemma2 Gemma3 Glm4 Glm4Moe
    GPTNeoX GptOss Granite GraniteMoe Llama Ministral Ministral3 Mistral Mixtral Olmo Olmo2
    Olmo3 Olmoe Phi Phi3 Qwen2 Qwen2Moe Qwen3 Qwen3Moe SeedOss SmolLM3 Starcoder2
"""
KNOWN_MODELS = [f"{family}ForCausalLM" for family in KNOWN_FAMILIES.split()]
KNOWN_MODELS += ["Gemma3ForConditionalGeneration", "GPT2LMHeadModel"]
TRIAL_LENGTH = 8  # of each document


def lazy_rows(rows: View[dict[str, Array]], vocab_size: int, is_packed: bool) -> datasets.Dataset:
    numbers = np.arange(len(rows), dtype=np.min_scalar_type(len(rows)))
    table = datasets.Dataset.from_dict({COLUMN: numbers})
    return table.with_transform(RowReader(rows, vocab_size, is_packed))


def lazy_pairs(pairs: View[Any], has_margin: bool) -> datasets.Dataset:
    """`RewardTrainer` knows by these names that it need not tokenize. Its own collator serves."""
    columns = ["chosen_ids", "rejected_ids", *(["margin"] if has_margin else [])]
    table = datasets.Dataset.from_dict(dict.fromkeys(columns, np.arange(len(pairs))))
    return table.with_transform(PairReader(pairs))


@dataclass(frozen=True, eq=False)
class PairReader:
    pairs: View[Any]

    def __call__(self, numbers: dict[str, list[int]]) -> dict[str, list[Any]]:
        pairs = [self.pairs[number] for number in next(iter(numbers.values()))]

        def read(pair: dict[str, Any], name: str) -> Any:
            return pair[name] if name == "margin" else np.append(pair["prompt_ids"], pair[name])

        return {name: [read(pair, name) for pair in pairs] for name in numbers}


class Sealed(Sequence[Any]):
    """What a collator that expects a list of ids finds. Any use of it names the right collator."""

    def _refuse(self, *args: Any) -> NoReturn:
        raise UsageError(
            "The rows of for_transformers() need textprep's collator, since another could join a "
            f"row's documents or lose its mask. Once the trainer is made, write `{LINE_TO_WRITE}`. "
            "In a loop of your own, read with_boundaries() instead."
        )

    __len__ = __iter__ = __getitem__ = _refuse

    def __repr__(self) -> str:
        """A tokenizer's `pad` quotes this in an error of its own."""
        return f"<a row that needs `{LINE_TO_WRITE}`>"


@dataclass(frozen=True, eq=False, repr=False)
class Row(Sealed):
    """The arrays leave out the row's padding."""

    input_ids: Array
    position_ids: Array
    labels: Array
    padded_length: int
    vocab_size: int
    is_packed: bool  # whether its dataset's rows may hold several documents

    def __len__(self) -> int:  # type: ignore[override]
        """For the samplers that group rows by length."""
        return self.padded_length

    def __getitem__(self, index: Any) -> Sealed:  # type: ignore[override]
        """`torch.tensor` would hide an error from here, but not one from the item's `len`."""
        return Sealed()


@dataclass(frozen=True, eq=False)
class RowReader:
    rows: View[dict[str, Array]]
    vocab_size: int
    is_packed: bool

    def __call__(self, numbers: dict[str, list[int]]) -> dict[str, list[Row]]:
        return {COLUMN: [self._read(number) for number in numbers[COLUMN]]}

    def _read(self, number: int) -> Row:
        row = self.rows[number]
        is_token = row["document_ids"] >= 0
        ids, positions = row["input_ids"][is_token], row["position_ids"][is_token]
        # A document's first token would be predicted from the document before it.
        is_target = positions > 0
        if "loss_mask" in row:
            is_target &= row["loss_mask"][is_token]
        labels = np.where(is_target, ids, IGNORED)
        return Row(ids, positions, labels, len(is_token), self.vocab_size, self.is_packed)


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
        import torch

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

    if not hasattr(trainer, "train_dataset"):
        raise UsageError(
            f"collator_for takes the trainer, not a {type(trainer).__name__}, since a trainer may "
            f"change its model. Once the trainer is made, write `{LINE_TO_WRITE}`."
        )
    model = _base_model(trainer)
    _check_is_causal(model)
    parameters = inspect.signature(model.forward).parameters
    takes_anything = any(taken.kind is taken.VAR_KEYWORD for taken in parameters.values())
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
        if cause := _why_documents_join(trainer, collator):
            raise UsageError(
                f"The documents in a row could attend to one another: {cause}. Build the dataset "
                "with pack='pad', which gives each document its own row."
            )
    return collator


def _has_packed_rows(dataset: Any) -> bool:
    if isinstance(dataset, dict):
        return any(map(_has_packed_rows, dataset.values()))
    first: Mapping[str, Any] = next(iter(dataset), {}) if dataset is not None else {}
    return isinstance(row := first.get(COLUMN), Row) and row.is_packed


def _uncompiled_model(trainer: Any) -> Any:
    return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)


def _base_model(trainer: Any) -> Any:
    """The model inside any PEFT adapter."""
    model = _uncompiled_model(trainer)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _check_is_causal(model: Any) -> None:
    import transformers

    config = getattr(model, "config", None)
    is_bert_like = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    is_encoder = is_bert_like and not getattr(config, "is_decoder", False)
    if is_encoder or getattr(config, "is_encoder_decoder", False):
        raise UsageError(
            f"{type(model).__name__} has an encoder, which sees a whole row, so it would learn to "
            "copy its input. for_transformers() is for causal language models. For this one, give "
            "the rows of open_dataset() to a collator that masks their tokens."
        )


def _why_documents_join(trainer: Any, collator: Collator) -> str | None:
    import transformers

    model, args = _base_model(trainer), trainer.args
    name = type(model).__name__
    for adapter in getattr(trainer.model, "peft_config", {}).values():
        if adapter.is_prompt_learning:
            return f"{type(adapter).__name__} puts its virtual tokens before the whole row"
        if getattr(adapter, "alora_invocation_tokens", None):
            return "activated LoRA looks for its tokens in the whole row"
    parallelism = trainer.accelerator.parallelism_config
    if parallelism is not None and (parallelism.cp_enabled or parallelism.sp_enabled):
        return "context or sequence parallelism splits the row among devices"
    if not isinstance(model, transformers.PreTrainedModel):
        return f"{name} is no PreTrainedModel, so what it does with position_ids is unknown"
    if "position_ids" not in inspect.signature(model.forward).parameters:
        return f"{name} takes no position_ids"
    layers = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if others := set(layers) - ATTENTION_LAYERS:
        return f"{name} has {min(others)} layers"

    batch_size = max(args.per_device_train_batch_size, args.per_device_eval_batch_size)
    # With positions alone, flash attention finds the boundaries only in a batch of one row.
    is_doubtful = collator.is_scattered and batch_size > 1
    hint = " (with flash attention, train and eval batch sizes of 1 may do)" if is_doubtful else ""
    is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    if is_sharded or model.device.type != args.device.type:
        is_known = name in KNOWN_MODELS and type(model) is getattr(transformers, name)
        if is_doubtful or not is_known:
            return f"{name} cannot be tried while it is sharded or off its device{hint}"
    elif _looks_back(trainer, collator, row_count=min(batch_size, 2)):
        return f"in a trial, {name} read past the start of a document{hint}"
    return None


def _looks_back(trainer: Any, collator: Collator, row_count: int) -> bool:
    """Whether the logits of a row's second document depend on the embeddings of its first.

    If they do not, that gradient is exactly zero in any precision.
    """
    import torch

    model, length = _uncompiled_model(trainer), 2 * TRIAL_LENGTH
    ids = np.arange(length) + TRIAL_LENGTH  # past the ids that tend to be special
    row = Row(ids, np.arange(length) % TRIAL_LENGTH, ids, length, length, is_packed=True)
    inputs = {
        name: value.to(model.device) if torch.is_tensor(value) else value
        for name, value in collator.collate([row] * row_count).items()
        if name != "labels"
    }
    embeddings = []

    def watch(module: Any, arguments: Any, output: Any) -> Any:
        embeddings.append(output.detach().requires_grad_())
        return embeddings[-1].clone()  # which the model may change in place

    modes = {module: module.training for module in model.modules()}
    model.eval()  # so that nothing is dropped out or checkpointed
    try:
        with (
            model.get_input_embeddings().register_forward_hook(watch),
            torch.enable_grad(),
            trainer.accelerator.autocast(),
        ):
            logits = model(**inputs).logits[:, TRIAL_LENGTH:]
            loss = logits.float().log_softmax(-1)[..., 0].mean()
            (gradient,) = torch.autograd.grad(loss, embeddings[0])
    finally:
        for module, is_training in modes.items():
            module.training = is_training
    return bool(gradient[:, :TRIAL_LENGTH].any())
