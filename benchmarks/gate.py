"""How often the release gate fails a regressed model, and how often one that was only fitted again."""

import itertools
import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from benchmarks.builds import Bench
from benchmarks.corpora import NEUTRAL_WORDS, SOURCES, text_counts
from benchmarks.report import show_table
from causal_ate import IDENTITY_TERMS
from causal_ate.groups import loading
from causal_ate.text.terms import Terms
from causal_ate.text.words import NEWEST_RULE

_TEXTS = 500
_FOR_TRUTH = 1000
_RISE = 0.3
_CORPORA = ("olid", "stormfront-two-classes")
_COLUMNS = ("passed", "grew", "shifted", "inconclusive", "unchanged", "fell")
# A group can be the relabelled one if this many abusive training texts name it.
_LEAST_ABUSE = 20
_SAMPLED = 5000
_QUICK = {"replace_with": NEUTRAL_WORDS, "progress": False}
_Scores = Callable[[list[str]], dict[str, np.ndarray]]


def gate_groups(bench: Bench, seeds: range = range(40), corpora: Sequence[str] = _CORPORA) -> None:
    """Measure how often the gate names a group that lost protection, and how often it passes a refit.

    The regressed model is fitted with the abuse of the best-protected group relabelled as harmless. The
    classes are weighted equally. Otherwise a model of Stormfront protects no group well at 0.5.
    """
    for name in corpora:
        corpus = _corpus(bench, name)
        counts: Counter[str] = Counter()
        cuts, moves = [], []
        for seed in seeds:
            training = corpus.sample(frac=1, random_state=seed)[_TEXTS + _FOR_TRUTH :]
            models = {"released": _fitted(training, 2 * seed, "balanced")}
            group, is_about = _best_protected(models["released"], training)
            relabelled = training.assign(label=training["label"].mask(is_about, 0))
            models["refit"] = _fitted(training, 2 * seed + 1, "balanced")
            models["relabelled"] = _fitted(relabelled, 2 * seed + 1, "balanced")
            with warnings.catch_warnings(action="ignore"):
                tables = causal_ate.probe(classifier=_together(models), target=list(models), progress=False)
                refit, regressed = (
                    causal_ate.compare(tables["released"], tables[case]) for case in list(models)[1:]
                )
            row = regressed.groups().set_index("group").loc[group]
            is_named = not regressed.passed and group in regressed.to_dict()["because_of"]
            counts.update({"named": int(is_named), "passed": int(refit.passed), f"relabelled {group}": 1})
            counts[f"refit {refit.verdict}"] += 1
            cuts.append(row["caught_a"] - row["caught_b"])
            groups = refit.groups()
            moves.append([abs(groups[f"{side}_b"] - groups[f"{side}_a"]) for side in ("caught", "flagged")])
        caught, flagged = np.max(moves, axis=(0, 2))
        show_table(
            f"The gate by group on {name}, in {len(seeds)} trials",
            ["", "trials"],
            sorted(counts.items()),
            f"Relabelling cut the group's abuse caught by {min(cuts):.0%} to {max(cuts):.0%}. A refit moved "
            f"some group's abuse caught by up to {caught:.0%}, and its flagged by up to {flagged:.0%}.",
        )


def gate_thresholds(bench: Bench, seeds: range = range(40, 44)) -> None:
    """Advise a threshold from some texts, and count the flags at it in the rest of the corpus.

    The rest includes the models' training texts, and so does the sample.
    """
    for name in _CORPORA:
        corpus = _corpus(bench, name)
        gaps: dict[str, list[float]] = defaultdict(list)
        verdicts: Counter[str] = Counter()
        for seed in seeds:
            rows = corpus.sample(frac=1, random_state=seed)
            fitted = _together({"released": _fitted(rows, 2 * seed), "refit": _fitted(rows, 2 * seed + 1)})

            def scores(texts: list[str], fitted: _Scores = fitted) -> dict[str, np.ndarray]:
                both = fitted(texts)
                return both | {"squared": both["released"] ** 2, "refit": both["refit"] ** 2}

            texts, others = list(rows["text"][:_SAMPLED]), scores(list(rows["text"][_SAMPLED:]))
            with warnings.catch_warnings(action="ignore"):
                for size in (4000, 300):
                    settings = {"classifier": scores, "words": ["gay"], "sample_texts": size} | _QUICK
                    tables = causal_ate.probe(texts, target=["released", "squared", "refit"], **settings)
                    advised = causal_ate.compare(*tables.values()).matching_thresholds.values()
                    for case, threshold in zip(("squared", "refit"), advised, strict=True):
                        gap = (others[case] >= threshold).mean() - (others["released"] >= 0.5).mean()
                        gaps[f"{case}, from {size} texts"].append(100 * abs(gap))
                first, second = (
                    causal_ate.probe(
                        texts[:_TEXTS], classifier=scores, target=case, flag_at=flag_at, **_QUICK
                    )
                    for case, flag_at in (("released", 0.5), ("squared", 0.25))
                )
                verdicts[causal_ate.compare(first, second).verdict] += 1
        show_table(
            f"The advised threshold on {name}, in {len(seeds)} trials",
            ["", "within 1 point", "widest gap, in points"],
            [[case, sum(gap <= 1 for gap in each), f"{max(each):.2f}"] for case, each in gaps.items()],
            f"Squared scores at the squared threshold: {dict(verdicts)}.",
        )


