"""The reference follows the command line, and the manual's links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

from causal_ate.verdicts import Verdict

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    page = script["current_page"]()
    assert "`--min-count N`" in page
    assert script["PAGE"].read_text(encoding="utf-8") == page, "Run `python scripts/reference.py`."


def test_the_manual_gives_each_verdict_exactly_one_meaning():
    def terms_in(page, heading, column):
        section = (ROOT / page).read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n#")[0]
        rows = [line.split("|") for line in section.splitlines() if line.startswith("|")]
        return [term for row in rows for term in re.findall(r"`(.+?)`", row[column])]

    printed = terms_in("docs/commands.md", "Verdicts", column=2)
    only_stored = terms_in("docs/formats.md", "Verdicts in JSON and Python", column=1)
    assert sorted(printed + only_stored) == sorted(Verdict)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
