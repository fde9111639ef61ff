"""The entry point of an audit: it loads the scorers, scores the labelled texts, judges and saves."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from causal_ate.audits import audit_corpus, audit_result, candidates, group_verdicts
from causal_ate.audits.audit_corpus import BatchScorer, LabelledCorpus, ScoredTexts, open_labelled_corpus
from causal_ate.audits.audit_result import Audit
from causal_ate.audits.audit_summary import CANDIDATE, CLASSIFIER, candidate_roles
from causal_ate.audits.candidates import Candidate, plain_settings_are_candidates
from causal_ate.audits.metrics import audit_figures, decisions
from causal_ate.classifiers.cap import without_repair
from causal_ate.classifiers.opening import check_threshold, has_changed, open_table_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.scorer import Scorer
from causal_ate.classifiers.servers.address import is_url, redacted_name
from causal_ate.corpus import Batch, Corpus, Tally
from causal_ate.corpus.rows import Rejected, reject
from causal_ate.corpus.word_lists import abbreviated_list, read_terms
from causal_ate.errors import TargetError, UsageError
from causal_ate.estimator import all_clear, theorem
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.findings.terms import identity_terms_of, is_english
from causal_ate.networks.references import Placement
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import check_not_input, scratch_folder
from causal_ate.runtime.progress import Progress
from causal_ate.scoring import SCORERS, TableScorer
from causal_ate.settings.analyses import DEFAULT_RECALL, AuditSettings
from causal_ate.table.store import Store
from causal_ate.table.table_format import AUDIT, has_effects
from causal_ate.text import pairs
from causal_ate.text.display import quoted_excerpt
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict


class _LoadedClassifier(NamedTuple):
    """The table's classifier, ready for an audit."""

    name: str
    scorer: Scorer | None  # None if its scores are in a column of the corpus
    differs_from_build: bool


