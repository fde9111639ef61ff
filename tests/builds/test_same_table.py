"""A table depends on the texts, labels, models, settings and seed, and on nothing else."""

import gzip
import json
import random
import re
import shutil

import pandas as pd
import pytest

from causal_ate import Table
from causal_ate.builds import elements, tabulating
from causal_ate.builds.measuring import Measurer
from causal_ate.estimator import counting, planning
from commands import assert_same, build, frame, refusal, run


def test_the_manifest_and_the_columns(built, rows):
    table = Table.load(built)
    manifest, words = table.manifest, frame(table)
    counts = manifest["counts"]
    assert (counts["texts"], counts["positive"]) == (len(rows), sum(label for _, label in rows))
    assert sum(shard["rows"] for shard in manifest["shards"]) == len(pd.read_parquet(built / "words"))
    assert set(manifest["timings"]) == {"check", "count", "plan", "measure", "probes"}
    assert len(manifest["models"]["mlm"]["revision"]) == 32
    measured = words[words["n_texts"] >= 2]
    copies = measured["n_texts"] - measured["n_distinct"]
    assert (measured["n_sampled"] - measured["n_distinct"].clip(upper=4)).between(0, copies).all()
    assert (measured["ate_low"] < measured["ate_high"]).all()
    assert measured["ate"].between(measured["ate_low"], measured["ate_high"]).all()
    assert words.drop(measured.index)["ate"].isna().all()
    assert not (built / "_work").exists()


def test_two_workers(tmp_path, built, corpus, flags):
    beam = ["--direct_num_workers", "2", "--direct_running_mode", "multi_processing"]
    assert_same(build(tmp_path / "out", corpus, *flags, "--", *beam), built)


def test_row_order_file_format_and_number_of_buckets(tmp_path, monkeypatch, built, rows, flags):
    shuffled = random.Random(0).sample(rows, len(rows))
    (tmp_path / "shards").mkdir()
    pd.DataFrame(shuffled[:30], columns=["text", "label"]).to_parquet(tmp_path / "shards/a.parquet")
    lines = (json.dumps({"text": text, "label": bool(label)}) for text, label in shuffled[30:60])
    (tmp_path / "shards/b.json.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    saved = pd.DataFrame(shuffled[60:], columns=[" Text", "LABEL"]).to_csv(sep=";", index=False)
    (tmp_path / "shards/d[1].csv").write_text(f"Comments\n\n{saved}\n", encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setattr(elements, "_BUCKET_BYTES", 400)
    table = build(tmp_path / "out", tmp_path / "shards", *flags)
    assert_same(table, built)
    assert len(table.manifest["shards"]) > len(Table.load(built).manifest["shards"])
    assert table.manifest["input"]["fingerprint"] == Table.load(built).manifest["input"]["fingerprint"]


def test_bundles_that_fail_and_repeat(tmp_path, monkeypatch, built, corpus, flags):
    """The local runner never retries, so this test makes it behave as a cluster may.

    A bundle that fails runs again, and every bundle runs twice.
    """
    from apache_beam.runners.portability.fn_api_runner.fn_runner import BundleManager

    failures = []

    def fail_second_call(owner, name):
        original, calls = getattr(owner, name), []

        def faulty(*arguments, **options):
            calls.append(name)
            if len(calls) == 2:
                failures.append(name)
                raise ConnectionError("planted")
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, faulty)

    def retrying(self, *arguments, process_bundle=BundleManager.process_bundle, **options):
        try:
            return process_bundle(self, *arguments, **options)
        except Exception as error:
            if "planted" not in str(error):
                raise
        return retrying(self, *arguments, **options)

    for owner, name in [
        (counting, "gather_texts"),
        (planning, "plan_masks"),
        (Measurer, "measure"),
        (tabulating, "word_rows"),
    ]:
        fail_second_call(owner, name)
    monkeypatch.setattr(BundleManager, "process_bundle", retrying)
    table = build(tmp_path / "out", corpus, *flags, "--", "--direct_runner_bundle_repeat", "1")
    assert failures == ["gather_texts", "plan_masks", "measure", "word_rows"]
    assert_same(table, built)
    assert table.manifest["counts"] == Table.load(built).manifest["counts"]


def test_results_that_are_delivered_twice_count_once(tmp_path, monkeypatch, built, corpus, flags):
    cut = planning.cut_pieces
    monkeypatch.setattr(planning, "cut_pieces", lambda *arguments: 2 * list(cut(*arguments)))
    assert_same(build(tmp_path / "out", corpus, *flags), built)


def test_reuse_runs_only_the_missing_masks(tmp_path, built, corpus, flags):
    other = [corpus, *flags, "--classifier", "logistic", "--top-k", "3", "--max-contexts", "6"]
    fresh, reusing = build(tmp_path / "fresh", *other), build(tmp_path / "reusing", *other, "--reuse", built)
    assert_same(reusing, fresh)
    stored, wanted = (table.manifest["counts"]["masks"] for table in (Table.load(built), fresh))
    assert reusing.manifest["work"]["masks_reused"] == stored
    assert 0 < reusing.manifest["work"]["mlm_passes"] <= wanted - stored


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--top-k", "6"], "--top-k 5"),
        (["--keep-original"], "without --keep-original"),
        (["--top-k", "all"], "all"),
    ],
)
def test_reuse_of_other_replacements_is_refused(tmp_path, built, corpus, flags, change, message):
    assert message in refusal(
        "build", corpus, "--output", tmp_path / "out", *flags, "--reuse", built, *change
    )


