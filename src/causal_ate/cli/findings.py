"""List the words and phrases that get harmless texts flagged."""

import argparse
from typing import TYPE_CHECKING, Any

from causal_ate.cli.flags import add_settings, keywords
from causal_ate.cli.output import add_format_flags, show_blocks, show_csv, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.settings.analyses import FindingsSettings
from causal_ate.table.store import Store
from causal_ate.text.rendering import Block, Grid, Sentences

if TYPE_CHECKING:
    from causal_ate.findings.word_findings import Findings

EXAMPLES = """\
  causal-ate findings out
  causal-ate findings out --identity-terms groups.txt --csv > findings.csv"""

_CORPUS_KEY = (
    "Of the corpus's texts that hold the word, the first columns count those that are flagged because of it. "
    "Ignoring the word would stop flagging the {negative} ones, and miss the {positive} ones."
)
_PROBE_KEY = (
    "A probe puts the word into {texts}, and its lift is how far their scores rise. A trigger clearly gets "
    "more of them flagged than ordinary words do."
)
_SLURS_NOTE = "The list cannot tell a slur from a group's name, so read the texts with `causal-ate show`."
_NO_FIGURES = ("-", "-", "-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the table, the findings' settings and the flags for JSON and CSV to the command's parser."""
    parser.add_argument("table", metavar="TABLE", help="the output of probe or build")
    add_settings(parser, FindingsSettings)
    add_format_flags(parser, "print a JSON array with a row for each finding")


def run(options: argparse.Namespace) -> None:
    """Print a table's findings, and then what it shows about the words that are not findings."""
    from causal_ate.findings.word_findings import COLUMNS, findings_of, why_no_findings  # SciPy loads slowly

    settings, table = FindingsSettings(**keywords(options, FindingsSettings)), Store.load(options.table)
    if reason := why_no_findings(table):
        raise UsageError(reason)
    findings = findings_of(table, settings, tell)
    if not (options.json or options.csv):
        show_blocks(_blocks(findings))
        return
    if options.json:
        show_json(findings.rows.to_pylist())
    else:
        show_csv(COLUMNS, findings.rows.to_pylist())
    for sentence in [*findings.doubts(), findings.groups_note(), *findings.other_word_sentences()]:
        tell(sentence)


def _blocks(findings: "Findings") -> list[Block]:
    """Return the findings for the renderer: their count, their table with its key, and the other words.

    The table has columns only for the kinds of evidence that some finding has.
    """
    rows = findings.rows.to_pylist()
    header, align, key = ["word"], "<", []
    cells = [[findings.spelling(row["word"])] for row in rows]
    if any(row["false_positives"] is not None for row in rows):
        header += [f"{findings.negative_name} flagged", "95% interval", f"{findings.positive_name} caught"]
        align += ">>>"
        key.append(_CORPUS_KEY.format(negative=findings.negative_name, positive=findings.positive_name))
        for line, row in zip(cells, rows, strict=True):
            line += _corpus_cells(row)
    if any(row["n_slots"] for row in rows):
        header += ["flagged when put in", "lift", "probe"]
        align += ">><"
        key.append(_PROBE_KEY.format(texts=findings.probe_texts_name))
        for line, row in zip(cells, rows, strict=True):
            line += _probe_cells(row)
    for line, row in zip(cells, rows, strict=True):
        line.append("yes" if row["is_identity_term"] else "")
    return [
        Sentences([findings.headline(), findings.groups_note()]),
        Grid([*header, "identity term"], cells, f"{align}<"),
        Sentences([" ".join([*key, _SLURS_NOTE])] if rows else []),
        Sentences(findings.other_word_sentences()),
    ]


def _corpus_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    """Return a finding's harmless texts flagged, their interval and its abusive texts caught, as text."""
    if row["false_positives"] is None:
        return _NO_FIGURES
    caught = f"{max(row['true_positives'], 0):,.0f} of {row['n_positive']:,}"
    if row["shown_by"] == "probes":
        return "cannot tell", "-", caught
    flagged = f"{row['false_positives']:z,.0f} of {row['n_negative']:,}"
    interval = f"{max(row['false_positives_low'], 0):,.0f} to {row['false_positives_high']:z,.0f}"
    return flagged, interval, caught


def _probe_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    """Return the count of flagged texts, the lift and the verdict of a finding's probe, as text."""
    if not row["n_slots"]:
        return _NO_FIGURES
    flagged = f"{row['flag_rate'] * row['n_slots']:.0f} of {row['n_slots']}"
    return flagged, f"{row['lift']:z.2f}", row["verdict"]
