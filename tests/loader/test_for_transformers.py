"""The real trainers, on a tiny model with random weights."""

import json
import pickle
import re
import subprocess
import sys
from functools import cache, partial
from itertools import product
from pathlib import Path

import datasets
import pytest
import tokenizers
from support import build, texts, write

from textprep import TextprepError, collator_for, open_dataset
from textprep.loader.for_transformers import KNOWN_MODELS

torch = pytest.importorskip("torch")
trl = pytest.importorskip("trl")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

from support.trainers import (  # noqa: E402
    TRAINERS,
    losses_one_by_one,
    small_model,
    tokenizer_of,
    trainer_of,
)

TEXTS = texts(14, words=4)
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"
SETTINGS = {
    "concat": {"pack": "concat", "seq_len": 70},
    "none": {"pack": "none"},
    "long": {"pack": "best-fit", "seq_len": 1100},
    "chat": {"chat": True, "seq_len": 130},
    "chat-pad": {"chat": True, "pack": "pad", "seq_len": 200},
}
LINE_TO_WRITE = re.escape("trainer.data_collator = textprep.collator_for(trainer)")
DISPATCH = {"accelerator_config": {"dispatch_batches": True}}


@pytest.fixture(autouse=True)
def _no_usage_reports(monkeypatch):
    """TRL reports each new trainer to the Hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a tokenizer of few tokens, which keeps the model small."""
    folder = tmp_path_factory.mktemp("trainers")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special_tokens = ["<|endoftext|>", "<pad>"]
    tokenizer.train_from_iterator(TEXTS, 300, show_progress=False, special_tokens=special_tokens)
    write(folder / "tokenizer/tokenizer.json", tokenizer.to_str().encode())
    write(folder / "tokenizer/tokenizer_config.json", b'{"eos_token": "<|endoftext|>"}')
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
    return partial(trainer_of, folder)


@torch.no_grad()
def loss_one_by_one(data, model=None):
    return pytest.approx(losses_one_by_one(data, model or small_model()).mean().item(), abs=2e-5)


def losses_of(make_trainer, kind, data, model=None, **options):
    """Of one batch with all rows, in evaluation and in training."""
    sizes = {"per_device_train_batch_size": len(data), "per_device_eval_batch_size": len(data)}
    trainer = make_trainer(kind, data.for_transformers(), model, max_steps=1, **sizes, **options)
    return [trainer.evaluate()["eval_loss"], trainer.train().training_loss]


def ids_of(rows, make_trainer):
    collator = make_trainer("Trainer", rows).data_collator
    return [collator([row])["input_ids"][0].tolist() for row in rows]


@pytest.mark.parametrize("name", SETTINGS)
def test_labels_are_the_targets_within_each_document(built, make_trainer, name):
    data = built(name)
    rows = data.for_transformers()
    rows, collator = pickle.loads(pickle.dumps((rows, make_trainer("Trainer", rows).data_collator)))
    for number, (found, row) in enumerate(zip(rows, data.with_boundaries(), strict=True)):
        labels, positions = [-100] * len(row["input_ids"]), []
        for piece in data.pieces(number):
            positions += range(piece.end - piece.start)
            for slot in range(piece.start + 1, piece.end):
                if "loss_mask" not in row or row["loss_mask"][slot]:
                    labels[slot] = row["input_ids"][slot]
        batch, count = collator([found]), len(positions)
        padding = range(len(labels) - count)
        assert batch["input_ids"][0, :count].tolist() == row["input_ids"][:count].tolist()
        assert batch["labels"].tolist() == [labels]
        if name in ("none", "chat-pad"):
            assert batch["attention_mask"].tolist() == [[1] * count + [0] * len(padding)]
        else:
            assert batch["position_ids"].tolist() == [[*positions, *padding]]


