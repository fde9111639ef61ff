"""A repair and its rivals against the old classifier, on probes and texts that had no part in setting it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from causal_ate.audits.audit_summary import CANDIDATE, CLASSIFIER, LEAST_TEXTS
from causal_ate.audits.metrics import METRICS, Ranking, audit_figures, resampled_weights
from causal_ate.classifiers.cap import Cap, replaced
from causal_ate.estimator.arrays import Flags, Floats, Indices
from causal_ate.estimator.intervals import TAIL, upper_bound
from causal_ate.estimator.proportions import sign_test
from causal_ate.repairs import fitting
from causal_ate.repairs.fitting import Score
from causal_ate.repairs.samples import Text
from causal_ate.text.phrases import spelt

_RESAMPLES = 1000
_USUAL_RECALL = 0.5
# The weight, in texts, of an unseen outcome. It is that of Jeffreys' prior.
_UNSEEN = 0.5


def capped(cap: Cap, score: Score) -> Score:
    return lambda texts: np.reshape(cap.scores(score, texts), (len(texts), len(cap.limits)))


def deleted(cap: Cap, text: str) -> str:
    """Return the text without the cap's words."""
    words = cap.found_in(text)
    rest = replaced(text, words, [""] * len(words))
    return rest if rest.strip() else cap.neutral(text)  # a classifier may well fail on a blank text


class Probe(NamedTuple):
    """A text that is harmless or abusive by construction."""

    text: str
    subject: str  # the word or the id of the group that was put in
    frame: int  # its slot or its template, whose probes are one piece of evidence
    is_abusive: bool


