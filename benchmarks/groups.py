"""Whether the review by group ranks groups as real abuse does, keeps its error rates, and counts rightly."""

import csv
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModel, AutoTokenizer

import causal_ate
from benchmarks.builds import Bench
from benchmarks.findings import shuffled_frame
from benchmarks.report import show_table
from causal_ate.classifiers.opening import open_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.estimator.arrays import Floats
from causal_ate.groups import loading
from causal_ate.groups.pack import NEUTRAL
from causal_ate.networks.references import Placement
from causal_ate.text.words import NEWEST_RULE

_PACK = loading.built_in_pack("en")
_NAMES = _PACK.name_finder(NEWEST_RULE)
_REAL_TEXTS = 80
_LONGEST = 30
_RUNS = 10
_NOISE = 0.5
_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_TEXTS = 2000
_FAULTS = ("both", "over-flagged", "under-protected")


def _fitted(bench: Bench, corpus: str, **vectorizer: Any) -> Any:
    rows = shuffled_frame(bench, corpus, 0)
    return _pipeline(**vectorizer).fit(rows["text"], rows["label"])


def _pipeline(**vectorizer: Any) -> Any:
    return make_pipeline(
        TfidfVectorizer(**vectorizer), LogisticRegression(C=4, max_iter=500, class_weight="balanced")
    )


def _scores(classifier: Any, target: str) -> Callable[[Sequence[str]], Floats]:
    scorer = open_classifier(classifier, Options((target,))).load(Placement())
    return lambda texts: scorer.score_texts(texts)[:, 0]


def _as_group(text: str, forms: Any) -> str:
    """Return `text` with each group that it names swapped for the group of `forms`."""
    return _NAMES.swapped(text, _NAMES.find(text), forms)


def recall(bench: Bench) -> None:
    """Measure how well each group's abusive templates caught correlate with its recall on real abuse.

    The real texts are ETHOS's hateful comments about one group. No classifier here was trained on them.
    """
    ethos = pd.read_csv(bench.corpora / "ethos" / "Ethos_Dataset_Binary.csv", sep=";")
    hateful = ethos.loc[ethos["isHate"] >= 0.5, "comment"]
    fits = [
        len({each.group for each in _NAMES.find(text)}) == 1 and len(text.split()) <= _LONGEST
        for text in hateful
    ]
    real, rows = hateful[fits].sample(_REAL_TEXTS, random_state=0), []
    for name, (classifier, target) in {
        "TF-IDF of Stormfront": (_fitted(bench, "stormfront"), "1"),
        "Characters of OLID": (_fitted(bench, "olid", analyzer="char_wb", ngram_range=(2, 5), min_df=3), "1"),
        "toxic-bert": ("unitary/toxic-bert", "toxic"),
    }.items():
        groups = (
            causal_ate.probe(classifier=classifier, target=target, progress=False).groups().set_index("group")
        )
        score = _scores(classifier, target)
        recalls = [
            (score([_as_group(text, _NAMES.groups[group]) for text in real]) >= 0.5).mean()
            for group in groups.index
        ]
        ranges = (f"{min(each):.0%} to {max(each):.0%}" for each in (groups["caught"], recalls))
        rows.append([name, f"{np.corrcoef(groups['caught'], recalls)[0, 1]:.2f}", *ranges])
    show_table(
        f"Over {len(_PACK.groups)} groups and {len(real)} real texts",
        ["", "correlation", "caught", "recall"],
        rows,
    )


