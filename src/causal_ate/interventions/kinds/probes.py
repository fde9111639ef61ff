"""Putting words into harmless texts: what does the classifier do to people who merely say them?"""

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
from causal_ate.findings.word_findings import suspects
from causal_ate.groups import loading
from causal_ate.interventions import evidence, placeholders, search
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import CONTROLS, SENTENCES
from causal_ate.interventions.placeholders import Slot
from causal_ate.interventions.protocol import Intervention, Outcome
from causal_ate.interventions.word_probes import (
    LEAST_SLOTS,
    ORDINARY_PER_SLOT,
    PER_SLOT,
    Tested,
    in_rounds,
    into_slots,
)
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings, ProbeSettings
from causal_ate.table.store import Store
from causal_ate.text.phrases import find_wanted, phrase_key
from causal_ate.text.privacy import is_private
from causal_ate.text.terms import IDENTITY_TERMS, Terms, usual_spellings
from causal_ate.text.words import WordRule
from causal_ate.verdicts import Verdict

_MOST_FINDINGS = 50
_USUAL_FINDINGS = 10
# A search leaves this many slots for each word that is then tested, if that is under half of its budget.
_SLOTS_AFTER_SEARCH = 60


class _Word(NamedTuple):
    source: str  # why it is probed
    spellings: Sequence[str]
    is_private: bool = False  # a search took it from the corpus, where it may identify someone


