"""Each command's settings: its sections, and what must hold between them."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, PlainValidator, model_validator

from textprep.config.base import Names, Path, Section, flag, setting
from textprep.config.inputs import InputSettings
from textprep.config.phases import PhaseSettings
from textprep.config.quantities import Count, Share, Size, Whole
from textprep.config.sections import (
    BpeTraining,
    FramingSettings,
    PackingSettings,
    RunSettings,
    SelectionSettings,
    ShardSettings,
    ShrinkSettings,
    TemplateSettings,
    TokenizerSettings,
    VersionSettings,
)
from textprep.config.steps import (
    COMPANIONS,
    CorpusStepSettings,
    CurationSettings,
    LayoutSettings,
    Sql,
    is_dataset_object,
    is_ray_dataset,
)

BUDGET_AND_WEIGHTS = "token_budget and sources with a weight go together. Add the other."
CONCAT_CUTS_CHATS = "--pack concat would cut conversations across rows. Use best-fit, pad or none."
# Settings of a job that a source may replace. Not every command has them.
SOURCE_SELECTION = ("validation", "min_tokens")
NOT_BESIDE_SOURCES = ("inputs", "dataset", "dataset_object")
# The settings that are shorthand for steps. The second group is the whole job's.
STEP_KEYS = ("blocklist", "extract", "where", "apply", "clean", "language", "quality", "classifier")
DEDUP_KEYS = ("dedup", "near_dedup", "dedup_lines")
CORPUS_STEP_KEYS = ("decontaminate", *DEDUP_KEYS, "top")
MOST_EPOCHS = 100


def _step_tables(value: Any) -> tuple[dict[str, Any], ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(step, Mapping) for step in value):
        raise ValueError("write each step as a table under [[steps]], or in Python as a dict")
    return tuple({str(key).replace("-", "_"): step[key] for key in step} for step in value)


# Each kind of step checks its own table: see `steps/plan.py`.
Steps = Annotated[tuple[dict[str, Any], ...], PlainValidator(_step_tables)]


def _epochs(value: object) -> float | str | None:
    """A number, or else an expression."""
    if isinstance(value, str) and value.strip():
        try:
            value = float(value)
        except ValueError:
            return value
    if value is None:
        return None
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 < float(value) <= MOST_EPOCHS
    ):
        raise ValueError(f"it must be above 0 and at most {MOST_EPOCHS}, or an SQL expression")
    return float(value)


def _beside_steps(key: str) -> ValueError:
    return ValueError(
        f"{flag(key)} is set beside steps, so its place among them is not known. Make it one of "
        "the steps."
    )


class Job(InputSettings, RunSettings):
    """What every command that reads a corpus has."""

    title = "Job"
    output: Path = setting(..., "The folder to write, on a disk or in an object store.")
    limit: Count | None = setting(
        None, "Read only the first N records of each split or source, for a trial."
    )


class CuratedInputSettings(InputSettings, CurationSettings):
    """All that a source of a mix may set for itself."""

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | self.unused_curation()


class SourceSettings(CuratedInputSettings, LayoutSettings):
    """One part of a mix. A reading or curation setting that it leaves out is the job's."""

    title = "Job"
    name: str = setting(
        ..., "What the source is called. It may have letters, digits, - and _.", pattern=r"^[\w-]+$"
    )
    weight: float | None = setting(
        None,
        "Its share of the mix's tokens, in proportion to the other sources' weights.",
        gt=0,
        allow_inf_nan=False,
    )
    epochs: Annotated[float | str | None, PlainValidator(_epochs)] = setting(
        None,
        "How many times it is read. 2.5 is every document twice, and a sample once more. An SQL "
        "expression of fields gives each document its own number.",
    )
    balance: Sql | None = setting(
        None, "Divide its tokens among the values of this field, such as detected_language."
    )
    temperature: float | None = setting(
        None,
        "With balance, a value's share goes by its size to the power of 1 over this. Without it, "
        "the shares are equal.",
        ge=0.1,
        allow_inf_nan=False,
    )
    max_epochs: float | None = setting(
        None, "With balance, no value is read more often than this.", gt=0, le=MOST_EPOCHS
    )
    validation: Share | None = setting(None, "Its own share to set aside.", lt=1)
    min_tokens: Whole | None = setting(None, "Its own least length of a document.")
    steps: Steps = ()  # they run before the job's

    @property
    def selection(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in SOURCE_SELECTION}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def rounds(self) -> float:
        """Its epochs as a number. An expression says how often one round has each document."""
        return 1 if isinstance(self.epochs, str) else self.epochs or 0

    @property
    def amount(self) -> dict[str, Any]:
        """As a manifest records it."""
        balance = {"balance", "temperature", "max_epochs"} if self.balance else set()
        return self.model_dump(include={"weight", "epochs"} | balance)

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | self.unused_layout()

    def reading_mistakes(self) -> list[str]:
        return []  # the job looks for them, once this source has inherited its settings

    @model_validator(mode="before")
    @classmethod
    def _takes_a_dataset_as_inputs(cls, given: Any) -> Any:
        inputs = given.get("inputs") if isinstance(given, dict) else None
        if is_dataset_object(inputs) or is_ray_dataset(inputs):
            return given | {"inputs": (), "dataset_object": inputs}
        return given

    @model_validator(mode="after")
    def _its_balance_is_whole(self) -> Self:
        if bool(self.balance) != bool(self.temperature or self.max_epochs):
            raise ValueError("balance goes together with temperature or max_epochs. Add the other.")
        if self.max_epochs and isinstance(self.epochs, str):
            raise ValueError("max_epochs cannot limit an expression of epochs. Choose one of them.")
        if self.max_epochs and self.rounds > self.max_epochs:
            raise ValueError("Its epochs are above its max_epochs. Lower the first.")
        return self

    @model_validator(mode="after")
    def _its_steps_have_one_order(self) -> Self:
        for key in STEP_KEYS if self.steps else ():
            if getattr(self, key):  # it may still switch off one of the job's
                raise _beside_steps(key)
        return self


