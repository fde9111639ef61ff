"""Sets candidates and a table's scorers beside its classifier, on labelled texts that it has not seen."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from causal_ate.audits import audit_corpus, audit_result, candidates, group_verdicts
from causal_ate.audits.audit_corpus import open_source
from causal_ate.audits.audit_result import Audit
from causal_ate.audits.audit_summary import CANDIDATE, CLASSIFIER, candidate_roles
from causal_ate.audits.candidates import Candidate, takes_deployed
from causal_ate.audits.metrics import audit_figures, decisions
from causal_ate.classifiers.cap import uncapped
from causal_ate.classifiers.opening import check_threshold, has_changed, table_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.scorer import Scorer
from causal_ate.classifiers.servers.address import is_url, shown
from causal_ate.corpus import Batch, Corpus, Tally
from causal_ate.corpus.rows import Rejected, reject
from causal_ate.corpus.word_lists import read_terms, some
from causal_ate.errors import TargetError, UsageError
from causal_ate.estimator import all_clear, theorem
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.findings.terms import is_english, terms_of
from causal_ate.networks.references import Placement
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import check_not_input, scratch_folder
from causal_ate.runtime.progress import Progress
from causal_ate.scoring import SCORERS, TableScorer
from causal_ate.settings.analyses import DEFAULT_RECALL, AuditSettings
from causal_ate.table.store import Store
from causal_ate.table.table_format import AUDIT, has_effects
from causal_ate.text import pairs
from causal_ate.text.display import quoted
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict


def audit_table(table: Store, data: Any, settings: AuditSettings, progress: Progress) -> Audit:
    """With no `data`, on the texts that the build held out."""
    if not has_effects(table.manifest):
        raise UsageError(
            "An audit weighs a table's own scorers, and this table holds probes alone. Make one with "
            "`causal-ate build`, which is quick if you list a few `words`."
        )
    terms = Terms(table.rule, terms_of(table))
    if (listed := settings.identity_terms) is not None:
        terms = Terms(table.rule, read_terms("identity_terms", listed, settings.encoding, table.rule))
    source = open_source(table, data, settings)
    settings = replace(
        settings, context_column=settings.context_column or table.manifest["settings"].get("context_column")
    )
    with scratch_folder() as nowhere:
        location = storage.absolute(settings.save or storage.join(table.root or nowhere, AUDIT))
    rejected_file = f"{location.removesuffix('.json')}-rejected.parquet"
    check_not_input("save", [location, rejected_file], [*source.corpus.files, settings.identity_terms])
    audit_result.check_writable(location)
    source, by_role = _candidates(table, data, settings, source)
    tally = audit_corpus.check_rows(source, settings.max_rejected, rejected_file)

    name, scorer, is_another = _classifier(table, settings)
    cut: Counter[str] = Counter()
    refused: list[Rejected] = []

    def counting_cuts(role: str, model: Scorer | Candidate) -> audit_corpus.Scorer:
        def score(batch: Batch) -> Floats:
            cut[role] += sum(model.are_cut(batch.texts))
            scores = model.score_texts(batch.texts)[:, 0]
            for row in np.flatnonzero(np.isnan(scores)):
                refused.append(
                    reject("", "", f"refused by the {role}", pairs.unpacked(batch.texts[row]).text)
                )
            return scores

        return score

    scorers = {CLASSIFIER: counting_cuts(CLASSIFIER, scorer) if scorer else audit_corpus.ready_scores(0)}
    names: dict[str, str | None] = {CLASSIFIER: name, CANDIDATE: None}
    extras = itertools.count(0 if scorer else 1)
    for role, candidate in by_role.items():
        if isinstance(candidate, str):
            names[role], scorers[role] = f"the column {candidate}", audit_corpus.ready_scores(next(extras))
        else:
            names[role], scorers[role] = candidate.name, counting_cuts(role, candidate)
    scorers |= {kind: _table_scorer(table, kind) for kind in SCORERS}
    group_names = group_verdicts.names_of(table) if by_role else None
    with progress.stage("Scoring", tally.texts, "texts"):
        found = audit_corpus.gather(source, scorers, terms, group_names, progress.update)
    # Whatever the table's language, English terms would match other words in these texts, such as "man".
    if listed is None and data is not None and is_english(table) and not found.is_english:
        terms, found = Terms(table.rule, ()), replace(found, texts_by_term={}, texts_by_name={})
    doubts = _doubts(found, bool(terms.names))
    if refused:
        skipped = (row for batch in source.batches() for row in batch.rejected)
        audit_result.write_rejected(rejected_file, [*skipped, *refused])
        found = _without_refused(found, rejected_file)

    seen = audit_corpus.seen_share(table, found.hashes)
    warnings = [*source.corpus.notes, *_overlap_warnings(seen, source.corpus, table)]
    warnings += _scoring_warnings(tally, cut, is_another) + _refusal_warnings(refused)
    figures: dict[str, Any] = {
        "format_version": audit_result.FORMAT_VERSION,
        "build_id": table.manifest["build_id"],
        **names,
        "identity_terms": terms.names,
        "seen_share": seen,
        "rejected": {**tally.reasons, **Counter(row.reason for row in refused)},
        "warnings": warnings,
        "doubts": doubts,
        "theorem": theorem.summary(table.words),
        **audit_figures(
            found.scores,
            found.labels,
            found.texts_by_term,
            settings.recall or DEFAULT_RECALL,
            settings.resamples,
            settings.seed,
            found.texts_by_group,
            found.texts,
            settings.flag_at,
            SCORERS,
        ),
    }
    flags = {
        role: decisions(found.scores[role], found.labels, figures["recall"], settings.flag_at)
        for role in (CLASSIFIER, *by_role)
    }
    figures["regressions"] = group_verdicts.judge(found, group_names, flags)
    for role, verdict in figures["verdicts"].items():
        verdict = group_verdicts.agreed(verdict, figures["regressions"].get(role, []))
        is_dead = any(all_clear.has_one_score(found.scores[each]) for each in (CLASSIFIER, role))
        is_untested = role in doubts and (is_dead or not (terms.names or verdict == Verdict.WORSE))
        figures["verdicts"][role] = Verdict.NOT_TESTED if is_untested else verdict.unless(doubts.get(role))
    audit_result.write_audit(location, figures)
    for warning in warnings:
        progress.warning(f"Warning: {warning}")
    if tally.rejected or refused:
        progress.note(f"The skipped rows are listed in {rejected_file}.")
    return Audit(figures, theorem.describe(table.words), location)


def _doubts(found: audit_corpus.Evidence, has_terms: bool) -> dict[str, str]:
    """Returns the reason for each scorer whose figures can show no absence of bias.

    `found` still holds the refused texts. Every scorer is judged against the classifier, so shares its doubt.
    """
    has_term = np.zeros(len(found.labels), bool)
    for rows in found.texts_by_term.values():
        has_term[rows] = True
    reasons = {}
    for role in (role for role in found.scores if role not in SCORERS):
        is_refused = np.isnan(found.scores[role])
        evidence = all_clear.Evidence(
            has_one_score=has_terms and all_clear.has_one_score(found.scores[role]),
            left_out=None if has_terms else "the table has no terms in the language of these texts",
            n_asked=int(has_term.sum()),
            n_refused=int(is_refused[has_term].sum()),
            usual_refusal_rate=is_refused[~has_term].sum() / max((~has_term).sum(), 1),
        )
        if reason := all_clear.why_not_clear(evidence):
            reason = reason.replace("the word", "an identity term")
            reasons[role] = reason if role == CLASSIFIER else reason.replace("the classifier", "it")
    return dict.fromkeys(found.scores, reasons[CLASSIFIER]) | reasons if CLASSIFIER in reasons else reasons


def _candidates(
    table: Store, data: Any, settings: AuditSettings, source: audit_corpus.Source
) -> tuple[audit_corpus.Source, dict[str, Candidate | str]]:
    """Returns the source, and each candidate under the name of its figures.

    A name is a column of scores where the corpus has one. It then stays a name, and the source reads it too.
    """
    listed, built = candidates.listed(settings), table.manifest["settings"]
    given = dict(zip(candidate_roles(len(listed)), listed, strict=True))
    columns: dict[str, str] = {}
    no_column: dict[str, str] = {}
    for role, name in given.items():
        if isinstance(name, str) and not is_url(uncapped(name)) and data is not None:
            try:
                source = open_source(table, data, settings, columns | {role: name})
                columns[role] = name
            except UsageError as error:
                no_column[role] = f"\nNor is it a column of scores. {error}"
    models = {role: model for role, model in given.items() if role not in columns}
    opened: dict[str, Candidate | str] = dict(columns)
    for role, keywords in zip(
        models, candidates.deal_settings([*models.values()], settings, built), strict=True
    ):
        try:
            opened[role] = Candidate(models[role], keywords, settings, table.manifest)
        except TargetError:
            raise
        except UsageError as error:
            raise UsageError(f"{error}{no_column.get(role, '')}") from error
    return source, {role: opened[role] for role in given}


def _classifier(table: Store, settings: AuditSettings) -> tuple[str, Scorer | None, bool]:
    """Its name, its scorer unless the scores are ready, and whether it differs from the build's."""
    if settings.score_column:
        if settings.deployed and not settings.candidate:
            raise UsageError(
                f"`{next(iter(settings.deployed))}` does not apply to `score_column`. Leave it out."
            )
        return f"the column {settings.score_column}", None, False
    given = settings.classifier
    options = Options(
        trust_remote_code=settings.trust_remote_code,
        context_column=settings.context_column,
        flag_at=settings.flag_at,
        **{} if takes_deployed(settings, table.manifest["settings"]) else settings.deployed,
    )
    classifier = table_classifier(table, given, options)
    if settings.flag_at is not None:
        check_threshold(classifier, settings.flag_at)
    name = shown(given) if isinstance(given, str) else classifier.name
    scorer = classifier.load(Placement(settings.device, settings.dtype))
    return name, scorer, has_changed(classifier, table.manifest)


