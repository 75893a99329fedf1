"""The executor for one machine: a pool of processes, which the driver talks to through pipes.

Each worker is a loky executor of one process. So the driver can send a stage's payload to each just
once, and a worker that dies takes no other's work with it.
"""

import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import count, islice
from multiprocessing import Pipe, resource_tracker
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor
from msgspec import msgpack

from textprep import compiling
from textprep.engine import tasks
from textprep.engine.payload import TaskPayload
from textprep.engine.progress import Listener
from textprep.engine.resources import VISIBLE_DEVICES, tune_heap
from textprep.engine.tasks import EncodedBatch, Outcomes, Reply, Task
from textprep.errors import TextprepError
from textprep.patching import replaced_environment

BATCH_SECONDS = 0.1  # a reply costs about a millisecond
LEAST_BATCHES = 4  # for each worker, since the items' times are only guesses
MOST_BATCH_ITEMS = 1000
LOOK_SECONDS = 0.25  # between two reports of progress, and two looks at whether the driver lives
COMPILING = "compiling"
FILES_PER_WORKER = 16  # the driver holds the ends of several pipes for each

# For each worker, unless the user has set them.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
ONLY_AT_START = {
    "PYTHONSAFEPATH": "1",  # or a `tokenize.py` in the working folder would stand in for Python's
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would take a warm encoder for a leak
}


class _Batch(NamedTuple):
    indexes: list[int]
    deaths: int = 0  # of workers that had it


class LocalPool:
    """Its workers start when a stage needs them, with the driver's folder and environment."""

    def __init__(self, size: int, devices: Sequence[str] = ()) -> None:
        """With `devices`, each worker sees one of those GPUs."""
        self.size, self.devices = size, devices
        self._workers: dict[int, _Worker] = {}  # by their places in the pool
        self._stage_numbers = count()
        self._reports, self._reporter = Pipe(duplex=False)  # shares of items, from all workers
        _allow_open_files(FILES_PER_WORKER * size)

    def run(
        self,
        task: Task,
        payload: TaskPayload,
        items: Sequence[object],
        seconds: Sequence[float],
        listener: Listener,
    ) -> Outcomes:
        """`payload` holds the task and what it shares. Closing the generator stops the tasks."""
        stage, kind = next(self._stage_numbers), tasks.result_type(task)
        waiting = map(_Batch, self._plan_batches(seconds))
        running: dict[Future[bytes], tuple[int, _Batch]] = {}  # at most one for each worker

        def submit(place: int, batch: _Batch) -> None:
            self._start([place])
            encoded = msgpack.encode([(index, items[index]) for index in batch.indexes])
            running[self._workers[place].submit(stage, payload, encoded)] = place, batch

        try:
            first = list(islice(waiting, self.size))
            self._start(range(len(first)))
            for place, batch in enumerate(first):
                submit(place, batch)
            while running:
                done, _ = wait(running, LOOK_SECONDS, FIRST_COMPLETED)
                self._pass_on_reports(stage, listener)
                for future in done:
                    place, batch = running.pop(future)
                    if isinstance(future.exception(), BrokenProcessPool):
                        self.stop([place])
                        if batch.deaths == tasks.MOST_RETRIES:
                            raise tasks.worker_died("it was killed, or it crashed")
                        submit(place, _Batch(batch.indexes, batch.deaths + 1))
                        continue
                    reply = Reply.decode(future.result())
                    if not reply.error and (following := next(waiting, None)):
                        submit(place, following)  # first, so that it works while the caller does
                    yield from reply.outcomes(kind)
        finally:
            self.stop([place for place, _ in running.values()])

    def _plan_batches(self, seconds: Sequence[float]) -> Iterator[list[int]]:
        goal = min(BATCH_SECONDS, sum(seconds) / (LEAST_BATCHES * self.size))
        for batch in tasks.in_batches(tasks.longest_first(seconds), seconds, goal):
            for start in range(0, len(batch), MOST_BATCH_ITEMS):
                yield batch[start : start + MOST_BATCH_ITEMS]

    def _pass_on_reports(self, stage: int, listener: Listener) -> None:
        while self._reports.poll():
            if (report := self._reports.recv()) == COMPILING:
                compiling.announce()
            elif report[0] == stage:
                listener(*report[1:])

    def _start(self, places: Iterable[int]) -> None:
        """Give each of these places a worker, if it has none. It does not wait for them."""
        if not (empty := [place for place in places if place not in self._workers]):
            return
        environment = ONE_THREAD | os.environ

        def spawn() -> None:
            # Ctrl-C goes to every process of a terminal, and is for the driver alone to act on.
            # A worker inherits this thread's block, which the tracker's start would lift.
            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            for place in empty:
                device = {VISIBLE_DEVICES: self.devices[place]} if self.devices else {}
                self._workers[place] = _Worker(environment | device, self._reporter)

        # On a thread, no signal's exception can leave a process half started.
        with replaced_environment(environment | ONLY_AT_START), ThreadPoolExecutor(1) as thread:
            thread.submit(spawn).result()

    def stop(self, places: Iterable[int]) -> None:
        """Kill these workers and their children, and wait until they are gone."""
        if workers := [self._workers.pop(place) for place in places if place in self._workers]:
            with ThreadPoolExecutor(len(workers)) as threads:
                list(threads.map(_Worker.kill, workers))

    def close(self) -> None:
        self.stop(range(self.size))
        self._reports.close()
        self._reporter.close()


