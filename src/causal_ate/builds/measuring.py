"""The effect of each mask: replacements from the replacer, scores from the classifier."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.builds import refusals
from causal_ate.builds.budget_planning import open_fit_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Work
from causal_ate.builds.score_cache import Cached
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
from causal_ate.runtime.checkpoints import Results
from causal_ate.runtime.hashing import fingerprint, text_id
from causal_ate.runtime.ledger import Ledger
from causal_ate.runtime.pacing import Pacer
from causal_ate.runtime.rounds import Operation, Request
from causal_ate.text.masks import PROXY, Mask

# One piece already fills the device, builds share networks, and a user's function may not be safe in threads.
_LOCK = threading.Lock()
# A round looks at its budget again after so many claims, whose retries the reserve can still pay for.
_CLAIMS_PER_STEP = 4


class Measurer:
    """Holds the models of one build."""

    def __init__(self, config: BuildConfig, lexicon: Lexicon, ledger: Ledger | None = None) -> None:
        """With no `ledger` it keeps no score."""
        classifier, settings = config.classifier, config.settings
        self._config, self.ledger = config, ledger
        self._own = config.scorer(lexicon)
        rule = None if classifier.is_known_by_revision else settings.rule
        self._cached = Cached(self._own, ledger, classifier.name, rule) if ledger else None
        self._proposer = config.replacer.load(config.placement)
        self._pacers: defaultdict[object, Pacer] = defaultdict(Pacer)  # one for each kind of work
        self._refusals = 0

    def measure_piece(self, piece: Piece, stats: CorpusStats, results: Results) -> tuple[pa.Table, Work]:
        """Stores each step as it ends. A runner that repeats the piece finds what its last try finished."""
        workspace = self._config.workspace
        name = f"{workspace.build_id}-{piece.name}"
        tables = list(results.stored(name, planning.MEASURED))
        done = {place for table in tables for place in planning.places(table)}
        passes, depth = [], piece.masks[0].depth
        waiting = [m for m in piece.masks if (m.text_id, m.start, m.end, m.depth) not in done]
        for masks in self._pacers[is_first_pass(depth)].steps(
            waiting, self.ledger.step if self.ledger else None
        ):
            with workspace.step():
                measurements, counts = self.measure(masks, is_screened=stats.after_screen is not None)
            tables.append(planning.measured_table(masks, measurements))
            results.store(name, tables[-1])
            passes.append(counts)
        return concat(tables, planning.MEASURED), Work.total(passes)

    def measure(self, masks: Sequence[Mask], is_screened: bool = False) -> tuple[list[Measurement], Work]:
        """A measurement for each mask, and the passes of each model. All are in a first pass, or none."""
        # A scorer with a way of its own reads masks as tokens or sums, and shares their work by itself.
        reads_masks = self._config.learner or (type(self._own).proxy is not Scorer.proxy and not is_screened)
        scorer = self._own if reads_masks else self._cached or self._own
        with _LOCK:
            before = self._passes()
            if not is_first_pass(masks[0].depth):
                measurements = scorer.measure(
                    masks, StoredFirst(self._proposer), self._config.settings.flag_at
                )
            else:
                if masks[0].depth == PROXY:
                    scores, proxies = scorer.proxy(masks)
                else:
                    scores, _ = scorer.score_variants(masks, [[]] * len(masks))
                    proxies = 0 * scores
                are_cut = scorer.are_cut([mask.passage for mask in masks])
                measurements = [
                    Measurement(score, proxy, windowed=is_cut)
                    for score, proxy, is_cut in zip(scores.tolist(), proxies.tolist(), are_cut, strict=True)
                ]
            work = self._work_since(before)
        if self.ledger and not self._config.classifier.may_refuse:
            self._check_finite([measurement.effects for measurement in measurements])
        return measurements, work

    def affordable(self, request: Request) -> Request:
        """Return the request without the texts that its budget does not reach."""
        if request.operation is not Operation.SCORE or request.needs_all:
            return request
        if not self.ledger or self.ledger.limit is None:
            return request
        count = self.ledger.affordable(list(map(text_id, request.items)), request.keep)
        return replace(request, items=request.items[:count])

    def answer(self, request: Request) -> tuple[list[Any], Work]:
        """Return the answer for each item of a request, and the passes of each model that it took."""
        operation, values = request.operation, list[Any]()
        with _LOCK:
            before = self._passes()
            is_paced = operation in (Operation.SCORE, Operation.OFFER, Operation.FIT)
            claim = self.ledger.step if self.ledger else None
            most = request.step or (claim and _CLAIMS_PER_STEP * claim)
            steps = (
                self._pacers[operation].slices(request.items, _length, most) if is_paced else [request.items]
            )
            for items in steps:
                with self._config.workspace.step():
                    # Retries may have spent what the plan had for these.
                    step = self.affordable(replace(request, items=items, keep=0))
                    values += self._answer(request, step.items) + [None] * (len(items) - len(step.items))
            return values, self._work_since(before)

    def _answer(self, request: Request, items: Sequence[Any]) -> list[Any]:
        match request.operation:
            case Operation.SCORE:
                scores = (self._cached or self._own).score_texts(items)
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
        asked = fingerprint(list(words))
        ids = [text_id(f"{asked} {mask.start} {mask.end} {mask.passage}") for mask in masks]
        by_id = dict(zip(ids, masks, strict=True))

        def compute(some: list[bytes]) -> Floats:
            chances = self._check_finite(self._proposer.chances([by_id[each] for each in some], words))
            return np.asarray(chances.sum(1, keepdims=True))

        return [fit for (fit,) in self._fit_ledger.scores(ids, compute)]

    @cached_property
    def _fit_ledger(self) -> Ledger:
        return open_fit_ledger(self._config)

    def _check_finite(self, values: Any) -> Floats:
        if not np.isfinite(values).all():
            raise UsageError(
                f"A model's output was not a number, in {self._config.placement.dtype}. "
                "Use `dtype='float32'`, or check the model's weights."
            )
        return np.asarray(values)

    def _passes(self) -> tuple[int, int, int]:
        return self._proposer.forward_passes, self._own.forward_passes, self._own.backward_passes

    def _work_since(self, before: tuple[int, int, int]) -> Work:
        if self._cached and len(refused := self._cached.refused) > self._refusals:
            refusals.store(self._config.workspace, list(refused.values())[self._refusals :])
            self._refusals = len(refused)
        mlm, forward, backward = np.subtract(self._passes(), before).tolist()
        return Work(mlm_passes=mlm, classifier_passes=forward, backward_passes=backward)


def _length(item: str | Mask) -> int:
    return len(item if isinstance(item, str) else item.passage)


def check_models(config: BuildConfig) -> None:
    """That this process can open them, and run on their device."""
    check_scores(config.classifier)
    if config.classifier.needs_torch or config.replacer.model:
        from causal_ate.networks import devices, loading

        devices.try_device(config.placement.device)
        if config.replacer.model:
            loading.load(config.replacer.model, "mlm")