class CuratedJob(Job, CuratedInputSettings):
    """A job that takes the curation settings, and a mix."""

    sources: tuple[SourceSettings, ...] = ()
    steps: Steps = ()
    left_out: tuple[str, ...] = ()  # keys of a build's job file that would have dropped documents

    @property
    def needs_every_field(self) -> bool:
        has_steps = self.steps or any(source.steps for source in self.sources)
        reads_fields = self.where or self.apply or self.blocklist or self.language
        within = getattr(self, "dedup_within", None) or getattr(self, "group_by", None)
        return bool(super().needs_every_field or reads_fields or has_steps or within)

    @property
    def unapplied(self) -> list[str]:
        """What would keep documents out of the build's train split, and is ignored here."""
        of_sources = [
            name
            for source in self.sources
            for name, value in source.selection.items()
            if value and name not in type(self).model_fields
        ]
        return list(dict.fromkeys([*self.left_out, *of_sources]))

    def left_out_warnings(self, command: str) -> list[str]:
        return [
            f"{command} does not apply the job file's {name}, so it takes documents that the "
            "build would keep out of train."
            for name in self.unapplied
        ]

    def selection_of(self, source: SourceSettings) -> dict[str, Any]:
        """What the source sets for itself, and this command applies."""
        known = type(self).model_fields
        return {name: value for name, value in source.selection.items() if name in known}

    def of_source(self, source: SourceSettings) -> Self:
        """The job as this source sees it."""
        inherited = CuratedInputSettings.model_fields | LayoutSettings.model_fields
        overridden = source.model_fields_set & inherited.keys() & type(self).model_fields.keys()
        given = {name: getattr(source, name) for name in overridden} | self.selection_of(source)
        return self.model_copy(update=given | {"thresholds": self.thresholds | source.thresholds})

    @property
    def as_sources_see_it(self) -> list[Self]:
        """Without a mix, the job is its own source."""
        return [*map(self.of_source, self.sources)] or [self]

    @property
    def chat_by_source(self) -> list[bool]:
        """Preferences are messages too."""
        return [seen.reads_messages for seen in self.as_sources_see_it]

    @property
    def has_chat(self) -> bool:
        return any(self.chat_by_source)

    @property
    def has_only_chat(self) -> bool:
        return all(self.chat_by_source)

    @property
    def has_preferences(self) -> bool:
        """Then every source has."""
        return any(seen.preferences for seen in self.as_sources_see_it)

    def reading_mistakes(self) -> list[str]:
        """A source's setting must take effect there, and the job's in at least one source."""
        mistakes, unused = [], self.without_effect()
        for source in self.sources:
            after_inheriting = self.of_source(source).without_effect()
            for name in sorted(source.without_effect().keys() & after_inheriting.keys()):
                mistakes.append(f"In the source {source.name!r}: {after_inheriting[name]}")
            overridden = source.model_fields_set | source.thresholds.keys()
            for name in unused.keys() - after_inheriting.keys() - overridden:
                del unused[name]  # this source inherits it, and uses it
        return [*mistakes, *unused.values()]

    def unused_curation(self) -> dict[str, str]:
        """--gpus says where the work runs, so it also holds for the classifiers of a list."""
        tables = [*self.steps, *(table for source in self.sources for table in source.steps)]
        is_used = any("classifier" in table for table in tables)
        return {k: v for k, v in super().unused_curation().items() if k != "gpus" or not is_used}

    @model_validator(mode="before")
    @classmethod
    def _no_steps_setting_stands_outside_it(cls, given: Any) -> Any:
        """Even with its usual value, which may not be the one that holds in the step."""
        sources = given.get("sources") if isinstance(given, dict) else ()
        levels = [given, *(sources if isinstance(sources, list | tuple) else ())]
        keys = {
            key for level in levels if isinstance(level, Mapping) for key in level if level[key]
        }
        for step, names in COMPANIONS.items() if "steps" in keys else ():
            for name in (name for name in names if name in given and name != "gpus"):
                if not any(name in COMPANIONS.get(key, ()) for key in keys):
                    raise ValueError(
                        f"{flag(name)} has no effect beside steps. Move it into a step with {step}."
                    )
        return given

    @model_validator(mode="after")
    def _the_sources_are_apart(self) -> Self:
        if len({source.name for source in self.sources}) < len(self.sources):
            raise ValueError("Two sources have one name. Rename one.")
        for name in NOT_BESIDE_SOURCES if self.sources else ():
            self.refuse(name, "beside sources", "Give each source its own inputs.")
        if len({seen.preferences for seen in self.as_sources_see_it}) > 1:
            raise ValueError(
                "Only some sources have preferences, and no trainer takes those beside other "
                "documents. Set it for the whole job, or make two datasets."
            )
        return self

    @model_validator(mode="after")
    def _each_source_has_one_amount(self) -> Self:
        for source in self.sources:
            if getattr(self, "phases", ()):
                if source.weight or isinstance(source.epochs, float):
                    raise ValueError(
                        f"In the source {source.name!r}: the phases say how much of it is read. "
                        "Leave out its weight or epochs."
                    )
            elif (source.weight is None) == (
                source.epochs is None
            ) and "phases" not in self.left_out:
                raise ValueError(
                    f"In the source {source.name!r}: It needs either a weight or epochs."
                )
        return self

    @model_validator(mode="after")
    def _the_steps_have_one_order(self) -> Self:
        for key in (*STEP_KEYS, *CORPUS_STEP_KEYS) if self.steps else ():
            if key in self.model_fields_set:
                raise _beside_steps(key)
        return self


