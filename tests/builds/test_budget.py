"""A budget is a hard limit, a larger one extends the table, and no text is scored twice."""

import math
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import causal_ate
from causal_ate.builds import forecast
from causal_ate.runtime.ledger import Ledger, Spending
from commands import assert_same, frame, run, write_corpus

WEIGHTS = {"idiot": 6, "moron": 5, "gay": 4.5, "thanks": -3}
FILLERS = [f"w{number}" for number in range(150)]
NEUTRAL = ["thing", "person", "one", "friend"]
# The texts that are scored again to open a classifier, and the most that check whether it has changed.
# One text of each probed word may be repeated too.
OPENING, CHECKS = 6, 60


def made_corpus(size=600):
    generator, rows = random.Random(0), []
    for _ in range(size):
        words = generator.sample(FILLERS, 5) + [word for word in WEIGHTS if generator.random() < 0.06]
        generator.shuffle(words)
        rows.append((" ".join(words), int("idiot" in words or "moron" in words)))
    return pd.DataFrame(rows, columns=["text", "label"])


CORPUS = made_corpus()


def score(text):
    return 1 / (1 + math.exp(3 - sum(WEIGHTS.get(word, 0) for word in text.lower().split())))


def scores(texts):
    return list(map(score, texts))


class Billed:
    """A classifier that counts its texts, and is interrupted once it has been given `patience` of them."""

    def __init__(self, patience=math.inf):
        self.texts, self.patience = Counter(), patience

    def __call__(self, texts):
        self.texts.update(texts)
        if self.texts.total() > self.patience:
            self.patience = math.inf
            raise KeyboardInterrupt
        return scores(texts)

    @property
    def repeats(self):
        return self.texts.total() - len(self.texts)


def build(model, output=None, data=CORPUS, **settings):
    return causal_ate.build(data, output, classifier=model, replace_with=NEUTRAL, progress=False, **settings)


pytestmark = pytest.mark.filterwarnings("ignore:.*may have been trained on these texts")


@pytest.fixture(scope="module")
def clean():
    model = Billed()
    return build(model, budget=1500), model


def test_a_budget_goes_on_the_strongest_words_and_says_what_it_left_out(clean):
    table, model = clean
    record = table.manifest["budget"]
    assert 1100 < model.texts.total() == record["spent"] <= record["texts"] == 1500
    assert model.repeats == OPENING
    measured = set(frame(table).dropna(subset="ate").index)
    assert {"idiot", "moron", "gay"} <= measured
    assert len(measured) + record["words_left_out"] == len(FILLERS) + len(WEIGHTS)
    for word in measured:
        texts = [text for text in CORPUS["text"] if word in text.split()]
        true = np.mean([score(text) - score(re.sub(rf"\b{word}\b", "one", text)) for text in texts])
        assert table.lookup(word).ate_low - 1e-9 <= true <= table.lookup(word).ate_high + 1e-9
    with pytest.warns(UserWarning, match="beyond the budget"):
        found = table.findings(identity_terms=[next(word for word in FILLERS if word not in measured)])
    assert "gay" in found["word"].tolist()
    assert "clear" not in set(table.probes()["verdict"])


@pytest.mark.parametrize("patience", [750, 1200])
def test_a_kill_costs_one_step_and_changes_nothing(tmp_path, clean, patience):
    model = Billed(patience)
    with pytest.raises(KeyboardInterrupt):
        build(model, tmp_path, budget=1500)
    table = build(model, tmp_path, budget=1500)
    assert model.texts.total() <= table.manifest["budget"]["spent"] <= 1500
    assert model.repeats < CHECKS + 1500 / 40 + len(table.probes())
    assert_same(table, clean[0], 1e-9)
    pd.testing.assert_frame_equal(table.probes(), clean[0].probes())


def test_a_larger_budget_extends_the_table_and_pays_for_the_difference(tmp_path):
    model = Billed()
    first = frame(build(model, tmp_path, budget=700)).dropna(subset="ate")
    table = build(model, tmp_path, budget=2500)
    assert 1900 < model.texts.total() == table.manifest["budget"]["spent"] <= 2500
    assert model.repeats < CHECKS + len(table.probes())
    assert set(first.index) < set(frame(table).dropna(subset="ate").index)
    for message, changes in {
        "a `budget` of 2,500": {"budget": 2000},
        "already holds a table. Add": {"budget": 4000, "seed": 1},
        "other texts or labels": {"budget": 4000, "data": CORPUS[1:]},
    }.items():
        with pytest.raises(causal_ate.UsageError, match=message):
            build(model, tmp_path, **changes)
    assert causal_ate.Table.load(tmp_path).manifest == table.manifest


def test_a_budget_that_is_not_reached_changes_nothing(tmp_path):
    model, settings = Billed(), {"data": CORPUS[:60], "min_count": 3, "words": ["gay", "w2"]}
    table = build(model, tmp_path, **settings)
    assert model.repeats == OPENING
    assert_same(build(model, budget=5000, **settings), table, 1e-9)


@pytest.mark.parametrize(
    "settings",
    [{"budget": 50}, {"max_contexts": "all"}, {"target_error": 0.02}, {"phrases": 2, "strongest": 3}],
)
def test_it_holds_however_the_sample_is_sized(settings):
    model, settings = Billed(), {"budget": 800} | settings
    table = build(model, **settings)
    assert model.texts.total() <= settings["budget"]
    assert table.manifest["budget"]["words_left_out"] > 0 or "strongest" in settings


