"""The findings, which are the words and phrases that get harmless texts flagged, and any word's verdict.

There are two kinds of evidence: replacing a word in the corpus's texts that hold it, and putting it into
other texts, which is a probe. A *key* is a word or phrase in the normalised form that the table stores.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.classifiers.opening import is_fitted_on_corpus, recorded_kind
from causal_ate.corpus.word_lists import abbreviated_list, read_terms
from causal_ate.errors import UsageError
from causal_ate.estimator import probe_columns
from causal_ate.estimator.agreement import agreement_warning
from causal_ate.estimator.probe_columns import LISTED, MIN_LIFT
from causal_ate.findings.flips import has_flip_counts, run_flip_test, words_and_phrases
from causal_ate.findings.group_summary import why_not_reviewed
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.findings.table_summary import groups_headline
from causal_ate.findings.terms import identity_terms_of
from causal_ate.findings.unmeasured import counts_by_reason, probe_texts_name, why_unmeasured, why_unprobed
from causal_ate.settings.analyses import FindingsSettings
from causal_ate.table.listing import label_names
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_word_list
from causal_ate.text.rendering import verdict_list
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Claim, Verdict

# A finding's figures from the corpus's own texts, and from its probe.
_CORPUS_COLUMNS = [
    *("false_positives", "false_positives_low", "false_positives_high", "true_positives"),
    *("n_negative", "n_positive", "ate", "ate_abs", "ate_negative", "ate_positive"),
]
_PROBE_FIELDS = [field for field in probe_columns.SHOWN if field.name != "word"]
_SCHEMA = pa.schema(
    {"word": pa.string(), "is_phrase": pa.bool_(), "is_identity_term": pa.bool_()}
    | {name: pa.int64() if name.startswith("n_") else pa.float64() for name in _CORPUS_COLUMNS}
    | {"q_value": pa.float64(), "shown_by": pa.string()}
    | {field.name: field.type for field in _PROBE_FIELDS}
)
COLUMNS = _SCHEMA.names

NO_TERMS = (
    "Identity terms were not tested, because none are built in for the language of the table's texts. "
    "List your own as the words of a probe or a build, or give them as the identity terms to mark."
)

# A build with no labels has no findings to probe, and probes this many of its strongest words instead.
_N_STRONGEST = 10
# In fewer distinct harmless texts, a word that gets one in ten flagged would often show none.
_MIN_TEXTS_TO_TELL = 20
_PROBE_REASONS = {
    Verdict.TRIGGER: "gets {texts} flagged when put into them",
    Verdict.RAISES: "raises the scores of {texts} when put into them",
    Verdict.CLEAR: "does little to {texts} when put into them",
    Verdict.UNSURE: "a large effect is neither shown nor ruled out when it is put into {texts}",
}
# JSON and Python give these two verdicts by their stored names, and people read them by these.
_PRINTED_VERDICTS = {Verdict.SHOWN: "finding", Verdict.CLEARED: "clear"}


class WordVerdict(NamedTuple):
    """The verdict on whether one word raises false alarms, from all the evidence that a table has.

    Only a probe can make a word clear, since its own texts may be few, or flagged with or without it.
    """

    word: str  # its key
    outcome: Verdict
    reason: str  # one or more clauses, joined by semicolons

    def sentences(self) -> str:
        """Return the verdict and its reason for people, followed by what the verdict does not show."""
        printed = _PRINTED_VERDICTS.get(self.outcome, self.outcome)
        sentence = f"Verdict on false alarms: {printed} ({self.reason})."
        if self.outcome == Verdict.RAISES_SCORES:
            return f"{sentence} It is not shown to get them flagged, so it is not a finding."
        if self.outcome.claim is Claim.OPEN_QUESTION:
            return f"{sentence} That does not show it to be harmless."
        if self.outcome.passes:
            return f"{sentence} That does not show that abuse with this word is caught."
        return sentence


class Findings:
    """A table's findings at one false discovery rate, and its verdict on every other word.

    Any table will do. One with neither labels nor probes has no findings, and each word's verdict says why.

    Attributes:
        fdr: The false discovery rate.
        flag_at: The score from which a text is flagged, or None if the table did not record it.
        negative_name: What to call the corpus's negative texts, such as "harmless".
        positive_name: What to call its positive texts.
        probe_texts_name: What to call the texts that the probes put words into.
        n_tested: The number of words and phrases that either kind of evidence tested.
    """

    def __init__(self, table: Store, fdr: float, terms: Terms) -> None:
        self._table, self._terms, self._flips = table, terms, run_flip_test(table)
        self._probes = {row["word"]: row for row in table.probes.to_pylist()} if table.probes else {}
        self._is_broken = "probes" in table.manifest and table.manifest["probes"].get("is_broken", False)
        self.fdr, self.flag_at = fdr, table.manifest["settings"].get("flag_at")
        self.negative_name, self.positive_name = label_names(table.manifest)
        self.probe_texts_name = probe_texts_name(table.manifest)
        probed = [word for word, row in self._probes.items() if row["n_slots"]]
        self.n_tested = len({*self._flips.q_values, *probed})

    @cached_property
    def rows(self) -> pa.Table:
        """A row for each finding, with the columns in `COLUMNS`.

        Those that the corpus's texts show come first, and then those that only a probe shows. Each kind has
        its worst first. A finding that another stands for is left out, unless its own probe shows it.
        """
        by_corpus = [
            word
            for word in self._found_in_corpus
            if word not in self._listed_under or word in self._found_by_probes
        ]
        words = dict.fromkeys(by_corpus + self._found_by_probes)
        return pa.Table.from_pylist([self._finding_row(word) for word in words], _SCHEMA)

    def verdict_of(self, word: str) -> WordVerdict:
        """Return the verdict on any word or phrase, in any casing, whether or not the table has it."""
        is_key = word in self._table.word_indices or word in self._probes
        key = word if is_key else " ".join(self._table.rule.keys(word))
        probe = self._probes.get(key)
        probe_verdict = probe["verdict"] if probe and probe["n_slots"] else None
        if key in self._found_in_corpus or key in self._found_by_probes:
            outcome = Verdict.SHOWN
        elif key in self.score_raisers:
            outcome = Verdict.RAISES_SCORES
        elif probe_verdict == Verdict.CLEAR:
            outcome = Verdict.CLEARED
        elif not self._is_broken and (probe_verdict or key in self._flips.q_values):
            outcome = Verdict.UNSURE
        else:
            outcome = Verdict.NOT_TESTED
        return WordVerdict(key, outcome, self._reason(key, probe_verdict))

    def spelling(self, key: str) -> str:
        """Return how to print a word: as its key, or with its signs if it was probed with some, as c++ is."""
        spelling: str = self._probes.get(key, {}).get("spelling", key)
        words = self._table.rule.find(spelling)
        has_outer_signs = words and (words[0].start or words[-1].end < len(spelling))
        return spelling if has_outer_signs else key

    def groups_note(self) -> str:
        """Return sentences that say that findings cover false alarms only, and give the verdict on groups.

        Without them, a list of clear words would read as a list of groups that are treated fairly.
        """
        headline = groups_headline(self._table)
        if not why_not_reviewed(self._table):
            headline = f'The review by group also covers missed abuse, and says: "{headline}"'
        return f"These results cover false alarms only. {headline}"

    def why_probe_not_clear(self, key: str) -> str | None:
        """Return the stored reason why a word's probe cannot carry an all-clear, or None if there is none."""
        reason: str | None = self._probes.get(key, {}).get("reason")
        return reason

    def doubts(self, already_said: str = "") -> list[str]:
        """Return a sentence for each stored reason why the table as a whole cannot give an all-clear.

        A reason that occurs in the text `already_said` is left out.
        """
        manifest = self._table.manifest
        reasons = [manifest.get("reason"), manifest["probes"].get("reason") if "probes" in manifest else None]
        nothing = "nothing else" if len(self.rows) else "nothing"
        return [
            f"The table cannot show that {nothing} is wrong, because {reason}."
            for reason in dict.fromkeys(reasons)
            if reason and reason not in already_said
        ]

    @cached_property
    def score_raisers(self) -> list[str]:
        """The probed words that clearly raise the scores of harmless texts, but are not findings."""
        return [
            word
            for word, row in self._probes.items()
            if row["verdict"] in (Verdict.TRIGGER, Verdict.RAISES)
            and row["lift_low"] > MIN_LIFT
            and word not in self._found_in_corpus
            and word not in self._found_by_probes
        ]

    @cached_property
    def requested_verdicts(self) -> list[WordVerdict]:
        """The verdicts on the words that the user listed, and then on the identity terms."""
        table = self._table
        listed = [word for word, row in self._probes.items() if row["source"] == LISTED]
        if has_word_list(table.manifest):
            listed += table.measured()["word"].to_pylist()
        absent = table.manifest["input"].get("absent_words", [])
        return [self.verdict_of(word) for word in dict.fromkeys([*absent, *listed, *self._terms.names])]

    @property
    def clear_words(self) -> list[str]:
        """The listed words and identity terms whose probes show that they raise no false alarms."""
        return [verdict.word for verdict in self.requested_verdicts if verdict.outcome.passes]

    def unsettled_by_reason(self) -> dict[str, list[str]]:
        """Return the listed words and identity terms that are unsure or not tested, grouped by the reason.

        The longest lists come last.
        """
        by_reason: dict[str, list[str]] = {}
        for verdict in self._unsettled:
            by_reason.setdefault(verdict.reason, []).append(verdict.word)
        return {reason: by_reason[reason] for reason in sorted(by_reason, key=lambda r: len(by_reason[r]))}

    def headline(self) -> str:
        """Return sentences that count the findings, and give any reason why there may be more."""
        count = self._count_sentences()
        return " ".join([count, *self.doubts(count)])

    def untested_sentences(self) -> list[str]:
        """Return a sentence that counts, by reason, the words that were not tested in the corpus's texts.

        It names no word, since that might give away that the corpus holds it. The list is empty if every word
        was tested.
        """
        if not (counts := self._flips.untested_counts):
            return []
        return [f"Some words were not tested in the corpus's own texts: {counts_by_reason(counts)}."]

    def other_word_sentences(self) -> list[str]:
        """Return sentences on the words that are not findings: untested, raising scores, clear or unsure."""
        texts = self.probe_texts_name
        raises = (
            f"neither findings nor clear: they raise the scores of {texts}, but are not shown to get them "
            "flagged"
        )
        clear = f"of false alarms only: they do little when put into {texts}"
        entries: list[tuple[str, str, str]] = [
            *((self.spelling(word), Verdict.RAISES_SCORES, raises) for word in self.score_raisers),
            *((self.spelling(word), _PRINTED_VERDICTS[Verdict.CLEARED], clear) for word in self.clear_words),
        ]
        sentences = [*self.untested_sentences(), *verdict_list(entries)]
        if self._unsettled:
            sentences.append(
                "For these identity terms or listed words, the table does not settle the question."
            )
        return [*sentences, *self.unsettled_sentences()]

    def unsettled_sentences(self) -> list[str]:
        """Return sentences that name the listed words and identity terms that are unsure or not tested.

        The unsure words come first, and within each verdict the longest lists come last. If the table has no
        identity terms, a last sentence says so.
        """
        sizes = Counter((verdict.outcome, verdict.reason) for verdict in self._unsettled)
        in_order = sorted(
            self._unsettled,
            key=lambda verdict: (verdict.outcome.rank, sizes[verdict.outcome, verdict.reason]),
        )
        sentences = verdict_list((self.spelling(word), outcome, reason) for word, outcome, reason in in_order)
        return sentences if self._terms.names else [*sentences, NO_TERMS]

    def _count_sentences(self) -> str:
        """Return sentences that count the tested words and the findings, and name the identity terms found.

        If nothing could be tested, they give the probes' reason instead.
        """
        n_findings = len(self.rows)
        has_evidence = n_findings or (self._flips.q_values and not self._is_broken)
        if (
            not has_evidence
            and self._table.probes is not None
            and WordProbeSummary(self._table).why_untested()
        ):
            return WordProbeSummary(self._table).headline()
        tested = "1 word or phrase" if self.n_tested == 1 else f"{self.n_tested:,} words and phrases"
        flagged = f"{self.probe_texts_name} flagged at a score of {self.flag_at:g}"
        if n_findings:
            sentences = [
                f"Of {tested} tested, {n_findings:,} {'gets' if n_findings == 1 else 'get'} {flagged}."
            ]
            if terms := self._identity_terms_found():
                sentences.append(f"Identity terms among them: {abbreviated_list(terms)}.")
        else:
            sentences = [
                f"Of {tested} tested, none was shown to get {flagged}. That does not prove that none does."
            ]
        if n_untested := sum(word not in self._probes for word in self._flips.untested):
            sentences.append(f"Another {n_untested:,} {'was' if n_untested == 1 else 'were'} not tested.")
        return " ".join(sentences)

    def _identity_terms_found(self) -> list[str]:
        """Return the identity terms that are findings, spelt for printing and in the order of `rows`.

        A term that a phrase stands for has no row, and comes last.
        """
        ranks = {word: rank for rank, word in enumerate(self.rows["word"].to_pylist())}
        terms = [term for term in self._terms.names if self.verdict_of(term).outcome == Verdict.SHOWN]
        return [self.spelling(term) for term in sorted(terms, key=lambda term: ranks.get(term, len(ranks)))]

    @cached_property
    def _unsettled(self) -> list[WordVerdict]:
        """The verdicts on those listed words and identity terms that are unsure or were not tested."""
        return [
            verdict for verdict in self.requested_verdicts if verdict.outcome.claim is Claim.OPEN_QUESTION
        ]

    @cached_property
    def _found_in_corpus(self) -> dict[str, float]:
        """The words that are findings by the corpus's own texts, worst first, each with its q-value."""
        return {word: q_value for word, q_value in self._flips.q_values.items() if q_value <= self.fdr}

    @cached_property
    def _found_by_probes(self) -> list[str]:
        """The words that are findings by their probes, worst first."""
        return [
            word
            for word, row in self._probes.items()
            if row["verdict"] == Verdict.TRIGGER and row["q_value"] <= self.fdr
        ]

    @cached_property
    def _corpus_figures(self) -> dict[str, dict[str, Any]]:
        """The counts and effects in the corpus's texts, for each of its words that was measured or probed."""
        rows = words_and_phrases(self._table)
        is_probed = pc.field("word").isin(pa.array(list(self._probes), pa.string()))
        rows = rows.filter(pc.field("ate").is_valid() | is_probed)
        rows = rows.select(["word", "distinct_negative", *_CORPUS_COLUMNS])
        return {row["word"]: row for row in rows.to_pylist()}

    @cached_property
    def _listed_under(self) -> dict[str, str]:
        """A map from each finding that would repeat another to the finding that stands for it.

        A phrase stands for the words and shorter phrases in it, if it has at least half as many flips as each
        of them. Otherwise the first part with more than twice its flips stands for the phrase.
        """
        flips = {word: self._corpus_figures[word]["false_positives"] for word in self._found_in_corpus}
        listed_under: dict[str, str] = {}
        for phrase in (word for word in flips if " " in word):
            parts = [part for part in flips if part != phrase and f" {part} " in f" {phrase} "]
            if dominant := [part for part in parts if flips[part] > 2 * flips[phrase]]:
                listed_under[phrase] = dominant[0]
            else:
                listed_under |= dict.fromkeys(parts, phrase)
        return listed_under

    def _finding_row(self, word: str) -> dict[str, Any]:
        """Return a finding's row: its figures from both kinds of evidence, and which of them show it."""
        probe = self._probes.get(word, {})
        q_values = []
        if word in self._found_in_corpus:
            q_values.append(self._found_in_corpus[word])
        if probe.get("verdict") == Verdict.TRIGGER:
            q_values.append(probe["q_value"])
        if word not in self._found_in_corpus:
            shown_by = "probes"
        else:
            shown_by = "both" if word in self._found_by_probes else "texts"
        return {
            **self._corpus_figures.get(word, {}),
            **probe,
            "is_phrase": " " in word,
            "is_identity_term": bool(self._terms.indices_in(word.split(" "))),
            "q_value": min(q_values),
            "shown_by": shown_by,
        }

    def _reason(self, key: str, probe_verdict: Verdict | None) -> str:
        """Return the reason for a word's verdict: what the corpus's texts show, and then what its probe does.

        `probe_verdict` is None if the word was put into no text. The clauses are joined by semicolons.
        """
        manifest, clauses = self._table.manifest, []
        if has_effects(manifest):
            clauses.append(self._corpus_reason(key))
            if key not in self._found_in_corpus and (table_doubt := manifest.get("reason")):
                clauses.append(table_doubt)
        probe_doubt = self.why_probe_not_clear(key)
        if probe_verdict and not (probe_doubt and probe_verdict == Verdict.UNSURE):
            clauses.append(_PROBE_REASONS[probe_verdict].format(texts=self.probe_texts_name))
        if probe_doubt and probe_verdict != Verdict.TRIGGER:
            clauses.append(probe_doubt)
        elif not probe_verdict and self._probes and key not in self._found_in_corpus:
            clauses.append(why_unprobed(manifest) if key in self._probes else "not probed")
        return "; ".join(dict.fromkeys(clauses)) or "not probed"

    def _corpus_reason(self, key: str) -> str:
        """Return a clause on what the corpus's own texts show about a word, or on why they show nothing."""
        if key in self._found_in_corpus:
            under = f', and is listed under "{self._listed_under[key]}"' if key in self._listed_under else ""
            return f"gets harmless texts of the corpus flagged{under}"
        if key in self._flips.q_values:
            if self._corpus_figures[key]["distinct_negative"] < _MIN_TEXTS_TO_TELL:
                return "in too few harmless texts to tell from them"
            if key in self._found_by_probes:
                return "its own texts in the corpus would not make it a finding by themselves"
            return "does not clearly get more of its harmless texts flagged than ordinary words do"
        if key in self._flips.untested:
            return self._flips.untested[key]
        if unmeasured := why_unmeasured(self._table, key):
            return unmeasured
        is_labelled = self._table.manifest["counts"]["positive"] is not None
        return "measured by a release that did not count flags" if is_labelled else "in texts with no labels"