def test_flash_attention_gets_the_boundaries_that_trl_would_give(built, make_trainer):
    data = built("chat")
    rows = data.for_transformers()
    batch = make_trainer("Trainer", rows).data_collator(list(rows))
    examples = []
    for number, ids in enumerate(data):
        lengths = [piece.end - piece.start for piece in data.pieces(number)]
        examples.append({"input_ids": ids[: sum(lengths)], "seq_lengths": lengths})
    theirs = trl.trainer.sft_trainer.DataCollatorForLanguageModeling(0, pad_to_multiple_of=130)
    expected = theirs(examples)
    for side in "qk":
        edges = batch[f"cu_seq_lens_{side}"]
        assert edges.dtype == torch.int32
        assert edges.tolist() == expected[f"cu_seq_lens_{side}"].unique().tolist()
        assert batch[f"max_length_{side}"] == expected[f"max_length_{side}"]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *product(["Trainer", "SFTTrainer"], SETTINGS),
        # A tokenizer only changes the padding.
        *product(["Trainer with a tokenizer"], ["chat", "none"]),
    ],
)
def test_a_batchs_loss_is_that_of_its_documents_one_by_one(built, make_trainer, kind, name):
    data = built(name)
    assert len(data) > 1
    assert losses_of(make_trainer, kind, data) == [loss_one_by_one(data)] * 2


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"remove_unused_columns": False}) for kind in TRAINERS),
        *((kind, DISPATCH) for kind in TRAINERS),
        ("Trainer", {"use_cache": True}),
        ("Trainer", {"use_cache": True, **DISPATCH}),
        ("Trainer", {"gradient_checkpointing": True}),
        ("Trainer", {"train_sampling_strategy": "group_by_length"}),
        ("SFTTrainer", {"dataloader_num_workers": 1}),
        ("SFTTrainer", {"padding_free": True, "max_length": None}),
        ("SFTTrainer", {"packing": True, "max_length": 20}),
    ],
    ids=str,
)
def test_other_options_leave_the_loss_alone(built, make_trainer, kind, options):
    data = built("concat")
    assert losses_of(make_trainer, kind, data, **options) == [loss_one_by_one(data)] * 2


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_sliding_window_stays_within_its_document(built, make_trainer, attention):
    data = built("chat")
    model = small_model("MistralForCausalLM", sliding_window=5, attn_implementation=attention)
    expected = loss_one_by_one(data, model)
    assert losses_of(make_trainer, "Trainer", data, model) == [expected] * 2


def attends_as_flash_does(module, query, key, value, attention_mask, cu_seq_lens_q, **kwargs):
    """It knows the documents only by the boundaries that reach it."""
    rows, _, length, _ = query.shape
    slots = torch.arange(rows * length).view(rows, 1, length)
    documents = torch.bucketize(slots, cu_seq_lens_q, right=True)
    mask = (documents[..., None] == documents[..., None, :]).tril()
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)
    return attended.transpose(1, 2).contiguous(), None


@pytest.mark.parametrize("name", KNOWN_MODELS)
def test_a_model_that_is_trusted_without_a_trial_keeps_documents_apart(built, make_trainer, name):
    data, model = built("chat"), small_model(name)
    trainer = make_trainer("Trainer", data.for_transformers(), model)
    batch = trainer.data_collator(list(trainer.train_dataset))
    with torch.no_grad():
        assert model(**batch).loss.item() == loss_one_by_one(data, model)
    transformers.AttentionInterface.register("by_boundaries", attends_as_flash_does)
    model = small_model(name, attn_implementation="by_boundaries")
    make_trainer("Trainer", data.for_transformers(), model)  # its trial would refuse a leak


@pytest.mark.parametrize("name", ["chat", "chat-pad"])
@pytest.mark.parametrize("kind", ["Trainer with a tokenizer", "SFTTrainer"])
def test_padding_is_not_counted_as_tokens_seen(built, make_trainer, kind, name):
    data = built(name)
    options = {"include_num_input_tokens_seen": "non_padding", "num_train_epochs": 1}
    trainer = make_trainer(kind, data.for_transformers(), **options)
    trainer.train()
    assert trainer.state.num_input_tokens_seen == sum(len(each.ids) for each in data.documents)


