"""What a worker does with one of Ray's tasks."""

import os
import typing
from collections.abc import Iterator
from typing import Any

import msgspec

from textprep import errors
from textprep.engine.heap import tune_heap
from textprep.engine.on_ray.mailbox import sending_mail
from textprep.engine.on_ray.proof import Parcel
from textprep.engine.tasks import Lacking, attempt
from textprep.errors import TextprepError, nearest_class


class Reply(msgspec.Struct):
    results: list[tuple[int, msgspec.Raw]]
    lacking: list[tuple[int, Lacking]]
    error: tuple[str, str] | None = None

    def add(self, index: int, outcome: object) -> None:
        if isinstance(outcome, Lacking):
            self.lacking.append((index, outcome))
        else:
            self.results.append((index, msgspec.Raw(msgspec.msgpack.encode(outcome))))

    def raise_error(self) -> None:
        """On the driver."""
        if self.error:
            raise getattr(errors, self.error[0], TextprepError)(self.error[1])

    def as_table(self) -> Any:
        import pyarrow as pa

        return pa.table({"reply": pa.array([msgspec.msgpack.encode(self)], pa.large_binary())})


def run_task(parcel: Parcel, task: bytes) -> list[bytes]:
    return list(map(msgspec.msgpack.encode, _work_through(parcel, [task])))


def run_batch(parcel: Parcel, rows: Any) -> Iterator[Any]:
    """For Ray Data, which passes on each reply as it comes."""
    for reply in _work_through(parcel, rows["task"].to_pylist()):
        yield reply.as_table()


def run_on_own_rows(parcel: Parcel, table: Any) -> Any:
    """For a block of the user's own dataset."""
    reply = Reply([], [])
    try:
        function, context, view = parcel.open()
        view.check()
        for result in function(context, table) if len(table) else ():
            reply.add(0, result)
    except TextprepError as error:
        reply.error = nearest_class(error).__name__, str(error)
    return reply.as_table()


def _work_through(parcel: Parcel, tasks: list[bytes]) -> Iterator[Reply]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a task has one core
    tune_heap()
    reply = Reply([], [])
    try:
        function, context, view, channel = parcel.open()
        item_type = list(typing.get_type_hints(function).values())[1]
        for task in tasks:
            for batch in msgspec.msgpack.decode(task, type=list[list[tuple[int, msgspec.Raw]]]):
                view.check()
                for index, raw in batch:
                    item = msgspec.msgpack.decode(raw, type=item_type)
                    with sending_mail(channel, index):
                        reply.add(index, attempt(function, context, item))
                yield reply
                reply = Reply([], [])
    except TextprepError as error:  # a value, so that Ray neither retries nor wraps it
        reply.error = nearest_class(error).__name__, str(error)
        yield reply
