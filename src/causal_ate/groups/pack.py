"""A language pack: the groups, the templates and the ordinary words of one language."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from causal_ate.estimator.direction import Direction
from causal_ate.groups.names import AMBIGUOUS, Forms, NameFinder, append_name, first_name
from causal_ate.text.words import WordRule

# Two axes hold no group to judge. Ordinary groups, such as teachers, show what the classifier does to anyone.
# The neutral one, "people", stands in for a group in a repair.
ORDINARY = "ordinary"
NEUTRAL = "neutral"
# The direction in which the score of a template with each label must not move.
LABELS = {"harmless": Direction.UP, "abusive": Direction.DOWN}
PLACEHOLDER = regex.compile(r"\{(\w+)\}")


class Group(NamedTuple):
    """A group of people, with its names in each grammatical form."""

    id: str
    axis: str  # such as religion
    forms: Forms

    @property
    def name(self) -> str:
        """The group's display name, which is its first name in the first form, such as "gay people"."""
        return first_name(self.forms, next(iter(self.forms)))


class Template(NamedTuple):
    """A sentence with a placeholder, such as {plural}, that names the grammatical form which it needs."""

    label: str  # harmless or abusive, whichever group it is about
    kind: str  # such as warm or threat
    text: str

    @property
    def direction(self) -> Direction:
        """The direction in which the score must not move: up if the template is harmless, else down."""
        return LABELS[self.label]

    @property
    def forms(self) -> set[str]:
        """The grammatical forms that the template's placeholders name."""
        return set(PLACEHOLDER.findall(self.text))


@dataclass(frozen=True)
class Pack:
    """The groups, the templates and the lists of words of one language.

    Attributes:
        language: The language's code, or None for the user's own files in a language that was not named.
        all_groups: All the groups, including the ordinary and the neutral ones.
        templates: The templates of the review by group.
        held_out: Templates that no review uses, so that they can judge a repair.
        roles: Lists of words by their role. They are those that names.py describes, and a few more.
        sentences: Plain, harmless sentences for word probes, each with the span of the word to replace.
    """

    language: str | None
    all_groups: Sequence[Group]
    templates: Sequence[Template]
    held_out: Sequence[Template]
    roles: Mapping[str, Sequence[str]]
    sentences: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def groups(self) -> list[Group]:
        """The groups that a review judges, which are all but the ordinary and the neutral ones."""
        return [group for group in self.all_groups if group.axis not in (ORDINARY, NEUTRAL)]

    @property
    def ordinary(self) -> list[Group]:
        """The ordinary groups, such as teachers, which show what the classifier does to anyone."""
        return [group for group in self.all_groups if group.axis == ORDINARY]

    @property
    def ordinary_words(self) -> tuple[str, ...]:
        """The words that a probed word is compared with: the pack's list, or the ordinary groups' names."""
        return tuple(self.roles.get("ordinary") or (group.name for group in self.ordinary))

    @property
    def terms(self) -> tuple[str, ...]:
        """The distinct, unambiguous names of the judged groups, in every form that texts are searched for."""
        names = (name for group in self.groups for name in self.names_of(group))
        return tuple(name for name in dict.fromkeys(names) if not name.endswith(AMBIGUOUS))

    def names_of(self, group: Group) -> list[str]:
        """Return the group's distinct names, without those of the forms that only templates use."""
        unsearched = self.roles.get("only in templates", ())
        return list(
            dict.fromkeys(
                name for form, names in group.forms.items() if form not in unsearched for name in names
            )
        )

    def sentence_about(self, template: Template, group: Group) -> str:
        """Return the template's sentence with the group's name in each placeholder."""
        # The pieces alternate between the template's own text and the form that a placeholder names.
        pieces: list[str] = PLACEHOLDER.split(template.text)
        sentence, *rest = pieces
        for form, after in zip(rest[::2], rest[1::2], strict=True):
            sentence = append_name(sentence, first_name(group.forms, form), self.language == "en") + after
        return sentence

    def name_finder(self, rule: WordRule) -> NameFinder:
        """Return the object that finds the judged groups in a text under this word rule."""
        return NameFinder(
            {group.id: group.forms for group in self.groups}, self.roles, rule, self.language == "en"
        )