def test_two_processes_get_the_gradients_of_the_unpacked_conversations(built, folder, tmp_path):
    """With LoRA and accumulation. The script makes the comparisons."""
    built("chat")
    command = [sys.executable, "-m", "support.trainers", folder, tmp_path / "rendezvous"]
    tests = Path(__file__).parents[1]
    ranks = [
        subprocess.Popen([*command, rank], cwd=tests, stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        for rank in ranks:
            assert rank.communicate(timeout=300)[0].count("The gradients agree") == 6
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("kind", ["Trainer", "SFTTrainer"])
def test_a_resumed_run_sees_the_same_batches(built, make_trainer, kind, tmp_path):
    def batches_seen(checkpoint):
        model, seen = small_model(), []
        model.model.embed_tokens.register_forward_pre_hook(
            lambda _, inputs: seen.append(inputs[0].tolist())
        )
        options = {"per_device_train_batch_size": 2, "save_strategy": "steps", "save_steps": 4}
        rows = built("none").for_transformers().select(range(6))
        trainer = make_trainer(kind, rows, model, output_dir=tmp_path, **options)
        trainer.train(checkpoint)
        return seen

    whole = batches_seen(None)
    assert len(whole) == 9 and whole[:3] != whole[3:6]
    assert batches_seen(str(tmp_path / "checkpoint-4")) == whole[4:]


@pytest.mark.parametrize("name", ["chat", "chat-pad"])
@pytest.mark.parametrize("kind", TRAINERS)
def test_a_trainer_without_our_collator_fails_with_the_line_to_write(
    built, make_trainer, kind, name
):
    trainer = make_trainer(kind, built(name).for_transformers(), has_our_collator=False)
    for run in (trainer.train, trainer.evaluate):
        with pytest.raises((TextprepError, ValueError), match=LINE_TO_WRITE):
            run()


def test_every_other_collator_fails_with_the_line_to_write(built, folder):
    tokenizer, rows = tokenizer_of(folder), built("chat").for_transformers()
    for collator in [
        transformers.DataCollatorWithFlattening(),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        transformers.DefaultDataCollator(return_tensors="np"),
        trl.trainer.sft_trainer.DataCollatorForLanguageModeling(0, padding_free=True),
        torch.utils.data.default_collate,
        lambda examples: torch.tensor([example["input_ids"][:8] for example in examples]),
    ]:
        with pytest.raises((TextprepError, ValueError), match=LINE_TO_WRITE):
            collator([rows[0], rows[1]])


def test_trl_names_the_setting_that_leaves_the_rows_alone(built, make_trainer):
    with pytest.raises(ValueError, match="skip_prepare_dataset"):
        make_trainer("SFTTrainer", built("chat").for_transformers(), dataset_kwargs=None)


def attends_to_all_before(module, query, key, value, attention_mask, **kwargs):
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    return attended.transpose(1, 2), None


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("BloomForCausalLM", {}, "takes no position_ids"),
        ("MambaForCausalLM", {}, "takes no position_ids"),
        ("Lfm2ForCausalLM", {"layer_types": ["conv", "full_attention"]}, "has conv layers"),
        ("OpenAIGPTLMHeadModel", {}, "in a trial"),
        ("LlamaForCausalLM", {"attn_implementation": "all_before"}, "in a trial"),
    ],
)
def test_a_model_that_joins_documents_is_refused_and_the_advice_works(
    built, make_trainer, name, settings, cause
):
    transformers.AttentionInterface.register("all_before", attends_to_all_before)
    model = small_model(name, **settings)
    with pytest.raises(TextprepError, match=f"attend to one another.*{cause}.*pack='pad'"):
        make_trainer("Trainer", built("chat").for_transformers(), model)
    data = built("chat-pad")
    trainer = make_trainer("Trainer", data.for_transformers(), model)
    assert trainer.evaluate()["eval_loss"] == loss_one_by_one(data, model)
    with pytest.raises(TextprepError, match="These rows are packed"):
        trainer.evaluate(built("chat").for_transformers())


