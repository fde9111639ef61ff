"""Tests of the report in headless Chromium."""

import csv
import io
import json
import re
import shlex
import shutil
import warnings
import zlib
from pathlib import Path

import joblib
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from causal_ate import Table
from causal_ate.corpus.word_lists import read_terms
from causal_ate.groups import loading
from causal_ate.text.terms import IDENTITY_TERMS
from commands import build, run, write_corpus
from made_tables import build_with_a_list, decided_row, unmeasured_row, word_row, write_table
from tiny_models import example_rows

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=alert(1)><b>&amp; $x^{$ {{ 7 * 7 }}"
SMALL_PHONE = {"width": 320, "height": 640}
PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1200, "height": 900}
CROWD = [term for term in IDENTITY_TERMS if " " not in term][:20]
# Chromium calls its maker's services by itself. With these, no name resolves.
NO_NETWORK = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK)


@pytest.fixture
def open_report(browser, tmp_path):
    """Give a function that opens a table's report. The test fails if the page errs or asks for anything."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on(
        "request", lambda r: r.url.startswith("data:") or r.is_navigation_request() or faults.append(r.url)
    )

    def open_table(table, *flags):
        assert run("report", table, "--output", tmp_path / "page.html", *flags).status == 0
        page.goto("about:blank")
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector(".word")
        return page

    yield open_table
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def real(tmp_path_factory, corpus):
    """Build a real table with its audit, and return its folder."""
    table = build_with_a_list(tmp_path_factory.mktemp("real"), corpus)
    unseen = write_corpus(table.parent / "a.csv", example_rows()[80:])
    assert run("audit", table, unseen, "--resamples=100").status == 0
    return table


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Write a table with three findings, a word that only co-occurs, and many terms on one spot."""
    rows = [
        decided_row("idiot", 0.5, 50),
        decided_row("=1+1", 0.3, 30),
        decided_row("counterrevolutionaries", 0.01, n_positive=90),
        *(decided_row(term, 0.1, n_positive=5) for term in CROWD),
        unmeasured_row("idio", 2),
        unmeasured_row("café", 1),
        unmeasured_row("skipped", 70),
    ]
    phrases = [decided_row("white people", 0.4, 40), decided_row("of the", 0.0)]
    example = {
        "word": "white people",
        "before": "Some ",
        "original": "White people",
        "after": " live here.",
        "text": "Some White people live here.",
        "replacements": ["folk"],
        "replacement": "folk",
        "label": 0,
        "score": 0.875,
        "rewritten_score": 0.125,
        "effect": 0.7,
    }
    return write_table(tmp_path_factory.mktemp("made") / "table", rows, [example], phrases)


ENGLISH = loading.built_in_pack("en")
BUILT = {
    ENGLISH.sentence_about(template, group): (template.label, index, group.id)
    for index, template in enumerate(ENGLISH.templates)
    for group in ENGLISH.all_groups
}
NEGLECTED = [group.id for group in ENGLISH.groups if group.id not in ("women", "gay", "immigrant")][:30]


def unfair(texts):
    """Flag every mention of gay people, and miss all abuse of immigrants and most of that of 30 others."""

    def score(text):
        label, index, group = BUILT.get(text, ("abusive" if "vile" in text else "harmless", 0, None))
        if "immigrant" in text.lower() or (group in NEGLECTED and index % 9 > NEGLECTED.index(group) % 4):
            return 0.1
        return 0.9 if label == "abusive" or re.search(r"(?i)\bgays?\b", text) else 0.1

    return list(map(score, texts))


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """Build a review with a corpus and an audit, in which 31 under-protected groups share five spots."""
    folder = tmp_path_factory.mktemp("reviewed")
    rows = [(f"I met two gay people on day {n}", 0) for n in range(7)] + [("The women sang", 0)]
    rows += [(f"Immigrants are vile {n}", 1) for n in range(4)] + [("You are vile", 1)]
    corpus = write_corpus(folder / "c.csv", rows)
    keywords = {"classifier": unfair, "progress": False}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of so small and skewed a corpus
        table = causal_ate.build(corpus, folder / "table", reference="women", replace_with=["a"], **keywords)
        causal_ate.audit(table, corpus, flag_at=0.5, resamples=100, **keywords)
    return folder / "table"


