"""A comparison as files: Markdown for a pull request, JUnit XML for a CI, and a page that works offline."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from causal_ate.comparisons import gate_summary
from causal_ate.comparisons.comparison import Comparison
from causal_ate.comparisons.gate import Gate
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.settings.analyses import CompareSettings
from causal_ate.text.display import visible
from causal_ate.text.rendering import as_markdown, as_page, as_text
from causal_ate.verdicts import Verdict

# Every file has this near its start, by which a later run knows that it may replace the file.
_TITLE = "causal-ate compare"
_START = 400


class _Test(NamedTuple):
    kind: str
    name: str
    outcome: Verdict
    reason: str
    fails: bool
    details: str = ""


def write_files(comparison: Comparison, settings: CompareSettings) -> None:
    """Write each file that the settings ask for. None is written if one would replace a user's file."""
    writers = {
        "markdown": lambda: f"<!-- {_TITLE} -->\n\n{as_markdown(comparison.blocks())}\n",
        "junit": lambda: _junit(comparison),
        "html": lambda: as_page(_TITLE, comparison.blocks(with_every_group=True)),
    }
    wanted = {
        keyword: storage.absolute(given) for keyword in writers if (given := getattr(settings, keyword))
    }
    if len(set(wanted.values())) < len(wanted):
        raise UsageError("`markdown`, `junit` and `html` each need a file of their own.")
    keyword = location = ""
    try:
        for keyword, location in wanted.items():
            content = storage.read_bytes(location) if storage.exists(location) else b""
            if content.strip() and _TITLE.encode() not in content[:_START]:
                raise UsageError(
                    f"{location} is not a comparison, and would be replaced. Choose another `{keyword}`."
                )
        for keyword, location in wanted.items():
            storage.write_bytes(location, writers[keyword]().encode())
    except OSError as error:
        raise UsageError(f"{location} cannot be written: {error}. Choose another `{keyword}`.") from error


def _junit(comparison: Comparison) -> str:
    """Return a suite for each candidate, which has a failure exactly if the candidate does not pass."""
    root = ElementTree.Element("testsuites", name=_TITLE)
    for letter, gate in comparison.gates.items():
        tests = list(_tests(gate))
        if not tests or not (gate.passed or any(test.fails for test in tests)):
            said = gate_summary.leading(gate)
            details = "\n".join([*said, gate_summary.next_step(gate)])
            tests.append(_Test("gate", "verdict", gate.verdict, " ".join(said[:2]), not gate.passed, details))
        suite = ElementTree.SubElement(root, "testsuite", name=f"{letter} against A")
        for test in tests:
            case = ElementTree.SubElement(
                suite, "testcase", classname=f"{letter}.{test.kind}", name=_xml(test.name)
            )
            if test.fails:
                failure = ElementTree.SubElement(
                    case, "failure", type=test.outcome.value, message=_xml(test.reason)
                )
                failure.text = "\n".join(map(_xml, test.details.split("\n")))
            elif not test.outcome.passes:
                ElementTree.SubElement(case, "skipped", message=_xml(test.reason))
    for element in (root, *root):
        for name, tag in {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }.items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _tests(gate: Gate) -> Iterator[_Test]:
    """Yield a test for each group and each failing word. Tables without groups get one for every word."""
    step = gate_summary.next_step(gate)
    for row in gate.group_rows:
        examples = as_text(
            [gate_summary.examples_grid(gate.groups.examples(row) if gate.groups else [], gate.b.name)]
        )
        reason, outcome = f"For {row['name']}, {row['reason']}.", row["outcome"]
        yield _Test(
            "groups", row["group"], outcome, reason, gate.fails(outcome), f"{reason}\n{examples}\n{step}"
        )
    for word, outcome, reason, _ in gate.words.outcomes:
        if (fails := gate.fails(outcome)) or not gate.groups:
            shown = gate.words.examples(word) if outcome == Verdict.GREW else []
            yield _Test(
                "words",
                word,
                outcome,
                reason,
                fails,
                f"{as_text([gate_summary.examples_grid(shown, gate.b.name)])}\n{step}",
            )


def _xml(text: str) -> str:
    """Spell out the characters that XML cannot hold in any form."""
    return visible(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
