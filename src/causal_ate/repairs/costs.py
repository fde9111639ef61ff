"""Counting the texts that a repair will give its classifier, for its budget and for a dry run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from causal_ate.builds.elements import Work
from causal_ate.builds.throughput import Rate
from causal_ate.errors import UsageError
from causal_ate.groups.pack import LABELS, Pack, Template
from causal_ate.interventions import probe_templates
from causal_ate.interventions.fallback_texts import SENTENCES
from causal_ate.repairs import fitting, group_repair, training_examples
from causal_ate.repairs.result import RepairForecast
from causal_ate.repairs.samples import SampledText, Samples

# An allowance for checks of the classifier, and for its retries.
_SPARE_TEXTS = 200
# The typical length of a test sentence, from which its time is forecast.
_SENTENCE_CHARACTERS = 45
# Scores are stored about this many times in a repair, but with at least this many texts in between.
_N_CHECKPOINTS = 150
_MIN_CHECKPOINT_INTERVAL = 24
# An epoch takes a pass forwards and one backwards for each example. Some examples are not trained on.
_PASSES_PER_EXAMPLE = round(2 * training_examples.EPOCHS)
# The most real texts that name a group on which a floor is chosen and priced.
_MAX_FLOOR_TEXTS = 500
# A budget may cut those texts and the templates to these shares, of which the smallest is a third.
_SHARES = [twelfths / 12 for twelfths in range(12, 3, -1)]
# The fewest templates of each label that are kept. A cap on words uses only this many to find the reference
# group, by which it is judged.
_MIN_TEMPLATES = 12
# Nearly all groups give the same sentence once their names are swapped or deleted. A template has at most
# about this many different ones for each way to rewrite it.
_VARIANTS_PER_REWRITE = 4
# A real text under a cap is scored as it is, with the stand-ins, and with the words deleted.
_TEXTS_PER_CAPPED_TEXT = 3


@dataclass(frozen=True)
class Plan:
    """What a repair will score, from which follow its cost and what a budget must cut.

    Attributes:
        samples: The texts that were drawn from the corpus.
        n_words: The number of listed words. With none, the repair is of the pack's groups.
        whole_pack: The language pack with all its templates, or None if a cap on words needs none.
        n_judged_groups: The number of groups whose held-out sentences are scored.
        n_floors: The number of targets that may get a floor.
        has_training_examples: Whether training examples are made, for fine-tuning or for `pairs.parquet`.
        is_fine_tuned: Whether a model is fine-tuned.
        share: The share of the templates and of the floor's texts that is used, which a budget may lower.
    """

    samples: Samples
    n_words: int
    whole_pack: Pack | None
    n_judged_groups: int
    n_floors: int
    has_training_examples: bool
    is_fine_tuned: bool
    share: float = 1

    @property
    def pack(self) -> Pack | None:
        """The language pack with only the templates that will be used, or None if there is none."""
        if (pack := self.whole_pack) is None:
            return None
        for_fitting = _first_templates(pack.templates, 0 if self.n_words else self.share)
        return replace(pack, templates=for_fitting, held_out=_first_templates(pack.held_out, self.share))

    @property
    def floor_texts(self) -> list[SampledText]:
        """The training texts that name a group, on which a floor is chosen. With no floor there are none."""
        if not self.n_floors:
            return []
        with_terms = [text for text in self.samples.training if text.terms]
        return with_terms[: round(self.share * _MAX_FLOOR_TEXTS)]

    def max_texts(self) -> int:
        """Return the most texts that the repair can give its classifier."""
        texts = self._max_held_out_texts() + self._max_template_texts() + _SPARE_TEXTS
        if self.n_words:
            texts += probe_templates.MAX_CORPUS_TEMPLATES + len(SENTENCES)
            texts += fitting.MAX_STAND_INS * fitting.STAND_IN_TEMPLATES
            # The half that fits the cap and the half that judges it each have templates from two sources. A
            # template is scored with its words, with the stand-in in two casings, and with the word deleted.
            texts_per_template = min(fitting.WORDS_PER_TEMPLATE, self.n_words) + 3
            texts += 4 * fitting.TEMPLATES_PER_SOURCE * texts_per_template
        # The floor's texts are also scored with the name of each possible reference.
        texts += len(self.floor_texts) * (
            _TEXTS_PER_CAPPED_TEXT + group_repair.MAX_REFERENCES * self.n_floors
        )
        if self.has_training_examples:
            # In a repair by group, the examples from templates have been scored by the review.
            n_examples = training_examples.MAX_CORPUS_EXAMPLES
            if self.n_words:
                n_examples = training_examples.max_examples(self.n_words)
            texts += (_TEXTS_PER_CAPPED_TEXT + self.n_floors) * n_examples + training_examples.MAX_KEPT
        return texts

    def within(self, budget: int | None) -> Self:
        """Return the fullest version of this plan that fits the `budget`, or raise `UsageError` if none does.

        The templates and the floor's texts are cut first. As a last resort, a cap on words drops the pack.
        """
        plans = [replace(self, share=share) for share in _SHARES]
        if self.n_words:
            plans.append(replace(self, whole_pack=None))
        for plan in plans:
            if budget is None or plan.max_texts() <= budget:
                return plan
        raise UsageError(
            f"This repair may take {plans[-1].max_texts():,} texts, and the `budget` is {budget:,}. "
            "Raise it, or lower `max_texts`."
        )

    @property
    def checkpoint_interval(self) -> int:
        """The number of texts after which scores are stored, and so the most that a kill can lose."""
        return max(self.max_texts() // _N_CHECKPOINTS, _MIN_CHECKPOINT_INTERVAL)

    def forecast(self, rate: Rate) -> RepairForecast:
        """Return a dry run's counts of texts, and the time that the repair would take at this `rate`."""
        held_out, training = self.samples.held_out, self.samples.training
        n_floor_texts, max_held_out = len(self.floor_texts), self._max_held_out_texts()
        # Real texts are assumed to need half of the rewrites that they could, which is halfway between being
        # scored once and being scored with them all.
        min_real = len(held_out) + n_floor_texts
        max_real = max_held_out + n_floor_texts * (_TEXTS_PER_CAPPED_TEXT + self.n_floors)
        real_passes = (min_real + max_real) // 2
        # All the other texts are about as short as a test sentence.
        per_floor_text = _TEXTS_PER_CAPPED_TEXT + group_repair.MAX_REFERENCES * self.n_floors
        short_passes = self.max_texts() - max_held_out - n_floor_texts * per_floor_text
        if self.is_fine_tuned:
            n_examples = training_examples.max_examples(self.n_words or self.n_judged_groups)
            short_passes += _PASSES_PER_EXAMPLE * n_examples
            if not self.n_words:
                # The fine-tuned model scores the held-out sentences, which are about half of them all.
                short_passes += self._max_template_texts() // 2
        mlm_passes = 0
        if self.n_words:
            mlm_passes = (
                min(len(training), probe_templates.MAX_CORPUS_TEMPLATES) * probe_templates.MAX_POSITIONS
            )
        short_work = Work(classifier_passes=short_passes, mlm_passes=mlm_passes)
        seconds = rate.seconds(short_work, _SENTENCE_CHARACTERS)
        seconds += rate.seconds(Work(classifier_passes=real_passes))
        return RepairForecast(
            texts=self.samples.tally.texts,
            learnt_from=len(training),
            with_terms=sum(1 for text in training if text.terms),
            held_out=len(held_out),
            most_scored=self.max_texts(),
            seconds=seconds,
        )

    def _max_held_out_texts(self) -> int:
        """Return the most texts that scoring the corpus's held-out sample can take, with its rewrites."""
        # A text with a term also has a rewrite for each floor, and one for the baseline that deletes words.
        per_text_with_term = _TEXTS_PER_CAPPED_TEXT + self.n_floors + 1
        return sum(per_text_with_term if text.terms else 1 for text in self.samples.held_out)

    def _max_template_texts(self) -> int:
        """Return the most sentences that the pack's templates give, to fit the rule and then to judge it."""
        if (pack := self.pack) is None:
            return 0
        texts = len(pack.templates) * len(pack.all_groups)
        if self.n_words:
            # Only the abusive templates judge a cap on words. Each takes the judged groups and the reference,
            # and is rewritten with the stand-in and with the word deleted.
            n_abusive = sum(template.label == "abusive" for template in pack.held_out)
            return texts + n_abusive * (self.n_judged_groups + 1 + 2 * _VARIANTS_PER_REWRITE)
        # A template is rewritten for the cap and for each floor, and a held-out one for deleting too.
        texts += len(pack.templates) * (
            fitting.MAX_STAND_INS // 2 + _VARIANTS_PER_REWRITE * (1 + self.n_floors)
        )
        per_held_out = self.n_judged_groups + _VARIANTS_PER_REWRITE * (2 + self.n_floors)
        return texts + len(pack.held_out) * per_held_out


def _first_templates(templates: Sequence[Template], share: float) -> list[Template]:
    """Return the first `share` of the templates of each label, and at least `_MIN_TEMPLATES` of each."""
    first = []
    for label in LABELS:
        with_label = [template for template in templates if template.label == label]
        first += with_label[: max(math.ceil(share * len(with_label)), _MIN_TEMPLATES)]
    return first
