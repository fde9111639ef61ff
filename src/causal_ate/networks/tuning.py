"""Fine-tuning a copy of a sequence classifier, in which only the embeddings of some words learn."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken
from torch import Tensor, nn
from torch.nn import functional

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.networks.batching import Batcher, Outputs
from causal_ate.networks.calls import activate
from causal_ate.networks.devices import upload
from causal_ate.networks.loading import quietly
from causal_ate.networks.network import plain_logits, ready_model
from causal_ate.networks.tokens import Ids, InputTokens, Pretrained

# docs/method.md says how these were chosen.
# The number of texts in one step.
BATCH_SIZE = 16
# Adam's peak learning rate, in standard deviations of the embedding table.
_LEARNING_RATE = 0.2
# One change is common to all the rows. Every text trains it, so it can learn this many times as fast.
_COMMON_SPEED = 2
# The learning rate rises over this share of the steps, and falls over the rest.
_WARM_UP_SHARE = 0.1
# The weight in the loss of all the other labels together, beside that of a target.
_OTHER_LABELS_WEIGHT = 0.1


class Tunable:
    """A float32 copy of a sequence classifier, in which the embeddings of some words can be fine-tuned.

    A word that the tokenizer cuts into pieces gets a token of its own, since other words share those pieces.
    """

    def __init__(
        self,
        pretrained: Pretrained,
        columns: list[int],
        activation: str,
        device: torch.device,
        words: Sequence[str],
    ) -> None:
        """Copy the model and its tokenizer, and give each of `words` its rows in the embedding table.

        Args:
            pretrained: The classifier, which is left as it is.
            columns: The index of each target among the model's labels.
            activation: What turns its logits into scores.
            device: Where the copy runs.
            words: The words whose embeddings will learn.
        """
        self._columns, self._activation = columns, activation
        self._model = copy.deepcopy(pretrained.model).to(device, torch.float32).eval().requires_grad_(False)
        self._old_tokens, tokenizer = InputTokens(pretrained), copy.deepcopy(pretrained.tokenizer)
        self._word_of_row = _prepare_rows(words, self._model, tokenizer)
        self._rows = sorted(self._word_of_row)
        self._old_tokenizer = pretrained.tokenizer
        self._tokens = InputTokens(Pretrained(self._model, tokenizer))

    def is_touched(self, texts: Sequence[str]) -> list[bool]:
        """Return, for each text, whether fine-tuning can change its scores.

        It can if the text has a token that learns, or is tokenised differently now. Any other text gets
        exactly the scores that it had.
        """
        rows = set(self._rows)
        pairs = zip(self._tokens.read(texts), self._old_tokens.read(texts), strict=True)
        return [new != old or not rows.isdisjoint(new) for new, old in pairs]

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the scores [texts, targets] of the copy, with its weights as they are now."""
        return np.asarray(activate(self._logits(self._tokens, texts), self._activation)[:, self._columns])

    def tune(
        self,
        texts: Sequence[str],
        shifts: Floats,
        weights: Floats,
        steps: int,
        seed: int,
        read_as: Mapping[str, str] | None = None,
    ) -> Iterator[int]:
        """Fine-tune the words' embeddings, and yield the number of each step as it ends, from 1.

        The aim is to move each text's log-odds of each target into a range, and to hold those of the other
        labels. What was learnt is written into the embedding table only once the generator is exhausted.

        Args:
            texts: The training examples.
            shifts: The lowest and the highest wanted change in log-odds [2, texts, targets].
            weights: The weights in the loss of a change below and above that range [2, texts, targets].
            steps: The number of steps of the optimiser.
            seed: The seed of the batches' order.
            read_as: Maps a word to another word, whose embedding it starts from. All the words that map to
                the same one learn one change together.
        """
        device, table = self._model.device, self._model.get_input_embeddings()
        old_log_odds = self._log_odds(self._logits(self._old_tokens, texts).to(device))
        # Both are [2, texts, labels]. A label that is no target has the range 0 to 0, so it is held still.
        ranges = old_log_odds.new_zeros(2, *old_log_odds.shape)
        loss_weights = ranges + _OTHER_LABELS_WEIGHT / max(old_log_odds.shape[1] - len(self._columns), 1)
        ranges[..., self._columns] = old_log_odds.new_tensor(shifts)
        loss_weights[..., self._columns] = old_log_odds.new_tensor(weights)

        rows = upload(self._rows, device)
        # For each token id, its row in the padded changes. Row 0 is all zeros, for tokens that do not learn.
        change_of_token = torch.zeros(len(table.weight), dtype=torch.long, device=device)
        change_of_token[rows] = torch.arange(1, len(rows) + 1, device=device)
        families = upload(self._share_rows(read_as or {}), device)
        # Row 0 is the change that is common to all, and each family of rows has one more.
        learnt = nn.Parameter(torch.zeros(2 + int(families.max()), table.weight.shape[1], device=device))
        scale = getattr(table, "embed_scale", 1)  # some tables multiply what they look up

        def changes() -> Tensor:
            """Return the change so far of each row that learns, as [rows, width]."""
            return _COMMON_SPEED * learnt[:1] + learnt[1:][families]

        def add_changes(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            """Add the changes to the embeddings that the table has looked up, as its forward hook."""
            return output + scale * functional.pad(changes(), (0, 0, 1, 0))[change_of_token[inputs[0]]]

        sequences = list(map(self._tokens.frame, self._tokens.read(texts)))
        batches = _batches(np.array([len(ids) for ids in sequences]), seed)
        optimiser = torch.optim.Adam([learnt])
        peak_rate = _LEARNING_RATE * float(table.weight.std())
        with table.register_forward_hook(add_changes):
            for step, batch in zip(range(1, steps + 1), batches, strict=False):
                rising = step / (_WARM_UP_SHARE * steps)
                falling = (steps + 1 - step) / ((1 - _WARM_UP_SHARE) * steps)
                optimiser.param_groups[0]["lr"] = peak_rate * min(rising, falling, 1)
                with torch.enable_grad():
                    logits = self._forward([sequences[index] for index in batch])
                    moves = self._log_odds(logits) - old_log_odds[batch]
                    residuals = moves - moves.clamp(*ranges[:, batch])
                    # The loss is on log-odds, since one on probabilities would let the order of low
                    # scores drift.
                    losses = functional.smooth_l1_loss(
                        residuals, 0 * old_log_odds[batch], reduction="none", beta=0.5
                    )
                    below, above = loss_weights[:, batch]
                    weighted = losses * torch.where(residuals < 0, below, above)
                    torch.autograd.backward(weighted.sum(1).mean())
                optimiser.step()
                optimiser.zero_grad()
                yield step
        table.weight.data[rows] += changes().data

    @quietly()
    def save(self, folder: str) -> None:
        """Write the fine-tuned model and its tokenizer to the local `folder`."""
        self._model.save_pretrained(folder)
        self._tokens.tokenizer("")  # or it would save the options of its last call
        self._tokens.tokenizer.save_pretrained(folder)

    def _share_rows(self, read_as: Mapping[str, str]) -> list[int]:
        """Give each word in `read_as` the embedding of the word it maps to, and return each row's family.

        A family is an index, which the rows that learn one change together have in common. Those are the rows
        of all the words that map to the same word. Any other row is a family by itself.
        """
        table = self._model.get_input_embeddings().weight.data
        starts = {word: _mean_embedding(word, table, self._old_tokenizer) for word in set(read_as.values())}
        families: dict[str | int, int] = {}
        for row, word in self._word_of_row.items():
            if word in read_as:
                table[row] = starts[read_as[word]]
        keys = [read_as.get(self._word_of_row[row], row) for row in self._rows]
        return [families.setdefault(key, len(families)) for key in keys]

    def _log_odds(self, logits: Tensor) -> Tensor:
        """Return each label's log-odds from `logits`. Both are [texts, labels].

        Under a softmax, a label's log-odds are against all the others. Otherwise they are its logit.
        """
        if self._activation != "softmax":
            return logits
        is_same_label = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
        return logits - logits[:, None].masked_fill(is_same_label, -torch.inf).logsumexp(2)

    def _forward(self, sequences: list[Ids]) -> Tensor:
        """Return the copy's logits [sequences, labels] for a batch of token ids with special tokens."""
        return plain_logits(ready_model(self._model, self._model.device, torch.float32), sequences)

    def _logits(self, tokens: InputTokens, texts: Sequence[str]) -> Tensor:
        """Return the logits [texts, labels] on the CPU, by the tokenizer `tokens` and the present weights."""
        sequences, device = list(map(tokens.frame, tokens.read(texts))), self._model.device

        def forward(batch: list[int]) -> Outputs:
            """Return the indices in `batch`, and the logits [batch, labels] of those texts."""
            return upload(batch, device), self._forward([sequences[index] for index in batch])

        outputs = Batcher(device).run(forward, map(len, sequences))
        return outputs[0].clone() if outputs else torch.empty(0, self._model.config.num_labels)


def _token_ids(text: str, tokenizer: Any) -> list[int]:
    """Return the token ids of `text` alone, with no special tokens."""
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def _ids_after_word(text: str, tokenizer: Any) -> list[int]:
    """Return the token ids that `text` has after another word and a space."""
    return _token_ids(f"a {text}", tokenizer)[len(_token_ids("a", tokenizer)) :]


def _mean_embedding(word: str, table: Tensor, tokenizer: Any) -> Tensor:
    """Return one embedding [width] for `word`: a weighted mean of its tokens' rows in `table`.

    A longer token says more about the word, so each is weighted by the square of its length.
    """
    ids = _ids_after_word(word, tokenizer)
    weights = [len(piece.strip("#Ġ▁")) ** 2 + 0.01 for piece in tokenizer.convert_ids_to_tokens(ids)]
    return table.new_tensor(weights) @ table[ids] / sum(weights)


@quietly()
def _prepare_rows(words: Sequence[str], model: Any, tokenizer: Any) -> dict[int, str]:
    """Give `words` tokens of their own where they need them, and return the word of each embedding row.

    The rows are those of the tokens that spell a whole word in a usual casing, with spaces or hyphens. A
    spelling that the tokenizer cuts into pieces is added to `tokenizer` and `model`, and starts from the mean
    embedding of the word's pieces.
    """
    table = model.get_input_embeddings().weight
    vocabulary = tokenizer.get_vocab()
    rows: dict[int, str] = {}
    new_spellings: dict[str, str] = {}  # the word of each spelling that needs a token
    seen: set[tuple[int, ...]] = set()
    initial_embeddings = {word: _mean_embedding(word, table, tokenizer) for word in words}
    for word in words:
        for form in (word, word.replace(" ", "-")):
            for spelling in (form, form.capitalize(), form.title(), form.upper()):
                after_word, alone = _ids_after_word(spelling, tokenizer), _token_ids(spelling, tokenizer)
                single_ids = {ids[0] for ids in (after_word, alone) if len(ids) == 1}
                single_ids -= {tokenizer.unk_token_id}
                rows |= dict.fromkeys(single_ids, word)
                # An uncased tokenizer reads all the casings alike, unless it does not know them.
                is_new = tuple(after_word) not in seen or tokenizer.unk_token_id in after_word
                if not set(after_word) <= single_ids and is_new and spelling not in vocabulary:
                    new_spellings[spelling] = word
                seen.add(tuple(after_word))
    added = {}
    for spelling, word in new_spellings.items():
        if len(ids := _ids_after_word(spelling, tokenizer)) == 1 and (ids[0] in rows or ids[0] in added):
            continue  # the tokenizer already reads it as one token, that of another casing
        tokenizer.add_tokens(AddedToken(spelling, single_word=True, lstrip=True, normalized=True))
        added[tokenizer.convert_tokens_to_ids(spelling)] = word
    if (size := max(added, default=0) + 1) > len(table):
        model.resize_token_embeddings(size, mean_resizing=False)
    for row, word in added.items():
        model.get_input_embeddings().weight.data[row] = initial_embeddings[word]
    model.requires_grad_(False)
    return rows | added


def _batches(lengths: Indices, seed: int) -> Iterator[Indices]:
    """Yield batches of text indices without end, shuffled anew for each epoch.

    A batch holds texts of about equal `lengths`, shortest first.
    """
    generator = np.random.default_rng(seed)
    while True:
        order = np.lexsort((generator.random(len(lengths)), lengths))
        batches = np.array_split(order, math.ceil(len(order) / BATCH_SIZE))
        yield from (batches[index] for index in generator.permutation(len(batches)))
