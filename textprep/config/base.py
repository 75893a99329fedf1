"""What every section of settings is made of."""

import os
import re
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

SectionType = TypeVar("SectionType", bound="Section")

PLACES = (
    *("inputs", "output", "cache_dir", "tokenizer", "chat_template"),
    *("apply", "blocklist", "classifier", "language_model", "decontaminate"),
)
SURROGATE = re.compile("[\ud800-\udfff]")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _not_empty(value: str) -> str:
    if not value:
        raise ValueError("it is empty")
    return value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


def comma_list(value: object) -> object:
    """Both "a,b" and ["a,b", "c"] list their parts."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return value
    return [part for item in items for part in re.split(r"[,\s]+", item) if part]


def _unescaped(value: object) -> object:
    """Shells make a tab or a newline hard to type."""
    if not isinstance(value, str):
        return value
    return value.replace("\\t", "\t").replace("\\n", "\n")


Path = Annotated[str, BeforeValidator(_as_text), AfterValidator(_not_empty)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(_as_list)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Typed = Annotated[str, BeforeValidator(_unescaped), AfterValidator(_not_empty)]


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default=default, description=description, **limits)


def later_setting(description: str) -> Any:
    """One that manifests name only if it is given, so that older ones keep their bytes."""
    return setting(None, description, exclude_if=lambda value: value is None)


def choices_of(annotation: Any) -> tuple[str, ...]:
    """The values of a `Literal`, also of an optional one. Other types have none."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for part in get_args(annotation) for choice in choices_of(part))


def is_switch(annotation: Any) -> bool:
    return annotation in (bool, bool | None)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    title: ClassVar[str] = ""  # its heading in --help; see `catalog.TOPICS`
    # What it inherits and has no use for. Neither --help nor the manual lists these.
    without_flags: ClassVar[tuple[str, ...]] = ()

    @field_validator("*")
    @classmethod
    def _is_unicode(cls, value: object, info: ValidationInfo) -> object:
        """Bytes that the locale cannot decode may name a file, and nothing else."""
        if info.field_name not in PLACES and isinstance(value, str | tuple):
            if any(isinstance(part, str) and SURROGATE.search(part) for part in value):
                raise ValueError("it is not valid text in this locale; try PYTHONUTF8=1")
        return value

    def section(self, kind: type[SectionType]) -> SectionType:
        return kind.model_construct(**{name: getattr(self, name) for name in kind.model_fields})

    def as_recorded(self, *kinds: type["Section"]) -> dict[str, Any]:
        """These sections' settings, as a manifest holds them."""
        recorded: dict[str, Any] = {}
        for kind in kinds:
            recorded |= self.section(kind).model_dump(mode="json")
        return recorded

    def differs_from_default(self, name: str) -> bool:
        return bool(getattr(self, name) != type(self).model_fields[name].default)

    def refuse(self, name: str, clashing: str, fix: str) -> None:
        """A setting that would be ignored is a mistake worth stopping for."""
        if complaint := self.complaint(name, clashing, fix):
            raise ValueError(complaint[name])

    def complaint(self, name: str, clashing: str, fix: str) -> dict[str, str]:
        """What `refuse` would say, by the setting's name. Empty if it has its default."""
        if not self.differs_from_default(name):
            return {}
        return {name: f"{flag(name)} has no effect {clashing}. {fix}"}
