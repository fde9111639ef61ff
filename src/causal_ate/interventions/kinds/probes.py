"""The word probes: does the classifier flag a harmless text merely because a word was put into it?"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Work
from causal_ate.builds.models import Models
from causal_ate.estimator import lift, probe_columns
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.arrow_tables import from_rows
from causal_ate.estimator.probe_columns import FINDING, IDENTITY_TERM, LISTED, SEARCHED
from causal_ate.findings.terms import is_english
from causal_ate.findings.word_findings import words_to_probe_unasked
from causal_ate.groups import loading
from causal_ate.interventions import evidence, probe_templates, search
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import CONTROLS, SENTENCES
from causal_ate.interventions.probe_templates import ProbeTemplate
from causal_ate.interventions.protocol import Intervention, Outcome
from causal_ate.interventions.word_probes import (
    CONTROLS_PER_TEMPLATE,
    MIN_TEMPLATES,
    ORDINARY_PER_TEMPLATE,
    ProbeResults,
    probe_words,
    word_probe,
)
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings, ProbeSettings
from causal_ate.table.store import Store
from causal_ate.text.phrases import find_wanted, phrase_key
from causal_ate.text.privacy import is_private
from causal_ate.text.terms import IDENTITY_TERMS, Terms, usual_spellings
from causal_ate.text.words import WordRule
from causal_ate.verdicts import Verdict

# How many of a build's own findings are probed: at most, and in a forecast of the usual work.
_MAX_FINDINGS = 50
_USUAL_FINDINGS = 10
# A search leaves enough of the budget to test each word in this many templates, but never more than half.
_TEMPLATES_AFTER_SEARCH = 60
# One round finds the placeholders, one scores the templates' original texts, three test the words, and one
# retests single spellings.
_PROBING_ROUNDS = 6
_SEARCH_ROUNDS = 5


class _ProbedWord(NamedTuple):
    """A word or a phrase to probe."""

    source: str  # why it is probed: `LISTED`, `IDENTITY_TERM`, `FINDING` or `SEARCHED`
    spellings: Sequence[str]
    is_private: bool = False  # a search took it from the corpus, where it may identify someone


class _SearchResult(NamedTuple):
    """The words that a search found, by their keys, and how many words it tried and left out."""

    words: dict[str, _ProbedWord]
    n_searched: int
    n_unsearched: int


class Probes(Intervention):
    """The word probes, which put each word into harmless texts and compare it with ordinary words."""

    title = "Probing"

    def __init__(self, config: BuildConfig) -> None:
        super().__init__(config)
        self.n_rounds = _PROBING_ROUNDS + _SEARCH_ROUNDS if self._n_to_find else _PROBING_ROUNDS

    @classmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        """Return whether the settings allow probes."""
        return not settings.no_probes

    def max_work(self) -> Work:
        """Return the passes of each model if every word goes through every round, and any search is full."""
        n_findings = _MAX_FINDINGS if self._probes_findings else 0
        n_words = len(self._initial_words()) + self._n_to_find + n_findings
        # A template from the corpus is scored twice: its original text, and its original word alone.
        classifier_passes = 2 * probe_templates.MAX_CORPUS_TEMPLATES + len(SENTENCES) + len(CONTROLS)
        classifier_passes += lift.ROUND_SIZES[-1] * (n_words + ORDINARY_PER_TEMPLATE)
        if self._n_to_find:
            # The candidates have two sources, the corpus and the replacer.
            classifier_passes += 2 * search.MAX_WORDS_PER_SOURCE * search.MAX_TEXTS_PER_CANDIDATE
        mlm_passes = 0
        if self.config.settings.chooses_probes:
            mlm_passes = probe_templates.MAX_CORPUS_TEMPLATES * probe_templates.MAX_POSITIONS
        return Work(mlm_passes=mlm_passes, classifier_passes=classifier_passes)

    def usual_work(self) -> Work:
        """Return the passes of each model if every word's verdict is settled in the first round."""
        n_findings = _USUAL_FINDINGS if self._probes_findings else 0
        n_words = len(self._initial_words()) + self._n_to_find + n_findings
        classifier_passes = lift.ROUND_SIZES[-1] + lift.ROUND_SIZES[0] * (n_words + ORDINARY_PER_TEMPLATE)
        if self._n_to_find:
            classifier_passes += search.MAX_WORDS_PER_SOURCE
        return replace(self.max_work(), classifier_passes=classifier_passes)

    def run(self, examples: Sequence[Example], models: Models, table: Store) -> Rounds[Outcome]:
        """Choose the words and the templates, and probe every word for one target.

        The words are the listed ones or the identity terms, with any findings of `table` and any that a
        search finds. `examples` is a sample of the corpus. The outcome has the folder `probes` with a row for
        each word, `lifts` with each word's score in each template, and `slots` with the templates' texts
        unless no examples are stored.
        """
        settings, in_english = self.config.settings, is_english(table)
        rule, flag_at = settings.rule, settings.flag_at
        has_pack = in_english or settings.language in loading.languages()
        words = self._initial_words(in_english)
        if self._probes_findings:
            findings = [word for word in words_to_probe_unasked(table)[:_MAX_FINDINGS] if word not in words]
            for key, spelling in _corpus_spellings(findings, examples, rule).items():
                words[key] = _ProbedWord(FINDING, [spelling])
        has_words = bool(words or self._n_to_find)
        candidates: list[ProbeTemplate] = []
        if has_words:
            candidates = yield from self._candidate_templates(examples, models, in_english, has_pack)

        # A search, or a budget that is too small for all the words, first ranks words in a few templates.
        allowance = models.allowance
        min_texts = MIN_TEMPLATES * (len(words) + self._n_to_find + CONTROLS_PER_TEMPLATE)
        is_budget_short = allowance is not None and allowance < min_texts
        for_ranking: list[ProbeTemplate] = []
        if self._n_to_find or (is_budget_short and len(words) > 1):
            for_ranking = yield from self._templates_for_ranking(candidates, models)
            # They play no part in the figures, since the ranking favours words that were lucky in them.
            candidates = [template for template in candidates if template not in for_ranking]
        n_searched, n_unsearched = 0, 0
        if self._n_to_find:
            new_words, n_searched, n_unsearched = yield from self._search(
                examples, words, for_ranking, models
            )
            words |= new_words
            if allowance:
                allowance -= round(search.USUAL_TEXTS_PER_CANDIDATE * n_searched)
        to_test = {key: word.spellings[0] for key, word in words.items()}
        if allowance is not None and is_budget_short and for_ranking:
            to_test = yield from self._affordable_words(to_test, for_ranking[0], models, allowance)

        n_templates = _n_templates(allowance, len(to_test) + CONTROLS_PER_TEMPLATE)
        templates = yield from probe_templates.harmless_templates(
            candidates, Terms(rule, to_test.values()), models, flag_at, n_templates
        )
        is_tested = np.array([key in to_test for key in words], bool)
        spellings = [word.spellings for word in words.values()]
        results = yield from probe_words(
            spellings, word_probe(templates), models, rule, flag_at, self._is_raw, is_tested
        )
        scores, used = results.scores, templates[: len(results.scores.unedited)]
        first_text = [template.mask.passage for template in candidates[:1]]
        budget_left_no_template = not used and (
            is_budget_short or models.n_reached(first_text) < len(first_text)
        )
        is_cut_short = allowance is not None and (
            results.is_cut_short or budget_left_no_template or not is_tested.all()
        )

        has_one_score = False
        if used:
            has_one_score = yield from evidence.gives_one_score(results, examples, models, table)
        context = probe_templates.distinct_contexts(examples)[0]
        common = Evidence(
            classifier_fault=self.config.classifier.untestable,
            has_one_score=has_one_score,
            lacks_contexts=context is not None and not context.strip(),
        )
        untested_reason = (
            "the budget did not reach its probe" if is_cut_short else "no passing text was found to put it in"
        )
        by_word = yield from evidence.evidence_by_word(
            results, used, models, common, has_pack, untested_reason
        )
        table_evidence = replace(
            common,
            in_other_language=not has_words and not has_pack,
            left_out=_why_search_is_incomplete(n_searched, n_unsearched) if self._n_to_find else None,
        )
        is_broken = bool(common.classifier_fault or common.has_one_score)

        # A stored table calls a template a "slot".
        folders = {
            "probes": _probes_table(words, results, by_word, is_broken),
            "lifts": _lifts_table(list(words), used, results),
        }
        if not settings.no_examples:
            folders["slots"] = probe_templates.templates_table(used)
        summary = {
            "slots": len(used),
            "built_in_slots": sum(template.is_built_in for template in used),
            "searched": n_searched,
            "unsearched": n_unsearched,
            "is_cut_short": bool(is_cut_short or (n_unsearched and allowance is not None)),
            "reason": why_not_clear(table_evidence),
            "is_broken": is_broken,
            "ordinary_lift": float(np.mean(scores.ordinary.T - scores.unedited)) if used else None,
            "ordinary_flag_rate": float(np.mean(scores.ordinary >= flag_at)) if used else None,
        }
        return Outcome(folders, summary)

    def _candidate_templates(
        self, examples: Sequence[Example], models: Models, in_english: bool, has_pack: bool
    ) -> Rounds[list[ProbeTemplate]]:
        """Return the templates that the probes may use, before the classifier has scored any.

        Words that the user lists or searches for go into the user's own texts first. The default words need
        texts that are surely harmless, so they get only built-in sentences if their language has a pack.
        """
        settings = self.config.settings
        if has_pack and not settings.chooses_probes:
            return probe_templates.built_in_templates(examples, settings.rule, settings.seed)
        return (
            yield from probe_templates.candidate_templates(
                examples, models, settings.rule, settings.seed, in_english
            )
        )

    def _templates_for_ranking(
        self, candidates: Sequence[ProbeTemplate], models: Models
    ) -> Rounds[list[ProbeTemplate]]:
        """Return a few harmless templates in which to rank words: the shortest, since those cost least.

        A search gets several, and a small budget's ranking gets one. At least half are left for the tests.
        """
        settings = self.config.settings
        # The words are not all known yet, so this scores the templates that about a hundred words could use.
        n_to_score = _n_templates(models.allowance, texts_per_template=100)
        harmless = yield from probe_templates.harmless_templates(
            candidates, Terms(settings.rule, []), models, settings.flag_at, n_to_score
        )
        count = min(search.N_TEMPLATES if self._n_to_find else 1, len(harmless) // 2)
        return sorted(harmless, key=lambda template: len(template.keys))[:count]

    def _search(
        self,
        examples: Sequence[Example],
        words: dict[str, _ProbedWord],
        templates: Sequence[ProbeTemplate],
        models: Models,
    ) -> Rounds[_SearchResult]:
        """Search the words of the corpus and of the replacer for those that score highest in the `templates`.

        `examples` is a sample of the corpus. `words` are probed anyway, so the search skips them, and leaves
        enough of any budget to test them and its own results afterwards.
        """
        settings, allowance = self.config.settings, models.allowance
        rule = settings.rule
        texts_by_key = Counter(key for example in examples for key in set(rule.keys(example.text)))
        private = {key for key, n_texts in texts_by_key.items() if is_private(key, n_texts)}
        max_texts = allowance
        if not templates:
            max_texts = 0
        elif allowance:
            for_tests = _TEMPLATES_AFTER_SEARCH * (len(words) + self._n_to_find + CONTROLS_PER_TEMPLATE)
            max_texts = max(allowance // 2, allowance - for_tests)
        withheld = private if settings.no_examples else ()
        vocabulary = yield from models.vocabulary()
        candidates, n_unsearched = search.candidate_words(
            examples, vocabulary, rule, words, max_texts, withheld
        )
        # A word that the replacer knows is public, however rare it is in the corpus.
        private -= set(map(rule.key, vocabulary))
        best = yield from search.strongest_words(candidates, templates, models, self._n_to_find, self._is_raw)
        new_words = {key: _ProbedWord(SEARCHED, [spelling], key in private) for key, spelling in best.items()}
        return _SearchResult(new_words, len(candidates), n_unsearched)

    def _affordable_words(
        self, spellings: dict[str, str], template: ProbeTemplate, models: Models, allowance: int
    ) -> Rounds[dict[str, str]]:
        """Return the words that score highest in one `template`, as many as `allowance` texts can test well.

        A few words with enough templates say more than all of them with too few. The ranking itself takes at
        most a third of the allowance. `spellings` and the result both map a word's key to its spelling.
        """
        ranked = dict(itertools.islice(spellings.items(), allowance // 3))
        count = max((allowance - len(ranked)) // MIN_TEMPLATES - CONTROLS_PER_TEMPLATE, 1)
        return (yield from search.strongest_words(ranked, [template], models, count, self._is_raw))

    @property
    def _n_to_find(self) -> int:
        """The number of words that a search is to find, which is 0 if the user asked for no search."""
        settings = self.config.settings
        return (settings.search or 0) if isinstance(settings, ProbeSettings) else 0

    @property
    def _probes_findings(self) -> bool:
        """Whether the build's findings are probed too: it measures effects, and no words were listed."""
        return self.config.listed_spellings is None and self.config.settings.measures_effects

    @property
    def _is_raw(self) -> bool:
        """Whether the classifier's scores are unbounded numbers and not probabilities."""
        return self.config.classifier.activation == "none"

    def _initial_words(self, in_english: bool = True) -> dict[str, _ProbedWord]:
        """Return the words to probe that are known beforehand, by their keys.

        They are the words that the user listed. With no list and no search, they are the identity terms of
        the texts' language, if it has any. An English word is probed in its usual spellings.
        """
        if (listed := self.config.listed_spellings) is not None:
            words = {}
            for key, spellings in listed.items():
                if in_english:
                    spellings = list(dict.fromkeys(itertools.chain(*map(usual_spellings, spellings))))
                words[key] = _ProbedWord(LISTED, spellings)
            return words
        if self._n_to_find:
            return {}
        settings = self.config.settings
        if in_english and settings.language in (None, "en"):
            return {term: _ProbedWord(IDENTITY_TERM, usual_spellings(term)) for term in IDENTITY_TERMS}
        pack = loading.built_in_pack(settings.language or "")
        names = [group.name for group in pack.groups] if pack else []
        return {" ".join(settings.rule.keys(name)): _ProbedWord(IDENTITY_TERM, [name]) for name in names}


def _why_search_is_incomplete(n_searched: int, n_unsearched: int) -> str:
    """Return the clause that says why a search cannot show that no word raises false alarms."""
    reason = f"the search tried most of its {n_searched:,} words in only one text"
    return f"{reason}, and left out another {n_unsearched:,}" if n_unsearched else reason


def _n_templates(allowance: int | None, texts_per_template: int) -> int:
    """Return how many templates to prepare for the probes, when a budget allows `allowance` texts.

    That is twice as many as the allowance covers at `texts_per_template`, because later rounds have fewer
    words and so go further. It is at least 4, and at most the number that all the rounds can use.
    """
    max_templates = lift.ROUND_SIZES[-1]
    if allowance is None:
        return max_templates
    return min(max(2 * allowance // texts_per_template, 4), max_templates)


def _corpus_spellings(keys: list[str], examples: Sequence[Example], rule: WordRule) -> dict[str, str]:
    """Map the key of each word or phrase to its commonest spelling in `examples`, or else to itself."""
    terms = Terms(rule, keys)
    keys_by_phrase_key = {phrase_key(key.split(" ")): key for key in keys}
    texts = (example.text for example in examples if terms.indices_in(rule.keys(example.text)))
    spellings = search.commonest_spellings(texts, lambda text: find_wanted(text, keys_by_phrase_key, rule))
    return {key: spellings.get(joined, key) for joined, key in keys_by_phrase_key.items()}


def _probes_table(
    words: dict[str, _ProbedWord], results: ProbeResults, by_word: list[Evidence], is_broken: bool
) -> pa.Table:
    """Return a row for each probed word with its figures and verdict, worst first, in the `PROBES` columns.

    If a word's evidence in `by_word` is too weak, a verdict of clear becomes unsure, but a fault still
    stands. If `is_broken` says that the scores mean nothing, every verdict is unsure.
    """
    figures, reasons = results.figures, list(map(why_not_clear, by_word))
    verdicts = [
        Verdict.UNSURE if is_broken else Verdict(verdict).unless(reason)
        for verdict, reason in zip(figures["verdict"], reasons, strict=True)
    ]
    columns = figures | {
        "word": list(words),
        "verdict": verdicts,
        "reason": reasons,
        "n_refused": [word_evidence.n_refused for word_evidence in by_word],
        "source": [word.source for word in words.values()],
        "spelling": [spellings[0] for spellings in results.spellings],
        "is_private": [word.is_private for word in words.values()],
    }
    schema = probe_columns.PROBES
    rows = pa.table([pa.array(columns[field.name], field.type, from_pandas=True) for field in schema], schema)
    ranks = np.array([verdict.rank for verdict in verdicts])
    # The lift is rounded, so that the last digits of a score cannot break a tie.
    return rows.take(np.lexsort([-figures["lift"].round(6), -figures["flag_rate"], ranks]))


def _lifts_table(words: list[str], templates: Sequence[ProbeTemplate], results: ProbeResults) -> pa.Table:
    """Return a row for each word in each template where it has a score, in the `LIFTS` columns.

    Beside the word's score, a row has the score of the template's original text and the mean score of its
    ordinary words.
    """
    scores = results.scores
    ids, ordinary_means = [template.id for template in templates], scores.ordinary.mean(1)
    rows = [
        (
            words[word],
            ids[template],
            scores.unedited[template],
            ordinary_means[template],
            scores.words[word, template],
            results.spelling(word, template),
        )
        for word, template in np.argwhere(~np.isnan(scores.words))
    ]
    return from_rows(rows, probe_columns.LIFTS)
