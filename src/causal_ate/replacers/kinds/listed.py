"""Replacements from the user's word list, in place of a masked LM's."""

from collections.abc import Sequence

import numpy as np

from causal_ate.corpus.word_lists import describe_list_source, read_words
from causal_ate.errors import UsageError
from causal_ate.networks.references import Placement
from causal_ate.replacers.protocol import Offer, Proposer, Replacer
from causal_ate.settings.builds import DEFAULT_MLM, BuildSettings
from causal_ate.text.masks import Mask, Replacements

MAX_LISTED = 1_000


class Listed(Replacer, Proposer):
    """A replacer that offers the words of `replace_with` at equal weight. It has no model to load."""

    @classmethod
    def recognises(cls, settings: BuildSettings) -> bool:
        """Return whether the user listed replacements with `replace_with`."""
        return settings.replace_with is not None

    def __init__(self, settings: BuildSettings) -> None:
        """Read the listed words, and raise a `UsageError` if they are too many or `mlm` is given too."""
        super().__init__(settings)
        assert settings.replace_with is not None
        if settings.mlm != DEFAULT_MLM:
            raise UsageError("`replace_with` takes the place of the masked LM. Leave out `mlm`.")
        spellings = read_words("replace_with", settings.replace_with, settings.encoding, self.rule)
        if len(spellings) > MAX_LISTED:
            raise UsageError(
                f"{describe_list_source('replace_with', settings.replace_with)} lists {len(spellings):,} "
                "words, and the "
                f"limit is {MAX_LISTED:,}. Give a random sample of them."
            )
        self.listed = tuple(spellings[key] for key in sorted(spellings))
        self.top_k = None if settings.top_k == "all" else settings.top_k
        self.max_offered = min(self.top_k or MAX_LISTED, len(self.listed))

    def load(self, placement: Placement) -> Proposer:
        """Return this object, which is its own proposer."""
        return self

    def vocabulary(self) -> Sequence[str]:
        """Return the listed words."""
        return self.listed

    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        """Return for each mask the listed words at equal weight, or a seeded random sample of `top_k`.

        The sample is unbiased for the whole list. The masked word itself is left out unless `keep_original`
        is set.
        """
        keys = [self.rule.key(word) for word in self.listed]
        offers = []
        for mask in masks:
            others = [word for word, key in zip(self.listed, keys, strict=True) if key != mask.word]
            # The only word of a list has nothing but itself to be compared with.
            words = others if others and not self.keep_original else list(self.listed)
            if self.top_k is not None and self.top_k < len(words):
                generator = np.random.default_rng(mask.seed(self.seed))
                drawn = generator.choice(len(words), self.top_k, replace=False)
                words = [words[index] for index in drawn]
            replacements = Replacements(words, [1 / len(words)] * len(words), windowed=False)
            offers.append(Offer(replacements, replacements))
        return offers