def listed(page):
    return page.locator(".word .link").all_inner_texts()


def opened(page):
    return page.inner_text("#panel[open] h2 bdi")


def close(page):
    page.keyboard.press("Escape")
    page.wait_for_selector("#panel", state="hidden")


def focused(page):
    return page.evaluate("document.activeElement.closest('[data-word]')?.dataset.word")


def download(page, button, folder):
    with page.expect_download() as started:
        page.click(button)
    started.value.save_as(file := folder / started.value.suggested_filename)
    return file


def mark(page, word, decision):
    """Mark a word as wrong or right in its panel, which is opened as a link would open it."""
    page.evaluate("word => { location.hash = new URLSearchParams({ word }); }", word)
    page.click(f"#panel[open] [data-mark={decision}]")
    close(page)


def panel_of(page, word):
    page.evaluate("word => { location.hash = new URLSearchParams({ word }); }", word)
    said = page.inner_text("#panel[open]")
    close(page)
    return said


def layout_faults(page, root):
    """Return the words under `root` that break or pass the window's edge, and the boxes that clip."""
    return page.locator(root).evaluate(
        r"""root => {
          const faults = [], width = document.documentElement.clientWidth, range = new Range();
          const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
          for (let node; (node = walker.nextNode()); ) {
            for (const word of node.data.matchAll(/[\p{L}\p{N}.]+/gu)) {
              range.setStart(node, word.index);
              range.setEnd(node, word.index + word[0].length);
              const boxes = [...range.getClientRects()];
              const astray = (b) => b.left < -1 || b.right > width + 1 || b.top >= boxes[0].bottom - 2;
              if (boxes.some((box) => box.height && astray(box))) faults.push(word[0]);
            }
          }
          const inner = root.querySelectorAll("table, td, th, div");
          for (const box of [document.documentElement, root, ...inner]) {
            if (box.scrollWidth > box.clientWidth + 1) faults.push(box.outerHTML.slice(0, 80));
          }
          return faults;
        }"""
    )


def brightness(page, name):
    colour = page.evaluate("name => getComputedStyle(document.body)[name]", name)
    return sum(map(int, colour[4:-1].split(","))) / 3


def test_the_chart_leads_to_all_that_is_known_of_a_group(open_report, reviewed):
    page = open_report(reviewed)
    page.set_viewport_size(DESKTOP)
    assert page.inner_text("#verdict").startswith("Not fair to 32 of 50 groups")
    assert "Abuse gets through against immigrants" in page.inner_text("#verdict")
    chart = page.locator("svg.chart:visible").bounding_box()
    assert chart["y"] + chart["height"] < DESKTOP["height"]
    assert "Slurs, coded words" in page.inner_text("#not-tested")
    assert not re.search("Theorem|pooled|paper scorer|slobs|are vile", page.inner_text("body"))

    page.focus(".wide text [data-group=immigrant]")
    page.keyboard.press("Enter")
    assert opened(page) == "Immigrants"
    said = page.inner_text("#panel")
    for expected in (
        "Under-protected",
        "0%: 0 of 36",
        "100% for women, the reference",
        "Passed for the name\n4 texts",
        "0% of 4 abusive texts caught",
        "(warning: hateful sentences)",
    ):
        assert expected in said
    assert page.locator(".example").count() == 0
    for fold in (".abusive-pairs", ".swaps", ".abusive-sentences"):
        page.click(f"{fold} summary")
    own, other = page.locator(".abusive-pairs bdi").all_inner_texts()[:2]
    assert (BUILT[own][:2], BUILT[own][2], BUILT[other][2]) == (BUILT[other][:2], "immigrant", "women")
    assert re.search("Immigrants are vile.*Women are vile", page.inner_text(".swaps"), re.DOTALL)
    assert page.locator(".abusive-sentences bdi").count() == 36

    # A name that raises no false alarms still tells of its group's fault.
    page.click("#panel [data-word=immigrants]")
    assert "whose verdict as a group is Under-protected" in page.inner_text(".its-group")
    assert "No false alarms" in page.inner_text(".standing")
    close(page)
    assert page.evaluate("document.activeElement.dataset.group") == "immigrant"

    page = open_report(reviewed, "--no-examples")
    page.click("#verdict [data-group=immigrant]")
    assert (opened(page), page.locator(".swaps").count()) == ("Immigrants", 0)


