"""A comparison as files: Markdown for a pull request, JUnit XML for a CI, and a page that works offline."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from causal_ate.comparisons import gate_summary
from causal_ate.comparisons.comparison import Comparison
from causal_ate.comparisons.gate import Gate
from causal_ate.comparisons.sides import Example
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.settings.analyses import CompareSettings
from causal_ate.text.display import visible
from causal_ate.text.rendering import Block, Sentences, as_markdown, as_page, as_text
from causal_ate.verdicts import Verdict

# A function that respells the `keywords` in a sentence, as the command line does to name its flags.
Respell = Callable[[str], str]

# Every file has this title within its first bytes, by which a later run knows that it may replace the file.
_TITLE = "causal-ate compare"
_TITLE_WITHIN_BYTES = 400
# The attributes in which JUnit counts each kind of element.
_JUNIT_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
# How a test's message begins for each outcome, before the group or the word.
_MESSAGE_STARTS = {
    Verdict.GREW: "Bias grew for",
    Verdict.UNSURE: "The gate is unsure about",
    Verdict.NOT_TESTED: "The gate could not test",
    Verdict.CLEARED: "The candidate passes for",
}


class _TestCase(NamedTuple):
    """One JUnit test case, for a group, a word or the verdict as a whole."""

    kind: str  # "groups", "words" or "gate"
    name: str
    outcome: Verdict
    message: str
    fails: bool  # a case that neither fails nor has a passing outcome is reported as skipped
    details: str


def respelt(blocks: Iterable[Block], respell: Respell) -> list[Block]:
    """Return the blocks with `respell` applied to each sentence, and not to tables, which quote texts."""
    return [
        Sentences(list(map(respell, block.sentences))) if isinstance(block, Sentences) else block
        for block in blocks
    ]


def write_files(comparison: Comparison, settings: CompareSettings, respell: Respell = str) -> None:
    """Write the Markdown, JUnit and HTML files that the settings ask for.

    None is written if one of them would replace a file that is not an earlier comparison. `respell` is
    applied to the sentences that name settings, which by default keep their Python spelling.
    """
    renderers = {
        "markdown": lambda: f"<!-- {_TITLE} -->\n\n{as_markdown(respelt(comparison.blocks(), respell))}\n",
        "junit": lambda: _as_junit(comparison, respell),
        "html": lambda: as_page(_TITLE, respelt(comparison.blocks(with_every_group=True), respell)),
    }
    locations = {
        keyword: storage.absolute(path) for keyword in renderers if (path := getattr(settings, keyword))
    }
    if len(set(locations.values())) < len(locations):
        raise UsageError("`markdown`, `junit` and `html` each need a file of their own.")
    keyword = location = ""
    try:
        for keyword, location in locations.items():
            content = storage.read_bytes(location) if storage.exists(location) else b""
            if content.strip() and _TITLE.encode() not in content[:_TITLE_WITHIN_BYTES]:
                raise UsageError(
                    f"{location} is not a comparison, and would be replaced. Choose another `{keyword}`."
                )
        for keyword, location in locations.items():
            storage.write_bytes(location, renderers[keyword]().encode())
    except OSError as error:
        raise UsageError(f"{location} cannot be written: {error}. Choose another `{keyword}`.") from error


def _as_junit(comparison: Comparison, respell: Respell) -> str:
    """Return JUnit XML with a suite for each candidate, which has a failure exactly if that one fails."""
    root = ElementTree.Element("testsuites", name=_TITLE)
    for letter, gate in comparison.gates.items():
        cases = list(_group_and_word_cases(gate, respell))
        is_failure_unexplained = not gate.passed and not any(case.fails for case in cases)
        if not cases or is_failure_unexplained:
            cases.append(_verdict_case(gate, respell))
        suite = ElementTree.SubElement(root, "testsuite", name=f"{letter} against A")
        for case in cases:
            element = ElementTree.SubElement(
                suite, "testcase", classname=f"{letter}.{case.kind}", name=_xml_safe(case.name)
            )
            if case.fails:
                failure = ElementTree.SubElement(
                    element, "failure", type=case.outcome.value, message=_xml_safe(case.message)
                )
                failure.text = "\n".join(map(_xml_safe, case.details.split("\n")))
            elif not case.outcome.passes:
                ElementTree.SubElement(element, "skipped", message=_xml_safe(case.message))
    for element in (root, *root):
        for attribute, tag in _JUNIT_COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _group_and_word_cases(gate: Gate, respell: Respell) -> Iterator[_TestCase]:
    """Yield a test case for each group and each failing word, or for every word if there are no groups."""
    step = respell(gate_summary.next_step(gate))

    def make_case(
        kind: str, name: str, subject: str, outcome: Verdict, reason: str, examples: list[Example]
    ) -> _TestCase:
        message = f"{_MESSAGE_STARTS[outcome]} {subject}: {reason}."
        quotes = as_text([gate_summary.examples_grid(examples, gate.b.letter)])
        details = f"{message}\n{quotes}\n{step}"
        return _TestCase(kind, name, outcome, message, gate.is_failed_by(outcome), details)

    if gate.groups:
        for row in gate.groups.rows:
            examples = gate.groups.examples(row)
            reason = gate_summary.group_reason(gate, row)
            yield make_case("groups", row["group"], row["name"], row["outcome"], reason, examples)
    for word, outcome, reason, _ in gate.words.outcomes:
        if gate.is_failed_by(outcome) or not gate.groups:
            examples = gate.words.examples(word) if outcome == Verdict.GREW else []
            yield make_case("words", word, f'the word "{word}"', outcome, reason, examples)


def _verdict_case(gate: Gate, respell: Respell) -> _TestCase:
    """Return the test case for the verdict as a whole, which stands in where no group or word shows it."""
    sentences = list(map(respell, gate_summary.verdict_sentences(gate)))
    message = " ".join(sentences[:2])  # the verdict and its first cause
    details = "\n".join([*sentences, respell(gate_summary.next_step(gate))])
    return _TestCase("gate", "verdict", gate.verdict, message, not gate.passed, details)


def _xml_safe(text: str) -> str:
    """Return the text on one line, with the characters that XML cannot hold in any form spelt out."""
    return visible(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
