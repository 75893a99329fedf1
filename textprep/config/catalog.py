"""A command's settings as people read them. `--help` and docs/settings.md are both made from it."""

import inspect
from typing import NamedTuple

from pydantic.fields import FieldInfo

from textprep.config.base import Section, choices_of, flag, is_switch
from textprep.config.quantities import format_size

# The sections' titles, in the order in which they are shown.
TOPICS = (
    *("Job", "Tokenizer", "Start, end and pad tokens", "Packing", "Evaluation samples", "Sampling"),
    *("Curation", "Selection", "Chat", "Code", "Input", "Reading", "Bad input", "Shards"),
    *("Versions", "Running"),
)
# What stands for a value, where its type does not say enough.
PLACEHOLDERS = {
    "FOLDER": ("output", "cache_dir"),
    "FILE": ("chat_template", "blocklist"),
    "MODEL": ("classifier", "language_model"),
    "SIZE": ("shard_size", "sample_size", "max_record_size", "max_uncut_size"),
    "FIELD": (
        *("text_field", "id_field", "records_field", "messages_field"),
        *("decontaminate_field", "drop_field", "url_field", "dedup_within", "within", "balance"),
        "group_by",
    ),
    "TOKEN": ("allowed_special", "fim_tokens"),
    "BENCHMARK": ("decontaminate",),
    "SCORE": ("language_threshold", "min_score", "max_score"),
    "NAME": ("tokenizer", "format", "input_format", "encoding", "dataset", "dataset_config"),
    "ID,ID": ("delimiter",),
    "RULE=N": ("thresholds",),
    "SQL": ("where", "by"),
    "FUNCTION": ("apply",),
    "DATE": ("chat_date",),
    "JSON": ("chat_template_kwargs",),
}


class Setting(NamedTuple):
    key: str
    topic: str
    meaning: str
    placeholder: str | None  # None for a switch, which takes no value
    choices: tuple[str, ...]
    default: str | None  # None where leaving it out sets nothing
    is_repeatable: bool
    is_required: bool

    @property
    def flag(self) -> str:
        return flag(self.key)

    @property
    def off_flag(self) -> str:
        """Of a switch."""
        return flag(f"no_{self.key}")


def settings_of(kind: type[Section]) -> list[Setting]:
    """Those that users give it, by topic, and within a topic section by section."""
    settings = [
        _setting(key, section.title, kind.model_fields[key])
        for section in kind.__mro__
        if issubclass(section, Section)
        for key in inspect.get_annotations(section)
        if key in kind.model_fields and kind.model_fields[key].description
        if key not in kind.without_flags and not _is_inherited(section, key)
    ]
    return sorted(settings, key=lambda setting: TOPICS.index(setting.topic))


def _is_inherited(section: type[Section], key: str) -> bool:
    return any(key in base.model_fields for base in section.__bases__ if issubclass(base, Section))


def _setting(key: str, topic: str, field: FieldInfo) -> Setting:
    placeholder = _placeholder(key, field)
    return Setting(
        key=key,
        topic=topic,
        meaning=str(field.description),
        placeholder=placeholder,
        choices=choices_of(field.annotation),
        default=None if field.is_required() else _shown(field.default, placeholder),
        is_repeatable=isinstance(field.default, tuple | dict),
        is_required=field.is_required(),
    )


def _placeholder(key: str, field: FieldInfo) -> str | None:
    if is_switch(field.annotation):
        return None
    if named := [word for word, keys in PLACEHOLDERS.items() if key in keys]:
        return named[0]
    if key.endswith("_token"):
        return "TOKEN"
    if choices_of(field.annotation) or isinstance(field.default, tuple):
        return "NAME"
    kind = repr(field.annotation)
    return "SHARE" if "float" in kind else "N" if "int" in kind else "TEXT"


def _shown(default: object, placeholder: str | None) -> str | None:
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, tuple | dict):
        return " ".join(default) or None
    if isinstance(default, int) and placeholder == "SIZE":
        return format_size(default).replace(".0 ", "")
    if isinstance(default, float):
        return f"{default:g}"
    return None if default is None else str(default)
