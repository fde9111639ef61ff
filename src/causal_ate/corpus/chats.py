"""Chats in JSON, which are lists of messages in the layout of OpenAI's fine-tuning files or ShareGPT."""

from typing import Any, TypeGuard

# The columns in which chats are looked for, in this order, if a file has no column called "text".
CHAT_COLUMNS = ("messages", "conversations", "conversation")
# OpenAI's layout, and then ShareGPT's.
_CONTENT_KEY_BY_SPEAKER_KEY = {"role": "content", "from": "value"}
_TOOL_CALL_KEYS = ("tool_calls", "function_call")


def is_chat(value: object) -> TypeGuard[list[Any]]:
    """Return whether `value` is a list that holds at least one chat message."""
    return isinstance(value, list) and any(map(_content_key, value))


def chat_text(messages: list[Any]) -> str | None:
    """Join the texts of `messages` with line breaks, leaving out empty ones.

    Return None if a message holds more than text, such as an image or a tool call.
    """
    lines = list(map(_message_text, messages))
    if None in lines:
        return None
    return "\n".join(line for line in lines if line)


def _content_key(value: object) -> str | None:
    """Return the key under which a chat message holds its content, or None if `value` is not a message."""
    if isinstance(value, dict):
        for speaker_key, content_key in _CONTENT_KEY_BY_SPEAKER_KEY.items():
            if speaker_key in value and content_key in value:
                return content_key
    return None


def _message_text(message: Any) -> str | None:
    """Return the text of one message, or None if it is not a message or holds more than text.

    A plain string counts as a message. Content that comes as a list of parts is joined with line breaks.
    """
    if isinstance(message, str):
        return message
    if not (key := _content_key(message)) or any(map(message.get, _TOOL_CALL_KEYS)):
        return None
    content = message[key] or ""
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        return "\n".join(map(str, parts)) if all(isinstance(part, str) for part in parts) else None
    return content if isinstance(content, str) else None