class SplittingJob(CuratedJob, SelectionSettings):
    """One that can set a validation split aside."""

    @property
    def validation_shares(self) -> list[float]:
        return [seen.validation for seen in self.as_sources_see_it]

    @property
    def has_uneven_validation(self) -> bool:
        """Then a text that two sources hold could be drawn in one of them alone."""
        return len(set(self.validation_shares)) > 1

    @property
    def split_field(self) -> str | None:
        """The documents that agree in it go to one split."""
        return getattr(self, "group_by", None) or ("repo" if self.code else None)

    @property
    def has_split_keys(self) -> bool:
        """Whether validation goes by something other than a document's whole text."""
        return self.has_preferences or any(seen.split_field for seen in self.as_sources_see_it)

    @model_validator(mode="after")
    def _what_belongs_together_has_one_split(self) -> Self:
        if self.has_split_keys and self.holdout:
            what = "prompt" if self.has_preferences else "repository"
            raise ValueError(f"--holdout could put one {what} in both splits. Use --validation.")
        return self


class BuildJob(
    SplittingJob,
    TokenizerSettings,
    TemplateSettings,
    FramingSettings,
    CorpusStepSettings,
    LayoutSettings,
    PackingSettings,
    ShardSettings,
    VersionSettings,
):
    title = "Versions"
    append: bool = setting(
        False, "Add only the new input files, as new shards, and change no old shard."
    )
    phases: tuple[PhaseSettings, ...] = ()

    @property
    def mix(self) -> tuple[SourceSettings, ...]:
        """The sources whose amounts are to be met."""
        return self.sources

    def of_phase(self, number: int) -> "PhaseJob":
        """The job that writes this phase's dataset."""
        phase = self.phases[number]
        given = phase.model_dump(include={"token_budget", "seq_len", "pack"}, exclude_none=True)
        given["phases"] = self.phases[: number + 1]
        given["sources"] = tuple(
            source.model_copy(update={"weight": phase.weight_of(source.name) or None})
            for source in self.sources
        )
        return PhaseJob.model_construct(self.model_fields_set | {*given}, **dict(self) | given)

    @property
    def pack_in_effect(self) -> str:
        if self.has_preferences:
            return "none"
        return "best-fit" if self.has_chat and "pack" not in self.model_fields_set else self.pack

    @property
    def limits_lengths(self) -> bool:
        return self.keeps_documents_in_a_row or self.has_preferences

    @property
    def makes_samples(self) -> bool:
        """Whether its shards hold a record's ids otherwise than its blocks do."""
        return self.has_preferences or self.loss == "each" or self.has_layout

    @property
    def has_groups(self) -> bool:
        return any(seen.group_by for seen in self.as_sources_see_it)

    @property
    def has_layout(self) -> bool:
        return self.has_groups or any(seen.fim for seen in self.as_sources_see_it)

    def without_effect(self) -> dict[str, str]:
        found = super().without_effect() | self.unused_layout()
        for name in ("group_by", "fim") if self.reads_messages else ():
            found |= self.complaint(name, f"with {self.messages_flag}", "Leave it out.")
        return found

    def reading_mistakes(self) -> list[str]:
        """A chat source must not inherit a layout, which only the job's own check would allow."""
        return super().reading_mistakes() + [
            f"In the source {source.name!r}: messages cannot be joined or rewritten. Set group_by "
            "and fim in the sources that hold code."
            for source, seen in zip(self.sources, self.as_sources_see_it, strict=False)
            if seen.reads_messages and seen.recorded_layout
        ]

    @property
    def added_tokens(self) -> int:
        """To each document. A conversation has only what its template writes."""
        return 0 if self.reads_messages else bool(self.bos) + self.eos

    @property
    def most_tokens(self) -> int | None:
        """How many tokens of its own a document may have, where a longer one is dropped."""
        if self.limits_lengths and (self.reads_messages or self.overflow == "drop"):
            return self.seq_len - self.added_tokens
        return None

    @model_validator(mode="after")
    def _the_preference_settings_are_used(self) -> Self:
        if not self.has_preferences:
            return self
        given = {name: getattr(self, name) for name in self.model_fields_set}
        for name in ("loss", "bos", "eos", "delimiter", "pad_id"):
            if given.get(name):
                raise ValueError(f"{flag(name)} has no effect with --preferences. Leave it out.")
        if {given.get("pack"), *(phase.pack for phase in self.phases)} - {"none", None}:
            raise ValueError("With --preferences each record is a row. Leave out --pack.")
        if given.get("overflow", "drop") != "drop":
            raise ValueError(
                f"--overflow {self.overflow} would cut answers short, which changes what is "
                "preferred. Use drop."
            )
        return self

    @model_validator(mode="after")
    def _the_chat_settings_are_used(self) -> Self:
        if not self.has_chat:
            for name in TemplateSettings.model_fields:
                self.refuse(name, "without --chat", "Add that, or leave it out.")
            if self.overflow == "truncate":
                raise ValueError("--overflow truncate is for --chat. Use split, chop or drop.")
        elif self.pack_in_effect == "concat":
            raise ValueError(CONCAT_CUTS_CHATS)
        if self.has_only_chat:
            given = self.model_fields_set
            for name in ("bos", "eos", "delimiter"):
                if name in given and getattr(self, name):
                    raise ValueError(
                        f"{flag(name)} has no effect with --chat: a conversation has just what "
                        "its template writes, and is never split. Leave it out."
                    )
            if "overflow" in given and self.overflow in ("split", "chop"):
                raise ValueError(
                    f"--overflow {self.overflow} would cut conversations across rows. "
                    "Use drop or truncate."
                )
        return self

    @model_validator(mode="after")
    def _the_mix_is_whole(self) -> Self:
        if self.phases:
            self.refuse("token_budget", "beside phases", "Give each phase its own.")
            self.refuse("holdout", "beside phases", "Use --validation.")
        elif self.token_budget and not any(source.weight for source in self.sources):
            raise ValueError(BUDGET_AND_WEIGHTS)
        if self.sources:
            self.refuse("holdout", "beside sources", "Give each source its own inputs.")
        elif not (self.shuffle or self.phases or self.has_layout):
            self.refuse("seed", "without --shuffle", "Add that, or leave it out.")
        return self

    @model_validator(mode="after")
    def _the_phases_fit(self) -> Self:
        # Some disks take two names that differ only in case for one folder.
        if len({phase.name.casefold() for phase in self.phases}) < len(self.phases):
            raise ValueError("Two phases have one name. Rename one.")
        names: list[Any] = [source.name for source in self.sources]
        for phase in self.phases:
            try:
                phase.check_sources(names)
                for name, seen in zip(names or [None], self.as_sources_see_it, strict=True):
                    if seen.chat and phase.pack == "concat" and phase.weight_of(name):
                        raise ValueError(CONCAT_CUTS_CHATS)
                    if seen.chat and phase.pack == "concat" and seen.validation:
                        raise ValueError(
                            f"{CONCAT_CUTS_CHATS} Or give the source {name!r} validation = 0, "
                            "since every phase has its validation documents."
                        )
                if self.overflow == "truncate" and (phase.seq_len or phase.pack):
                    raise ValueError(
                        "--overflow truncate cuts each conversation once, for the job's rows. "
                        "Use --overflow drop, or leave out the phase's seq_len and pack."
                    )
            except ValueError as error:
                raise ValueError(f"In the phase {phase.name!r}: {error}") from None
        for source in self.sources if self.phases else ():
            if not any(phase.weight_of(source.name) for phase in self.phases):
                raise ValueError(
                    f"No phase has the source {source.name!r}. Add it to a phase's weights, or "
                    "remove it."
                )
        return self

    @model_validator(mode="after")
    def _it_can_be_appended_to(self) -> Self:
        if self.append and (self.phases or any(source.balance for source in self.sources)):
            raise ValueError(
                f"--append cannot keep {'phases' if self.phases else 'a balance'}, since old "
                "shards stay as they are. Build without it: a refresh tokenizes only the new files."
            )
        if self.append and any(source.weight for source in self.sources):
            raise ValueError(
                "--append cannot keep a source at its weight, since old shards stay as they are. "
                "Give each source epochs in its place."
            )
        corpora: list[InputSettings] = [self, *self.sources]
        if self.append and any(corpus.dataset_object is not None for corpus in corpora):
            raise ValueError(
                "--append tells new input from old by its files, and a dataset object has none. "
                "Write each batch to files of its own, and name their folder."
            )
        return self


