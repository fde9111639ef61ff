"""A Hugging Face sequence classifier that scores texts, and estimates each word's effect cheaply.

That estimate, the proxy effect, comes from the relevance that one backward pass gives to every token.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from causal_ate.estimator.arrays import Floats
from causal_ate.networks.batching import Outputs
from causal_ate.networks.calls import activate
from causal_ate.networks.devices import upload
from causal_ate.networks.encoder import LabelHead, PackedEncoder
from causal_ate.networks.layers import Tape
from causal_ate.networks.network import Network, plain_logits
from causal_ate.networks.passages import Variants
from causal_ate.networks.tokens import Ids, InputTokens, Pretrained
from causal_ate.text.masks import Mask


class SequenceClassifier(Network):
    """A transformers classifier of single texts, run in batches.

    Attributes:
        backward_passes: The number of backward passes so far, which is one for each sequence and target.
    """

    def __init__(
        self,
        pretrained: Pretrained,
        targets: Sequence[str],
        activation: str,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        allow_fast_path: bool = True,
    ) -> None:
        """Prepare the model on `device` in `dtype`, to score the labels `targets` by `activation`."""
        super().__init__(pretrained, device, dtype, allow_fast_path)
        self.tokens = InputTokens(pretrained)
        columns = {label: column for column, label in self.model.config.id2label.items()}
        self._columns = [columns[target] for target in targets]
        self._activation = activation
        self.backward_passes = 0
        if self.encoder:
            self._head = LabelHead(self.model, self.encoder.placement)

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Score each mask's text, and the variants in which each of its `words` replaces the masked word.

        A text whose mask already has a `score` is not run again.

        Returns:
            The scores [rows, targets], where each mask has a row for its text and then one for each variant.
            Also, for each mask, whether its text was truncated.
        """
        are_cut = []
        known_scores: dict[int, tuple[float, ...]] = {}

        def sequences() -> Iterator[Ids]:
            """Yield the token ids of each row that must be run, and note the scores of the other rows."""
            reader, row = Variants(self.tokens), 0
            for mask, replacements in zip(masks, words, strict=True):
                variants, is_cut = reader.tokenise(mask, replacements)
                are_cut.append(is_cut)
                for ids in variants:
                    # A variant with the text's own tokens takes its score too, so its effect is exactly 0.
                    if mask.score is not None and ids == variants[0]:
                        known_scores[row] = mask.score
                    else:
                        yield ids
                    row += 1

        computed = self._score(sequences())
        scores = np.empty((len(computed) + len(known_scores), len(self._columns)))
        scores[np.delete(np.arange(len(scores)), list(known_scores))] = computed
        scores[list(known_scores)] = np.reshape(
            list(known_scores.values()), (len(known_scores), len(self._columns))
        )
        return scores, are_cut

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the scores [texts, targets]."""
        return self._score(self.tokens.read(texts))

    def proxy(self, masks: Sequence[Mask]) -> list[tuple[Floats, Floats] | None]:
        """Return, for each mask, its text's scores [targets] and its word's proxy effects [targets].

        One forward pass, and one backward pass for each target, serve all the masks of a text. A mask gets
        None on the plain path, if the tokenizer gives no offsets, or if its text is very long.
        """
        tokens = self.tokens
        if self.encoder is None or not tokens.has_spans:
            return [None] * len(masks)
        spans_by_text: dict[str, list[tuple[int, int]]] = {}
        for mask in masks:
            if len(mask.passage) <= tokens.reach:
                spans_by_text.setdefault(mask.passage, []).append((mask.start, mask.end))
        row_of_sequence: dict[Ids, int] = {}
        row_of_text = {
            text: row_of_sequence.setdefault(tokens.frame(ids), len(row_of_sequence))
            for text, ids in zip(spans_by_text, tokens.read(list(spans_by_text)), strict=True)
        }
        results: dict[tuple[str, int, int], tuple[Floats, Floats]] = {}
        if row_of_text:
            scores, z, relevance = self._relevance(self.encoder, list(row_of_sequence))
        for text, row in row_of_text.items():
            # The special tokens around the text belong to no word.
            text_relevance = relevance[row][len(tokens.prefix) : len(relevance[row]) - len(tokens.suffix)]
            proxies = span_proxies(
                spans_by_text[text], tokens.spans(text), text_relevance, z[row], self._activation
            )
            results |= {
                (text, *span): (scores[row], proxy)
                for span, proxy in zip(spans_by_text[text], proxies, strict=True)
            }
        return [results.get((mask.passage, mask.start, mask.end)) for mask in masks]

    def _relevance(self, encoder: PackedEncoder, sequences: list[Ids]) -> tuple[Floats, Floats, list[Floats]]:
        """Run a forward pass, and a backward pass for each target, on `sequences` with their special tokens.

        Returns:
            The scores [sequences, targets], their log-odds [sequences, targets], and for each sequence the
            relevance of its tokens [tokens, targets].
        """
        relevance_on_device: dict[int, Tensor] = {}

        def forward(batch: list[int]) -> Outputs:
            """Return the batch's indices, logits and log-odds, and keep its relevance on the device."""
            inputs = [sequences[index] for index in batch]
            tape: Tape = []
            logits = self._head(encoder.rows(inputs, [0] * len(inputs), tape), tape).float()
            odds = [log_odds(logits, column, self._activation) for column in self._columns]
            relevance = torch.stack([token_relevance(tape, gradient) for _, gradient in odds], 1)
            lengths = list(map(len, inputs))
            relevance_on_device.update(zip(batch, relevance[: sum(lengths)].split(lengths), strict=True))
            return upload(batch, self.device), logits, torch.stack([z for z, _ in odds], 1)

        lengths = list(map(len, sequences))
        logits, z = self.batcher.run(forward, lengths)
        self.forward_passes += len(sequences)
        self.backward_passes += len(sequences) * len(self._columns)
        relevance = (
            torch.cat([relevance_on_device[index] for index in range(len(sequences))]).cpu().double().numpy()
        )
        return self._activate(logits), z.double().numpy(), np.split(relevance, np.cumsum(lengths)[:-1])

    def _score(self, sequences: Iterable[Ids]) -> Floats:
        """Return the scores [sequences, targets] of token ids without special tokens. Equal ones run once."""
        row_of_sequence: dict[Ids, int] = {}
        distinct: list[Ids] = []
        rows = []

        def lengths() -> Iterator[int]:
            """Add the special tokens to each sequence that is new, and yield its length."""
            for ids in sequences:
                rows.append(row_of_sequence.setdefault(ids, len(row_of_sequence)))
                if len(row_of_sequence) > len(distinct):
                    distinct.append(self.tokens.frame(ids))
                    yield len(distinct[-1])

        def forward(batch: list[int]) -> Outputs:
            """Return the indices in `batch`, and the logits [batch, labels] of those sequences."""
            inputs = [distinct[index] for index in batch]
            if self.encoder is None:
                logits = plain_logits(self.model, inputs)
            else:
                logits = self._head(self.encoder.rows(inputs, [0] * len(inputs)))
            return upload(batch, self.device), logits.float()

        outputs = self.batcher.run(forward, lengths())
        self.forward_passes += len(distinct)
        return self._activate(outputs[0])[rows] if rows else np.empty((0, len(self._columns)))

    def _activate(self, logits: Tensor) -> Floats:
        """Turn `logits` [sequences, labels] into the targets' scores [sequences, targets]."""
        return np.asarray(activate(logits, self._activation)[:, self._columns])


