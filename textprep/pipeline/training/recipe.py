"""What the jobs that train a tokenizer share: count, learn, and save with a manifest."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from textprep import storage
from textprep.config.jobs import Job, TrainBpeJob, TrainWordsJob
from textprep.config.sections import Parsing
from textprep.dataset.changes import Changes, SettingChange
from textprep.dataset.folder import is_own
from textprep.dataset.manifest import FORMAT_VERSION, MANIFEST, File, Input, NewerFormat, to_json
from textprep.dataset.trained import TokenizerManifest
from textprep.engine.workspace import Workspace
from textprep.hashing import sha256
from textprep.pipeline.accounting import Account
from textprep.pipeline.losses import guard_size
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.recipe import Recipe
from textprep.pipeline.summary import TrainSummary
from textprep.readers.listing import Listing

REJECTED = "rejected.jsonl"


class Trained(NamedTuple):
    files: dict[str, bytes]
    manifest: TokenizerManifest


class TrainingRecipe(Recipe[Trained]):
    holds = "tokenizer"
    job: TrainBpeJob | TrainWordsJob
    summary: TrainSummary

    def __init__(self, job: Job, listing: Listing, settings: dict[str, Any]) -> None:
        """`settings` are the job's own, to be recorded with the tokenizer."""
        parsing = job.as_recorded(Parsing)
        self.settings = settings | {"limit": job.limit} | parsing
        self.listing = listing
        self.summary = TrainSummary.of(job, self.listing)

    @abstractmethod
    def learn(self, space: Workspace, reading: ReadingStage) -> dict[str, bytes]:
        """From the counts to the tokenizer's files. It fills in the summary's figures."""

    def open_output(self, space: Workspace) -> list[Input]:
        self.previous = TokenizerManifest()
        data = storage.read_if_present(f"{space.output}/{MANIFEST}") or b"{}"
        with suppress(msgspec.DecodeError):  # a damaged one is replaced
            self.previous = msgspec.json.decode(data, type=TokenizerManifest)
        if self.previous.format_version > FORMAT_VERSION:
            raise NewerFormat(f"{storage.shown(space.output)} is from a newer textprep. Upgrade.")
        return self.previous.inputs

    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Trained:
        files = self.learn(space, reading)
        if account.rejections:
            files[REJECTED] = b"".join(account.rejections)
        documents = account.ledger.documents
        documents.written = documents.read - sum(documents.dropped.values())
        manifest = TokenizerManifest(
            vocab_size=self.summary.vocab_size,
            settings=self.settings,
            files=[File(name, sha256([data]), len(data)) for name, data in sorted(files.items())],
            ledger=account.ledger,
            inputs=account.inputs,
        )
        return Trained(files, manifest)

    def review(self, space: Workspace, made: Trained) -> None:
        if self.previous.ledger:
            before, now = _asked_for(self.previous), _asked_for(made.manifest)
            settings = [
                SettingChange(name, before.get(name), now.get(name))
                for name in before | now
                if before.get(name) != now.get(name)
            ]
            changes = Changes.between(self.previous.inputs, made.manifest.inputs, settings)
            space.warnings += guard_size(self.job, self.previous, made.manifest, changes)
        if REJECTED in made.files:
            space.warnings.append(f"Some input was rejected: see {self.summary.output}/{REJECTED}")

    def commit(self, space: Workspace, reading: ReadingStage, made: Trained) -> None:
        superseded = {file.path for file in self.previous.files} - made.files.keys()
        space.lock.confirm()
        storage.write_together(space.output, made.files | {MANIFEST: to_json(made.manifest)})
        for entry in storage.children(space.output):
            if entry.name in superseded or is_own(entry.name):
                storage.delete(entry.path)
        self.summary.ledger = made.manifest.ledger


def _asked_for(manifest: TokenizerManifest) -> dict[str, Any]:
    """Its settings as they are stored, less what a source's record says of the text."""
    settings: dict[str, Any] = msgspec.json.decode(to_json(manifest.settings))
    for source in settings.pop("sources", []):
        for name in source.keys() - {"text_bytes", "share"}:
            settings[f"{source['name']}.{name}"] = source[name]
    return settings
