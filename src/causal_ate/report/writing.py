"""Gathers what a table's report shows, fills the template and writes the page."""

import base64
import hashlib
import html
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2

from causal_ate.audits import audit_result, audit_summary
from causal_ate.audits.audit_result import Audit, Figures
from causal_ate.corpus.word_lists import read_terms
from causal_ate.errors import UsageError
from causal_ate.estimator import theorem
from causal_ate.findings.group_summary import GroupAnswer, why_not_reviewed
from causal_ate.findings.probe_summary import Answer
from causal_ate.findings.table_summary import groups_headline
from causal_ate.findings.terms import is_english, terms_of
from causal_ate.findings.word_findings import findings_of
from causal_ate.report import groups, payload, prose, steps
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import check_not_input, check_replaceable, is_scratch
from causal_ate.settings.analyses import FindingsSettings, ReportSettings
from causal_ate.table.listing import label_names
from causal_ate.table.store import Store
from causal_ate.table.table_format import AUDIT, has_effects
from causal_ate.text.display import context_line, visible
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict

# One file cannot import another offline, so these are joined into one module, in this order.
_SCRIPTS = ("data", "marks", "lists", "groups", "panel", "plot", "main")
_BUILT_IN = "the built-in English list"
_OWN = "the table's own words, or the groups' names in its language"
_ENGLISH_AUDIT = (
    "This audit looked for English terms in texts of another language, so its figures on identity terms "
    "mean nothing. Run it again."
)
_LEADING = 3


class _TermList(NamedTuple):
    name: str
    terms: Terms
    is_audited: bool = False

    def equals(self, terms: Terms) -> bool:
        return set(self.terms.names) == set(terms.names)


def write_report(table: Store, keywords: Mapping[str, Any], warning: Callable[[str], None]) -> str:
    settings = ReportSettings.from_keywords(keywords)
    root = None if not table.root or is_scratch(table.root) else table.root
    if not (output := settings.output or (root and storage.join(root, "report.html"))):
        raise UsageError("This table has no folder of its own. Name the page, as in report('report.html').")
    if not output.lower().endswith((".html", ".htm")):
        raise UsageError(f"`output` {output} is not the name of a page. End it with .html.")
    check_not_input("output", [output], [settings.audit, settings.identity_terms])
    check_replaceable(storage.absolute(output), "a report", _is_report)
    audit = _audit(table, settings.audit, warning)
    if audit and _has_wrong_language(audit, table):
        audit["warnings"].append(_ENGLISH_AUDIT)
    identity, other = _term_lists(settings, audit, table)
    if other:
        warning(
            "Warning: the audit was made with another list than `identity_terms`, so the page keeps the "
            "audit's and marks yours apart. To use yours throughout, run the audit again with it."
        )
    quotes = not (settings.no_examples or table.manifest["settings"].get("no_examples"))
    if quotes and table.lacks("examples"):
        warning("Warning: this copy of the table has left its examples behind, so the page has none.")
    name = posixpath.basename(root or prose.without_folders(table.manifest["settings"]["classifier"]))
    page = _page(visible(name), table, quotes, audit, identity, other)
    try:
        storage.write_bytes(storage.absolute(output), page.encode(errors="backslashreplace"))
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error}. Choose another with `output`.") from error
    return output


def _audit(table: Store, given: Any, warning: Callable[[str], None]) -> Figures | None:
    if isinstance(given, Audit):
        name, audit = "`audit`", given.to_dict()
    elif isinstance(given, str | os.PathLike) or (given is None and table.has_file(AUDIT)):
        name = storage.absolute(given or storage.join(str(table.root), AUDIT))
        audit = audit_result.read_audit(name)
    elif given is None:
        return None
    else:
        raise UsageError(f"`audit` {given!r:.80} is neither a file nor the result of an audit.")
    if audit["build_id"] == table.manifest["build_id"]:
        return audit
    message = f"{name} is the audit of another build. Run the audit again."
    if given is not None:
        raise UsageError(message)
    warning(f"Warning: {message} The report leaves it out.")
    return None


def _has_wrong_language(audit: Figures, table: Store) -> bool:
    """Earlier releases, whose audits hold no `doubts`, used the English terms on any table."""
    is_built_in = set(audit["identity_terms"]) == set(Terms(table.rule).names)
    return "doubts" not in audit and is_built_in and not is_english(table)


def _term_lists(
    settings: ReportSettings, audit: Figures | None, table: Store
) -> tuple[_TermList, _TermList | None]:
    """The identity terms, and the user's list where that differs from the audit's.

    A saved audit has no texts from which to count other terms, so its list rules, and the user's gets a
    mark of its own.
    """
    rule, given = table.rule, None
    default = _TermList(_BUILT_IN if is_english(table) else _OWN, Terms(rule, terms_of(table)))
    if (source := settings.identity_terms) is not None:
        name = (
            visible(os.path.basename(source)) if isinstance(source, str) else "the list given to the report"
        )
        given = _TermList(name, Terms(rule, read_terms("identity_terms", source, settings.encoding, rule)))
    if audit is None or not audit["identity_terms"] or _has_wrong_language(audit, table):
        return given or default, None
    audited = Terms(rule, audit["identity_terms"])
    if given and given.equals(audited):
        return given._replace(is_audited=True), None
    name = default.name if default.equals(audited) else "the list given to the audit"
    return _TermList(name, audited, is_audited=True), given


