"""The interface that each kind of replacer implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from causal_ate.estimator.arrays import Floats
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.settings.builds import BuildSettings
from causal_ate.text.masks import Mask, Replacements

# A classifier's exact expectation over a vocabulary. It takes a tensor of probabilities of shape [mask,
# word], those words and those masks. It returns two tensors with a value for each mask: the effect on the
# score, and the effect on whether the text is flagged.
Expectation = Callable[[Any, list[str], list[Mask]], Any]


class Offer(NamedTuple):
    """The replacements that are proposed for one mask."""

    scored: Replacements  # those that the classifier scores, whose weighted mean is unbiased for q
    stored: Replacements  # those that the table stores


class Proposer(ABC):
    """A replacer that is loaded on a worker, and proposes replacements for masks."""

    forward_passes = 0  # the number of inputs that its model has run so far

    @abstractmethod
    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        """Return the replacements for each mask, with their weights."""

    def expectations(
        self, masks: Sequence[Mask], expectation: Expectation
    ) -> list[tuple[tuple[float, float], Replacements]] | None:
        """Return each mask's exact effects over the whole vocabulary, and the replacements to store.

        This serves a classifier that can score a whole vocabulary at once, by its `expectation`. The effects
        are on the score and on the flag. The result is None, as it is by default, where the replacements of
        `offers` already give the exact effects.
        """
        return None

    def word_probabilities(self, masks: Sequence[Mask], keys: Sequence[str]) -> Floats | None:
        """Return the probability of each of the words `keys` at each mask, with shape [mask, word].

        A word that could never be offered gets 0. The result is None, as it is by default, for a proposer
        that does not read the text.
        """
        return None

    def vocabulary(self) -> Sequence[str]:
        """Return all the words that can be offered, commonest first where that is known."""
        return ()


class Replacer(ABC):
    """A source of replacements, such as a masked LM or a list of words.

    It is made in the user's process and pickled to the workers, which `load` it.
    """

    # A fallback kind is asked only when no other kind recognises the settings.
    is_fallback: ClassVar[bool] = False

    top_k: int | None  # the number of replacements for a mask, or None for the whole distribution
    max_offered: int  # the largest number of replacements that it offers for one mask
    model: ModelRef | None = None  # its masked LM, if it has one
    listed: tuple[str, ...] = ()  # all the words that it can offer, if the user listed them
    reach = 0  # the number of characters on each side of a word that it reads
    is_reusable = False  # whether a table stores its replacements, so that a later build can reuse them

    @classmethod
    @abstractmethod
    def recognises(cls, settings: BuildSettings) -> bool:
        """Return whether the settings ask for this kind of replacer."""

    def __init__(self, settings: BuildSettings) -> None:
        """Keep the settings that every kind needs. A subclass also checks and keeps its own."""
        self.keep_original, self.seed, self.rule = settings.keep_original, settings.seed, settings.rule

    @abstractmethod
    def load(self, placement: Placement) -> Proposer:
        """Return a proposer that is ready to run on a worker, with any model on the device of `placement`."""

    def check_language(self, n_texts: Mapping[str, int]) -> list[str]:
        """Check that the replacer knows the corpus's language, and return any warnings for the user.

        `n_texts` is the number of texts that hold each of the corpus's common words. A kind may raise a
        `UsageError` for a language that it lacks. By default nothing is checked.
        """
        return []

    def recorded_settings(self) -> dict[str, Any]:
        """Return the settings `mlm`, `replace_with` and `top_k` as resolved, for a table's manifest."""
        return {
            "mlm": self.model.name if self.model else None,
            "replace_with": list(self.listed) or None,
            "top_k": self.top_k or "all",
        }


class StoredFirst(Proposer):
    """A proposer that uses a mask's stored replacements, and asks another proposer only if it has none."""

    def __init__(self, other: Proposer) -> None:
        self._other = other

    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        """Return each mask's stored replacements, or the other proposer's if it has none."""
        missing = [mask for mask in masks if mask.stored is None]
        fresh = iter(self._other.offers(missing) if missing else ())
        return [Offer(mask.stored, mask.stored) if mask.stored else next(fresh) for mask in masks]

    def expectations(
        self, masks: Sequence[Mask], expectation: Expectation
    ) -> list[tuple[tuple[float, float], Replacements]] | None:
        """Return the other proposer's exact effects, since whole distributions are never stored."""
        return self._other.expectations(masks, expectation)