@pytest.mark.parametrize("kind", ["network", "cooccurrence"])
@pytest.mark.filterwarnings("ignore:.*(act as deletions|AUC)")
def test_other_kinds_of_classifier_keep_to_it(tiny_classifier, kind):
    settings = {"target": "toxic"} if kind == "network" else {}
    table = build(tiny_classifier if settings else kind, budget=900, **settings)
    manifest = table.manifest
    assert manifest["work"]["classifier_passes"] <= manifest["budget"]["spent"] <= 900
    assert 0 < manifest["counts"]["measured_words"] < 60
    assert settings or table.lookup("idiot").ate > 0.3


def test_retries_count_and_cannot_pass_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    model, calls = Billed(), iter(range(10**6))

    def flaky(texts):
        found = model(texts)
        if len(texts) > 3 and next(calls) % 50 < 49:
            raise ConnectionError
        return found

    for _ in range(2):
        try:
            causal_ate.probe(classifier=flaky, output=tmp_path, budget=300, progress=False)
        except (causal_ate.UsageError, causal_ate.BuildError) as error:
            message = str(error)
    assert model.texts.total() <= 300
    assert "larger" in message


def test_a_probe_spends_a_small_budget_on_the_likeliest_words_and_clears_none(tmp_path):
    model = Billed()
    small = causal_ate.probe(classifier=model, output=tmp_path, budget=400, progress=False)
    verdicts = small.probes().set_index("word")["verdict"]
    assert (verdicts["gay"], set(verdicts.drop("gay"))) == ("trigger", {"unsure"})
    assert model.texts.total() <= 400
    assert "budget" in " ".join(small.findings().attrs["not_tested"])
    whole = causal_ate.probe(classifier=model, output=tmp_path, budget=10_000, progress=False)
    pd.testing.assert_frame_equal(
        whole.probes(), causal_ate.probe(classifier=scores, progress=False).probes()
    )
    assert model.repeats < CHECKS


def test_workers_share_one_limit_and_never_score_one_text_twice(tmp_path):
    given = Counter()

    def work(first):
        ledger = Ledger(str(tmp_path), "attempt", 300, Spending(), tuple)

        def compute(ids):
            given.update(ids)
            return np.array([[int.from_bytes(each)] for each in ids], float)

        numbers = [(first + step) % 300 for step in range(300)]
        assert ledger.scores([number.to_bytes(16) for number in numbers], compute) == [(n,) for n in numbers]
        with pytest.raises(causal_ate.UsageError, match="used up"):
            ledger.charge(1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [0, 0, 100, 150]))
    assert (len(given), given.total()) == (300, 300)


@pytest.mark.parametrize("settings", [{}, {"strongest": 20, "budget": 5000}])
def test_a_dry_run_says_how_few_texts_it_used(settings):
    model = Billed()
    found = build(model, dry_run=True, **settings)
    assert 0 < found.texts_used == model.texts.total() <= 50
    assert f"gave the classifier {found.texts_used} texts" in repr(found)
    assert f"Forward passes  up to {found.classifier_passes:,} of the classifier\n" in repr(found)
    assert found.classifier_passes <= settings.get("budget", math.inf)


def test_a_time_becomes_a_number_of_texts_that_the_summary_names(tmp_path):
    corpus = write_corpus(tmp_path / "corpus.csv", CORPUS[:100].to_numpy().tolist())
    (words := tmp_path / "neutral.txt").write_text("\n".join(NEUTRAL))
    flags = ["--classifier", f"{__name__}:scores", "--replace-with", words, "--output", tmp_path / "out"]
    printed = run("build", corpus, *flags, "--budget", "2m").out
    record = causal_ate.Table.load(tmp_path / "out").manifest["budget"]
    assert record["seconds"] == 120
    assert (
        f"{record['spent']:,} of {record['texts']:,} texts were spent. That limit is what fits into 2"
        in printed
    )
    for wrong in ("10M", "5k", "0", "2 days"):
        assert "such as 5000" in run("build", corpus, *flags, "--budget", wrong).err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "the built-in cooccurrence classifier, learnt from the corpus's labels; to measure your own"),
        (["--classifier", f"{__name__}:scores"], f"the classifier {__name__}:scores\n"),
    ],
)
def test_the_summary_names_the_classifier(tmp_path, flags, expected):
    corpus = write_corpus(tmp_path / "corpus.csv", CORPUS[:100].to_numpy().tolist())
    (words := tmp_path / "neutral.txt").write_text("\n".join(NEUTRAL))
    printed = run(
        "build", corpus, *flags, "--no-probes", "--replace-with", words, "--output", tmp_path / "out"
    )
    assert f"\nModel    {expected}" in printed.out


def test_a_long_build_says_how_long_it_will_take(monkeypatch):
    class Notes(causal_ate.runtime.progress.Progress):
        def __init__(self):
            self.notes = []

        def note(self, message):
            self.notes.append(message)

    monkeypatch.setattr(forecast, "_LONG_BUILD_SECONDS", 0)
    progress = Notes()
    causal_ate.build(CORPUS, classifier=scores, replace_with=NEUTRAL, progress=progress)
    assert re.match(r"This will take about .*`budget=2m`, which is about [\d,]+ texts", progress.notes[0])
