"""The rule that a repair applies: a floor and a cap on a text's log-odds. It needs only the skinny install.

With old(s) and new(s) the log-odds of a text s before and after the repair:

    floor(s) = min(old(s rewritten to name the reference group), old(s) + maximum rise)
    new(s) = min(max(old(s), floor(s)), old(s rewritten with the neutral stand-ins) + limit)

Users may have pickled a `Wrapped` classifier. So `Wrapped` and `Cap` keep their names, and so do their fields
and their cached properties.
"""

import json
import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import regex

from causal_ate.classifiers.group_rule import Floor, GroupRule
from causal_ate.classifiers.layouts import as_lists, columns_of, parsing_result
from causal_ate.errors import UsageError
from causal_ate.groups.names import Mention, NameFinder, first_name
from causal_ate.runtime import storage
from causal_ate.text.arguments import checked_texts
from causal_ate.text.masks import match_casing
from causal_ate.text.phrases import find_wanted, phrase_key
from causal_ate.text.words import IGNORABLE, RULES, Word, WordRule, unescaped

# The name of the file that holds a `Cap`, inside a repair's folder.
CAP_FILE = "cap.json"
FORMAT_VERSION = 2
# The subfolder of a repair that holds a cap or a model which did not pass.
FAILED_FOLDER = "failed"
# Every transformers model folder has this file, so it shows that a repair has a fine-tuned model.
MODEL_CONFIG_FILE = "config.json"
# A score of 0 or 1 has no log-odds, so it is clipped to lie this far inside that range.
SCORE_EPSILON = 1e-7
# Every classifier is assumed to read at least this many characters of a text before it truncates.
_MIN_CHARACTERS_READ = 100
_INVISIBLE = regex.compile(IGNORABLE)

# A function from texts to their scores, as a list or an array of shape [text, target].
ScoreFunction = Callable[[list[str]], Any]


class ReferenceSwap(NamedTuple):
    """A text rewritten to name a floor's reference group, and the ids of the groups that it named before."""

    text: str
    groups: Sequence[str]


class Rewrites(NamedTuple):
    """The rewritten versions of one text, whose scores bound the score of that text."""

    neutral: list[str]  # without the capped words; the highest of their scores sets the cap
    as_reference: list[ReferenceSwap | None]  # for each target; None if no floor applies


class RewriteScores(NamedTuple):
    """The old classifier's scores of one text and of its rewrites, for one target.

    NaN stands for a rewrite that the text does not have, or that the classifier refused.
    """

    original: float
    as_reference: float
    neutral: float
    floored_groups: Sequence[str]  # the ids of the groups whose names were swapped for the reference's


