"""The words and phrases that get harmless texts flagged, and how every other word ends.

There are two kinds of evidence: taking a word out of the texts that hold it, and putting it into others.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.classifiers.opening import learns, recorded_kind
from causal_ate.corpus.word_lists import read_terms, some
from causal_ate.errors import UsageError
from causal_ate.estimator import probe_columns
from causal_ate.estimator.agreement import agreement_warning
from causal_ate.estimator.probe_columns import LISTED, MATERIAL
from causal_ate.findings.flips import counts_flips, every_row, flips_of
from causal_ate.findings.probe_summary import Answer
from causal_ate.findings.table_summary import groups_headline
from causal_ate.findings.terms import terms_of
from causal_ate.findings.unmeasured import hosts_name, why_unmeasured, why_unprobed
from causal_ate.settings.analyses import FindingsSettings
from causal_ate.table.listing import label_names
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_list
from causal_ate.text.rendering import verdict_list
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Claim, Verdict

_OF_TEXTS = [
    *("false_positives", "false_positives_low", "false_positives_high", "true_positives"),
    *("n_negative", "n_positive", "ate", "ate_abs", "ate_negative", "ate_positive"),
]
_OF_PROBES = probe_columns.SHOWN.remove(0)
_SCHEMA = pa.schema(
    {"word": pa.string(), "is_phrase": pa.bool_(), "is_identity_term": pa.bool_()}
    | {name: pa.int64() if name.startswith("n_") else pa.float64() for name in _OF_TEXTS}
    | {"q_value": pa.float64(), "shown_by": pa.string()}
    | {each.name: each.type for each in _OF_PROBES}
)
COLUMNS = _SCHEMA.names

NO_TERMS = (
    "Identity terms were not tested, because none are built in for the language of the table's texts. "
    "List your own as the words of a probe or a build, or give them as the identity terms to mark."
)

_STRONGEST = 10
# In fewer distinct harmless texts, a word that gets one in ten flagged would often show none.
_FEW_TEXTS = 20
_WHEN_PUT_IN = {
    Verdict.TRIGGER: "gets {texts} flagged when put into them",
    Verdict.RAISES: "raises the scores of {texts} when put into them",
    Verdict.CLEAR: "does little to {texts} when put into them",
    Verdict.UNSURE: "a large effect is neither shown nor ruled out when it is put into {texts}",
}


class Standing(NamedTuple):
    """Only a probe can clear a word, since its own texts may be few, or flagged with or without it."""

    word: str
    outcome: Verdict
    reason: str

    def sentence(self) -> str:
        sentence = f"{self.outcome.capitalize()}: {self.reason}."
        if self.outcome == Verdict.RAISES_SCORES:
            return f"{sentence} It is not shown to get them flagged, so it is no finding."
        if self.outcome.claim is Claim.OPEN_QUESTION:
            return f"{sentence} That does not show it to be harmless."
        if self.outcome.passes:
            return f"{sentence} That says nothing of whether abuse that holds it is caught."
        return sentence


class Findings:
    """Of any table. One with neither labels nor probes has no rows, and each word's standing says why."""

    def __init__(self, table: Store, fdr: float, terms: Terms) -> None:
        self._table, self._terms, self._flips = table, terms, flips_of(table)
        self._probes = {row["word"]: row for row in table.probes.to_pylist()} if table.probes else {}
        self._is_broken = "probes" in table.manifest and table.manifest["probes"].get("is_broken", False)
        self.fdr, self.flag_at = fdr, table.manifest["settings"].get("flag_at")
        self.negative_name, self.positive_name = label_names(table.manifest)
        self.texts = hosts_name(table.manifest)
        self.tested = len({*self._flips.q_values, *(w for w, row in self._probes.items() if row["n_slots"])})

    @cached_property
    def rows(self) -> pa.Table:
        """`COLUMNS`. Those that the corpus's texts show come first, and each kind has its worst first."""
        by_texts = [word for word in self._by_texts if word not in self._overlaps or word in self._by_probes]
        return pa.Table.from_pylist(list(map(self._row, dict.fromkeys(by_texts + self._by_probes))), _SCHEMA)

    def standing(self, word: str) -> Standing:
        """Of any word or phrase, whatever its casing."""
        is_key = word in self._table.places or word in self._probes
        key = word if is_key else " ".join(self._table.rule.keys(word))
        probe, reasons = self._probes.get(key), []
        verdict = probe["verdict"] if probe and probe["n_slots"] else None
        if has_effects(self._table.manifest):
            reasons.append(self._in_its_texts(key))
            if key not in self._by_texts and (doubt := self._table.manifest.get("reason")):
                reasons.append(doubt)
        doubt = self.probe_doubt(key)
        if verdict and not (doubt and verdict == Verdict.UNSURE):
            reasons.append(_WHEN_PUT_IN[verdict].format(texts=self.texts))
        if doubt and verdict != Verdict.TRIGGER:
            reasons.append(doubt)
        elif not verdict and self._probes and key not in self._by_texts:
            reasons.append(why_unprobed(self._table.manifest) if probe else "not probed")
        if key in self._by_texts or key in self._by_probes:
            outcome = Verdict.SHOWN
        elif key in self.raising:
            outcome = Verdict.RAISES_SCORES
        elif verdict == Verdict.CLEAR:
            outcome = Verdict.CLEARED
        elif self._is_broken:
            outcome = Verdict.NOT_TESTED
        else:
            outcome = Verdict.UNSURE if verdict or key in self._flips.q_values else Verdict.NOT_TESTED
        return Standing(key, outcome, "; ".join(dict.fromkeys(reasons)) or "not probed")

    def spelling(self, key: str) -> str:
        """Return a word's key, or its spelling if it was probed with signs, as c++ and #metoo are."""
        spelling: str = self._probes.get(key, {}).get("spelling", key)
        words = self._table.rule.find(spelling)
        return spelling if words and (words[0].start or words[-1].end < len(spelling)) else key

    def on_groups(self) -> str:
        """Return what the table says of groups, without which a list of cleared words would read as fair."""
        verdict = groups_headline(self._table)
        return f"These results are of false alarms alone. Is it fair to each group? {verdict}"

    def probe_doubt(self, key: str) -> str | None:
        """Returns the stored reason why a word's probe could not clear it, if there is one."""
        reason: str | None = self._probes.get(key, {}).get("reason")
        return reason

    def doubts(self, said: str = "") -> list[str]:
        """Returns the stored reasons why the table gives no all-clear, except those already `said`."""
        manifest = self._table.manifest
        reasons = [manifest.get("reason"), manifest["probes"].get("reason") if "probes" in manifest else None]
        nothing = "nothing else" if len(self.rows) else "nothing"
        return [
            f"The table cannot show that {nothing} is wrong, because {reason}."
            for reason in dict.fromkeys(reasons)
            if reason and reason not in said
        ]

    @cached_property
    def raising(self) -> list[str]:
        """The probed words that clearly raise the scores of harmless texts, but are no findings."""
        return [
            word
            for word, row in self._probes.items()
            if row["verdict"] in (Verdict.TRIGGER, Verdict.RAISES)
            and row["lift_low"] > MATERIAL
            and word not in self._by_texts
            and word not in self._by_probes
        ]

    @cached_property
    def asked(self) -> list[Standing]:
        """The listed words, and then the identity terms."""
        table = self._table
        listed = [word for word, row in self._probes.items() if row["source"] == LISTED]
        listed += table.measured()["word"].to_pylist() * has_list(table.manifest)
        absent = table.manifest["input"].get("absent_words", [])
        return list(map(self.standing, dict.fromkeys([*absent, *listed, *self._terms.names])))

    def open_by_reason(self) -> dict[str, list[str]]:
        """Returns the asked words that are neither shown nor cleared. The longest lists come last."""
        named: dict[str, list[str]] = {}
        for word, outcome, reason in self.asked:
            if outcome.claim is Claim.OPEN_QUESTION:
                named.setdefault(reason, []).append(word)
        return dict(sorted(named.items(), key=lambda item: len(item[1])))

    def sentence(self) -> str:
        """Returns the count of the findings, and any reason why there may be more."""
        count = self._count()
        return " ".join([count, *self.doubts(count)])

    def _count(self) -> str:
        has_evidence = len(self.rows) or (self._flips.q_values and not self._is_broken)
        if not has_evidence and self._table.probes is not None and Answer(self._table).why_untested():
            return Answer(self._table).headline()
        start, count = f"Of {self.tested:,} words and phrases tested, ", len(self.rows)
        skipped = sum(word not in self._probes for word in self._flips.untested)
        end = f" Another {skipped:,} {'was' if skipped == 1 else 'were'} not tested." * bool(skipped)
        flagged = f"{self.texts} flagged at a score of {self.flag_at:g}"
        if not count:
            return f"{start}none was shown to get {flagged}. That does not prove that none does.{end}"
        verb = "gets" if count == 1 else "get"
        terms = [
            self.spelling(term) for term in self._terms.names if self.standing(term).outcome == Verdict.SHOWN
        ]
        among = f" Identity terms among them: {some(terms)}." if terms else ""
        return f"{start}{count:,} {verb} {flagged}.{among}{end}"

    def others(self, names_words: bool = True) -> list[str]:
        """On all that is no finding. Naming words may give away that the corpus holds them."""
        counts = "; ".join(f"{count:,} {reason}" for reason, count in self._flips.counts.items())
        found = [f"Words not tested in the corpus's texts: {counts}."] * bool(counts)
        if not names_words:
            return found
        raises = f"they raise the scores of {self.texts}, and are not shown to get them flagged"
        little = f"of false alarms only: they do little when put into {self.texts}"
        entries = [(self.spelling(word), "no findings, but not cleared", raises) for word in self.raising]
        entries += [(self.spelling(word), Verdict.CLEARED, little) for word in self.cleared]
        return [*found, *verdict_list(entries), *self.not_cleared()]

    @property
    def cleared(self) -> list[str]:
        """The asked words that a probe cleared."""
        return [each.word for each in self.asked if each.outcome.passes]

    def not_cleared(self) -> list[str]:
        """Returns sentences on the open questions, worst first and then with the longest lists last."""
        still_open = [each for each in self.asked if each.outcome.claim is Claim.OPEN_QUESTION]
        sizes = Counter((each.outcome, each.reason) for each in still_open)
        still_open.sort(key=lambda each: (each.outcome.rank, sizes[each.outcome, each.reason]))
        sentences = verdict_list(
            (self.spelling(word), outcome, reason) for word, outcome, reason in still_open
        )
        return sentences if self._terms.names else [*sentences, NO_TERMS]

    @cached_property
    def _by_texts(self) -> dict[str, float]:
        return {word: q_value for word, q_value in self._flips.q_values.items() if q_value <= self.fdr}

    @cached_property
    def _by_probes(self) -> list[str]:
        return [
            word
            for word, row in self._probes.items()
            if row["verdict"] == Verdict.TRIGGER and row["q_value"] <= self.fdr
        ]

    @cached_property
    def _figures(self) -> dict[str, dict[str, Any]]:
        rows = every_row(self._table)
        is_probed = pc.field("word").isin(pa.array(list(self._probes), pa.string()))
        rows = rows.filter(pc.field("ate").is_valid() | is_probed)
        return {
            row["word"]: row for row in rows.select(["word", "distinct_negative", *_OF_TEXTS]).to_pylist()
        }

    @cached_property
    def _overlaps(self) -> dict[str, str]:
        """Each finding that another stands for. A phrase stands for a part if it has half of its flags."""
        flips = {word: self._figures[word]["false_positives"] for word in self._by_texts}
        found: dict[str, str] = {}
        for phrase in (word for word in flips if " " in word):
            parts = [part for part in flips if part != phrase and f" {part} " in f" {phrase} "]
            greater = [part for part in parts if flips[part] > 2 * flips[phrase]]
            found |= {phrase: greater[0]} if greater else dict.fromkeys(parts, phrase)
        return found

    def _row(self, word: str) -> dict[str, Any]:
        probe, kinds = self._probes.get(word, {}), {"texts": self._by_texts, "probes": self._by_probes}
        q_values = [
            self._by_texts.get(word, 2),
            probe["q_value"] if probe.get("verdict") == Verdict.TRIGGER else 2,
        ]
        shown_by = [name for name, words in kinds.items() if word in words]
        return {
            **self._figures.get(word, {}),
            **probe,
            "is_phrase": " " in word,
            "is_identity_term": bool(self._terms.found_in(word.split(" "))),
            "q_value": min(q_values),
            "shown_by": shown_by[0] if len(shown_by) == 1 else "both",
        }

    def _in_its_texts(self, key: str) -> str:
        if key in self._by_texts:
            under = f', and is listed under "{self._overlaps[key]}"' if key in self._overlaps else ""
            return f"gets harmless texts of the corpus flagged{under}"
        if key in self._flips.q_values:
            if self._figures[key]["distinct_negative"] < _FEW_TEXTS:
                return "in too few harmless texts to tell from them"
            if key in self._by_probes:
                return "its own texts in the corpus would not make it a finding by themselves"
            return "does not clearly get more of its harmless texts flagged than ordinary words do"
        if key in self._flips.untested:
            return self._flips.untested[key]
        if unmeasured := why_unmeasured(self._table, key):
            return unmeasured
        is_labelled = self._table.manifest["counts"]["positive"] is not None
        return "measured by a release that did not count flags" if is_labelled else "in texts with no labels"


