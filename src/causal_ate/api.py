"""The public functions `probe`, `build`, `audit`, `compare` and `repair`, which the command line wraps."""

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
from causal_ate.runtime.progress import Progress, choose_progress, importing_beam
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
    """Measure what each word of a corpus does to a classifier's score, and return the `Table`.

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
    return _build_each_language(
        data, BuildSettings, keywords, _beam_arguments(beam_options), _as_progress(progress)
    )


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
    """Review whether a classifier is fair to each group, and return a `Table` whose `groups()` say so.

    It needs no labels and no corpus. With `data`, it also counts the texts whose decision depends on the
    group that they name. With `words` or `search`, it puts those words into the texts instead, and `probes()`
    say which get them flagged. The arguments are as in `build`.
    """
    keywords = {**settings, "output": output, "target": target}
    tables = _build_each_language(
        data, ProbeSettings, keywords, _beam_arguments(beam_options), _as_progress(progress)
    )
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
    """Measure a classifier's identity bias and accuracy on labelled texts, and return the `Audit`.

    The classifier is the one that `table` was built with. Each `candidate`, and the table's own scorers, are
    compared with it. `data` is as in `build`, and must hold texts that the table was not built from. Without
    it, the audit takes the texts that the build held out.
    """
    from causal_ate.audits.auditing import audit_table  # scikit-learn takes a second to load
    from causal_ate.classifiers.cap import without_repair
    from causal_ate.classifiers.servers.address import is_url

    opened = _open_table(table)
    # Texts go only to an address that is given in this call.
    if (
        settings.get("classifier") is None
        and not settings.get("score_column")
        and not is_url(without_repair(opened.built_with))
    ):
        settings["classifier"] = opened.built_with
    return audit_table(opened.store, data, AuditSettings.from_keywords(settings), _as_progress(progress))


@takes(CompareSettings)
def compare(
    first: Table | Path, second: Table | Path, *others: Table | Path, **settings: Unpack[CompareKeywords]
) -> "Comparison":
    """Judge whether a later classifier treats any group worse than the first does, or relies more on a word.

    `first`, `second` and any `others` are tables of `probe` or `build`, or their folders. Each is judged at
    its own `flag_at`, and against the first. In the returned `Comparison`, `passed` is the answer for a
    release gate, and `side_by_side()` has every classifier's figures for each group.
    """
    # SciPy takes a second to load.
    from causal_ate.comparisons.comparison import compare_tables
    from causal_ate.comparisons.output_files import write_files

    checked = CompareSettings.from_keywords(settings)
    tables = [_open_table(table).store for table in (first, second, *others)]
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
    """Make a classifier treat groups more alike, write the repair to `output`, and return the `Repair`.

    Over-flagged groups get a cap on their scores, and under-protected ones get a floor. With `words`, only
    what those add to a text's score is capped. Then, and with `no_floor=True`, no score rises. `data` is as
    in `probe`, and its labels serve only to judge the price.

    The result says what was gained and at what price, and its `wrap` applies it. For a transformers model,
    `output` also becomes an ordinary model folder. A repair that has not `passed` is set aside, with a
    warning. With `pairs_only=True` the result is the path of the training pairs, and with `dry_run=True` a
    forecast. `beam_options` choose a runner. After Ctrl-C or a failure, the same call resumes.
    """
    checked = RepairSettings.from_keywords(
        {**settings, "output": output, "pairs_only": pairs_only, "dry_run": dry_run}
    )
    with importing_beam():
        from causal_ate.pipelines.repair import repair as run_jobs

    is_mlm_given = settings.get("mlm") is not None
    return run_jobs(data, checked, is_mlm_given, _beam_arguments(beam_options), _as_progress(progress))


def _build_each_language(
    data: Any,
    kind: type[BuildSettings],
    keywords: dict[str, Any],
    beam_options: Sequence[str],
    progress: Progress,
) -> "Table | dict[str, Table] | Forecast":
    """Run a build or a probe for each language in the user's `keywords`, with settings of the class `kind`.

    The result is the one table, or a dry run's forecast, or a dictionary of several tables. Its keys are the
    language, the target or both, as in "de", "toxic" or "de/toxic".
    """
    from causal_ate.settings.languages import split_by_language

    tables, by_language = {}, split_by_language(kind, keywords, has_corpus=data is not None)
    if len(by_language) > 1 and isinstance(data, Iterator):
        raise UsageError("A stream can be read for only one `language`. Give a list, a frame or a file.")
    for settings in by_language:
        result = _build(data, settings, keywords, beam_options, progress)
        if not isinstance(result, dict):
            return result
        for target, table in result.items():
            name_parts = [settings.language] if settings.language and len(by_language) > 1 else []
            if len(result) > 1:
                name_parts.append(target)
            tables["/".join(name_parts)] = table
    return tables if len(tables) > 1 else next(iter(tables.values()))


def _as_probe(data: Any, settings: ProbeSettings) -> tuple[Any, ProbeSettings]:
    """Return the corpus and the settings with which a probe runs as a build.

    A probe with no `data` gets the built-in sentences as its corpus. One that needs no masked LM gets a list
    of ordinary words in its place, so that no model is downloaded.
    """
    import pyarrow as pa

    from causal_ate.builds.configuration import requires_labels
    from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
    from causal_ate.interventions.probe_templates import pack_of

    # A masked LM is needed only to place words in the user's own texts, and for a search's vocabulary.
    if not settings.search and (settings.words is None or data is None):
        settings = replace(settings, mlm=DEFAULT_MLM, replace_with=ORDINARY_WORDS)
    if data is not None:
        return data, settings
    if requires_labels(settings):
        raise UsageError("The built-in sentences have no labels, which these settings need. Give a corpus.")
    sentences = list(pack_of(settings.rule).sentences)
    data = pa.table({"text": sentences, "context": [""] * len(sentences)})
    return data, replace(settings, text_column="text", context_column=settings.context_column and "context")


def _build(
    data: Any,
    settings: BuildSettings,
    keywords: dict[str, Any],
    beam_options: Sequence[str],
    progress: Progress,
) -> "dict[str, Table] | Forecast":
    """Open the corpus, run the jobs for one language, and return each target's table or a dry run's forecast.

    `keywords` are those that the user gave. Their `output` is the folder that holds every language's table.
    """
    from causal_ate.builds import configuration
    from causal_ate.builds.configuration import BuildConfig
    from causal_ate.builds.language import with_language

    if isinstance(settings, ProbeSettings):
        data, settings = _as_probe(data, settings)
    root = os.fsdecode(keywords["output"]) if settings.only_language and settings.output else settings.output
    corpus = open_corpus(data, configuration.read_options(settings), output=root)
    for note in corpus.notes:
        progress.warning(note)
    settings = with_language(corpus, settings, keywords.get("mlm") is not None, progress.note)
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
    """Return Beam's options, given as a list or as a dictionary, as a list of command-line arguments."""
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


def _open_table(table: Table | Path) -> Table:
    """Return `table` itself if it is a `Table`, and otherwise load it from that folder."""
    if not isinstance(table, Table | str | os.PathLike):
        raise TypeError(f"{table!r:.80} is neither a Table nor a table's folder.")
    return table if isinstance(table, Table) else Table.load(table)


def _as_progress(progress: bool | Progress) -> Progress:
    """Return `progress` if it is a `Progress`, and otherwise one that is shown or hidden as it says."""
    return progress if isinstance(progress, Progress) else choose_progress(progress)
