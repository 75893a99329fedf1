"""`span_corruption`, held to a plain reading of its inputs and labels."""

import pickle
from collections import Counter
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import T5, build, texts, tokenizer_named, write
from support.chats import tiny_smol

import textprep
from textprep import TextprepError, open_dataset
from textprep.loader.span_corruption import _corrupt

SENTINELS = [f"<extra_id_{number}>" for number in range(8)]


def restore(inputs, labels, sentinels, end_id):
    """The row, and the lengths of its stretches: kept, noise, kept and so on."""
    assert inputs[-1] == labels[-1] == end_id
    kept, noise = (
        [list(run) for _, run in groupby(ids[:-1], key=sentinels.__contains__)]
        for ids in (inputs, labels)
    )
    assert kept[1::2] == noise[::2] == [[id_] for id_ in sentinels[: len(noise) // 2]]
    stretches = [part for pair in zip(kept[::2], noise[1::2], strict=True) for part in pair]
    return [id_ for stretch in stretches for id_ in stretch], list(map(len, stretches))


def unpadded(sample):
    labels = sample["labels"]
    return sample["input_ids"][sample["attention_mask"] == 1].tolist(), labels[
        labels != -100
    ].tolist()


def corrupt(tokens, noise, spans, row):
    ids, inputs = np.arange(tokens), tokens - noise + spans + 1
    out, sentinels = np.empty(2 * inputs + noise + spans + 1, np.int64), np.arange(1000, 1100)
    _corrupt(ids, ids, sentinels, out, 0, 0, row, noise, spans, inputs, -1, -2)
    return restore(out[:inputs].tolist(), out[2 * inputs :].tolist(), sentinels.tolist(), -1)


@given(st.integers(1, 20), st.integers(0, 30), st.integers(0, 30), st.integers(0, 2**40))
def test_the_spans_back_in_their_places_give_the_row(spans, more_noise, more_kept, row):
    tokens = 2 * spans + more_noise + more_kept
    ids, lengths = corrupt(tokens, spans + more_noise, spans, row)
    assert ids == list(range(tokens)) and sum(lengths[1::2]) == spans + more_noise


def test_all_arrangements_are_equally_likely():
    counts = Counter(tuple(corrupt(9, 4, 3, row)[1]) for row in range(9000))
    assert len(counts) == 6 * 3 and all(420 < count < 580 for count in counts.values())


def test_t5s_lengths(tmp_path, out):
    tokenizer, corpus = (
        tokenizer_named(T5),
        write(tmp_path / "a.jsonl", ["the river mill " * 500] * 2),
    )
    build(corpus, out, tokenizer=T5, seq_len=568)
    rows, sentinels = open_dataset(out), [tokenizer.token_id(f"<extra_id_{n}>") for n in range(100)]
    samples = list(rows.span_corruption(seed=1))
    assert {tuple(map(len, sample.values())) for sample in samples} == {(512, 512, 114)}
    assert samples[0]["attention_mask"].all() and not samples[-1]["attention_mask"].all()
    for row, sample in zip(rows.with_boundaries(), samples, strict=True):
        tokens = row["input_ids"][row["document_ids"] >= 0].tolist()
        assert restore(*unpadded(sample), sentinels, 1)[0] == tokens
    with pytest.raises(TextprepError, match="has 170 spans, and the tokenizer only 100 sentinels"):
        rows.span_corruption(density=0.3, mean_span=1)


def test_a_text_that_spells_a_sentinel_gives_no_second_one(tmp_path, out):
    build(write(tmp_path / "a.jsonl", ["the <extra_id_0> river " * 9]), out, tokenizer=T5)
    [sample] = open_dataset(out).span_corruption()
    first = tokenizer_named(T5).token_id("<extra_id_0>")
    assert [ids.count(first) for ids in unpadded(sample)] == [1, 1]


def test_the_sentinel_tokenizer_and_rows_of_any_length(tmp_path, out):
    textprep.SentinelTokenizer.write_default_dictionary(tmp_path / "dict.txt")
    ranks = write(tmp_path / "ranks", tokenizer_named("cl100k_base").files["tokenizer.tiktoken"])
    tokenizer = textprep.SentinelTokenizer(str(tmp_path / "dict.txt"), 100, ranks_path=str(ranks))
    tokenizer.save_pretrained(tmp_path / "ast")
    corpus = write(tmp_path / "a.jsonl", ["a", *texts(5)])
    build(corpus, out, tokenizer=tmp_path / "ast", pack="none", eos=False)
    sentinels = tokenizer.convert_tokens_to_ids([f"<sen{n:03}>" for n in range(100)])
    (first, *rows), (of_first, *samples) = open_dataset(out), open_dataset(out).span_corruption()
    assert unpadded(of_first) == ([first[0], 2], [2])
    for row, sample in zip(rows, samples, strict=True):
        assert restore(*unpadded(sample), sentinels, 2)[0] == row.tolist()


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    corpus, settings = (
        write(folder / "a.jsonl", texts(8, words=12)),
        {"pack": "best-fit", "seq_len": 64},
    )
    build(corpus, folder / "out", tokenizer=tiny_smol(), add_token=SENTINELS, **settings)
    return open_dataset(folder / "out")


def inputs_of(samples):
    return [tuple(sample["input_ids"].tolist()) for sample in samples]


def test_each_epoch_and_seed_is_fresh_and_a_sampler_resumes(rows):
    view, by_epoch = rows.span_corruption(seed=1), []
    for epoch in (0, 1):
        view.set_epoch(epoch)
        by_epoch.append(inputs_of(pickle.loads(pickle.dumps(view))))
    other_seed = inputs_of(rows.span_corruption(seed=2))
    assert len({*by_epoch[0], *by_epoch[1], *other_seed}) > 2.7 * len(rows)

    whole = inputs_of(view.sampler(epochs=2).samples())
    assert [sorted(whole[: len(rows)]), sorted(whole[len(rows) :])] == list(map(sorted, by_epoch))
    sampler, resumed = view.sampler(epochs=2), rows.span_corruption(seed=1).sampler(epochs=2)
    sampler.advance(len(rows) + 2)
    resumed.load_state_dict(sampler.state_dict())
    assert inputs_of(resumed.samples()) == whole[len(rows) + 2 :]


def test_a_loaders_lasting_workers_follow_the_epoch(rows):
    torch = pytest.importorskip("torch")
    view = rows.span_corruption()
    loader = torch.utils.data.DataLoader(view, None, num_workers=1, persistent_workers=True)
    for epoch in (0, 1):
        view.set_epoch(epoch)
        assert inputs_of(loader) == inputs_of(view)
    by_sampler = torch.utils.data.DataLoader(
        view, None, sampler=view.sampler(epochs=2), num_workers=1
    )
    assert inputs_of(by_sampler) == inputs_of(view.sampler(epochs=2).samples())


def test_a_tiny_t5_learns_and_a_resumed_trainer_sees_the_same(rows, tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")

    def train(checkpoint=None):
        transformers.set_seed(0)
        sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(
            vocab_size=rows.vocab_size, decoder_start_token_id=0, **sizes
        )
        model, view, seen = (
            transformers.T5ForConditionalGeneration(config),
            rows.span_corruption(),
            [],
        )
        model.encoder.embed_tokens.register_forward_pre_hook(
            lambda _, ids: seen.append(ids[0].tolist())
        )
        settings = {"num_train_epochs": 4, "per_device_train_batch_size": 4, "learning_rate": 0.03}
        settings |= {"save_steps": len(rows) // 4 + 2, "logging_steps": 1, "use_cpu": True}
        arguments = transformers.TrainingArguments(tmp_path, **settings)
        trainer = transformers.Trainer(model, arguments, train_dataset=view)
        trainer.train(checkpoint)
        return seen, [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    seen, losses = train()
    assert losses[-1] < losses[0] - 1
    assert len({tuple(row) for batch in seen for row in batch if len(row) > 40}) > 3.5 * len(rows)
    resumed, _ = train(str(tmp_path / f"checkpoint-{len(rows) // 4 + 2}"))
    assert 0 < len(resumed) < len(seen) and resumed == seen[-len(resumed) :]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_one_of_several_processes_follows_the_epoch(workers, rows):
    loaders, torch = pytest.importorskip("accelerate.data_loader"), pytest.importorskip("torch")
    view, twin = rows.span_corruption(), rows.span_corruption()
    loader = torch.utils.data.DataLoader(view, shuffle=True, **workers)
    loader = loaders.prepare_data_loader(loader, None, 2, 1, use_seedable_sampler=True)
    for epoch in (0, 1):
        twin.set_epoch(epoch)
        found = {tuple(batch["input_ids"][0].tolist()) for batch in loader}
        assert found < set(inputs_of(twin))


def test_a_tokenizer_without_sentinels_is_refused(tmp_path, out):
    build(write(tmp_path / "a.jsonl", texts(1)), out, tokenizer=tiny_smol())
    with pytest.raises(TextprepError, match="lacks sentinels"):
        open_dataset(out).span_corruption()
