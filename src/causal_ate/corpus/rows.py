"""The rows and rejections that every format's reader yields, and the limits that docs/input.md states."""

from typing import NamedTuple

from causal_ate.errors import UsageError
from causal_ate.text.display import without_contact_details

MAX_TEXT_CHARS = 1_000_000
# JSON can spell one character with twelve, and the record has other fields too.
MAX_RECORD_CHARS = 16 * MAX_TEXT_CHARS
MAX_LABEL_CHARS = 1_000
MAX_JSON_DEPTH = 100
# A list of words and a JSON array are loaded whole, so their files have a limit too.
MAX_LIST_BYTES = 64 << 20
MAX_JSON_ARRAY_BYTES = 512 << 20


def text_too_long(file: str, position: str) -> UsageError:
    """Return the error for a text that is longer than MAX_TEXT_CHARS."""
    return UsageError(
        f"{file}, {position}: a text is longer than the limit of {MAX_TEXT_CHARS:,} characters. "
        "Split it into shorter texts, or remove it."
    )


def record_too_long(file: str, position: str) -> UsageError:
    """Return the error for a record that is longer than MAX_RECORD_CHARS."""
    return UsageError(
        f"{file}, {position}: the record is longer than the limit of {MAX_RECORD_CHARS:,} characters. "
        "Check that the file has one record per line, and split or remove this one."
    )


def nested_too_deep(file: str, position: str) -> UsageError:
    """Return the error for a JSON record that is nested deeper than MAX_JSON_DEPTH."""
    return UsageError(
        f"{file}, {position}: the record is nested deeper than the limit of {MAX_JSON_DEPTH} levels. "
        "Flatten or remove it."
    )


# The reasons for which a row is rejected. Manifests store them as keys, so their wording must not change.
NO_TEXT = "no text"
NOT_TEXT = "text is not a string"
CONTEXT_NOT_TEXT = "context is not a string"
MORE_THAN_TEXT = "a message holds more than text"
INVALID_UNICODE = "invalid Unicode"
BROKEN_RECORD = "broken record"
WRONG_FIELD_COUNT = "wrong number of fields"
REPEATED_HEADER = "repeated header"
SUMMARY_ROW = "a total, not a text"
NO_LABEL = "no usable label"
NOT_A_SET = "label is a list of votes or of objects"
NOT_A_NUMBER = "label is not a number"
# Released manifests and audits have this as a key, so it keeps the command line's spelling.
OTHER_LABEL = "label is neither --positive nor --negative"

EXCERPT_CHARS = 200


class Row(NamedTuple):
    """A row of a corpus with a usable text, before any rule is applied to its label."""

    text: str
    label: str | None  # "" if the cell is empty, and None if no label column is read
    file: str
    position: str  # for messages, such as "line 3" or "row 3"
    extras: tuple[str, ...] = ()  # its cells in the extra columns
    context: str | None = None  # None if no context column is read


class Rejected(NamedTuple):
    """A row that cannot be used: where it is, why it was rejected, and the start of its content."""

    file: str
    position: str
    reason: str
    excerpt: str


def reject(file: str, position: str, reason: str, content: str) -> Rejected:
    """Return the rejection of the row at `position` in `file`, with a short excerpt of its `content`.

    The excerpt is stored and printed, so contact details in it are masked and invalid Unicode is escaped.
    """
    excerpt = without_contact_details(content[:EXCERPT_CHARS], cut_end=len(content) > EXCERPT_CHARS)
    excerpt = excerpt.rstrip("\n").encode("utf-8", "backslashreplace").decode()
    return Rejected(file, position, reason, excerpt[:EXCERPT_CHARS])


def checked_row(
    text: str, label: str | None, file: str, position: str, extras: tuple[str, ...] = ()
) -> Row | Rejected:
    """Return a row with these values, or its rejection if they cannot be used.

    A row is rejected for a blank text, an overlong label or invalid Unicode. A text that is longer than
    MAX_TEXT_CHARS raises a UsageError.
    """
    if len(text) > MAX_TEXT_CHARS:
        raise text_too_long(file, position)
    if not text or text.isspace():
        return reject(file, position, NO_TEXT, label or " ".join(extras))
    if label and len(label) > MAX_LABEL_CHARS:
        return reject(file, position, NO_LABEL, label)
    try:
        # Half a surrogate pair crashes Arrow and the tokenizers.
        text.encode()
        (label or "").encode()
    except UnicodeEncodeError:
        return reject(file, position, INVALID_UNICODE, text)
    return Row(text, label, file, position, extras)


def with_context(row: Row, context: str) -> Row | Rejected:
    """Return `row` with `context` set, or its rejection if the context is not valid Unicode.

    An empty string is a context too, as it is for the first message of a chat. A context that is longer than
    MAX_TEXT_CHARS raises a UsageError.
    """
    if len(context) > MAX_TEXT_CHARS:
        raise text_too_long(row.file, row.position)
    try:
        context.encode()
    except UnicodeEncodeError:
        return reject(row.file, row.position, INVALID_UNICODE, context)
    return row._replace(context=context)
