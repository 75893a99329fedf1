"""Records to batches of conversations: what `readers/documents.py` does for texts."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from textprep.chat.conversations import conversation_of
from textprep.chat.messages import (
    ASSISTANT,
    REASONING_FIELDS,
    BadConversation,
    Conversation,
    are_parts,
)
from textprep.chat.preferences import preference_of
from textprep.chat.tables import remove_absent_fields
from textprep.cleaning import mask_private
from textprep.config.base import SURROGATE
from textprep.config.inputs import ParsingSettings
from textprep.readers.documents import Batch, drop_record, id_of, place_table, size_of
from textprep.readers.fields import FIELDS
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import Found, UnitReader

# Less than for texts: a conversation is held as messages, as JSON, as text and as it is rendered.
BATCH_BYTES = 4 << 20
BYTES_PER_CONVERSATION = 256


def conversation_batches(
    reader: UnitReader, with_records: bool, records: Iterator[Found]
) -> Iterator[Batch]:
    while batch := _next_batch(reader, with_records, records):
        yield batch


def _next_batch(reader: UnitReader, with_records: bool, records: Iterator[Found]) -> Batch | None:
    conversations, identities, places, ids, whole, size = [], [], [], [], [], 0
    for found in records:
        file, number, record = found
        try:
            conversation, identity = _read(record, reader, file)
        except BadConversation as problem:
            reader.reject(file, number, BadRecord(str(problem), problem.fix))
            continue
        if isinstance(id := id_of(reader, file, record), BadRecord):
            reader.reject(file, number, id)
            continue
        if not conversation.messages:
            drop_record(reader, found, "empty")
            continue
        conversations.append(conversation)
        identities.append(identity)
        places.append((file, number, reader.ordinal))
        ids.append(id)
        size += len(identity) + len(id or "") + BYTES_PER_CONVERSATION
        if with_records:
            whole.append(record)
            size += size_of(record)
        if size >= BATCH_BYTES:
            break
    if not conversations:
        return None
    files, numbers, ordinals = zip(*places, strict=True)
    texts = [conversation.text().encode() for conversation in conversations]
    table = place_table(files, numbers, ordinals, ids)
    return Batch(texts, table, whole or None, conversations=conversations, identities=identities)


def conversation_in(
    record: dict[str, Any], settings: ParsingSettings, schema: pa.Schema | None
) -> Conversation:
    """`schema` is that of the record's file, if it is a table. The record loses its nulls then."""
    field = settings.main_field
    for column in schema or ():
        if column.name.lower() in (*FIELDS, field.partition(".")[0].lower()):
            remove_absent_fields(record.get(column.name), column.type)
    if settings.preferences:
        return preference_of(record, schema is not None, settings.plain_strings)
    return conversation_of(record, field, is_of_table=schema is not None)


def _read(record: dict[str, Any], reader: UnitReader, file: int) -> tuple[Conversation, bytes]:
    conversation = conversation_in(record, reader.settings, reader.provenance(file).schema)
    try:
        return conversation, conversation.identity
    except UnicodeEncodeError:

        def without_surrogates(text: str) -> str:
            text, replaced = SURROGATE.subn("\ufffd", text)
            reader.tally.surrogates += replaced
            return text

        conversation = conversation.with_each_text(without_surrogates)
        return conversation, conversation.identity
    except (TypeError, ValueError, RecursionError) as error:  # from a function of --apply
        raise BadConversation(f"the messages are not made of JSON's types ({error})") from None


def dialogues(batch: Batch) -> list[bytes]:
    """The texts without system prompts. A long one that is shared would make them all alike."""
    return [chat.text(with_instructions=False).encode() for chat in batch.conversations or ()]


def parts_to_compare(conversation: Conversation) -> tuple[bytes, bytes, bytes]:
    """Its questions, with the tools' results; its answers; and a pair's rejected side."""
    if conversation.sides:
        parts = [*conversation.split(), [], []][:3]
    else:
        parts = [[], [], []]
        for message in conversation.messages:
            parts[message["role"] == ASSISTANT].append(message)
    questions, answers, rejected = (conversation.text_of(part, False).encode() for part in parts)
    return questions, answers, rejected


def texts_to_edit(batch: Batch) -> list[bytes]:
    """A cleaner takes each content and reasoning alone. It could break a tool call's JSON."""
    uncut = [conversation.uncut() for conversation in batch.conversations or ()]
    return [holder[name].encode() for holder, name in _places_of_texts(uncut)]


def with_edited_texts(batch: Batch, texts: list[bytes], masks: Sequence[str]) -> Batch:
    """`masks` are the cleaners that must reach tools, calls and results too, and keep JSON."""
    originals = [conversation.uncut() for conversation in batch.conversations or ()]
    copies = [conversation.with_each_text(str) for conversation in originals]
    for (holder, name), text in zip(list(_places_of_texts(copies)), texts, strict=True):
        holder[name] = text.decode()
    conversations = []
    for original, copy in zip(originals, copies, strict=True):
        if masks and (not copy.is_plain or copy.tools or copy.variables):
            parts = [copy.messages, copy.tools, dict(copy.variables)]
            messages, tools, variables = mask_private(parts, masks)
            edited = original.with_messages(messages)._replace(tools=tools, variables=variables)
        else:
            edited = original.with_messages(copy.messages)
        conversations.append(edited.cut())
    return batch._replace(
        texts=[conversation.text().encode() for conversation in conversations],
        conversations=conversations,
        identities=[conversation.identity for conversation in conversations],
    )


def _places_of_texts(conversations: list[Conversation]) -> Iterator[tuple[dict[str, Any], str]]:
    for message in chain.from_iterable(chat.messages for chat in conversations):
        for name in ("content", *REASONING_FIELDS):
            if isinstance(message.get(name), str):
                yield message, name
        if are_parts(message.get("content")):
            yield from ((part, "text") for part in message["content"])