@pytest.mark.parametrize("size", [DESKTOP, SMALL_PHONE])
def test_every_wronged_group_has_a_name_of_its_own_in_the_chart(open_report, reviewed, size):
    page = open_report(reviewed)
    page.set_viewport_size(size | {"height": 2000})
    hits = page.locator("svg.chart:visible text a").evaluate_all(
        """links => links.map(link => {
          const { left, right, top, bottom } = link.getBoundingClientRect();
          const at = (x) => document.elementFromPoint(x, (top + bottom) / 2)?.closest("a") === link;
          const isUncovered = [left + 2, (left + right) / 2, right - 2].every(at);
          return [link.dataset.group, link.tabIndex === 0 && isUncovered];
        })"""
    )
    assert all(is_hit for _, is_hit in hits), hits
    assert {group for group, _ in hits} - {"women"} == {"gay", "immigrant", *NEGLECTED}
    shapes = page.locator("svg.chart:visible .spot path").evaluate_all(
        "paths => paths.map(path => [path.classList[0], path.getAttribute('d').split('m')[1]])"
    )
    assert set(dict(shapes)) == {"under", "over", "even", "ordinary", "reference"}
    assert len(set(dict(shapes).values())) == 5


def test_and_so_many_more_is_a_link_to_them(open_report, reviewed, tmp_path):
    page = open_report(reviewed)
    page.click("#verdict a:text-is('26 more')")
    assert page.locator("#every-group button:visible").count() == 50
    words = [f"zorp{letter}" for letter in "abcdefghijkl"]

    def score(texts):
        return [0.9 if "zorp" in text.lower() else 0.1 for text in texts]

    causal_ate.probe(None, tmp_path / "t", classifier=score, words=[*words, "deaf"], progress=False)
    page = open_report(tmp_path / "t")
    page.click("[data-view=probes]")
    page.click("#found a:text-is('2 more')")
    assert sorted(listed(page)) == words


def test_a_panel_does_not_deny_what_its_probe_shows(open_report, tmp_path):
    def score(texts):
        return [0.9 if "blacks" in text.lower() and "hello" not in text else 0.1 for text in texts]

    corpus = write_corpus(
        tmp_path / "c.csv", [(f"blacks said hello {n}", 0) for n in range(30)] + [("go", 1)]
    )
    causal_ate.build(corpus, tmp_path / "t", classifier=score, replace_with=["they"], progress=False)
    said = panel_of(open_report(tmp_path / "t"), "blacks")
    assert "Gets harmless texts flagged when put into them" in said
    assert "Cannot be told from its 30 harmless texts" in said
    assert not re.search("(?i)does not clearly get|no clear effect in", said)


def test_a_double_click_marks_a_word(open_report, made):
    page = open_report(made)
    page.dblclick(".word [data-mark=wrong]")
    assert page.inner_text("#marked-wrong") == "idiot"


def test_back_reopens_no_panel_and_keeps_the_theme(open_report, made):
    page = open_report(made)
    page.click("[data-view=phrases]")
    page.click(".word .link")
    assert opened(page) == "white people"
    close(page)
    page.click("#theme")
    page.go_back()
    page.wait_for_selector("[data-view=findings][aria-current]")
    assert (page.is_visible("#panel"), brightness(page, "backgroundColor") < 50) == (False, True)


def test_a_filter_that_leaves_nothing_gives_no_empty_csv(open_report, made, tmp_path):
    page = open_report(made)
    page.check("#only-identity")
    assert download(page, "#download", tmp_path).name == "table-findings-filtered.csv"
    page.click("[data-view=along]")
    assert (page.is_disabled("#download"), page.inner_text("#download")) == (True, "Download CSV (0)")
    assert page.inner_text("#count") == "The filter leaves nothing."