def _allow_open_files(count: int) -> None:
    """The usual limit of 1,024 is too low for a hundred workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        allowed = count if hard == resource.RLIM_INFINITY else min(count, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


class _Worker:
    """The driver's handle on one process."""

    def __init__(self, environment: dict[str, str], reporter: Connection) -> None:
        arguments = os.getpid(), environment, reporter
        self._process = ProcessPoolExecutor(1, initializer=_set_up_worker, initargs=arguments)
        self._started = self._process.submit(os.getpid)  # loky starts a process for its first call
        self._stage: int | None = None  # whose payload it has

    def submit(self, stage: int, payload: TaskPayload, batch: bytes) -> Future[bytes]:
        is_known, self._stage = stage == self._stage, stage
        future: Future[bytes] = Future()
        try:
            # A payload that waited in the pipe would block one of loky's threads, past any kill.
            self._started.result()
            future = self._process.submit(_run_batch, stage, None if is_known else payload, batch)
        except BrokenProcessPool as error:  # it has died with nothing to do
            future.set_exception(error)
        return future

    def kill(self) -> None:
        self._process.shutdown(kill_workers=True)


# The rest runs in a worker.


class _Current:
    """What this worker is busy with."""

    work: Any = None  # the stage's task, and what its items share
    report: object = None  # the stage, an item's index and its share; or `COMPILING`


def _set_up_worker(driver: int, environment: dict[str, str], reporter: Connection) -> None:
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(2, 1)  # standard output is kept for the driver's result
    sys.stdout = sys.stderr
    tune_heap()
    compiling.listeners.append(lambda: setattr(_Current, "report", COMPILING))
    threading.Thread(target=_watch_driver, args=(driver, reporter), daemon=True).start()


def _watch_driver(driver: int, reporter: Connection) -> None:
    """Reports progress while the driver lives, and then ends this process and its children."""
    sent = None
    with suppress(BrokenPipeError):
        while os.getppid() == driver:
            if (report := _Current.report) != sent:
                reporter.send(sent := report)  # so short that no two workers' bytes can mix
            time.sleep(LOOK_SECONDS)
    for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
        with suppress(psutil.Error):
            process.kill()


def _run_batch(stage: int, payload: TaskPayload | None, batch: bytes) -> bytes:
    def note_share(index: int, share: float) -> None:
        _Current.report = stage, index, share

    reply = Reply()
    try:
        if payload:
            _Current.work = None  # first, so that there are never two
            _Current.work = payload.open()
        task, shared = _Current.work
        reply.run(task, shared, msgpack.decode(batch, type=EncodedBatch), note_share)
    except TextprepError as error:
        reply.fail(error)
    except MemoryError:
        reply.fail(tasks.out_of_memory())
    return msgpack.encode(reply)
