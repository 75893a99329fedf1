"""Small models and their trainers. As a script, it is one of two processes that train together."""

import os
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
import trl

from textprep import collator_for, open_dataset

torch.set_num_threads(1)  # with such small models, more threads only spin

TRAINERS = ["Trainer", "Trainer with a tokenizer", "SFTTrainer"]
SIZES = {
    "vocab_size": 320,
    "hidden_size": 16,
    "intermediate_size": 16,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 1,
    "initializer_range": 0.5,  # large weights make the loss depend on what is attended to
}
OTHER_SIZES = {"DeepseekV3ForCausalLM": {"qk_rope_head_dim": 8}}


def small_model(name="LlamaForCausalLM", **settings):
    torch.manual_seed(0)
    model = getattr(transformers, name)
    settings = SIZES | OTHER_SIZES.get(name, {}) | settings
    if "vision_config" in model.config_class.sub_configs:
        settings = {"text_config": settings, "vision_config": settings}
    return model(model.config_class(**settings)).eval()


def tokenizer_of(folder):
    file = str(folder / "tokenizer/tokenizer.json")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=file, eos_token="<|endoftext|>", pad_token="<pad>"
    )


def trainer_of(folder, kind, rows, model=None, has_our_collator=True, peft_config=None, **options):
    options = {
        "output_dir": folder / "run",
        "use_cpu": True,
        "bf16": False,  # so that losses can be compared closely
        "save_strategy": "no",
        "disable_tqdm": True,
    } | options
    arguments = {
        "model": small_model() if model is None else model,
        "train_dataset": rows,
        "eval_dataset": rows,
    }
    if kind != "Trainer":
        arguments["processing_class"] = tokenizer_of(folder)
    if kind == "SFTTrainer":
        config = trl.SFTConfig(**{"dataset_kwargs": {"skip_prepare_dataset": True}} | options)
        trainer = trl.SFTTrainer(args=config, peft_config=peft_config, **arguments)
    else:
        trainer = transformers.Trainer(args=transformers.TrainingArguments(**options), **arguments)
    if has_our_collator:
        trainer.data_collator = collator_for(trainer)
    return trainer


def losses_one_by_one(data, model, row_count=None):
    """Of each target, where the model is shown each piece of a document alone."""
    losses, rows = [], data.with_boundaries()
    for number in range(row_count or len(rows)):
        row = rows[number]
        mask = row.get("loss_mask", np.ones(len(row["input_ids"]), bool))
        for piece in data.pieces(number):
            ids = torch.tensor(row["input_ids"][piece.start : piece.end])
            logits = model(input_ids=ids[None]).logits[0, -len(ids) : -1]
            each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
            losses.append(each[mask[piece.start + 1 : piece.end]])
    return torch.cat(losses)


def compare_a_step(folder, kind, has_lora, is_dispatched):
    """Two processes accumulate two batches each. With plain SGD, the step is the gradient."""

    def new_model():
        lora = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
        return peft.get_peft_model(small_model(), lora) if has_lora else small_model()

    data, reference, model = open_dataset(folder / "chat"), new_model(), new_model()
    assert max(len(data.pieces(row)) for row in range(4)) > 1
    loss = losses_one_by_one(data, reference, row_count=4).mean()
    loss.backward()
    trainer = trainer_of(
        folder,
        kind,
        data.for_transformers().select(range(4)),
        model,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        accelerator_config={"dispatch_batches": is_dispatched},
        ddp_backend="gloo",
        max_steps=1,
        logging_steps=1,  # or else the loss is this process's share
        optim="sgd",
        learning_rate=1.0,
        max_grad_norm=0,
    )
    assert trainer.args.world_size == 2
    torch.testing.assert_close(trainer.train().training_loss, loss.item(), atol=2e-5, rtol=0)
    for before, after in zip(reference.parameters(), model.parameters(), strict=True):
        gradient = before.grad if before.requires_grad else torch.zeros_like(before)
        torch.testing.assert_close(before - after, gradient, atol=2e-5, rtol=1e-4)
    print("The gradients agree:", kind, has_lora, is_dispatched)


def train_as_rank(folder, rendezvous, rank):
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    torch.distributed.init_process_group(
        "gloo", f"file://{rendezvous}", rank=int(rank), world_size=2
    )
    for kind in ("Trainer", "SFTTrainer"):
        for has_lora, is_dispatched in [(False, False), (True, False), (True, True)]:
            compare_a_step(Path(folder), kind, has_lora, is_dispatched)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    train_as_rank(*sys.argv[1:])
