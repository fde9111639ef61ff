"""Runs a build's models: the replacer gives a mask's replacements, and the classifier scores them."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.builds import refusals
from causal_ate.builds.budget_planning import open_fit_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Work
from causal_ate.builds.score_cache import CachedScorer
from causal_ate.classifiers.protocol import check_scores
from causal_ate.classifiers.scorer import Scorer
from causal_ate.errors import UsageError
from causal_ate.estimator import planning
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import concat
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.planning import Measurement, Piece
from causal_ate.estimator.subsampling import is_first_pass
from causal_ate.replacers.protocol import StoredFirst
from causal_ate.runtime.checkpoints import ResultStore
from causal_ate.runtime.hashing import fingerprint, text_id
from causal_ate.runtime.ledger import Ledger
from causal_ate.runtime.pacing import Pacer
from causal_ate.runtime.rounds import Operation, Request
from causal_ate.text.masks import Depth, Mask

# Only one thread runs the models at a time. One piece already fills the device, builds share their networks,
# and a user's function may not be safe in threads.
_LOCK = threading.Lock()
# A round checks its budget again after this many claims on the ledger. The budget's reserve can still pay for
# the retries of that many.
_CLAIMS_PER_STEP = 4


class Measurer:
    """The loaded models of one build on one worker, which measure masks and answer the requests of rounds."""

    def __init__(self, config: BuildConfig, lexicon: Lexicon, ledger: Ledger | None = None) -> None:
        """Load the classifier and the replacer.

        With a `ledger`, each text is scored once and its score is stored. Without one, no score is kept.
        """
        classifier, settings = config.classifier, config.settings
        self._config, self.ledger = config, ledger
        self._scorer = config.scorer(lexicon)
        rule = None if classifier.is_known_by_revision else settings.rule
        self._cached = CachedScorer(self._scorer, ledger, classifier.name, rule) if ledger else None
        self._proposer = config.replacer.load(config.placement)
        self._pacers: defaultdict[object, Pacer] = defaultdict(Pacer)  # one for each kind of work
        self._n_stored_refusals = 0

    def measure_piece(self, piece: Piece, stats: CorpusStats, results: ResultStore) -> tuple[pa.Table, Work]:
        """Measure the masks of one piece, and save each step's rows in `results` as soon as it ends.

        A runner that repeats the piece therefore skips what its last try finished.

        Returns:
            A row for each mask with the schema `planning.MEASURED`, and the model passes that this call took.
        """
        workspace = self._config.workspace
        name = f"{workspace.build_id}-{piece.name}"
        tables = list(results.stored(name, planning.MEASURED))
        done = {key for table in tables for key in planning.row_keys(table)}
        waiting = [
            mask for mask in piece.masks if (mask.text_id, mask.start, mask.end, mask.depth) not in done
        ]
        # A first pass replaces no word and is far quicker, so it has a pacer of its own.
        pacer = self._pacers[is_first_pass(piece.masks[0].depth)]
        passes = []
        for masks in pacer.steps(waiting, self.ledger.step if self.ledger else None):
            with workspace.step():
                measurements, counts = self.measure(masks, is_screened=stats.after_screen is not None)
            tables.append(planning.measured_table(masks, measurements))
            results.store(name, tables[-1])
            passes.append(counts)
        return concat(tables, planning.MEASURED), Work.total(passes)

    def measure(self, masks: Sequence[Mask], is_screened: bool = False) -> tuple[list[Measurement], Work]:
        """Return a measurement for each mask, and the passes of each model that they took.

        The first mask's `depth` decides for all of them what is measured. In a first pass no word is
        replaced: the depth `Depth.PROXY_ONLY` gives each text's score and a proxy for the effect, and the
            other first
        pass gives only the score. At any other depth the effect is measured with replacements. `is_screened`
        says that a screen chose the words, in which case scores go through the ledger even for a model on the
        fast path.
        """
        # A scorer with a proxy of its own reads masks as tokens or sums, not as texts, and shares the work
        # between them by itself. So it does not go through the cache of scores.
        has_own_proxy = type(self._scorer).proxy is not Scorer.proxy
        reads_masks = self._config.learner or (has_own_proxy and not is_screened)
        scorer = self._scorer if reads_masks else self._cached or self._scorer
        with _LOCK:
            before = self._pass_counts()
            if is_first_pass(masks[0].depth):
                measurements = _measure_first_pass(scorer, masks)
            else:
                proposer = StoredFirst(self._proposer)
                measurements = scorer.measure(masks, proposer, self._config.settings.flag_at)
            work = self._work_since(before)
        if self.ledger and not self._config.classifier.may_refuse:
            self._check_finite([measurement.effects for measurement in measurements])
        return measurements, work

    def affordable(self, request: Request) -> Request:
        """Return the request cut down to the first texts that the budget can pay for.

        Only a request for scores is ever cut, and not one that `needs_all` its texts.
        """
        if request.operation is not Operation.SCORE or request.needs_all:
            return request
        if not self.ledger or self.ledger.limit is None:
            return request
        count = self.ledger.affordable(list(map(text_id, request.items)), request.n_reserved)
        return replace(request, items=request.items[:count])

    def answer(self, request: Request) -> tuple[list[Any], Work]:
        """Return the answer for each item of a request, and the passes of each model that they took.

        A text that the budget no longer reaches is answered with None.
        """
        operation, values = request.operation, list[Any]()
        with _LOCK:
            before = self._pass_counts()
            steps: Iterable[Sequence[Any]] = [request.items]
            if operation in (Operation.SCORE, Operation.OFFER, Operation.FIT):
                claim_size = self.ledger.step if self.ledger else None
                max_items = request.step or (_CLAIMS_PER_STEP * claim_size if claim_size else None)
                steps = self._pacers[operation].slices(request.items, _item_length, max_items)
            for items in steps:
                with self._config.workspace.step():
                    # Retries may have spent what the plan had for these.
                    step = self.affordable(replace(request, items=items, n_reserved=0))
                    values += self._answer_step(request, step.items) + [None] * (len(items) - len(step.items))
            return values, self._work_since(before)

    def _answer_step(self, request: Request, items: Sequence[Any]) -> list[Any]:
        """Run the request's operation on one step's share of its `items`, and return the answers."""
        match request.operation:
            case Operation.SCORE:
                scores = (self._cached or self._scorer).score_texts(items)
                if not self._config.classifier.may_refuse:
                    self._check_finite(scores)
                return list(scores.tolist())
            case Operation.CONFIRM:
                return self._cached.confirm(items) if self._cached else [True] * len(items)
            case Operation.OFFER:
                return self._proposer.offers(items)
            case Operation.FIT:
                return self._fits(items, request.words)
            case Operation.VOCABULARY:
                return [self._proposer.vocabulary()]

    def _fits(self, masks: Sequence[Mask], words: Sequence[str]) -> list[float]:
        """Return, for each mask, the masked LM's probability that one of `words` stands there.

        The results are cached, so a resumed or reusing build does not compute them again.
        """
        words_key = fingerprint(list(words))
        ids = [text_id(f"{words_key} {mask.start} {mask.end} {mask.passage}") for mask in masks]
        by_id = dict(zip(ids, masks, strict=True))

        def compute(missing_ids: list[bytes]) -> Floats:
            """Return the summed probability of the words at each of these masks, as one column."""
            probabilities = self._check_finite(
                self._proposer.word_probabilities([by_id[mask_id] for mask_id in missing_ids], words)
            )
            return np.asarray(probabilities.sum(1, keepdims=True))

        return [fit for (fit,) in self._fit_ledger.scores(ids, compute)]

    @cached_property
    def _fit_ledger(self) -> Ledger:
        """The cache of the masked LM's probabilities of words at a mask, which is opened on first use."""
        return open_fit_ledger(self._config)

    def _check_finite(self, values: Any) -> Floats:
        """Return a model's outputs as an array, or raise `UsageError` if one is NaN or infinite."""
        if not np.isfinite(values).all():
            raise UsageError(
                f"A model's output was not a number, in {self._config.placement.dtype}. "
                "Use `dtype='float32'`, or check the model's weights."
            )
        return np.asarray(values)

    def _pass_counts(self) -> tuple[int, int, int]:
        """Return the passes so far: the masked LM's, and the classifier's forward and backward ones."""
        return self._proposer.forward_passes, self._scorer.forward_passes, self._scorer.backward_passes

    def _work_since(self, before: tuple[int, int, int]) -> Work:
        """Return the model passes made since the counts `before`, and save any newly refused texts."""
        if self._cached and len(refused := self._cached.refused) > self._n_stored_refusals:
            refusals.store(self._config.workspace, list(refused.values())[self._n_stored_refusals :])
            self._n_stored_refusals = len(refused)
        mlm, forward, backward = np.subtract(self._pass_counts(), before).tolist()
        return Work(mlm_passes=mlm, classifier_passes=forward, backward_passes=backward)


