"""The gate's verdict on a candidate, from the groups, the words and the shares of flags."""

from functools import cached_property

from causal_ate.comparisons import scales
from causal_ate.comparisons.groups import GroupChanges, Row, named_by
from causal_ate.comparisons.reviews import Review, why_no_review
from causal_ate.comparisons.shifts import shifts
from causal_ate.comparisons.sides import Side, Warn
from causal_ate.comparisons.words import WordChanges
from causal_ate.corpus.word_lists import named, some
from causal_ate.errors import UsageError
from causal_ate.findings.probe_summary import Answer
from causal_ate.settings.analyses import CompareSettings
from causal_ate.table.table_format import has_effects
from causal_ate.verdicts import Verdict

# A difference in these changes the question that a table answers.
_SCORE = ("target", "activation", "language", "context_column")
_METHOD = ("mlm", "replace_with", "top_k", "keep_original")


class Gate:
    """All the evidence on two tables, of which B is the candidate."""

    def __init__(self, a: Side, b: Side, settings: CompareSettings, warn: Warn) -> None:
        self.a, self.b, self.settings = a, b, settings
        rescaled = scales.on_scale_of(a, b)
        self.is_rescaled, self.match = rescaled is not b, scales.matching_threshold(a, b)
        self.words = WordChanges(a, b, rescaled, settings)
        self.why_no_groups = why_no_review(b) or why_no_review(a)
        self.reviews: tuple[Review, Review] | None = None
        self.groups: GroupChanges | None = None
        if not self.why_no_groups:
            first = Review(a)
            self.reviews = first, Review(b, first)
            groups = set().union(*map(self._chosen_groups, self.reviews))
            self.groups = GroupChanges(*self.reviews, groups, settings) if groups else None
            self.why_no_groups = None if groups else "the listed words name no group"
        self.shifts = shifts(a, b, rescaled, self.reviews)
        self._check(warn)

    @property
    def group_rows(self) -> list[Row]:
        return self.groups.rows if self.groups else []

    @cached_property
    def doubts(self) -> list[str]:
        """Sentences on what keeps the comparison as a whole from an all-clear."""
        # A table of an earlier release, or of a list of words, never had a review. This one was meant to.
        lost = [
            why_no_review(side)
            for side, other in ((self.a, self.b), (self.b, self.a))
            if "groups" in side.table.manifest and other.table.manifest.get("groups", {}).get("abusive")
        ]
        return self.shifts.doubts + [f"No group can be cleared, because {why}." for why in lost if why]

    @property
    def verdict(self) -> Verdict:
        return self.verdict_of_tested.unless(self._with_outcome(Verdict.NOT_TESTED))

    @cached_property
    def verdict_of_tested(self) -> Verdict:
        """A group or a word that may have got worse comes before a shift, since it would be the cause."""
        of_words = self.words.verdict
        if of_words == Verdict.GREW or self._with_outcome(Verdict.GREW):
            return Verdict.GREW
        if self._with_outcome(Verdict.UNSURE):
            return Verdict.INCONCLUSIVE
        if self.shifts.shown:
            return Verdict.SHIFTED
        verdict = of_words or (Verdict.UNCHANGED if self.groups else Verdict.INCONCLUSIVE)
        if verdict == Verdict.UNCHANGED and self.groups and self.groups.improved:
            verdict = Verdict.FELL
        return verdict.unless(self.doubts)

    @property
    def passed(self) -> bool:
        if self.settings.allow == "inconclusive":
            return self.verdict != Verdict.GREW and not self.shifts.shown
        return (self.verdict_of_tested if self.settings.allow == "untested" else self.verdict).passes

    def fails(self, outcome: Verdict) -> bool:
        """Return whether a group or a word with this outcome keeps the gate from passing."""
        allowed = {"untested": [Verdict.NOT_TESTED], "inconclusive": [Verdict.NOT_TESTED, Verdict.UNSURE]}
        return not outcome.passes and outcome not in allowed.get(self.settings.allow or "", [])

    @cached_property
    def causes(self) -> tuple[list[Row], list[str]]:
        """The groups and the words that decide the verdict by themselves."""
        verdict, words = self.verdict, self.words
        if verdict == Verdict.INCONCLUSIVE:
            is_untested = self.verdict_of_tested.passes
            outcome = Verdict.NOT_TESTED if is_untested else Verdict.UNSURE
            return self._groups_with(outcome), words.with_outcome(outcome)
        of_words = words.because_of if words.verdict == verdict else []
        if verdict == Verdict.FELL:
            return self.groups.improved if self.groups else [], of_words
        return self._groups_with(verdict), of_words

    def _groups_with(self, outcome: Verdict) -> list[Row]:
        if self.groups and outcome in (Verdict.GREW, Verdict.UNSURE):
            return self.groups.singled_out(outcome, bool(self.shifts.shown))
        return self.groups.with_outcome(outcome) if self.groups else []

    def _with_outcome(self, outcome: Verdict) -> bool:
        return bool(self._groups_with(outcome) or self.words.with_outcome(outcome))

    def _chosen_groups(self, review: Review) -> set[str]:
        return set(review.groups) if self.settings.words is None else named_by(review, self.words.listed)

    def _check(self, warn: Warn) -> None:
        """Refuse tables with nothing to compare, and warn of what makes them differ by itself."""
        a, b, words = self.a, self.b, self.words
        has_groups = self.groups and self.reviews and not self.reviews[0].summary["is_broken"]
        if not (words.compared or has_groups or (self.shifts.shown and not (a.measured or b.measured))):
            raise UsageError(self._why_nothing())
        before, after = a.table.manifest["settings"], b.table.manifest["settings"]
        names = _SCORE + _METHOD if words.by_effects else _SCORE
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
            is_bare = "probes" not in side.table.manifest and other.lifts is not None
            if is_bare and has_effects(other.table.manifest):
                warn(f"Warning: {side.name} has no probes, so only effects are compared.")
        if self.shifts.warning:
            warn(self.shifts.warning)
        if words.missing:
            warn(f"Not measured in both tables, so not compared: {some(words.missing)}")

    def _why_nothing(self) -> str:
        for side in (self.a, self.b):
            if side.lifts is not None and not side.table.manifest["probes"]["slots"]:
                return f"{side.name} tested no word: {Answer(side.table).why_untested()}"
        settings, asked = self.settings, some(sorted(self.words.asked))
        which = "No word" if settings.words is None else f"No word of {named('words', settings.words)}"
        which = "No built-in term" if settings.built_in_terms else which
        if not all(has_effects(side.table.manifest) for side in (self.a, self.b)):
            return f"{which} is probed in both tables ({asked}). Probe both with the same `words`."
        return f"{which} is probed or measured in both tables ({asked}). Build both with the same `words`."
