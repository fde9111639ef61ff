"""Replacements from the user's word list, in place of a masked LM's."""

from collections.abc import Sequence

import numpy as np

from causal_ate.corpus.word_lists import named, read_words
from causal_ate.errors import UsageError
from causal_ate.networks.references import Placement
from causal_ate.replacers.protocol import Offer, Proposer, Replacer
from causal_ate.settings.builds import DEFAULT_MLM, BuildSettings
from causal_ate.text.masks import Mask, Replacements

MAX_LISTED = 1_000


class Listed(Replacer, Proposer):
    @classmethod
    def recognises(cls, settings: BuildSettings) -> bool:
        return settings.replace_with is not None

    def __init__(self, settings: BuildSettings) -> None:
        super().__init__(settings)
        assert settings.replace_with is not None
        if settings.mlm != DEFAULT_MLM:
            raise UsageError("`replace_with` takes the place of the masked LM. Leave out `mlm`.")
        spellings = read_words("replace_with", settings.replace_with, settings.encoding, self.rule)
        if len(spellings) > MAX_LISTED:
            raise UsageError(
                f"{named('replace_with', settings.replace_with)} lists {len(spellings):,} words, and the "
                f"limit is {MAX_LISTED:,}. Give a random sample of them."
            )
        self.listed = tuple(spellings[key] for key in sorted(spellings))
        self.top_k = None if settings.top_k == "all" else settings.top_k
        self.most_offered = min(self.top_k or MAX_LISTED, len(self.listed))

    def load(self, placement: Placement) -> Proposer:
        return self

    def vocabulary(self) -> Sequence[str]:
        return self.listed

    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        """Every listed word at equal weight, or `top_k` seeded draws, which are unbiased for that."""
        keys = [self.rule.key(word) for word in self.listed]
        offers = []
        for mask in masks:
            others = [word for word, key in zip(self.listed, keys, strict=True) if key != mask.word]
            # The only word of a list has nothing but itself to be compared with.
            words = others if others and not self.keep_original else list(self.listed)
            if self.top_k is not None and self.top_k < len(words):
                drawn = np.random.default_rng(mask.seed(self.seed)).choice(len(words), self.top_k, False)
                words = [words[index] for index in drawn]
            replacements = Replacements(words, [1 / len(words)] * len(words), windowed=False)
            offers.append(Offer(replacements, replacements))
        return offers
