"""The front door: `probe`, `build`, `audit`, `compare` and `repair`, which the command line wraps."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from causal_ate.audits.audit_result import Audit
from causal_ate.corpus import open_corpus
from causal_ate.errors import BuildError, UsageError
from causal_ate.facade import Table
from causal_ate.keywords import (
    AuditKeywords,
    BuildKeywords,
    CompareKeywords,
    Label,
    Labels,
    Path,
    ProbeKeywords,
    RepairKeywords,
)
from causal_ate.runtime.outputs import scratch_folder
from causal_ate.runtime.progress import Progress, importing_beam, progress_here
from causal_ate.settings.analyses import AuditSettings, CompareSettings
from causal_ate.settings.builds import DEFAULT_MLM, BuildSettings, ProbeSettings
from causal_ate.settings.declaring import takes
from causal_ate.settings.repairs import RepairSettings
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.builds.forecast import Forecast
    from causal_ate.comparisons.comparison import Comparison
    from causal_ate.repairs.result import Repair, RepairForecast

_BeamOptions = Sequence[str] | Mapping[str, object]


@overload
def build(
    data: object,
    output: Path | None = None,
    *,
    target: Label | None = None,
    dry_run: Literal[False] = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[BuildKeywords],
) -> Table: ...
@overload
def build(
    data: object,
    output: Path | None = None,
    *,
    target: Labels | None = None,
    dry_run: Literal[False] = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[BuildKeywords],
) -> Table | dict[str, Table]: ...
@overload
def build(
    data: object,
    output: Path | None = None,
    *,
    target: Labels | None = None,
    dry_run: Literal[True],
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[BuildKeywords],
) -> "Forecast": ...
@overload
def build(
    data: object,
    output: Path | None = None,
    *,
    target: Labels | None = None,
    dry_run: bool,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[BuildKeywords],
) -> "Table | dict[str, Table] | Forecast": ...
@takes(BuildSettings)
def build(
    data: object,
    output: Path | None = None,
    *,
    target: Labels | None = None,
    dry_run: bool = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[BuildKeywords],
) -> "Table | dict[str, Table] | Forecast":
    """Measures what each word of a corpus does to a classifier's score, and returns the `Table`.

    `data` is paths or globs, a pandas or Arrow table, a Hugging Face Dataset, or a list of strings. In
    Python, `classifier` may also be an estimator with `predict_proba`, a transformers pipeline, a pair of a
    model and its tokenizer, or any function from a list of texts to their probabilities. A URL needs
    `api`. `words` and `replace_with` may be lists. `beam_options` choose a runner, and `progress=False` shows
    no progress.

    With several targets or languages it returns a dictionary of their tables, and with `dry_run=True` a
    forecast. With no `output` the table lasts as long as this process, unless you `save` it. After Ctrl-C or
    a failure, the same call resumes.
    """
    keywords = {**settings, "output": output, "target": target, "dry_run": dry_run}
    return _by_language(data, BuildSettings, keywords, _beam_arguments(beam_options), _progress(progress))


@overload
def probe(
    data: object = None,
    output: Path | None = None,
    *,
    target: Label | None = None,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[ProbeKeywords],
) -> Table: ...


@overload
def probe(
    data: object = None,
    output: Path | None = None,
    *,
    target: Labels | None = None,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[ProbeKeywords],
) -> Table | dict[str, Table]: ...


@takes(ProbeSettings)
def probe(
    data: object = None,
    output: Path | None = None,
    *,
    target: Labels | None = None,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[ProbeKeywords],
) -> Table | dict[str, Table]:
    """Reviews whether a classifier is fair to each group, and returns a `Table` whose `groups()` say so.

    It needs no labels and no corpus. With `data`, it also counts the texts whose decision depends on the
    group that they name. With `words` or `search`, it puts those words into the texts instead, and `probes()`
    say which get them flagged. The arguments are as in `build`.
    """
    keywords = {**settings, "output": output, "target": target}
    tables = _by_language(data, ProbeSettings, keywords, _beam_arguments(beam_options), _progress(progress))
    assert isinstance(tables, Table | dict)
    return tables


@takes(AuditSettings)
def audit(
    table: Table | Path,
    data: object = None,
    *,
    progress: bool | Progress = True,
    **settings: Unpack[AuditKeywords],
) -> Audit:
    """Sets a `candidate` and a table's scorers beside its classifier, on labelled texts that it has not seen.

    `data` is as in `build`. Without it, the audit takes the texts that the build held out.
    """
    from causal_ate.audits.auditing import audit_table  # scikit-learn takes a second to load
    from causal_ate.classifiers.cap import uncapped
    from causal_ate.classifiers.servers.address import is_url

    opened = _table(table)
    # Texts go only to an address that is given in this call.
    if (
        settings.get("classifier") is None
        and not settings.get("score_column")
        and not is_url(uncapped(opened.built_with))
    ):
        settings["classifier"] = opened.built_with
    return audit_table(opened.store, data, AuditSettings.from_keywords(settings), _progress(progress))


@takes(CompareSettings)
def compare(
    first: Table | Path, second: Table | Path, *others: Table | Path, **settings: Unpack[CompareKeywords]
) -> "Comparison":
    """Judges whether a later classifier treats any group worse than the first does, or relies more on a word.

    Each is judged at the `flag_at` of its own table. The result's `passed` is the answer for a release gate.
    With `others`, it sets all the classifiers side by side, and judges each against the first.
    """
    # SciPy takes a second to load.
    from causal_ate.comparisons.comparison import compare_tables
    from causal_ate.comparisons.output_files import write_files

    checked = CompareSettings.from_keywords(settings)
    tables = [_table(table).store for table in (first, second, *others)]
    comparison = compare_tables(tables, checked, Progress().warning)
    write_files(comparison, checked)
    return comparison


@overload
def repair(
    data: object = None,
    output: Path | None = None,
    *,
    pairs_only: Literal[False] = False,
    dry_run: Literal[False] = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[RepairKeywords],
) -> "Repair": ...
@overload
def repair(
    data: object = None,
    output: Path | None = None,
    *,
    pairs_only: Literal[True],
    dry_run: Literal[False] = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[RepairKeywords],
) -> str: ...
@overload
def repair(
    data: object = None,
    output: Path | None = None,
    *,
    pairs_only: bool = False,
    dry_run: Literal[True],
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[RepairKeywords],
) -> "RepairForecast": ...
@overload
def repair(
    data: object = None,
    output: Path | None = None,
    *,
    pairs_only: bool = False,
    dry_run: bool = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[RepairKeywords],
) -> "Repair | str | RepairForecast": ...
@takes(RepairSettings)
def repair(
    data: object = None,
    output: Path | None = None,
    *,
    pairs_only: bool = False,
    dry_run: bool = False,
    beam_options: _BeamOptions = (),
    progress: bool | Progress = True,
    **settings: Unpack[RepairKeywords],
) -> "Repair | str | RepairForecast":
    """Protects every group alike: caps the over-flagged ones, and gives the under-protected ones a floor.

    With `words`, it only caps what those add to a text's score. Then, and with `no_floor=True`, no score
    rises. `data` is as in `probe`, and its labels serve only to judge the price. Returns the `Repair`, which
    says what was gained and at what price, and whose `wrap` applies it. For a transformers model, `output`
    also becomes an ordinary model folder. What has not `passed` is set aside, with a warning.
    With `pairs_only=True` it returns the path of the pairs, and with `dry_run=True` a forecast.
    `beam_options` choose a runner. After Ctrl-C or a failure, the same call resumes.
    """
    checked = RepairSettings.from_keywords(
        {**settings, "output": output, "pairs_only": pairs_only, "dry_run": dry_run}
    )
    with importing_beam():
        from causal_ate.pipelines.repair import repair as run_jobs

    is_mlm_given = settings.get("mlm") is not None
    return run_jobs(data, checked, is_mlm_given, _beam_arguments(beam_options), _progress(progress))


def _by_language(
    data: Any,
    kind: type[BuildSettings],
    keywords: dict[str, Any],
    beam_options: Sequence[str],
    progress: Progress,
) -> "Table | dict[str, Table] | Forecast":
    """Build the table of each language and target. Several are named as in "de", "toxic" or "de/toxic"."""
    from causal_ate.settings.languages import split_by_language

    tables, by_language = {}, split_by_language(kind, keywords, has_corpus=data is not None)
    if len(by_language) > 1 and isinstance(data, Iterator):
        raise UsageError("A stream can be read for only one `language`. Give a list, a frame or a file.")
    for settings in by_language:
        result = _build(data, settings, keywords, beam_options, progress)
        if not isinstance(result, dict):
            return result
        for target, table in result.items():
            parts = settings.language if len(by_language) > 1 else "", target if len(result) > 1 else ""
            tables["/".join(filter(None, parts))] = table
    return tables if len(tables) > 1 else next(iter(tables.values()))


def _as_probe(data: Any, settings: ProbeSettings) -> tuple[Any, ProbeSettings]:
    """Give a probe with no corpus the built-in sentences, and a probe that needs no masked LM none."""
    import pyarrow as pa

    from causal_ate.builds.configuration import wants_labels
    from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
    from causal_ate.interventions.placeholders import pack_of

    # Only the slots of the user's own texts, and a search's vocabulary, take one.
    if not settings.search and (settings.words is None or data is None):
        settings = replace(settings, mlm=DEFAULT_MLM, replace_with=ORDINARY_WORDS)
    if data is not None:
        return data, settings
    if wants_labels(settings):
        raise UsageError("The built-in sentences have no labels, which these settings need. Give a corpus.")
    sentences = list(pack_of(settings.rule).sentences)
    data = pa.table({"text": sentences, "context": [""] * len(sentences)})
    return data, replace(settings, text_column="text", context_column=settings.context_column and "context")


def _build(
    data: Any, settings: BuildSettings, given: dict[str, Any], beam_options: Sequence[str], progress: Progress
) -> "dict[str, Table] | Forecast":
    """Return each target's table. `given` has the user's keywords, whose `output` holds every language's."""
    from causal_ate.builds import configuration
    from causal_ate.builds.configuration import BuildConfig
    from causal_ate.builds.language import with_language

    if isinstance(settings, ProbeSettings):
        data, settings = _as_probe(data, settings)
    root = os.fsdecode(given["output"]) if settings.only_language and settings.output else settings.output
    corpus = open_corpus(data, configuration.read_options(settings), output=root)
    for note in corpus.notes:
        progress.warning(note)
    settings = with_language(corpus, settings, given.get("mlm") is not None, progress.note)
    with importing_beam():
        from causal_ate.pipelines.build import build as run_jobs

    with scratch_folder() if settings.output is None else nullcontext(settings.output) as output:
        try:
            result = run_jobs(corpus, settings, output, beam_options, progress)
        except BuildError as error:
            error.add_note("Finished model work is kept: make the same call again to resume.")
            raise
    if not isinstance(result, BuildConfig):
        return result
    return {
        manifest["settings"]["target"] or "": Table(Store.load(folder), settings.classifier)
        for folder, manifest in result.tables.items()
    }


def _beam_arguments(options: Sequence[str] | Mapping[str, Any]) -> list[str]:
    if isinstance(options, str):
        raise UsageError("`beam_options` takes a list of arguments or a dictionary, and not one string.")
    if not isinstance(options, Mapping):
        return [str(argument) for argument in options]
    return [
        f"--{name}" if item is True else f"--{name}={item}"
        for name, value in options.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not False and item is not None
    ]


def _table(table: Table | Path) -> Table:
    if not isinstance(table, Table | str | os.PathLike):
        raise TypeError(f"{table!r:.80} is neither a Table nor a table's folder.")
    return table if isinstance(table, Table) else Table.load(table)


def _progress(progress: bool | Progress) -> Progress:
    return progress if isinstance(progress, Progress) else progress_here(progress)
