"""The page that sets one classifier's reviews in several languages side by side."""

from collections.abc import Callable, Mapping
from typing import Any

from causal_ate.errors import UsageError
from causal_ate.findings.language_summary import has_several_languages, side_by_side
from causal_ate.report.writing import write_report
from causal_ate.runtime import storage
from causal_ate.runtime.outputs import check_replaceable
from causal_ate.table.store import Store
from causal_ate.table.table_format import tables_inside
from causal_ate.text.rendering import Sentences, as_page

_TITLE = "Is the classifier fair to each group, in each language?"


def tables_by_language(folder: str) -> dict[str, Store]:
    """Return the tables that a command with several languages wrote into this folder, by their subfolders.

    The result is empty for any other folder.
    """
    root = storage.absolute(folder)
    codes = [name for name in storage.names_in(root) if len(name) == 2]
    # With several targets, each language's folder has a table for each.
    names = [f"{code}/{target}" for code in codes for target in tables_inside(storage.join(root, code))]
    names += [name for name in tables_inside(root) if name in codes]
    tables = {name: Store.load(storage.join(root, name)) for name in sorted(names)}
    return tables if has_several_languages(tables) else {}


def write_reports(
    tables: Mapping[str, Store], keywords: Mapping[str, Any], warn: Callable[[str], None]
) -> str:
    """Write each table's own report into its folder, and one page that sets them side by side.

    `keywords` are the report's settings. Their `output` is where that page goes, and is returned. `warn` is
    called with each warning.
    """
    output: str = keywords["output"]
    for keyword in ("audit", "identity_terms"):
        if keywords.get(keyword):
            raise UsageError(f"`{keyword}` goes with one language. Name that language's folder.")
    if len({table.manifest["settings"]["classifier"] for table in tables.values()}) > 1:
        raise UsageError("This folder's languages are of different classifiers. Name one language's folder.")
    if not output.lower().endswith((".html", ".htm")):
        raise UsageError(f"`output` {output} is not the name of a page. End it with .html.")
    check_replaceable(storage.absolute(output), "a report", lambda page: f"<h1>{_TITLE}".encode() in page)
    for table in tables.values():
        write_report(table, {**keywords, "output": None}, warn)
    pages = ", ".join(f"{name}/report.html" for name in tables)
    blocks = [*side_by_side(tables), Sentences([f"The evidence is in each language's own report: {pages}."])]
    storage.write_bytes(storage.absolute(output), as_page(_TITLE, blocks).encode(errors="backslashreplace"))
    return output