class PhaseJob(BuildJob):
    """A job with phases, as one of them sees it. That is the last of its `phases`."""

    @property
    def mix(self) -> tuple[SourceSettings, ...]:
        return self.sources or (SourceSettings.model_construct(name="", weight=1.0),)


class TrainBpeJob(CuratedJob, BpeTraining, ShrinkSettings):
    title = "Running"
    token_budget: Count | None = None  # no flag, since it goes with a job file's sources
    merge_shards: Whole | None = setting(
        None,
        "Divide the counted text among this many merge shards. By default, as few as it fits in.",
        gt=0,
        le=64,
    )

    @model_validator(mode="after")
    def _the_size_is_positive(self) -> Self:
        if self.vocab_size < 1:
            raise ValueError(f"--vocab-size cannot be {self.vocab_size}. Try 32000.")
        return self

    @model_validator(mode="after")
    def _it_learns_from_train_alone(self) -> Self:
        """The limits on length count tokens, of which there are none yet, and hide nothing."""
        if names := [name for name in self.unapplied if name not in ("min_tokens", "overflow")]:
            raise ValueError(
                f"train-bpe cannot apply the job file's {' and '.join(names)}, and would learn "
                "from text that the build keeps out of train. Run `textprep curate` with this job "
                "file and give train-bpe its output, or give train-bpe a job file without them."
            )
        return self

    @model_validator(mode="after")
    def _the_shares_are_known(self) -> Self:
        """Weights alone say what share each source has. Beside epochs, they need a total."""
        for source in self.sources:
            if source.balance or isinstance(source.epochs, str):
                raise ValueError(
                    f"In the source {source.name!r}: train-bpe weighs whole sources, so it takes "
                    "no balance and no expression of epochs. Give the source a weight or a number."
                )
        weighted = [source for source in self.sources if source.weight]
        is_needed = 0 < len(weighted) < len(self.sources)
        if (is_needed and not self.token_budget) or (self.token_budget and not weighted):
            raise ValueError(BUDGET_AND_WEIGHTS)
        return self


