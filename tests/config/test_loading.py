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