@pytest.mark.parametrize("method", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_virtual_tokens_are_refused_with_packed_rows(built, make_trainer, method):
    """`SFTTrainer` adds them to the model that it is given."""
    adapter = getattr(peft, method)(task_type="CAUSAL_LM", num_virtual_tokens=3)
    with pytest.raises(TextprepError, match=r"virtual tokens.*pack='pad'"):
        make_trainer("SFTTrainer", built("chat").for_transformers(), peft_config=adapter)
    model = peft.get_peft_model(small_model(), adapter)
    with pytest.raises(TextprepError, match=r"virtual tokens.*pack='pad'"):
        make_trainer("Trainer", built("chat").for_transformers(), model)
    data = built("chat-pad")
    expected = loss_one_by_one(data, model)
    assert losses_of(make_trainer, "Trainer", data, model) == [expected] * 2


@pytest.mark.parametrize("name", ["chat", "chat-pad"])
@pytest.mark.parametrize("model", ["T5ForConditionalGeneration", "BertForMaskedLM"])
def test_a_model_with_an_encoder_is_refused(built, make_trainer, model, name):
    with pytest.raises(TextprepError, match="copy its input") as refusal:
        make_trainer("Trainer", built(name).for_transformers(), small_model(model))
    assert "pack=" not in str(refusal.value)


def test_a_sharded_model_must_be_a_known_one(built, make_trainer):
    def collator(name, **options):
        trainer = make_trainer("Trainer", rows, small_model(name), **options)
        trainer.is_fsdp_enabled = True
        trainer.model.to("meta")
        return collator_for(trainer)

    rows = built("chat").for_transformers()
    assert "position_ids" in collator("LlamaForCausalLM")([rows[0]])
    with pytest.raises(TextprepError, match="cannot be tried"):
        collator("HeliumForCausalLM")
    with pytest.raises(TextprepError, match="batch sizes of 1"):
        collator("LlamaForCausalLM", **DISPATCH)


def test_a_cache_that_is_turned_on_late_does_not_join_documents(built, make_trainer):
    data = built("chat")
    trainer = make_trainer("Trainer", data.for_transformers())
    trainer.model.config.use_cache = True
    assert trainer.evaluate()["eval_loss"] == loss_one_by_one(data)
    trainer = make_trainer("Trainer", data.for_transformers(), **DISPATCH)
    trainer.model.config.use_cache = True
    with pytest.raises(TextprepError, match="use_cache = False"):
        trainer.evaluate()


def test_a_compiled_model_is_known_by_what_it_wraps(built, make_trainer):
    rows = built("chat").for_transformers()
    trainer = make_trainer("Trainer", rows, torch.compile(small_model()))
    assert "position_ids" in trainer.data_collator([rows[0]])


def test_the_trial_leaves_the_model_as_it_was(built, make_trainer):
    model = small_model().train()
    model.lm_head.eval()
    make_trainer("Trainer", built("chat").for_transformers(), model)
    assert [module for module in model.modules() if not module.training] == [model.lm_head]
    assert all(weight.grad is None for weight in model.parameters())


def test_the_collator_takes_only_a_trainer_and_our_rows(built, make_trainer):
    with pytest.raises(TextprepError, match=LINE_TO_WRITE):
        collator_for(small_model())
    rows, others = built("chat").for_transformers(), built("concat").for_transformers()
    trainer = make_trainer("Trainer", rows)
    for changed in (rows.with_format("torch"), datasets.concatenate_datasets([rows, others])):
        with pytest.raises(TextprepError, match="takes only the rows of for_transformers"):
            trainer.evaluate(changed)


def test_a_model_card_names_no_dataset_of_the_hub(built, make_trainer, tmp_path):
    trainer = make_trainer("Trainer", built("none").for_transformers(), output_dir=tmp_path)
    trainer.create_model_card()
    assert "datasets:" not in (tmp_path / "README.md").read_text()


def test_select_shuffle_and_split_choose_rows(built, make_trainer):
    rows = built("none").for_transformers()
    whole = ids_of(rows, make_trainer)
    assert ids_of(rows.select([5, 1, 3]).select([2, 0]), make_trainer) == [whole[3], whole[5]]
    shuffled = ids_of(rows.shuffle(seed=1), make_trainer)
    assert shuffled != whole and sorted(shuffled) == sorted(whole)
    assert ids_of(rows.train_test_split(3, shuffle=False)["test"], make_trainer) == whole[-3:]


def test_a_pad_id_past_the_vocabulary_never_reaches_the_model(folder, make_trainer, tmp_path, out):
    source = write(tmp_path / "in.jsonl", TEXTS[:1])
    build(source, out, tokenizer=folder / "tokenizer", pack="pad", seq_len=200, pad_id=60000)
    data = open_dataset(out)
    assert max(*ids_of(data.for_transformers(), make_trainer)) < data.vocab_size <= data[0][-1]
