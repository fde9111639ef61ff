"""A masked LM's distribution over whole words at a mask, and drawing replacements from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from causal_ate.errors import UsageError
from causal_ate.networks.batching import Outputs
from causal_ate.networks.devices import upload
from causal_ate.networks.encoder import VocabularyHead
from causal_ate.networks.network import Network, plain_logits
from causal_ate.networks.passages import Window, Windows
from causal_ate.networks.tokens import Ids, Pretrained, Tokens, share_room
from causal_ate.text.masks import Mask, Replacements
from causal_ate.text.words import NEWEST_RULE, WordRule


@dataclass(frozen=True)
class Candidates:
    """The whole words that a masked LM can propose, and the entries of its vocabulary that spell them.

    Attributes:
        words: The lower-case spelling of each candidate word. Spellings with one key are one word.
        index: Maps a word's key to its index in `words`.
        entries: The token ids that spell a word: first those that follow a space, and then those that do not.
        entry_words: The index in `words` of each entry's word.
        n_word_initial: How many of the entries follow a space.
    """

    words: list[str]
    index: dict[str, int]
    entries: list[int]
    entry_words: list[int]
    n_word_initial: int


def find_candidates(tokens: Tokens, vocabulary_size: int, rule: WordRule) -> Candidates:
    """Return the entries of a masked LM's vocabulary that are whole words by `rule`, grouped by word.

    Special tokens are left out, and so are ids from `vocabulary_size` on, for which the model has no logits.
    Raises `UsageError` if the vocabulary has fewer than two whole words.
    """
    tokenizer = tokens.tokenizer
    anchor = tokenizer.convert_ids_to_tokens(tokens.encode(["a the"])[0][-1])
    anchor_text = tokenizer.convert_tokens_to_string([anchor])

    def spelling(token: str) -> str:
        """Return the text that `token` adds after a word, with any leading space.

        Only the tokenizer knows how its vocabulary marks a space.
        """
        return str(tokenizer.convert_tokens_to_string([anchor, token])).removeprefix(anchor_text)

    special = set(tokenizer.all_special_ids)
    spellings = {
        entry: spelling(token)
        for token, entry in sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
        if entry not in special and entry < vocabulary_size
    }
    words: list[str] = []
    index: dict[str, int] = {}
    entry_words: dict[int, int] = {}

    def add(entry: int, word: str) -> None:
        """Record that the token id `entry` spells `word`, and add the word if it is new."""
        if (key := rule.key(word)) not in index:
            index[key] = len(words)
            words.append(rule.lower(word))
        entry_words[entry] = index[key]

    for entry, text in spellings.items():
        if text.startswith(" ") and rule.is_one_word(text[1:]):
            add(entry, text[1:])
    if len(words) < 2:
        raise UsageError(
            f"`mlm` {tokenizer.name_or_path} has no whole words in its vocabulary, so one mask cannot stand "
            "for a word. Use a model with a WordPiece, BPE or SentencePiece vocabulary."
        )
    n_word_initial = len(entry_words)
    # WordPiece starts a word anew after a quote. RoBERTa and XLM-R use an entry with no space there.
    if not spellings.get(tokens.encode(['a "the'])[0][-1], " ").startswith(" "):
        for entry, text in spellings.items():
            # In a script without spaces, most words have no other entry.
            if rule.is_one_word(text) and (rule.key(text) in index or rule.is_unspaced(text)):
                add(entry, text)
    return Candidates(words, index, list(entry_words), list(entry_words.values()), n_word_initial)


# Takes the probabilities [masks, candidate words], which are on the device, and those masks. Returns tensors
# that each have a row for each mask.
Select = Callable[[Tensor, list[Mask]], Outputs]


# The token ids of one input, and the position of its mask token. It is a plain tuple and not a named one,
# because the garbage collector soon stops looking at those.
_Input = tuple[Ids, int]

# The index of a masked word that is not among the candidates. It matches no entry.
_NOT_A_CANDIDATE = -1


class MaskedLM(Network):
    """A masked language model that gives the probability of each candidate word in the place of a mask."""

    def __init__(
        self,
        pretrained: Pretrained,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        allow_fast_path: bool = True,
        rule: WordRule = NEWEST_RULE,
    ) -> None:
        """Prepare the model on `device` in `dtype`, and find its candidate words by the word `rule`."""
        super().__init__(pretrained, device, dtype, allow_fast_path)
        self.tokens = Tokens(pretrained)
        self.candidates = find_candidates(self.tokens, self.model.config.get_text_config().vocab_size, rule)
        self._spellings = np.array(self.candidates.words, object)
        self._entries = upload(self.candidates.entries, device)
        self._entry_words = upload(self.candidates.entry_words, device)
        self._mask: Ids = (self.tokens.tokenizer.mask_token_id,)
        # A space before the mask belongs to the missing word. A byte-level vocabulary has tokens for
        # other white space, so only spaces are stripped. Elsewhere all white space is, which None asks for.
        with_newline, with_space = self.tokens.encode(["a\nthe", "a the"])
        self._stripped_before_mask = None if with_newline == with_space else " "
        if self.encoder:
            self._head = VocabularyHead(self.model, self.candidates.entries, self.encoder.placement)

    def replacements(
        self, masks: Sequence[Mask], top_k: int, keep_original: bool = False
    ) -> list[Replacements]:
        """Return the `top_k` likeliest words for each mask, with their probabilities.

        The masked word itself is left out, unless `keep_original` is set.
        """
        (probabilities, words), windowed = self.select(
            masks, lambda rows, _: top_words(rows, top_k), keep_original
        )
        return self.to_replacements(probabilities, words, windowed)

    def to_replacements(
        self, probabilities: Tensor, words: Tensor, windowed: list[bool]
    ) -> list[Replacements]:
        """Turn tensors of word indices and probabilities into one `Replacements` for each mask.

        `probabilities` and `words` are [masks, k], and `words` holds indices into the candidate words.
        `windowed` says for each mask whether the model saw only part of its text.
        """
        rows = zip(self._spellings[words.numpy()].tolist(), probabilities.tolist(), windowed, strict=True)
        return list(map(Replacements._make, rows))

    def select(
        self, masks: Sequence[Mask], select: Select, keep_original: bool
    ) -> tuple[Outputs, list[bool]]:
        """Compute each mask's distribution over the candidate words, and return what `select` takes from it.

        Args:
            masks: The occurrences to fill.
            select: Reduces a batch of distributions on the device, so that whole ones need not be kept.
            keep_original: Whether the masked word may be its own replacement.

        Returns:
            The outputs of `select` on the CPU, with a row for each mask. Also, for each mask, whether the
            model saw only a window of its text.
        """
        distinct: list[_Input] = []
        # Texts that differ only in the masked word, or in what the tokenizer drops, share a pass, unless
        # that pass has already begun. `waiting` has the index in `distinct` of each input that has not.
        waiting: dict[_Input, int] = {}
        # The indices of the masks that share each distinct input.
        masks_of_input: list[tuple[int, ...]] = []
        windowed = []

        def lengths() -> Iterator[int]:
            """Tokenise the masks one by one, and yield the length of each input that needs a new pass."""
            windows = Windows(self.tokens)
            for index, mask in enumerate(masks):
                masked, is_windowed = self._input(*windows.around(mask))
                windowed.append(is_windowed)
                if (input_index := waiting.setdefault(masked, len(distinct))) < len(distinct):
                    masks_of_input[input_index] += (index,)
                else:
                    distinct.append(masked)
                    masks_of_input.append((index,))
                    ids, _ = masked
                    yield len(ids)

        def forward(batch: list[int]) -> Outputs:
            """Run a batch of distinct inputs, and return their masks' indices and what `select` takes."""
            inputs = [distinct[input_index] for input_index in batch]
            for masked in inputs:
                waiting.pop(masked, None)
            rows = [row for row, input_index in enumerate(batch) for _ in masks_of_input[input_index]]
            indices = [index for input_index in batch for index in masks_of_input[input_index]]
            batch_masks = [masks[index] for index in indices]
            logits = self._logits(inputs)[upload(rows, self.device)]
            probabilities = self._probabilities(logits, batch_masks, keep_original)
            return upload(indices, self.device), *select(probabilities, batch_masks)

        outputs = self.batcher.run(forward, lengths())
        self.forward_passes += len(distinct)
        return outputs, windowed

    def _input(self, window: Window, windowed: bool) -> tuple[_Input, bool]:
        """Return the model's input with a mask token for the window's word, and whether the text was cut.

        The input is the token ids and the mask token's position. If there are too many tokens, those nearest
        to the word are kept. `windowed` says that the window already leaves out some of the text.
        """
        tokens = self.tokens
        passage, first, start, end, last = window
        left = passage.ids(first, first + len(passage.text[first:start].rstrip(self._stripped_before_mask)))
        right = passage.ids(end, last)
        if len(left) + len(right) >= tokens.room:
            before, after = share_room(len(left), len(right), tokens.room - 1)
            left, right, windowed = left[len(left) - before :], right[:after], True
        left = tokens.prefix + left
        return (left + self._mask + right + tokens.suffix, len(left)), windowed

    def _logits(self, inputs: list[_Input]) -> Tensor:
        """Return the logits [inputs, entries] of the candidate entries at each input's mask token."""
        sequences, positions = zip(*inputs, strict=True)
        if self.encoder is None:
            return plain_logits(self.model, sequences, positions)[:, self._entries].float()
        return self._head(self.encoder.rows(sequences, positions)).float()

    def _probabilities(self, logits: Tensor, masks: list[Mask], keep_original: bool) -> Tensor:
        """Turn `logits` [masks, entries], which are overwritten, into probabilities [masks, candidate words].

        A word's probability is the sum over its entries. Entries that cannot follow a space get none where
        the mask follows one, and the masked word gets none unless `keep_original` is set.
        """
        candidates = self.candidates
        # After a space, only an entry that begins a word can fill the mask.
        follows_space = upload([mask.sides(1)[0] == " " for mask in masks], self.device, torch.bool)
        logits[:, candidates.n_word_initial :].masked_fill_(follows_space[:, None], -torch.inf)
        if not keep_original:
            indices = [candidates.index.get(mask.word, _NOT_A_CANDIDATE) for mask in masks]
            originals = upload(indices, self.device)
            logits.masked_fill_(self._entry_words == originals[:, None], -torch.inf)
        by_word = logits.new_zeros(len(masks), len(candidates.words))
        return by_word.index_add_(1, self._entry_words, logits.softmax(1))


