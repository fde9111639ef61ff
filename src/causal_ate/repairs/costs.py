"""The texts that a repair gives its classifier, for a budget and for a dry run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from causal_ate.builds.elements import Work
from causal_ate.builds.throughput import Rate
from causal_ate.errors import UsageError
from causal_ate.groups.pack import LABELS, Pack, Template
from causal_ate.interventions import placeholders
from causal_ate.interventions.fallback_texts import SENTENCES
from causal_ate.repairs import by_group, fitting, training_examples
from causal_ate.repairs.result import RepairForecast
from causal_ate.repairs.samples import Samples, Text

# Checks of the classifier, and its retries.
_SPARE_TEXTS = 200
_PROBE_CHARACTERS = 45
_STEPS, _SMALLEST_STEP = 150, 24
# Learning from a text takes a pass forwards and one backwards. Some texts are not learnt from.
_LEARNING_PASSES = round(2 * training_examples.PASSES)
# The texts about a group that show a floor's price.
_MOST_PRICED = 500
# A budget may cut those and the templates to a third, in these steps.
_SHARES = [twelfths / 12 for twelfths in range(12, 3, -1)]
# Of each label. This many also find the reference by which a cap on words is judged.
_LEAST_TEMPLATES = 12
# Nearly all groups give the same sentence once their names are swapped or deleted. A template has at most
# about this many different ones for each way to rewrite it.
_VARIANTS = 4


@dataclass(frozen=True)
class Plan:
    """What a repair will score. With no `words`, it repairs the groups of the pack."""

    samples: Samples
    words: int
    whole_pack: Pack | None
    judged_groups: int  # those whose held-out sentences are scored
    floors: int  # the targets that may get one
    has_lessons: bool
    is_tuned: bool
    share: float = 1  # of the templates and of the priced texts, which a budget may lower

    @property
    def pack(self) -> Pack | None:
        """The pack, with only the templates that will be used."""
        if (pack := self.whole_pack) is None:
            return None
        setting = _first(pack.templates, 0 if self.words else self.share)
        return replace(pack, templates=setting, held_out=_first(pack.held_out, self.share))

    @property
    def priced(self) -> list[Text]:
        """The texts by which a floor is chosen."""
        mentions = [text for text in self.samples.learning if text.terms]
        return mentions[: round(self.share * _MOST_PRICED)] if self.floors else []

    def most_texts(self) -> int:
        texts = self._held_out_texts() + self._template_texts() + _SPARE_TEXTS
        if self.words:
            texts += (
                placeholders.MOST_HOSTS + len(SENTENCES) + fitting.MOST_STAND_INS * fitting.STAND_IN_SLOTS
            )
            # In each half, a slot's probes, their neutral texts in two casings, and its deletion.
            texts += 4 * fitting.HOSTS * (3 + min(fitting.WORDS_PER_SLOT, self.words))
        # Each is scored as it is, with the stand-ins, without the names, and about each possible reference.
        texts += len(self.priced) * (3 + by_group.MOST_REFERENCES * self.floors)
        if self.has_lessons:
            rows = training_examples.most_rows(self.words) if self.words else training_examples.MOST_MENTIONS
            texts += (3 + self.floors) * rows + training_examples.MOST_KEPT
        return texts

    def within(self, budget: int | None) -> Self:
        """Return the fullest plan that a budget allows. A cap on words can do without the pack."""
        plans = [replace(self, share=share) for share in _SHARES]
        plans += [replace(self, whole_pack=None)] if self.words else []
        for plan in plans:
            if budget is None or plan.most_texts() <= budget:
                return plan
        raise UsageError(
            f"This repair may take {plans[-1].most_texts():,} texts, and the `budget` is {budget:,}. "
            "Raise it, or lower `max_texts`."
        )

    @property
    def step(self) -> int:
        """The most texts whose scores a kill may lose."""
        return max(self.most_texts() // _STEPS, _SMALLEST_STEP)

    def forecast(self, rate: Rate) -> RepairForecast:
        held_out, learning = self.samples.held_out, self.samples.learning
        # Real texts are taken to need half of the rewrites that they may.
        real = (self._held_out_texts() + len(held_out) + len(self.priced) * (4 + self.floors)) // 2
        short = self.most_texts() - self._held_out_texts() - len(self.priced) * (3 + 3 * self.floors)
        if self.is_tuned:
            short += _LEARNING_PASSES * training_examples.most_rows(self.words or self.judged_groups)
            short += 0 if self.words else self._template_texts() // 2
        fits = min(len(learning), placeholders.MOST_HOSTS) * placeholders.MOST_PLACES if self.words else 0
        seconds = rate.seconds(Work(classifier_passes=short, mlm_passes=fits), _PROBE_CHARACTERS)
        seconds += rate.seconds(Work(classifier_passes=real))
        with_terms = sum(bool(text.terms) for text in learning)
        counts = self.samples.tally.texts, len(learning), with_terms, len(held_out)
        return RepairForecast(*counts, self.most_texts(), seconds)

    def _held_out_texts(self) -> int:
        """One with a term is also scored with the stand-ins, without the words, and for each floor."""
        return sum(4 + self.floors if text.terms else 1 for text in self.samples.held_out)

    def _template_texts(self) -> int:
        if (pack := self.pack) is None:
            return 0
        reviewed = len(pack.templates) * len(pack.rows)
        if self.words:
            abusive = sum(template.label == "abusive" for template in pack.held_out)
            return reviewed + abusive * (self.judged_groups + 1 + 2 * _VARIANTS)
        reviewed += len(pack.templates) * (fitting.MOST_STAND_INS // 2 + _VARIANTS * (1 + self.floors))
        return reviewed + len(pack.held_out) * (self.judged_groups + _VARIANTS * (2 + self.floors))


def _first(templates: Sequence[Template], share: float) -> list[Template]:
    by_label = ([template for template in templates if template.label == label] for label in LABELS)
    return [each for own in by_label for each in own[: max(math.ceil(share * len(own)), _LEAST_TEMPLATES)]]
