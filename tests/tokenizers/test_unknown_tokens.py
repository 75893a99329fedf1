import pytest
import tokenizers
from support import (
    BERT,
    NEOX,
    T5,
    build,
    cli,
    documents,
    reference,
    snapshot,
    tokenizer_named,
    write,
)

import textprep
from textprep.tokenizers.huggingface import HuggingFaceTokenizer

CODE = "int f(int x) { return ~x < 1; } // ☃" + " It gives one for all that is not zero." * 5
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


def test_the_command_shows_them_and_strict_stops_for_them(tmp_path, out, command):
    file = write(tmp_path / "a.jsonl", [CODE])
    with pytest.raises(textprep.TextprepError, match="are the unknown token"):
        build(file, out, tokenizer=T5, strict=True)
    printed = command("build", file, "-o", out, "--tokenizer", T5, "--executor", "inline")
    assert f"Unknown    {reference(T5)(CODE).count(2)} tokens, " in printed


def test_a_few_do_not_warn_unless_they_fill_one_source(tmp_path, out):
    files = [write(tmp_path / "prose.jsonl", [PROSE] * 20), write(tmp_path / "code.jsonl", [CODE])]
    summary = build(files, out, tokenizer=T5)
    assert summary.unknown_tokens and not summary.warnings
    sources = [{"name": file.stem, "inputs": file, "epochs": 1} for file in files]
    [warning] = build(None, out, sources=sources, tokenizer=T5, shuffle=True).warnings
    assert "ids of code are" in warning and "prose" not in warning


@pytest.mark.parametrize(("name", "token"), [(T5, "<unk>"), (BERT, "[UNK]")])
def test_a_tokenizer_for_another_script_is_refused_until_that_is_accepted(
    name, token, tmp_path, out
):
    file = write(tmp_path / "a.jsonl", ["ሰላም ለዓለም። እንዴት ነህ?"])
    for _ in ("tokenized", "from the cache"):
        with pytest.raises(textprep.TextprepError, match="would be lost") as caught:
            build(file, out, tokenizer=name, eos=False)
        assert repr(token) in str(caught.value) and not (out / "manifest.json").exists()
    with pytest.raises(textprep.TextprepError, match=r"unknown token is '.*', and not '\?'"):
        build(file, out, tokenizer=name, eos=False, unknown_token="?")
    assert build(
        file, out, tokenizer=name, eos=False, unknown_token=token, strict=True
    ).unknown_tokens
    with pytest.raises(textprep.TextprepError, match="never gives an unknown token"):
        build(file, out, unknown_token=token)


@pytest.mark.parametrize(("given_to", "on_error"), [("train-words", "fail"), ("build", "skip")])
def test_a_word_tokenizer_takes_new_text_once_it_has_an_unknown_token(
    given_to, on_error, tmp_path, out
):
    old, new = write(tmp_path / "a.jsonl", ["to be"]), write(tmp_path / "b.jsonl", ["to see"])
    words, unknown = tmp_path / "words", {"unknown_token": "<unk>"}
    settings = {"tokenizer": words, "eos": False, "pack": "none"}
    textprep.train_words(old, words, executor="inline")
    result = cli("build", new, "-o", out, "--tokenizer", words, "--no-eos", "--pack", "none",
                 "--on-error", on_error, "--executor", "inline")  # fmt: skip
    assert result.returncode and "--unknown-token" in result.stderr
    if given_to == "train-words":
        assert textprep.train_words(old, words, executor="inline", **unknown).vocab_size == 5
    summary = build(new, out, **settings, **unknown if given_to == "build" else {})
    assert documents(out) == [[0, 3, 1, 4, 0]] and summary.unknown_tokens == 1

    textprep.WordTokenizer.load(out / "tokenizer").save(tmp_path / "copy")
    copy = textprep.WordTokenizer.load(tmp_path / "copy")
    assert copy.encode("to see") == [0, 3, 1, 4, 0] and copy.decode([3, 1, 4]) == "to <unk>"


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