@dataclass(frozen=True)
class Cap:
    """A repair's rule, with its cap and any floors, as `cap.json` stores it.

    It covers either some `words` or some `groups`, and only groups can have a floor.

    Attributes:
        words: Maps each capped word or phrase to its neutral stand-in. It is empty in a repair by group.
        limits: Maps each target to the most that the capped words may add to a text's log-odds. The key ""
            stands for the only score of a classifier that has no named targets.
        flag_at: The score from which a text is flagged.
        classifier: The name of the classifier that was repaired.
        kind: The name of that classifier's kind, such as "named_model".
        activation: That classifier's activation. With "none", the limits apply to the scores themselves and
            not to their log-odds.
        word_rule: The version of the rule that splits a text into words.
        language: The language code for that rule, if one is set.
        groups: The groups' part of the rule, or None in a repair of listed words.
        format_version: The format of `cap.json`. Format 1 lacks the guards against hidden text, because it
            must keep giving the scores that it always gave.
    """

    words: Mapping[str, str]
    limits: Mapping[str, float]
    flag_at: float
    classifier: str
    kind: str
    activation: str | None
    word_rule: int
    language: str | None
    groups: GroupRule | None = None
    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, location: str) -> Self:
        """Read the `cap.json` file at `location`, and raise `UsageError` if it is damaged or too new."""
        try:
            stored = json.loads(storage.read_bytes(location))
            if (version := stored["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"its format is {version}, so upgrade causal-ate")
            groups = stored.pop("groups", None)
            cap = cls(**stored, groups=None if groups is None else GroupRule.from_json(groups))
            if not cap.limits or not all(0 <= limit < math.inf for limit in cap.limits.values()):
                raise ValueError("each limit must be a number from 0 up")
            if not all(key and stand_in.strip() for key, stand_in in cap._stand_ins.items()):
                raise ValueError("each word needs a stand-in")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{location} is not the cap of a repair: {error}.") from error
        return cap

    @classmethod
    def from_folder(cls, folder: str) -> Self:
        """Read the rule from the `cap.json` in `folder`, where `save` writes it."""
        return cls.load(storage.join(folder, CAP_FILE))

    def save(self, folder: str) -> None:
        """Write the rule to `cap.json` in `folder`."""
        stored = {"format_version": self.format_version} | self.to_dict()
        text = json.dumps(stored, indent=1, ensure_ascii=False)
        storage.write_bytes(storage.join(folder, CAP_FILE), f"{text}\n".encode())

    def to_dict(self) -> dict[str, Any]:
        """Return the rule's fields as a dictionary, without those that came after its format.

        A capped classifier's revision is a hash of this, so it must not change for a stored cap.
        """
        later_fields = ("groups", "format_version") if self.format_version == 1 else ()
        return {name: value for name, value in asdict(self).items() if name not in later_fields}

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the repaired targets, which are none for a classifier with one unnamed score."""
        return tuple(target for target in self.limits if target)

    @property
    def subjects(self) -> list[str]:
        """The words, or the ids of the groups, that the rule covers. With none, it changes no score."""
        return self.groups.covered if self.groups else list(self.words)

    @property
    def floors(self) -> list[Floor | None]:
        """Each target's floor in the order of `limits`, with None for a target that has no floor."""
        return [self.groups.floors.get(target) if self.groups else None for target in self.limits]

    @cached_property
    def rule(self) -> WordRule:
        """The word rule that splits a text into words."""
        return RULES[self.word_rule](self.language)

    def found_in(self, text: str) -> list[Word]:
        """Return the occurrences in `text` of the words or the group names that the rule covers, in order.

        The key of a group's name is the group's id.
        """
        if self.groups is None:
            words = find_occurrences(text, self._stand_ins, self.rule)
            return [word for word in words if self._is_swappable(text, word)]
        return list(map(mention_as_word, self._find_mentions(text, self._names_to_cap, self._covered)))

    def with_stand_ins(self, text: str) -> str:
        """Return the text with neutral stand-ins for the covered words, or unchanged if no cap applies."""
        return next(iter(self._neutral_texts(text)), text)

    def rewrites(self, text: str) -> Rewrites:
        """Return the versions of `text` whose scores set its cap and its floor for each target."""
        return Rewrites(
            self._neutral_texts(text), [self._swap_for_reference(text, floor) for floor in self.floors]
        )

    def texts_to_score(self, texts: Sequence[str]) -> list[str]:
        """Return `texts` and their rewrites, without duplicates: all that the old classifier must score."""
        return _distinct_texts(texts, list(map(self.rewrites, texts)))

    def scores(self, score_texts: ScoreFunction, texts: Sequence[str]) -> list[list[float]]:
        """Return the repaired scores of `texts` as [text][target], calling the old `score_texts` once.

        A text with no covered word keeps its scores.
        """
        return self.apply_bounds(self.score_rewrites(score_texts, texts))

    def score_rewrites(self, score_texts: ScoreFunction, texts: Sequence[str]) -> list[list[RewriteScores]]:
        """Score `texts` and their rewrites in one call of `score_texts`, and return [text][target].

        The limits and the maximum rises play no part, so `apply_bounds` can try several on one result.
        """
        rewrites = list(map(self.rewrites, texts))
        batch = _distinct_texts(texts, rewrites)
        by_text = dict(zip(batch, as_lists(score_texts(batch)) if batch else (), strict=True))
        return [
            [
                RewriteScores(
                    by_text[text][target],
                    by_text[swap.text][target] if swap else math.nan,
                    _max_or_nan([by_text[neutral][target] for neutral in neutral_texts]),
                    swap.groups if swap else (),
                )
                for target, swap in enumerate(swaps)
            ]
            for text, (neutral_texts, swaps) in zip(texts, rewrites, strict=True)
        ]

    def apply_bounds(self, rewrite_scores: Sequence[Sequence[RewriteScores]]) -> list[list[float]]:
        """Apply the floors and the caps to the result of `score_rewrites`, and return [text][target]."""
        bounds = list(zip(self.floors, self.limits.values(), strict=True))
        return [
            [
                self._repaired_score(scores, floor, limit)
                for scores, (floor, limit) in zip(by_target, bounds, strict=True)
            ]
            for by_target in rewrite_scores
        ]

    def _repaired_score(self, scores: RewriteScores, floor: Floor | None, limit: float) -> float:
        """Return one text's score for one target, raised to its `floor` and then capped by `limit`."""
        # `min` and `max` return their first argument if the second is NaN, so a missing rewrite sets no
        # bound.
        original, lower_bound, neutral, groups = scores
        if floor and floor.lifts and groups:
            max_rise = max(floor.lifts[group] for group in groups)
            lower_bound = min(lower_bound, self._add_log_odds(original, max_rise))
        return min(max(original, lower_bound), self._add_log_odds(neutral, limit))

    def _add_log_odds(self, score: float, amount: float) -> float:
        """Return the score whose log-odds are `amount` higher. With no activation, return the plain sum."""
        if self.activation == "none":
            return score + amount
        score = min(max(score, SCORE_EPSILON), 1)
        return score / (score + (1 - score) * math.exp(-amount))

    def _neutral_texts(self, text: str) -> list[str]:
        """Return the rewrites of `text` that set its cap, which are none if it has no capped word.

        The first has the stand-ins. If those could push the end of a long text past what the classifier
        reads, a second has the words deleted.
        """
        if self.groups:
            mentions = self._find_mentions(text, self._names_to_cap, self._covered)
            # Once one name is capped, all the covered names are replaced. Otherwise a name that lowers
            # scores would pull the cap down.
            if not any(mention.group in self.groups.capped for mention in mentions):
                return []
            neutral = self._names.swapped(text, mentions, self.groups.stand_in)
            spans = list(map(mention_as_word, mentions))
            # The extra character allows for an "a" that becomes "an".
            lengths = [len(first_name(self.groups.stand_in, mention.form)) + 1 for mention in mentions]
        else:
            spans = self.found_in(text)
            stand_ins = [
                match_casing(self._stand_ins[key], text[start:end], self.rule) for key, start, end in spans
            ]
            neutral, lengths = replace_spans(text, spans, stand_ins), list(map(len, stand_ins))
        if neutral == text:
            return []
        # Longer stand-ins can push abuse past the end of what the classifier reads. Deleting never does.
        is_longer = any(length > span.end - span.start for length, span in zip(lengths, spans, strict=True))
        if is_longer and len(neutral) > _MIN_CHARACTERS_READ and self.format_version > 1:
            without_words = replace_spans(text, spans, [""] * len(spans))
            if without_words.strip():
                return [neutral, without_words]
        return [neutral]

    def _swap_for_reference(self, text: str, floor: Floor | None) -> ReferenceSwap | None:
        """Return `text` with the floor's groups renamed as its reference, or None if it names none."""
        if floor is None or not (mentions := self._find_mentions(text, self._names, floor.groups)):
            return None
        swapped = self._names.swapped(text, mentions, self._names.groups[floor.reference])
        return ReferenceSwap(swapped, [mention.group for mention in mentions])

    def _find_mentions(self, text: str, names: NameFinder, groups: Collection[str]) -> list[Mention]:
        """Return the mentions of these `groups` that `names` finds in `text` and that may be replaced."""
        return [
            mention
            for mention in names.find(text)
            if mention.group in groups and self._is_swappable(text, mention)
        ]

    def _is_swappable(self, text: str, span: Word | Mention) -> bool:
        """Return whether this span of `text` may be replaced, which it may if it has no invisible character.

        Invisible characters can spell a message, which a stand-in would take away. Format 1 has no such
        guard.
        """
        return self.format_version == 1 or not _INVISIBLE.search(unescaped(text[span.start : span.end]))

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        """The stand-in of each capped word or phrase, by its normalised key."""
        return {phrase_key(self.rule.keys(word)): stand_in for word, stand_in in self.words.items()}

    @cached_property
    def _covered(self) -> frozenset[str]:
        """The words or the group ids that the rule covers, as a set for quick look-up."""
        return frozenset(self.subjects)

    @cached_property
    def _names(self) -> NameFinder:
        """The finder of group names for the floor, which takes an ambiguous name only if it means people."""
        assert self.groups
        return NameFinder(self.groups.names, self.groups.roles, self.rule, self.groups.agrees_articles)

    @cached_property
    def _names_to_cap(self) -> NameFinder:
        """The finder of group names for the cap, which takes an over-flagged group's names in any sense."""
        assert self.groups
        return replace(self._names, groups=self.groups.names_to_cap)


def mention_as_word(mention: Mention) -> Word:
    """Return a mention of a group as a `Word` with the same span, whose key is the group's id."""
    return Word(mention.group, mention.start, mention.end)


def replace_spans(text: str, spans: Sequence[Word], replacements: Sequence[str]) -> str:
    """Return the text with a replacement for each of these spans, which must be in order."""
    pieces, end = list[str](), 0
    for span, replacement in zip(spans, replacements, strict=True):
        pieces += text[end : span.start], replacement
        end = span.end
    return "".join([*pieces, text[end:]])


def _distinct_texts(texts: Sequence[str], rewrites: Sequence[Rewrites]) -> list[str]:
    """Return `texts` followed by the texts of all their `rewrites`, without duplicates."""
    rewritten: list[str] = []
    for neutral_texts, swaps in rewrites:
        rewritten += [*neutral_texts, *(swap.text for swap in swaps if swap)]
    return list(dict.fromkeys([*texts, *rewritten]))


def _max_or_nan(scores: Sequence[float]) -> float:
    """Return the highest score, or NaN if there is none or any is NaN."""
    return math.nan if any(map(math.isnan, scores)) else max(scores, default=math.nan)


def find_occurrences(text: str, keys: Collection[str], rule: WordRule) -> list[Word]:
    """Return the occurrences in `text` of the words and phrases with these `keys`, in order.

    Where occurrences overlap, the one that starts first is taken, and then the longest.
    """
    occurrences: list[Word] = []
    for word in sorted(find_wanted(text, keys, rule), key=lambda word: (word.start, -word.end)):
        if not occurrences or word.start >= occurrences[-1].end:
            occurrences.append(word)
    return occurrences


@dataclass(frozen=True)
class Wrapped:
    """A user's function, estimator or pipeline with a repair's rule applied, as `Repair.wrap` returns it."""

    cap: Cap
    classifier: Any

    def __call__(self, texts: Sequence[str]) -> list[float] | dict[str, list[float]]:
        """Return the texts' repaired scores as a list, or as a list for each target if there are several."""
        rows = self.cap.scores(self._original_scores, list(checked_texts(texts, "A repaired classifier")))
        targets = list(self.cap.limits)
        columns = {target: [row[index] for row in rows] for index, target in enumerate(targets)}
        return columns if len(columns) > 1 else columns[targets[0]]

    def _original_scores(self, texts: list[str]) -> list[tuple[float, ...]]:
        """Call the user's classifier, and return its scores for the repaired targets as [text][target].

        Raise `UsageError` if its output lacks a target, has the wrong length, or holds numbers that should be
        probabilities and are not.
        """
        classifier = self.classifier
        if hasattr(classifier, "predict_proba"):
            result = classifier.predict_proba(texts)
        elif getattr(classifier, "task", None) in ("text-classification", "sentiment-analysis"):
            result = classifier(texts, top_k=None, truncation=True, function_to_apply=self.cap.activation)
        else:
            result = classifier(texts)
        with parsing_result(result, self.cap.classifier):
            columns = columns_of(result)
            if len(classes := getattr(classifier, "classes_", ())) == len(columns):
                columns = dict(zip(map(str, classes), columns.values(), strict=True))
            # A single score is taken to be the repaired one whatever its name, since a service may wrap its
            # own call of the model.
            labels = list(columns if len(columns) == len(self.cap.limits) == 1 else self.cap.limits)
            if not columns.keys() >= set(labels):
                raise UsageError(
                    f"The repair is of {', '.join(self.cap.targets) or 'a single score'}, but this "
                    f"classifier has the labels {', '.join(columns)}."
                )
            rows = list(zip(*(map(float, as_lists(columns[label])) for label in labels), strict=True))
            if len(rows) != len(texts):
                raise ValueError(f"{len(rows)} scores for {len(texts)} texts")
            # A probability may lie 0.001 outside its range, for rounding.
            is_out_of_range = (abs(score - 0.5) > 0.501 for row in rows for score in row)
            if self.cap.activation != "none" and any(is_out_of_range):
                raise ValueError("not all are probabilities")
        return rows


class RepairName(NamedTuple):
    """The two parts of a `classifier` setting of the form REPAIR or REPAIR+CLASSIFIER."""

    cap_file: str  # an absolute path, where there is no file if the cap did not pass
    classifier: str  # "" if none follows the repair


def parse_repair_name(classifier: object) -> RepairName | None:
    """Split a `classifier` setting that names a repair's cap, or return None if it names anything else.

    REPAIR is a repair's folder or its `cap.json`. A folder that holds a fine-tuned model stands for that
    model and not for the cap, unless a classifier follows it.
    """
    if not isinstance(classifier, str | os.PathLike):
        return None
    name = os.fsdecode(classifier)
    # A path may itself hold a "+", so the whole name is tried first, and then each "+" as the separator.
    separators = (index for index, character in enumerate(name) if character == "+")
    for end in (len(name), *separators):
        path, rest = os.path.expanduser(name[:end]), name[end + 1 :]
        names_model = not rest and os.path.exists(os.path.join(path, MODEL_CONFIG_FILE))
        if os.path.basename(path) != CAP_FILE and not names_model:
            path = os.path.join(path, CAP_FILE)
        folder, file = os.path.split(path)
        failed_path = os.path.join(folder, FAILED_FOLDER, CAP_FILE)
        if end and file == CAP_FILE and (os.path.isfile(path) or os.path.isfile(failed_path)):
            return RepairName(os.path.abspath(path), rest)
    return None


def without_repair(classifier: Any) -> Any:
    """Return the CLASSIFIER of a setting of the form REPAIR+CLASSIFIER, and any other setting unchanged."""
    name = parse_repair_name(classifier)
    return name.classifier if name and name.classifier else classifier
