"""The base of the kinds that run a transformers sequence classifier, and their checked fast path."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_ate.classifiers.outputs import choose_targets, labels_of
from causal_ate.classifiers.protocol import CHECK_TEXTS, Classifier, Options
from causal_ate.classifiers.scorer import Scorer, TextScorer
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.sampling import Cost
from causal_ate.networks.references import Placement
from causal_ate.text import pairs
from causal_ate.text.masks import Mask

if TYPE_CHECKING:
    from causal_ate.networks.calls import ModelCall
    from causal_ate.networks.pair_classifier import PairClassifier
    from causal_ate.networks.sequence_classifier import SequenceClassifier
    from causal_ate.networks.tuning import Tunable


# How far rounding may move a logit. On tweets, toxic-bert's moved by up to 0.004 in float16 and 0.025 in
# bfloat16, and by 0.000004 in float32.
_HALF_PRECISION_TOLERANCES = {"torch.float16": 0.05, "torch.bfloat16": 0.2}
_FLOAT32_TOLERANCE = 2e-4
# How many texts are checked in a call, by the call's number: two in the first, and one in the 8th, the 64th
# and so on. A text that is the longest so far is checked too.
_CHECKS_BY_CALL = {1: 2} | {8**power: 1 for power in range(1, 8)}

# A text, and the scores that the fast path gave it.
_ScoredText = tuple[str, Floats]


class FastScorer(Scorer):
    """A scorer that uses our fast implementation of a model, for as long as it agrees with the model's call.

    A few texts are scored both ways. When they differ by more than rounding, the next network takes over, and
    after the last one the model's own call does.
    """

    def __init__(
        self,
        networks: Iterator["SequenceClassifier | PairClassifier"],
        own_scorer: TextScorer,
        is_raw: bool = False,
        has_pairs: bool = False,
    ) -> None:
        """Start with the first of the networks.

        Args:
            networks: The fast implementations to try in order, such as half precision and then float32.
            own_scorer: The scorer that calls the model as its user does, against which they are checked.
            is_raw: Whether the scores are raw outputs, and not probabilities.
            has_pairs: Whether the networks read pairs of a context and a text.
        """
        self._networks, self._own_scorer, self._is_raw, self._has_pairs = (
            networks,
            own_scorer,
            is_raw,
            has_pairs,
        )
        self.network = next(networks, None)
        self._n_calls = self._longest_checked = 0
        # The forward and the backward passes of the networks that have been dropped.
        self._earlier_passes = np.zeros(2, int)

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the texts' scores as [text, target], from the fast path if it passes its check."""

        def scored(index: int) -> _ScoredText:
            """Return the text at this index, and the scores that the network gave it."""
            return texts[index], scores[index]

        while self.network and self._can_read(texts):
            self._own_scorer.meter.charge(len(set(texts)))
            scores = self.network.score_texts(texts)
            if self._check_network(texts, scored):
                break
        else:
            scores = self._own_scorer.score_texts(texts)
        self._update_pass_counts()
        return scores

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Score each mask's text and its rewrite with each of its `words`, and say which texts are truncated.

        The fast path is used if it passes its check, and otherwise the model's own call.
        """

        def last_variant(index: int) -> _ScoredText:
            """Return the last rewrite of the mask at this index, and the scores that the network gave it."""
            mask, replacements = masks[index], words[index]
            text = mask.spliced(replacements[-1]) if replacements else mask.passage
            return text, scores[ends[index] - 1]

        ends = np.cumsum([1 + len(mask_words) for mask_words in words])
        while self.network and self._can_read(mask.passage for mask in masks):
            unscored = {mask.passage for mask in masks if mask.score is None}
            self._own_scorer.meter.charge(len(unscored) + sum(map(len, words)))
            scores, are_cut = self.network.score_variants(masks, words)
            if self._check_network([mask.passage for mask in masks], last_variant):
                break
        else:
            scores, are_cut = self._own_scorer.score_variants(masks, words)
        self._update_pass_counts()
        return scores, are_cut

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Return for each text whether the model's own call truncates it."""
        return self._own_scorer.are_cut(texts)

    def proxy(self, masks: Sequence[Mask]) -> tuple[Floats, Floats]:
        """Return each mask's score and a proxy for its effect from gradients, both as [mask, target].

        One backward pass serves all the words of a text. Where the network cannot make one, the proxy is the
        effect of deleting the word.
        """
        while self.network and not self._has_pairs and self._can_read(mask.passage for mask in masks):
            self._own_scorer.meter.charge(len({mask.passage for mask in masks}))
            results = self.network.proxy(masks)
            scored = [
                (mask.passage, result[0]) for mask, result in zip(masks, results, strict=True) if result
            ]
            if self._check_network([text for text, _ in scored], scored.__getitem__):
                break
        else:
            return super().proxy(masks)
        self._update_pass_counts()
        missing = [mask for mask, result in zip(masks, results, strict=True) if result is None]
        deleted = zip(*super().proxy(missing), strict=True) if missing else iter(())
        scores, proxies = zip(*(result or next(deleted) for result in results), strict=True)
        return np.array(scores), np.array(proxies, float)

    def _can_read(self, texts: Iterable[str]) -> bool:
        """Return whether the networks can take these texts, which they cannot if a context is unexpected.

        A network for single texts would read a packed context as part of the text.
        """
        return self._has_pairs or not any(map(pairs.is_packed, texts))

    def _check_network(self, texts: Sequence[str], scored: Callable[[int], _ScoredText]) -> bool:
        """Return whether the current network agrees with the model's own call, and drop it if it does not.

        Only a few of the `texts` are checked, and in most calls none. `scored` takes an index into `texts`,
        and returns a text that the network scored for it, with those scores.
        """
        assert self.network
        if not (indices := self._indices_to_check(texts)):
            return True
        chosen, rows = zip(*map(scored, indices), strict=True)
        fast, reference = np.array(rows), self._own_scorer.score_texts(chosen)
        # The tolerance is on a logit, so it is scaled by how far a step in the logit moves the score.
        if self._is_raw:
            slope = 1 + abs(reference).max()
        else:
            slope = np.maximum(fast * (1 - fast), reference * (1 - reference))
        tolerance = _HALF_PRECISION_TOLERANCES.get(str(self.network.dtype), _FLOAT32_TOLERANCE)
        if (abs(fast - reference) <= tolerance * slope + 1e-6).all():
            return True
        self._earlier_passes += self.network.forward_passes, self.network.backward_passes
        self.network = next(self._networks, None)
        self._n_calls = self._longest_checked = 0
        return False

    def _indices_to_check(self, texts: Sequence[str]) -> set[int]:
        """Count this call, and return the indices of the texts in it that should be checked.

        They are a few evenly spaced ones in ever rarer calls, and any text that is the longest so far.
        """
        if not texts:
            return set()
        self._n_calls += 1
        count = _CHECKS_BY_CALL.get(self._n_calls, 0)
        indices = {(2 * part + 1) * len(texts) // (2 * count) for part in range(count)}
        longest = int(np.argmax(list(map(len, texts))))
        if len(texts[longest]) > self._longest_checked:
            self._longest_checked = len(texts[longest])
            indices.add(longest)
        return indices

    def _update_pass_counts(self) -> None:
        """Set `forward_passes` and `backward_passes` to the totals of the networks and the plain call."""
        current = (self.network.forward_passes, self.network.backward_passes) if self.network else (0, 0)
        forward, self.backward_passes = (self._earlier_passes + current).tolist()
        self.forward_passes = forward + self._own_scorer.forward_passes


# A softmax is blind to a shift of all the logits, so training leaves them around 0. A multi-label head
# pushes all of them down for a text that has no label, and nearly all for a text that has one.
_ONE_SIDED_MARGIN = 2.0  # a head looks multi-label if all of a text's logits lie this far to one side of 0
_MIN_SOFTMAX_MEAN = -3.0  # or if their mean is below this


class Transformer(Classifier):
    """The base class of a transformers sequence classifier, however it is given.

    A subclass sets `name` and whatever `call` needs, and then calls this `__init__`. A model that is known by
    its revision is nothing but its weights, so it can take the fast path and be fine-tuned.
    """

    cost = Cost.NETWORK
    options = ("target", "activation", "context_column")
    is_known_by_revision = True
    needs_torch = True
    activation: str

    def __init__(self, given: Any, options: Options) -> None:
        """Read the model's labels, and choose its activation and its targets."""
        self._has_contexts = options.context_column is not None
        config = self.call().pretrained.model.config
        self._labels = {str(label): label for _, label in sorted(config.id2label.items())}
        self.activation = self._choose_activation(options.activation)
        labels = list(self._labels)
        if not self.call().has_stock_steps:
            # A pipeline with steps of its own may return other labels than its config names.
            self.meter.charge(len(CHECK_TEXTS))
            returned = labels_of(self.predict(list(CHECK_TEXTS)), self.name)
            labels = labels if set(returned) == set(labels) else returned
        self.targets = choose_targets(labels, options.targets, self.name)

    @abstractmethod
    def call(self) -> "ModelCall":
        """Return the object that holds the model and its tokenizer, and calls them as the user would."""

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> Any:
        """Return the scores of every label for the texts, from the model's own call."""
        if self._has_contexts:  # our own texts, such as those that check it, have none
            contexts = contexts or [""] * len(texts)
        return self.call()(texts, self.activation, contexts)

    def load(self, placement: Placement) -> Scorer:
        """Return a scorer with the checked fast path, or a plain one if the model has custom behaviour."""
        from causal_ate.networks.devices import device_and_dtype
        from causal_ate.networks.pair_classifier import PairClassifier
        from causal_ate.networks.sequence_classifier import SequenceClassifier

        if not self.is_known_by_revision:
            return self._plain_scorer()
        labels = [self._labels[target] for target in self.targets]
        # Half precision can overflow, and float32 then takes over.
        choices = dict.fromkeys(map(device_and_dtype, [placement, Placement(placement.device)]))
        networks = (
            PairClassifier(self.call(), labels, self.activation, device, dtype)
            if self._has_contexts
            else SequenceClassifier(self.call().pretrained, labels, self.activation, device, dtype)
            for device, dtype in choices
        )
        return FastScorer(networks, self._plain_scorer(), self.activation == "none", self._has_contexts)

    def tunable(self, placement: Placement, words: Sequence[str]) -> "Tunable | None":
        """Return a copy of the model in which the embeddings of `words` can be fine-tuned.

        The result is None if the fast path does not reproduce the model's scores, since a saved copy would
        not do so either.
        """
        from causal_ate.networks.devices import choose_device
        from causal_ate.networks.tuning import Tunable

        scorer = self.load(Placement(dtype=str(self.call().pretrained.model.dtype).removeprefix("torch.")))
        scorer.score_texts(CHECK_TEXTS)
        if not isinstance(scorer, FastScorer) or scorer.network is None:
            return None
        columns = [list(self._labels).index(target) for target in self.targets]
        device = choose_device(placement.device)
        return Tunable(self.call().pretrained, columns, self.activation, device, words)

    def _plain_scorer(self) -> TextScorer:
        """Return a scorer that uses the model's own call, with no fast path."""
        is_raw = self.activation == "none"
        return TextScorer(self.predict, self.name, self.targets, is_raw, self.call().are_cut, self.meter)

    def _choose_activation(self, requested: str) -> str:
        """Return how the model's logits become scores: "sigmoid", "softmax" or "none".

        The `requested` activation decides unless it is "auto", then the pipeline's, then the config's, and
        then transformers' default. Raises a `UsageError` for a softmax of one logit, or if the default is a
        softmax and the logits look like those of a multi-label head.
        """
        from causal_ate.networks.calls import pipeline_activation

        call = self.call()
        config = call.pretrained.model.config
        if requested == "softmax" and config.num_labels == 1:
            raise UsageError(
                f"`activation='softmax'`: {self.name} has one logit, which would always give 1. Use sigmoid."
            )
        stated = call.activation if requested == "auto" else requested
        if stated:
            return stated
        default = pipeline_activation(config)
        if config.problem_type or not call.has_stock_steps:
            return default
        stated = str(getattr(config, "function_to_apply", "")).lower()
        if stated in ("sigmoid", "softmax", "none"):
            return stated
        self.meter.charge(len(CHECK_TEXTS))
        if default == "softmax" and are_multi_label(call.logits(CHECK_TEXTS).double().numpy()):
            raise UsageError(
                f"The config of `classifier` {self.name} does not say how its logits become scores, and they "
                "look like those of a multi-label head. Add `activation='sigmoid'` if a text can have any "
                "number of its labels, or `activation='softmax'` if it has exactly one."
            )
        return default


def are_multi_label(logits: Floats) -> bool:
    """Return whether logits of shape [text, label] look like a multi-label head's, and not a softmax's."""
    is_one_sided = np.maximum(-logits.max(1), logits.min(1)) > _ONE_SIDED_MARGIN
    return bool((is_one_sided | (logits.mean(1) < _MIN_SOFTMAX_MEAN)).any())
