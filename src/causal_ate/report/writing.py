"""The writing of a report, which gathers what the page shows, fills its template and saves it."""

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
from causal_ate.findings.group_summary import ReviewSummary, why_not_reviewed
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.findings.table_summary import groups_headline
from causal_ate.findings.terms import identity_terms_of, is_english
from causal_ate.findings.word_findings import findings_of
from causal_ate.report import groups, payload, steps, word_summary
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
_ENGLISH_TERMS_NAME = "the built-in English list"
_OTHER_LANGUAGE_TERMS_NAME = "the table's own words, or the groups' names in its language"
_WRONG_LANGUAGE_WARNING = (
    "This audit looked for English terms in texts of another language, so its figures on identity terms "
    "mean nothing. Run it again."
)
# The summary of the words gives the figures of this many triggers.
_N_LEADING_TRIGGERS = 3


class _TermList(NamedTuple):
    """A list of identity terms that the page marks."""

    name: str  # what the page calls the list
    terms: Terms
    is_audited: bool = False  # whether the audit's figures are about these terms

    def has_same_terms(self, terms: Terms) -> bool:
        """Return whether this list holds exactly these terms, in any order."""
        return set(self.terms.names) == set(terms.names)


def write_report(table: Store, keywords: Mapping[str, Any], warn: Callable[[str], None]) -> str:
    """Write a table's report as one HTML page, and return the page's location.

    `keywords` are the report's settings. Without an `output` among them, the page is report.html in the
    table's folder. An existing file is replaced only if it is a report. `warn` is called with each warning.
    """
    settings = ReportSettings.from_keywords(keywords)
    root = None if not table.root or is_scratch(table.root) else table.root
    if settings.output:
        output = settings.output
    elif root:
        output = storage.join(root, "report.html")
    else:
        raise UsageError("This table has no folder of its own. Name the page, as in report('report.html').")
    if not output.lower().endswith((".html", ".htm")):
        raise UsageError(f"`output` {output} is not the name of a page. End it with .html.")
    check_not_input("output", [output], [settings.audit, settings.identity_terms])
    check_replaceable(storage.absolute(output), "a report", _is_report)
    audit = _load_audit(table, settings.audit, warn)
    if audit and _has_wrong_language(audit, table):
        audit["warnings"].append(_WRONG_LANGUAGE_WARNING)
    identity, user_list = _term_lists(settings, audit, table)
    if user_list:
        warn(
            "Warning: the audit was made with another list than `identity_terms`, so the page keeps the "
            "audit's and marks yours apart. To use yours throughout, run the audit again with it."
        )
    may_quote = not (settings.no_examples or table.manifest["settings"].get("no_examples"))
    if may_quote and table.lacks("examples"):
        warn("Warning: this copy of the table has left its examples behind, so the page has none.")
    name = posixpath.basename(root or word_summary.without_folders(table.manifest["settings"]["classifier"]))
    page = _render_page(visible(name), table, may_quote, audit, identity, user_list)
    try:
        storage.write_bytes(storage.absolute(output), page.encode(errors="backslashreplace"))
    except OSError as error:
        raise UsageError(f"{output} cannot be written: {error}. Choose another with `output`.") from error
    return output


def _load_audit(table: Store, source: Any, warn: Callable[[str], None]) -> Figures | None:
    """Return the figures of the audit that the report includes, or None if it has none.

    `source` is an audit's result, the path of one, or None for any audit that is saved in the table. The
    audit of another build is refused if the user gave it, and is otherwise left out with a warning.
    """
    if isinstance(source, Audit):
        name, audit = "`audit`", source.to_dict()
    elif isinstance(source, str | os.PathLike) or (source is None and table.has_file(AUDIT)):
        name = storage.absolute(source or storage.join(str(table.root), AUDIT))
        audit = audit_result.read_audit(name)
    elif source is None:
        return None
    else:
        raise UsageError(f"`audit` {source!r:.80} is neither a file nor the result of an audit.")
    if audit["build_id"] == table.manifest["build_id"]:
        return audit
    message = f"{name} is the audit of another build. Run the audit again."
    if source is not None:
        raise UsageError(message)
    warn(f"Warning: {message} The report leaves it out.")
    return None


