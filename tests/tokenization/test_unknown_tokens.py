import pytest
import tokenizers
from support import BERT, NEOX, T5, build, cli, reference, snapshot, tokenizer_named, write

import textprep
from textprep.tokenization.huggingface import HuggingFaceTokenizer

CODE = "int f(int x) { return ~x < 1; } // ☃"
PROSE = "The mill stood by the river. " * 100


@pytest.mark.parametrize(("name", "unknown"), [(T5, 2), (BERT, 100)])
def test_they_are_counted_also_when_all_is_reused(name, unknown, tmp_path, out):
    file, count = write(tmp_path / "a.jsonl", [CODE] * 3), 3 * reference(name)(CODE).count(unknown)
    first, before = build(file, out, tokenizer=name, eos=False), snapshot(out)
    again = build(file, out, tokenizer=name, eos=False)
    assert first.unknown_tokens == again.unknown_tokens == count > 0 == again.units_tokenized
    share = count / (3 * len(reference(name)(CODE)))
    assert first.warnings == again.warnings and f"{share:.2%} of the ids" in first.warnings[0]
    assert snapshot(out) == before and b"unknown" not in before["manifest.json"]


def test_the_command_shows_them_and_strict_stops_for_them(tmp_path, out):
    file = write(tmp_path / "a.jsonl", [CODE])
    with pytest.raises(textprep.TextprepError, match="are the unknown token"):
        build(file, out, tokenizer=T5, strict=True)
    result = cli("build", file, "-o", out, "--tokenizer", T5, "--executor", "inline")
    assert f"Unknown    {reference(T5)(CODE).count(2)} tokens, " in result.stdout


def test_a_few_do_not_warn_unless_they_fill_one_source(tmp_path, out):
    files = [write(tmp_path / "prose.jsonl", [PROSE] * 20), write(tmp_path / "code.jsonl", [CODE])]
    summary = build(files, out, tokenizer=T5)
    assert summary.unknown_tokens and not summary.warnings
    sources = [{"name": file.stem, "inputs": file, "epochs": 1} for file in files]
    [warning] = build(None, out, sources=sources, tokenizer=T5, shuffle=True).warnings
    assert "ids of code are" in warning and "prose" not in warning


def test_evaluation_samples_count_them(tmp_path, out):
    tokens = {"tokenizer": T5, "mask_token": "<extra_id_0>", "sop_token": "<extra_id_1>"}
    file = write(tmp_path / "a.jsonl", [CODE])
    summary = textprep.eval_samples("language-model", file, out, **tokens, executor="inline")
    assert summary.unknown_tokens == reference(T5)(CODE).count(2) and summary.warnings


def test_an_end_token_that_is_also_called_unknown_is_not_counted(tmp_path, out):
    file = write(tmp_path / "a.jsonl", ["a<|endoftext|>b"])
    summary = build(file, out, special_tokens="parse")
    assert (summary.unknown_tokens, summary.warnings) == (0, [])
    backend = tokenizers.Tokenizer.from_buffer(tokenizer_named("gpt2").files["tokenizer.json"])
    backend.model.unk_token = "<|endoftext|>"
    cannot_give_one = [HuggingFaceTokenizer.of(backend, {}), tokenizer_named(NEOX)]
    assert [tokenizer.unknown_id for tokenizer in cannot_give_one] == [None, None]
