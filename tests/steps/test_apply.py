import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from functools import cache, partial
from importlib import metadata
from types import ModuleType

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, cli, manifest, reference, snapshot, write
from support import documents as written

import textprep
from textprep.config.inputs import ReadingSettings
from textprep.config.steps import CurationSettings
from textprep.engine.executor import Executor
from textprep.errors import DataError, UsageError
from textprep.jobs.ray_steps import make_pass
from textprep.passes.sources import plan_units
from textprep.readers.listing import list_inputs
from textprep.readers.unit_reader import UnitReader
from textprep.steps.apply.functions import resolve_function

RECORDS = [{"id": f"r{n}", "text": f"text {n}", "meta": {"n": n}} for n in range(4)]
TIDY = """
from __future__ import annotations
import dataclasses, threading
from parts.words import MARK

LOCK = threading.Lock()  # no pickle could take this module

@dataclasses.dataclass
class Piece:
    text: str

def tidy(record):
    from parts import ending
    with LOCK:
        return Piece(record["text"]).text.upper() + MARK + ending.END

def fragile(record):
    return halved(record)

def halved(record):
    return str(10 / (record["meta"]["n"] - 2))
"""


installed_packages = cache(metadata.packages_distributions)


@pytest.fixture(autouse=True)
def packages_are_listed_once(monkeypatch):
    monkeypatch.setattr(metadata, "packages_distributions", installed_packages)


@pytest.fixture
def records(tmp_path):
    return write(tmp_path / "a.jsonl", "".join(json.dumps(r) + "\n" for r in RECORDS).encode())


@pytest.fixture
def code(tmp_path):
    write(tmp_path / "code/tidy.py", TIDY.encode())
    write(tmp_path / "code/parts/words.py", b"from .signs import MARK")
    write(tmp_path / "code/parts/signs.py", b"MARK = '!'")
    write(tmp_path / "code/parts/ending.py", b"END = '.'")
    return tmp_path / "code"


def key(*functions, apply_version=None):
    resolved = [resolve_function(function, apply_version) for function in functions]
    return tuple((function.hash, function.cache_key) for function in resolved)


def batch_of(path, *functions, **options):
    reading = ReadingSettings(**options)
    plan = make_pass(CurationSettings(apply=functions))
    [unit] = plan_units(list_inputs([str(path)]).files, reading)
    [batch] = plan.read(UnitReader(unit, reading), with_records=True)
    return batch