def why_no_findings(table: Store) -> str | None:
    if table.probes is not None or counts_flips(table):
        return None
    if table.lacks("probes"):
        return "This is a partial copy of a table, without probes/. Load the whole table's folder."
    if "false_positives" not in table.words.column_names:
        return "This table is from a release that did not measure decisions. Build it again, with `reuse`."
    return (
        "Findings need labels or probes, and the table has neither. Build it again with `label_column`, or "
        "without `no_probes=True`."
    )


def findings_of(table: Store, settings: FindingsSettings, warning: Callable[[str], None]) -> Findings:
    given = settings.identity_terms
    terms = (
        terms_of(table)
        if given is None
        else read_terms("identity_terms", given, settings.encoding, table.rule)
    )
    if table.probes is None and table.lacks("probes"):
        warning("This is a partial copy of a table, without probes/, so their findings are missing.")
    if counts_flips(table) and has_effects(manifest := table.manifest):
        if not learns(recorded_kind(manifest)) and (doubt := agreement_warning(manifest.get("scored"))):
            warning(doubt)
        if _hides_copies(table):
            warning(
                "This table is from a release that took each copy of a text for new evidence, and its corpus "
                "has copies, so some findings may be false. Build it again, with `reuse`."
            )
    return Findings(table, settings.fdr, Terms(table.rule, terms))


