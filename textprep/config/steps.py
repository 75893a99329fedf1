"""The settings of the steps."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, PlainValidator, model_validator

from textprep.config.base import Names, Path, Paths, Section, comma_list, setting
from textprep.config.quantities import Score, Share, Whole
from textprep.config.rules import Thresholds, as_thresholds, check_rule_sets

Function: TypeAlias = Callable[[Any], Any]
Extractor: TypeAlias = Literal["resiliparse", "trafilatura", "auto"]

# By each step's key, the settings that may stand beside it.
COMPANIONS = {
    "blocklist": ("url_field",),
    "apply": ("apply_version", "apply_batch_size"),
    "language": ("language_threshold", "language_model"),
    "quality": ("thresholds",),
    "classifier": ("classifier_label", "min_score", "max_score", "gpus"),
    "decontaminate": ("decontaminate_field", "max_too_short"),
    "dedup": ("dedup_within",),
    "near_dedup": ("near_threshold", "dedup_within"),
    "dedup_lines": ("dedup_within",),
    "top": ("by", "within"),
}


def _none_if_false(value: object) -> object:
    """TOML has no null, with which a source could switch off a step of its job."""
    return None if value is False else value


def _conditions(value: object) -> object:
    """A list of one may be written as its condition, and an empty one as None or False."""
    return () if value is None or value is False else [value] if isinstance(value, str) else value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("it is empty")
    return value


Sql = Annotated[str, AfterValidator(_not_blank)]


def _listed(value: object) -> object:
    """An unset shell variable must not switch a filter off."""
    names = comma_list(value)
    if not names and value not in ([], ()):
        raise ValueError("it is empty")
    return names


def _functions(value: Any) -> tuple[str | Function, ...]:
    functions = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(function, str) or callable(function) for function in functions):
        raise ValueError("write it like module:function or file.py:function")
    return functions


class CurationSettings(Section):
    title = "Curation"
    blocklist: Paths = setting(
        (),
        "Drop the records whose domain, host or URL is in this file, or in this folder of UT1's "
        "lists.",
    )
    url_field: str = setting("url", "The field that holds the URL, for --blocklist.")
    extract: Annotated[Extractor | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "Take the text field for HTML, and extract its main text with `resiliparse` or "
        "`trafilatura`. WARC files get `resiliparse` by default. `auto` is `resiliparse` for WARC "
        "and .html files alone.",
    )
    where: Annotated[tuple[Sql, ...], BeforeValidator(_conditions)] = setting(
        (),
        'Keep only the records whose fields pass this SQL condition, such as "score > 3". With '
        "several, a record must pass them all.",
    )
    apply: Annotated[tuple[str | Function, ...], PlainValidator(_functions)] = setting(
        (),
        "Run your function on each record. It returns the text, a dict of fields, or None to drop "
        "the record. Name it as module:function or file.py:function.",
    )
    apply_version: str | None = setting(
        None,
        "Any label. Change it to make --apply run again, after a change that textprep cannot see, "
        "as in a database on a server or in a model that compiled code loads.",
    )
    apply_batch_size: Whole | None = setting(
        None,
        "Give the function of --apply a list of up to this many records. It returns a list with a "
        "result for each.",
        gt=0,
    )
    language: Annotated[Names, BeforeValidator(_listed)] = setting(
        (),
        "Keep only the documents in these languages, such as en,de. With `any`, keep each whose "
        "likeliest language reaches the threshold.",
    )
    language_threshold: Share = setting(
        0.65, "The least score, from 0 to 1, that a document needs for one of those languages."
    )
    language_model: Annotated[Path | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "A fastText model that detects languages, by its path or Hub name. By default, CLD2 "
        "detects them.",
    )
    quality: Annotated[Names, BeforeValidator(_listed), AfterValidator(check_rule_sets)] = setting(
        (),
        "Drop the documents that fail these published quality rules: `gopher`, "
        "`gopher-repetition`, `c4`, `fineweb`, `refinedweb` or `code`. They apply in the order "
        "given, with each language's limits after --language.",
    )
    thresholds: Annotated[Thresholds, PlainValidator(as_thresholds)] = setting(
        {},
        "Change one limit of --quality, as in gopher.min_words=100. The value `false` switches a "
        "rule off.",
    )
    classifier: Annotated[Path | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "A fastText or transformers model that scores each document, by its path or Hub name.",
    )
    classifier_label: str | None = setting(
        None, "The classifier's label whose score counts. A model with one output needs none."
    )
    min_score: Score = setting(
        0.5,
        "The least score that a document needs. The default is for a label's probability, and "
        "does not hold beside --max-score, --top or a step's name.",
    )
    max_score: Score | None = setting(None, "The greatest score that a document may have.")
    gpus: Whole = setting(
        0, "With 1, a transformers classifier runs on GPUs, with one worker on each.", le=1
    )

    def unused_curation(self) -> dict[str, str]:
        """A complaint about each setting whose step is not asked for, by its name."""
        found: dict[str, str] = {}
        for step in ("blocklist", "apply", "language", "classifier"):
            for name in () if getattr(self, step) else COMPANIONS[step]:
                found |= self.complaint(name, f"without --{step}", "Add that, or leave it out.")
        for name in self.thresholds:
            if (rule_set := name.partition(".")[0]) not in self.quality:
                found[name] = (
                    f"The threshold {name} has no effect without --quality {rule_set}. "
                    "Add that, or leave it out."
                )
        return found


def _zero_if_false(value: object) -> object:
    return 0 if value is False else value


class LayoutSettings(Section):
    """The two steps that act as documents become tokens, and so come after all others."""

    title = "Code"
    group_by: Annotated[str | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "Join the files that have the same value in this field, such as `repo`, into one document. "
        "Validation takes whole groups.",
        min_length=1,
    )
    fim: Annotated[Share, BeforeValidator(_zero_if_false)] = setting(
        0.0, "Rewrite this share of the documents for filling in the middle."
    )
    fim_spm: Share = setting(0.0, "The share of those in which the suffix comes first.")
    fim_layout: Literal["megatron", "dolma"] = setting(
        "megatron",
        "With the suffix first, `megatron` is PRE SUF suffix MID prefix middle, and `dolma` is SUF "
        "suffix PRE prefix MID middle.",
    )
    fim_tokens: Annotated[Names, BeforeValidator(comma_list)] = setting(
        (),
        "The markers of the prefix, the suffix and the middle, in this order, and perhaps one that "
        "ends the middle. By default, those that the tokenizer has.",
    )

    @property
    def recorded_layout(self) -> dict[str, Any]:
        """Those that take effect. A manifest names no others."""
        names = [*["group_by"] * bool(self.group_by), *LAYOUT_STEPS["fim"] * bool(self.fim)]
        return self.model_dump(mode="json", include=set(names))

    def unused_layout(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name in () if self.fim else LAYOUT_STEPS["fim"]:
            found |= self.complaint(name, "without --fim", "Add that, or leave it out.")
        if not self.fim_spm:
            found |= self.complaint("fim_layout", "without --fim-spm", "Add that, or leave it out.")
        return found

    @model_validator(mode="before")
    @classmethod
    def _takes_them_from_steps(cls, given: Any) -> Any:
        return lift_layout_steps(given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _the_markers_are_in_order(self) -> Self:
        names = [token.lower() for token in self.fim_tokens]
        is_swapped = len(names) > 2 and "mid" in names[1] and "suf" in names[2]
        if is_swapped or len(names) not in (0, 3, 4) or len({*self.fim_tokens}) < len(names):
            raise ValueError(
                "--fim-tokens takes the markers of the prefix, the suffix and the middle, in this "
                "order, and perhaps one for the end."
            )
        return self


# By each one's key, all that its table may have.
LAYOUT_STEPS = {"group_by": ("group_by",), "fim": ("fim", "fim_spm", "fim_layout", "fim_tokens")}


def lift_layout_steps(given: dict[str, Any]) -> dict[str, Any]:
    """Such tables at the end of `steps` become top-level keys. Those that are there already win."""
    if not isinstance(given.get("steps"), list | tuple):
        return given
    steps, lifted = list(given["steps"]), dict[str, Any]()
    while steps and isinstance(steps[-1], Mapping):
        table = {str(key).replace("-", "_"): value for key, value in steps[-1].items()}
        keys = [key for key in LAYOUT_STEPS if key in table and key not in lifted]
        if not keys or not table.keys() <= {*LAYOUT_STEPS[keys[0]]}:
            break
        steps.pop()
        lifted |= table if given.get(keys[0], True) else {}
    return lifted | given | {"steps": steps}


def is_dataset_object(value: object) -> bool:
    """Such as a `datasets.Dataset`. That library is slow to import."""
    return type(value).__module__.startswith("datasets.")


def is_ray_dataset(value: object) -> bool:
    data = sys.modules.get("ray.data")  # whoever has such a dataset has imported this
    return data is not None and isinstance(value, data.Dataset)


def _benchmarks(value: Any) -> tuple[Any, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    benchmarks = tuple(os.fspath(name) if isinstance(name, os.PathLike) else name for name in given)
    if not all((isinstance(name, str) and name) or is_dataset_object(name) for name in benchmarks):
        raise ValueError("name each benchmark by its path, its URL or its name on the Hub")
    return benchmarks


class CorpusStepSettings(Section):
    title = "Selection"
    near_dedup: bool = setting(
        False, "Drop each document whose text is nearly the same as an earlier one's."
    )
    near_threshold: Share = setting(
        0.8, "How alike two texts must be for --near-dedup, from 0.5 to 1.", ge=0.5
    )
    dedup_lines: Annotated[Whole | None, BeforeValidator(_none_if_false)] = setting(
        None, "Remove every line that stands in more than this many documents.", gt=0
    )
    dedup_within: Annotated[str | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "For each kind of dedup, compare only the documents that have the same value in this "
        "field, such as one crawl's.",
    )
    top: Annotated[Share | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "Keep the best documents, up to this share of the tokens, such as 10%. `curate` counts "
        "bytes.",
        gt=0,
    )
    by: Sql | None = setting(
        None,
        "What --top ranks by, the highest first: a field, or an SQL expression of fields. By "
        "default, the classifier's score.",
    )
    within: Sql | None = setting(
        None, "Take --top's share of each value of this field apart, such as detected_language."
    )
    decontaminate: Annotated[tuple[Any, ...], PlainValidator(_benchmarks)] = setting(
        (),
        "Drop the training documents that hold an item of this benchmark. Name it by its files or "
        "its Hub name.",
    )
    decontaminate_field: Names = setting(
        (),
        "Look only for this field of the benchmark's items. By default, every long field is "
        "looked for.",
    )
    max_too_short: Share = setting(
        0.1,
        "Refuse a benchmark if more than this share of its items are too short to look for, since "
        "the documents that hold those stay.",
    )

    @model_validator(mode="after")
    def _the_details_are_used(self) -> Self:
        if not self.near_dedup:
            self.refuse("near_threshold", "without --near-dedup", "Add that, or leave it out.")
        if not (getattr(self, "dedup", False) or self.near_dedup or self.dedup_lines):
            clashing = "without --dedup, --near-dedup or --dedup-lines"
            self.refuse("dedup_within", clashing, "Add one, or leave it out.")
        for name in () if self.top else COMPANIONS["top"]:
            self.refuse(name, "without --top", "Add that, or leave it out.")
        if not self.decontaminate:
            fix = "Add that, or leave it out."
            self.refuse("decontaminate_field", "without --decontaminate", fix)
        return self
