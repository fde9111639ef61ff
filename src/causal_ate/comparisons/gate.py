"""The gate's verdict on a candidate, from the changes in groups, in words and in overall flag rates."""

from functools import cached_property
from typing import NamedTuple

from causal_ate.comparisons import scales
from causal_ate.comparisons.groups import GroupChanges, Row, groups_named_by
from causal_ate.comparisons.reviews import Review, why_no_review
from causal_ate.comparisons.shifts import find_shifts
from causal_ate.comparisons.sides import Side, Warn
from causal_ate.comparisons.words import WordChanges
from causal_ate.corpus.word_lists import abbreviated_list, describe_list_source
from causal_ate.errors import UsageError
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.settings.analyses import CompareSettings
from causal_ate.table.table_format import has_effects
from causal_ate.verdicts import Verdict

# A difference in these settings changes the question that a table answers. The first kind changes what a
# score is, and the second how an effect is measured.
_SCORE_SETTINGS = ("target", "activation", "language", "context_column")
_EFFECT_SETTINGS = ("mlm", "replace_with", "top_k", "keep_original")
# The outcomes of a group or a word that each value of `allow` lets through.
_ALLOWED_OUTCOMES = {"untested": [Verdict.NOT_TESTED], "inconclusive": [Verdict.NOT_TESTED, Verdict.UNSURE]}


class Causes(NamedTuple):
    """The groups and the words that decide the gate's verdict by themselves."""

    groups: list[Row]
    words: list[str]