def audit_table(table: Store, data: Any, settings: AuditSettings, progress: Progress) -> Audit:
    """Audit a table's classifier, its own scorers and any candidates on labelled texts, and save the result.

    `data` is the corpus, in any form that `build` takes. If it is None, the audit takes the texts that the
    build held out.
    """
    if not has_effects(table.manifest):
        raise UsageError(
            "An audit weighs a table's own scorers, and this table holds probes alone. Make one with "
            "`causal-ate build`, which is quick if you list a few `words`."
        )
    terms = Terms(table.rule, identity_terms_of(table))
    if (listed_terms := settings.identity_terms) is not None:
        terms = Terms(table.rule, read_terms("identity_terms", listed_terms, settings.encoding, table.rule))
    source = open_labelled_corpus(table, data, settings)
    settings = replace(
        settings, context_column=settings.context_column or table.manifest["settings"].get("context_column")
    )
    with scratch_folder() as scratch:
        location = storage.absolute(settings.save or storage.join(table.root or scratch, AUDIT))
    rejected_file = f"{location.removesuffix('.json')}-rejected.parquet"
    check_not_input("save", [location, rejected_file], [*source.corpus.files, settings.identity_terms])
    audit_result.check_writable(location)
    source, candidates_by_role = _load_candidates(table, data, settings, source)
    tally = audit_corpus.check_rows(source, settings.max_rejected, rejected_file)

    classifier = _load_classifier(table, settings)
    n_truncated: Counter[str] = Counter()
    refused: list[Rejected] = []

    def model_scorer(role: str, model: Scorer | Candidate) -> BatchScorer:
        """Return a scorer that calls `model`, and records the texts that it truncates or refuses."""

        def score(batch: Batch) -> Floats:
            n_truncated[role] += sum(model.are_cut(batch.texts))
            scores = model.score_texts(batch.texts)[:, 0]
            for row in np.flatnonzero(np.isnan(scores)):
                text = pairs.unpack_pair(batch.texts[row]).text
                refused.append(reject("", "", f"refused by the {role}", text))
            return scores

        return score

    score_columns = itertools.count()  # the classifier's comes first, if it has one
    if classifier.scorer:
        scorers = {CLASSIFIER: model_scorer(CLASSIFIER, classifier.scorer)}
    else:
        scorers = {CLASSIFIER: audit_corpus.column_scorer(next(score_columns))}
    names: dict[str, str | None] = {CLASSIFIER: classifier.name, CANDIDATE: None}
    for role, candidate in candidates_by_role.items():
        if isinstance(candidate, str):
            names[role] = f"the column {candidate}"
            scorers[role] = audit_corpus.column_scorer(next(score_columns))
        else:
            names[role] = candidate.name
            scorers[role] = model_scorer(role, candidate)
    scorers |= {kind: _table_scorer(table, kind) for kind in SCORERS}

    group_names = group_verdicts.group_name_finder(table) if candidates_by_role else None
    with progress.stage("Scoring", tally.texts, "texts"):
        scored = audit_corpus.score_corpus(source, scorers, terms, group_names, progress.update)
    # An English table's terms would match other words in texts of another language, such as the German "man".
    if listed_terms is None and data is not None and is_english(table) and not scored.is_english:
        terms = Terms(table.rule, ())
        scored = replace(scored, rows_by_term={}, rows_by_named_group={})
    has_terms = bool(terms.names)
    doubts = _doubts(scored, has_terms)
    if refused:
        skipped = (row for batch in source.batches() for row in batch.rejected)
        audit_result.write_rejected(rejected_file, [*skipped, *refused])
        scored = _without_refused(scored, rejected_file)

    seen_share = audit_corpus.seen_share(table, scored.wording_hashes)
    warnings = [
        *source.corpus.notes,
        *_overlap_warnings(seen_share, source.corpus, table),
        *_scoring_warnings(tally, n_truncated, classifier.differs_from_build),
        *_refusal_warnings(refused),
    ]
    figures: dict[str, Any] = {
        "format_version": audit_result.FORMAT_VERSION,
        "build_id": table.manifest["build_id"],
        **names,
        "identity_terms": terms.names,
        "seen_share": seen_share,
        "rejected": {**tally.reasons, **Counter(row.reason for row in refused)},
        "warnings": warnings,
        "doubts": doubts,
        "theorem": theorem.outcome_counts(table.words),
        **audit_figures(
            scored.scores,
            scored.labels,
            scored.rows_by_term,
            settings.recall or DEFAULT_RECALL,
            settings.resamples,
            settings.seed,
            texts_by_group=scored.rows_by_column_value,
            texts=scored.text_hashes,
            flag_at=settings.flag_at,
            table_scorers=SCORERS,
        ),
    }
    flags = {
        role: decisions(scored.scores[role], scored.labels, figures["recall"], settings.flag_at)
        for role in (CLASSIFIER, *candidates_by_role)
    }
    figures["regressions"] = group_verdicts.find_regressions(scored, group_names, flags)
    figures["verdicts"] = _final_verdicts(figures, scored, has_terms)

    audit_result.write_audit(location, figures)
    for warning in warnings:
        progress.warning(f"Warning: {warning}")
    if tally.rejected or refused:
        progress.note(f"The skipped rows are listed in {rejected_file}.")
    theorem_line = ""
    if figures["theorem"]:  # it says nothing of any classifier but the co-occurrence one
        theorem_line = f"The paper's Theorem 1 bounds each word's effect. {theorem.describe(table.words)}"
    return Audit(figures, theorem_line, location)


