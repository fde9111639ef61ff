"""Running prompts through a causal model so that the tokens with which several begin are computed once.

What all of them begin with is kept as a key-value cache. The rest of a batch is a trie, laid out as one
sequence in which each token has its own prompt's position and attends only to its ancestors. So nothing is
padded, and the variants of a text share their context and all that precedes the changed word.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from causal_ate.estimator.arrays import Floats
from causal_ate.networks.devices import is_out_of_memory, release_memory, upload
from causal_ate.networks.tokens import Ids

# The number of nodes at which a trie is full, by the type of device. Attention costs the square of a trie's
# size, so it is small, but it must still keep the device busy.
_TRIE_NODES = {"cpu": 192, "mps": 1024, "cuda": 2048}
# A longer prompt runs alone: its mask would be large, and some models change how they count positions here.
_MAX_PROMPT_TOKENS = 4096
# The parent of each prompt's first token in a trie. It is no node itself.
_ROOT = -1


def common_prefix(sequences: Sequence[Ids]) -> Ids:
    """Return the longest prefix that all the `sequences` share."""
    # What the first and the last in sorted order have in common, all the others have too.
    first, last = min(sequences), max(sequences)
    differences = (index for index, (one, other) in enumerate(zip(first, last, strict=False)) if one != other)
    return first[: next(differences, len(first))]


def cache_keyword(model: Any) -> str:
    """Return the keyword by which the model's `forward` takes its key-value cache.

    transformers renamed it within its fifth release, and a model's own code may use either name.
    """
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class _Trie:
    """A prefix tree of the tokens of several prompts and their answers, which runs as one sequence.

    Attributes:
        nodes: Maps (parent node, token) to the node's index. A parent comes before its children.
        terms: Each term of an answer's log-probability, as the index of the prompt, the index of the answer,
            the node that predicts the token, and the token.
        offsets: For each prompt's index, how many tokens of others come before its last token in the
            sequence.
    """

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}
        self.terms: list[tuple[int, int, int, int]] = []
        self.offsets: dict[int, int] = {}

    def add(self, node: int, ids: Ids) -> int:
        """Add the tokens `ids` as a path below `node`, reusing any nodes that exist, and return its end."""
        for token in ids:
            node = self.nodes.setdefault((node, token), len(self.nodes))
        return node

    def ancestors(self) -> Any:
        """Return a boolean array [nodes, nodes] whose row i marks node i and all of its ancestors."""
        is_ancestor = np.eye(len(self.nodes), dtype=bool)
        for (parent, _), node in self.nodes.items():
            if parent != _ROOT:
                is_ancestor[node] |= is_ancestor[parent]
        return is_ancestor


class PrefixTrees:
    """Scores a guard's answers for many prompts, in forward passes that share the prompts' prefixes."""

    def __init__(self, model: Any, start: Ids, lead: Ids, answers: Sequence[Ids]) -> None:
        """Prepare the causal `model` for prompts that are expected to begin with the tokens `start`.

        Each prompt is followed by the tokens `lead`, and then by each of `answers`.
        """
        self._model, self._start, self._lead, self._answers = model, start, lead, answers
        self._cache: dict[str, DynamicCache] = {}  # under the keyword by which the model takes it
        # Our mask replaces the model's, so it knows no sliding window.
        window = getattr(model.config.get_text_config(), "sliding_window", None) or np.inf
        self._max_prompt_tokens = min(_MAX_PROMPT_TOKENS, window) - len(lead) - max(map(len, answers))
        self._max_nodes = np.inf  # until a trie runs out of memory

    def accepts(self, prompt: Ids) -> bool:
        """Return whether `prompt` is short enough to run in a trie."""
        return bool(len(prompt) <= self._max_prompt_tokens)

    @torch.inference_mode()
    def __call__(self, prompts: Sequence[Ids]) -> tuple[Floats, int]:
        """Return the log-probabilities [prompts, answers], and the first prompt's offset in its trie.

        The offset is the number of other prompts' tokens that come before its last token. The first prompt
        goes at the end of a full trie, where a model that heeds the order of its input, and not the positions
        that it is given, would go most wrong. If the device runs out of memory, the tries are halved.
        """
        self._prefill(prompts)
        while True:
            scores, offset = np.zeros((len(prompts), len(self._answers))), 0
            for trie in self._tries(prompts):
                offset = trie.offsets.get(0, offset)
                try:
                    self._run(trie, scores)
                except RuntimeError as error:
                    # The first prompt always shares its trie, so two are the fewest that halving can reach.
                    if not is_out_of_memory(error) or len(trie.offsets) <= 2:
                        raise
                    self._max_nodes = min(self._max_nodes, len(trie.nodes)) // 2
                    break
            else:
                return scores, offset
            release_memory(self._model.device)

    def _prefill(self, prompts: Sequence[Ids]) -> None:
        """Compute the key-value cache of the prefix that all prompts so far share, unless it is current."""
        # A text's first word may merge with the last token before it, which shortens the common start. Each
        # prompt also needs at least one token in the trie.
        start = common_prefix([self._start, *(prompt[:-1] for prompt in prompts)])
        if not self._cache or start != self._start:
            cache = {cache_keyword(self._model): DynamicCache()}
            if start:
                self._model(upload([start], self._model.device), use_cache=True, logits_to_keep=1, **cache)
            self._start, self._cache = start, cache

    def _tries(self, prompts: Sequence[Ids]) -> Iterator[_Trie]:
        """Yield tries that together hold all the `prompts`, sorted so that neighbours share the most tokens.

        The first prompt is added last to the first trie.
        """
        trie, is_first = _Trie(), True
        for row in sorted(range(1, len(prompts)), key=prompts.__getitem__):
            # A long text's variants must fit in one trie to share anything.
            target_nodes = max(
                _TRIE_NODES[self._model.device.type], 2 * (len(prompts[row]) - len(self._start))
            )
            if len(trie.nodes) > min(target_nodes, self._max_nodes):
                if is_first:
                    self._add(trie, 0, prompts[0])
                yield trie
                trie, is_first = _Trie(), False
            self._add(trie, row, prompts[row])
        if is_first:
            self._add(trie, 0, prompts[0])
        yield trie

    def _add(self, trie: _Trie, row: int, prompt: Ids) -> None:
        """Add a prompt's uncached tokens, the lead and each answer to `trie`, with the answers' terms.

        `row` is the prompt's index in the scores.
        """
        path = prompt[len(self._start) :] + self._lead
        end = trie.add(_ROOT, path)
        for column, answer in enumerate(self._answers):
            trie.terms += [
                (row, column, trie.add(end, answer[:size]), token) for size, token in enumerate(answer)
            ]
        trie.offsets[row] = end + 1 - len(path)

    def _run(self, trie: _Trie, scores: Floats) -> None:
        """Run `trie` in one forward pass, and add its log-probabilities into `scores` [prompts, answers]."""
        device, dtype, n_cached = self._model.device, self._model.dtype, len(self._start)
        ancestors = trie.ancestors()
        is_visible = upload(
            np.pad(ancestors, ((0, 0), (n_cached, 0)), constant_values=True), device, torch.bool
        )
        mask = torch.zeros_like(is_visible, dtype=dtype).masked_fill_(~is_visible, torch.finfo(dtype).min)
        rows, columns, nodes, tokens = np.array(trie.terms).T
        predicting_nodes, logit_rows = np.unique(nodes, return_inverse=True)
        logits = self._model(
            upload([[token for _, token in trie.nodes]], device),
            attention_mask=mask[None, None],
            position_ids=upload(n_cached + ancestors.sum(1)[None] - 1, device),
            use_cache=True,
            logits_to_keep=upload(predicting_nodes, device),
            **copy.deepcopy(self._cache),  # the model adds to it
        ).logits[0]
        terms = logits.float().log_softmax(1)[upload(logit_rows, device), upload(tokens, device)]
        np.add.at(scores, (rows, columns), terms.cpu().numpy())
