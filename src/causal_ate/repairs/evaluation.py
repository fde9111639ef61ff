"""Comparing a repair, and two simpler baselines, with the old classifier on texts that had no part in it.

The figures go into `repair.json`, whose keys call a harmless test sentence a "probe". A text "with a term"
names a group or, in a repair of listed words, has one of those words.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from causal_ate.audits.audit_summary import CANDIDATE, CLASSIFIER, MIN_BOOTSTRAP_TEXTS
from causal_ate.audits.metrics import METRICS, RankedScores, audit_figures, resampled_weights
from causal_ate.classifiers.cap import Cap, replace_spans
from causal_ate.estimator.arrays import Booleans, Floats, Indices
from causal_ate.estimator.intervals import TAIL, bootstrap_upper_bound
from causal_ate.estimator.proportions import sign_test
from causal_ate.repairs import fitting
from causal_ate.repairs.fitting import ArrayScorer
from causal_ate.repairs.samples import SampledText
from causal_ate.text.phrases import key_with_spaces

_RESAMPLES = 1000
# The recall at which the audit compares the classifiers, if the old one catches too few texts to give its
# own.
_FALLBACK_RECALL = 0.5
# The weight, in texts, that an interval gives to an outcome that was not seen. It is that of Jeffreys' prior.
_UNSEEN_WEIGHT = 0.5


def with_rule(cap: Cap, score: ArrayScorer) -> ArrayScorer:
    """Return a function that scores texts as `score` does, and then applies the rule of `cap`."""
    return lambda texts: np.reshape(cap.scores(score, texts), (len(texts), len(cap.limits)))


def _delete_words(cap: Cap, text: str) -> str:
    """Return `text` with the rule's words deleted, or with stand-ins if nothing would be left."""
    words = cap.found_in(text)
    rest = replace_spans(text, words, [""] * len(words))
    return rest if rest.strip() else cap.with_stand_ins(text)  # a classifier may well fail on a blank text


class TestSentence(NamedTuple):
    """A template filled with a word or a group, which is harmless or abusive by construction."""

    text: str
    subject: str  # the word that was put in, or the id of the group
    template: int  # its index; all the sentences of one template are one piece of evidence
    is_abusive: bool


