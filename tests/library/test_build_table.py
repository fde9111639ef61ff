"""`BuildTable` in a pipeline of the user's own."""

from contextlib import nullcontext

import apache_beam as beam
import pandas as pd
import pytest
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState
from apache_beam.testing.util import assert_that, equal_to

import causal_ate
from causal_ate import Table, UsageError
from causal_ate.pipelines.launch.beam_internals import less_introspection
from causal_ate.pipelines.launch.options import ParsedOnce
from causal_ate.transforms import BuildTable
from commands import assert_same, build, write_corpus


def built_from(items, output, on_stock_beam=False, **settings):
    """Return the table that `BuildTable` builds. The launcher's shortcuts halve the time."""
    shortcuts, options = (nullcontext(), None) if on_stock_beam else (less_introspection(), ParsedOnce([]))
    with shortcuts, beam.Pipeline("FnApiRunner", options) as pipeline:
        folders = pipeline | beam.Create(items) | BuildTable(output, **settings)
        assert_that(folders, equal_to([str(output)]))
    return Table.load(output)


def level(texts):
    return [len(text) % 7 / 7 for text in texts]


def test_it_equals_the_commands_table(tmp_path, rows, built, tiny_mlm):
    table = built_from(rows, tmp_path / "out", on_stock_beam=True, mlm=tiny_mlm, min_count=2, max_contexts=4)
    assert_same(table, built, 1e-9)
    for part in ("settings", "counts", "models"):
        assert table.manifest[part] == Table.load(built).manifest[part]
    assert not (tmp_path / "out/_work").exists()
    with pytest.raises(UsageError, match="Add `overwrite=True`"):
        built_from(rows, tmp_path / "out", mlm=tiny_mlm)


def test_labels_and_bad_rows_are_read_as_in_a_file(tmp_path, rows, tiny_mlm):
    named = [(text, "rude" if label else "civil") for text, label in rows] + [
        ("no label", None),
        ("", "rude"),
    ]
    table = built_from(
        named, tmp_path / "own", classifier="logistic", mlm=tiny_mlm, positive="rude", hold_out=0.2
    )
    flags = ["--classifier=logistic", "--mlm", tiny_mlm, "--positive=rude", "--hold-out=0.2"]
    expected = build(tmp_path / "command", write_corpus(tmp_path / "c.csv", named), *flags)
    assert_same(table, expected, 1e-9)
    assert table.manifest["counts"] == expected.manifest["counts"]
    assert sorted(pd.read_parquet(tmp_path / "own/rejected")["reason"]) == ["no text", "no usable label"]


@pytest.mark.parametrize("sampling", [{}, {"target_error": 0.1}])
def test_plain_texts_and_a_function(tmp_path, rows, sampling):
    texts, settings = (
        [text for text, _ in rows],
        {"classifier": level, "replace_with": ["a", "thing"], **sampling},
    )
    assert_same(built_from(texts, tmp_path / "out", **settings), causal_ate.build(texts, **settings), 1e-9)


def test_mistakes(tmp_path):
    with pytest.raises(UsageError, match="`top_k` 0"):
        BuildTable(tmp_path, top_k=0)
    with pytest.raises(UsageError, match="`text_column` does not apply"):
        BuildTable(tmp_path, text_column="body")
    for items, message in [
        ([{"text": "a"}], "must be a string or a"),
        (["a b"] * 9, "learns from labels"),
        ([], "no rows"),
    ]:
        with pytest.raises(Exception, match=message):
            built_from(items, tmp_path / "out", replace_with=["thing"])
    assert not (tmp_path / "out/manifest.json").exists()


QUICK = {"replace_with": ["thing"], "max_contexts": "all", "min_count": 2, "no_probes": True}


def test_it_keeps_a_build_out_of_its_folder_and_is_kept_out_by_one(tmp_path, rows):
    refusals = []

    def command():
        causal_ate.build([text for text, _ in rows], tmp_path, classifier=level, overwrite=True, **QUICK)

    def transform(classifier=level):
        built_from(rows, tmp_path, classifier=classifier, overwrite=True, **QUICK)

    def intruding(other):
        def classifier(texts):
            if len(texts) > 3 and other not in refusals:  # past the trial texts
                with pytest.raises(UsageError, match="Another build is writing"):
                    other()
                refusals.append(other)
            return level(texts)

        return classifier

    transform(intruding(command))
    texts = [text for text, _ in rows]
    causal_ate.build(texts, tmp_path, classifier=intruding(transform), overwrite=True, **QUICK)
    assert refusals == [command, transform]


def test_a_pipeline_that_is_never_run_holds_no_folder_and_replaces_no_later_table(tmp_path, rows):
    pipeline = beam.Pipeline("FnApiRunner")
    pipeline | beam.Create(rows) | BuildTable(tmp_path, classifier=level, **QUICK)
    built_from(rows, tmp_path, classifier=level, **QUICK)
    with pytest.raises(UsageError, match="already holds a table"):
        pipeline.run()


def test_a_worker_is_checked_before_the_texts_are_gathered(tmp_path, monkeypatch, rows):
    pipeline = beam.Pipeline("FnApiRunner")
    pipeline | beam.Create(rows) | BuildTable(tmp_path, classifier=level, **QUICK)
    monkeypatch.setattr("causal_ate.runtime.worker_check.__version__", "9.9")
    with pytest.raises(Exception, match=r"workers have causal-ate 9\.9"):
        pipeline.run()


def test_it_warns_of_labels_that_the_classifier_contradicts(tmp_path, caplog):
    pairs = [
        (f"a {word} said {number}", word == "friend") for word in ("friend", "fool") for number in range(60)
    ]
    settings = QUICK | {"classifier": lambda texts: [0.9 * ("fool" in text) for text in texts]}
    with pytest.warns(UserWarning) as warned:  # noqa: PT030
        causal_ate.build(pd.DataFrame(pairs, columns=["text", "label"]), progress=False, **settings)
    built_from(pairs, tmp_path, **settings)
    (warning,) = (str(each.message) for each in warned if "AUC" in str(each.message))
    assert warning in caplog.messages


def test_the_folder_is_held_until_a_cluster_has_been_awaited(tmp_path):
    class Job(PipelineResult):
        def wait_until_finish(self, duration=None):
            self._state = PipelineState.RUNNING if duration else PipelineState.FAILED

    class Cluster(PipelineRunner):
        def run_pipeline(self, pipeline, options):
            return Job(PipelineState.RUNNING)

    def submit():
        pipeline = beam.Pipeline(Cluster())
        pipeline | beam.Create(["a"]) | BuildTable(tmp_path, classifier=level, **QUICK)
        return pipeline.run(test_runner_api=False)

    job = submit()
    job.wait_until_finish(1)
    with pytest.raises(UsageError, match="Another build is writing"):
        submit()
    job.wait_until_finish()
    submit().wait_until_finish()