def test_functions_run_in_order_after_where_and_before_the_cleaners(records, out):
    def odd_ones_go(record):
        return None if record["meta"]["n"] == 1 else f"{record['id']}   {record['text']}"

    functions = [odd_ones_go, lambda record: record["text"].upper() * (record["id"] != "r2")]
    options = {"clean": "squeeze", "id_field": "id", "pack": "none", "eos": False}
    build(records, out, where="meta.n > 0", apply=functions, **options)
    assert written(out) == [reference()("R3 TEXT 3")]
    [listed] = manifest(out)["dropped"]
    rows = pq.read_table(out / listed["path"], columns=["id", "reason", "note"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        ("r0", "where", None),
        ("r1", "apply", "odd_ones_go"),
        ("r2", "empty", None),
    ]


# Apart from this module, which names a record's place, and so would be given that too.
MEDDLING = """
import json

def meddle(record):
    seen.append(json.loads(json.dumps(record)))  # bytes would fail here
    assert type(record) is dict
    record["meta"]["n"] = record["id"] = None
    return "new"

functions = meddle, (seen := [])
"""


def test_a_function_gets_a_plain_copy_of_the_whole_record(tmp_path):
    meddle, seen = functions_of(MEDDLING)
    pq.write_table(pa.Table.from_pylist(RECORDS[:1]), path := tmp_path / "a.parquet")
    batch = batch_of(path, meddle, meddle, id_field="id")
    assert seen == [RECORDS[0], RECORDS[0] | {"text": "new"}]
    assert (batch.texts, batch.records, batch.table["id"].to_pylist()) == (
        [b"new"],
        [RECORDS[0] | {"text": "new"}],
        ["r0"],
    )


@pytest.mark.parametrize(
    ("name", "data"), [("a.jsonl", b'{"q": "why", "a": "so"}'), ("a.csv", b"q,a\nwhy,so\n")]
)
def test_a_record_needs_no_text(tmp_path, name, data):
    path = write(tmp_path / name, data)
    functions = "{0[q]}? {0[a]}".format, lambda record: record["body"]["text"] + "\ud800"
    assert batch_of(path, *functions, text_field="body.text").texts == ["why? so\ufffd".encode()]


@pytest.mark.parametrize(
    ("result", "shown"),
    [(True, "True"), (0, "0"), (b"x", "a bytes"), (["x"], "a list"), ({"text": 7}, "7")],
)
def test_only_text_fields_or_none_may_be_returned(records, result, shown):
    with pytest.raises(DataError, match=f"line 1: --apply '<lambda>' returned {shown}. It must"):
        batch_of(records, lambda record: result)


def test_a_returned_text_has_the_limit_of_a_record(records):
    with pytest.raises(DataError, match="Raise --max-record-size"):
        batch_of(records, lambda record: "é" * 501, max_record_size=1000)


def test_a_file_or_a_module_gives_one_manifest_wherever_it_lies(
    records, code, tmp_path, monkeypatch
):
    build(records, tmp_path / "one", apply=f"{code}/tidy.py:tidy", pack="none", eos=False)
    assert written(tmp_path / "one")[0] == reference()("TEXT 0!.")
    monkeypatch.chdir(shutil.move(code, tmp_path / "elsewhere"))
    build(records, tmp_path / "two", apply="tidy:tidy", pack="none", eos=False)
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "two")
    assert not {"tidy", "parts"} & sys.modules.keys()
    assert not list((tmp_path / "elsewhere").rglob("__pycache__"))


def test_an_edit_or_a_version_redoes_the_work(records, code, out):
    tidy = f"{code}/tidy.py:tidy"
    assert [build(records, out, apply=tidy).units_tokenized for _ in range(2)] == [1, 0]
    keys = {key(tidy)}
    for file, program, text in [
        ("parts/signs.py", "MARK = '?'", b"TEXT 0?."),
        ("parts/ending.py", "END = ';'", b"TEXT 0?;"),  # imported only within the function
        ("tidy.py", TIDY.replace("upper", "title"), b"Text 0?;"),
    ]:
        write(code / file, program.encode())
        assert key(tidy) not in keys and batch_of(records, tidy).texts[0] == text
        keys.add(key(tidy))
    write(code / "unrelated.py", b"")
    assert key(tidy) in keys and key(tidy, apply_version="2") not in keys
    assert build(records, out, apply=tidy).units_tokenized == 1
    assert build(records, out, apply=tidy, apply_version="2").units_tokenized == 1


def test_a_change_to_a_later_step_does_not_call_the_function_again(records, out, monkeypatch):
    def unsteady(record):
        return os.path.expandvars("$WORDS")  # a way that no key sees

    monkeypatch.setenv("WORDS", "These are some English words.")
    settings = {"apply": unsteady, "pack": "none", "eos": False}
    build(records, out, **settings)
    monkeypatch.setenv("WORDS", "Dies sind ganz andere Wörter, und zwar deutsche.")
    for later in {"language": "en"}, {"clean": "squeeze"}:
        build(records, out, **settings, **later)
        assert written(out) == [reference()("These are some English words.")] * 4


def test_the_other_fields_pass_a_function_exactly(tmp_path, out):
    kinds = pa.time64("ns"), pa.duration("ns"), pa.timestamp("ns", "Europe/Berlin")
    table = pa.table({"text": ["a"]} | {str(kind): pa.array([1], kind) for kind in kinds})
    pq.write_table(table, path := tmp_path / "a.parquet")
    textprep.curate(path, out, apply="{0[text]}".format, executor="inline")
    assert pq.read_table(out / "train").equals(table)


