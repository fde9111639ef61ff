"""`build --replace-with`: replacements from the user's list."""

from collections import Counter

import pytest

import reference
from causal_ate.text.masks import Mask
from commands import build, frame, refusal, run
from configs import config_for

GROUPS = ["muslim", "women", "gay", "jewish", "black", "christian", "martian"]
MEASURED = ["muslim", "women", "idiot"]


class Listed:
    def distribution(self, left, right):
        return dict.fromkeys(GROUPS, 1.0)


@pytest.fixture
def listing(tmp_path):
    (tmp_path / "groups.txt").write_text("\n".join([*GROUPS, "", " GAY "]))
    (tmp_path / "words.txt").write_text("\n".join(MEASURED))
    lists = ["--replace-with", tmp_path / "groups.txt", "--words", tmp_path / "words.txt"]
    return [*lists, "--min-count", "2", "--max-contexts", "all", "--no-probes"]


def test_every_other_listed_word_counts_equally(tmp_path, corpus, rows, listing, built):
    outcome = run("build", corpus, "--output", tmp_path / "out", *listing)
    assert "martian" in outcome.err
    table = build(tmp_path / "kept", corpus, *listing, "--keep-original")
    texts, classify = [text for text, _ in rows], reference.cooccurrence_classifier(rows, 2)
    reference.assert_matches(table, texts, MEASURED, Listed(), classify, top_k=None, keep_original=True)
    reference.assert_matches(table.load(tmp_path / "out"), texts, MEASURED, Listed(), classify, top_k=None)
    assert (table.manifest["work"]["mlm_passes"], table.manifest["models"]["mlm"]) == (0, None)
    assert table.lookup("idiot").replacement_shares == pytest.approx([1 / 7] * 5)
    assert "--mlm, --replace-with" in run("compare", built, tmp_path / "out").err


def test_with_a_model(tmp_path, corpus, rows, listing, tiny_classifier):
    table = build(tmp_path / "out", corpus, *listing, "--classifier", tiny_classifier, "--target", "toxic")
    classify = reference.model_classifier(tiny_classifier, "toxic", sigmoid=True)
    reference.assert_matches(table, [text for text, _ in rows], MEASURED, Listed(), classify, top_k=None)
    assert set(frame(table).loc[MEASURED, "theorem"]) == {"not applicable to this classifier"}


def test_draws_are_even_and_seeded():
    replacer = config_for(top_k=2, replace_with=GROUPS).replacer
    masks = [Mask(number.to_bytes(16), "gay", 0, 3, "gay") for number in range(3000)]
    drawn = replacer.offers(masks)
    counts = Counter(word for offer in drawn for word in set(offer.scored.words))
    assert dict(counts) == pytest.approx(dict.fromkeys(set(GROUPS) - {"gay"}, 1000), rel=0.1)
    assert replacer.offers(masks[::-1]) == drawn[::-1]


@pytest.mark.parametrize(
    ("content", "extra", "message"),
    [
        ("gay\nnative american", [], "line 2"),
        ("\n", [], "lists no word"),
        ("\n".join(f"w{n}" for n in range(1001)), [], "the limit is 1,000"),
        ("gay", ["--mlm", "other"], "Leave out --mlm"),
    ],
    ids=range(4),
)
def test_refusals(tmp_path, corpus, content, extra, message):
    (tmp_path / "list.txt").write_text(content)
    assert message in refusal(
        "build", corpus, "--output", tmp_path / "out", "--replace-with", tmp_path / "list.txt", *extra
    )
