"""What the runner asks of a job. The methods stand in the order in which it calls them."""

from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

from textprep.dataset.changes import Changes
from textprep.dataset.manifest import Input
from textprep.engine.workspace import Workspace
from textprep.pipeline.accounting import Account
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.summary import Summary
from textprep.readers.listing import Listing

Output = TypeVar("Output")


class Recipe(ABC, Generic[Output]):
    """Its constructor takes the job, checks it and lists its files, before anything is written."""

    holds: ClassVar[str]  # what its output folder is: "dataset" or "tokenizer"
    listing: Listing
    summary: Summary

    @abstractmethod
    def open_output(self, space: Workspace) -> list[Input]:
        """Look at what an earlier run left in the output folder. Returns that run's inputs."""

    @abstractmethod
    def file_sets(self, space: Workspace) -> list[FileSet]:
        """The files to read, and what to do with their records."""

    def read(self, space: Workspace, reading: ReadingStage) -> None:
        reading.run()

    def changes(self, before: list[Input], read: list[Input]) -> Changes:
        return Changes.between(before, read)

    @abstractmethod
    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Output:
        """The job's own stages. After a `CacheMiss` has been repaired, this is called again."""

    def review(self, space: Workspace, made: Output) -> None:
        """Add the warnings that need the result. No later step warns, so `--strict` sees all.

        Raise `DataError` if the result must not replace the output.
        """

    def discard(self, space: Workspace) -> None:
        """In place of `commit`, after a refusal: remove what `make` put in the output."""

    @abstractmethod
    def commit(self, space: Workspace, reading: ReadingStage, made: Output) -> None:
        """Make the result the output's current version, and describe it in `summary`."""
