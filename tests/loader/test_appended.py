"""The sampler goes on across appends."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, texts, write

from textprep import TextprepError, open_dataset
from textprep.engine.gc import gc
from textprep.loader.sampler import Append, shuffle_with_appends

NIGHTS = [40, 3, 1, 60, 12]  # documents
VIEWS = {
    "rows": lambda data: data,
    "boundaries": lambda data: data.with_boundaries(),
    "windows": lambda data: data.windows(50, 40),
    "documents": lambda data: data.documents,
}


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    root, opened = tmp_path_factory.mktemp("series"), []
    for night, count in enumerate(NIGHTS):
        write(root / f"in/{night}.jsonl", texts(count, night, words=15))
        build(root / "in", root / "out", append=True, shuffle=True, seq_len=32, shard_size="2kB")
        opened.append(open_dataset(root / "out"))
    return opened


def run(view, state, world_size, steps, **options):
    """What all ranks see together from a state on, and the state after that."""
    ranks = [view.sampler(rank=n, world_size=world_size, **options) for n in range(world_size)]
    for sampler in ranks:
        sampler.load_state_dict(json.loads(json.dumps(state)))
    taken = list(islice(zip(*ranks, strict=True), steps))
    for sampler in ranks:
        sampler.advance(len(taken))
    assert all(sampler.state_dict() == ranks[0].state_dict() for sampler in ranks)
    return [number for step in taken for number in step], ranks[0].state_dict()


# Each is the number of appends since the last one, of ranks and of steps.
STINTS = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 7), st.integers(0, 30)), max_size=7)
OPTIONS = st.fixed_dictionaries(
    {"seed": st.integers(0, 3), "shuffle": st.booleans(), "block": st.sampled_from([None, 3, 16])}
)


@settings(max_examples=100)
@given(stints=STINTS, options=OPTIONS, view=st.sampled_from(sorted(VIEWS)))
def test_an_epoch_shows_every_old_and_new_sample_once(series, stints, options, view):
    views = list(map(VIEWS[view], series))
    night, seen, state = 0, [], views[0].sampler(**options).state_dict()
    for appends, world_size, steps in stints:
        night = min(night + appends, len(views) - 1)
        numbers, state = run(views[night], state, world_size, steps, **options)
        assert all(number < len(views[night]) for number in numbers)
        seen += numbers
    seen += run(views[-1], state, 1, None, **options)[0]
    assert sorted(seen) == list(range(len(views[-1])))


@settings(max_examples=50)
@given(stints=STINTS, options=OPTIONS)
def test_an_endless_run_repeats_nothing_before_its_epoch_is_whole(series, stints, options):
    night, epoch, state = 0, set(), series[0].documents.sampler(**options).state_dict()
    for appends, world_size, steps in [*stints, (0, 5, 50)]:
        night = min(night + appends, len(series) - 1)
        view = series[night].documents
        numbers, state = run(view, state, world_size, steps, epochs=None, **options)
        for number in numbers:
            if len(epoch) == len(view):
                epoch = set()
            assert number not in epoch
            epoch.add(number)


@pytest.mark.parametrize("view", VIEWS)
def test_an_old_number_stands_for_the_same_sample(view, series):
    old, new = VIEWS[view](series[0]), VIEWS[view](series[-1])
    np.testing.assert_equal(list(old), list(islice(new, len(old))))


def test_a_restart_changes_no_order_and_a_later_epoch_forgets_the_appends(series):
    _, state = run(series[0], series[0].sampler().state_dict(), 2, 9)
    whole, _ = run(series[3], state, 1, None, epochs=2)
    start, later = run(series[3], state, 3, 5, epochs=2)
    assert start + run(series[3], later, 1, None, epochs=2)[0] == whole
    _, last = run(series[3], later, 1, len(series[3]), epochs=2)
    assert "appends" in later and last.keys() == state.keys()
    assert whole[-len(series[3]) :] == list(series[3].sampler(epochs=2))[len(series[3]) :]


def test_new_samples_are_spread_evenly_and_blocks_stay_together():
    appends = [Append(10_000, 4000)]
    order = shuffle_with_appends(np.arange(4000, 12_000), 12_000, appends, 0, 0, None)
    assert set((order >= 10_000).reshape(-1, 100).sum(axis=1)) == {25}
    assert abs(np.corrcoef(order[order >= 10_000], np.arange(2000))[0, 1]) < 0.07
    order = shuffle_with_appends(np.arange(4000, 12_000), 12_000, appends, 0, 0, 100)
    assert max(len(set(run // 100)) for run in order.reshape(-1, 100)) <= 2
    # Saved states rely on these. If they change, so must ORDER_VERSION.
    places = np.arange(4) + 9 * 10**11
    found = shuffle_with_appends(places, 2 * 10**12, [Append(10**12, 5)], 0, 0, None)
    assert found.tolist() == [1058895696950, 259745795912, 1783191233391, 311367961280]


def test_a_state_of_another_series_or_a_later_version_is_refused(series, tmp_path):
    _, state = run(series[0], series[0].sampler().state_dict(), 1, 9)
    _, later = run(series[1], state, 1, 2)
    with pytest.raises(TextprepError, match="another dataset"):
        series[0].sampler().load_state_dict(later)
    for appends in ([[10**9, 3]], [[5, 9]], [[5]], "x"):
        with pytest.raises(TextprepError, match="no sampler's state"):
            series[2].sampler().load_state_dict(later | {"appends": appends})

    out = shutil.copytree(series[0]._reader.folder, tmp_path / "out")
    gc(str(out), None, keep_current=False)
    with pytest.raises(TextprepError, match="has only appended to it"):
        open_dataset(out, version=state["dataset"])
    build(f"{series[0]._reader.folder}/../in", out, shuffle=True, seq_len=32, shard_size="2kB")
    with pytest.raises(TextprepError, match="another dataset"):
        open_dataset(out).sampler().load_state_dict(state)