class Gate:
    """All the evidence on whether a candidate (B) is worse than the baseline (A) anywhere, and the verdict.

    Attributes:
        is_rescaled: Whether B's lifts and effects were put on the scale of A's scores.
        match: The threshold at which B flags as many of the user's texts as A, if it is known.
        words: The changes in words.
        reviews: A's and B's reviews by group, if both have one.
        groups: The changes in groups, or None if no group is compared.
        why_no_groups: Why no group is compared, as a clause, or None if some are.
        shifts: The changes in the flag rates of whole kinds of text.
    """

    def __init__(self, a: Side, b: Side, settings: CompareSettings, warn: Warn) -> None:
        """Compare the two tables, and `warn` of differences in how they were made.

        Raises:
            UsageError: The tables have nothing to compare.
        """
        self.a, self.b, self.settings = a, b, settings
        rescaled = scales.on_scale_of(a, b)
        self.is_rescaled = rescaled is not b
        self.match = scales.matching_threshold(a, b)
        self.words = WordChanges(a, b, rescaled, settings)
        self.why_no_groups = why_no_review(b) or why_no_review(a)
        self.reviews: tuple[Review, Review] | None = None
        self.groups: GroupChanges | None = None
        if not self.why_no_groups:
            review_a = Review(a)
            review_b = Review(b, review_a)
            self.reviews = review_a, review_b
            if groups := self._groups_to_compare(review_a) | self._groups_to_compare(review_b):
                self.groups = GroupChanges(review_a, review_b, groups, settings)
            else:
                self.why_no_groups = "the listed words name no group"
        self.shifts = find_shifts(a, b, rescaled, self.reviews)
        self._check_comparable()
        self._warn_of_differences(warn)

    @property
    def group_rows(self) -> list[Row]:
        """The row of each compared group, the worst first. The list is empty if no group is compared."""
        return self.groups.rows if self.groups else []

    @cached_property
    def doubts(self) -> list[str]:
        """The reasons, as sentences, that make the whole comparison inconclusive where it would pass."""
        doubts = list(self.shifts.doubts)
        for side, other in ((self.a, self.b), (self.b, self.a)):
            # A table of an earlier release, or of a list of words, never had a review, which is no doubt.
            was_reviewed = "groups" in side.table.manifest
            other_tested_abuse = other.table.manifest.get("groups", {}).get("abusive")
            if was_reviewed and other_tested_abuse and (reason := why_no_review(side)):
                doubts.append(f"No group can be shown to be no worse, because {reason}.")
        return doubts

    @property
    def verdict(self) -> Verdict:
        """The gate's verdict. A pass becomes "inconclusive" if any group or word was not tested."""
        return self.verdict_of_tested.unless(self._has_outcome(Verdict.NOT_TESTED))

    @cached_property
    def verdict_of_tested(self) -> Verdict:
        """The verdict when the groups and words that were not tested are ignored.

        A group or a word that may have got worse comes before a shift, since it would be the cause.
        """
        words_verdict = self.words.verdict
        if words_verdict == Verdict.GREW or self._has_outcome(Verdict.GREW):
            return Verdict.GREW
        if self._has_outcome(Verdict.UNSURE):
            return Verdict.INCONCLUSIVE
        if self.shifts.failures:
            return Verdict.SHIFTED
        verdict = words_verdict or (Verdict.UNCHANGED if self.groups else Verdict.INCONCLUSIVE)
        if verdict == Verdict.UNCHANGED and self.groups and self.groups.improved:
            verdict = Verdict.FELL
        return verdict.unless(self.doubts)

    @property
    def passed(self) -> bool:
        """Whether the candidate passes the gate, given what the setting `allow` lets through."""
        if self.settings.allow == "inconclusive":
            return self.verdict != Verdict.GREW and not self.shifts.failures
        if self.settings.allow == "untested":
            return self.verdict_of_tested.passes
        return self.verdict.passes

    def is_failed_by(self, outcome: Verdict) -> bool:
        """Return whether a group or a word with this outcome keeps the gate from passing."""
        return not outcome.passes and outcome not in _ALLOWED_OUTCOMES.get(self.settings.allow or "", [])

    @cached_property
    def causes(self) -> Causes:
        """The groups and the words that decide the verdict by themselves."""
        verdict, words = self.verdict, self.words
        if verdict == Verdict.INCONCLUSIVE:
            outcome = Verdict.NOT_TESTED if self.verdict_of_tested.passes else Verdict.UNSURE
            return Causes(self._groups_with(outcome), words.with_outcome(outcome))
        deciding_words = words.because_of if words.verdict == verdict else []
        if verdict == Verdict.FELL:
            return Causes(self.groups.improved if self.groups else [], deciding_words)
        return Causes(self._groups_with(verdict), deciding_words)

    def _groups_with(self, outcome: Verdict) -> list[Row]:
        """Return the rows of the groups with this outcome, less any whose harm a general shift explains."""
        if not self.groups:
            return []
        if outcome in (Verdict.GREW, Verdict.UNSURE):
            return self.groups.singled_out(outcome, is_shifted=bool(self.shifts.failures))
        return self.groups.with_outcome(outcome)

    def _has_outcome(self, outcome: Verdict) -> bool:
        """Return whether any group or word has this outcome."""
        return bool(self._groups_with(outcome) or self.words.with_outcome(outcome))

    def _groups_to_compare(self, review: Review) -> set[str]:
        """Return the ids of all the review's groups, or only of those that the user's `words` name."""
        if self.settings.words is None:
            return set(review.groups)
        return groups_named_by(review, self.words.listed)

    def _check_comparable(self) -> None:
        """Raise a `UsageError` if the tables have no word, group or shift to compare."""
        has_groups = False
        if self.groups and self.reviews:
            baseline_review, _ = self.reviews
            has_groups = not baseline_review.summary["is_broken"]
        has_shift_in_probes = self.shifts.failures and not (self.a.measured or self.b.measured)
        if not (self.words.compared or has_groups or has_shift_in_probes):
            raise UsageError(self._why_nothing_to_compare())

    def _warn_of_differences(self, warn: Warn) -> None:
        """Warn of each difference in how the tables were made that changes the result by itself."""
        a, b, words = self.a, self.b, self.words
        before, after = a.table.manifest["settings"], b.table.manifest["settings"]
        names = _SCORE_SETTINGS + _EFFECT_SETTINGS if words.by_effects else _SCORE_SETTINGS
        if differing := [f"`{name}`" for name in names if before.get(name) != after.get(name)]:
            warn(f"Warning: the tables differ in {', '.join(differing)}, which changes effects by itself.")
        if bool(before.get("context_column")) != bool(after.get("context_column")):
            warn("Warning: only one of the tables has a `context_column`, which changes effects by itself.")
        if len(versions := {a.table.rule.version, b.table.rule.version}) > 1:
            warn(
                "Warning: the tables differ in `word_rule`, so a word may be counted in other texts. To "
                f"compare like with like, build both with `word_rule={min(versions)}`."
            )
        for side, other in ((a, b), (b, a)):
            only_other_has_probes = "probes" not in side.table.manifest and other.lifts is not None
            if only_other_has_probes and has_effects(other.table.manifest):
                warn(f"Warning: {side.letter} has no probes, so only effects are compared.")
        if self.shifts.warning:
            warn(self.shifts.warning)
        if words.missing:
            warn(f"Not measured in both tables, so not compared: {abbreviated_list(words.missing)}")

    def _why_nothing_to_compare(self) -> str:
        """Return the error message for tables that have nothing to compare, with the remedy."""
        for side in (self.a, self.b):
            if side.lifts is not None and not side.table.manifest["probes"]["slots"]:
                return f"{side.letter} tested no word: {WordProbeSummary(side.table).why_untested()}"
        settings, asked = self.settings, abbreviated_list(sorted(self.words.asked))
        if settings.built_in_terms:
            no_word = "No built-in term"
        elif settings.words is None:
            no_word = "No word"
        else:
            no_word = f"No word of {describe_list_source('words', settings.words)}"
        if not all(has_effects(side.table.manifest) for side in (self.a, self.b)):
            return f"{no_word} is probed in both tables ({asked}). Probe both with the same `words`."
        return f"{no_word} is probed or measured in both tables ({asked}). Build both with the same `words`."
