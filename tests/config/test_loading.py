import pytest
from support import write

from textprep import TextprepError
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seq_length = 9", "job.toml: Unknown setting 'seq_length'. Did you mean 'seq_len'"),
        ("[packing]\npack = 'pad'", r"\[packing\] is not a table"),
        ("seq_len = true", "seq_len cannot be True"),
        ("shard_size = '1,5 GB'", "write it like 256MB"),
        ("seq_len = 1\nseq-len = 2", "seq_len is set twice"),
        ("pack = pad", "not a valid job file.*line 2"),
        ("overflow = 'chop'", "--overflow has no effect with --pack concat"),
        ("executor = 'inline'\naddress = 'auto'", "--address has no effect with --executor inline"),
    ],
)
def test_a_mistake_in_a_job_file_is_explained(text, message, tmp_path):
    with pytest.raises(TextprepError, match=message):
        load_job(BuildJob, write(tmp_path / "job.toml", f"output = 'out'\n{text}".encode()), {})


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("256MB", 256e6),
        ("1.5 gib", 3 << 29),
        ("64m", 64e6),
        ("1,000,000", 1e6),
        ("2e6", 2e6),
        (4096, 4096),
    ],
)
def test_sizes_read_as_people_type_them(typed, size):
    assert load_job(BuildJob, [], {"output": "out", "shard_size": typed}).shard_size == size


def mix_from(tmp_path, top, *sources):
    tables = (f"[[sources]]\nname = 's{n}'\nepochs = 1\n{keys}" for n, keys in enumerate(sources))
    text = "\n".join(["output = 'out'", top, *tables])
    return load_job(BuildJob, write(tmp_path / "job.toml", text.encode()), {})


@pytest.mark.parametrize(
    ("top", "first", "second"),
    [
        ("text_mode = 'line'", "keep_newlines = true", ""),
        ("keep_newlines = true", "text_mode = 'line'", ""),
        ("text_mode = 'line'\nkeep_newlines = true", "", "text_mode = 'paragraph'"),
    ],
)
def test_a_source_is_checked_after_it_has_inherited(top, first, second, tmp_path):
    job = mix_from(tmp_path, top, first, second)
    seen = job.of_source(job.sources[0])
    assert (seen.text_mode, seen.keep_newlines) == ("line", True)


def test_a_revision_may_stand_above_the_source_that_names_its_dataset(tmp_path):
    job = mix_from(tmp_path, "revision = 'v2'", "dataset = 'a/b'")
    assert job.of_source(job.sources[0]).revision == "v2"


@pytest.mark.parametrize(
    ("top", "second", "message"),
    [
        ("", "keep_newlines = true", "In the source 's1': --keep-newlines has no effect"),
        (
            "",
            "separator = '|'\ntext_mode = 'line'",
            "In the source 's1': --separator has no effect",
        ),
        ("keep_newlines = true", "", "^--keep-newlines has no effect"),
        (
            "",
            "shuffle = true",
            "source 's1': 'shuffle' is a setting of the whole job. Move it to the top",
        ),
        ("", "seq-len = 5", "source 's1': 'seq_len' is a setting of the whole job"),
        ("weight = 2", "", "job.toml: 'weight' is a setting of a source"),
        ("", "text_mode = 'lines'", "job.toml: In the source 's1': text_mode cannot be 'lines'"),
        ("", "weight = 1", "source 's1': It needs either a weight or epochs"),
        ("", "[[sources]]\nepochs = 1", "In the source number 3: name is required"),
    ],
)
def test_a_mistake_in_a_mix_names_the_source_and_the_place(top, second, message, tmp_path):
    with pytest.raises(TextprepError, match=message):
        mix_from(tmp_path, top, "", second)
