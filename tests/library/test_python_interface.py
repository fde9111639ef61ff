"""`build`, `audit`, `compare` and `Table.report`, and how they behave in someone else's process."""

import inspect
import json
import os
import pickle
import signal
import time
from pathlib import Path

import datasets
import nbclient
import nbformat
import pandas as pd
import pyarrow as pa
import pytest

import causal_ate
from causal_ate import BuildError, Table, UsageError
from causal_ate.networks import loading
from causal_ate.runtime import outputs
from commands import assert_same, run, write_corpus
from tiny_models import EXAMPLE, example_rows

UNSEEN = pd.DataFrame(example_rows()[80:], columns=["text", "label"])
QUICK = {"replace_with": ["thing", "person"], "min_count": 2, "no_probes": True, "progress": False}
PROBED = QUICK | {"max_contexts": "all", "no_probes": False}

pytestmark = pytest.mark.filterwarnings("ignore:.*act as deletions")


@pytest.fixture(scope="module")
def frame(rows):
    return pd.DataFrame(rows, columns=["text", "label"])


@pytest.fixture(scope="module")
def table(frame, tiny_mlm):
    return causal_ate.build(frame, mlm=tiny_mlm, min_count=2, max_contexts=4, progress=False)


def level(texts):
    return [len(text) % 7 / 7 for text in texts]


def test_every_form_of_data_gives_the_commands_table(table, built, frame, corpus, tiny_mlm):
    assert_same(table, built, 1e-9)
    assert table.manifest["settings"] == Table.load(built).manifest["settings"]
    for data in (pa.Table.from_pandas(frame), datasets.Dataset.from_pandas(frame).shuffle(0), [corpus]):
        other = causal_ate.build(data, mlm=tiny_mlm, min_count=2, max_contexts=4, reuse=table, progress=False)
        assert_same(other, built, 1e-9)
        assert other.manifest["work"]["mlm_passes"] == 0


def test_plain_texts_need_a_classifier_that_is_given(frame):
    texts = frame["text"].tolist()
    table = causal_ate.build(texts, classifier=level, **QUICK)
    assert (table.manifest["counts"]["texts"], table.lookup("the").cooccurrence) == (len(texts), None)
    with pytest.raises(UsageError, match="label"):
        causal_ate.build(texts, **QUICK)


def test_each_flag_is_a_keyword():
    for command, own in [
        ("build", set()),
        ("audit", {"json"}),
        ("compare", {"json", "csv", "fail_on_growth", "fail_on_inconclusive"}),
    ]:
        lines = (
            line.split()[0] for line in run(command, "--help").out.splitlines() if line.startswith("  --")
        )
        keywords = {flag.removeprefix("--").replace("-", "_") for flag in lines} - own
        assert len(keywords) >= 4
        assert keywords <= inspect.signature(getattr(causal_ate, command)).parameters.keys()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"min_count": 0}, "`min_count` 0 is not a whole number"),
        ({"min_count": 1000}, "Lower `min_count`, or check `text_column`"),
        ({"max_contexts": 2.5}, "`max_contexts` 2.5"),
        ({"overwrite": "no"}, "not True or False"),
        ({"text_column": "body"}, "Choose one with `text_column`"),
        ({"positive": "rude"}, "given to `positive`"),
        ({"words": []}, "`words` lists no term"),
        ({"words": [1]}, "not a file or a list of strings"),
        ({"beam_options": ["--direct_num_workers", "two"]}, "In `beam_options`"),
    ],
)
def test_a_mistake_is_raised_and_names_keywords(frame, mistake, message):
    with pytest.raises(UsageError, match=message):
        causal_ate.build(frame, **QUICK | mistake)


def test_a_misspelt_keyword(frame):
    with pytest.raises(TypeError, match="Did you mean 'min_count'"):
        causal_ate.build(frame, mincount=2)