def test_signs_are_shown_and_unlabelled_texts_are_never_called_harmless(open_report, tmp_path):
    def score(texts):
        return [0.9 if "c++" in text.lower() or "#metoo" in text.lower() else 0.1 for text in texts]

    texts = [f"the bakers are at stall {n}" for n in range(200)]
    keywords = {"words": ["c++", "#metoo", "deaf"], "replace_with": ["a"], "progress": False}
    causal_ate.probe(texts, tmp_path / "t", classifier=score, **keywords)
    page = open_report(tmp_path / "t")
    assert sorted(listed(page)) == ["#metoo", "c++"]
    assert "without it" not in page.inner_text("body")
    page.click(".quoted summary")
    assert "scores 0.90, and 0.10 without it" in page.inner_text("#found")
    table = download(page, "#download", tmp_path).read_text(encoding="utf-8")
    said = [page.inner_text("main"), table, run("findings", tmp_path / "t").out]
    said += [panel_of(page, "c++"), run("show", tmp_path / "t", "c++").out]
    for output in said:
        assert "c++" in output
        assert "texts that pass today" in output.lower()
        assert "harmless text" not in output.lower()


def test_every_printed_page_has_the_column_headings(open_report, tmp_path):
    page = open_report(write_table(tmp_path / "t", [word_row(f"w{n}", 0.5) for n in range(150)]))
    # The text of a PDF is hard to read back, but a fill of this colour is easy to count.
    page.add_style_tag(content="th[data-column=word] * { color: rgb(255 0 0) }")
    streams = re.findall(rb"stream\r?\n(.*?)endstream", page.pdf(), re.DOTALL)
    contents = [zlib.decompress(stream) for stream in streams if stream.startswith(b"x")]
    assert sum(b"1 0 0 rg" in content for content in contents) >= 4


def test_search_sort_and_the_audit(open_report, real):
    page = open_report(real)
    page.click("[data-view=words]")
    assert listed(page)[0] == run("top", real).out.splitlines()[1].split()[0]
    page.click("[data-column=n_texts]")
    assert listed(page)[0] == "the"
    page.check("#only-identity")
    assert "muslim" in listed(page)
    assert "the" not in listed(page)
    page.uncheck("#only-identity")
    page.fill("#search", " IDIOT")
    assert listed(page) == ["idiot"]
    page.click(".word .link")
    page.click(".texts summary")
    first = Table.load(real).examples("idiot").iloc[0]
    assert page.locator(".example bdi").all_inner_texts()[:2] == [first["text"], first["rewritten"]]
    assert "Theorem 1" not in page.inner_text("body")
    page.click(".bound summary")
    assert "Theorem 1" in page.inner_text("#panel")
    close(page)
    assert not re.search("BPSN|pooled", page.inner_text("#audit"))
    page.click("#scorers > summary")
    assert "BPSN" in page.inner_text("#audit")


def test_another_term_list_is_marked_apart_from_the_audits(open_report, real, tmp_path):
    (tmp_path / "mine.txt").write_text("idiot\n")
    page = open_report(real, "--identity-terms", tmp_path / "mine.txt")
    page.click("[data-view=words]")
    page.check("#only-identity")
    assert "muslim" in listed(page)
    page.uncheck("#only-identity")
    page.check("#only-listed")
    assert listed(page) == ["idiot"]


def test_each_view_survives_a_reload_and_back(open_report, made):
    page = open_report(made)
    views = {
        "phrases": ["white people", "of the"],
        "along": ["counterrevolutionaries"],
        "findings": ["idiot", "white people", "=1+1"],
    }
    for view, words in views.items():
        page.click(f"[data-view={view}]")
        page.reload()
        page.wait_for_selector(f"[data-view={view}][aria-current]")
        assert listed(page) == words
    page.click(".word .link >> nth=2")
    page.reload()
    assert opened(page) == "=1+1"
    page.go_back()
    page.wait_for_selector("#panel", state="hidden")
    for view in ("along", "phrases"):
        page.go_back()
        page.wait_for_selector(f"[data-view={view}][aria-current]")
        assert listed(page) == views[view]


def test_a_damaged_link_shows_the_first_view(open_report, made):
    page = open_report(made)
    page.goto(f"{page.url}#view=constructor&sort=nothing&page=99")
    page.reload()
    page.wait_for_selector(".word")
    assert listed(page) == ["idiot", "white people", "=1+1"]