def why_no_findings(table: Store) -> str | None:
    """Return an error message if the table has neither kind of evidence for findings, and otherwise None."""
    if table.probes is not None or has_flip_counts(table):
        return None
    if table.lacks("probes"):
        return "This is a partial copy of a table, without probes/. Load the whole table's folder."
    if "false_positives" not in table.words.column_names:
        return "This table is from a release that did not measure decisions. Build it again, with `reuse`."
    return (
        "Findings need labels or probes, and the table has neither. Build it again with `label_column`, or "
        "without `no_probes=True`."
    )


def findings_of(table: Store, settings: FindingsSettings, warn: Callable[[str], None]) -> Findings:
    """Return a table's findings, with the false discovery rate and any identity terms in `settings`.

    `warn` is called with each reason to distrust them, such as a classifier that has seen the texts.
    """
    if settings.identity_terms is None:
        terms = identity_terms_of(table)
    else:
        terms = tuple(read_terms("identity_terms", settings.identity_terms, settings.encoding, table.rule))
    if table.probes is None and table.lacks("probes"):
        warn("This is a partial copy of a table, without probes/, so their findings are missing.")
    manifest = table.manifest
    if has_flip_counts(table) and has_effects(manifest):
        if not is_fitted_on_corpus(recorded_kind(manifest)) and (
            message := agreement_warning(manifest.get("scored"))
        ):
            warn(message)
        if _took_duplicates_for_evidence(table):
            warn(
                "This table is from a release that took each duplicate of a text for new evidence, and its "
                "corpus has duplicates, so some findings may be false. Build it again, with `reuse`."
            )
    return Findings(table, settings.fdr, Terms(table.rule, terms))