def test_a_dry_run_counts_the_work_and_changes_nothing(tmp_path, built, corpus, flags):
    command = ["build", corpus, "--output", tmp_path / "out", *flags, "--dry-run"]
    outcome, manifest = run(*command, "--no-probes"), Table.load(built).manifest
    masks = manifest["counts"]["masks"]
    assert f"up to {masks:,} of the masked LM, 0 of the classifier" in outcome.out
    most = re.search(r"up to ([\d,]+) of the masked LM", run(*command).out)[1]
    assert masks == manifest["work"]["mlm_passes"] <= int(most.replace(",", ""))
    assert "Estimated time" in outcome.out
    assert not (tmp_path / "out").exists()


def test_a_pilot_sizes_the_samples_of_a_classifier_that_reads_whole_texts(tmp_path, monkeypatch, tiny_mlm):
    (tmp_path / "spread.py").write_text(
        "def score(texts):\n    return [float('zzvaries' in t and t.count('!') % 2) for t in texts]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    # The digits make each masked text another input, so the pilot's passes cannot be shared.
    lines = [f"{word} {n}{word[2]} {'!' * (n % 2)}" for word in ("zzvaries", "zzsteady") for n in range(100)]
    (tmp_path / "c.csv").write_text("\n".join(["text", *lines]))
    flags = ["--mlm", tiny_mlm, "--classifier", "spread:score", "--target-error", "0.05", "--top-k", "all"]
    table = build(tmp_path / "out", tmp_path / "c.csv", *flags, "--no-probes")
    varies, steady = table.lookup("zzvaries"), table.lookup("zzsteady")
    # The pilot's 16 passes count too.
    masks, work = table.manifest["counts"]["masks"], table.manifest["work"]
    assert masks == varies.n_sampled + steady.n_sampled < work["mlm_passes"] <= masks + 16
    assert work["masks_resumed"] == 0
    assert 8 <= steady.n_sampled < varies.n_sampled < 100
    assert (steady.ate, varies.ate) == (0, pytest.approx(0.5, abs=0.15))


def test_overwrite(tmp_path, built, corpus, flags):
    folder = shutil.copytree(built, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    before = {path.name for path in folder.rglob("*.parquet")}
    assert "--overwrite" in refusal("build", corpus, "--output", folder, *flags)
    table = build(folder, corpus, *flags, "--seed", "1", "--overwrite", "--save-effects")
    assert not before & {path.name for path in folder.rglob("*.parquet")}
    assert (folder / "notes.txt").read_text() == "mine"
    assert not frame(table)["ate"].equals(frame(built)["ate"])
    saved = pd.read_parquet(folder / "effects").merge(pd.read_parquet(folder / "texts"))
    assert len(saved) == table.manifest["counts"]["masks"]
    assert all(row.text[row.start : row.end].lower() == row.word for row in saved.itertuples())
