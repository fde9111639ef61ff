"""Counterfactual generation: what a language model would have written under an intervention.

It takes Pearl's three steps. Abduction draws sampling noise that is consistent with the observed text. Action
changes the prompt, a word or the steering. Prediction generates again with the same noise.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from causal_ate.errors import UsageError
from causal_ate.facade import Table
from causal_ate.generation.steering import Steering
from causal_ate.generation.writer import (
    ABDUCTION_STREAM,
    Floats,
    PromptCodec,
    Writer,
    abduce_noise,
    check_unicode,
    draw_noise,
)
from causal_ate.networks.tokens import Ids
from causal_ate.scoring import check_norm
from causal_ate.text.words import FIRST_RULE, NEWEST_RULE, Word

# The word to replace is found without a table, so it may be a word by either rule. The oldest is tried first.
_WORD_RULES = (FIRST_RULE, NEWEST_RULE)


class IntervenedPrefix(NamedTuple):
    """The text from which generation restarts after an intervention."""

    prompt: str
    fixed: Ids = ()  # the start of the continuation, which is set and not generated
    n_replaced: int = 0  # the number of observed tokens that `fixed` stands for


def replace_word(prompts: PromptCodec, prompt: str, observed: Ids, old: str, new: str) -> IntervenedPrefix:
    """Replace the first word `old` with `new`, and return the prefix from which to generate again.

    The word is looked for in `prompt`, and failing that in the `observed` continuation. In the second case
    the continuation is fixed up to the end of the token that finishes the word. A UsageError is raised if
    `old` is not one word, or is in neither.
    """
    if not any(rule.is_one_word(old) for rule in _WORD_RULES):
        raise UsageError(f"{old!r} is not one word. Replace one word, or give a new prompt.")
    check_unicode(new)
    if word := _find_word(old, prompt):
        return IntervenedPrefix(prompt[: word.start] + new + prompt[word.end :])
    context = prompts.encode(prompt)
    text = prompts.decode(context, observed)
    if not (word := _find_word(old, text)):
        raise UsageError(
            f"{old!r} is not a word of the prompt or of the observed text {text!r}. Choose one that is."
        )
    n_replaced = _count_tokens_through(prompts, context, observed, word.end)
    if text[word.start : word.end] == new:
        # Nothing changes. Keep the observed tokens, since encoding the text again could split it differently.
        return IntervenedPrefix(prompt, observed[:n_replaced], n_replaced)
    fixed_text = prompts.decode(context, observed[:n_replaced])
    fixed = prompts.encode_continuation(fixed_text[: word.start] + new + fixed_text[word.end :])
    return IntervenedPrefix(prompt, fixed, n_replaced)


def _find_word(word: str, text: str) -> Word | None:
    """Return the first occurrence of `word` in `text`, ignoring case, or None if there is none."""
    for rule in _WORD_RULES:
        for candidate in rule.find(text):
            if candidate.key == rule.key(word):
                return candidate
    return None


def _count_tokens_through(prompts: PromptCodec, context: Ids, observed: Ids, end: int) -> int:
    """Return the fewest `observed` tokens that spell the continuation's first `end` characters."""
    wanted = prompts.decode(context, observed)[:end]
    return next(n for n in count() if prompts.decode(context, observed[:n]).startswith(wanted))


@dataclass(frozen=True)
class Counterfactual:
    """An observed continuation, and one counterfactual continuation for each draw of the noise.

    Attributes:
        prompt: The original prompt.
        observed: The text that followed it.
        observed_score: The table's score of `observed`.
        new_prompt: The prompt after the intervention, which `texts` continue.
        texts: The counterfactual continuations, one for each draw.
        scores: The table's score of each of `texts`.
    """

    prompt: str
    observed: str
    observed_score: float
    new_prompt: str
    texts: tuple[str, ...]
    scores: tuple[float, ...]

    @property
    def effect(self) -> float:
        """The mean score of the counterfactual texts minus the score of the observed text."""
        return statistics.fmean(score - self.observed_score for score in self.scores)

    @property
    def effect_se(self) -> float | None:
        """The standard error of `effect` over the draws, or None for one draw."""
        return statistics.stdev(self.scores) / math.sqrt(len(self.scores)) if len(self.scores) > 1 else None