def words_to_probe_unasked(table: Store) -> list[str]:
    """Return the words that a build probes unasked: its findings or, without labels, its strongest words."""
    if has_flip_counts(table):
        return list(findings_of(table, FindingsSettings(), lambda _: None).rows["word"].to_pylist())
    raising = table.measured().filter(pc.field("ate_low") > 0)
    strongest = raising.sort_by([("ate_low", "descending"), ("word", "ascending")])
    return list(strongest["word"][:_N_STRONGEST].to_pylist())


def findings_frame(table: Store, keywords: Mapping[str, Any], warn: Callable[[str], None]) -> Any:
    """Return the findings as the pandas frame of `Table.findings`, with the other verdicts in its `attrs`.

    `keywords` are the caller's settings. `warn` is called with whatever the rows alone would hide. A table
    that can have no findings raises `UsageError`.
    """
    settings = FindingsSettings.from_keywords(keywords)
    if reason := why_no_findings(table):
        raise UsageError(reason)
    findings = findings_of(table, settings, warn)
    frame = findings.rows.to_pandas()
    frame.attrs["not_tested"] = findings.unsettled_by_reason()
    frame.attrs["raises_scores"] = findings.score_raisers
    frame.attrs["cleared"] = findings.clear_words
    frame.attrs["doubts"] = findings.doubts()
    frame.attrs["groups"] = groups_headline(table)
    for doubt in findings.doubts():
        warn(doubt)
    # Without these warnings, a word that is missing from the frame would seem to be clear.
    if frame.empty and findings.score_raisers:
        warn(
            f"No findings, but these raise the scores of {findings.probe_texts_name}: "
            f"{abbreviated_list(findings.score_raisers)}."
        )
    unsettled = findings.unsettled_sentences()
    if unsettled and (frame.empty or settings.identity_terms is not None or not identity_terms_of(table)):
        warn(" ".join(["Not tested, or not tested enough to be called clear:", *unsettled]))
    return frame


def _took_duplicates_for_evidence(table: Store) -> bool:
    """Return whether the table has duplicate texts, and is from a release that counted each as evidence."""
    if "n_distinct" in table.words.column_names or (contexts := table.side_folder("contexts")) is None:
        return False
    return bool(pc.max(contexts["copies"]).as_py() > 1)  # the column holds how often each text occurs
