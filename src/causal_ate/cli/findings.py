"""List the words and phrases that get harmless texts flagged."""

import argparse
from typing import Any

from causal_ate.cli.flags import add_settings, keywords
from causal_ate.cli.output import add_format_flags, show_blocks, show_csv, show_json, tell
from causal_ate.errors import UsageError
from causal_ate.settings.analyses import FindingsSettings
from causal_ate.table.store import Store
from causal_ate.text.rendering import Grid, Sentences

EXAMPLES = """\
  causal-ate findings out
  causal-ate findings out --identity-terms groups.txt --csv > findings.csv"""

_OF_TEXTS = (
    "The first counts are of the corpus's texts that are flagged because of the word, out of those that hold "
    "it. Ignoring the word would free the first kind and miss the second."
)
_OF_PROBES = "A probe puts the word into {texts}, and its lift is how far their scores rise."
_OF_SLURS = "The list cannot tell a slur from a name: read the texts with `causal-ate show`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE")
    add_settings(parser, FindingsSettings)
    add_format_flags(parser, "print a JSON array of rows")


def run(options: argparse.Namespace) -> None:
    from causal_ate.findings.word_findings import COLUMNS, findings_of, why_no_findings  # SciPy loads slowly

    settings, table = FindingsSettings(**keywords(options, FindingsSettings)), Store.load(options.table)
    if reason := why_no_findings(table):
        raise UsageError(reason)
    found = findings_of(table, settings, tell)
    rows = found.rows.to_pylist()
    if options.json or options.csv:
        show_json(rows) if options.json else show_csv(COLUMNS, rows)
        for sentence in [*found.doubts(), found.on_groups(), *found.others()]:
            tell(sentence)
        return
    header, notes = ["word"], []
    has_counts = any(row["false_positives"] is not None for row in rows)
    if has_counts:
        header += [f"{found.negative_name} flagged", "95% interval", f"{found.positive_name} caught"]
        notes.append(_OF_TEXTS)
    if has_probes := any(row["n_slots"] for row in rows):
        header += ["flagged when put in", "lift", "probe"]
        notes.append(_OF_PROBES.format(texts=found.texts))
    cells = [
        [
            found.spelling(row["word"]),
            *_counts(row) * has_counts,
            *_probe(row) * has_probes,
            "yes" * row["is_identity_term"],
        ]
        for row in rows
    ]
    align = "<" + ">>>" * has_counts + ">><" * has_probes + "<"
    show_blocks(
        [
            Sentences([found.sentence(), found.on_groups()]),
            Grid([*header, "identity term"], cells, align),
            Sentences([" ".join([*notes, _OF_SLURS])] if rows else []),
            Sentences(found.others()),
        ]
    )


def _counts(row: dict[str, Any]) -> list[str]:
    if row["false_positives"] is None:
        return ["-"] * 3
    if row["shown_by"] == "probes":
        flagged = ["not shown", "-"]
    else:
        flagged = [
            f"{row['false_positives']:z,.0f} of {row['n_negative']:,}",
            f"{max(row['false_positives_low'], 0):,.0f} to {row['false_positives_high']:z,.0f}",
        ]
    return [*flagged, f"{max(row['true_positives'], 0):,.0f} of {row['n_positive']:,}"]


def _probe(row: dict[str, Any]) -> list[str]:
    if not row["n_slots"]:
        return ["-"] * 3
    return [
        f"{row['flag_rate'] * row['n_slots']:.0f} of {row['n_slots']}",
        f"{row['lift']:z.2f}",
        row["verdict"],
    ]