# The start and the end of each span, in characters.
Spans = Sequence[tuple[int, int]]

# About this share of a word's relevance is lost when it is replaced. Its neighbours take over the rest.
REPLACED_SHARE = 0.35


def log_odds(logits: Tensor, column: int, activation: str) -> tuple[Tensor, Tensor]:
    """Return the log-odds z [sequences] of the label in `column`, and z's gradient [sequences, labels].

    The label's score is σ(z), and the gradient is with respect to `logits` [sequences, labels]. Under a
    softmax, z is against all the other labels. Otherwise it is the label's logit.
    """
    gradient = torch.zeros_like(logits)
    z = logits[:, column]
    if activation == "softmax":
        others = logits.clone()
        others[:, column] = -torch.inf
        z, gradient = z - others.logsumexp(1), -others.softmax(1)
    gradient[:, column] = 1
    return z, gradient


def token_relevance(tape: Tape, gradient: Tensor) -> Tensor:
    """Run `tape` backwards from `gradient` at the logits, and return each token's relevance [rows]."""
    for step in reversed(tape):
        gradient = step(gradient)
    return gradient


def span_proxies(
    word_spans: Spans, token_spans: Spans, relevance: Floats, z: Floats, activation: str
) -> Floats:
    """Return the proxy effect of replacing each of some words of one text, as [words, targets].

    It is σ(z) − σ(z − r), where r is `REPLACED_SHARE` of the relevance of the tokens that overlap the word.
    With the activation "none", it is r itself.

    Args:
        word_spans: Where the words lie in the text.
        token_spans: Where its tokens lie, in order.
        relevance: The tokens' relevance [tokens, targets].
        z: The text's log-odds [targets].
        activation: The activation that turns the classifier's logits into scores.
    """
    word_starts, word_ends = np.array(word_spans, np.int64).reshape(-1, 2).T
    token_starts, token_ends = np.array(token_spans, np.int64).reshape(-1, 2).T
    first_tokens = token_ends.searchsorted(word_starts, "right")
    past_last_tokens = token_starts.searchsorted(word_ends)
    cumulative = np.concatenate([np.zeros((1, len(z))), relevance.cumsum(0)])
    removed: Floats = REPLACED_SHARE * (cumulative[past_last_tokens] - cumulative[first_tokens])
    if activation == "none":
        return removed
    # σ(z) is (1 + tanh(z / 2)) / 2, and in this form it cannot overflow.
    proxies: Floats = (np.tanh(z / 2) - np.tanh((z - removed) / 2)) / 2
    return proxies