def _measure_first_pass(scorer: Scorer, masks: Sequence[Mask]) -> list[Measurement]:
    """Return each mask's score and proxy effect, without replacing any word.

    Only masks of the depth `Depth.PROXY_ONLY` get a proxy from the scorer. The others get 0, since after a
    screen the proxies are worked out later from the scores.
    """
    if masks[0].depth == Depth.PROXY_ONLY:
        scores, proxies = scorer.proxy(masks)
    else:
        scores, _ = scorer.score_variants(masks, [[]] * len(masks))
        proxies = 0 * scores  # This keeps the NaN of a refused text.
    are_cut = scorer.are_cut([mask.passage for mask in masks])
    return [
        Measurement(score, proxy, windowed=is_cut)
        for score, proxy, is_cut in zip(scores.tolist(), proxies.tolist(), are_cut, strict=True)
    ]


def _item_length(item: str | Mask) -> int:
    """Return the number of characters in a text, or in a mask's passage."""
    return len(item if isinstance(item, str) else item.passage)


def check_models(config: BuildConfig) -> None:
    """Raise `UsageError` unless this process can load the models and run them on their device."""
    check_scores(config.classifier)
    if config.classifier.needs_torch or config.replacer.model:
        from causal_ate.networks import devices, loading

        devices.check_device(config.placement.device)
        if config.replacer.model:
            loading.load(config.replacer.model, "mlm")
