"""Rendering results for a terminal, a notebook, a web page or Markdown.

A result describes itself as a list of blocks, and one function here writes each format. Blocks hold plain
text, which may be a user's. Each format escapes it, and leaves out the empty blocks.
"""

import html
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from causal_ate.text.display import WIDTH, visible


@dataclass(frozen=True)
class Sentences:
    """Sentences that belong together. Each starts a line."""

    sentences: Sequence[str]

    def __bool__(self) -> bool:
        """Return whether any sentence is not empty."""
        return any(self.sentences)


@dataclass(frozen=True)
class Grid:
    """A table of text. `align` has "<" or ">" for the first columns, and the rest are aligned right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = "<"
    title: str = ""

    def __bool__(self) -> bool:
        """Return whether the table has any rows."""
        return bool(self.rows)

    @property
    def alignments(self) -> str:
        """The alignment of every column, as a string of "<" for left and ">" for right."""
        return self.align.ljust(len(self.header), ">")


Block = Sentences | Grid

_PIECE = re.compile(r"(?P<run>[\w@#:/.+%?=-]+)|.")
# What GitHub would turn into a link or a picture: mentions, addresses, numbers of issues, URLs and codes of
# emoji. These are set as code, and so are flags, which read better that way.
_LINKED = re.compile(r"@\w|#\d|\bGH-\d|://|www\.|:[\w+-]+:|^--\w", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]|~#$]")
# The position before a mark that would start a list or a rule.
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=[-+](?:[ -]|$)))")
_PAGE_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: auto; padding: 1rem }
p { margin: .5rem 0; overflow-wrap: anywhere }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: .5rem 0 2rem }
th, td { padding: .2rem .7rem; font-variant-numeric: tabular-nums }
th { border-bottom: 2px solid #888 }
tbody tr:nth-child(even) { background: #8882 }
@media print { table { display: table } }
"""


def verdict_list(
    entries: Iterable[tuple[str, str, str]], name_words: Callable[[list[str]], str] = ", ".join
) -> list[str]:
    """Return a sentence "Verdict (reason): words." for each verdict and reason, in the order they come.

    Each entry is a word, its verdict and the reason. `name_words` may shorten a long list of words.
    """
    grouped: dict[tuple[str, str], list[str]] = {}
    for word, verdict, reason in entries:
        grouped.setdefault((verdict, reason), []).append(word)
    return [
        f"{verdict.capitalize()} ({reason}): {name_words(words)}."
        for (verdict, reason), words in grouped.items()
    ]


def as_text(blocks: Iterable[Block]) -> str:
    """Return the blocks as plain text for a terminal, with a blank line between them.

    Sentences are wrapped, but tables are never cut to the terminal's width.
    """
    return "\n\n".join(
        "\n".join(_wrapped(block.sentences) if isinstance(block, Sentences) else _grid_lines(block))
        for block in blocks
        if block
    )


def as_html(blocks: Iterable[Block]) -> str:
    """Return the blocks as a fragment of HTML, for a notebook or the body of a page."""
    body = "".join(
        _paragraphs(block.sentences) if isinstance(block, Sentences) else _grid_html(block)
        for block in blocks
        if block
    )
    # The classes keep Jupyter from reading $...$ as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def as_page(title: str, blocks: Iterable[Block]) -> str:
    """Return the blocks as a whole HTML page, which has no script and loads nothing."""
    name = html.escape(visible(title))
    return (
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>{name}</title>\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        """content="default-src 'none'; style-src 'unsafe-inline'">\n"""
        f"<style>{_PAGE_STYLE}</style></head>\n<body><main><h1>{name}</h1>{as_html(blocks)}</main></body></html>\n"
    )


def as_markdown(blocks: Iterable[Block]) -> str:
    """Return the blocks as GitHub's Markdown, in which no text becomes markup, a link or a mention."""
    parts = []
    for block in blocks:
        if not block:
            continue
        sentences = block.sentences if isinstance(block, Sentences) else [block.title]
        parts += [_escape_markdown(sentence) for sentence in sentences if sentence]
        if isinstance(block, Grid):
            header, *rows = (list(map(_escape_markdown, row)) for row in (block.header, *block.rows))
            rule = [":--" if side == "<" else "--:" for side in block.alignments]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
    return "\n\n".join(parts)


def _escape_markdown(text: str) -> str:
    """Return the text escaped so that GitHub's Markdown shows it literally, with no markup or links."""

    def escaped(match: re.Match[str]) -> str:
        """Return one piece of the text as code if GitHub would link it, and otherwise escaped."""
        if match["run"] and _LINKED.search(match["run"]):
            return f"`{match['run']}`"  # a backslash does not stop GitHub from linking these
        return html.escape(_MARKUP.sub(r"\\\g<0>", match[0]), quote=False)

    return _BLOCK_START.sub(r"\g<0>\\", _PIECE.sub(escaped, visible(text).strip()))


def _wrapped(sentences: Iterable[str]) -> list[str]:
    """Return the sentences as lines that fit a terminal, with each sentence starting a new line."""
    return [
        line
        for sentence in sentences
        for line in textwrap.wrap(visible(sentence), WIDTH, break_on_hyphens=False)
    ]


def _grid_lines(grid: Grid) -> list[str]:
    """Return a table as lines of text: its title, and then its header and rows in aligned columns."""
    rows = [[visible(cell) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if side == "<" else padding + cell

    return _wrapped([grid.title]) + [
        "  ".join(map(padded, row, widths, grid.alignments)).rstrip() for row in rows
    ]


def _isolated(text: str) -> str:
    """Return the text as escaped HTML in a <bdi> element, so that it cannot reorder what is around it."""
    return f"<bdi>{html.escape(visible(text))}</bdi>"


def _paragraphs(sentences: Iterable[str]) -> str:
    """Return an HTML paragraph for each sentence that is not empty."""
    return "".join(f"<p>{_isolated(sentence)}</p>" for sentence in sentences if sentence)


def _grid_html(grid: Grid) -> str:
    """Return a table as HTML, after a paragraph with its title."""

    def row_html(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align: {"left" if side == "<" else "right"}">{_isolated(cell)}</{tag}>'
            for cell, side in zip(row, grid.alignments, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head, body = row_html("th", grid.header), "".join(row_html("td", row) for row in grid.rows)
    return f"{_paragraphs([grid.title])}<table><thead>{head}</thead><tbody>{body}</tbody></table>"