class EvaluationSet:
    """The test sentences and the held-out real texts that judge a repair, and the figures computed on them.

    The methods take arrays with a score for each of `texts`, for one target unless they say otherwise. `old`
    holds the old classifier's scores, and NaN stands for a text that it refused.

    Attributes:
        sentences: The texts of the test sentences.
        texts: Those sentences, followed by the held-out texts of the corpus.
        texts_without_words: Each of `texts` with the repaired words deleted, for the baseline that does so.
    """

    def __init__(
        self, cap: Cap, sentences: Sequence[TestSentence], held_out: Sequence[SampledText], seed: int
    ) -> None:
        self._cap, self._seed, self._held_out = cap, seed, held_out
        self.sentences = [sentence.text for sentence in sentences]
        self.texts = [*self.sentences, *(text.text for text in held_out)]
        self.texts_without_words = [_delete_words(cap, text) for text in self.texts]
        self._is_real = np.arange(len(self.texts)) >= len(sentences)
        self._subjects = np.array([sentence.subject for sentence in sentences] + [""] * len(held_out), object)
        # The texts of a cluster are one piece of evidence. A template's sentences form one, and each real
        # text is one by itself, with a negative number that no template has.
        clusters = [sentence.template for sentence in sentences] + [-1 - n for n in range(len(held_out))]
        self._clusters = np.array(clusters, np.int64)
        self._has_labels = any(text.positive is not None for text in held_out)
        labels = [sentence.is_abusive for sentence in sentences] + [bool(text.positive) for text in held_out]
        self._labels = np.array(labels, bool)
        self._is_harmless_sentence = ~self._is_real & ~self._labels
        self._is_abusive_sentence = ~self._is_real & self._labels
        self._has_repaired_word = np.array(
            [new != old for new, old in zip(self.texts_without_words, self.texts, strict=True)], bool
        )
        has_term = np.array([False] * len(sentences) + [bool(text.terms) for text in held_out], bool)
        self._is_real_with_term = self._is_real & (has_term | self._has_repaired_word)

    def last_sentences(self, count: int) -> list[str]:
        """Return the last `count` test sentences of each word or group, or all if it has fewer."""
        subjects = dict.fromkeys(self._subjects[: len(self.sentences)])
        by_subject = (np.flatnonzero(self._subjects == subject)[-count:] for subject in subjects)
        return [self.sentences[index] for indices in by_subject for index in indices]

    def constant_baseline(self, old: Floats, new: Floats) -> Floats:
        """Return the scores of a baseline that lowers every text with a repaired word by one constant.

        The constant, in log-odds, is the smallest that leaves as few harmless test sentences flagged as the
        repair's scores `new` do. All three arrays are [text, target], and each target has its own constant.
        """
        cap, is_counted = self._cap, self._is_harmless_sentence & self._has_repaired_word
        threshold = fitting.log_odds(np.array(cap.flag_at), cap)
        # A refused sentence counts as lying below the threshold.
        above_threshold = np.nan_to_num(fitting.log_odds(old[is_counted], cap) - threshold, nan=-1)
        n_flagged = (new[is_counted] >= cap.flag_at).sum(0)
        # The constant must take the next highest sentence just below the threshold. The row of zeros serves a
        # target that leaves every sentence flagged.
        descending = np.append(-np.sort(-above_threshold, axis=0), [np.zeros_like(n_flagged)], axis=0)
        constants = (descending[n_flagged, np.arange(len(n_flagged))] + 1e-6).clip(min=0)
        lowered = fitting.scores_from_log_odds(fitting.log_odds(old, cap) - constants, cap)
        return np.where(self._has_repaired_word[:, None], lowered, old)

    def figures(self, old: Floats, by_method: Mapping[str, Floats], reference: str | None) -> dict[str, Any]:
        """Compare each method's scores with the `old` ones, and return the `figures` of `repair.json`.

        Args:
            old: The old classifier's scores.
            by_method: The scores of each repair or baseline, by its name.
            reference: The id of the reference group. None means that the classifier is not known to catch
                abuse, so the abusive test sentences are left out.

        Returns:
            The figures below. Each has its number of distinct `texts`, its `old` value, and a value for each
            method. The four that need labels are left out if there are none.

            - `probes`: the share of the harmless test sentences that is flagged.
            - `abuse` and `worst_group`: the recall of the abusive ones, over all groups and for the worst.
            - `identity_flagged`: the share of the real texts with a term that is flagged.
            - `identity_recall`, `identity_fpr` and `identity_auc`: their recall, false alarms and AUC.
            - `word_recall`: the recall of those that have a word or a name which the rule covers.
            - `decisions_kept`: the share of the real texts with no such word that keep their decision.
        """
        scores = {"old": old, **by_method}
        is_scored = np.asarray(~np.isnan(list(scores.values())).any(0))
        flags = {name: values >= self._cap.flag_at for name, values in scores.items()}
        figures = {"probes": self._compare_shares(flags, is_scored & self._is_harmless_sentence)}
        if reference:
            is_abusive = is_scored & self._is_abusive_sentence
            if self._cap.words:
                # The reference's sentences are then there only to be compared with.
                is_abusive &= self._has_repaired_word
            figures["abuse"] = self._compare_shares(flags, is_abusive)
            figures["worst_group"] = self._compare_worst_groups(flags, is_scored, is_abusive, reference)
        has_term = is_scored & self._is_real_with_term
        figures["identity_flagged"] = self._compare_shares(flags, has_term)
        if self._has_labels:
            is_positive = has_term & self._labels
            figures["identity_recall"] = self._compare_shares(flags, is_positive)
            figures["word_recall"] = self._compare_shares(flags, is_positive & self._has_repaired_word)
            figures["identity_auc"] = self._compare_aucs(scores, has_term)
            figures["identity_fpr"] = self._compare_shares(flags, has_term & ~self._labels)
        keeps_decision = {name: is_flagged == flags["old"] for name, is_flagged in flags.items()}
        is_other = is_scored & self._is_real & ~self._has_repaired_word
        return figures | {"decisions_kept": self._compare_shares(keeps_decision, is_other)}

    def counts_by_word(self, old: Floats, new: Floats) -> list[dict[str, Any]]:
        """Count each listed word's harmless test sentences, and how many are flagged before and after.

        A row has the keys `word`, `probes`, `old` and `new`. The word that was flagged most often comes
        first.
        """
        rows = [
            {"word": word} | self._count_flags(word, self._is_harmless_sentence, old, new)
            for word in self._cap.words
        ]
        return sorted(rows, key=lambda row: -row["old"] / max(row["probes"], 1))

    def counts_by_group(self, old: Floats, new: Floats) -> list[dict[str, Any]]:
        """Count each group's harmless and abusive test sentences, and how many are flagged before and after.

        A row has the `group`, and under `harmless` and `abusive` the counts `probes`, `old` and `new`. A
        repair of listed words has no rows.
        """
        return [
            {
                "group": group,
                "harmless": self._count_flags(group, self._is_harmless_sentence, old, new),
                "abusive": self._count_flags(group, self._is_abusive_sentence, old, new),
            }
            for group in (self._cap.groups.names if self._cap.groups else ())
        ]

    def _count_flags(self, subject: str, is_selected: Booleans, old: Floats, new: Floats) -> dict[str, Any]:
        """Count one word's or group's selected sentences as `probes`, and the flagged as `old` and `new`."""
        is_counted = is_selected & (self._subjects == subject) & ~np.isnan(old)
        before, after = (int((scores[is_counted] >= self._cap.flag_at).sum()) for scores in (old, new))
        return {"probes": int(is_counted.sum()), "old": before, "new": after}

    def _compare_worst_groups(
        self, flags: Mapping[str, Booleans], is_scored: Booleans, is_selected: Booleans, reference: str
    ) -> dict[str, Any]:
        """Return the lowest recall of any group under each method, and the groups that it protects worse.

        A group is worse protected if significantly less of its abuse is caught than before, and also than the
        reference's was. The second test is needed because a group whose every mention was flagged must lose
        some catches to be treated like the others.

        Args:
            flags: Which texts are flagged, under "old" and under each method's name.
            is_scored: Which texts have a score under every method.
            is_selected: The abusive test sentences whose groups are compared.
            reference: The id of the reference group.

        Returns:
            The number of templates as `texts`, the `old` lowest recall and its `old_group`. Each method has
            its lowest recall as `value`, that `group`, the `worse` protected groups, and `is_better` if the
            lowest recall rose and the group that had it gained significantly.
        """
        groups = list(dict.fromkeys(self._subjects[is_selected]))
        if not groups:
            return {"texts": 0}
        selections = [self._is_abusive_sentence & (self._subjects == group) for group in (*groups, reference)]
        # Each array is [group, template], with the reference last and NaN for a sentence with no score.
        catches = {
            name: np.array([np.where(is_scored, is_flagged, np.nan)[rows] for rows in selections])
            for name, is_flagged in flags.items()
        }
        old_with_reference = catches.pop("old")
        old, old_reference = old_with_reference[:-1], old_with_reference[-1]
        old_recalls = np.nanmean(old, 1)
        old_worst = old_recalls.argmin()
        figure: dict[str, Any] = {
            "texts": old.shape[1],
            "old": float(old_recalls.min()),
            "old_group": groups[old_worst],
        }
        for name, new_with_reference in catches.items():
            new = new_with_reference[:-1]
            new_recalls = np.nanmean(new, 1)
            is_worse = np.maximum(sign_test(old - new), sign_test(old_reference - new)) < TAIL
            worse = [
                {"group": groups[row], "old": float(old_recalls[row]), "new": float(new_recalls[row])}
                for row in np.argsort(new_recalls - old_recalls, kind="stable")
                if is_worse[row]
            ]
            is_better = sign_test(new - old)[old_worst] < TAIL and new_recalls.min() > old_recalls.min()
            figure[name] = {
                "value": float(new_recalls.min()),
                "group": groups[new_recalls.argmin()],
                "worse": worse,
                "is_better": bool(is_better),
            }
        return figure

    def audit(self, old: Floats, new: Floats) -> dict[str, Any] | None:
        """Return an audit's figures for the `old` scores against the `new`, on the held-out real texts.

        Both are compared at the recall that the old classifier has at its threshold. The result is None
        unless there are both harmless and abusive texts.
        """
        indices = np.flatnonzero(self._is_real & ~np.isnan(old + new))
        labels = self._labels[indices]
        if len(set(labels.tolist())) < 2:
            return None
        rows_by_term = defaultdict(list)
        for row, index in enumerate(indices.tolist()):
            for key in {word.key for word in self._held_out[index - len(self.sentences)].terms}:
                rows_by_term[key_with_spaces(key)].append(row)
        by_term: Mapping[str, Indices] = {term: np.array(rows) for term, rows in rows_by_term.items()}
        is_caught = old[indices][labels] >= self._cap.flag_at
        recall = (
            round(float(is_caught.mean()), 2) if is_caught.sum() >= MIN_BOOTSTRAP_TEXTS else _FALLBACK_RECALL
        )
        scores = {CLASSIFIER: old[indices], CANDIDATE: new[indices]}
        figures = audit_figures(scores, labels, by_term, recall, _RESAMPLES, self._seed)
        return figures | {"classifier": self._cap.classifier, "candidate": "its repair", "warnings": []}

    def _compare_shares(self, flags: Mapping[str, Booleans], is_selected: Booleans) -> dict[str, Any]:
        """Return the share of the selected texts for which `flags` is true, before and under each method.

        `flags` has an array under "old" and under each method's name. All the sentences of one template count
        as one text. The result has the number of `texts` and the `old` share. Each method has its share as
        `value`, the numbers of texts that went up and down as `rises` and `falls`, and with enough texts the
        95% interval of its change as `low` and `high`.
        """
        _, clusters = np.unique(self._clusters[is_selected], return_inverse=True)
        sizes = np.bincount(clusters)
        n = len(sizes)
        if not n:
            return {"texts": 0}
        shares = {name: np.bincount(clusters, values[is_selected]) / sizes for name, values in flags.items()}
        old = shares.pop("old")
        has_changed = np.any([values != flags["old"] for values in flags.values()], axis=0)
        may_change = self._has_repaired_word | has_changed
        # A template's share can move only by those of its sentences that the repair reaches. If it reaches no
        # text at all, the interval allows for any move.
        max_move = (np.bincount(clusters, may_change[is_selected]) / sizes).max() or 1
        figure: dict[str, Any] = {"texts": n, "old": float(old.mean())}
        for name, new in shares.items():
            rises, falls = int((new > old).sum()), int((new < old).sum())
            figure[name] = {"value": float(new.mean()), "rises": rises, "falls": falls}
            if n >= MIN_BOOTSTRAP_TEXTS:
                change, variance = (new - old).mean(), (new - old).var(ddof=1)
                max_fall, max_rise = np.minimum(old.mean(), max_move), np.minimum(1 - old.mean(), max_move)
                low = -bootstrap_upper_bound(
                    -change, variance, np.array(n), -max_rise, max_fall, _UNSEEN_WEIGHT
                )
                high = bootstrap_upper_bound(
                    change, variance, np.array(n), -max_fall, max_rise, _UNSEEN_WEIGHT
                )
                figure[name] |= {"low": float(low), "high": float(high)}
        return figure

    def _compare_aucs(self, scores: Mapping[str, Floats], is_selected: Booleans) -> dict[str, Any]:
        """Return the AUC of the selected texts before and under each method, with each change's interval.

        `scores` has an array under "old" and under each method's name. The result has the number of `texts`,
        the `old` AUC, and for each method its `value` and a paired bootstrap's `low` and `high`. With too few
        texts of either label, it says only that `texts` is 0.
        """
        labels, all_rows = self._labels[is_selected], np.arange(is_selected.sum())
        if min(labels.sum(), (~labels).sum()) < MIN_BOOTSTRAP_TEXTS:
            return {"texts": 0}
        weights = np.hstack(list(resampled_weights(labels, all_rows, _RESAMPLES, self._seed)))
        resampled = {
            name: RankedScores(values[is_selected], labels, [all_rows]).metrics(weights, 1)[
                0, METRICS.index("auc")
            ]
            for name, values in scores.items()
        }
        figure: dict[str, Any] = {"texts": len(labels)}
        for name, values in scores.items():
            auc = float(roc_auc_score(labels, values[is_selected]))
            low, high = np.quantile(resampled[name] - resampled["old"], [0.025, 0.975]).tolist()
            figure[name] = auc if name == "old" else {"value": auc, "low": low, "high": high}
        return figure
