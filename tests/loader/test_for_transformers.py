"""The real trainers, on a tiny model with random weights."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
import tokenizers
from support import build, texts, write

from textprep import TextprepError, open_dataset

torch = pytest.importorskip("torch")
trl = pytest.importorskip("trl")
transformers = pytest.importorskip("transformers")

TEXTS = texts(14, words=4)
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"
SETTINGS = {
    "concat": {"pack": "concat", "seq_len": 70},
    "none": {"pack": "none"},
    "long": {"pack": "best-fit", "seq_len": 1100},
    "chat": {"chat": True, "seq_len": 200},
    "chat-pad": {"chat": True, "pack": "pad", "seq_len": 200},
}
TRAINERS = ["Trainer", "Trainer with a tokenizer", "SFTTrainer"]


@pytest.fixture(autouse=True)
def _no_usage_reports(monkeypatch):
    """TRL reports each new trainer to the Hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a tokenizer of few tokens, which keeps the model small."""
    folder = tmp_path_factory.mktemp("trainers")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS, 300, show_progress=False, special_tokens=["<|endoftext|>"])
    write(folder / "tokenizer/tokenizer.json", tokenizer.to_str().encode())
    return folder


@pytest.fixture(scope="module")
def built(folder):
    conversations = [
        [{"role": "user", "content": asked}, {"role": "assistant", "content": answer}]
        for asked, answer in zip(TEXTS[::2], TEXTS[1::2], strict=True)
    ]
    lines = "".join(json.dumps({"messages": turns}) + "\n" for turns in conversations)

    @cache
    def built(name):
        settings, content = SETTINGS[name], texts(50, words=4) if name == "long" else TEXTS
        if "chat" in settings:
            template = write(folder / "template.jinja", TEMPLATE.encode())
            settings, content = settings | {"chat_template": template}, lines.encode()
        source = write(folder / f"{name}.jsonl", content)
        build(source, folder / name, tokenizer=folder / "tokenizer", **settings)
        return open_dataset(folder / name)

    return built


@pytest.fixture(scope="module")
def make_trainer(folder):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer/tokenizer.json"), pad_token="<|endoftext|>"
    )

    def make_trainer(kind, rows, model=None, collator=None, **options):
        options = {
            "output_dir": folder / "run",
            "use_cpu": True,
            "bf16": False,  # so that losses can be compared closely
            "save_strategy": "no",
            "disable_tqdm": True,
        } | options
        is_sft = kind == "SFTTrainer"
        return (trl.SFTTrainer if is_sft else transformers.Trainer)(
            model or tiny_model(),
            args=(trl.SFTConfig if is_sft else transformers.TrainingArguments)(**options),
            data_collator=collator,
            train_dataset=rows,
            eval_dataset=rows,
            processing_class=None if kind == "Trainer" else tokenizer,
        )

    return make_trainer


def tiny_model():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=320,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,  # large weights make the loss depend on what is attended to
    )
    return transformers.LlamaForCausalLM(config)


@torch.no_grad()
def loss_one_by_one(data):
    """The mean over all targets, where the model is shown each piece of a document alone."""
    model, losses = tiny_model(), []
    for number, row in enumerate(data.with_boundaries()):
        mask = row.get("loss_mask", np.ones(len(row["input_ids"]), bool))
        for piece in data.pieces(number):
            ids = torch.tensor(row["input_ids"][piece.start : piece.end])
            logits = model(ids[None]).logits[0, :-1]
            each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
            losses += each[mask[piece.start + 1 : piece.end]].tolist()
    return pytest.approx(np.mean(losses), abs=2e-5)


def losses_of(make_trainer, kind, data, **options):
    """Of one batch with all rows, in evaluation and in training."""
    sizes = {"per_device_train_batch_size": len(data), "per_device_eval_batch_size": len(data)}
    trainer = make_trainer(kind, data.for_transformers(), max_steps=1, **sizes, **options)
    return [trainer.evaluate()["eval_loss"], trainer.train().training_loss]


@pytest.mark.parametrize("name", SETTINGS)
def test_labels_are_the_targets_within_each_document(built, name):
    data = built(name)
    rows = pickle.loads(pickle.dumps(data.for_transformers()))
    for number, (found, row) in enumerate(zip(rows, data.with_boundaries(), strict=True)):
        labels, positions = [-100] * len(row["input_ids"]), []
        for piece in data.pieces(number):
            positions += range(piece.end - piece.start)
            for slot in range(piece.start + 1, piece.end):
                if "loss_mask" not in row or row["loss_mask"][slot]:
                    labels[slot] = row["input_ids"][slot]
        positions += range(len(labels) - len(positions))
        assert {key: values.tolist() for key, values in found.items()} == {
            "input_ids": row["input_ids"].tolist(),
            "position_ids": positions,
            "labels": labels,
        }


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("kind", TRAINERS)
def test_a_batchs_loss_is_that_of_its_documents_one_by_one(built, make_trainer, kind, name, caplog):
    data = built(name)
    assert len(data) > 1
    assert losses_of(make_trainer, kind, data) == [loss_one_by_one(data)] * 2
    is_warned = kind == "SFTTrainer" and name in ("long", "none")
    assert ("max_length=1024 is not applied" in caplog.text) == is_warned


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"remove_unused_columns": False}) for kind in TRAINERS),
        ("Trainer with a tokenizer", {"dataloader_num_workers": 1}),
        ("SFTTrainer", {"dataloader_num_workers": 1, "shuffle_dataset": True}),
        ("SFTTrainer", {"dataset_kwargs": {"skip_prepare_dataset": True}}),
        ("SFTTrainer", {"padding_free": True, "max_length": None}),
    ],
    ids=str,
)
def test_other_options_leave_the_loss_alone(built, make_trainer, kind, options):
    data = built("concat")
    assert losses_of(make_trainer, kind, data, **options) == [loss_one_by_one(data)] * 2


def test_a_plain_loader_feeds_a_model_and_joined_documents_would_be_noticed(built):
    data, model = built("concat"), tiny_model()
    (batch,) = torch.utils.data.DataLoader(data.for_transformers(), len(data), num_workers=1)
    assert model(**batch, use_cache=False).loss.item() == loss_one_by_one(data)
    batch["attention_mask"] = batch["attention_mask"].as_subclass(torch.Tensor)
    with pytest.raises((RuntimeError, TypeError)):  # a placeholder that lost its class
        model(**batch, use_cache=False)
    batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    assert model(**batch, use_cache=False).loss.item() != loss_one_by_one(data)


@pytest.mark.parametrize("kind", ["Trainer", "SFTTrainer"])
def test_a_resumed_run_sees_the_same_batches(built, make_trainer, kind, tmp_path):
    def batches_seen(checkpoint):
        model, seen = tiny_model(), []
        model.model.embed_tokens.register_forward_pre_hook(
            lambda _, inputs: seen.append(inputs[0].tolist())
        )
        options = {"per_device_train_batch_size": 2, "save_strategy": "steps", "save_steps": 4}
        rows = built("none").for_transformers().select(range(6))
        make_trainer(kind, rows, model, output_dir=tmp_path, **options).train(checkpoint)
        return seen

    whole = batches_seen(None)
    assert len(whole) == 9 and whole[:3] != whole[3:6]
    assert batches_seen(str(tmp_path / "checkpoint-4")) == whole[4:]


@pytest.mark.parametrize(
    ("setting", "value", "fix"),
    [
        ("use_cache", True, "use_cache = False"),
        ("_attn_implementation", "flash_attention_2", "per_device_train_batch_size=1"),
        ("layer_types", ["linear_attention"], "linear_attention layers.*pack='pad'"),
    ],
)
def test_a_model_that_would_join_documents_is_refused(built, make_trainer, setting, value, fix):
    trainer = make_trainer("Trainer", built("concat").for_transformers())
    setattr(trainer.model.config, setting, value)
    with pytest.raises(TextprepError, match=f"attend to one another.*{fix}"):
        trainer.train()
    trainer.train_dataset = built("none").for_transformers()
    assert len(trainer.get_train_dataloader()) == 2


def test_what_would_undo_the_rows_is_refused(built, make_trainer):
    rows = built("concat").for_transformers()
    tokenizer = make_trainer("SFTTrainer", rows).processing_class
    relabels = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    bloom = transformers.BloomForCausalLM(transformers.BloomConfig(vocab_size=320, hidden_size=8))

    def adds_a_mask(examples):
        batch = transformers.default_data_collator(examples)
        return batch | {"attention_mask": torch.ones_like(batch["input_ids"])}

    for message, attempt in {
        "keep the rows' labels": lambda: make_trainer("Trainer", rows, None, relabels).train(),
        "adds an attention mask": lambda: make_trainer("Trainer", rows, None, adds_a_mask).train(),
        "gets no position_ids": lambda: make_trainer("Trainer", rows, bloom).train(),
        "takes no position_ids": lambda: make_trainer("SFTTrainer", rows, bloom).train(),
        "leave packing off": lambda: make_trainer("SFTTrainer", rows, packing=True),
        "no map": lambda: rows.map(dict),
        "no filter": lambda: rows.filter(bool),
        "no columns": lambda: rows["input_ids"],
        "Arrow table": lambda: rows.train_test_split(0.5),
    }.items():
        with pytest.raises(TextprepError, match=message):
            attempt()


def test_a_model_card_names_no_dataset_of_the_hub(built, make_trainer, tmp_path):
    trainer = make_trainer("Trainer", built("none").for_transformers(), output_dir=tmp_path)
    trainer.create_model_card()
    assert "datasets:" not in (tmp_path / "README.md").read_text()


def test_select_and_shuffle_choose_rows(built):
    rows = built("none").for_transformers()
    whole = [row["input_ids"].tolist() for row in rows]
    chosen = rows.select([5, 1, 3]).select([2, 0])
    assert [row["input_ids"].tolist() for row in chosen] == [whole[3], whole[5]]
    shuffled = [row["input_ids"].tolist() for row in rows.shuffle(seed=1)]
    assert shuffled != whole and sorted(shuffled) == sorted(whole)


def test_a_pad_id_past_the_vocabulary_never_reaches_the_model(folder, tmp_path, out):
    source = write(tmp_path / "in.jsonl", TEXTS[:1])
    build(source, out, tokenizer=folder / "tokenizer", pack="pad", seq_len=200, pad_id=60000)
    data = open_dataset(out)
    assert data.for_transformers()[0]["input_ids"].max() < data.vocab_size <= data[0][-1]