class TrainWordsJob(Job, ShrinkSettings):
    title = "Tokenizer"
    unknown_token: str | None = setting(
        None,
        "Add this token, such as <unk>, to stand for every word that the corpus lacks. Without "
        "it, the tokenizer refuses a text with a new word.",
        min_length=1,
    )


TOKEN_FORMATS = ("npy", "megatron", "nanotron", "llmc", "bin")  # of a build's job file


class RecordShardSettings(Section):
    title = "Shards"
    format: Literal["parquet", "jsonl"] = setting(
        "parquet", "The output's file format: `parquet` or `jsonl`. Both are compressed with zstd."
    )
    shard_size: Size = setting(
        128_000_000, "About how large each output file, or shard, should be.", ge=1000
    )


def each_once(sources: Any) -> Any:
    """A source needs no amount here."""

    def completed(source: Any) -> Any:
        lacks_amount = isinstance(source, Mapping) and not source.keys() & {"weight", "epochs"}
        return {**source, "epochs": 1} if lacks_amount else source

    return list(map(completed, sources)) if isinstance(sources, list | tuple) else sources


class CurateJob(SplittingJob, CorpusStepSettings, RecordShardSettings, VersionSettings):
    title = "Selection"
    sources: Annotated[tuple[SourceSettings, ...], BeforeValidator(each_once)] = ()
    seed: Whole = setting(0, "The seed for --shuffle.")
    drop_field: Names = setting(
        (), "Leave this field out of the records. Write a.b for a nested one."
    )
    token_budget: Count | None = None  # no flag: a build's job file may have it

    @property
    def needs_every_field(self) -> bool:
        return True

    def amount_warnings(self) -> list[str]:
        """A mix's amounts are counted in tokens, and there are none."""
        is_asked = {
            "weight": any(source.weight for source in self.sources),
            "epochs": any(source.epochs not in (None, 1) for source in self.sources),
            "balance": any(source.balance for source in self.sources),
            "token_budget": bool(self.token_budget),
        }
        if ignored := " and ".join(name for name in is_asked if is_asked[name]):
            return [
                f"curate counts no tokens, so it ignores {ignored}, and takes each record once."
            ]
        return []

    @model_validator(mode="after")
    def _the_order_is_used(self) -> Self:
        if self.sources:
            self.refuse("holdout", "beside sources", "Give each source its own inputs.")
        elif not self.shuffle:
            self.refuse("seed", "without --shuffle", "Add that, or leave it out.")
        return self


SelectingJob: TypeAlias = BuildJob | CurateJob


class CompareJob(CuratedJob, TokenizerSettings):
    title = "Sampling"
    without_flags = (
        *("inputs", "output", "limit", "tokenizer", "add_token", "max_rejected"),
        "unknown_token",
        *RunSettings.model_fields,
    )
    output: Path = os.devnull  # a job file's is kept out of the input
    sources: Annotated[tuple[SourceSettings, ...], BeforeValidator(each_once)] = ()
    sample_size: Size = setting(
        10_000_000, "How much text to draw from each source, such as 50MB.", ge=1000
    )
    seed: Whole = setting(0, "Another number draws another sample.")