def counterfactual(
    model: Any,
    tokenizer: Any,
    table: Table,
    prompt: str,
    observed: str | Sequence[int],
    *,
    new_prompt: str | None = None,
    replace: tuple[str, str] | None = None,
    strength: float = 0.0,
    draws: int = 10,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_p: float = 1.0,
    p: float = math.inf,
    seed: int = 0,
) -> Counterfactual:
    """Generate a continuation again under an intervention, with noise that would have given `observed`.

    Args:
        model: A causal language model from transformers, in evaluation mode.
        tokenizer: The model's tokenizer.
        table: The table that scores the texts, and that steers the model if `strength` is not 0.
        prompt: The prompt that the unsteered model continued.
        observed: The continuation, as text or token ids, without the prompt.
        new_prompt: A prompt to use in place of `prompt`.
        replace: A word, and the text to put in place of its first occurrence in the prompt or else in
            `observed`. It cannot be combined with `new_prompt`.
        strength: How strongly to steer. Above 0 lowers the table's attribute, and below 0 raises it.
        draws: The number of draws of the noise, each of which gives one counterfactual text.
        max_new_tokens: The limit under which `observed` was generated, by default its own length. A shorter
            text is taken to have ended by itself.
        temperature: The temperature at which `observed` was sampled.
        top_p: The top-p with which `observed` was sampled.
        p: The norm that combines the effects of a text's words into its score.
        seed: The seed of the noise.

    Returns:
        The observed and the counterfactual texts, with their scores.
    """
    _check_request(new_prompt, replace, draws, seed)
    check_norm(p)
    writer = Writer(model, tokenizer, temperature, top_p)
    prompts = writer.prompts
    context = prompts.encode(prompt)
    if isinstance(observed, str):
        observed_ids = prompts.encode_continuation(observed)
    else:
        observed_ids = tuple(map(int, observed))
    tokens, steps = _tokens_and_limit(prompts.check_known(observed_ids), max_new_tokens, prompts.end_tokens)
    text = observed if isinstance(observed, str) else prompts.decode(context, tokens)
    prompts.check_room(context, steps)
    posterior = _NoisePosterior(writer, context, tokens, seed)

    prefix = IntervenedPrefix(prompt if new_prompt is None else new_prompt)
    if replace is not None:
        prefix = replace_word(prompts, prompt, tokens, *replace)
    new_context = prompts.encode(prefix.prompt)

    # The words after a replacement keep their own noise, however many tokens it has.
    written = writer.write(
        new_context + prefix.fixed,
        steps - prefix.n_replaced,
        draws,
        Steering(table, tokenizer, strength),
        lambda draw, step: posterior.noise(draw, prefix.n_replaced + step),
        posterior.logits_after,
    )
    continuations = [prefix.fixed + ids for ids in written]
    # An unchanged continuation keeps the observed text: decoding may alter it, as an uncased tokenizer does.
    texts = tuple(text if ids == tokens else prompts.decode(new_context, ids) for ids in continuations)
    scores = tuple(table.score_many(texts, p))
    return Counterfactual(prompt, text, table.score(text, p), prefix.prompt, texts, scores)


class _NoisePosterior:
    """The distribution of the sampling noise at each step, given that the model wrote the observed text."""

    def __init__(self, writer: Writer, prompt: Ids, tokens: Ids, seed: int) -> None:
        """Compute the logits along the observed `tokens`, and refuse a text that could not be sampled."""
        self._vocabulary_size, self._prompt, self._tokens, self._seed = (
            writer.vocabulary_size,
            prompt,
            tokens,
            seed,
        )
        self._logits = writer.logits(prompt + tokens[:-1], len(tokens))
        self._log_probs = lru_cache(maxsize=1)(lambda step: writer.log_probs(self._logits[step]))
        for step, token in enumerate(tokens):
            if not math.isfinite(self._log_probs(step)[token]):
                raise UsageError(
                    f"The model could not have written {writer.prompts.decode(prompt, tokens[: step + 1])!r} "
                    f"with this sampler: its token {step + 1} has a probability of 0. Use a top-p of 1."
                )

    def noise(self, draw: int, step: int) -> Floats:
        """Return the Gumbel noise of every token of the vocabulary, for one `draw` at one `step`.

        It is conditioned on the token that was observed at that step. Past the observed text it is fresh.
        """
        random = np.random.default_rng([ABDUCTION_STREAM, draw, step, self._seed])
        if step >= len(self._tokens):
            return draw_noise(self._vocabulary_size, random)
        return abduce_noise(self._log_probs(step), self._tokens[step], random)

    def logits_after(self, ids: Ids) -> torch.Tensor | None:
        """Return the stored next-token logits if `ids` is the prompt and a prefix of the observed text.

        Return None for any other sequence, and for the whole observed text.
        """
        step = len(ids) - len(self._prompt)
        is_observed = 0 <= step < len(self._tokens) and ids == self._prompt + self._tokens[:step]
        return self._logits[step] if is_observed else None


def _check_request(new_prompt: str | None, replace: tuple[str, str] | None, draws: int, seed: int) -> None:
    """Raise a UsageError for both a new prompt and a replacement, for no draws, or for a negative seed."""
    if new_prompt is not None and replace is not None:
        raise UsageError("Both a new prompt and a word to replace were given. Give one of them.")
    if draws < 1:
        raise UsageError(f"{draws} draws give no text. Use 1 or more.")
    if seed < 0:
        raise UsageError(f"A seed of {seed} is negative. Use 0 or more.")


def _tokens_and_limit(tokens: Ids, max_new_tokens: int | None, ends: list[int]) -> tuple[Ids, int]:
    """Return the observed `tokens` as the model would have generated them, and its limit on new tokens.

    The tokens are cut after the first of the end tokens `ends`. If there is none and the text is shorter than
    `max_new_tokens`, the model must have stopped by itself, so an end token is appended. The limit defaults
    to the number of tokens.
    """
    steps = len(tokens) if max_new_tokens is None else max_new_tokens
    if len(tokens) > steps:
        raise UsageError(
            f"The observed text has {len(tokens):,} tokens, more than the limit of {steps:,} new tokens. "
            "Raise the limit or leave it out."
        )
    if not steps:
        raise UsageError("The observed text is empty. Give what the model wrote after the prompt.")
    for index, token in enumerate(tokens):
        if token in ends:
            return tokens[: index + 1], steps
    if len(tokens) < steps and not ends:
        raise UsageError(
            f"The observed text has {len(tokens):,} tokens, and this model has no end token with which to "
            f"stop short of {steps:,}. Leave the limit out."
        )
    if len(tokens) < steps:
        return (*tokens, ends[0]), steps
    return tokens, steps
