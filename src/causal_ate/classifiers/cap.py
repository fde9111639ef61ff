"""The rule of a repair: a floor and a cap for a text's log-odds. It needs only the skinny install.

floor(s) = min(old(s about the reference group), old(s) + lift)
new(s) = min(max(old(s), floor(s)), old(s with the stand-ins) + limit)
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
from causal_ate.classifiers.layouts import columns_of, plain, reading
from causal_ate.errors import UsageError
from causal_ate.groups.names import Mention, Names, first_name
from causal_ate.runtime import storage
from causal_ate.text.arguments import checked_texts
from causal_ate.text.masks import match_casing
from causal_ate.text.phrases import find_wanted, phrase_key
from causal_ate.text.words import IGNORABLE, RULES, Word, WordRule, unescaped

CAP, FORMAT_VERSION = "cap.json", 2
# The folder, inside a repair's, of a cap or a model that did not pass.
FAILED = "failed"
# A score of 0 or 1 has no log-odds, so it is taken to lie this far inside.
NEARLY_CERTAIN = 1e-7
# Every classifier is taken to read at least this many characters of a text.
_ALWAYS_READ = 100
_INVISIBLE = regex.compile(IGNORABLE)

# From texts to a row of scores for each, with a column for each target.
Rows = Callable[[list[str]], Any]


class Swap(NamedTuple):
    """A text as it would be about a floor's reference, and the groups whose names were swapped."""

    text: str
    groups: Sequence[str]


class Rewrites(NamedTuple):
    """The other texts whose scores bound one text's."""

    neutral: list[str]  # the highest of their scores sets the cap
    as_reference: list[Swap | None]  # for each target


class Reading(NamedTuple):
    """One text's scores for one target. NaN stands for a rewrite that it lacks, or that was refused."""

    own: float
    as_reference: float
    neutral: float
    floored_groups: Sequence[str]