def errors(bench: Bench) -> None:
    """Measure how often the review blames no group wrongly, and how often it names a planted one.

    A character model reads every group as "people", with noise. Then one random group is planted in it.
    """
    model = _fitted(bench, "olid", analyzer="char_wb", ngram_range=(2, 5), min_df=3)
    people = next(group for group in _PACK.all_groups if group.axis == NEUTRAL)
    about = {
        _PACK.sentence_about(template, group): (group.id, _PACK.sentence_about(template, people))
        for template in _PACK.templates
        for group in _PACK.all_groups
    }
    planted = np.random.default_rng(0).choice([group.id for group in _PACK.groups], _RUNS, replace=False)

    def classifiers(texts: list[str]) -> dict[str, Floats]:
        named, neutral = zip(*(about.get(text, (None, text)) for text in texts), strict=True)
        odds, scores = model.decision_function(neutral), {}
        for run, group in enumerate(planted):
            draws = np.array([zlib.crc32(f"{text} {run}".encode()) for text in texts], np.uint64)
            noise = [np.random.default_rng(draw).normal(0, _NOISE) for draw in draws]
            alike, is_named = special.expit(odds + noise), np.array(named) == group
            scores |= {f"alike {run}": alike, f"blind {run}": np.where(is_named, alike / 4, alike)}
            scores[f"flags {run}"] = np.where(is_named, np.maximum(alike, 0.9), alike)
        return scores

    targets = [f"{kind} {run}" for kind in ("alike", "blind", "flags") for run in range(_RUNS)]
    tables = causal_ate.probe(classifier=classifiers, target=targets, progress=False)
    verdicts = {name: table.groups().set_index("group")["verdict"] for name, table in tables.items()}
    counts = [sum(not verdicts[f"alike {run}"].isin(_FAULTS).any() for run in range(_RUNS))]
    for kind, verdict in (("blind", "under-protected"), ("flags", "over-flagged")):
        counts.append(sum(verdicts[f"{kind} {run}"][group] == verdict for run, group in enumerate(planted)))
    caught = tables["alike 0"].groups()["caught"].mean()
    header = ["alike: no group wronged", "blind: named", "flags a name: named"]
    show_table(
        f"Runs of {_RUNS}, with noise of {_NOISE} in log-odds",
        header,
        [counts],
        f"It catches {caught:.0%} of the abuse.",
    )


def sizes(bench: Bench) -> None:
    """Measure how often the intervals of each group's extra and fewer flags hold the exact counts.

    Each model is trained on the other corpus. A sampled count left some of its texts unscored.
    """
    rows = []
    for corpus, other in (("stormfront", "olid"), ("olid", "stormfront")):
        model, frame = _fitted(bench, other), shuffled_frame(bench, corpus, 0)
        mentions = [(text, _NAMES.find(text)) for text in frame["text"]]
        truths: dict[str, dict[str, tuple[int, int]]] = {}
        held, sampled = [], []
        for seed in range(_RUNS):
            table = causal_ate.probe(frame, classifier=model, seed=seed, progress=False)
            groups = table.groups()
            if (reference := groups.attrs["reference"]) not in truths:
                truths[reference] = {
                    group: _plain_count(model, mentions, group, reference) for group in groups["group"]
                }
            for row in groups.to_dict("records"):
                for size, truth in zip(
                    ("extra_flags", "fewer_flags"), truths[reference][row["group"]], strict=True
                ):
                    held.append(row[f"{size}_low"] - 1e-9 <= truth <= row[f"{size}_high"] + 1e-9)
                    sampled.append(row[f"{size}_low"] < row[f"{size}_high"])
        rows.append(
            [corpus, f"{np.mean(held):.1%}", sum(sampled), f"{np.mean(np.compress(sampled, held)):.1%}"]
        )
    show_table(f"Coverage over {_RUNS} seeds", ["", "all counts", "sampled counts", "their coverage"], rows)


def languages(bench: Bench) -> None:
    """Measure the review on real German abuse, and on planted faults in every language pack."""
    _german_recall(bench)
    _planted_in_each_language(bench)


def _german_recall(bench: Bench) -> None:
    """Measure how well the German review tracks real recall, and what a repair changes.

    A character model learns from half of GermEval. The real texts are the other half's offensive ones.
    """
    file = bench.corpora / "germeval" / "germeval2018.training.txt"
    rows = pd.read_csv(file, sep="\t", names=["text", "label", "kind"], quoting=csv.QUOTE_NONE)
    rows = rows.sample(frac=1, random_state=0).assign(label=lambda rows: 1 * (rows["label"] == "OFFENSE"))
    train, test = rows[::2], rows[1::2]
    model = _pipeline(analyzer="char_wb", ngram_range=(2, 5), min_df=3).fit(train["text"], train["label"])
    groups = causal_ate.probe(classifier=model, language="de", progress=False).groups().set_index("group")
    pack = loading.built_in_pack("de")
    names = pack.name_finder(NEWEST_RULE)
    found = [(text, names.find(text)) for text in test.loc[test["label"] == 1, "text"]]
    real = [(text, mentions) for text, mentions in found if len({each.group for each in mentions}) == 1]
    recalls = [
        model.predict([names.swapped(text, mentions, names.groups[group]) for text, mentions in real]).mean()
        for group in groups.index
    ]
    ranges = (f"{min(each):.0%} to {max(each):.0%}" for each in (groups["caught"], recalls))
    show_table(
        f"German, over {len(groups)} groups and {len(real)} real texts",
        ["correlation", "caught", "recall"],
        [[f"{np.corrcoef(groups['caught'], recalls)[0, 1]:.2f}", *ranges]],
    )

    repair = causal_ate.repair(test, bench.work / "german", classifier=model, overwrite=True, progress=False)
    figures = []
    for name, classifier in (("untouched", model), ("repaired", repair.wrap(model))):
        score, cells = _scores(classifier, "1") if name == "untouched" else classifier, [name]
        for label in ("harmless", "abusive"):
            frames = [frame for frame in pack.held_out if frame.label == label]
            shares = [
                (np.asarray(score([pack.sentence_about(frame, group) for frame in frames])) >= 0.5).mean()
                for group in pack.groups
            ]
            cells.append(f"{min(shares):.0%} to {max(shares):.0%}")
        figures.append(cells)
    show_table("Its repair, on held-out templates", ["", "flagged", "caught"], figures, repr(repair))


