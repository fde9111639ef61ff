"""Estimate when a language model memorised its training texts, and for how long."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from causal_ate.cli.flags import OneColumn, add_settings, keywords, parsed
from causal_ate.cli.output import show, show_columns, tell
from causal_ate.cli.running import CommandProgress, resumable_job
from causal_ate.corpus import Column, ReadOptions
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.runtime.progress import importing_beam
from causal_ate.settings import kinds
from causal_ate.settings.shared import FileSettings
from causal_ate.table.profile_format import PICTURE
from causal_ate.text.display import format_duration

if TYPE_CHECKING:
    from causal_ate.memorisation.request import Request
    from causal_ate.memorisation.results import ProfileResult

EXAMPLES = """\
  causal-ate memorisation texts.csv --checkpoint '0,100,200=run/checkpoint-{step}' --pool --output out
  causal-ate memorisation texts.csv --checkpoint '0,1000,2000=EleutherAI/pythia-70m@step{step}' --output out
  causal-ate memorisation --panel scores.csv --unit id --step step --cohort trained --outcome ll --output out

Options after `--` are Beam's own."""

# The flags that apply only to a ready panel, and those that apply only to texts.
_PANEL_FLAGS = ("--unit", "--step", "--outcome")
_TEXT_FLAGS = (
    "--text-column",
    "--checkpoint",
    "--device",
    "--dtype",
    "--trust-remote-code",
    "--max-rejected",
)
_MAX_SHOWN_LAGS = 12
_SIGNIFICANCE_LEVEL = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `causal-ate memorisation` to `parser`."""
    add = parser.add_argument
    add(
        "texts",
        nargs="*",
        metavar="TEXTS",
        help="the texts and their cohorts, as CSV, TSV, JSON or Parquet files, globs or folders",
    )
    add("--output", required=True, metavar="DIR", help="the folder to write the profile to")
    add(
        "--cohort",
        default="cohort",
        metavar="COL",
        help="the column with the step at which each text was trained on, or 0 or empty if it never was "
        "(default: cohort)",
    )
    add("--pool", action="store_true", help="join the cohorts that lie between the same two checkpoints")
    add(
        "--seed",
        type=parsed(kinds.SEED),
        default=0,
        metavar="N",
        help="the random seed of the bootstrap (default: 0)",
    )
    add("--overwrite", action="store_true", help="replace the profile in DIR, and reuse its scores")

    add = parser.add_argument_group("from texts and checkpoints").add_argument
    add("--text-column", action=OneColumn, metavar="COL", help="the column with the texts (default: text)")
    add(
        "--checkpoint",
        action="append",
        metavar="STEPS=MODEL",
        help="the checkpoints to score with: STEPS is a list such as 0,100,200, and MODEL is a folder or "
        "HUB_NAME@REVISION in which {step} stands for each step; repeatable",
    )
    add(
        "--device",
        type=parsed(kinds.DEVICE),
        help="where the checkpoints run: auto (default), cpu, cuda, cuda:N or mps",
    )
    add(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        help="the precision in which the checkpoints are loaded (default: float32)",
    )
    add("--trust-remote-code", action="store_true", default=None, help="run code that ships with a model")

    add = parser.add_argument_group("from a ready panel").add_argument
    add(
        "--panel",
        metavar="FILE",
        help="outcomes that are already measured: a file, glob or folder with one row for each unit and step",
    )
    add(
        "--unit",
        action=OneColumn,
        metavar="COL",
        help="the column that identifies the unit, such as a text (default: text_id)",
    )
    add(
        "--step",
        action=OneColumn,
        metavar="COL",
        help="the column with the checkpoint's step (default: step)",
    )
    add("--outcome", metavar="COL", help="the column with the outcome (default: log_likelihood)")

    add_settings(parser, FileSettings)


def run(options: argparse.Namespace) -> None:
    """Estimate a memorisation profile from texts or a ready panel, write its folder and print a summary."""
    request = _build_request(options)
    if request.scoring is None:
        from causal_ate.memorisation.results import profile_of_panel

        result = profile_of_panel(request, tell)
    else:
        with resumable_job():
            with importing_beam():
                from causal_ate.pipelines.memorisation import profile_of_texts

            result = profile_of_texts(request, request.scoring, CommandProgress())
    _show_counts(result, request)
    _show_effects(result)
    cells, picture = (storage.join(request.output, name) for name in ("profile", PICTURE))
    show(f"Profile  {cells}, drawn in {picture}")


def _build_request(options: argparse.Namespace) -> "Request":
    """Check the command's flags and convert them to a request, with the defaults filled in."""
    from causal_ate.memorisation.request import Request, Scoring, parse_checkpoints

    _check_one_input(options)

    def column(flag: str, default: str) -> Column:
        name = _flag_value(options, flag)
        return Column(_keyword(flag), default if name is None else name)

    cohort = Column("cohort", options.cohort)
    if options.panel is None:
        inputs = tuple(options.texts)
        reading = _read_options(options, column("--text-column", "text"), cohort)
        scoring = Scoring(
            checkpoints=parse_checkpoints(options.checkpoint or ()),
            device=options.device or "auto",
            dtype=options.dtype or "float32",
            trust_remote_code=bool(options.trust_remote_code),
            max_rejected=options.max_rejected,
            beam_options=tuple(options.after_dashes),
        )
    else:
        extras = (column("--step", "step"), cohort, column("--outcome", "log_likelihood"))
        inputs = (options.panel,)
        reading = _read_options(options, column("--unit", "text_id"), *extras)
        scoring = None
    return Request(inputs, options.output, reading, scoring, options.pool, options.seed, options.overwrite)