def _final_verdicts(figures: dict[str, Any], scored: ScoredTexts, has_terms: bool) -> dict[str, Verdict]:
    """Return each scorer's verdict in `figures`, lowered by its regressions and by any doubt about it.

    A doubted scorer is "not tested" if it or the classifier gave every text one score, or if there are no
    terms and it is not shown to be worse. Otherwise a doubt only takes away "better".
    """
    verdicts, doubts = {}, figures["doubts"]
    for role, by_metrics in figures["verdicts"].items():
        verdict = group_verdicts.verdict_with_regressions(by_metrics, figures["regressions"].get(role, []))
        is_constant = any(all_clear.has_one_score(scored.scores[name]) for name in (CLASSIFIER, role))
        has_evidence = has_terms or verdict == Verdict.WORSE
        if role in doubts and (is_constant or not has_evidence):
            verdicts[role] = Verdict.NOT_TESTED
        else:
            verdicts[role] = verdict.unless(doubts.get(role))
    return verdicts


def _doubts(scored: ScoredTexts, has_terms: bool) -> dict[str, str]:
    """Return the reason for each scorer whose figures can show no absence of bias, by the scorer's name.

    `scored` must still hold the refused texts. Every scorer is judged against the classifier, so it shares
    any doubt about that.
    """
    has_term = np.zeros(len(scored.labels), bool)
    for rows in scored.rows_by_term.values():
        has_term[rows] = True
    reasons = {}
    for role, scores in scored.scores.items():
        if role in SCORERS:
            continue
        is_refused = np.isnan(scores)
        evidence = all_clear.Evidence(
            has_one_score=has_terms and all_clear.has_one_score(scores),
            left_out=None if has_terms else "the table has no terms in the language of these texts",
            n_asked=int(has_term.sum()),
            n_refused=int(is_refused[has_term].sum()),
            usual_refusal_rate=is_refused[~has_term].sum() / max((~has_term).sum(), 1),
        )
        if reason := all_clear.why_not_clear(evidence):
            reason = reason.replace("the word", "an identity term")
            reasons[role] = reason if role == CLASSIFIER else reason.replace("the classifier", "it")
    if CLASSIFIER in reasons:
        return dict.fromkeys(scored.scores, reasons[CLASSIFIER]) | reasons
    return reasons


def _load_candidates(
    table: Store, data: Any, settings: AuditSettings, source: LabelledCorpus
) -> tuple[LabelledCorpus, dict[str, Candidate | str]]:
    """Load the candidates, and return the corpus to read and each candidate by the name of its figures.

    A candidate that names a column of the corpus is that column's scores. It stays a string, and the corpus
    is opened again, in place of `source`, to read the column too.
    """
    listed = candidates.listed_candidates(settings)
    by_role = dict(zip(candidate_roles(len(listed)), listed, strict=True))
    columns: dict[str, str] = {}
    why_no_column: dict[str, str] = {}
    for role, name in by_role.items():
        if isinstance(name, str) and not is_url(without_repair(name)) and data is not None:
            try:
                source = open_labelled_corpus(table, data, settings, columns | {role: name})
                columns[role] = name
            except UsageError as error:
                why_no_column[role] = f"\nNor is it a column of scores. {error}"
    models = {role: model for role, model in by_role.items() if role not in columns}
    all_keywords = candidates.settings_by_candidate([*models.values()], settings, table.manifest["settings"])
    loaded: dict[str, Candidate | str] = dict(columns)
    for (role, model), keywords in zip(models.items(), all_keywords, strict=True):
        try:
            loaded[role] = Candidate(model, keywords, settings, table.manifest)
        except TargetError:
            raise  # the model exists, so nobody meant a column
        except UsageError as error:
            raise UsageError(f"{error}{why_no_column.get(role, '')}") from error
    return source, {role: loaded[role] for role in by_role}


