"""Which groups a repair caps, and which it gives a floor. It needs only the skinny install.

The fields' names are keys of `cap.json`, and users' pickles hold the classes' names too, so neither changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from causal_ate.groups.names import AMBIGUOUS, Forms


@dataclass(frozen=True)
class Floor:
    """A rule that raises a text about one of the `groups` to the score that it has about the `reference`."""

    reference: str  # a group's id
    groups: Sequence[str]  # ids
    # Each group's maximum rise: the most that the floor may add to the log-odds of a text that names it.
    # None sets no such bound.
    lifts: Mapping[str, float] | None = None


@dataclass(frozen=True)
class GroupRule:
    """The groups' part of a repair's rule: their names, which of them are capped, and the floors.

    It has its own copy of the names, so that a later language pack cannot change a stored repair's scores.

    Attributes:
        names: Each group's names in every grammatical form, by the group's id.
        roles: The lists of words by which `NameFinder` tells a name's form and sense.
        agrees_articles: Whether an English "a" or "an" is made to agree with a name that is swapped in.
        stand_in: The neutral stand-in, such as "people", in every grammatical form.
        capped: The ids of the groups that the cap applies to.
        over_flagged: The ids of the capped groups whose own names get harmless texts flagged. The others are
            capped because their floor's reference is over-flagged.
        floors: The floor of each target that has one.
    """

    names: Mapping[str, Forms]
    roles: Mapping[str, Sequence[str]]
    agrees_articles: bool
    stand_in: Forms
    capped: Sequence[str]
    over_flagged: Sequence[str]
    floors: Mapping[str, Floor]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Build the rule from the `groups` of `cap.json`, or raise `ValueError` if it is unusable."""
        floors = {target: Floor(**floor) for target, floor in stored["floors"].items()}
        rule = cls(**{**stored, "floors": floors})
        if unknown := set(rule.covered) - rule.names.keys():
            raise ValueError(f"it has no names for {min(unknown)}")
        forms = {form for names in rule.names.values() for form in names}
        if not all(names.get(form) for names in (rule.stand_in, *rule.names.values()) for form in forms):
            raise ValueError("each group and the stand-in need a name in every form")
        max_rises = (floor.lifts[group] for floor in floors.values() if floor.lifts for group in floor.groups)
        if not all(0 <= max_rise < float("inf") for max_rise in max_rises):
            raise ValueError('each of a floor\'s "lifts" must be a number from 0 up')
        return rule

    @property
    def covered(self) -> list[str]:
        """The ids of the groups that are capped, have a floor or are a floor's reference."""
        in_floors = (group for floor in self.floors.values() for group in (floor.reference, *floor.groups))
        return list(dict.fromkeys([*self.capped, *in_floors]))

    @property
    def names_to_cap(self) -> dict[str, Forms]:
        """Every group's names as the cap finds them: an over-flagged group's are not marked as ambiguous.

        So those match in any sense, because no list tells "the singer is Black" from "the car is black". The
        cap only binds where the word adds much to the score, and that is a false alarm in either sense.
        """
        return {
            group: _in_any_sense(forms) if group in self.over_flagged else forms
            for group, forms in self.names.items()
        }


def _in_any_sense(forms: Forms) -> Forms:
    """Return a group's names without the mark that says a name is ambiguous."""
    return {form: [name.removesuffix(AMBIGUOUS) for name in names] for form, names in forms.items()}
