"""Trains a tiny model with Ray Train on two workers: python examples/train_on_ray.py OUT RESULTS"""

import argparse
import json
from pathlib import Path
from typing import Any

import ray.train
import torch
from ray.train.torch import TorchTrainer, prepare_model
from torch import nn

import textprep

WIDTH = 16


def train_loop(config: dict[str, Any]) -> None:
    """Each worker runs this on its own share of the rows. The model predicts from one token."""
    torch.manual_seed(0)
    vocab_size = config["vocab_size"]
    model = prepare_model(
        nn.Sequential(nn.Embedding(vocab_size, WIDTH), nn.Linear(WIDTH, vocab_size))
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    rows, losses = ray.train.get_dataset_shard("train"), []
    for batch in rows.iter_torch_batches(batch_size=config["batch_size"], drop_last=True):
        ids = batch["input_ids"]  # batch_size × seq_len
        targets = ids[:, 1:]
        if "loss_mask" in batch:  # chat data says which tokens to train on
            targets = targets.masked_fill(~batch["loss_mask"][:, 1:], -100)
        loss = nn.functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    # The first worker writes down what each of them has done.
    workers: list[object] = [None] * torch.distributed.get_world_size()
    progress = {"steps": len(losses), "first_loss": losses[0], "last_loss": losses[-1]}
    torch.distributed.all_gather_object(workers, progress)
    if ray.train.get_context().get_world_rank() == 0:
        Path(config["report"]).write_text(json.dumps(workers))


def train(path: str, results: str, batch_size: int = 4) -> None:
    dataset = textprep.open_dataset(path)
    if dataset.layout.seq_len is None:
        raise SystemExit(f"{path} has no rows of one length. Build it with --pack concat.")
    folder = Path(results).absolute()  # every node must see it
    trainer = TorchTrainer(
        train_loop,
        train_loop_config={
            # The pad id may lie past the vocabulary.
            "vocab_size": max(dataset.vocab_size, (dataset.layout.pad_id or 0) + 1),
            "batch_size": batch_size,
            "report": folder / "workers.json",
        },
        datasets={"train": dataset.to_ray()},
        # Reading needs a free CPU too. So on a two-core laptop each worker takes half of one.
        scaling_config=ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
        run_config=ray.train.RunConfig(storage_path=str(folder)),
    )
    trainer.fit()
    print((folder / "workers.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", metavar="OUT")
    parser.add_argument("results", metavar="RESULTS", help="a folder for Ray Train's own files")
    parser.add_argument("--batch-size", type=int, default=4)
    train(**vars(parser.parse_args()))
