"""What is wrong with a template and its tokenizer, as far as that shows before any data is read."""

from collections.abc import Iterator

from textprep.chat.conversations import Conversation
from textprep.chat.delimiters import Setting
from textprep.chat.messages import BadConversation
from textprep.chat.offsets import OffsetEncoder
from textprep.chat.rule import DEFAULT, ChatRule
from textprep.chat.trials import ANSWER, ANSWERING, ASKING, QUESTION
from textprep.chat.writing import Writer, Written
from textprep.errors import UsageError
from textprep.tokenization.huggingface import HuggingFaceTokenizer

NEVER_STOPS = "so a model that is trained on this data may not learn to stop"


def template_warnings(rule: ChatRule, tokenizer: HuggingFaceTokenizer) -> list[str]:
    """Raises where no conversation could get a right mask."""
    writer, trial = Writer(rule, DEFAULT), Conversation([ASKING, ANSWERING])
    try:
        text = writer.template.render(writer.habits.reformed(trial)).text
        if QUESTION not in text or ANSWER not in text:
            raise UsageError(
                "The chat template does not write what the user and the assistant say. It must "
                "loop over `messages`, and write each one's `content`. Check --chat-template."
            )
        written = writer.write(trial)
    except BadConversation:
        return []  # it may need a system prompt, say. The records will tell
    if rule.loss == "all":
        return []
    trained = "".join(written.text[start:end] for start, end in written.spans)
    if ANSWER not in trained:
        raise UsageError(
            "The chat template's {% generation %} tags leave out the assistant's text, so none of "
            "it would be trained. Correct them, or remove them."
        )
    warnings = list(_about_the_ending(written, tokenizer))
    if QUESTION in trained:
        warnings.append("The chat template's {% generation %} tags enclose the user's text too.")
    if not writer.template.has_tags and not writer.finder.delimiters_in(Setting()).are_known:
        warnings.append(
            "The chat template has no plain loop over the messages, so each turn takes renders of "
            "its own, which is slow for long conversations. {% generation %} tags would spare them."
        )
    return warnings


def _about_the_ending(written: Written, tokenizer: HuggingFaceTokenizer) -> Iterator[str]:
    _, text, spans = written
    after_answer = text.index(ANSWER) + len(ANSWER)
    ending = text[after_answer : spans[-1][1]].strip()
    if not ending:
        where = "outside its {% generation %} tags" if text[after_answer:].strip() else "nowhere"
        yield (
            f"The chat template writes the token that ends the last turn {where}, {NEVER_STOPS}. "
            "Give a --chat-template in which the assistant's turn has it."
        )
        return
    ids, mask = OffsetEncoder(tokenizer, ()).encode(text, [(after_answer, spans[-1][1])])
    added = [own for own in ids[mask > 0].tolist() if own in tokenizer.added_ids]
    if not added:
        yield (
            f"The chat template ends a turn with {ending!r}, which is no special token of the "
            f"tokenizer, {NEVER_STOPS}. Add the template's tokens with --add-token."
        )
    elif not {tokenizer.roles.get("eos"), *tokenizer.end_candidates} & set(added):
        token = tokenizer.decode(added[-1:])
        yield (
            f"The chat template ends a turn with {token!r}, which is not the tokenizer's end "
            f"token, so generation will not stop there. Pass --eos-token {token!r}."
        )
