"""`set_epoch`, and resuming through torchdata's loader."""

import json
from itertools import islice

import pytest
from support import build, texts, write

from textprep import TextprepError, open_dataset

COUNT = 23

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    build(write(folder / "in.jsonl", texts(COUNT, words=3)), folder / "out", pack="none")
    return open_dataset(folder / "out")


@pytest.fixture(scope="module")
def orders(data):
    stream = list(data.sampler(epochs=4))
    return [stream[start : start + COUNT] for start in range(0, len(stream), COUNT)]


@pytest.mark.parametrize("advances", [False, True])
def test_set_epoch_gives_each_epoch_its_own_order(data, orders, advances):
    sampler = data.sampler(rank=1, world_size=2)
    for epoch in 0, 1, 3, 2, 0:
        sampler.set_epoch(epoch)
        assert len(sampler) == COUNT // 2
        assert list(sampler) == orders[epoch][1::2]
        if advances:
            sampler.advance(COUNT // 2)
    assert len(set(map(tuple, orders))) == 4
    with pytest.raises(TextprepError, match="epoch must be a whole number"):
        sampler.set_epoch(-1)


@pytest.mark.parametrize("first_epoch", [0, 1])
def test_set_epoch_keeps_a_restored_position(data, orders, first_epoch):
    saved = data.sampler()
    saved.set_epoch(1)
    saved.advance(5)
    sampler, seen = data.sampler(), []
    sampler.set_epoch(3)  # as in a run that rolls back
    sampler.load_state_dict(saved.state_dict())
    for epoch in range(first_epoch, 3):
        sampler.set_epoch(epoch)
        seen += sampler
    assert seen == orders[1][5:] + orders[2]
    assert saved.state_dict() == data.sampler().state_dict() | {"position": COUNT + 5}


@pytest.mark.parametrize("epochs", [2, None])
def test_a_framework_that_calls_set_epoch_does_not_shorten_a_loop(data, orders, epochs):
    sampler = data.sampler(epochs=epochs)
    sampler.advance(3)
    sampler.set_epoch(0)
    assert list(islice(sampler, 2 * COUNT - 3)) == orders[0][3:] + orders[1]
    sampler.set_epoch(1)
    assert list(islice(sampler, COUNT)) == orders[epochs or 1]


def loader_of(data, state=None, rank=0, world_size=1, **options):
    """Its samples are the rows' numbers."""
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    sampler = data.sampler(rank=rank, world_size=world_size)
    loader = stateful.StatefulDataLoader(
        range(len(data)), sampler=sampler, collate_fn=lambda batch: batch, **options
    )
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def train(loader, epochs, advances=False):
    """Yields each batch with its epoch, and None once an epoch's loop is over."""
    for epoch in epochs:
        loader.sampler.set_epoch(epoch)
        for batch in loader:
            numbers = batch if loader.batch_size else [batch]
            if advances:
                loader.sampler.advance(len(numbers))
            yield epoch, numbers
        yield epoch, None


WITHOUT_WORKERS = [{"batch_size": 4}, {"batch_size": None}, {"batch_size": 4, "drop_last": True}]


@pytest.mark.parametrize("advances", [False, True])
@pytest.mark.parametrize("options", WITHOUT_WORKERS, ids=str)
def test_a_stateful_loader_resumes_from_every_step(data, options, advances):
    options = options | {"rank": 1, "world_size": 2}
    loader, steps = loader_of(data, **options), []
    for epoch, numbers in train(loader, range(3), advances):
        steps.append((epoch, numbers, loader.state_dict()))
    for done, (epoch, _, state) in enumerate(steps, 1):
        expected = [(epoch, numbers) for epoch, numbers, _ in steps[done:] if numbers]
        is_over = all(later > epoch for later, _ in expected)
        for first_epoch in {0, epoch, epoch + is_over}:
            run = train(loader_of(data, state, **options), range(first_epoch, 3), advances)
            assert [step for step in run if step[1]] == expected


@pytest.mark.parametrize(
    ("options", "advances"),
    [
        ({"batch_size": 4, "num_workers": 2}, True),
        ({"batch_size": 4, "num_workers": 1, "persistent_workers": True}, False),
        ({"batch_size": None, "num_workers": 1}, False),
    ],
    ids=str,
)
def test_resumes_in_a_row_with_workers_lose_and_repeat_nothing(data, orders, options, advances):
    batches = -(-COUNT // (options["batch_size"] or 1))
    seen, state, saved_epoch = [], None, 0
    # The runs stop within an epoch, just after its loop, and at the next one's last batch.
    for steps in 2, batches - 1, batches + 1, None:
        loader = loader_of(data, state, **options)
        for epoch, numbers in islice(train(loader, range(saved_epoch, 3), advances), steps):
            saved_epoch = epoch
            seen += numbers or []
            if advances:
                assert loader.sampler.state_dict()["position"] == len(seen)
        state = loader.state_dict()
    assert seen == orders[0] + orders[1] + orders[2]


def test_a_stateful_loader_resumes_on_other_ranks(data, orders):
    loader = loader_of(data, world_size=2, batch_size=4)
    next(train(loader, [1]))
    for rank in range(3):
        resumed = loader_of(data, loader.state_dict(), rank, 3, batch_size=1)
        assert [number for (number,) in resumed] == orders[1][8 + rank :: 3]


@pytest.mark.parametrize("advances", [False, True])
def test_without_set_epoch_a_resumed_loader_acts_like_the_first(data, orders, advances):
    seen, state = [], None
    for steps in 2, 1, None:
        loader = loader_of(data, state, batch_size=4)
        for batch in islice(loader, steps):
            seen += batch
            if advances:
                loader.sampler.advance(len(batch))
        state = loader.state_dict()
    assert seen == orders[0]
    for again in loader, loader_of(data, state, batch_size=4):
        assert [number for batch in again for number in batch] == ([] if advances else orders[0])


def test_a_stateful_loader_goes_on_after_an_append(tmp_path, out):
    build(write(tmp_path / "in/a.jsonl", texts(COUNT, words=3)).parent, out, pack="none")
    loader = loader_of(open_dataset(out), batch_size=4)
    _, seen = next(train(loader, [1]))
    write(tmp_path / "in/b.jsonl", texts(7, seed=1, words=3))
    build(tmp_path / "in", out, pack="none", append=True)
    for _, numbers in train(loader_of(open_dataset(out), loader.state_dict(), batch_size=4), [1]):
        seen += numbers or []
    assert sorted(seen) == list(range(COUNT + 7))
