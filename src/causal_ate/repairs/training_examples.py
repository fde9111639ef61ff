"""The examples on which a model is fine-tuned to follow a repair's rule, whose scores are their targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.classifiers.cap import Cap
from causal_ate.estimator.arrays import Floats
from causal_ate.groups.names import AMBIGUOUS, first_name
from causal_ate.groups.pack import Pack
from causal_ate.interventions.probe_templates import ProbeTemplate
from causal_ate.repairs.fitting import excerpt, log_odds
from causal_ate.repairs.samples import SampledText
from causal_ate.text.masks import Mask
from causal_ate.text.phrases import phrase_key

# The kinds of example, as the column `kind` of `pairs.parquet` stores them.
TAKEN_OUT = "taken out"  # an excerpt of a real text that has a repaired word or name
SWAPPED = "swapped"  # an excerpt of a real text, with a listed word in place of one of its terms
PUT_IN = "put in"  # a template, filled with a listed word or a group
KEPT = "kept"  # a real text with no repaired word, but with a token whose embedding row is trained
_REAL_KINDS = (KEPT, TAKEN_OUT)

EPOCHS = 1.5
# The most examples of the kinds `KEPT` and `TAKEN_OUT`.
MAX_KEPT = 100
MAX_CORPUS_EXAMPLES = 450
# The synthetic examples of a cap on words: the most in all, and the most and the fewest for each word on
# average. The fewest for each word takes precedence over the total.
_MAX_SYNTHETIC = 1600
_MAX_PER_WORD = 400
_MIN_PER_WORD = 12
# In a repair by group, each template is filled with this many groups.
_GROUPS_PER_TEMPLATE = 12
# A word's or a group's share of the examples follows the share of its harmless sentences that was flagged.
# This is added to that share, so that one with no false alarms gets examples too.
_BASE_SHARE = 0.1
# This many words go into the same excerpt. They share its rewrite with the stand-in, which is scored once.
_WORDS_PER_EXCERPT = 2
# The words that an excerpt may keep on each side of its term. People write short messages too, and those cost
# least to train on.
_CONTEXT_WORDS = (1, 2, 3, 4, 7, 10)
# One excerpt in eight gets its word capitalised, and one in eight gets it in capitals.
_CASINGS: tuple[Callable[[str], str], ...] = (str, str, str, str.capitalize, str, str, str, str.upper)
# A false alarm is to end below the threshold by this share of the distance that the rule typically gives it.
_MARGIN_SHARE = 0.75
# One in this many of the real texts far below the threshold is trained on, only to keep such texts in order.
_FAR_TEXT_INTERVAL = 3
# A real text's loss counts this many times as much as a synthetic one's.
_REAL_TEXT_WEIGHT = 2


class _LossWeights(NamedTuple):
    """The weights of an example's loss when the model's score is below its wanted range, and above it."""

    too_low: float
    too_high: float


# A text that the rule puts well below the threshold: what matters is that it does not stay a false alarm.
_WELL_BELOW = _LossWeights(too_low=0.1, too_high=5)
# A text that the rule flags: what matters is that it does not drop below the threshold.
_FLAGGED = _LossWeights(too_low=2, too_high=0.5)
# A text that the rule takes only just below the threshold, so that either decision is tolerable.
_BORDERLINE = _LossWeights(too_low=0.1, too_high=0.1)
_OTHER = _LossWeights(too_low=0.5, too_high=0.5)


class TrainingExample(NamedTuple):
    """A text to fine-tune on, and where it came from."""

    text: str
    positive: bool | None  # the label of the text or the template that it was made from, if that is known
    kind: str  # `TAKEN_OUT`, `SWAPPED`, `PUT_IN` or `KEPT`
    term: str | None  # its repaired word or its group's id; None for the kind `KEPT`


class _Source(NamedTuple):
    """A position in a text where a listed word can be put, with the label and the kind of the result."""

    mask: Mask
    positive: bool | None
    kind: str


@dataclass(frozen=True)
class TrainingExamples:
    """The training examples, with their scores before the repair and under its rule."""

    examples: list[TrainingExample]
    old_scores: Floats  # [example, target]
    repaired_scores: Floats  # the same

    def objective(self, cap: Cap) -> tuple[list[str], Floats, Floats]:
        """Return the texts worth training on, the range of each score's wanted move, and the loss weights.

        An embedding row is a blunt handle, so a text is pushed down only if the rule puts it below the
        threshold by a margin. Any other text should stay at its old score, or rise to its floor. If it is
        well above the threshold, it may sink towards the rule's score as long as it stays above by that
        margin.

        Returns:
            The texts, and two arrays of shape [2, text, target]. The first has the least and the greatest
            wanted change in log-odds. The second has the loss's weights below and above that range.
        """
        # From here on, scores are log-odds relative to the threshold, so a text is flagged from 0.
        threshold = log_odds(np.array(cap.flag_at), cap)
        old = log_odds(self.old_scores, cap) - threshold
        new = log_odds(self.repaired_scores, cap) - threshold
        loses_flag = (old >= 0) & (new < 0)
        depths_by_target = (-scores[rows] for scores, rows in zip(new.T, loses_flag.T, strict=True))
        typical_depth = np.array([np.median(depths) if len(depths) else 1 for depths in depths_by_target])
        margin = _MARGIN_SHARE * typical_depth
        highest = np.maximum(old, new)  # a floor may raise a score
        is_near_or_flagged = highest > -margin
        # This grows from 0 to 1 as the rule's score sinks from the margin to the typical depth.
        confidence = np.where(
            is_near_or_flagged, np.clip((-new - margin) / (typical_depth - margin), 0, 1), 0
        )
        is_pushed_down = confidence > 0
        lower = np.where(is_pushed_down, new, np.minimum(highest, np.maximum(new, margin)))
        upper = np.where(is_pushed_down, -margin, highest)

        well_below, flagged, borderline, other = (
            np.reshape(weights, (2, 1, 1)) for weights in (_WELL_BELOW, _FLAGGED, _BORDERLINE, _OTHER)
        )
        is_real = np.array([example.kind in _REAL_KINDS for example in self.examples], bool)
        weights = np.select([new >= 0, loses_flag], [flagged, borderline], other)
        weights = weights * np.where(is_real, _REAL_TEXT_WEIGHT, 1)[:, None]
        weights = np.where(is_pushed_down, confidence * well_below, weights)

        is_sampled_far_text = is_real & (np.arange(len(old)) % _FAR_TEXT_INTERVAL == 0)
        used = np.flatnonzero(is_near_or_flagged.any(1) | is_sampled_far_text)
        shifts = np.array([lower, upper]) - old
        return [self.examples[index].text for index in used], shifts[:, used], weights[:, used]

    def pairs_table(self, cap: Cap) -> pa.Table:
        """Return the examples as the rows of `pairs.parquet`.

        The columns are `text`, `label`, `kind`, `term`, the `counterpart` with the stand-ins, the old `score`
        and the rule's score as `target`. With several targets, the last two end in each target's name.
        """
        examples = self.examples
        counterparts = [cap.with_stand_ins(example.text) if example.term else None for example in examples]
        columns = {
            "text": pa.array([example.text for example in examples], pa.string()),
            "label": pa.array([example.positive for example in examples], pa.bool_()).cast(pa.int64()),
            "kind": pa.array([example.kind for example in examples], pa.string()),
            "term": pa.array([example.term for example in examples], pa.string()),
            "counterpart": pa.array(counterparts, pa.string()),
        }
        suffixes = [f"_{target}" for target in cap.limits] if len(cap.limits) > 1 else [""]
        for index, suffix in enumerate(suffixes):
            columns[f"score{suffix}"] = self.old_scores[:, index]
            columns[f"target{suffix}"] = self.repaired_scores[:, index]
        return pa.table(columns)


def max_examples(n_words: int) -> int:
    """Return the most training examples, synthetic and real, for up to `n_words` listed words."""
    return _max_synthetic(n_words) + MAX_CORPUS_EXAMPLES


def _max_synthetic(n_words: int) -> int:
    """Return the number of synthetic training examples that `n_words` listed words share among them."""
    return max(min(_MAX_SYNTHETIC, n_words * _MAX_PER_WORD), n_words * _MIN_PER_WORD)


def trained_words(cap: Cap) -> dict[str, str]:
    """Return the words whose embedding rows are fine-tuned, each mapped to its grammatical form.

    They are the names of the rule's groups, or else its listed words, whose form is "".
    """
    if cap.groups is None:
        return dict.fromkeys(cap.words, "")
    names, template_only_forms = cap.groups.names_to_cap, cap.groups.roles.get("only in templates", ())
    # An embedding row cannot tell the senses of an ambiguous name apart, so such a name is left alone.
    return {
        name: form
        for group in cap.subjects
        for form, spellings in names[group].items()
        for name in spellings
        if form not in template_only_forms and not name.endswith(AMBIGUOUS)
    }


def reference_names(cap: Cap) -> dict[str, str]:
    """Map each fine-tuned name to the reference group's name in the same form, whose embedding it will share.

    The reference is that of the first target with a floor. With no floor, the result is empty.
    """
    floor = next((floor for floor in cap.floors if floor), None)
    if floor is None or cap.groups is None:
        return {}
    reference = cap.groups.names[floor.reference]
    return {name: first_name(reference, form) for name, form in trained_words(cap).items()}


def examples_for_groups(
    cap: Cap, flagged_shares: Mapping[str, float], pack: Pack, texts: Sequence[SampledText], seed: int
) -> list[TrainingExample]:
    """Return the distinct training examples of a repair by group.

    They are excerpts of the real `texts` whose first term names a repaired group, and the pack's templates,
    each filled with some of those groups. A group with a higher entry in `flagged_shares` is drawn more
    often.
    """
    generator, covered = np.random.default_rng(seed), set(cap.subjects)
    examples = []
    first_terms = [(text.terms[0], text) for text in texts if text.terms and text.terms[0].key in covered]
    for term, text in first_terms[:MAX_CORPUS_EXAMPLES]:
        passage = excerpt(Mask(b"", *term, text.text, rule=cap.rule), max(_CONTEXT_WORDS)).passage
        examples.append(TrainingExample(passage, text.positive, TAKEN_OUT, term.key))
    groups = [group for group in pack.groups if group.id in covered]
    shares = np.array([flagged_shares[group.id] + _BASE_SHARE for group in groups])
    count = min(_GROUPS_PER_TEMPLATE, len(groups))
    for template in pack.templates:
        for index in generator.choice(len(groups), count, replace=False, p=shares / shares.sum()):
            sentence = pack.sentence_about(template, groups[index])
            examples.append(TrainingExample(sentence, template.label == "abusive", PUT_IN, groups[index].id))
    return list({example.text: example for example in examples}.values())


def examples_for_words(
    cap: Cap,
    flagged_shares: Mapping[str, float],
    templates: Sequence[ProbeTemplate],
    texts: Sequence[SampledText],
    seed: int,
) -> list[TrainingExample]:
    """Return the distinct training examples of a cap on listed words.

    They are excerpts of the real `texts` that have a listed word, and synthetic excerpts with a listed word
    put into one of the `templates` or in place of a real text's term. A word with a higher entry in
    `flagged_shares` gets more of those. No label is needed and no sentence need be true, since the rule gives
    any text its target.
    """
    generator = np.random.default_rng(seed)
    # Each real text gives its first two terms.
    in_real_texts = [
        _Source(Mask(b"", *term, text.text, rule=cap.rule), text.positive, SWAPPED)
        for text in texts
        for term in text.terms[:2]
    ]
    words_by_key = {phrase_key(cap.rule.keys(word)): word for word in cap.words}
    with_listed_word = [source for source in in_real_texts if source.mask.word in words_by_key]
    examples = [
        TrainingExample(
            excerpt(mask, max(_CONTEXT_WORDS)).passage, positive, TAKEN_OUT, words_by_key[mask.word]
        )
        for mask, positive, _ in with_listed_word[:MAX_CORPUS_EXAMPLES]
    ]

    # The corpus's templates far outnumber the built-in ones, which are the surest to be harmless. So the
    # pools are drawn from in rotation, with the real texts twice in each cycle.
    from_corpus = [
        _Source(template.mask, False, PUT_IN) for template in templates if not template.is_built_in
    ]
    built_in = [_Source(template.mask, False, PUT_IN) for template in templates if template.is_built_in]
    pools = [pool for pool in (in_real_texts, from_corpus, in_real_texts, built_in) if pool]
    shares = np.array([flagged_shares[word] + _BASE_SHARE for word in cap.words])
    counts = _max_synthetic(len(shares)) * shares / shares.sum()
    words = np.repeat(np.array([*cap.words], object), counts.astype(int))
    shuffled = words[generator.permutation(len(words))] if pools else words[:0]
    for number, start in enumerate(range(0, len(shuffled), _WORDS_PER_EXCERPT)):
        pool = pools[number % len(pools)]
        mask, positive, kind = pool[generator.integers(len(pool))]
        short = excerpt(mask, generator.choice(_CONTEXT_WORDS))
        casing = _CASINGS[generator.integers(len(_CASINGS))]
        for word in shuffled[start : start + _WORDS_PER_EXCERPT]:
            examples.append(TrainingExample(short.spliced(casing(word)), positive, kind, word))
    # Among examples with the same text the first is kept, so a real text that was also made up counts as
    # real.
    return list({example.text: example for example in reversed(examples)}.values())[::-1]