def _has_wrong_language(audit: Figures, table: Store) -> bool:
    """Return whether the audit looked for the built-in English terms in a table of another language.

    Only earlier releases did that, and their audits are known by having no `doubts`.
    """
    is_built_in = set(audit["identity_terms"]) == set(Terms(table.rule).names)
    return "doubts" not in audit and is_built_in and not is_english(table)


def _term_lists(
    settings: ReportSettings, audit: Figures | None, table: Store
) -> tuple[_TermList, _TermList | None]:
    """Return the page's identity terms, and then the user's list if that differs from the audit's, or None.

    The identity terms are the audit's, or else the user's, or else the table's default. A saved audit has no
    texts from which to count other terms, so its list rules, and the user's gets a mark of its own.
    """
    rule = table.rule
    default_name = _ENGLISH_TERMS_NAME if is_english(table) else _OTHER_LANGUAGE_TERMS_NAME
    default = _TermList(default_name, Terms(rule, identity_terms_of(table)))
    user_list = None
    if (source := settings.identity_terms) is not None:
        name = (
            visible(os.path.basename(source)) if isinstance(source, str) else "the list given to the report"
        )
        user_list = _TermList(
            name, Terms(rule, read_terms("identity_terms", source, settings.encoding, rule))
        )
    if audit is None or not audit["identity_terms"] or _has_wrong_language(audit, table):
        return user_list or default, None
    audited = Terms(rule, audit["identity_terms"])
    if user_list and user_list.has_same_terms(audited):
        return user_list._replace(is_audited=True), None
    name = default.name if default.has_same_terms(audited) else "the list given to the audit"
    return _TermList(name, audited, is_audited=True), user_list


