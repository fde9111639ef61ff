"""What a kind of replacer provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from causal_ate.estimator.arrays import Floats
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.settings.builds import BuildSettings
from causal_ate.text.masks import Mask, Replacements

# From a tensor of probabilities [mask, word], those words and those masks, to two values for each mask.
Expectation = Callable[[Any, list[str], list[Mask]], Any]


class Offer(NamedTuple):
    used: Replacements  # what the classifier scores: a weighted mean over them is unbiased for q
    shown: Replacements  # what the table keeps


class Proposer(ABC):
    """A loaded replacer."""

    forward_passes = 0

    @abstractmethod
    def offers(self, masks: Sequence[Mask]) -> list[Offer]: ...

    def expectations(
        self, masks: Sequence[Mask], expectation: Expectation
    ) -> list[tuple[tuple[float, float], Replacements]] | None:
        """For a classifier that can take a whole vocabulary at once. None where `offers` is exact."""
        return None

    def chances(self, masks: Sequence[Mask], keys: Sequence[str]) -> Floats | None:
        """[mask, word]: the probability of each of these words, 0 for one that it could never offer.

        None where it does not read the text.
        """
        return None

    def vocabulary(self) -> Sequence[str]:
        """All that it can offer, commonest first where it knows that."""
        return ()


class Replacer(ABC):
    """It is made where the user calls, and pickled to the workers."""

    # Asked only when no other kind recognises the settings.
    is_fallback: ClassVar[bool] = False

    top_k: int | None  # None is the whole distribution
    most_offered: int  # for one mask
    model: ModelRef | None = None
    listed: tuple[str, ...] = ()  # all that it can offer, if the user listed them
    reach = 0  # the characters to each side of a word that it reads
    is_reusable = False  # whether a table stores its replacements

    @classmethod
    @abstractmethod
    def recognises(cls, settings: BuildSettings) -> bool: ...

    def __init__(self, settings: BuildSettings) -> None:
        self.keep_original, self.seed, self.rule = settings.keep_original, settings.seed, settings.rule

    @abstractmethod
    def load(self, placement: Placement) -> Proposer: ...

    def check_language(self, n_texts: Mapping[str, int]) -> list[str]:
        """From the counts of a corpus's common words, refuses a language that it lacks. Returns warnings."""
        return []

    def recorded(self) -> dict[str, Any]:
        """Its settings, as it has settled them."""
        return {
            "mlm": self.model and self.model.name,
            "replace_with": list(self.listed) or None,
            "top_k": self.top_k or "all",
        }


class StoredFirst(Proposer):
    """Asks another proposer only for the masks that bring no replacements of their own."""

    def __init__(self, other: Proposer) -> None:
        self._other = other

    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        missing = [mask for mask in masks if mask.stored is None]
        fresh = iter(self._other.offers(missing) if missing else ())
        return [Offer(mask.stored, mask.stored) if mask.stored else next(fresh) for mask in masks]

    def expectations(
        self, masks: Sequence[Mask], expectation: Expectation
    ) -> list[tuple[tuple[float, float], Replacements]] | None:
        return self._other.expectations(masks, expectation)