def _page(
    name: str, table: Store, quotes: bool, audit: Figures | None, identity: _TermList, other: _TermList | None
) -> str:
    manifest, rule = table.manifest, table.rule
    negative, positive = label_names(manifest)
    warnings: list[str] = []
    terms = tuple(payload.line_of(term, rule) for term in identity.terms.names)
    shown = table if quotes else payload.without_rare_words(table)
    # The tests of the other words still count the rare ones.
    tested = replace(table, probes=shown.probes)
    found = findings_of(tested, FindingsSettings(identity_terms=terms or None), warnings.append)
    answer = None if shown.probes is None else Answer(shown)
    lists = {"is_identity_term": identity.terms} | ({"is_listed": other.terms} if other else {})
    review = None if why_not_reviewed(table) else GroupAnswer(shown)
    listing = payload.listing(shown, found, answer, lists, quotes)
    if review:
        listing["groups"] = groups.details(table, review, audit if identity.is_audited else None, quotes)
    # It begins the names of files, in commands too.
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.") or "table"
    names = {"name": name, "stem": stem, "marked_file": f"{stem}-wrong-words.txt"}
    script = "\n".join(_asset(f"{part}.js") for part in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"visible": visible, "without_folders": prose.without_folders}
    environment.filters |= {"context_line": context_line, "linked": _linked, "spelling": found.spelling}
    return environment.from_string(_asset("page.html")).render(
        **names,
        negative=negative,
        positive=positive,
        labelled=manifest["counts"]["positive"] is not None,
        has_effects=has_effects(manifest),
        classifier=prose.classifier_of(manifest),
        flag_at=manifest["settings"].get("flag_at"),
        verdict=groups_headline(shown),
        review=review and groups.overview(review),
        hosts=found.texts,
        words_view="findings" if len(found.rows) else "probes" if answer else "words",
        headline=prose.headline(shown, found, answer),
        bias=prose.bias(found, identity.terms, audit if identity.is_audited else None),
        leading=_leading(answer, identity.terms, quotes) if answer else [],
        method=answer.method() if answer and manifest["probes"]["slots"] else None,
        untested=found.others(names_words=False),
        warnings=warnings,
        identity=identity,
        other=other,
        steps=steps.next_steps(table, stem, names["marked_file"], quotes),
        small_effect=payload.SMALL_EFFECT,
        least_texts=payload.LEAST_TEXTS,
        made=prose.how_it_was_made(manifest),
        theorem=theorem.describe(table.words),
        theorem_limit=theorem.SPURIOUS_LIMIT,
        audit=audit and _audit_parts(audit),
        listing=payload.packed(names | listing),
        blocks=payload.detail_blocks(
            shown.measured(), table.side_folder("examples") if quotes else None, rule
        ),
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _linked(sentence: str, view: str, group_ids: Mapping[str, str] | None = None) -> str:
    """Return a sentence as HTML, with links from "and 7 more" to the list and from names to groups."""
    ids = {visible(name): group for name, group in (group_ids or {}).items()}
    patterns = [r"(?<=and )[\d,]+ more", *map(re.escape, sorted(ids, key=len, reverse=True))]
    parts = re.split(rf"(?<!\w)({'|'.join(patterns)})(?!\w)", visible(sentence))

    def link(text: str) -> str:
        if text not in ids:
            return f'<a href="#view={view}" data-more="{view}">{text}</a>'
        address = urlencode({"group": ids[text]})
        return f'<a href="#{address}" data-group="{html.escape(ids[text])}">{html.escape(text)}</a>'

    return "".join(link(part) if index % 2 else html.escape(part) for index, part in enumerate(parts))


def _leading(answer: Answer, terms: Terms, quotes: bool) -> list[dict[str, Any]]:
    """A few triggers, each with a text that shows it. Identity terms lead, as a swear word is no news."""
    rows = sorted(
        answer.with_verdict(Verdict.TRIGGER), key=lambda row: not terms.found_in(row["word"].split(" "))
    )
    return [row | {"evidence": answer.evidence(row["word"], int(quotes))} for row in rows[:_LEADING]]


def _audit_parts(audit: Figures) -> dict[str, Any]:
    roles = [audit_summary.CLASSIFIER, *audit_summary.candidates_of(audit)]
    return {
        "is_at_a_score": audit.get("flag_at") is not None,
        "disparity": audit_summary.disparity(audit),
        "threshold": audit["thresholds"][audit_summary.CLASSIFIER]["threshold"],
        "has_candidates": len(roles) > 1,
        "verdicts": audit_summary.leading(audit),
        "setting": audit_summary.setting(
            audit | {role: prose.without_folders(audit[role]) for role in roles}
        ),
        "warnings": audit["warnings"],
        "summary": [audit_summary.values(audit), audit_summary.differences(audit, whole=True)],
        "by_group": audit_summary.by_group(audit),
    }


def _is_report(content: bytes) -> bool:
    """Every release's page has this element."""
    return b'<script type="text/plain" id="listed">' in content


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