@pytest.mark.parametrize("name", ["__main__", "made_in_memory"])
def test_a_function_of_the_running_program_by_its_name(records, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    exec("TEXT = 'a'\ndef f(record): return TEXT", vars(module))
    before, module.TEXT = key(f"{name}:f"), "b"
    assert key(f"{name}:f") != before and batch_of(records, f"{name}:f").texts[0] == b"b"


def test_two_files_may_have_one_name_or_a_librarys(records, tmp_path):
    for word in "ab":
        program = b"import json\ndef f(r):\n import word\n return r['text'] + json.dumps(word.W)"
        write(tmp_path / word / "json.py", program)
        write(tmp_path / word / "word.py", f"W = {word!r}".encode())
    batch = batch_of(records, f"{tmp_path}/a/json.py:f", f"{tmp_path}/b/json.py:f")
    assert batch.texts[0] == b'text 0"a""b"'


def test_an_installed_function(records):
    assert json.loads(batch_of(records, "json:dumps").texts[0]) == RECORDS[0]


NOTEBOOK = """
import dataclasses, enum, functools, re
import numpy as np

BAD = {"spam", "eggs", "ham", "bacon"}
PATTERN = re.compile("a+")
WEIGHTS = np.array([1.5, 2])

class Mode(enum.Enum):
    LOUD = 1

@functools.cache
def depth(n):
    return 0 if n < 1 else depth(n - 1) + 100

@dataclasses.dataclass
class Cutter:
    most: int

    @staticmethod
    def sign():
        return "+"

    def __call__(self, record, tail):
        is_bad = any(word in BAD or word in {"x", "y", "z"} for word in record["text"].split())
        text = PATTERN.sub("", record["text"])[: self.most] + self.sign() + tail
        return None if is_bad else f"{text} {WEIGHTS.sum()} {Mode.LOUD.value} {depth(2)}"

def ending(mark, times=3):
    return lambda record, gap=" ": record["text"] + gap + mark * times

functions = [functools.partial(Cutter(40), tail="end"), ending("!")]
"""


def functions_of(program, file="<cell 1>"):
    names = {"__name__": "__main__"}
    exec(compile(program, file, "exec"), names)
    return names["functions"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"ham"', '"jam"'),
        ('"a+"', '"b+"'),
        ("1.5", "2.5"),
        ("LOUD = 1", "LOUD = 2"),
        ("+ 100", "+ 101"),
        ('"+"', '"-"'),
        ('"z"', '"w"'),
        ("Cutter(40)", "Cutter(41)"),
        ('"end"', '"fin"'),
        ('"!"', '"?"'),
        ("times=3", "times=4"),
        ('gap=" "', 'gap=""'),
        ("+ gap + mark", "+ mark + gap"),
    ],
)
def test_all_that_a_callable_refers_to_counts(old, new):
    before = key(*functions_of(NOTEBOOK))
    assert key(*functions_of("\n\nunrelated = 1" + NOTEBOOK, "<cell 9>")) == before
    assert key(*functions_of(NOTEBOOK.replace(old, new))) != before


def test_a_callable_has_one_key_in_every_process_and_after_use(records, tmp_path):
    program = NOTEBOOK + (
        "from textprep.steps.apply.functions import resolve_function\n"
        "for _ in range(2):\n"
        "    resolved = [resolve_function(function, None) for function in functions]\n"
        "    print([(function.hash, function.cache_key) for function in resolved])\n"
        "    [function({'text': 'a'}) for function in functions]\n"
    )
    printed = []
    for seed in "12":
        script = write(tmp_path / seed / "job.py", program.encode())
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed += subprocess.check_output([sys.executable, script], env=environment).splitlines()
    assert len(printed) == 4 and len(set(printed)) == 1