def top_words(probabilities: Tensor, count: int) -> Outputs:
    """Return each row's `count` largest probabilities and their words' indices, both [masks, count]."""
    return tuple(probabilities.topk(min(count, probabilities.shape[1])))


def draw_words(probabilities: Tensor, seeds: Sequence[Sequence[int]], n_exact: int, n_draws: int) -> Outputs:
    """Return weights and words whose weighted mean is unbiased for an expectation over all the words.

    The likeliest words count exactly, and random draws stand for the others. The draws are Gumbel-max ones,
    which, unlike those by cumulative sum, hardly ever change when the probabilities change by rounding.

    Args:
        probabilities: Each mask's distribution [masks, candidate words].
        seeds: The seed of each mask's draws.
        n_exact: How many of the likeliest words count with their own probabilities.
        n_draws: How many words are drawn from the rest, with replacement. They share its probability equally.

    Returns:
        The weights and the words' indices, both [masks, n_exact + n_draws].
    """
    top_weights, words = top_words(probabilities, n_exact)
    tail = probabilities.scatter(1, words, 0.0)
    generators = [np.random.default_rng(seed) for seed in seeds]
    for _ in range(n_draws):
        noise = np.stack([rng.standard_exponential(tail.shape[1], dtype=np.float32) for rng in generators])
        arrival_times = upload(noise, tail.device, torch.float32).clamp(min=1e-30)
        words = torch.cat([words, (tail / arrival_times).argmax(1, keepdim=True)], 1)
    draw_weights = (tail.sum(1, keepdim=True) / n_draws).expand(-1, n_draws)
    return torch.cat([top_weights, draw_weights], 1), words