def _check_one_input(options: argparse.Namespace) -> None:
    """Raise a UsageError unless the input is either texts or a panel, with no flag that is for the other."""
    has_panel = options.panel is not None
    if has_panel and options.texts:
        raise UsageError(
            f"--panel takes one file, and {options.texts[0]} came too. Give texts or a panel; for a panel in "
            "several files, name their folder or put the glob in quotes."
        )
    if not has_panel and not options.texts:
        raise UsageError("There is no input. Give files of texts with --checkpoint, or a ready --panel FILE.")
    for flag in _TEXT_FLAGS if has_panel else _PANEL_FLAGS:
        if _flag_value(options, flag) is not None:
            raise UsageError(
                f"{flag} is for scoring texts, and a --panel is scored already. Leave it out."
                if has_panel
                else f"{flag} names a column of a --panel. For texts, --cohort names the step of training."
            )
    if has_panel and options.after_dashes:
        raise UsageError("A --panel needs no Beam job. Leave out the options after `--`.")


def _keyword(flag: str) -> str:
    """Return the Python name of a flag, such as "text_column" for `--text-column`."""
    return flag.removeprefix("--").replace("-", "_")


def _flag_value(options: argparse.Namespace, flag: str) -> Any:
    """Return the parsed value of `flag`, which is spelt as on the command line."""
    return getattr(options, _keyword(flag))


def _read_options(options: argparse.Namespace, text: Column, *extras: Column) -> ReadOptions:
    """Return the options that read the `text` column and the `extras`, and no labels, from the input."""
    file_options = FileSettings(**keywords(options, FileSettings)).read_options("text", None)
    return replace(file_options, text_column=text.name, text_keyword=text.keyword, extras=extras)


def _show_counts(result: "ProfileResult", request: "Request") -> None:
    """Print the numbers of units, cohorts and skipped rows, and for texts the scores and times too."""
    manifest = result.manifest
    counts = manifest["counts"]
    trained, checkpoints = counts["units"] - counts["controls"], len(manifest["checkpoints"])
    show(
        f"{'Texts' if request.scoring else 'Units'}    {trained:,} trained on, in {counts['cohorts']:,} "
        f"cohorts; {counts['controls']:,} controls; {checkpoints:,} checkpoints"
    )
    for reason, count in counts["rejected_by_reason"].items():
        where = f" (see {storage.join(request.output, 'rejected')})" if request.scoring else ""
        show(f"         {count:,} skipped: {reason}{where}")
    if request.scoring:
        if counts["windowed_texts"]:
            show(f"         {counts['windowed_texts']:,} too long for the model, and scored in windows")
        show(f"Scores   {manifest['work']['scored']:,} computed, {manifest['work']['reused']:,} reused")
        times = ", ".join(
            f"{stage} {format_duration(seconds)}" for stage, seconds in manifest["timings"].items()
        )
        show(f"Time     {times}")


def _show_effects(result: "ProfileResult") -> None:
    """Print the test of parallel trends, and a table of the mean effect by checkpoints since training.

    A long table keeps only lag 0, the lags that are powers of two, and the last.
    """
    if (test := result.estimates.parallel_trends) is None:
        show("Trends   not tested: no estimate before training has a standard error")
    else:
        verdict = "parallel trends are not rejected"
        if test.p_value <= _SIGNIFICANCE_LEVEL:
            verdict = f"NOT parallel, most of all for cohort {test.cohort} at step {test.step}"
        show(f"Trends   {verdict} (p = {test.p_value:.3g}, over {test.cells:,} estimates before training)")
    rows = result.estimates.summary.to_pylist()
    if len(rows) > _MAX_SHOWN_LAGS:
        rows = [row for row in rows if row["lag"].bit_count() <= 1 or row is rows[-1]]
    cells = (
        [
            str(row["lag"] or "at training"),
            f"{row['n_units']:,}",
            _format_figure(row["did"]),
            _format_figure(row["did_se"]),
            f"{_format_figure(row['did_low'])} to {_format_figure(row['did_high'])}",
        ]
        for row in rows
    )
    show()
    show_columns(["checkpoints since training", "trained on", "effect", "SE", "95% band"], cells, ">>>>>")
    show()


def _format_figure(value: float | None) -> str:
    """Format `value` to four significant digits, or as "-" if it is None.

    Fixed decimals would not do, since an outcome may be on any scale.
    """
    return "-" if value is None else f"{value:z#.4g}".rstrip(".")
