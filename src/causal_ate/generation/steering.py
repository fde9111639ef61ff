"""Three ways to steer a language model with a table: a logits processor, a fixed bias and a loss."""

from typing import Any

import torch
from transformers import LogitsProcessor

from causal_ate.errors import UsageError
from causal_ate.facade import Table
from causal_ate.generation.prices import Prices, as_text, check_strength, token_pieces, word_weights
from causal_ate.generation.token_costs import MAX_WORD_TOKENS, TokenCosts
from causal_ate.text.words import WordRule


class Steering:
    """The adjustment of next-token logits, for a caller that knows how many tokens follow the prompt."""

    def __init__(self, table: Table, tokenizer: Any, strength: float) -> None:
        """Price the words of `table` for `tokenizer`. A `strength` of 0 turns steering off."""
        self._costs = None
        if check_strength(strength):
            prices = Prices(word_weights(table), strength, table.store.rule).with_deposits(tokenizer)
            self._costs = TokenCosts(prices, token_pieces(tokenizer))

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor, n_written: int) -> torch.Tensor:
        """Return the next-token logits `scores` minus each token's cost.

        `input_ids` has shape (batch, length), and `scores` has shape (batch, vocabulary). The last
        `n_written` tokens of each sequence were generated, and those before them are the prompt.
        """
        if self._costs is None:
            return scores
        texts = input_ids[:, -MAX_WORD_TOKENS:].tolist()
        costs = self._costs.next_token_costs(texts, n_written, scores.shape[-1], scores.device)
        return costs.neg_().add_(scores).to(scores.dtype)


class ATELogitsProcessor(LogitsProcessor):
    """A logits processor that subtracts strength × weight for each word that the model writes.

    The price is the same however the word is split into tokens. A strength above 0 lowers the table's
    attribute, and one below 0 raises it. One processor serves any number of calls to `generate`, one at a
    time.
    """

    # Continuous batching passes only each sequence's last token, which is not enough to see a whole word.
    supports_continuous_batching = False

    def __init__(self, table: Table, tokenizer: Any, strength: float) -> None:
        self._steering = Steering(table, tokenizer, strength)
        self._previous: torch.Tensor | None = None
        self._prompt_length = 0

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        """Return the steered next-token logits, of shape (batch, vocabulary), for the texts `input_ids`."""
        # `generate` does not say where the prompt ends, but its first call is there.
        if not self._is_next_step(input_ids):
            self._prompt_length = input_ids.shape[1]
        self._previous = input_ids.clone()
        return self._steering(input_ids, scores, input_ids.shape[1] - self._prompt_length)

    def _is_next_step(self, input_ids: torch.Tensor) -> bool:
        """Return whether `input_ids` continues the generation of the last call, and is not a new prompt."""
        previous, n_earlier = self._previous, input_ids.shape[1] - 1
        if previous is None or previous.device != input_ids.device or n_earlier < self._prompt_length:
            return False
        # After an ordinary step, only the prompts are compared, because beam search reorders its rows.
        # Assisted decoding can step back within one text, and then all the earlier tokens must match.
        n_shared = self._prompt_length if n_earlier == previous.shape[1] else n_earlier
        return torch.equal(previous[:, :n_shared], input_ids[:, :n_shared])


# The range of `logit_bias` in the OpenAI protocol.
_MAX_BIAS = 100.0


def token_bias(table: Table, tokenizer: Any, strength: float, limit: int | None = None) -> dict[int, float]:
    """Return a fixed bias for each token id that spells a weighted word, for a server's `logit_bias`.

    A fixed bias cannot see the text, so it covers only the words that the vocabulary has as one token.

    Args:
        table: The table whose words are steered.
        tokenizer: The tokenizer of the server's model.
        strength: How strongly to steer. Above 0 lowers the table's attribute, and below 0 raises it.
        limit: The most tokens to return, or None for all.

    Returns:
        The biases by token id, each within ±100, with the largest in absolute value first.
    """
    if limit is not None and limit < 1:
        raise UsageError(f"A limit of {limit} leaves no token. Use 1 or more, or None for all.")
    prices = Prices(word_weights(table), check_strength(strength), table.store.rule).with_deposits(tokenizer)
    biases = {}
    for token, piece in enumerate(token_pieces(tokenizer)):
        if price := prices.text_price(_word_started_by(piece, table.store.rule)):
            biases[token] = max(-_MAX_BIAS, min(_MAX_BIAS, -price))
    return dict(sorted(biases.items(), key=lambda item: -abs(item[1]))[:limit])


def count_covered(biases: dict[int, float], table: Table, tokenizer: Any) -> tuple[int, int]:
    """Return how many words have a token in `biases`, and how many words have a weight above 0."""
    pieces = token_pieces(tokenizer)
    covered = {table.store.rule.key(_word_started_by(pieces[token], table.store.rule)) for token in biases}
    return len(covered), sum(weight.value > 0 for weight in word_weights(table).values())


def _word_started_by(piece: bytes, rule: WordRule) -> str:
    """Return the word that a token's `piece` spells, if it is one word and is sure to start a word.

    Otherwise return "". A piece with no space before it could be the middle of a word, like "ass" in "crass".
    """
    text = as_text(piece)
    word = text.removeprefix(" ")
    follows_space = word != text
    is_capitalised = len(word) > 1 and word.istitle()
    # An emoji or an ideograph never joins the letter before it.
    starts_word = follows_space or is_capitalised or not rule.is_one_word("a" + word)
    return word if starts_word and rule.is_one_word(word) else ""


class ATELoss:
    """A loss that is the expected weight of the words that the next token spells, averaged over positions.

    Add a multiple of it to a language model's loss to lower the attribute, or subtract one to raise it.
    """

    def __init__(self, table: Table, tokenizer: Any) -> None:
        self._costs = TokenCosts(Prices(word_weights(table), 1.0, table.store.rule), token_pieces(tokenizer))

    def __call__(
        self, logits: torch.Tensor, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return the loss of one batch, as a scalar tensor.

        Args:
            logits: The model's logits for `input_ids`, unshifted, of shape (batch, length, vocabulary).
            input_ids: The token ids, of shape (batch, length).
            attention_mask: A mask of the same shape. Positions where it is 0 are left out.
        """
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if logits.ndim != 3 or not logits.shape[:2] == input_ids.shape == mask.shape:
            raise UsageError(
                f"Logits of shape {tuple(logits.shape)}, ids of shape {tuple(input_ids.shape)} and a mask of "
                f"shape {tuple(mask.shape)} do not fit. Give the logits of every position, unshifted."
            )
        rows = input_ids.tolist()
        prefixes = [
            rows[row][max(0, position + 1 - MAX_WORD_TOKENS) : position + 1]
            for row, position in mask.nonzero().tolist()
        ]
        probabilities = logits[mask.to(logits.device).bool()].float().softmax(-1)
        if not prefixes:
            return probabilities.sum()
        # Refunds are dropped, since they would teach the model to garble the training text's words.
        costs = self._costs.next_token_costs(prefixes, 0, logits.shape[-1], logits.device).clamp_(min=0)
        return (probabilities * costs).sum() / len(prefixes)
