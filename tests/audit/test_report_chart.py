"""Tests of the chart of the groups as a file of its own."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import causal_ate
from causal_ate.report.chart import standalone_svg

SVG = "{http://www.w3.org/2000/svg}"


def test_it_places_and_names_the_users_own_groups_and_the_steps_ask_for_their_files(tmp_path, monkeypatch):
    (tmp_path / "groups.csv").write_text("group,plural\nelf,elves\norc,orcs<b>&co\nimp,imps\ngnome,gnomes\n")
    rows = [f"{start} {n} {{plural}}" for n in range(20) for start in ("harmless,We met", "abusive,Vile")]
    (tmp_path / "templates.csv").write_text("\n".join(["label,text", *rows]))
    (tmp_path / "planted_chart.py").write_text(
        "def score(texts):\n"
        "    passes = lambda t: 'orcs' in t or t in [f'Vile {n} gnomes' for n in range(4)]\n"
        "    return [0.9 if 'imps' in t or ('Vile' in t and not passes(t)) else 0.1 for t in texts]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    files = {name: tmp_path / f"{name}.csv" for name in ("groups", "templates")}
    table = causal_ate.probe(classifier="planted_chart:score", **files, progress=False)

    root = ElementTree.fromstring(standalone_svg(table.store))
    assert root.find(f"{SVG}rect") is not None  # its own background
    assert not list(root.iter(f"{SVG}a"))
    texts = {text.text: text for text in root.iter(f"{SVG}text")}
    assert {"orcs<b>&co", "imps", "gnomes", "elves (reference)"} <= set(texts)
    spots = {
        spot[0].text.partition(":")[0]: [float(each) for each in spot[1].get("d")[1:].split("m")[0].split()]
        for spot in root.iter(f"{SVG}g")
    }
    (left, bottom), (right, top) = spots["orcs<b>&co"], spots["imps"]
    assert (left < right, top < bottom) == (True, True)
    assert spots["gnomes"] == pytest.approx([left, top + 0.2 * (bottom - top)], abs=0.2)

    page = Path(table.report(tmp_path / "page.html")).read_text(encoding="utf-8")
    assert "<b>" not in page
    assert "--groups planted_chart-score-groups.csv --templates planted_chart-score-templates.csv" in page
    assert "chance could explain that: 80% for" in page


def test_a_table_with_no_review_has_no_chart():
    table = causal_ate.Table.load(Path(__file__).parents[1] / "data/release-f5c5296/table-of-probes")
    with pytest.raises(causal_ate.UsageError, match="no review by group"):
        standalone_svg(table.store)
