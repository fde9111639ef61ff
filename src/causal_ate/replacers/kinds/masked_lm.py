"""Replacements from a masked language model."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.replacers.protocol import Expectation, Offer, Proposer, Replacer
from causal_ate.settings.builds import DEFAULT_TOP_K, BuildSettings
from causal_ate.text import languages
from causal_ate.text.masks import Mask, Replacements
from causal_ate.text.words import WordRule

if TYPE_CHECKING:
    from causal_ate.networks.masked_lm import MaskedLM
    from causal_ate.networks.tokens import Tokens

# Of a whole distribution, a classifier that reads whole texts scores this many likeliest words and draws.
_EXACT_WORDS, _TAIL_DRAWS = 4, 4
# And the table keeps this many.
_SHOWN = 5
# Fewer common words than this say too little of a corpus's language to refuse it.
_TELLING_WORDS = 10
_MULTILINGUAL = "Use a model for the texts' language, such as `mlm='FacebookAI/xlm-roberta-base'`."


class FromMaskedLM(Replacer):
    is_fallback = True
    model: ModelRef

    @classmethod
    def recognises(cls, settings: BuildSettings) -> bool:
        return True

    def __init__(self, settings: BuildSettings) -> None:
        super().__init__(settings)
        self.top_k = None if settings.top_k == "all" else settings.top_k or DEFAULT_TOP_K
        self.most_offered = self.top_k or _EXACT_WORDS + _TAIL_DRAWS
        self.is_reusable = self.top_k is not None
        if settings.reuse and not self.is_reusable:
            raise UsageError(
                "`top_k='all'` needs whole distributions, which no table stores. Leave out `reuse`."
            )
        from causal_ate.networks import loading

        self.model = loading.resolve(settings.mlm, "mlm", settings.trust_remote_code)
        tokens = _tokens(self.model)
        self.reach = tokens.reach
        self._vocabulary = languages.vocabulary_of(partial(_spell, tokens))
        if self._vocabulary.is_english_only and self.rule.language not in (None, "en"):
            raise UsageError(
                f"`mlm` {self.model.name} knows only English, but the texts' language is "
                f"{self.rule.language}. {_MULTILINGUAL}"
            )

    def check_language(self, n_texts: Mapping[str, int]) -> list[str]:
        if self.rule.language:
            return []
        # Numbers and emoji are of no language.
        n_texts = {word: n for word, n in n_texts.items() if word[0].isalpha()}
        unknown = languages.in_unknown_scripts(n_texts, self._vocabulary)
        is_foreign = (share := languages.share(n_texts, unknown)) > 1 / 2
        if not is_foreign and self._vocabulary.is_english_only:
            # The vocabulary is loaded only for a corpus in doubt.
            foreign = languages.not_english(n_texts, lambda words: _spell(_tokens(self.model), words))
            unknown, is_foreign = foreign or unknown, bool(foreign)
        if not is_foreign and share <= 1 / 4:
            return []
        commonest = ", ".join(sorted(unknown, key=lambda word: -n_texts[word])[:5])
        stated = "`language='en'`" if self._vocabulary.is_english_only else "the texts' `language`"
        message = (
            f"`mlm` {self.model.name} does not know the language of words such as {commonest}, so its "
            f"replacements would not fit them. {_MULTILINGUAL} To keep this model, give {stated}."
        )
        if is_foreign and len(n_texts) >= _TELLING_WORDS:
            raise UsageError(message)
        return [message]

    def load(self, placement: Placement) -> Proposer:
        return _Proposer(self, placement)


class _Proposer(Proposer):
    def __init__(self, replacer: FromMaskedLM, placement: Placement) -> None:
        self._replacer, self._placement = replacer, placement

    @cached_property
    def _network(self) -> "MaskedLM":
        """Loaded when first needed, so that stored replacements need none."""
        return _loaded(self._replacer.model, self._placement, self._replacer.rule)

    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        from causal_ate.networks.masked_lm import draw_words, top_words

        top_k, seed = self._replacer.top_k, self._replacer.seed
        if top_k is not None:
            (shares, words), windowed = self._select(masks, lambda rows, _: top_words(rows, top_k))
            return [Offer(each, each) for each in self._network.spell(shares, words, windowed)]

        def draw(rows: Any, batch: list[Mask]) -> Any:
            drawn = draw_words(rows, [mask.seed(seed) for mask in batch], _EXACT_WORDS, _TAIL_DRAWS)
            return *drawn, *top_words(rows, _SHOWN)

        (weights, drawn, shares, words), windowed = self._select(masks, draw)
        spell = self._network.spell
        return list(map(Offer, spell(weights, drawn, windowed), spell(shares, words, windowed)))

    def expectations(
        self, masks: Sequence[Mask], expectation: Expectation
    ) -> list[tuple[tuple[float, float], Replacements]] | None:
        if self._replacer.top_k is not None:
            return None
        from causal_ate.networks.masked_lm import top_words

        vocabulary = self._network.candidates.words
        (first, second, shares, words), windowed = self._select(
            masks, lambda rows, batch: (*expectation(rows, vocabulary, batch), *top_words(rows, _SHOWN))
        )
        values = zip(first.tolist(), second.tolist(), strict=True)
        return list(zip(values, self._network.spell(shares, words, windowed), strict=True))

    def chances(self, masks: Sequence[Mask], keys: Sequence[str]) -> Floats:
        places = np.array([self._network.candidates.index.get(key, -1) for key in keys])
        (found,), _ = self._select(masks, lambda rows, _: (rows[:, places],))
        chances: Floats = found.double().numpy() * (places >= 0)
        return chances

    def vocabulary(self) -> Sequence[str]:
        return self._network.candidates.words

    def _select(self, masks: Sequence[Mask], select: Any) -> Any:
        before = self._network.forward_passes
        selected = self._network.select(masks, select, self._replacer.keep_original)
        self.forward_passes += self._network.forward_passes - before
        return selected


def _tokens(model: ModelRef) -> "Tokens":
    from causal_ate.networks import loading
    from causal_ate.networks.tokens import Tokens

    return Tokens(loading.load(model, "mlm"))


def _spell(tokens: "Tokens", words: list[str]) -> list[int | None]:
    """After another word, since a byte-level vocabulary spells a text's first word otherwise."""
    (first, *encoded), unknown = (
        tokens.encode(["a", *(f"a {word}" for word in words)]),
        tokens.tokenizer.unk_token_id,
    )
    return [None if unknown in ids[len(first) :] else len(ids) - len(first) for ids in encoded]


@lru_cache(maxsize=1)
def _loaded(model: ModelRef, placement: Placement, rule: WordRule) -> "MaskedLM":
    from causal_ate.networks import devices, loading
    from causal_ate.networks.masked_lm import MaskedLM

    return MaskedLM(loading.load(model, "mlm"), *devices.place(placement), rule=rule)