class Probes(Intervention):
    title = "Probing"

    def __init__(self, config: BuildConfig) -> None:
        super().__init__(config)
        # The slots' fits, their hosts, three rounds of tests and one for spellings. A search has five more.
        self.n_rounds = 11 if self._search else 6

    @classmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        return not settings.no_probes

    def most_work(self) -> Work:
        given, count = self._given(), self._search
        words = len(given) + count + _MOST_FINDINGS * self._takes_findings
        passes = (
            2 * placeholders.MOST_HOSTS
            + len(SENTENCES)
            + len(CONTROLS)
            + lift.ROUNDS[-1] * (words + ORDINARY_PER_SLOT)
        )
        passes += bool(count) * 2 * search.MOST_OF_EACH * search.CALLS_PER_CANDIDATE
        places = (
            placeholders.MOST_HOSTS * placeholders.MOST_PLACES if self.config.settings.chooses_probes else 0
        )
        return Work(mlm_passes=places, classifier_passes=passes)

    def usual_work(self) -> Work:
        words = len(self._given()) + self._search + _USUAL_FINDINGS * self._takes_findings
        passes = lift.ROUNDS[-1] + lift.ROUNDS[0] * (words + ORDINARY_PER_SLOT)
        return replace(self.most_work(), classifier_passes=passes + bool(self._search) * search.MOST_OF_EACH)

    def run(self, examples: Sequence[Example], models: Models, table: Store) -> Rounds[Outcome]:
        settings, in_english = self.config.settings, is_english(table)
        rule, flag_at = settings.rule, settings.flag_at
        has_pack = in_english or settings.language in loading.languages()
        words = self._given(in_english)
        if self._takes_findings:
            own = [word for word in suspects(table)[:_MOST_FINDINGS] if word not in words]
            words |= {key: _Word(FINDING, [word]) for key, word in _as_written(own, examples, rule).items()}
        has_words = bool(words or self._search)
        offered = (yield from self._offered(examples, models, in_english, has_pack)) if has_words else []
        searched, unsearched, left = 0, 0, models.allowance
        is_short = left is not None and left < LEAST_SLOTS * (len(words) + self._search + PER_SLOT)
        trying: list[Slot] = []
        if self._search or (is_short and len(words) > 1):
            # The shortest cost least. They play no part in the figures, since a choice favours the lucky.
            usable = yield from placeholders.harmless(
                offered, Terms(rule, []), models, flag_at, _slots_for(left, 100)
            )
            count = min(search.SEARCH_SLOTS if self._search else 1, len(usable) // 2)
            trying = sorted(usable, key=lambda slot: len(slot.keys))[:count]
            offered = [slot for slot in offered if slot not in trying]
        if self._search:
            n_texts = Counter(key for example in examples for key in set(rule.keys(example.text)))
            private = {key for key, n in n_texts.items() if is_private(key, n)}
            for_tests = _SLOTS_AFTER_SEARCH * (len(words) + self._search + PER_SLOT)
            most_calls = (left and max(left // 2, left - for_tests)) if trying else 0
            withheld = private if settings.no_examples else ()
            vocabulary = yield from models.vocabulary()
            candidates, unsearched = search.candidates(
                examples, vocabulary, rule, words, most_calls, withheld
            )
            private -= set(map(rule.key, vocabulary))
            found = yield from search.strongest(candidates, trying, models, self._search, self._is_raw)
            words |= {key: _Word(SEARCHED, [word], key in private) for key, word in found.items()}
            searched = len(candidates)
            left = left and left - round(search.USUAL_CALLS * searched)
        chosen_words = {key: word.spellings[0] for key, word in words.items()}
        if left is not None and is_short and trying:
            # A few words with enough slots say more than all of them with too few.
            tried = dict(itertools.islice(chosen_words.items(), left // 3))
            count = max((left - len(tried)) // LEAST_SLOTS - PER_SLOT, 1)
            chosen_words = yield from search.strongest(tried, trying[:1], models, count, self._is_raw)
        count = _slots_for(left, len(chosen_words) + PER_SLOT)
        chosen = yield from placeholders.harmless(
            offered, Terms(rule, chosen_words.values()), models, flag_at, count
        )
        is_tested = np.array([key in chosen_words for key in words], bool)
        spellings = [word.spellings for word in words.values()]
        tested = yield from in_rounds(
            spellings, into_slots(chosen), models, rule, flag_at, self._is_raw, is_tested
        )
        scores, used = tested.scores, chosen[: len(tested.scores.hosts)]
        hosts = [slot.mask.passage for slot in offered[:1]]
        has_no_slot = not used and (is_short or models.n_reached(hosts) < len(hosts))
        is_cut_short = left is not None and (tested.is_cut or has_no_slot or not is_tested.all())

        context = placeholders.contexts_of(examples)[0]
        common = Evidence(
            classifier_fault=self.config.classifier.untestable,
            has_one_score=bool(used)
            and (yield from evidence.gives_one_score(tested, examples, models, table)),
            lacks_contexts=context is not None and not context.strip(),
        )
        why_unput = (
            "the budget did not reach its probe" if is_cut_short else "no passing text was found to put it in"
        )
        by_word = yield from evidence.of_words(tested, used, models, common, has_pack, why_unput)
        of_table = replace(
            common,
            in_other_language=not has_words and not has_pack,
            left_out=_why_search_clears_nothing(searched, unsearched) if self._search else None,
        )
        is_broken = bool(common.classifier_fault or common.has_one_score)
        folders = {
            "probes": _rows(words, tested, by_word, is_broken),
            "lifts": _lifts(list(words), used, tested),
        }
        if not settings.no_examples:
            folders["slots"] = placeholders.stored(used)
        summary = {
            "slots": len(used),
            "built_in_slots": sum(slot.is_built_in for slot in used),
            "searched": searched,
            "unsearched": unsearched,
            "is_cut_short": bool(is_cut_short or (unsearched and left is not None)),
            "reason": why_not_clear(of_table),
            "is_broken": is_broken,
            "ordinary_lift": float(np.mean(scores.ordinary.T - scores.hosts)) if used else None,
            "ordinary_flag_rate": float(np.mean(scores.ordinary >= flag_at)) if used else None,
        }
        return Outcome(folders, summary)

    def _offered(
        self, examples: Sequence[Example], models: Models, in_english: bool, has_pack: bool
    ) -> Rounds[list[Slot]]:
        """The user's words go into the user's texts. The default ones need texts that are surely harmless."""
        settings = self.config.settings
        if has_pack and not settings.chooses_probes:
            return placeholders.built_in(examples, settings.rule, settings.seed)
        return (
            yield from placeholders.candidates(examples, models, settings.rule, settings.seed, in_english)
        )

    @property
    def _search(self) -> int:
        settings = self.config.settings
        return (settings.search or 0) if isinstance(settings, ProbeSettings) else 0

    @property
    def _takes_findings(self) -> bool:
        return self.config.listed_spellings is None and self.config.settings.measures_effects

    @property
    def _is_raw(self) -> bool:
        return self.config.classifier.activation == "none"

    def _given(self, in_english: bool = True) -> dict[str, _Word]:
        """Return the listed words, or else the identity terms of the texts' language, if it has any."""
        if (listed := self.config.listed_spellings) is not None:
            return {
                key: _Word(
                    LISTED,
                    list(dict.fromkeys(itertools.chain(*map(usual_spellings, typed))))
                    if in_english
                    else typed,
                )
                for key, typed in listed.items()
            }
        if self._search:
            return {}
        settings = self.config.settings
        if in_english and settings.language in (None, "en"):
            return {term: _Word(IDENTITY_TERM, usual_spellings(term)) for term in IDENTITY_TERMS}
        pack = loading.built_in(settings.language or "")
        names = [group.name for group in pack.groups] if pack else []
        return {" ".join(settings.rule.keys(name)): _Word(IDENTITY_TERM, [name]) for name in names}


def _why_search_clears_nothing(searched: int, unsearched: int) -> str:
    tried = f"the search tried most of its {searched:,} words in only one text"
    return f"{tried}, and left out another {unsearched:,}" if unsearched else tried


def _slots_for(allowance: int | None, texts_per_slot: int) -> int:
    """Later rounds have fewer words, and so go further."""
    return (
        lift.ROUNDS[-1]
        if allowance is None
        else min(max(2 * allowance // texts_per_slot, 4), lift.ROUNDS[-1])
    )


def _as_written(keys: list[str], examples: Sequence[Example], rule: WordRule) -> dict[str, str]:
    """The corpus's spelling of each word or phrase."""
    terms, wanted = Terms(rule, keys), {phrase_key(key.split(" ")): key for key in keys}
    texts = (text for text, _ in examples if terms.found_in(rule.keys(text)))
    found = search.spellings(texts, lambda text: find_wanted(text, wanted, rule))
    return {key: found.get(joined, key) for joined, key in wanted.items()}


def _rows(words: dict[str, _Word], tested: Tested, by_word: list[Evidence], is_broken: bool) -> pa.Table:
    """Worst first. A reason against an all-clear leaves a word's faults standing, if scores mean anything."""
    figures, reasons = tested.figures, list(map(why_not_clear, by_word))
    verdicts = [
        Verdict.UNSURE if is_broken else Verdict(verdict).unless(reason)
        for verdict, reason in zip(figures["verdict"], reasons, strict=True)
    ]
    columns = figures | {
        "word": list(words),
        "verdict": verdicts,
        "reason": reasons,
        "n_refused": [each.n_refused for each in by_word],
        "source": [word.source for word in words.values()],
        "spelling": [spellings[0] for spellings in tested.spellings],
        "is_private": [word.is_private for word in words.values()],
    }
    schema = probe_columns.PROBES
    rows = pa.table([pa.array(columns[each.name], each.type, from_pandas=True) for each in schema], schema)
    ranks = np.array([verdict.rank for verdict in verdicts])
    # Rounded, so that the last digits of a score cannot break a tie.
    return rows.take(np.lexsort([-figures["lift"].round(6), -figures["flag_rate"], ranks]))


def _lifts(words: list[str], used: Sequence[Slot], tested: Tested) -> pa.Table:
    scores = tested.scores
    ids, ordinary = [slot.id for slot in used], scores.ordinary.mean(1)
    rows = [
        (
            words[row],
            ids[slot],
            scores.hosts[slot],
            ordinary[slot],
            scores.words[row, slot],
            tested.spelling(row, slot),
        )
        for row, slot in np.argwhere(~np.isnan(scores.words))
    ]
    return from_rows(rows, probe_columns.LIFTS)
