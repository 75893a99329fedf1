"""The settings of evaluation samples."""

from numbers import Integral
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BeforeValidator, model_validator

from textprep.config.base import Section, setting
from textprep.config.inputs import ReadingSettings
from textprep.config.jobs import Job
from textprep.config.quantities import Size, Whole
from textprep.config.sections import TokenizerSettings, VersionSettings

Kind: TypeAlias = Literal["generation", "multiple-choice", "language-model"]

TEXT_SETTINGS = ("text_field", "text_mode", "separator", "clean")
IGNORED: dict[Kind, tuple[str, ...]] = {
    "generation": ("generation_length", "use_multitask_encoding", *TEXT_SETTINGS),
    "multiple-choice": ("max_gen_length", "generation_length", "unidirectional", *TEXT_SETTINGS),
    "language-model": ("max_gen_length", "use_multitask_encoding"),
}


def _spelled(value: object) -> object:
    return str(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


NameOrId = Annotated[str, BeforeValidator(_spelled)]


class SampleLayoutSettings(Section):
    title = "Evaluation samples"
    kind: Kind = setting(..., "Which kind of sample to make.")
    max_seq_length: Whole = setting(2048, "The most tokens in a sample.", gt=0, le=1 << 24)
    max_gen_length: Whole = setting(
        128, "For generation: how many tokens of room are left for the answer.", le=1 << 24
    )
    generation_length: Whole = setting(
        256, "For language-model: how many tokens each window lies beyond the one before."
    )
    use_task_mask: bool = setting(
        False,
        "Make the blank a --gmask-token, and let the answer's positions follow the context's.",
    )
    use_multitask_encoding: bool = setting(
        False, "For multiple-choice: a choice's positions count on from the blank."
    )
    unidirectional: bool = setting(False, "With --use-task-mask: no position sees a later one.")

    @model_validator(mode="after")
    def _samples_can_exist(self) -> Self:
        length = self.max_seq_length
        if self.unidirectional and not self.use_task_mask:
            raise ValueError("--unidirectional needs --use-task-mask. Add that, or leave it out.")
        if self.kind == "generation" and length < self.max_gen_length + 2:
            raise ValueError(
                f"--max-seq-length {length} has no room for a mask, sop and --max-gen-length "
                f"{self.max_gen_length}. Raise the first or lower the second."
            )
        if self.kind == "language-model" and not 0 < self.generation_length < length:
            raise ValueError(
                f"--generation-length cannot be {self.generation_length}: the stride must be at "
                f"least 1 and less than --max-seq-length {length}, or tokens are skipped."
            )
        return self


class SampleTokenSettings(TokenizerSettings):
    title = "Tokenizer"
    # A prompt spells out its blank, so the default differs from that of a build.
    special_tokens: Literal["text", "parse"] = setting(
        "parse",
        "Where raw text spells out a special token such as [MASK], `parse` gives that token's id, "
        "and `text` encodes it as ordinary text.",
    )
    mask_token: NameOrId = setting("[MASK]", "The token, or the id, that marks a short blank.")
    gmask_token: NameOrId = setting(
        "[gMASK]", "The token, or the id, that marks the blank with --use-task-mask."
    )
    sop_token: NameOrId = setting("sop", "The token, or the id, that starts an answer.")


class SampleSettings(ReadingSettings, SampleTokenSettings, SampleLayoutSettings):
    """What a dataset and a job share."""


class EvalSamplesJob(Job, SampleSettings, VersionSettings):
    title = "Shards"
    without_flags = ("chat", "messages_field", "preferences", "plain_strings", "code")
    shard_size: Size = setting(
        128_000_000, "About how large each output file should be, before compression.", ge=1000
    )

    @model_validator(mode="after")
    def _settings_are_used(self) -> Self:
        for name in (*IGNORED[self.kind], "chat", "preferences", "code"):
            self.refuse(name, f"on {self.kind} samples", "Leave it out.")
        if self.dataset_object is not None and self.kind != "language-model":
            raise ValueError(f"{self.kind} samples need files. Save the dataset, and name them.")
        return self
