"""Records to items, with any tokenizer. A bad one is reported with its file, line and field."""

import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from textprep.arrays import Array
from textprep.cleaning import clean
from textprep.config.base import SURROGATE
from textprep.config.evaluation import SampleSettings, SampleTokenSettings
from textprep.config.inputs import ReadingSettings
from textprep.errors import TextprepError, UsageError
from textprep.evaluation.layout import ID_LIMIT, BadField, Item, SampleRule, TokenId, check_item
from textprep.readers.documents import field_as_text
from textprep.readers.formats import format_by_name
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import InputFile
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.encoder import bounded_reference
from textprep.tokenizers.loading import extend_tokenizer, load_tokenizer

Encode: TypeAlias = Callable[[list[str]], Sequence[Any]]  # each text's ids

RAW = "_pretokenized"
FIELDS = {
    "generation": (f"inputs{RAW}", "inputs", f"targets{RAW}", "targets"),
    "multiple-choice": (f"inputs{RAW}", "inputs", f"choices{RAW}", "choices", "label"),
}


class LocatedItem(NamedTuple):
    item: Item
    file: int  # its number in the unit
    record: int
    is_sure: bool  # it makes a sample whatever `is_single_token` turns out to be
    id: str | None  # the value of --id-field


def read_items(reader: UnitReader, rule: SampleRule, encode: Encode) -> Iterator[LocatedItem]:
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
            is_sure = check_item(item, rule)
        except BadField as bad:
            cause = f"field {record.source_of(bad.field)!r} {bad.cause}"
            reader.reject(file, number, BadRecord(cause, bad.fix))
        else:
            reader.tally.text_bytes += record.text_bytes
            yield LocatedItem(item, file, number, is_sure, identifier)


def reading_settings(settings: SampleSettings, files: Iterable[InputFile]) -> ReadingSettings:
    """Plain text has no fields, so where they are needed such a name means JSON Lines."""
    reading = settings.section(ReadingSettings)
    unnamed = any(format_by_name(file.name) in (None, "text") for file in files)
    if unnamed and settings.kind in FIELDS and not reading.input_format:
        return reading.model_copy(update={"input_format": "json"})
    return reading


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
        (ids,) = self._encode(field, [cleaned])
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
            return self._encode(field, [self._text(field, text) for text in members]), is_flat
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

    def _encode(self, field: str, texts: list[str]) -> list[Array]:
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


def adapt_tokenizer(tokenizer: Any, settings: SampleTokenSettings) -> tuple[Encode, TokenId]:
    """A name, a path, an object or a function, as the two things that samples need of it."""
    parse = settings.special_tokens == "parse"
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(os.fspath(tokenizer), settings.tokenizer_pattern)
    if isinstance(tokenizer, Tokenizer):
        tokenizer = extend_tokenizer(tokenizer, settings)
        engine = bounded_reference(tokenizer, parse, settings.max_uncut_size)

        def encode_with_engine(texts: list[str]) -> list[Array]:
            return engine([text.encode() for text in texts]).to_arrays()

        return encode_with_engine, tokenizer.token_id
    for name in ("add_token", "unknown_token"):
        if getattr(settings, name):
            raise UsageError(f"{name} needs a tokenizer's name or path. Add it to the object.")
    encode = _plain_encode(tokenizer, parse)
    return partial(_encode_each, encode), partial(_look_up, tokenizer)


def _encode_each(encode: Callable[[str], Any], texts: list[str]) -> list[Any]:
    encoded = []
    for index, text in enumerate(texts):
        try:
            encoded.append(encode(text))
        except TextprepError as error:  # such as a word outside a closed vocabulary
            cause, _, fix = str(error).partition(". ")
            raise CannotEncode(index, cause.removesuffix("."), fix) from None
    return encoded


def _plain_encode(tokenizer: Any, parse: bool) -> Callable[[str], Any]:
    """Objects are known by their methods: transformers is slow to import, and may be absent."""
    if hasattr(tokenizer, "convert_tokens_to_ids"):
        return partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=not parse)
    if hasattr(tokenizer, "encode"):
        known = inspect.signature(tokenizer.encode).parameters
        wanted = {"add_special_tokens": False, "allowed_special": "all" if parse else None}
        return partial(tokenizer.encode, **{k: v for k, v in wanted.items() if k in known})
    if callable(tokenizer):
        return partial(tokenizer)
    raise UsageError(
        f"The tokenizer cannot be a {type(tokenizer).__name__}. "
        "Give a name, a path, a tokenizer object or a function from text to ids."
    )


def _look_up(tokenizer: Any, token: str) -> int | None:
    # Not by encoding it, which answers with the unknown token's id.
    if hasattr(tokenizer, "get_vocab"):
        table = tokenizer.get_vocab()
    else:
        table = getattr(tokenizer, "vocabulary", None) or getattr(tokenizer, "special_tokens", {})
    found: int | None = table.get(token)
    return found
