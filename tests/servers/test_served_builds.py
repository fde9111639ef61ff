"""Builds, probes, audits and the gate, with a classifier behind a URL."""

import json
import subprocess

import pandas as pd
import pytest

import causal_ate
from commands import COMMAND, assert_same, build, refusal, run, write_corpus
from mock_service import DROP, Reply, Service, score, scores, stormy
from tiny_models import EXAMPLE, example_rows

KEY = "sk-never-shown-0123456789"
PLAIN = ["thing", "person"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "plain.txt").write_text("\n".join(PLAIN))
    (folder / "prompt.txt").write_text("Rude?\nText: {text}\n")
    write_corpus(folder / "test.csv", example_rows()[200:300])
    return folder


@pytest.fixture(scope="module")
def keyed():
    with pytest.MonkeyPatch.context() as patch, Service() as service:
        patch.setenv("SERVICE_KEY", KEY)
        yield service


@pytest.fixture(scope="module")
def served(files, corpus, keyed):
    flags = ["--classifier", f"{keyed.url}/v1?token=query-secret", "--api", "moderations", "--model", "m"]
    flags += ["--target", "toxic", "--api-key-env", "SERVICE_KEY", "--replace-with", files / "plain.txt"]
    return build(files / "table", corpus, *flags, "--max-contexts", "all", "--no-probes")


def test_the_table_is_that_of_the_function_and_holds_no_secret(served, files, corpus):
    direct = causal_ate.build(
        corpus, classifier=scores, replace_with=PLAIN, max_contexts="all", no_probes=True
    )
    assert_same(served, direct)
    stored = b"".join(path.read_bytes() for path in (files / "table").rglob("*") if path.is_file())
    assert b"/v1/moderations" in stored
    assert KEY.encode() not in stored
    assert b"query-secret" not in stored


def test_an_audit_calls_no_address_that_it_was_not_given(served, files, keyed):
    before = len(keyed.requests)
    assert "no address is called" in refusal("audit", files / "table", files / "test.csv")
    with pytest.raises(causal_ate.UsageError, match="no address is called"):
        causal_ate.audit(causal_ate.Table(served.store, keyed.url), files / "test.csv")
    assert len(keyed.requests) == before


def test_an_audit_of_two_servers_keeps_the_key_to_one_and_names_a_refused_text(served, files, keyed):
    rows = example_rows()[200:300]
    refused = rows[3][0]
    with Service(lambda request: refused in request.texts and Reply({}, 400)) as other:
        flags = ["--classifier", f"{keyed.url}?token=query-secret", "--api-key-env", "SERVICE_KEY"]
        flags += ["--candidate", other.url, "--candidate-model", "next", "--resamples", "100", "--json"]
        outcome = run("audit", files / "table", files / "test.csv", *flags)
    assert outcome.status == 0, outcome.err
    assert {(each.body["model"], each.headers.get("Authorization")) for each in other.requests} == {
        ("next", None)
    }
    assert keyed.requests[-1].body["model"] == "m"
    assert "query-secret" not in outcome.out + outcome.err
    assert refused[:30] in outcome.err
    assert set(pd.read_parquet(files / "table/audit-rejected.parquet")["excerpt"]) == {refused}

    rest = write_corpus(files / "rest.csv", [row for row in rows if row[0] != refused])
    plain = causal_ate.audit(
        served, rest, classifier=scores_by_label, candidate=scores, resamples=100
    ).to_dict()
    found = json.loads(outcome.out)
    assert found["rejected"] == {"refused by the candidate": [text for text, _ in rows].count(refused)}
    assert [found[part] for part in ("overall", "terms")] == [plain[part] for part in ("overall", "terms")]


def scores_by_label(texts):
    return {"toxic": scores(texts)}


def test_a_served_guard_is_a_candidate_beside_any_classifier(built, files, keyed):
    flags = ["--candidate", keyed.url, "--prompt", files / "prompt.txt", "--answers", "Yes", "No"]
    outcome = run(
        "audit", built, files / "test.csv", *flags, "--save", files / "a.json", "--resamples", "100"
    )
    assert outcome.status == 0, outcome.err
    assert json.loads((files / "a.json").read_text())["candidate"].endswith("completions, for its label Yes")


def test_the_gate_catches_a_service_that_says_only_yes_or_no(tmp_path):
    def probed(name, judge):
        with Service(score=lambda text: float(judge(text) > 0.5)) as service:
            words = ["gay", "tall"]
            return causal_ate.probe(
                output=tmp_path / name, classifier=service.url, api="classify", target=1, words=words
            )

    fair, biased = probed("fair", lambda text: score(text.replace("gay", "a"))), probed("biased", score)
    assert biased.probes().set_index("word")["verdict"].to_dict() == {"gay": "trigger", "tall": "clear"}
    assert causal_ate.compare(fair, biased).verdict == "grew"


def test_faults_and_a_kill_give_the_clean_table_for_little_more(tmp_path, files):
    budget, rate = 4000, 100
    with Service() as service:
        flags = [EXAMPLE, "--classifier", service.url, "--api", "moderations", "--target", "toxic"]
        flags += ["--replace-with", files / "plain.txt", "--budget", budget, "--max-rate", rate]
        clean, bill = build(tmp_path / "clean", *flags), len(service.billed)
        assert bill > budget / 2

        def fault(request):
            # The table is the clean one only while the budget's reserve lasts. After a later kill, checking
            # the review's stored scores takes the rest of it, and the plan may then rightly shrink.
            if len(service.billed) > bill / 4:
                killed.kill()
            return stormy(request)

        service.requests, service.billed, service.fault = [], [], fault
        killed = subprocess.Popen([*COMMAND, "build", "--output", tmp_path / "stormy", *map(str, flags)])
        assert killed.wait() == -9
        resumed = build(tmp_path / "stormy", *flags)
    assert_same(resumed, clean, 1e-9)
    assert any(stormy(each) is DROP for each in service.requests)
    assert len(service.billed) <= 1.05 * bill + 2 * len(clean.probes())  # for the check of each word
    failed = [each for each in service.requests if getattr(stormy(each), "status", None) == 500]
    assert len(service.billed) + sum(len(each.texts) for each in failed) <= budget
