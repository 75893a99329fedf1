"""textprep on a Ray that is already running."""

import statistics
import time

import pyarrow as pa
import pyarrow.compute as pc
from bench import ONE_CORE, Bench, Lines, running_ray

import textprep


def running(bench: Bench) -> Lines:
    """On a Ray that is up, less a 1 MB build there."""
    with running_ray() as address:
        cases = {"floor": bench.floor, "floor 1": lambda out: bench.floor(out, *ONE_CORE)}
        for workers in (2, 1):
            flags = "--address", address, "--workers", workers
            cases[f"all {workers}"] = bench.build(*flags)
            cases[f"1 MB {workers}"] = bench.build(*flags, corpus=bench.megabyte)
        seconds = {name: run.seconds for name, run in bench.compare(cases).items()}
    on_two, on_one = (seconds[f"all {n}"] - seconds[f"1 MB {n}"] for n in (2, 1))
    scaling = seconds["floor 1"] / seconds["floor"]
    yield "floor", f"{seconds['floor']:.1f} s, {scaling:.2f} times its rate on one core"
    yield "two workers", f"{on_two:.1f} s, {on_two / seconds['floor']:.2f} times the floor"
    yield "one worker", f"{on_one:.1f} s; two have {on_one / on_two:.2f} times its rate"


def joining(bench: Bench) -> Lines:
    """A 1 MB build, which is nearly all overhead."""
    with running_ray() as address:
        cases = {
            "on a running Ray": bench.build("--address", address, corpus=bench.megabyte),
            "on a private Ray": bench.build("--executor", "ray", corpus=bench.megabyte),
        }
        for name, run in bench.compare(cases).items():
            yield name, f"{run.seconds:.1f} s"


def _with_transformers(rows, definition):
    """Each worker loads the tokenizer once, and asks it for the ids alone."""
    loaded = []

    def tokenize(table):
        from transformers import PreTrainedTokenizerFast

        if not loaded:
            loaded.append(PreTrainedTokenizerFast(tokenizer_file=definition))
        only_ids = {"return_attention_mask": False, "return_token_type_ids": False}
        ids = loaded[0](table["text"].to_pylist(), **only_ids)["input_ids"]
        return table.append_column("input_ids", pa.array(ids, pa.list_(pa.int32())))

    return rows.map_batches(tokenize, batch_size=256, batch_format="pyarrow")


def _sum_of_ids(rows) -> int:
    tables = rows.iter_batches(batch_size=None, batch_format="pyarrow")
    return sum(pc.sum(pc.list_flatten(table["input_ids"])).as_py() for table in tables)


def ray_steps(bench: Bench) -> Lines:
    """From texts in Ray's object store to texts and ids in it."""
    definition = str(bench.definition)
    steps = {
        "textprep.ray.tokenize": lambda rows: textprep.ray.tokenize(rows, "gpt2"),
        "map_batches with transformers": lambda rows: _with_transformers(rows, definition),
    }
    seconds, sums = {name: [] for name in steps}, set()
    with running_ray() as address:
        import ray.data

        with ray.init(address, logging_level="ERROR", log_to_driver=False):
            ray.data.DataContext.get_current().enable_progress_bars = False
            texts = textprep.ray.read(bench.corpus).materialize()
            for step in steps.values():  # the workers import what they need
                step(texts.limit(100).repartition(4)).materialize()
            for _ in range(bench.repeat):
                for name, step in steps.items():
                    started = time.perf_counter()
                    rows = step(texts).materialize()
                    seconds[name].append(time.perf_counter() - started)
                    sums.add(_sum_of_ids(rows))
    if len(sums) > 1:
        raise SystemExit("The two steps give different ids.")
    ours, theirs = map(statistics.median, seconds.values())
    yield "textprep.ray.tokenize", f"{ours:.1f} s"
    yield "map_batches with transformers", f"{theirs:.1f} s, {theirs / ours:.1f} times as long"
