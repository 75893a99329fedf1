import gc
import json
import os
import sys
from functools import cache, partial
from importlib.metadata import version

import pytest
from hypothesis import HealthCheck, settings
from support import texts, write
from support.stock_ray import stock_ray

from textprep.cli.main import app
from textprep.engine import warm
from textprep.passes import sources
from textprep.tokenizers import loading

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.pop("RAY_ADDRESS", None)
os.environ["RAY_AUTH_MODE"] = "token"  # older releases read it once, when they are imported


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TEXTPREP_NO_SKIPS"):
        report.outcome = "failed"
    return report


def pytest_report_header():
    return f"ray: {version('ray')}"


def pytest_itemcollected(item):
    if "running_ray" in item.fixturenames:
        item.add_marker("ray")
    # One process runs a whole file, for its fixtures' sake. One runs all that needs Ray.
    item.add_marker(
        pytest.mark.xdist_group("ray" if item.get_closest_marker("ray") else item.path.stem)
    )


def pytest_collection_modifyitems(items):
    """The tests that join Ray follow one another, and so share its warm workers."""
    items.sort(key=lambda item: "on_ray" not in item.fixturenames)


def pytest_runtest_teardown(nextitem):
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized() and not (nextitem and "on_ray" in nextitem.fixturenames):
        ray.shutdown()


def pytest_collection_finish():
    """Else every full collection walks all that torch, Ray and transformers have loaded."""
    gc.freeze()
    gc.set_threshold(100_000)


FORGET = warm.forget
FROM_HUB = loading._from_hub
loaded_once = cache(FROM_HUB)


@pytest.fixture(autouse=True)
def _keep_gpt2(request, monkeypatch):
    """Parsing its file is half of a small build. The tests of tokenizers do it every time."""

    def from_hub(name):
        return loaded_once(name) if name == "gpt2" else FROM_HUB(name)

    if request.path.parent.name != "tokenizers":
        monkeypatch.setattr(loading, "_from_hub", from_hub)


@pytest.fixture(autouse=True)
def _keep_encoder(monkeypatch):
    """Loading an encoder anew for each of hundreds of builds would double the run's time."""
    monkeypatch.setattr(warm, "forget", lambda unless_for=None: None)


@pytest.fixture
def fresh_encoder():
    FORGET()
    yield
    FORGET()


@pytest.fixture
def small_units(monkeypatch):
    """Every file is its own unit, and one above 30 kB is cut in several."""
    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(sources, "UNIT_BYTES", 20_000)


@pytest.fixture
def corpus(tmp_path):
    for number in range(5):
        write(tmp_path / "corpus" / f"{number}.jsonl", texts(40, seed=number))
    return tmp_path / "corpus"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def ray_address(running_ray):
    return running_ray.address


@pytest.fixture
def on_ray(running_ray):
    """Joined, as a program of the user's would be. Jobs then run on it."""
    import ray

    if not ray.is_initialized():
        ray.init(running_ray.address, logging_level="ERROR", log_to_driver=False)
    return running_ray


@pytest.fixture(scope="session")
def running_ray():
    """One stock Ray for the whole run."""
    with stock_ray(cpus=2) as ray:
        yield ray


@pytest.fixture
def command(capsys):
    """A command's output, without a process of its own."""

    def run(*arguments):
        capsys.readouterr()
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture
def inspect(command):
    return partial(command, "inspect")


@pytest.fixture
def dropped(inspect):
    def run(folder, *flags):
        return list(map(json.loads, inspect(folder, "--dropped", "--json", *flags).splitlines()))

    return run
