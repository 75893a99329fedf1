"""Trains a tiny transformer on packed rows: python examples/train_tiny.py OUT --steps 100"""

import argparse
from itertools import islice

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

import textprep

WIDTH, HEADS = 32, 2


class TinyModel(nn.Module):
    def __init__(self, vocab_size: int, seq_len: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, WIDTH)
        self.positions = nn.Embedding(seq_len, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocab_size)

    def forward(
        self,
        input_ids: Tensor,
        position_ids: Tensor,
        document_ids: Tensor,
        loss_mask: Tensor | None = None,
    ) -> Tensor:
        """The mean loss. No token sees or predicts another document, or padding."""
        is_token = document_ids >= 0
        same_document = document_ids[:, :, None] == document_ids[:, None, :]
        hidden_from = ~same_document.tril().repeat_interleave(HEADS, dim=0)
        # The pad id may lie past the vocabulary.
        states = self.tokens(input_ids * is_token) + self.positions(position_ids)
        states = self.layer(states, src_mask=hidden_from)
        scored = is_token[:, 1:] & (document_ids[:, 1:] == document_ids[:, :-1])
        if loss_mask is not None:  # chat data says which tokens to train on
            scored &= loss_mask[:, 1:]
        logits, targets = self.head(states[:, :-1][scored]), input_ids[:, 1:][scored]
        return nn.functional.cross_entropy(logits, targets, reduction="sum") / max(len(targets), 1)


def train(path: str, steps: int, batch_size: int = 4, workers: int = 0) -> list[float]:
    dataset = textprep.open_dataset(path)
    if dataset.layout.seq_len is None:
        raise SystemExit(f"{path} has no rows of one length. Build it with --pack concat.")
    rows = dataset.with_boundaries()
    sampler = rows.sampler(seed=0, epochs=None)
    torch.manual_seed(0)
    model = TinyModel(dataset.vocab_size, dataset.layout.seq_len)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for batch in islice(DataLoader(rows, batch_size, sampler=sampler, num_workers=workers), steps):
        loss = model(**batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        sampler.advance(len(batch["input_ids"]))
        losses.append(loss.item())
        print(f"rows {sampler.state_dict()['position']:>8,}  loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", metavar="OUT")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0)
    train(**vars(parser.parse_args()))
