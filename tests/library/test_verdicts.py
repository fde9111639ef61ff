"""The type that every verdict has, and the renderer of results."""

import json
import pickle

from causal_ate.text.rendering import Grid, Sentences, as_html, as_text, verdict_list
from causal_ate.verdicts import Claim, Verdict, as_strings

STORED = {
    Claim.FAULT: "both, over-flagged, under-protected, trigger, raises, shown, raises scores, grew, shifted, "
    "worse, mixed, cost too much, did not help",
    Claim.OPEN_QUESTION: "unsure, inconclusive, no better, too few to judge, not tested",
    Claim.ALL_CLEAR: "even, clear, cleared, unchanged, fell, better, helped at an unknown price, "
    "had little to repair, helped",
}


def test_each_stored_value_has_its_claim_and_sorts_worst_first():
    worst_first = sorted(Verdict, key=lambda verdict: verdict.rank)
    expected = [(value, claim) for claim, values in STORED.items() for value in values.split(", ")]
    assert [(verdict, verdict.claim) for verdict in worst_first] == expected


def test_a_doubt_turns_every_all_clear_into_an_open_question_and_changes_nothing_else():
    for verdict in Verdict:
        assert verdict.unless(None) is verdict
        doubted = verdict.unless("the classifier gave every text the same score")
        assert doubted.claim is Claim.OPEN_QUESTION if verdict.passes else doubted is verdict


def test_a_verdict_equals_and_prints_as_its_string():
    verdict = pickle.loads(pickle.dumps(Verdict.NOT_TESTED))
    assert (f"{verdict}", str([verdict]), json.dumps(verdict)) == (
        "not tested",
        "['not tested']",
        '"not tested"',
    )
    assert verdict in {"not tested"}
    assert type(as_strings({"outcomes": [verdict]})["outcomes"][0]) is str


def test_a_terminal_gets_aligned_columns_no_empty_blocks_and_no_control_characters():
    listed = verdict_list(
        [("a", Verdict.UNSURE, "rare"), ("b", Verdict.CLEAR, "calm"), ("c", "unsure", "rare")]
    )
    grid = Grid(["word", "n"], [["日本語", "1"], ["\x1b", "20"]], title="Counts")
    assert as_text([Sentences(listed), Sentences([""]), Grid(["none"], [], title="Gone"), grid]).split(
        "\n"
    ) == [
        "Unsure (rare): a, c.",
        "Clear (calm): b.",
        "",
        "Counts",
        "word     n",
        "日本語   1",
        "\\x1b    20",
    ]


def test_a_notebook_gets_text_as_text_in_every_part_of_a_block():
    page = as_html([Sentences(["<i>"]), Grid(["<i>"], [["<i>"]], title="<i>")])
    assert (page.count("<i>"), page.count("<bdi>&lt;i&gt;</bdi>")) == (0, 4)
