"""Checks that the argument which a caller passes as texts really holds texts.

Python iterates over a dictionary or a DataFrame by its keys, so without these checks the names of its columns
would be scored.
"""

from collections.abc import Iterable, Iterator, Mapping


def has_columns(value: object) -> bool:
    """Return whether `value` is a mapping, or a table of pandas, polars, Arrow or `datasets`."""
    # Look at the type and not the object, since a pandas Series exposes its index's labels as attributes.
    return isinstance(value, Mapping) or any(
        hasattr(type(value), name) for name in ("columns", "column_names")
    )


def checked_texts(texts: Iterable[str], function_name: str) -> Iterator[str]:
    """Yield each of the texts, after checking that it is a string.

    Raises a `TypeError` for a single string, a whole table or an item that is not a string. The message
    starts with `function_name`, the name of the function that the user called.
    """
    if isinstance(texts, str | bytes):
        raise TypeError(
            f"{function_name} takes several texts, and not one string. Put a single text in a list."
        )
    if has_columns(texts):
        raise TypeError(
            f"{function_name} takes a list of texts, and not a whole {type(texts).__name__}. Give the "
            "column that holds them, such as data['text']."
        )
    # An Arrow array would yield its own scalars.
    for index, text in enumerate(texts.to_pylist() if hasattr(texts, "to_pylist") else texts):
        if not isinstance(text, str):
            raise TypeError(
                f"{function_name} takes a list of texts, but the item at index {index} is {text!r:.60}. "
                "Give a string for each, and leave out or fill in missing values."
            )
        yield text


def checked_text(text: str) -> str:
    """Return `text` unchanged, or raise a `TypeError` if it is not a string."""
    if not isinstance(text, str):
        raise TypeError(
            f"One text is needed, as a string, and not {text!r:.60}. For several, use score_many."
        )
    return text