def test_a_callables_module_counts_and_so_does_what_the_program_set_in_it(tmp_path, monkeypatch):
    path = write(tmp_path / "cutting.py", b"MOST = 3\ndef cut(r): return r['text'][:MOST]\n")
    monkeypatch.syspath_prepend(tmp_path)
    import cutting

    monkeypatch.setitem(sys.modules, "cutting", sys.modules.pop("cutting"))
    keys = [key(cutting.cut), key(cutting.cut)]
    cutting.MOST = 4
    keys.append(key(cutting.cut))
    write(path, path.read_bytes() + b"OTHER = 1\n")
    assert len({*keys, key(cutting.cut)}) == 3 and keys[0] == keys[1]


def test_an_object_that_cannot_be_compared_never_counts_as_unchanged(records, out):
    function = partial(lambda record, state: state.text, state=(state := threading.local()))
    for state.text in ("old", "new"):
        warning, *_ = build(records, out, apply=function, pack="none", eos=False).warnings
    assert "'_local'" in warning and written(out)[0] == reference()("new")
    runs = [build(records, out, apply=function, apply_version="1", pack="none") for _ in range(2)]
    assert [(run.units_tokenized, run.warnings) for run in runs] == [(1, []), (0, [])]


def assert_shows_the_users_traceback(message):
    first, *traceback = message.splitlines()
    assert "a.jsonl, line 3: " in first and "raised ZeroDivisionError: division by zero" in first
    assert [line.split()[-1] for line in traceback if "File" in line] == ["fragile", "halved"]
    assert '    return str(10 / (record["meta"]["n"] - 2))' in traceback


def test_an_exception_names_the_record_and_can_be_skipped(records, code, out):
    with pytest.raises(DataError) as error:
        build(records, out, apply=f"{code}/tidy.py:fragile")
    assert_shows_the_users_traceback(str(error.value))
    build(records, out, apply=f"{code}/tidy.py:fragile", on_error="skip", max_rejected=0.5)
    [rejected] = out.glob("rejected/*")
    reason = "--apply 'tidy:fragile' raised ZeroDivisionError: division by zero"
    assert json.loads(rejected.read_text()) == {"file": "a.jsonl", "record": 3, "reason": reason}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda record: sys.exit(0), "SystemExit: 0. To drop a record, return None"),
        (lambda record: __import__("no_such_library"), "installed on every node"),
    ],
)
def test_what_is_no_fault_of_the_record_is_never_skipped(records, function, message):
    with pytest.raises(DataError, match=message):
        batch_of(records, function, on_error="skip")


def test_a_signal_to_end_is_not_taken_for_the_functions_exit(records):
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit, match="143"):
            batch_of(records, lambda record: signal.raise_signal(signal.SIGTERM), on_error="skip")
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("typed", "program", "message"),
    [
        ("own.py", "", "does not name a function"),
        ("own.py:f()", "", "does not name a function"),
        ("other.py:f", "", "cannot read .*other.py"),
        ("no_such_module:f", "", "No module named 'no_such_module'"),
        ("own:claen", "def clean(r): pass", "Did you mean 'clean'"),
        ("own:f", "f = 3", "not a callable"),
        ("own:f", "def f(a, b): pass", "missing a required argument: 'b'"),
        ("own:f", "import no_such_library", r'installed.*\n.*\n.*own.py", line 1.*\n +import no_'),
        ("own.py:f", "\ndef f(:", r'SyntaxError.*\n.*own.py", line 2'),
        ("own.py:f", "import sys; sys.exit(0)", "__main__"),
    ],
)
def test_a_function_that_cannot_be_loaded(tmp_path, monkeypatch, typed, program, message):
    monkeypatch.chdir(write(tmp_path / "own.py", program.encode()).parent)
    with pytest.raises(UsageError, match=message):
        resolve_function(typed, None)