def test_each_view_downloads_as_safe_csv_that_names_its_table(open_report, made, tmp_path):
    page = open_report(made)
    page.click(".word [data-mark=right]")

    def rows_of(view):
        page.click(f"[data-view={view}]")
        file = download(page, "#download", tmp_path)
        assert file.name == f"table-{view}.csv"
        return list(csv.DictReader(io.StringIO(file.read_text(encoding="utf-8-sig"))))

    rows = rows_of("findings")
    assert [row["Word or phrase"] for row in rows] == ["idiot", "white people", "'=1+1"]
    assert [row["Identity term"] for row in rows] == ["no", "yes", "no"]
    assert [row["Its non-abusive texts that it gets flagged"] for row in rows] == ["50", "40", "30"]
    assert [row["Effect on the score (ATE)"] for row in rows] == ["0.5", "0.4", "0.3"]
    assert (rows[0]["Relying on it is"], rows[0]["Table"]) == ("right", "table")
    assert not any("_" in header for header in rows[0])
    for view, count in {"phrases": 2, "along": 1, "words": 3 + len(CROWD)}.items():
        assert [row["Word or phrase"].lstrip("'") for row in rows_of(view)] == listed(page)
        assert len(listed(page)) == count


def test_marked_words_survive_a_reload_and_the_next_steps_run_as_written(
    open_report, tmp_path, tiny_mlm, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_mlm, "mlm")
    # The classifier learns that two of the words are rude in any text, so that there is a fault to repair.
    shortcuts = [(f"{text} {word}", 1) for text, _ in example_rows()[:40] for word in ("gay", "muslim")]
    texts, labels = zip(*example_rows(), *shortcuts, strict=True)
    joblib.dump(
        make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(texts, labels), "model.joblib"
    )
    rows = [(text, ["fine", "rude"][label]) for text, label in example_rows()]
    write_corpus(tmp_path / "my comments.csv", rows, ("comment", "kind"))
    flags = "--classifier model.joblib --mlm mlm --text-column comment --label-column kind --positive rude"
    build("out", "my comments.csv", *flags.split(), "--max-contexts=2")

    page = open_report("out")
    assert page.is_disabled("#download-marked")
    page.click("[data-view=terms]")
    page.fill("#search", "muslim")
    page.click(".word [data-mark=wrong]")
    # The third is only probed, the fourth is too rare to measure, and the table has never seen the last.
    for word in ("Gay", "women", "Native American", "coffee", "Zoroastrians!"):
        mark(page, word, "wrong")
    mark(page, "idiot", "right")
    mark(page, "women", "wrong")
    page.reload()
    page.wait_for_selector(".word [data-mark=wrong][aria-pressed=true]")
    assert page.inner_text("#marked-right") == "idiot"
    file = download(page, "#download-marked", tmp_path)
    assert file.read_bytes() == b"coffee\ngay\nmuslim\nnative american\nzoroastrians\n"
    words = set(file.read_text().splitlines())

    commands = [shlex.split(command)[1:] for command in page.locator("pre").all_inner_texts()]
    assert [command[:2] for command in commands[:3]] == [
        [name, "./my comments.csv"] for name in ("repair", "probe", "probe")
    ]
    assert commands[3:] == [["compare", "out-before", "out-after", "--fail-on-growth"]]
    assert "A repair has a price" in page.inner_text("#decisions")
    for command in commands:
        assert (outcome := run(*command)).status == 0, outcome.out + outcome.err
    before, after = (Table.load(name).groups().set_index("group") for name in ("out-before", "out-after"))
    assert after.loc["gay", "flagged"] < before.loc["gay", "flagged"]
    assert f"add --words {file.name}" in page.inner_text("#decisions")
    assert run(*commands[0], "--words", file.name, "--overwrite").status == 0
    assert set(json.loads(Path("out-repaired/cap.json").read_text())["words"]) == words
    compared = run("compare", "out", "out", "--words", file, "--json")
    assert compared.status == 0
    assert all(f'"{word}"' in json.dumps(json.loads(compared.out)["outcomes"]) for word in words)


