"""TRL's real trainers on a tiny model, and every template that it ships."""

import json
from functools import partial
from types import SimpleNamespace

import datasets
import pytest
import tokenizers
from support import write
from support.chats import (
    DAY,
    TOOLS,
    assistant,
    call,
    result,
    saved_tokenizer,
    system,
    tiny_smol,
    trl_template,
    trl_templates,
    user,
)
from support.preferences import (
    build_preferences,
    chat_pair,
    curate_preferences,
    load,
    pair,
    pairs,
    rows_of,
)

from textprep import open_dataset
from textprep.chat.preferences import preference_of
from textprep.chat.rule import ChatRule
from textprep.chat.sides import SideEncoder, cut_off_prompt
from textprep.config.sections import TokenizerSettings
from textprep.tokenizers.loading import load_tokenizer

torch = pytest.importorskip("torch")
trl = pytest.importorskip("trl")
transformers = pytest.importorskip("transformers")

ANSWERS = ("chosen", "rejected")
TAKE_ONLY_PARTS = ("idefics2", "idefics3", "llava_next", "smolvlm")  # they lose a string, or fail
SIDES = ("prompt_ids", "chosen_ids", "rejected_ids")
EXAMPLES = [
    {"prompt": record["prompt"], "completion": record["chosen"], "label": number % 2 == 0}
    for number, record in enumerate(pairs(4))
]
CALLING = assistant("", tool_calls=[call({"city": "Bern"})])
WITH_TOOLS = [
    chat_pair("Hi", "Hello", "WRONG"),
    pair([user("Weather?")], [CALLING], [assistant("No idea")], tools=TOOLS),
    pair([user("Weather?"), CALLING, result("Rain")], [assistant("Wet")], [CALLING], tools=TOOLS),
    chat_pair("Think?", "Yes", "No", chat_template_kwargs={"enable_thinking": False}),
]


@pytest.fixture(autouse=True)
def _offline_on_one_day(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    today = SimpleNamespace(now=lambda: DAY)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", today)


def trainer_of(name, dataset, tokenizer, folder, trainer={}, **settings):  # noqa: B006
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_labels=1,
        initializer_range=0.5,
        pad_token_id=tokenizer.pad_token_id,
    )
    kind = "LlamaForSequenceClassification" if name == "Reward" else "LlamaForCausalLM"
    transformers.set_seed(0)
    getattr(transformers, kind)(config).save_pretrained(folder / "model")
    usual = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False}
    usual |= {"gradient_checkpointing": False, "save_strategy": "no", "learning_rate": 0.01}
    arguments = getattr(trl, f"{name}Config")(str(folder / "run"), **usual | settings)
    return getattr(trl, f"{name}Trainer")(
        str(folder / "model"),
        args=arguments,
        train_dataset=dataset,
        processing_class=tokenizer,
        **trainer,
    )


def learns(trainer):
    before = [weights.detach().clone() for weights in trainer.model.parameters()]
    trainer.train()
    return not all(map(torch.equal, before, trainer.model.parameters()))


def in_parts(message):
    return message | {"content": [{"type": "text", "text": message["content"]}]}


def tiny_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(tiny_smol())


def ids_in(trainer, names=SIDES):
    return trainer.train_dataset.select_columns(list(names)).to_list()


@pytest.mark.parametrize(("name", "format"), [("DPO", "parquet"), ("Reward", "jsonl")])
def test_curated_pairs_of_mixed_forms_train(name, format, tmp_path):
    whole = {
        "chosen": "\n\nHuman: Hi\n\nAssistant: Hello",
        "rejected": "\n\nHuman: Hi\n\nAssistant: b",
    }
    records = [whole, {"instruction": "Hi", "chosen": "Yes", "rejected": "so"}, *pairs(2)]
    curate_preferences(records, tmp_path, format=format)
    dataset = load(tmp_path / "curated", split="train")
    assert learns(trainer_of(name, dataset, tiny_tokenizer(), tmp_path))


def test_labelled_examples_train_and_are_cut_as_kto_cuts_them(tmp_path, out):
    curate_preferences(EXAMPLES, tmp_path), build_preferences(EXAMPLES, tmp_path)
    trainer = trainer_of("KTO", load(tmp_path / "curated")["train"], tiny_tokenizer(), tmp_path)
    theirs = ids_in(trainer, ["prompt_ids", "completion_ids", "label"])
    assert sorted(theirs, key=str) == sorted(rows_of(out), key=str) and learns(trainer)


def test_prompts_train_with_their_other_fields(tmp_path):
    curate_preferences([{"question": f"Hi {n}", "answer": n} for n in range(2)], tmp_path)
    seen = []

    def reward(completions, answer, **others):
        seen.extend(answer)
        return [float(number) for number in range(len(completions))]

    dataset, tokenizer = load(tmp_path / "curated")["train"], tiny_tokenizer()
    settings = {"num_generations": 2, "max_completion_length": 3, "per_device_train_batch_size": 4}
    assert learns(
        trainer_of("GRPO", dataset, tokenizer, tmp_path, {"reward_funcs": reward}, **settings)
    )
    assert sorted(seen) == [0, 0, 1, 1]