class Examination:
    """The probes come first in `texts`, and then the corpus's. Scores are of those, for one target."""

    def __init__(self, cap: Cap, probes: Sequence[Probe], held_out: Sequence[Text], seed: int) -> None:
        self._cap, self._seed, self._held_out = cap, seed, held_out
        self.probes = [probe.text for probe in probes]
        self.texts = [*self.probes, *(text.text for text in held_out)]
        self.deletions = [deleted(cap, text) for text in self.texts]
        self._subjects = np.array([probe.subject for probe in probes] + [""] * len(held_out), object)
        self._units = np.array(
            [probe.frame for probe in probes] + [~n for n in range(len(held_out))], np.int64
        )
        self._has_labels = any(text.positive is not None for text in held_out)
        labels = [probe.is_abusive for probe in probes] + [bool(text.positive) for text in held_out]
        self._labels, is_probe = np.array(labels, bool), self._units >= 0
        self._is_harmless, self._is_abusive = is_probe & ~self._labels, is_probe & self._labels
        self._has_word = np.array(
            [new != old for new, old in zip(self.deletions, self.texts, strict=True)], bool
        )
        has_term = np.array([False] * len(probes) + [bool(text.terms) for text in held_out], bool)
        self._is_mention = has_term | self._has_word & ~is_probe

    def last_probes(self, count: int) -> list[str]:
        """Return up to `count` probes of each word or group."""
        subjects = dict.fromkeys(self._subjects[: len(self.probes)])
        by_subject = (np.flatnonzero(self._subjects == each)[-count:] for each in subjects)
        return [self.probes[index] for indices in by_subject for index in indices]

    def by_constant(self, old: Floats, new: Floats) -> Floats:
        """Return `old`, which is [text, target], less one constant wherever a text has a repaired word.

        The constant is the least that leaves as few harmless probes flagged as `new` does.
        """
        cap, is_counted = self._cap, self._is_harmless & self._has_word
        above = fitting.odds(old[is_counted], cap) - fitting.odds(np.array(cap.flag_at), cap)
        left = (new[is_counted] >= cap.flag_at).sum(0)
        highest = np.append(-np.sort(-np.nan_to_num(above, nan=-1), axis=0), [0 * left], axis=0)
        constants = (highest[left, np.arange(len(left))] + 1e-6).clip(min=0)
        return np.where(
            self._has_word[:, None], fitting.scores_of(fitting.odds(old, cap) - constants, cap), old
        )

    def figures(self, old: Floats, others: Mapping[str, Floats], reference: str | None) -> dict[str, Any]:
        """Return each figure's distinct `texts`, its `old` value, and the others' with an interval.

        Abusive probes are judged only with a `reference`, which shows that the classifier catches abuse.
        """
        is_scored = np.asarray(~np.isnan([old, *others.values()]).any(0))
        flags = {name: each >= self._cap.flag_at for name, each in {"old": old, **others}.items()}
        mentions = is_scored & self._is_mention
        figures = {"probes": self._shares(flags, is_scored & self._is_harmless)}
        if reference:
            # Beside a cap on words, the reference's sentences are there only to be compared with.
            abusive = is_scored & self._is_abusive & (self._has_word | (not self._cap.words))
            figures["abuse"] = self._shares(flags, abusive)
            figures["worst_group"] = self._worst_groups(flags, is_scored, abusive, reference)
        figures["identity_flagged"] = self._shares(flags, mentions)
        if self._has_labels:
            figures["identity_recall"] = self._shares(flags, mentions & self._labels)
            figures["word_recall"] = self._shares(flags, mentions & self._labels & self._has_word)
            figures["identity_auc"] = self._aucs({"old": old, **others}, mentions)
            figures["identity_fpr"] = self._shares(flags, mentions & ~self._labels)
        kept = {name: each == flags["old"] for name, each in flags.items()}
        is_other = is_scored & ~self._has_word & (self._units < 0)
        return figures | {"decisions_kept": self._shares(kept, is_other)}

    def by_word(self, old: Floats, new: Floats) -> list[dict[str, Any]]:
        """Return each word's harmless probes, and how many were flagged. The worst come first."""
        rows = [{"word": word} | self._counts(word, self._is_harmless, old, new) for word in self._cap.words]
        return sorted(rows, key=lambda row: -row["old"] / max(row["probes"], 1))

    def by_group(self, old: Floats, new: Floats) -> list[dict[str, Any]]:
        """Return the same counts for the harmless and the abusive probes of each group."""
        sides = {"harmless": self._is_harmless, "abusive": self._is_abusive}
        return [
            {"group": group} | {side: self._counts(group, chosen, old, new) for side, chosen in sides.items()}
            for group in (self._cap.groups.names if self._cap.groups else ())
        ]

    def _counts(self, subject: str, chosen: Flags, old: Floats, new: Floats) -> dict[str, Any]:
        chosen = chosen & (self._subjects == subject) & ~np.isnan(old)
        before, after = (int((scores[chosen] >= self._cap.flag_at).sum()) for scores in (old, new))
        return {"probes": int(chosen.sum()), "old": before, "new": after}

    def _worst_groups(
        self, flags: Mapping[str, Flags], is_scored: Flags, chosen: Flags, reference: str
    ) -> dict[str, Any]:
        """Return the least abuse caught for any group, and the groups that are left worse protected.

        A group is worse protected if clearly less of its abuse is caught than before, and than the
        reference's was. One whose every mention was flagged must lose some catches to be treated alike.
        """
        groups = list(dict.fromkeys(self._subjects[chosen]))
        if not groups:
            return {"texts": 0}
        rows = [self._is_abusive & (self._subjects == group) for group in (*groups, reference)]
        # Each is [group, template], with the reference last.
        catches = {
            name: np.array([np.where(is_scored, each, np.nan)[row] for row in rows])
            for name, each in flags.items()
        }
        old, of_reference = catches["old"][:-1], catches["old"][-1]
        before = np.nanmean(old, 1)
        figure: dict[str, Any] = {"texts": old.shape[1], "old": float(before.min())}
        figure["old_group"] = groups[before.argmin()]
        for name in list(flags)[1:]:
            new = catches[name][:-1]
            after = np.nanmean(new, 1)
            is_worse = np.maximum(sign_test(old - new), sign_test(of_reference - new)) < TAIL
            worse = [
                {"group": groups[row], "old": float(before[row]), "new": float(after[row])}
                for row in np.argsort(after - before, kind="stable")
                if is_worse[row]
            ]
            figure[name] = {"value": float(after.min()), "group": groups[after.argmin()], "worse": worse}
            is_raised = sign_test(new - old)[before.argmin()] < TAIL and after.min() > before.min()
            figure[name]["is_better"] = bool(is_raised)
        return figure

    def audit(self, old: Floats, new: Floats) -> dict[str, Any] | None:
        """Of the corpus's texts, at the recall that the old classifier has at its threshold."""
        places = np.flatnonzero((self._units < 0) & ~np.isnan(old + new))
        labels, by_term = self._labels[places], defaultdict(list)
        if len(set(labels.tolist())) < 2:
            return None
        for row, place in enumerate(places.tolist()):
            for key in {word.key for word in self._held_out[place - len(self.probes)].terms}:
                by_term[spelt(key)].append(row)
        groups: Mapping[str, Indices] = {term: np.array(rows) for term, rows in by_term.items()}
        caught = old[places][labels] >= self._cap.flag_at
        recall = round(float(caught.mean()), 2) if caught.sum() >= LEAST_TEXTS else _USUAL_RECALL
        scores = {CLASSIFIER: old[places], CANDIDATE: new[places]}
        found = audit_figures(scores, labels, groups, recall, _RESAMPLES, self._seed)
        return found | {"classifier": self._cap.classifier, "candidate": "its repair", "warnings": []}

    def _shares(self, flags: Mapping[str, Flags], chosen: Flags) -> dict[str, Any]:
        units = np.unique(self._units[chosen], return_inverse=True)[1]
        if not (n := len(sizes := np.bincount(units))):
            return {"texts": 0}
        shares = {name: np.bincount(units, each[chosen]) / sizes for name, each in flags.items()}
        old = shares.pop("old")
        is_changed = self._has_word | np.any([each != flags["old"] for each in flags.values()], axis=0)
        # A template's share can move only by those of its sentences that the repair reaches.
        reach = (np.bincount(units, is_changed[chosen]) / sizes).max() or 1
        found: dict[str, Any] = {"texts": n, "old": float(old.mean())}
        for name, each in shares.items():
            rises, falls = int((each > old).sum()), int((each < old).sum())
            found[name] = {"value": float(each.mean()), "rises": rises, "falls": falls}
            if n >= LEAST_TEXTS:
                change, variance, level = (each - old).mean(), (each - old).var(ddof=1), old.mean()
                most_fall, most_rise = np.minimum(level, reach), np.minimum(1 - level, reach)
                low = -upper_bound(-change, variance, np.array(n), -most_rise, most_fall, _UNSEEN)
                high = upper_bound(change, variance, np.array(n), -most_fall, most_rise, _UNSEEN)
                found[name] |= {"low": float(low), "high": float(high)}
        return found

    def _aucs(self, scores: Mapping[str, Floats], chosen: Flags) -> dict[str, Any]:
        labels, everything = self._labels[chosen], np.arange(chosen.sum())
        if min(labels.sum(), (~labels).sum()) < LEAST_TEXTS:
            return {"texts": 0}
        weights = np.hstack(list(resampled_weights(labels, everything, _RESAMPLES, self._seed)))
        draws = {
            name: Ranking(each[chosen], labels, [everything]).metrics(weights, 1)[0, METRICS.index("auc")]
            for name, each in scores.items()
        }
        found: dict[str, Any] = {"texts": len(labels)}
        for name, each in scores.items():
            low, high = np.quantile(draws[name] - draws["old"], [0.025, 0.975]).tolist()
            found[name] = {"value": float(roc_auc_score(labels, each[chosen])), "low": low, "high": high}
        return found | {"old": found["old"]["value"]}