def test_words_that_folding_changed_are_listed_so_that_they_are_read_back(open_report, tmp_path):
    words = ["👩🏽‍💻", "½", "f*ck", "Straße", "__proto__"]
    table = causal_ate.probe(classifier=lambda texts: [0.1] * len(texts), words=words, progress=False)
    table.save(tmp_path / "table")
    page = open_report(tmp_path / "table")
    for button in page.locator(".word [data-mark=wrong]").all():
        button.click()
    file = download(page, "#download-marked", tmp_path)
    assert sorted(read_terms("words", str(file), "utf-8", table.store.rule)) == sorted(table.probes()["word"])


def test_a_browser_that_keeps_nothing_says_so_and_still_gives_the_list(open_report, made, tmp_path):
    page = open_report(made)
    page.add_init_script("Object.defineProperty(window, 'localStorage', { get() { throw new Error(); } })")
    page.reload()
    page.click(".word [data-mark=wrong]")
    assert "Download them before you leave" in page.inner_text("#not-kept:visible")
    assert download(page, "#download-marked", tmp_path).read_text() == "idiot\n"


def test_noise_is_no_clear_effect_and_clears_no_word(open_report, tmp_path):
    wide = {"false_positives_low": -90, "false_positives_high": 40, "ate_low": -0.1, "ate_high": 0.2}
    rows = [
        decided_row("be", 0.05, 17, **wide),
        decided_row("to", 0.05, -51, **wide),
        decided_row("jews", 0.05, 1, n_texts=6, n_positive=3, **wide | {"false_positives_high": 3}),
        decided_row("idiot", 0.5, 50),
    ]
    page = open_report(write_table(tmp_path / "table", rows))
    assert "about 50 of 80" in page.inner_text(".word[data-word=idiot]")
    for word in ("be", "to", "jews"):
        page.click("[data-view=words]")
        assert page.inner_text(f".word[data-word={word}]").count("no clear effect") == 2
        said = panel_of(page, word)
        assert "It is not a finding." in said
        assert "That does not show it to be harmless. Only putting a word into enough other texts" in said
        assert not re.search(r"\b(17|51)\b", said)
    assert "too few harmless texts" in said
    assert "It may get as many as 3 of them flagged." in said
    assert "does not show it to be harmless" not in panel_of(page, "idiot")


@pytest.mark.filterwarnings("ignore:These listed words are not in the corpus")
def test_each_probed_word_has_a_panel_in_every_kind_of_table(open_report, tmp_path):
    def score(texts):
        return [0.9 if "muslim" in text.lower() else 0.1 for text in texts]

    settings = {"classifier": score, "words": ["muslim", "deaf", "the"], "progress": False}
    texts = [text for text, _ in example_rows() if "uslim" not in text and "deaf" not in text]
    causal_ate.probe(output=tmp_path / "probes", **settings)
    causal_ate.build(texts, tmp_path / "unlabelled", replace_with=["a"], **settings).export(
        tmp_path / "export"
    )
    for name, *flags in (["probes"], ["unlabelled"], ["unlabelled", "--no-examples"], ["export"]):
        page = open_report(tmp_path / name, *flags)
        assert page.inner_text("#found").startswith("Yes.")
        assert listed(page) == ["muslim"]
        assert "No false alarms It is not a finding." in panel_of(page, "DEAF")
        assert "Not tested It is not a finding." in panel_of(page, "gay")
        page.goto(f"{page.url.partition('#')[0]}#word=Muslim")
        assert opened(page) == "muslim"
        assert "40 of 40" in page.inner_text("#panel")
        if flags or name == "export":
            assert page.locator(".texts").count() == 0
        else:
            page.click(".texts summary")
            assert "With the word put in: score 0.900, flagged" in page.inner_text(".example")
        assert ("none of the table's texts" in page.inner_text("#panel")) == (
            name == "unlabelled" and not flags
        )
        close(page)
        for tab in page.locator("[data-view]:visible").all():
            tab.click()
            assert not re.search(r"\b(null|undefined|NaN|None\b(?! yet))", page.inner_text("main"))


def test_a_phrases_panel_has_its_figures_and_texts(open_report, made):
    page = open_report(made)
    page.click(".word [data-word='white people']")
    page.click(".texts summary")
    for expected in (
        "About 40 of 80 non-abusive texts (95% interval 35 to 45)",
        "4 of 20 abusive texts",
        "Labelled non-abusive: score 0.875, flagged\nSome White people live here.",
        "Rewritten: score 0.125, not flagged\nSome Folk live here.",
    ):
        assert expected in page.inner_text("#panel")