def test_a_reward_model_takes_the_rows_as_it_would_have_made_them(tmp_path, out):
    records = pairs(4, margin=0.25)
    build_preferences(records, tmp_path)
    ours, theirs = (
        trainer_of("Reward", dataset, saved_tokenizer(out), tmp_path)
        for dataset in (open_dataset(out).for_transformers(), datasets.Dataset.from_list(records))
    )
    assert learns(ours) and learns(theirs)
    assert all(map(torch.equal, ours.model.parameters(), theirs.model.parameters()))


def test_the_dpo_loss_of_the_rows_is_the_trainers(tmp_path, out):
    build_preferences(records := pairs(4), tmp_path)
    dataset = datasets.Dataset.from_list(records)
    trainer = trainer_of("DPO", dataset, saved_tokenizer(out), tmp_path, max_steps=2)
    trainer.train()  # so that the model differs from its reference

    def log_probability(model, prompt, side):
        ids = torch.tensor([*prompt, *side])
        logits = model(ids[None]).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(-1).gather(1, ids[len(prompt) :, None]).sum()

    def reward(row, side):
        models = trainer.model, trainer.ref_model
        now, before = (log_probability(model, row["prompt_ids"], row[side]) for model in models)
        return trainer.beta * (now - before)

    margins = [reward(row, "chosen_ids") - reward(row, "rejected_ids") for row in rows_of(out)]
    loss = -torch.nn.functional.logsigmoid(torch.stack(margins)).mean().item()
    assert abs(loss - 0.693) > 0.01
    assert trainer.evaluate(dataset)["eval_loss"] == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("template", ["qwen3", "llama3_1"])
def test_curated_tools_and_variables_reach_the_template_unchanged(template, tmp_path, out):
    file = write(tmp_path / "template.jinja", trl_template(template).encode())
    build_preferences(WITH_TOOLS, tmp_path, chat_template=file, seq_len=4096)
    curate_preferences(WITH_TOOLS, tmp_path)
    dataset = load(tmp_path / "curated")["train"]
    trainer = trainer_of("DPO", dataset, saved_tokenizer(out), tmp_path, max_length=None)
    assert ids_in(trainer) == rows_of(out)


@pytest.mark.parametrize(
    "records",
    [
        [pair("so lo", "ng again", " word"), pair("Hi", " Yes<|im_end|>", " b")],
        [
            {"chosen": "so long again", "rejected": "so long word"},
            {"chosen": "Yes", "rejected": "b"},
        ],
    ],
)
def test_strings_without_a_template_are_cut_as_dpo_cuts_them(records, tmp_path, out):
    backend = tokenizers.Tokenizer.from_file(str(tiny_smol() / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    write(tmp_path / "base/tokenizer.json", backend.to_str().encode())
    config = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    write(tmp_path / "base/tokenizer_config.json", json.dumps(config).encode())
    assert not build_preferences(records, tmp_path, tokenizer=tmp_path / "base").warnings
    trainer = trainer_of("DPO", datasets.Dataset.from_list(records), saved_tokenizer(out), tmp_path)
    assert ids_in(trainer) == rows_of(out) and rows_of(out)[0]["prompt_ids"][0] == 1


def test_every_template_of_trl_gives_its_ids_and_its_cut():
    records = [
        chat_pair("Hi", "Hello again", " WRONG\n"),
        pair(
            [system("S"), user("Hi"), assistant("Yes"), user("so")], *[[assistant(a)] for a in "bc"]
        ),
        chat_pair("Hi", "Yes", "No", chat_template_kwargs={"enable_thinking": False}),
    ]
    read = [preference_of(record, False, False) for record in records]
    reference, cut_short, refused = tiny_tokenizer(), 0, 0
    tokenizer, tokens = load_tokenizer(str(tiny_smol())), reference.special_tokens_map
    for name, template in trl_templates().items():
        if name.endswith("_training"):
            continue
        rule = ChatRule({"default": template}, tokens, DAY, "assistant", None)
        encoded = SideEncoder(tokenizer, TokenizerSettings(), rule).encode(
            {number: (record, record.identity) for number, record in enumerate(read)}
        )
        for number, record in enumerate(records):
            options = {"chat_template": template, "return_dict": False}
            options |= record.get("chat_template_kwargs", {})
            if problem := encoded.problems.get(number):
                assert number == 1 and "the chat template" in problem.cause, name
                refused += 1
                continue
            if name in TAKE_ONLY_PARTS:
                record = {key: list(map(in_parts, record[key])) for key in ("prompt", *ANSWERS)}
            prompt, apply = record["prompt"], partial(reference.apply_chat_template, **options)
            alone = apply(prompt, add_generation_prompt=True)
            wholes = [apply(prompt + record[side]) for side in ANSWERS]
            cut = min(trl.data_utils.common_prefix_length(alone, whole) for whole in wholes)
            ours = [ids.tolist() for ids in cut_off_prompt(encoded.ids[number])]
            assert ours == [alone[:cut], *(whole[cut:] for whole in wholes)], name
            cut_short += cut < len(alone)
    assert cut_short > 10 > refused  # which have no system role