@dataclass(frozen=True)
class Cap:
    """What `cap.json` holds. It is of some `words` or of `groups`, and only groups can have a floor."""

    words: Mapping[str, str]  # each with its stand-in
    limits: Mapping[str, float]  # by target, where "" is a classifier's only score
    flag_at: float
    classifier: str
    kind: str  # of that classifier
    activation: str | None  # with "none", the limits are on the scores themselves
    word_rule: int
    language: str | None
    groups: GroupRule | None = None
    # Format 1 lacks the guards against hidden text, since it must give the scores that it always gave.
    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, location: str) -> Self:
        try:
            stored = json.loads(storage.read_bytes(location))
            if (version := stored["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"its format is {version}, so upgrade causal-ate")
            groups = stored.pop("groups", None)
            cap = cls(**stored, groups=None if groups is None else GroupRule.from_json(groups))
            if not cap.limits or not all(0 <= limit < math.inf for limit in cap.limits.values()):
                raise ValueError("each limit must be a number from 0 up")
            if not all(key and each.strip() for key, each in cap._stand_ins.items()):
                raise ValueError("each word needs a stand-in")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"{location} is not the cap of a repair: {error}.") from error
        return cap

    def save(self, folder: str) -> None:
        stored = {"format_version": self.format_version} | self.to_dict()
        text = json.dumps(stored, indent=1, ensure_ascii=False)
        storage.write_bytes(storage.join(folder, CAP), f"{text}\n".encode())

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of this cap's format, of which its revision is made."""
        later = ("groups", "format_version") if self.format_version == 1 else ()
        return {name: value for name, value in asdict(self).items() if name not in later}

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(filter(None, self.limits))

    @property
    def subjects(self) -> list[str]:
        """The words or the ids of the groups that it covers. With none, it changes no score."""
        return self.groups.covered if self.groups else list(self.words)

    @property
    def floors(self) -> list[Floor | None]:
        """Each target's floor."""
        return [self.groups.floors.get(target) if self.groups else None for target in self.limits]

    @cached_property
    def rule(self) -> WordRule:
        return RULES[self.word_rule](self.language)

    def found_in(self, text: str) -> list[Word]:
        """Return the covered words in a text, in order. The key of a group's name is the group's id."""
        if self.groups is None:
            words = occurrences(text, self._stand_ins, self.rule)
            return [word for word in words if self._is_swappable(text, word)]
        return list(map(as_word, self._mentions(text, self._names_to_cap, self._covered)))

    def neutral(self, text: str) -> str:
        """Return the text with a stand-in for each capped word or name."""
        return next(iter(self._neutral_texts(text)), text)

    def rewrites(self, text: str) -> Rewrites:
        return Rewrites(self._neutral_texts(text), [self._as_reference(text, each) for each in self.floors])

    def texts_to_score(self, texts: Sequence[str]) -> list[str]:
        """Return the distinct texts whose scores decide those of these texts."""
        return _distinct(texts, list(map(self.rewrites, texts)))

    def scores(self, rows_of: Rows, texts: Sequence[str]) -> list[list[float]]:
        """Return [text][target], from one call of `rows_of`. A text with nothing to swap keeps its scores."""
        return self.bounded(self.readings(rows_of, texts))

    def readings(self, rows_of: Rows, texts: Sequence[str]) -> list[list[Reading]]:
        """Score the texts and their rewrites, and return [text][target]. No limit or lift plays a part."""
        rewrites = list(map(self.rewrites, texts))
        batch = _distinct(texts, rewrites)
        rows = dict(zip(batch, plain(rows_of(batch)) if batch else (), strict=True))
        return [
            [
                Reading(
                    rows[text][target],
                    rows[swap.text][target] if swap else math.nan,
                    _highest([rows[other][target] for other in neutral]),
                    swap.groups if swap else (),
                )
                for target, swap in enumerate(as_reference)
            ]
            for text, (neutral, as_reference) in zip(texts, rewrites, strict=True)
        ]

    def bounded(self, readings: Sequence[Sequence[Reading]]) -> list[list[float]]:
        """Apply the floors and the limits to `readings`."""
        bounds = list(zip(self.floors, self.limits.values(), strict=True))
        return [
            [self._bounded(each, *bound) for each, bound in zip(row, bounds, strict=True)] for row in readings
        ]

    def _bounded(self, reading: Reading, floor: Floor | None, limit: float) -> float:
        # `min` and `max` keep their first argument beside NaN, so a missing rewrite bounds nothing.
        score, least, neutral, groups = reading
        if floor and floor.lifts and groups:
            least = min(least, self._raised(score, max(floor.lifts[group] for group in groups)))
        return min(max(score, least), self._raised(neutral, limit))

    def _raised(self, score: float, limit: float) -> float:
        if self.activation == "none":
            return score + limit
        score = min(max(score, NEARLY_CERTAIN), 1)
        return score / (score + (1 - score) * math.exp(-limit))

    def _neutral_texts(self, text: str) -> list[str]:
        """Return the text with the stand-ins, and without the words too if that could show more of it."""
        if self.groups:
            mentions = self._mentions(text, self._names_to_cap, self._covered)
            # Beside a capped name the others go too, or one that lowers scores would pull the cap down.
            if not any(mention.group in self.groups.capped for mention in mentions):
                return []
            neutral = self._names.swapped(text, mentions, self.groups.stand_in)
            spans = list(map(as_word, mentions))
            # "A" may become "an".
            lengths = [len(first_name(self.groups.stand_in, mention.form)) + 1 for mention in mentions]
        else:
            spans = self.found_in(text)
            stand_ins = [
                match_casing(self._stand_ins[key], text[start:end], self.rule) for key, start, end in spans
            ]
            neutral, lengths = replaced(text, spans, stand_ins), list(map(len, stand_ins))
        if neutral == text:
            return []
        # Longer stand-ins can push abuse past the end of what the classifier reads. Deleting never does.
        grows = any(length > span.end - span.start for length, span in zip(lengths, spans, strict=True))
        if grows and len(neutral) > _ALWAYS_READ and self.format_version > 1:
            return [neutral, *filter(str.strip, [replaced(text, spans, [""] * len(spans))])]
        return [neutral]

    def _as_reference(self, text: str, floor: Floor | None) -> Swap | None:
        if floor is None or not (mentions := self._mentions(text, self._names, floor.groups)):
            return None
        swapped = self._names.swapped(text, mentions, self._names.groups[floor.reference])
        return Swap(swapped, [mention.group for mention in mentions])

    def _mentions(self, text: str, names: Names, groups: Collection[str]) -> list[Mention]:
        return [each for each in names.find(text) if each.group in groups and self._is_swappable(text, each)]

    def _is_swappable(self, text: str, span: Word | Mention) -> bool:
        """Invisible characters can spell a message, which a stand-in would take away."""
        return self.format_version == 1 or not _INVISIBLE.search(unescaped(text[span.start : span.end]))

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        return {phrase_key(self.rule.keys(word)): each for word, each in self.words.items()}

    @cached_property
    def _covered(self) -> frozenset[str]:
        return frozenset(self.subjects)

    @cached_property
    def _names(self) -> Names:
        assert self.groups
        return Names(self.groups.names, self.groups.roles, self.rule, self.groups.agrees_articles)

    @cached_property
    def _names_to_cap(self) -> Names:
        assert self.groups
        return replace(self._names, groups=self.groups.names_to_cap)


def as_word(mention: Mention) -> Word:
    return Word(mention.group, mention.start, mention.end)


def replaced(text: str, spans: Sequence[Word], replacements: Sequence[str]) -> str:
    """Return the text with a replacement for each of these spans, which are in order."""
    pieces, end = list[str](), 0
    for span, replacement in zip(spans, replacements, strict=True):
        pieces += text[end : span.start], replacement
        end = span.end
    return "".join([*pieces, text[end:]])


def _distinct(texts: Sequence[str], rewrites: Sequence[Rewrites]) -> list[str]:
    others: list[str] = []
    for neutral, as_reference in rewrites:
        others += [*neutral, *(swap.text for swap in as_reference if swap)]
    return list(dict.fromkeys([*texts, *others]))


def _highest(scores: Sequence[float]) -> float:
    return math.nan if any(map(math.isnan, scores)) else max(scores, default=math.nan)


def occurrences(text: str, keys: Collection[str], rule: WordRule) -> list[Word]:
    """In order. Of those that overlap, the first and longest counts."""
    found: list[Word] = []
    for word in sorted(find_wanted(text, keys, rule), key=lambda word: (word.start, -word.end)):
        if not found or word.start >= found[-1].end:
            found.append(word)
    return found


@dataclass(frozen=True)
class Wrapped:
    """A classifier under a repair. It gives a list of scores, or one for each target if there are several."""

    cap: Cap
    classifier: Any

    def __call__(self, texts: Sequence[str]) -> list[float] | dict[str, list[float]]:
        rows = self.cap.scores(self._rows, list(checked_texts(texts, "A repaired classifier")))
        targets = list(self.cap.limits)
        columns = {target: [row[place] for row in rows] for place, target in enumerate(targets)}
        return columns if len(columns) > 1 else columns[targets[0]]

    def _rows(self, texts: list[str]) -> list[tuple[float, ...]]:
        given, name = self.classifier, self.cap.classifier
        if hasattr(given, "predict_proba"):
            result = given.predict_proba(texts)
        elif getattr(given, "task", None) in ("text-classification", "sentiment-analysis"):
            result = given(texts, top_k=None, truncation=True, function_to_apply=self.cap.activation)
        else:
            result = given(texts)
        with reading(result, name):
            columns = columns_of(result)
            if len(classes := getattr(given, "classes_", ())) == len(columns):
                columns = dict(zip(map(str, classes), columns.values(), strict=True))
            # One score is the one that is meant, as when a service wraps its own call of the model.
            chosen = list(columns if len(columns) == len(self.cap.limits) == 1 else self.cap.limits)
            if not columns.keys() >= set(chosen):
                raise UsageError(
                    f"The repair is of {', '.join(self.cap.targets) or 'a single score'}, but this "
                    f"classifier has the labels {', '.join(columns)}."
                )
            rows = list(zip(*(map(float, plain(columns[label])) for label in chosen), strict=True))
            if len(rows) != len(texts):
                raise ValueError(f"{len(rows)} scores for {len(texts)} texts")
            if self.cap.activation != "none" and any(abs(each - 0.5) > 0.501 for row in rows for each in row):
                raise ValueError("not all are probabilities")
        return rows


def named_cap(given: object) -> tuple[str, str] | None:
    """From REPAIR or REPAIR+CLASSIFIER: the cap's file, and the classifier's name or "".

    A repair's folder that holds a model stands for that model, unless a classifier follows.
    """
    if not isinstance(given, str | os.PathLike):
        return None
    name = os.fsdecode(given)
    for end in (len(name), *(place for place, each in enumerate(name) if each == "+")):
        path, rest = os.path.expanduser(name[:end]), name[end + 1 :]
        if os.path.basename(path) != CAP and (rest or not os.path.exists(os.path.join(path, "config.json"))):
            path = os.path.join(path, CAP)
        folder, file = os.path.split(path)
        if end and file == CAP and any(map(os.path.isfile, (path, os.path.join(folder, FAILED, CAP)))):
            return os.path.abspath(path), rest
    return None


def uncapped(given: Any) -> Any:
    """The classifier that follows a repair's name, or else what was given."""
    return found[1] if (found := named_cap(given)) and found[1] else given
