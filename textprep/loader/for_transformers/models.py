"""Refuses a model that would misread the rows, or let a row's documents see each other."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from textprep.errors import UsageError
from textprep.loader.for_transformers.rows import Row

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

Collate = Callable[[list[Row]], dict[str, Any]]


def _uncompiled_model(trainer: Any) -> Any:
    return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)


def base_model(trainer: Any) -> Any:
    """The model inside any PEFT adapter."""
    model = _uncompiled_model(trainer)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def check_is_causal(model: Any) -> None:
    config = getattr(model, "config", None)
    is_bert_like = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    is_encoder = is_bert_like and not getattr(config, "is_decoder", False)
    if is_encoder or getattr(config, "is_encoder_decoder", False):
        raise UsageError(
            f"{type(model).__name__} has an encoder, which sees a whole row, so it would learn to "
            "copy its input. for_transformers() is for causal language models. For this one, give "
            "the rows of open_dataset() to a collator that masks their tokens."
        )


def check_keeps_documents_apart(trainer: Any, collate: Collate, is_scattered: bool) -> None:
    if cause := _why_documents_join(trainer, collate, is_scattered):
        raise UsageError(
            f"The documents in a row could attend to one another: {cause}. Build the dataset with "
            "pack='pad', which gives each document its own row."
        )


def _why_documents_join(trainer: Any, collate: Collate, is_scattered: bool) -> str | None:
    model, args = base_model(trainer), trainer.args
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
    is_doubtful = is_scattered and batch_size > 1
    hint = " (with flash attention, train and eval batch sizes of 1 may do)" if is_doubtful else ""
    is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    if is_sharded or model.device.type != args.device.type:
        is_known = name in KNOWN_MODELS and type(model) is getattr(transformers, name)
        if is_doubtful or not is_known:
            return f"{name} cannot be tried while it is sharded or off its device{hint}"
    elif _looks_back(trainer, collate, row_count=min(batch_size, 2)):
        return f"in a trial, {name} read past the start of a document{hint}"
    return None


def _looks_back(trainer: Any, collate: Collate, row_count: int) -> bool:
    """Whether the logits of a row's second document depend on the embeddings of its first.

    If they do not, that gradient is exactly zero in any precision.
    """
    model, length = _uncompiled_model(trainer), 2 * TRIAL_LENGTH
    ids = np.arange(length) + TRIAL_LENGTH  # past the ids that tend to be special
    row = Row(ids, np.arange(length) % TRIAL_LENGTH, ids, length, length, is_packed=True)
    inputs = {
        name: value.to(model.device) if torch.is_tensor(value) else value
        for name, value in collate([row] * row_count).items()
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
