"""Records to items. A bad one is reported with its file, line and field."""

import json
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.cleaning import clean
from textprep.config.base import SURROGATE
from textprep.config.evaluation import SampleSettings
from textprep.config.sections import Reading
from textprep.evaluation.encoding import Encode
from textprep.evaluation.layout import BadField, Item, check
from textprep.evaluation.rule import ID_LIMIT, SampleRule
from textprep.readers.documents import field_as_text
from textprep.readers.formats import format_by_name
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import InputFile
from textprep.tokenizers.base import CannotEncode

RAW = "_pretokenized"
FIELDS = {
    "generation": (f"inputs{RAW}", "inputs", f"targets{RAW}", "targets"),
    "multiple-choice": (f"inputs{RAW}", "inputs", f"choices{RAW}", "choices", "label"),
}


class Found(NamedTuple):
    item: Item
    file: int  # its number in the unit
    record: int
    is_sure: bool  # it makes a sample whatever `is_single_token` turns out to be
    id: str | None  # the value of --id-field


def reading_of(settings: SampleSettings, files: Iterable[InputFile]) -> Reading:
    """Plain text has no fields, so where they are needed such a name means JSON Lines."""
    reading = settings.section(Reading)
    unnamed = any(format_by_name(file.name) in (None, "text") for file in files)
    if unnamed and settings.kind in FIELDS and not reading.input_format:
        return reading.model_copy(update={"input_format": "json"})
    return reading


def items_of(reader: UnitReader, rule: SampleRule, encode: Encode) -> Iterator[Found]:
    id_field = reader.settings.id_field
    fields = reader.settings.wanted_fields(*FIELDS.get(rule.kind, ()))
    for file, number, values in reader.records(fields):
        identifier = field_as_text(values, reader.settings, "id_field") if id_field else None
        if isinstance(identifier, BadRecord):
            reader.reject(file, number, identifier)
            continue
        record = _Record(values, reader, encode)
        try:
            item = record.question(rule) if rule.kind in FIELDS else record.document()
            is_sure = check(item, rule)
        except BadField as bad:
            cause = f"field {record.source_of(bad.field)!r} {bad.cause}"
            reader.reject(file, number, BadRecord(cause, bad.fix))
        else:
            reader.tally.text_bytes += record.text_bytes
            yield Found(item, file, number, is_sure, identifier)


class _Record:
    def __init__(self, values: dict[str, Any], reader: UnitReader, encode: Encode) -> None:
        self.values, self.reader, self.encode = values, reader, encode
        self.text_bytes = 0

    def source_of(self, field: str) -> str:
        """Null counts as absent: in a table, every row has every column."""
        is_raw = self.values.get(field) is None and self.values.get(field + RAW) is not None
        return field + RAW if is_raw else field

    def question(self, rule: SampleRule) -> Item:
        contexts, is_flat = self._id_lists("inputs")
        if contexts and not is_flat:
            raise BadField("inputs", "has several contexts", "Give one text or one list of ids.")
        context = contexts[0] if contexts else np.empty(0, np.int64)
        if rule.kind == "generation":
            return Item(context, self._id_lists("targets")[0])
        choices, is_flat = self._id_lists("choices")
        if is_flat:
            raise BadField("choices", "is not a list of choices", "Give a list of them.")
        return Item(context, choices, self._label())

    def document(self) -> Item:
        field = self.reader.settings.text_field
        try:
            steps = [field] if field in self.values else field.split(".")
            value: Any = reduce(lambda outer, step: outer[step], steps, self.values)
        except (KeyError, TypeError):
            raise BadField(field, "is missing", "Name the text with --text-field.") from None
        text = self._text(field, "" if value is None else value)
        cleaned = clean([text.encode()], self.reader.settings.clean)[0].decode()
        (ids,) = self._encoded(field, [cleaned])
        # Of the text as it was read, so that perplexities compare whatever the cleaning.
        return Item(ids, [], words=text.strip().count(" ") + 1)

    def _id_lists(self, field: str) -> tuple[list[Array], bool]:
        """And whether the field has one bare text or id list, not a list of them."""
        source = self.source_of(field)
        value, is_raw = self.values.get(source), source != field
        if value is None:
            raise BadField(field, f"is missing, and so is {field + RAW!r}", "Add one of them.")
        if value == []:
            return [], False
        is_flat = not isinstance(value, list) or not (is_raw or isinstance(value[0], list))
        members = [value] if is_flat else value
        if is_raw:
            return self._encoded(field, [self._text(field, text) for text in members]), is_flat
        for ids in members:
            if not isinstance(ids, list) or not all(
                type(id_) is int and 0 <= id_ < ID_LIMIT for id_ in ids
            ):
                fix = f"Ids run from 0 to {ID_LIMIT - 1}; raw text belongs in {field + RAW!r}."
                raise BadField(field, "holds something other than ids", fix)
        return [np.array(ids, np.int64) for ids in members], is_flat

    def _text(self, field: str, value: object) -> str:
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                fix = "Name the file's encoding with --encoding."
                raise BadField(field, "is not valid text in the file's encoding", fix) from None
        if not isinstance(value, str):
            raise BadField(field, "holds something other than text")
        text, replaced = SURROGATE.subn("\ufffd", value)
        self.reader.tally.surrogates += replaced
        return text

    def _encoded(self, field: str, texts: list[str]) -> list[Array]:
        self.text_bytes += sum(len(text.encode()) for text in texts)
        try:
            return [np.array(ids, np.int64) for ids in self.encode(texts)]
        except CannotEncode as error:
            raise BadField(field, f"cannot be tokenized: {error.cause}", error.fix) from None

    def _label(self) -> str:
        if "label" not in self.values:
            raise BadField("label", "is missing", "Add it; null will do.")
        label = self.values["label"]
        try:
            return json.dumps(self._text("label", label) if isinstance(label, bytes) else label)
        except TypeError:
            raise BadField("label", "is no value that JSON can hold") from None