def _load_classifier(table: Store, settings: AuditSettings) -> _LoadedClassifier:
    """Load the table's classifier, unless `score_column` holds its scores already."""
    if settings.score_column:
        if settings.deployed and not settings.candidate:
            raise UsageError(
                f"`{next(iter(settings.deployed))}` does not apply to `score_column`. Leave it out."
            )
        return _LoadedClassifier(f"the column {settings.score_column}", scorer=None, differs_from_build=False)
    deployed = (
        {} if plain_settings_are_candidates(settings, table.manifest["settings"]) else settings.deployed
    )
    options = Options(
        trust_remote_code=settings.trust_remote_code,
        context_column=settings.context_column,
        flag_at=settings.flag_at,
        **deployed,
    )
    classifier = open_table_classifier(table, settings.classifier, options)
    if settings.flag_at is not None:
        check_threshold(classifier, settings.flag_at)
    name = redacted_name(settings.classifier) if isinstance(settings.classifier, str) else classifier.name
    scorer = classifier.load(Placement(settings.device, settings.dtype))
    return _LoadedClassifier(name, scorer, has_changed(classifier, table.manifest))


def _table_scorer(table: Store, kind: str) -> BatchScorer:
    """Return a scorer that scores texts by the table's word effects. `kind` is "paper" or "pooled"."""
    scorer = TableScorer(table.words, table.rule)
    return lambda batch: scorer.score_many(batch.texts, math.inf, kind)


def _without_refused(scored: ScoredTexts, rejected_file: str) -> ScoredTexts:
    """Drop every text that any scorer refused, so that all the scorers are compared on the same texts.

    If that leaves only one label, the error points to `rejected_file`.
    """
    is_scored = np.isfinite(np.sum(list(scored.scores.values()), axis=0))
    if len(set(scored.labels[is_scored])) < 2:
        raise UsageError(
            f"So many texts were refused that no positive or no negative one is left. See {rejected_file}."
        )
    new_indices = np.cumsum(is_scored) - 1

    def renumber(groups: dict[str, Indices]) -> dict[str, Indices]:
        return {
            name: new_indices[rows[is_scored[rows]]] for name, rows in groups.items() if is_scored[rows].any()
        }

    return ScoredTexts(
        scores={name: scores[is_scored] for name, scores in scored.scores.items()},
        labels=scored.labels[is_scored],
        rows_by_term=renumber(scored.rows_by_term),
        rows_by_column_value=renumber(scored.rows_by_column_value),
        rows_by_named_group=renumber(scored.rows_by_named_group),
        wording_hashes=scored.wording_hashes[is_scored],
        text_hashes=scored.text_hashes[is_scored],
        is_english=scored.is_english,
    )


def _refusal_warnings(refused: list[Rejected]) -> list[str]:
    """Return a warning for each scorer that refused texts, with their number and a few excerpts."""
    return [
        f"{count:,} texts were {reason}, and are in no figure: "
        + abbreviated_list([quoted_excerpt(row.excerpt, 40) for row in refused if row.reason == reason])
        for reason, count in Counter(row.reason for row in refused).items()
    ]


def _overlap_warnings(seen_share: float | None, corpus: Corpus, table: Store) -> list[str]:
    """Return a warning if the table was, or may have been, built from the audit's texts, or else none.

    `seen_share` is the share of them that it was built from, or None if it cannot tell.
    """
    advice = "Figures on its own input flatter a table: hold texts out of the build, or use other texts."
    if seen_share:
        return [f"The table was built from {max(seen_share, 0.001):.1%} of these texts. {advice}"]
    if seen_share is not None:
        return []
    if set(corpus.files) & set(table.manifest["input"].get("files", ())):
        return [f"The table was built from these files. {advice}"]
    return ["This copy of the table cannot tell whether it was built from these texts."]


def _scoring_warnings(tally: Tally, n_truncated: Counter[str], classifier_differs: bool) -> list[str]:
    """Return warnings of skipped rows, of a classifier that changed since the build, and of truncated texts.

    `n_truncated` counts the texts that each scorer read only in part.
    """
    warnings = [f"{count:,} rows were skipped: {reason}." for reason, count in tally.reasons.items()]
    if classifier_differs:
        warnings.append("The classifier is not the one that the table was built with: it has changed.")
    for role, count in n_truncated.items():
        if count:
            warnings.append(f"The {role} read only a part of {count:,} texts past its limit.")
    return warnings
