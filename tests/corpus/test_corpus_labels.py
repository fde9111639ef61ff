"""Which labels are positive, and the checks that refuse a corpus for its labels or rejected rows."""

import pickle

import pytest

from causal_ate.corpus import (
    OTHER_LABEL,
    LabelRule,
    ReadOptions,
    Row,
    Tally,
    check_tally,
    open_corpus,
    read_batches,
)
from causal_ate.errors import UsageError
from corpus_samples import write

DEFAULT = LabelRule()
UNUSABLE = "no usable label"


def outcomes(rule, *labels):
    results = [rule.apply(Row("a text", label, "a.csv", "line 2")) for label in labels]
    return [result if isinstance(result, bool) else result.reason for result in results]


def batches_of(folder, content, rule, **settings):
    (part,) = open_corpus([write(folder, "a.csv", content)], ReadOptions(label_optional=True)).parts
    return list(read_batches(part, rule, **settings))


def checked(folder, labels, rule=DEFAULT, max_rejected=None):
    content = "text;label\n" + "".join(f"a text;{label}\n" for label in labels)
    tally = Tally.merge(batch.tally for batch in batches_of(folder, content, rule, batch_rows=7))
    check_tally(tally, rule, max_rejected, "out/rejected")
    return tally.texts, tally.positive, tally.rejected


def test_numbers_and_truth_values_need_no_keyword():
    assert all(o is True for o in outcomes(DEFAULT, "1", " 1.0", "0.5", "0,75", "TRUE", "Yes", "5e-1"))
    assert all(o is False for o in outcomes(DEFAULT, "0", "0.49", "0,1", "False", "no", "-1"))
    assert outcomes(DEFAULT, "", " ", "NaN", "NA", "null", "#N/A") == [UNUSABLE] * 6
    assert outcomes(DEFAULT, "toxic", "inf", "1e999", "1_0") == ["label is not a number"] * 4
    assert outcomes(LabelRule(threshold=3), "2.9", "3") == [False, True]


def test_named_labels_are_compared_whole():
    rule = pickle.loads(pickle.dumps(LabelRule(("toxic", "1"))))
    assert outcomes(rule, " Toxic ", "not toxic", "1.0", "10", "none", "") == [
        *(True, False, True, False, False),
        UNUSABLE,
    ]


def test_negative_skips_other_labels_and_can_name_a_missing_one():
    rule = LabelRule(("hate",), ("noHate", "NULL"))
    assert outcomes(rule, "hate", "nohate", "NULL", "skip", "") == [True, False, False, OTHER_LABEL, UNUSABLE]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"negative": ("a",)}, "needs `positive`"),
        ({"positive": ("1",), "negative": ("1.0",)}, "both `positive` and `negative`"),
        ({"positive": ("a",), "threshold": 0.5}, "only one"),
        ({"threshold": float("nan")}, "finite"),
        ({"positive": (" ",)}, "empty"),
    ],
)
def test_contradictory_keywords_are_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        LabelRule(**flags)


@pytest.mark.parametrize(
    ("labels", "rule", "counts"),
    [
        (["0"] * 500 + ["0.5"], DEFAULT, (501, 1, 0)),
        (["-1", "1", "1"], DEFAULT, (3, 2, 0)),
        (["0", "0"], DEFAULT, (2, 0, 0)),
        (["1", "4", "5"], LabelRule(threshold=4), (3, 2, 0)),
        (["1", "", "", ""], DEFAULT, (1, 1, 3)),
        (["1"] * 90 + [""] * 10, DEFAULT, (90, 90, 10)),
        (["a", "b"] + ["c"] * 50, LabelRule(("a",), ("b",)), (2, 1, 50)),
        ([f"a{index}" for index in range(200)] + ["z"], LabelRule(("z",)), (201, 1, 0)),
    ],
)
def test_a_sound_corpus_passes(tmp_path, labels, rule, counts):
    assert checked(tmp_path, labels, rule) == counts


@pytest.mark.parametrize(
    ("labels", "rule", "message"),
    [
        ([], DEFAULT, "no rows"),
        (["OFF", "NOT", "NOT"], DEFAULT, r"'NOT' \(2\), 'OFF' \(1\).*`positive='LABEL'`"),
        (["OFF", "NOT"], LabelRule(("OFF", "toxic")), r"'toxic' given to `positive`.*'NOT' \(1\)"),
        (["OFF", "NOT"], LabelRule(("OFF",), ("ok",)), "'ok' given to `negative`"),
        (["0", "1", "2"], DEFAULT, r"from 0 to 2.*`positive='LABEL'`.*`threshold`"),
        (["-1", "0", "1"], DEFAULT, "`negative=0`"),
        (["", ""], DEFAULT, "No text is left"),
        (
            ["1"] * 89 + [""] * 11,
            DEFAULT,
            r"(?s)11 of 100 .*label \(11\).*line 91.*out/rejected.*`max_rejected`",
        ),
    ],
)
def test_a_doubtful_corpus_is_refused(tmp_path, labels, rule, message):
    with pytest.raises(UsageError, match=message):
        checked(tmp_path, labels, rule)


def test_the_share_keyword_replaces_the_default(tmp_path):
    assert checked(tmp_path, ["1", ""] * 10, max_rejected=0.5) == (10, 10, 10)
    for share in (0, 10):
        with pytest.raises(UsageError, match="`max_rejected`"):
            checked(tmp_path, ["1"] * 99 + [""], max_rejected=share)


def test_an_unlabelled_corpus_has_no_positives_and_refuses_label_keywords(tmp_path):
    (batch,) = batches_of(tmp_path, "text\na\nb\n", DEFAULT)
    assert batch[:3] == (["a", "b"], [False, False], [])
    check_tally(batch.tally, DEFAULT, None, "out")
    with pytest.raises(UsageError, match="no label column"):
        check_tally(batch.tally, LabelRule(("x",)), None, "out")


def test_batches_are_bounded_in_rows_and_in_characters(tmp_path):
    short = batches_of(tmp_path, "text,label\n" + "a,1\n,1\n" * 5, DEFAULT, batch_rows=4)
    assert [batch.tally.rows for batch in short] == [4, 4, 2]
    long = batches_of(tmp_path, "text,label\n" + f"{'a' * 1_000_000},1\n" * 5, DEFAULT)
    assert [len(batch.texts) for batch in long] == [4, 1]