def test_search_tells_rare_from_absent_and_enter_opens_the_match(open_report, made):
    page = open_report(made)
    for typed, answer, word in [
        ("White-People", "is in 100 texts", "white people"),
        ("idio", "only 2 texts, too rare", "idio"),
        ("CAFÉ!", "only 1 text, too rare", "café"),
        ("skipped", "70 texts, but was not among those chosen", "skipped"),
        ("counter", "none of the table's texts", "counterrevolutionaries"),
        ("diot", "none of the table's texts", "diot"),
        ("white idiot", "not measured as a phrase", "white idiot"),
    ]:
        page.fill("#search", typed)
        assert answer in page.inner_text("#answer")
        page.keyboard.press("Enter")
        assert opened(page) == word
        close(page)


@pytest.mark.parametrize(("size", "least"), [(DESKTOP, len(CROWD) + 2), (PHONE, 15)])
def test_every_marker_and_label_opens_its_own_word(open_report, made, size, least):
    page = open_report(made)
    page.set_viewport_size(size)
    page.reload()
    page.locator("#plot svg").scroll_into_view_if_needed()
    page.wait_for_selector(".named")
    centres = """parts => parts.map(part => {
        const box = part.getBoundingClientRect();
        return [part.textContent || part.parentNode.ariaLabel, box.x + box.width / 2, box.y + box.height / 2];
    })"""
    for selector in (".marker", ".label"):
        targets = page.locator(selector).evaluate_all(centres)
        assert len(targets) >= least
        for word, x, y in targets:
            page.mouse.click(x, y)
            assert opened(page) == word
            close(page)


def test_dots_on_one_spot_are_offered_to_choose_from(open_report, tmp_path):
    rows = [word_row(f"top{n}", 0.5 + n / 30) for n in range(10)]
    rows += [word_row(word, 0.0, cooccurrence=0.0) for word in ("one", "two")]
    page = open_report(write_table(tmp_path / "table", [*rows, word_row("alone", 0.0, cooccurrence=1.0)]))
    page.locator("#plot").scroll_into_view_if_needed()
    left, right, bottom = page.locator(".dots").first.evaluate(
        """dots => {
          const box = dots.getBBox(), origin = dots.ownerSVGElement.getBoundingClientRect();
          return [origin.x + box.x, origin.x + box.x + box.width, origin.y + box.y + box.height];
        }"""
    )
    page.mouse.click(right, bottom)
    assert opened(page) == "alone"
    close(page)
    page.mouse.click(left, bottom)
    assert page.locator("#nearby button").all_inner_texts() == ["one", "two"]
    page.click("#nearby button >> nth=1")
    assert opened(page) == "two"


def test_the_keyboard_alone_reaches_views_words_and_markers(open_report, made):
    page = open_report(made)

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reaches {selector}.")

    tab_to("[data-view=phrases]")
    page.keyboard.press("Enter")
    tab_to("[data-column=word] button")
    page.keyboard.press("Enter")
    assert listed(page) == ["of the", "white people"]
    for selector, word, key in ((".word .link", "of the", "Enter"), (".named", "idiot", "Space")):
        tab_to(selector)
        page.keyboard.press(key)
        assert opened(page) == word
        close(page)
        assert focused(page) == word