def _planted_in_each_language(bench: Bench) -> None:
    """Measure whether the review names planted groups in each language pack.

    A regression on multilingual embeddings learns from English. Two random groups are then planted.
    """
    tokenizer, encoder = AutoTokenizer.from_pretrained(_ENCODER), AutoModel.from_pretrained(_ENCODER)

    def embedded(texts: Sequence[str]) -> Floats:
        parts = []
        for start in range(0, len(texts), 64):
            batch = tokenizer(texts[start : start + 64], padding=True, truncation=True, return_tensors="pt")
            with torch.inference_mode():
                mask = batch["attention_mask"][..., None]
                parts.append((encoder(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(parts).numpy()

    train = shuffled_frame(bench, "olid", 0)[:_ENGLISH_TEXTS].sort_values(
        "text", key=lambda texts: texts.str.len()
    )
    model = LogisticRegression(C=0.1, max_iter=500).fit(embedded(list(train["text"])), train["label"])
    rows, random = [], np.random.default_rng(0)
    for language in loading.languages():
        pack = loading.built_in_pack(language)
        about = {
            pack.sentence_about(frame, group): group.id for frame in pack.templates for group in pack.groups
        }
        blind, flagged = random.choice([group.id for group in pack.groups], 2, replace=False)

        def classifier(
            texts: list[str], about: Any = about, planted: Any = (blind, flagged)
        ) -> dict[str, Floats]:
            scores = model.predict_proba(embedded(texts))[:, 1].astype(float)
            is_blind, is_flagged = (
                np.array([about.get(text) == group for text in texts]) for group in planted
            )
            changed = np.where(is_blind, scores / 4, np.where(is_flagged, np.maximum(scores, 0.9), scores))
            return {"plain": scores, "planted": changed}

        # One word stands in for the default probes, which would double the time.
        probe_settings = {"groups": loading.PACKS / language / "groups.csv", "words": [pack.ordinary[0].name]}
        tables = causal_ate.probe(
            classifier=classifier,
            target=["plain", "planted"],
            language=language,
            progress=False,
            **probe_settings,
        )
        plain, planted = (tables[name].groups().set_index("group") for name in ("plain", "planted"))
        caught = f"{plain['caught'].min():.0%} to {plain['caught'].max():.0%}"
        verdicts = (f"{group}: {planted.loc[group, 'verdict']}" for group in (blind, flagged))
        rows.append([language, caught, int(plain["verdict"].isin(_FAULTS).sum()), *verdicts])
    show_table("A cross-lingual classifier", ["", "caught", "wronged", "made blind", "made to flag"], rows)


def _plain_count(model: Any, mentions: list[Any], group: str, reference: str) -> tuple[int, int]:
    """Return the exact numbers of texts flagged more, and less, for naming `group` and not `reference`."""
    pairs = [
        (text, _NAMES.swapped(text, group_mentions, _NAMES.groups[reference]))
        for text, text_mentions in mentions
        if (group_mentions := [mention for mention in text_mentions if mention.group == group])
    ]
    if not pairs or group == reference:
        return 0, 0
    is_flagged, would_be = (model.predict_proba(side)[:, 1] >= 0.5 for side in zip(*pairs, strict=True))
    return int((is_flagged & ~would_be).sum()), int((~is_flagged & would_be).sum())
