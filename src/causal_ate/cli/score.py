"""Score texts by the effects of their words."""

import argparse
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from causal_ate.cli.flags import OneColumn, add_settings, keywords, parsed
from causal_ate.cli.output import add_format_flags, show, show_csv, show_json, tell
from causal_ate.corpus import Tally, check_tally, open_files, read_batches, read_lines
from causal_ate.corpus.files import format_by_name
from causal_ate.errors import UsageError
from causal_ate.facade import Table, check_has_effects
from causal_ate.keywords import Scorer
from causal_ate.scoring import SCORERS, check_scorer
from causal_ate.settings import kinds
from causal_ate.settings.shared import FileSettings
from causal_ate.text.display import format_number

EXAMPLES = """\
  causal-ate score out "you absolute idiot" --explain
  causal-ate score out --file comments.txt --csv
  causal-ate score out --file comments.csv --text-column comment > scored.csv
  cat comments.txt | causal-ate score out --json"""

_FIGURES = ["score", "n_words", "n_unknown", "n_unmeasured"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `score` to its parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of build")
    parser.add_argument(
        "texts", nargs="*", metavar="TEXT", help="the texts to score (default: each line of stdin)"
    )
    parser.add_argument("--file", metavar="FILE", help='a file with one text on each line, or "-" for stdin')
    parser.add_argument(
        "--text-column",
        action=OneColumn,
        metavar="NAME",
        help="read --file as a corpus, score this column, and print CSV that keeps the others",
    )
    parser.add_argument(
        "-p",
        "--p",
        type=parsed(kinds.NORM),
        default=math.inf,
        help="the p of the Lp norm over a text's effects (default: inf, which takes the largest)",
    )
    parser.add_argument(
        "--scorer", choices=SCORERS, default="paper", help="how words' effects make a score (default: paper)"
    )
    parser.add_argument("--explain", action="store_true", help="give each word's span and effect")
    add_format_flags(parser, "print a JSON object on each line")
    add_settings(parser, FileSettings)


def run(options: argparse.Namespace) -> None:
    """Score the texts from the arguments, a file or stdin, and print each one's result as it is ready."""
    is_csv = options.csv or (options.text_column and not options.json)
    if options.explain and is_csv:
        raise UsageError("--explain has no CSV form. Use --json.")
    check_scorer(options.scorer, options.p)
    table, settings = Table.load(options.table), FileSettings(**keywords(options, FileSettings))
    check_has_effects(table.store)
    score = partial(_score_row, table, p=options.p, scorer=options.scorer, with_words=options.explain)
    if options.text_column:
        columns, results = _scored_rows(options, settings, score)
    else:
        columns, results = [*_FIGURES, "text"], map(score, _plain_texts(options, settings))
    if is_csv:
        show_csv(columns, results, as_data=bool(options.text_column))
        return
    for result in results:
        if options.json:
            show_json(result)
            continue
        show(f"{format_number(result['score'])}  {result['text']}")
        for word in result.get("words", ()):
            remark = "" if word["ate"] is not None else " (not measured)" if word["known"] else " (unknown)"
            show(f"  {format_number(word['ate']):>8}  {word['start']}:{word['end']}  {word['word']}{remark}")


def _scored_rows(
    options: argparse.Namespace, settings: FileSettings, score: Callable[[str], dict[str, Any]]
) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """Score one column of a file with `score`, and return the output's column names and its rows.

    Each row keeps the file's own cells, and gains the figures. The rows are read and scored as they are used.
    """
    if not options.file or options.texts or options.after_dashes:
        raise UsageError("--text-column names a column of --file. Give that file, and no other text.")
    name = options.text_column
    corpus = open_files([options.file], replace(settings.read_options(name, None), every_column=True))
    for note in corpus.notes:
        tell(note)
    input_columns = list(
        dict.fromkeys(column for part in corpus.parts for column in _unique_names([name, *part.extra_names]))
    )
    score_columns = _unique_names([*input_columns, *_FIGURES, "words"])[len(input_columns) :]
    empty_row = dict.fromkeys(input_columns, "")

    def rows() -> Iterator[dict[str, Any]]:
        tally = Tally()
        for part in corpus.parts:
            names = _unique_names([name, *part.extra_names])
            for batch in read_batches(part, None):
                tally += batch.tally
                for row in batch.rejected:
                    tell(f"Skipped {row.file}, {row.position}: {row.reason}.")
                for text, extras in zip(batch.texts, batch.extras, strict=True):
                    result, cells = score(text), zip(names, (text, *extras), strict=True)
                    figures = (result[key] for key in (*_FIGURES, "words") if key in result)
                    yield empty_row | dict(cells) | dict(zip(score_columns, figures, strict=False))
        check_tally(tally, None, settings.max_rejected, None)

    return [*input_columns, *score_columns[: len(_FIGURES)]], rows()


def _unique_names(names: Iterable[str]) -> list[str]:
    """Return the names in order, with a number added to any that is already taken, as in `score_2`."""
    unique: list[str] = []
    for name in names:
        candidates = (name, *(f"{name}_{n}" for n in range(2, len(unique) + 3)))
        unique.append(next(candidate for candidate in candidates if candidate not in unique))
    return unique


def _plain_texts(options: argparse.Namespace, settings: FileSettings) -> Iterable[str]:
    """Return the texts to score when no column is named: the arguments, or the lines of a file or stdin."""
    if file_keywords := sorted(settings.file_options.keys() - {"encoding"}):
        raise UsageError(f"`{file_keywords[0]}` describes a file with columns. Add --text-column NAME.")
    if options.file and format_by_name(options.file):
        tell(f"Each line of {options.file} is scored as a text. To score one column, add --text-column NAME.")
    texts: list[str] = options.texts + options.after_dashes
    if texts and options.file:
        raise UsageError("Both texts and --file were given. Give one of them.")
    if texts and texts != ["-"]:
        return texts
    if not texts and options.file is None and sys.stdin.isatty():
        raise UsageError("There is no text to score. Give texts, --file FILE, or lines on stdin.")
    return read_lines(options.file or "-", settings.encoding)


def _score_row(table: Table, text: str, p: float, scorer: Scorer, with_words: bool) -> dict[str, Any]:
    """Return one text's score and its counts of words, and each word's effect too if `with_words`."""
    explanation = table.explain(text, p, scorer=scorer)
    result = {
        "text": text,
        "score": explanation.score,
        "n_words": len(explanation.words),
        "n_unknown": explanation.n_unknown,
        "n_unmeasured": explanation.n_unmeasured,
    }
    return result | {"words": [asdict(word) for word in explanation.words]} if with_words else result
