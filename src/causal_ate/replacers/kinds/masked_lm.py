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

# With `top_k="all"`, a classifier that reads whole texts cannot score a whole vocabulary. It scores this many
# of the likeliest words exactly,
_EXACT_WORDS = 4
# and this many random draws stand for all the other words.
_TAIL_DRAWS = 4
# The table then stores this many of the likeliest words.
_STORED_WORDS = 5
# A corpus with more than this share of its words in scripts that the model lacks is in a foreign language.
_FOREIGN_SCRIPT_SHARE = 1 / 2
# A smaller share is still worth a warning if it is above this.
_WARNING_SCRIPT_SHARE = 1 / 4
# Fewer common words than this say too little of a corpus's language to refuse it.
_MIN_WORDS_TO_REFUSE = 10
_MULTILINGUAL_ADVICE = "Use a model for the texts' language, such as `mlm='FacebookAI/xlm-roberta-base'`."


class FromMaskedLM(Replacer):
    """The default replacer, which offers the words that a masked LM predicts in the masked word's place."""

    is_fallback = True
    model: ModelRef

    @classmethod
    def recognises(cls, settings: BuildSettings) -> bool:
        """Return True, since a masked LM is used whenever no other kind of replacer is asked for."""
        return True

    def __init__(self, settings: BuildSettings) -> None:
        """Resolve the model that `mlm` names, and find the languages that its vocabulary covers.

        Raises a `UsageError` if it knows only English and the settings name another language, or if `reuse`
        is combined with `top_k="all"`.
        """
        super().__init__(settings)
        self.top_k = None if settings.top_k == "all" else settings.top_k or DEFAULT_TOP_K
        self.max_offered = self.top_k or _EXACT_WORDS + _TAIL_DRAWS
        self.is_reusable = self.top_k is not None
        if settings.reuse and not self.is_reusable:
            raise UsageError(
                "`top_k='all'` needs whole distributions, which no table stores. Leave out `reuse`."
            )
        from causal_ate.networks import loading

        self.model = loading.resolve(settings.mlm, "mlm", settings.trust_remote_code)
        tokens = _load_tokens(self.model)
        self.reach = tokens.reach
        self._coverage = languages.vocabulary_coverage(partial(_count_tokens, tokens))
        if self._coverage.is_english_only and self.rule.language not in (None, "en"):
            raise UsageError(
                f"`mlm` {self.model.name} knows only English, but the texts' language is "
                f"{self.rule.language}. {_MULTILINGUAL_ADVICE}"
            )

    def check_language(self, n_texts: Mapping[str, int]) -> list[str]:
        """Check that the masked LM knows the corpus's language, and return a warning if that is in doubt.

        `n_texts` is the number of texts that hold each of the corpus's common words. Raises a `UsageError` if
        enough of them show a language that the model lacks. Nothing is checked if the language was given.
        """
        if self.rule.language:
            return []
        # Numbers and emoji are of no language.
        n_texts = {word: n for word, n in n_texts.items() if word[0].isalpha()}
        unknown = languages.words_in_unknown_scripts(n_texts, self._coverage)
        share = languages.share(n_texts, unknown)
        is_foreign = share > _FOREIGN_SCRIPT_SHARE
        if not is_foreign and self._coverage.is_english_only:
            # The vocabulary is loaded only for a corpus in doubt.
            foreign = languages.foreign_words(
                n_texts, lambda words: _count_tokens(_load_tokens(self.model), words)
            )
            unknown, is_foreign = foreign or unknown, bool(foreign)
        if not is_foreign and share <= _WARNING_SCRIPT_SHARE:
            return []
        commonest = ", ".join(sorted(unknown, key=lambda word: -n_texts[word])[:5])
        language_setting = "`language='en'`" if self._coverage.is_english_only else "the texts' `language`"
        message = (
            f"`mlm` {self.model.name} does not know the language of words such as {commonest}, so its "
            f"replacements would not fit them. {_MULTILINGUAL_ADVICE} To keep this model, give "
            f"{language_setting}."
        )
        if is_foreign and len(n_texts) >= _MIN_WORDS_TO_REFUSE:
            raise UsageError(message)
        return [message]

    def load(self, placement: Placement) -> Proposer:
        """Return a proposer that loads the masked LM onto the device of `placement` when it is first used."""
        return _Proposer(self, placement)