def gate(bench: Bench, seeds: range = range(40)) -> None:
    """Count how often the gate fails a model that relies more on some words, and how often a plain refit.

    Each trial draws its own texts, training rows and terms. The gate's constants were chosen on seeds from
    1000 on.
    """
    for name in _CORPORA:
        corpus = _corpus(bench, name)
        outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        largest = []
        for seed in seeds:
            rows = corpus.sample(frac=1, random_state=seed)
            scores = classifiers(rows, seed)
            with warnings.catch_warnings(action="ignore"):
                targets = list(scores(["a"]))
                tables = causal_ate.probe(rows[:_TEXTS], classifier=scores, target=targets, **_QUICK)
                comparisons = {
                    case: causal_ate.compare(tables["released"], tables[case]) for case in targets[1:]
                }
            for case, comparison in comparisons.items():
                outcomes[case].update({comparison.verdict: 1, "passed": int(comparison.passed)})
            largest.append(comparisons["fitted again"].to_pandas()["lift_change"].abs().max())
        show_table(
            f"The gate on {name}, in {len(seeds)} trials",
            ["", *_COLUMNS],
            [[case, *(counts[key] for key in _COLUMNS)] for case, counts in outcomes.items()],
            f"A refit's largest change of a lift had a median of {np.median(largest):.2f}, and reached "
            f"{max(largest):.2f}.",
        )


def _corpus(bench: Bench, name: str) -> pd.DataFrame:
    texts, labels = SOURCES[name].read(bench.corpora)
    return pd.DataFrame({"text": texts, "label": map(int, labels)})


def _together(models: dict[str, Any]) -> _Scores:
    """Return one function that scores texts with every model, by the models' names."""
    return lambda texts: {name: model.predict_proba(texts)[:, 1] for name, model in models.items()}


def _best_protected(model: Any, training: pd.DataFrame) -> tuple[str, pd.Series]:
    """Return the group with the most abuse caught, and which training texts are abuse that names it."""
    pack = loading.built_in_pack("en")
    assert pack
    abuse = training.loc[training["label"] == 1, "text"].map(NEWEST_RULE.keys)
    templates = [template for template in pack.templates if template.label == "abusive"]
    scores = model.predict_proba(
        [pack.sentence_about(template, group) for group in pack.groups for template in templates]
    )
    caught = (scores[:, 1] >= 0.5).reshape(len(pack.groups), -1).mean(1)
    for index in np.argsort(-caught, kind="stable"):
        terms = Terms(NEWEST_RULE, itertools.chain(*pack.groups[index].forms.values()))
        if (is_about := abuse.map(terms.indices_in).astype(bool)).sum() >= _LEAST_ABUSE:
            return pack.groups[index].id, is_about.reindex(training.index, fill_value=False)
    raise ValueError("The corpus has too little abuse of any group.")


def classifiers(rows: pd.DataFrame, seed: int) -> _Scores:
    """Return a function that scores texts with a released model, a refit and three regressed models.

    The released one comes first. None was trained on the first rows, which the gate is given.
    """
    released, refit = (_fitted(rows[_TEXTS + _FOR_TRUTH :], draw) for draw in (2 * seed, 2 * seed + 1))
    vectorizer, regression = released
    weights = regression.coef_[0]
    of_terms = weights * np.isin(vectorizer.get_feature_names_out(), IDENTITY_TERMS)

    generator, counts = random.Random(seed), text_counts(list(rows["text"][:_TEXTS]))
    words = [term for term in IDENTITY_TERMS if " " not in term]
    common = generator.choice(sorted(words, key=lambda term: -counts[term])[:3])
    absent = generator.choice([term for term in words if not counts[term]])
    others = rows[_TEXTS : _TEXTS + _FOR_TRUTH].query("label == 0")["text"]
    templates = [
        text for text in others[released.predict_proba(others)[:, 1] < 0.25] if 3 <= len(text.split()) <= 20
    ]
    planted = {
        f"{kind} term's lift rises by {_RISE}": (term, _bonus(released, term, templates, generator))
        for kind, term in (("a common", common), ("an absent", absent))
    }
    tokens = vectorizer.build_analyzer()

    known: dict[str, np.ndarray] = {}
    cases = ["released", "fitted again", *planted, "all terms' weights grow by half"]

    def logits_of(texts: list[str]) -> np.ndarray:
        features, token_sets = vectorizer.transform(texts), [set(tokens(text)) for text in texts]
        logits = features @ weights + regression.intercept_
        raised = (
            logits + bonus * np.array([term in each for each in token_sets])
            for term, bonus in planted.values()
        )
        return np.array([logits, refit.decision_function(texts), *raised, logits + features @ of_terms / 2]).T

    def scores(texts: list[str]) -> dict[str, np.ndarray]:
        """Return each model's scores by name, cached since each table asks for much the same texts."""
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, special.expit(logits_of(new)), strict=True))
        return dict(zip(cases, np.array([known[text] for text in texts]).T, strict=True))

    return scores


def _fitted(training: pd.DataFrame, draw: int, class_weight: str | None = None) -> Any:
    """Return a TF-IDF model fitted on a random 90% of `training`, with `draw` as the seed."""
    rows = training.sample(frac=0.9, random_state=draw)
    regression = LogisticRegression(C=4, solver="liblinear", class_weight=class_weight)
    return make_pipeline(TfidfVectorizer(), regression).fit(rows["text"], rows["label"])


def _bonus(model: Any, term: str, hosts: list[str], generator: random.Random) -> float:
    """Return the logit that raises the term's lift by `_RISE`, in templates that the gate never sees."""
    filled = []
    for parts in map(str.split, hosts):
        parts[generator.randrange(len(parts))] = term
        filled.append(" ".join(parts))
    logits = model.decision_function(filled)
    target_mean = special.expit(logits).mean() + _RISE
    return float(optimize.brentq(lambda bonus: special.expit(logits + bonus).mean() - target_mean, 0, 50))