def _without_refused(found: audit_corpus.Evidence, rejected_file: str) -> audit_corpus.Evidence:
    """All scorers are compared on the same texts."""
    is_kept = np.isfinite(np.sum(list(found.scores.values()), axis=0))
    if len(set(found.labels[is_kept])) < 2:
        raise UsageError(
            f"So many texts were refused that no positive or no negative one is left. See {rejected_file}."
        )
    places = np.cumsum(is_kept) - 1

    def renumbered(groups: dict[str, Indices]) -> dict[str, Indices]:
        return {name: places[rows[is_kept[rows]]] for name, rows in groups.items() if is_kept[rows].any()}

    return audit_corpus.Evidence(
        {name: scores[is_kept] for name, scores in found.scores.items()},
        found.labels[is_kept],
        renumbered(found.texts_by_term),
        renumbered(found.texts_by_group),
        found.hashes[is_kept],
        found.texts[is_kept],
        found.is_english,
        renumbered(found.texts_by_name),
    )


def _refusal_warnings(refused: list[Rejected]) -> list[str]:
    return [
        f"{count:,} texts were {reason}, and are in no figure: "
        + some([quoted(row.excerpt, 40) for row in refused if row.reason == reason])
        for reason, count in Counter(row.reason for row in refused).items()
    ]


def _table_scorer(table: Store, kind: str) -> audit_corpus.Scorer:
    scorer = TableScorer(table.words, table.rule)
    return lambda batch: scorer.score_many(batch.texts, math.inf, kind)


def _overlap_warnings(seen: float | None, corpus: Corpus, table: Store) -> list[str]:
    advice = "Figures on its own input flatter a table: hold texts out of the build, or use other texts."
    if seen:
        return [f"The table was built from {max(seen, 0.001):.1%} of these texts. {advice}"]
    if seen is None and set(corpus.files) & set(table.manifest["input"].get("files", ())):
        return [f"The table was built from these files. {advice}"]
    return ["This copy of the table cannot tell whether it was built from these texts."] * (seen is None)


def _scoring_warnings(tally: Tally, cut: Counter[str], is_another: bool) -> list[str]:
    warnings = [f"{count:,} rows were skipped: {reason}." for reason, count in tally.reasons.items()]
    if is_another:
        warnings.append("The classifier is not the one that the table was built with: it has changed.")
    return warnings + [
        f"The {name} read only a part of {count:,} texts past its limit." for name, count in (+cut).items()
    ]