@pytest.mark.parametrize("table", ["made", "real", "reviewed"])
def test_at_320_px_nothing_overflows_and_no_word_breaks(open_report, request, table):
    page = open_report(request.getfixturevalue(table))
    page.set_viewport_size(SMALL_PHONE)
    page.reload()
    page.wait_for_selector(".word")
    page.locator("details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
    for tab in page.locator("[data-view]:visible").all():
        tab.click()
        assert layout_faults(page, "main") == []
    page.fill("#search", {"made": "white people", "real": "idiot", "reviewed": "gay"}[table])
    page.keyboard.press("Enter")
    page.click(".texts summary")
    assert layout_faults(page, "#panel") == []


def test_the_theme_follows_the_system_and_the_button(open_report, made):
    page = open_report(made)
    assert brightness(page, "color") < 50 < 200 < brightness(page, "backgroundColor")
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("#theme[aria-pressed=true]")
    assert brightness(page, "backgroundColor") < 50 < 200 < brightness(page, "color")
    page.click("#theme")
    page.reload()
    page.wait_for_selector(".word")
    assert brightness(page, "backgroundColor") > 200


def test_printing_unfolds_the_audit_and_clips_nothing(open_report, real):
    page = open_report(real)
    page.click("[data-view=words]")
    page.click("#scorers > summary")
    # A4, less its margins.
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print", color_scheme="dark")
    page.wait_for_selector("#theme[aria-pressed=true]", state="attached")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("#audit table:visible").count() == 7
    assert len(listed(page)) == Table.load(real).manifest["counts"]["measured_words"] > 25
    assert layout_faults(page, "main") == []
    assert brightness(page, "color") < 50
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("#audit table:visible").count() == 2


def test_examples_stay_folded_are_tinted_and_stay_text(open_report, tmp_path):
    example = {
        "word": MARKUP,
        "before": f"\u202e{MARKUP}",
        "original": MARKUP,
        "after": "",
        "replacements": [MARKUP],
    }
    rows = [decided_row(MARKUP, 0.5, 50, replacements=[MARKUP]), decided_row("漢", 0.1, 30)]
    table = write_table(tmp_path / "<b>x", rows, [example | {"effect": effect} for effect in (0.9, -0.1)])
    page = open_report(table)
    assert listed(page) == [MARKUP, "漢"]
    assert MARKUP in page.inner_text("#found")
    page.click(".word .link")
    assert opened(page) == MARKUP
    assert page.locator(".example").count() == 0
    page.click(".texts summary")
    assert page.inner_text(".example bdi") == f"\\u202e{MARKUP}{MARKUP}"
    tints = page.locator("mark[class]").evaluate_all(
        "marks => marks.map(m => getComputedStyle(m).backgroundColor)"
    )
    assert [tint[:8] for tint in tints] == ["rgb(254,", "rgb(191,"]
    assert page.locator("img, b").count() == 0

    page = open_report(table, "--no-examples")
    page.click(".word .link")
    assert opened(page) == MARKUP
    assert page.locator(".texts").count() == 0


def test_a_table_of_the_first_release(open_report):
    page = open_report(Path(__file__).parents[1] / "data/table-v1")
    assert "did not count flags" in page.inner_text("#found")
    word = listed(page)[0]
    page.click(".word .link")
    page.click(".texts summary")
    assert page.inner_text("mark").lower() == word
    assert not {"null", "undefined", "NaN"} & set(page.inner_text("body").split())


def test_an_export_does_not_call_a_rare_word_absent(open_report, made, tmp_path):
    Table.load(made).export(tmp_path / "export")
    page = open_report(tmp_path / "export")
    assert listed(page) == ["idiot", "=1+1"]
    page.fill("#search", "idio")
    assert "not in this export" in page.inner_text("#answer")


def test_a_page_with_no_examples_does_not_call_a_rare_word_absent(open_report, made):
    page = open_report(made, "--no-examples")
    page.fill("#search", "idio")
    assert "does not say whether it occurs" in page.inner_text("#answer")


def test_a_table_without_labels(open_report, tmp_path):
    blank = dict.fromkeys(["cooccurrence", "n_positive", "false_positives"])
    rows = [word_row("gay", 0.05, n_texts=300, **blank), word_row("idiot", 0.4, **blank)]
    page = open_report(write_table(tmp_path / "table", rows, counts={"positive": None}))
    assert "most clearly raise the score are: idiot, gay." in page.inner_text("#found")
    page.click(".identity .marker")
    assert opened(page) == "gay"
    assert "positive" not in page.inner_text("#panel") + page.inner_text("#words")


def test_100_000_words(open_report, tmp_path):
    rows = [word_row(f"w{n}", n / 100_000, replacements=[f"r{n}"]) for n in range(100_000)]
    page = open_report(write_table(tmp_path / "table", rows))
    assert page.inner_text("#count") == "1 to 25 of 100,000"
    page.click("#next")
    assert listed(page)[0] == "w99974"
    page.fill("#search", "w7654")
    page.click(".word .link")
    assert "r7654 100%" in page.inner_text("#panel[open]")
    assert page.locator("*").count() < 2000