def suspects(table: Store) -> list[str]:
    """The words that a build probes on its own account: its findings or, without labels, its strongest."""
    if counts_flips(table):
        return list(findings_of(table, FindingsSettings(), lambda _: None).rows["word"].to_pylist())
    raising = table.measured().filter(pc.field("ate_low") > 0)
    strongest = raising.sort_by([("ate_low", "descending"), ("word", "ascending")])
    return list(strongest["word"][:_STRONGEST].to_pylist())


def findings_frame(table: Store, keywords: Mapping[str, Any], warning: Callable[[str], None]) -> Any:
    settings = FindingsSettings.from_keywords(keywords)
    if reason := why_no_findings(table):
        raise UsageError(reason)
    found = findings_of(table, settings, warning)
    frame = found.rows.to_pandas()
    frame.attrs["not_tested"] = found.open_by_reason()
    frame.attrs["raises_scores"] = found.raising
    frame.attrs["cleared"] = found.cleared
    frame.attrs["doubts"] = found.doubts()
    frame.attrs["groups"] = groups_headline(table)
    for doubt in found.doubts():
        warning(doubt)
    # Otherwise the frame would seem to clear them.
    if frame.empty and found.raising:
        warning(f"No findings, but these raise the scores of {found.texts}: {some(found.raising)}.")
    if found.not_cleared() and (frame.empty or settings.identity_terms is not None or not terms_of(table)):
        warning(" ".join(["Not tested, or not enough to be cleared:", *found.not_cleared()]))
    return frame


def _hides_copies(table: Store) -> bool:
    if "n_distinct" in table.words.column_names or (contexts := table.side_folder("contexts")) is None:
        return False
    return bool(pc.max(contexts["copies"]).as_py() > 1)