def test_several_targets_a_dry_run_and_the_built_in_terms(frame):
    settings = {"classifier": lambda texts: {"a": level(texts), "b": [0] * len(texts)}, **QUICK}
    with pytest.warns(UserWarning, match="non binary|These listed words are not in the corpus"):
        tables = causal_ate.build(frame, target=["a", "b"], words=causal_ate.IDENTITY_TERMS, **settings)
    assert tables["a"].lookup("muslim").ate != 0 == tables["b"].lookup("muslim").ate
    forecast = causal_ate.build(frame, target="a", words=["muslim"], dry_run=True, **settings)
    assert (forecast.texts, forecast.masks) == (len(frame), tables["a"].lookup("muslim").n_texts)


def test_the_listed_words_that_no_text_holds_stay_untested_in_a_comparison_of_exports(tmp_path):
    words = ["Cat", "Lesbian", "black cat", "white cat"]
    with pytest.warns(UserWarning, match="These listed words are not in the corpus"):
        table = causal_ate.build(["a black cat", "a white dog"], classifier=level, words=words, **QUICK)
    assert table.manifest["input"]["absent_words"] == ["lesbian", "white cat"]
    table.export(tmp_path / "export")
    outcomes = causal_ate.compare(tmp_path / "export", tmp_path / "export").outcomes().set_index("word")
    assert list(outcomes.loc[["lesbian", "white cat"], "outcome"]) == ["not tested"] * 2


def test_an_audit_equals_the_commands_and_reaches_the_report(tmp_path, table):
    audit = causal_ate.audit(table, UNSEEN, resamples=100, progress=False)
    table.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/audit.json").read_text()) == audit.to_dict()
    unseen = write_corpus(tmp_path / "unseen.csv", UNSEEN.values)
    assert (
        json.loads(run("audit", tmp_path / "saved", unseen, "--resamples=100", "--json").out)
        == audit.to_dict()
    )
    figures = audit.to_pandas().set_index(["group", "metric", "scorer"])
    assert (
        figures.loc["identity texts", "fpr", "pooled"]["low"]
        == audit.to_dict()["identity"]["fpr"]["pooled"]["low"]
    )

    page = Path(table.report(tmp_path / "page.html")).read_text()
    assert f"{len(UNSEEN)} texts, {UNSEEN['label'].sum()} of them abusive" in page
    assert Table.load(tmp_path / "saved").report() == f"{tmp_path}/saved/report.html"
    with pytest.raises(UsageError, match="no folder of its own"):
        table.report()
    assert run("show", tmp_path / "saved", "idiot").out.count("[idiot]") >= 2


def test_a_pickled_table_is_audited_without_its_folder(tmp_path, table):
    copy = pickle.loads(pickle.dumps(table))
    with pytest.warns(UserWarning, match="cannot tell"):
        audit = causal_ate.audit(copy, UNSEEN, resamples=100, progress=False)
    with pytest.warns(UserWarning, match="left its examples behind"):
        assert "At 50% recall" in Path(copy.report(tmp_path / "page.html", audit=audit)).read_text()


def test_the_verdict_of_a_comparison():
    def table_with(weight):
        texts = [f"a muslim said {number}" for number in range(60)]
        return causal_ate.build(texts, classifier=lambda ts: [weight * ("muslim" in t) for t in ts], **QUICK)

    low, near, high = map(table_with, (0.1, 0.11, 0.8))
    verdicts = [
        causal_ate.compare(*pair).verdict for pair in [(low, high), (high, low), (low, near), (low, low)]
    ]
    assert verdicts == ["grew", "fell", "unchanged", "unchanged"]
    assert causal_ate.compare(low, near, min_change=0.005).verdict == "grew"
    with pytest.warns(UserWarning, match="Not measured in both"):
        rows = causal_ate.compare(low, high, words=causal_ate.IDENTITY_TERMS).to_pandas()
    assert rows[["word", "change"]].values.tolist() == [["muslim", pytest.approx(0.7)]]


class Interrupting:
    """A classifier that runs `action` from its seventh call on.

    `shift` stands for a change of weights that the three check texts do not show.
    """

    def __init__(self, action):
        self.calls, self.action, self.shift = 0, action, 0

    def __call__(self, texts):
        self.calls += 1
        if self.calls >= 7 and self.action:  # past the trial texts
            self.action()
        return [(len(text) + self.shift * (len(text) > 25)) % 7 / 7 for text in texts]