def test_printing_spoils_no_json(records, tmp_path, out):
    path = write(tmp_path / "loud.py", b"print('loading')\ndef f(r): print('at work'); return 'x'")
    result = cli("build", records, "-o", out, "--apply", f"{path}:f", "--json")
    assert json.loads(result.stdout)["executor"] == "inline"
    assert result.stderr.count("loading") == 1 and result.stderr.count("at work") == 4


@pytest.mark.parametrize(
    ("program", "reads_places"),
    [
        ("def f(r): return r['text'] + r['source_file'] + r['_records']", False),
        ("def f(r): return r.get('text') or r._file", False),
        ("def f(r): return r['_file']", True),
        ("def f(r): return ' '.join(str(r[name]) for name in ('id', '_record'))", True),
        ("def f(r, name='_file'): return r[name]", True),
        ("f = '{0[_file]}'.format", True),
        ("import functools; f = functools.partial(lambda r, name: r[name], name='_file')", True),
    ],
)
def test_code_that_names_a_records_place_is_known(tmp_path, program, reads_places):
    [given] = functions_of(f"{program}\nfunctions = [f]")
    named = f"{write(tmp_path / 'placed.py', program.encode())}:f"
    assert resolve_function(given, None).reads_places is reads_places
    assert resolve_function(named, None).reads_places is reads_places


def test_an_installed_function_may_name_a_records_place(tmp_path, monkeypatch):
    write(tmp_path / "site-packages/placing.py", b"def f(r): return r['_file']")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert resolve_function("placing:f", None).reads_places
    assert not resolve_function("json:dumps", None).reads_places


def test_user_code_is_kept_off_threads():
    assert make_pass(CurationSettings(quality="gopher")).in_kernels
    assert not make_pass(CurationSettings(apply=[str])).in_kernels


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.ray)])
def on_workers(request):
    """The settings for a build in other processes."""
    if request.param == "local":
        return {"executor": "local", "workers": 1}
    request.getfixturevalue("on_ray")
    return {"executor": "ray"}


def test_files_that_the_workers_lack(on_workers, records, code, out, tmp_path, monkeypatch):
    settings = {"where": "meta.n != 1", "apply": f"{code}/tidy.py:tidy"}
    build(records, tmp_path / "inline", **settings)
    run_tasks = Executor.run_tasks

    def without_the_files(*arguments):
        shutil.rmtree(code, ignore_errors=True)
        return run_tasks(*arguments)

    shutil.copytree(code, tmp_path / "spare")
    monkeypatch.setattr(Executor, "run_tasks", without_the_files)
    assert build(records, out, **on_workers, **settings).executor == on_workers["executor"]
    assert snapshot(out) == snapshot(tmp_path / "inline") and not code.exists()

    shutil.copytree(tmp_path / "spare", code)
    with pytest.raises(DataError) as error:
        build(records, tmp_path / "failed", apply=f"{code}/tidy.py:fragile", **on_workers)
    assert_shows_the_users_traceback(str(error.value))


def test_callables_of_a_notebook_and_of_a_local_module_reach_the_workers(
    on_workers, records, code, out, tmp_path, monkeypatch
):
    program = (
        b"MOST = 1\ndef cut(r):\n from parts.ending import END\n return r['text'][:MOST] + END"
    )
    write(code / "shortening.py", program)
    monkeypatch.syspath_prepend(code)
    import shortening

    for name in ("shortening", "parts", "parts.ending"):
        __import__(name)
        monkeypatch.setitem(sys.modules, name, sys.modules.pop(name))
    shortening.MOST = 11
    settings = {"apply": [*functions_of(NOTEBOOK), shortening.cut], "seq_len": 4}
    build(records, tmp_path / "inline", **settings)
    build(records, out, **on_workers, **settings)
    assert snapshot(out) == snapshot(tmp_path / "inline")

    locked = partial(lambda record, lock: "x", lock=threading.Lock())
    with pytest.raises(UsageError, match=r"cannot be sent .* 'file\.py:function'"):
        build(records, tmp_path / "failed", apply=locked, **on_workers)