class _Proposer(Proposer):
    """The masked LM on a worker."""

    def __init__(self, replacer: FromMaskedLM, placement: Placement) -> None:
        self._replacer, self._placement = replacer, placement

    @cached_property
    def _network(self) -> "MaskedLM":
        """The masked LM, loaded on first use so that a build from stored replacements needs none."""
        return _load_network(self._replacer.model, self._placement, self._replacer.rule)

    def offers(self, masks: Sequence[Mask]) -> list[Offer]:
        """Return the masked LM's `top_k` likeliest words for each mask.

        With no `top_k`, a few of the likeliest words and a few random draws stand for the whole distribution.
        """
        from causal_ate.networks.masked_lm import draw_words, top_words

        top_k, seed = self._replacer.top_k, self._replacer.seed
        if top_k is not None:
            (shares, words), windowed = self._select(masks, lambda rows, _: top_words(rows, top_k))
            return [
                Offer(replacements, replacements)
                for replacements in self._network.to_replacements(shares, words, windowed)
            ]

        def draw(rows: Any, batch: list[Mask]) -> Any:
            """Return the weights and words that stand for each distribution, and then its likeliest words."""
            drawn = draw_words(rows, [mask.seed(seed) for mask in batch], _EXACT_WORDS, _TAIL_DRAWS)
            return *drawn, *top_words(rows, _STORED_WORDS)

        (weights, drawn, shares, words), windowed = self._select(masks, draw)
        spell = self._network.to_replacements
        return list(map(Offer, spell(weights, drawn, windowed), spell(shares, words, windowed)))

    def expectations(
        self, masks: Sequence[Mask], expectation: Expectation
    ) -> list[tuple[tuple[float, float], Replacements]] | None:
        """Return each mask's exact effects over the masked LM's whole vocabulary, and its likeliest words.

        `expectation` computes the effects on the score and on the flag. The result is None if `top_k` is set.
        """
        if self._replacer.top_k is not None:
            return None
        from causal_ate.networks.masked_lm import top_words

        vocabulary = self._network.candidates.words
        (effects, flips, shares, words), windowed = self._select(
            masks,
            lambda rows, batch: (*expectation(rows, vocabulary, batch), *top_words(rows, _STORED_WORDS)),
        )
        values = zip(effects.tolist(), flips.tolist(), strict=True)
        return list(zip(values, self._network.to_replacements(shares, words, windowed), strict=True))

    def word_probabilities(self, masks: Sequence[Mask], keys: Sequence[str]) -> Floats:
        """Return the masked LM's probability of each of the words `keys` at each mask, as [mask, word]."""
        # A word that the vocabulary lacks gets the index -1, and whatever that selects is then set to 0.
        indices = np.array([self._network.candidates.index.get(key, -1) for key in keys])
        (selected,), _ = self._select(masks, lambda rows, _: (rows[:, indices],))
        chances: Floats = np.where(indices >= 0, selected.double().numpy(), 0.0)
        return chances

    def vocabulary(self) -> Sequence[str]:
        """Return the whole words of the masked LM's vocabulary."""
        return self._network.candidates.words

    def _select(self, masks: Sequence[Mask], select: Any) -> Any:
        """Run the masked LM on the masks, count its passes, and reduce its probabilities with `select`.

        `select` takes a batch's probabilities [mask, word] and its masks. Returns what it gave for all the
        masks, and whether the model saw only part of each mask's text.
        """
        before = self._network.forward_passes
        selected = self._network.select(masks, select, self._replacer.keep_original)
        self.forward_passes += self._network.forward_passes - before
        return selected


def _load_tokens(model: ModelRef) -> "Tokens":
    """Load a masked LM, and return the wrapper of its tokenizer."""
    from causal_ate.networks import loading
    from causal_ate.networks.tokens import Tokens

    return Tokens(loading.load(model, "mlm"))


def _count_tokens(tokens: "Tokens", words: list[str]) -> list[int | None]:
    """Return the number of tokens that spell each word, or None where one of them is the unknown token.

    Each word is encoded after another, since a byte-level vocabulary spells a text's first word differently.
    """
    first, *encoded = tokens.encode(["a", *(f"a {word}" for word in words)])
    unknown = tokens.tokenizer.unk_token_id
    return [None if unknown in ids[len(first) :] else len(ids) - len(first) for ids in encoded]


@lru_cache(maxsize=1)
def _load_network(model: ModelRef, placement: Placement, rule: WordRule) -> "MaskedLM":
    """Return the masked LM on the device and in the precision of `placement`. The last one is cached."""
    from causal_ate.networks import devices, loading
    from causal_ate.networks.masked_lm import MaskedLM

    return MaskedLM(loading.load(model, "mlm"), *devices.device_and_dtype(placement), rule=rule)