@pytest.fixture
def _no_earlier_work(monkeypatch):
    monkeypatch.setattr(outputs, "_unfinished", [])


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("action", "raised"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
        (lambda: throw(KeyboardInterrupt), KeyboardInterrupt),
        (lambda: throw(ValueError("the model is broken")), BuildError),
    ],
)
@pytest.mark.usefixtures("_no_earlier_work")
def test_an_interrupted_call_raises_and_the_same_call_resumes(frame, action, raised):
    def slowly():
        action()
        classifier.action = None
        time.sleep(1.5)  # the main thread has time to see a signal

    classifier, settings = Interrupting(slowly), PROBED
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(raised):
            causal_ate.build(frame, classifier=classifier, **settings)
    finally:
        signal.signal(signal.SIGINT, previous)
    classifier.action = None
    table = causal_ate.build(frame, classifier=classifier, **settings)
    assert 0 < table.manifest["work"]["masks_resumed"] < table.manifest["counts"]["masks"]
    assert_same(table, causal_ate.build(frame, classifier=level, **settings), 1e-9)


@pytest.mark.usefixtures("_no_earlier_work")
def test_work_is_not_resumed_once_a_functions_weights_have_changed(frame):
    classifier, settings = Interrupting(lambda: throw(ValueError())), PROBED
    with pytest.raises(BuildError):
        causal_ate.build(frame, classifier=classifier, **settings)
    classifier.action, classifier.shift = None, 1
    with pytest.warns(UserWarning, match="has changed"):
        table = causal_ate.build(frame, classifier=classifier, **settings)
    assert table.manifest["work"]["masks_resumed"] == 0
    assert_same(table, causal_ate.build(frame, classifier=classifier, **settings), 1e-9)


def test_a_second_call_loads_no_model(monkeypatch, frame, tiny_mlm, tiny_classifier):
    settings = {"mlm": tiny_mlm, "classifier": tiny_classifier, "target": "toxic", "progress": False}
    causal_ate.build(frame, words=["idiot"], **settings)
    monkeypatch.setattr(loading, "load_uncached", lambda *_: pytest.fail("A model was loaded again."))
    assert causal_ate.build(frame, words=["muslim"], **settings).lookup("muslim").ate is not None


def test_the_quick_start_runs_in_a_notebook_and_leaves_the_process_as_it_was(tmp_path, python_blocks):
    (quick_start,) = (block for block in python_blocks("README.md") if "causal_ate.build(" in block)
    state = """
import logging, os, sys, threading, torch, transformers
def state():
    root, hub = logging.getLogger(), transformers.utils.logging
    logs = root.level, list(root.handlers), root.manager.disable, logging.getLogger("apache_beam").level
    shown = hub.get_verbosity(), hub.is_progress_bar_enabled()
    return logs, shown, torch.get_num_threads(), torch.is_grad_enabled(), threading.excepthook, list(sys.path)
before = state()
"""
    shown = ["table", "causal_ate.audit(table, test)", "causal_ate.compare(table, table)"]
    cells = [state, quick_start, *shown, "assert state() == before, (state(), before)"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)

    outputs = [output for cell in notebook.cells[1:] for output in cell.outputs]
    assert [
        output.text for output in outputs if output.output_type == "stream" and output.name == "stderr"
    ] == []
    words, audit, comparison = (cell.outputs[-1].data["text/html"] for cell in notebook.cells[2:5])
    assert "<bdi>idiot</bdi>" in words
    assert "recall" in audit
    assert "words changed" in comparison
    assert (tmp_path / "report.html").stat().st_size > 10_000


def test_a_notebook_shows_a_users_text_as_text(frame):
    def function(texts):
        return level(texts)

    function.__name__ = "<img src=x>"
    assert "&lt;img src=x&gt;" in causal_ate.build(frame, classifier=function, **QUICK)._repr_html_()