def _render_page(
    name: str,
    table: Store,
    may_quote: bool,
    audit: Figures | None,
    identity: _TermList,
    user_list: _TermList | None,
) -> str:
    """Return the report's HTML, with its style, its script and its data inside it.

    Args:
        name: What the page calls the table.
        table: The table that the report is about.
        may_quote: Whether the page may quote the corpus, and name its rare words and its files.
        audit: The figures of an audit to include, or None.
        identity: The identity terms.
        user_list: The user's terms, if they differ from the audit's and so are marked apart.
    """
    manifest, rule = table.manifest, table.rule
    negative, positive = label_names(manifest)
    warnings: list[str] = []
    terms = tuple(payload.word_list_line(term, rule) for term in identity.terms.names)
    printable = table if may_quote else payload.without_rare_words(table)
    # The rare words stay in the table of the findings, because the tests of the other words count them.
    tested = replace(table, probes=printable.probes)
    findings = findings_of(tested, FindingsSettings(identity_terms=terms or None), warnings.append)
    probes = None if printable.probes is None else WordProbeSummary(printable)
    review = None if why_not_reviewed(table) else ReviewSummary(printable)
    audit_of_terms = audit if identity.is_audited else None

    term_lists = {"is_identity_term": identity.terms}
    if user_list:
        term_lists["is_listed"] = user_list.terms
    data = payload.list_data(printable, findings, probes, term_lists, may_quote)
    if review:
        data["groups"] = groups.panel_data(table, review, audit_of_terms, may_quote)
    # The stem begins the names of files, in commands too, so it holds no character that a shell reads.
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.") or "table"
    names = {"name": name, "stem": stem, "marked_file": f"{stem}-wrong-words.txt"}
    # The view that the page opens with, to which "and 7 more" links. assets/data.js makes the same choice.
    if len(findings.rows):
        first_view = "findings"
    elif probes:
        first_view = "probes"
    else:
        first_view = "words"

    script = "\n".join(_read_asset(f"{part}.js") for part in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "visible": visible,
        "without_folders": word_summary.without_folders,
        "context_line": context_line,
        "linked": _with_links,
        "spelling": findings.spelling,
    }
    examples = table.side_folder("examples") if may_quote else None
    return environment.from_string(_read_asset("page.html")).render(
        **names,
        negative=negative,
        positive=positive,
        labelled=manifest["counts"]["positive"] is not None,
        has_effects=has_effects(manifest),
        classifier=word_summary.classifier_phrase(manifest),
        flag_at=manifest["settings"].get("flag_at"),
        verdict=groups_headline(printable),
        review=groups.overview(review) if review else None,
        probe_texts=findings.probe_texts_name,
        words_view=first_view,
        headline=word_summary.words_summary(printable, findings, probes),
        bias=word_summary.bias_verdict(findings, identity.terms, audit_of_terms),
        leading=_leading_triggers(probes, identity.terms, may_quote) if probes else [],
        method=probes.method_sentences() if probes and manifest["probes"]["slots"] else None,
        untested=findings.untested_sentences(),
        warnings=warnings,
        identity=identity,
        user_list=user_list,
        steps=steps.next_steps(table, stem, names["marked_file"], may_quote),
        small_effect=payload.SMALL_EFFECT,
        min_texts=payload.MIN_TEXTS,
        made=word_summary.how_it_was_made(manifest),
        theorem=theorem.describe(table.words),
        theorem_limit=theorem.SPURIOUS_LIMIT,
        audit=_audit_section(audit) if audit else None,
        listing=payload.packed(names | data),
        blocks=payload.detail_blocks(printable.measured(), examples, rule),
        style=_read_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _with_links(sentence: str, view: str, group_ids: Mapping[str, str] | None = None) -> str:
    """Return a sentence as escaped HTML, with links to whole lists and to groups.

    The "7 more" of "and 7 more" links to the list named `view`. Each name in `group_ids`, which maps names to
    ids, links to its group.
    """
    ids = {visible(name): group for name, group in (group_ids or {}).items()}
    patterns = [r"(?<=and )[\d,]+ more", *map(re.escape, sorted(ids, key=len, reverse=True))]
    parts = re.split(rf"(?<!\w)({'|'.join(patterns)})(?!\w)", visible(sentence))

    def link(text: str) -> str:
        if text not in ids:
            return f'<a href="#view={view}" data-more="{view}">{text}</a>'
        address = urlencode({"group": ids[text]})
        return f'<a href="#{address}" data-group="{html.escape(ids[text])}">{html.escape(text)}</a>'

    # The split puts what the pattern matched at the odd indices.
    return "".join(link(part) if index % 2 else html.escape(part) for index, part in enumerate(parts))


def _leading_triggers(probes: WordProbeSummary, terms: Terms, may_quote: bool) -> list[dict[str, Any]]:
    """Return the rows of the first few triggers, each with one example under `evidence` if `may_quote`.

    Those that hold one of the identity `terms` come first, since it is no news that a swear word is flagged.
    """
    rows = sorted(
        probes.with_verdict(Verdict.TRIGGER), key=lambda row: not terms.indices_in(row["word"].split(" "))
    )
    return [
        row | {"evidence": probes.examples(row["word"], 1) if may_quote else []}
        for row in rows[:_N_LEADING_TRIGGERS]
    ]


def _audit_section(audit: Figures) -> dict[str, Any]:
    """Return the sentences and tables that the page's template needs to show an audit."""
    roles = [audit_summary.CLASSIFIER, *audit_summary.candidates_of(audit)]
    return {
        "is_at_a_score": audit.get("flag_at") is not None,
        "disparity": audit_summary.disparity_sentence(audit),
        "threshold": audit["thresholds"][audit_summary.CLASSIFIER]["threshold"],
        "has_candidates": len(roles) > 1,
        "verdicts": audit_summary.opening_sentences(audit),
        "setting": audit_summary.setting_sentences(
            audit | {role: word_summary.without_folders(audit[role]) for role in roles}
        ),
        "warnings": audit["warnings"],
        "summary": [
            audit_summary.values_grid(audit),
            audit_summary.differences_grid(audit, with_estimates=True),
        ],
        "by_group": audit_summary.group_grids(audit),
    }


def _is_report(content: bytes) -> bool:
    """Return whether a file's content is a report, by an element that every release's page has."""
    return b'<script type="text/plain" id="listed">' in content


def _read_asset(name: str) -> str:
    """Return the text of a file in the package's `assets/` folder."""
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
