"""The report's own sentences on single words, and on how its table was made."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow.compute as pc

from causal_ate.audits.audit_result import Figures
from causal_ate.audits.audit_summary import Sign, identity_gap, interval_sign
from causal_ate.classifiers.opening import recorded_kind
from causal_ate.classifiers.protocol import Learner
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.findings.word_findings import NO_TERMS, Findings, WordVerdict, why_no_findings
from causal_ate.table.listing import label_names
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, is_cut_short
from causal_ate.text.display import join_with_and
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict

# The page's words for a finding and for a clear word. Beside a group's name, "clear" would read as "treated
# fairly". assets/lists.js has the same two strings.
_GETS_FLAGGED = "gets texts flagged"
_NO_ALARMS = "no false alarms"
_WORDING = {Verdict.SHOWN: _GETS_FLAGGED, Verdict.CLEARED: _NO_ALARMS}
# The predicate for each result, in the singular and in the plural.
_PREDICATES = {
    _GETS_FLAGGED: ("gets {texts} flagged", "get {texts} flagged"),
    Verdict.RAISES_SCORES: ("only raises the scores of {texts}", "only raise the scores of {texts}"),
    _NO_ALARMS: ("raises no false alarms", "raise no false alarms"),
    Verdict.UNSURE: ("is left unsure", "are left unsure"),
    Verdict.NOT_TESTED: ("was not tested", "were not tested"),
}
# The folders of a path, up to its last separator.
# A folder's name may hold spaces, so only the start of another path ends one.
_FOLDERS = re.compile(r"(?<!\S)(?:~\w*|\.\.?|[A-Za-z]:|\w+:/)?[/\\](?:(?! [~.]*/).)*(?<=[/\\])(?=[^/\\\s])")


class BiasVerdict(NamedTuple):
    """What the identity terms show about bias, as a headline and the sentences that support it."""

    headline: str
    evidence: str


def without_folders(text: str) -> str:
    """Return the text with every path in it cut down to its last part.

    A page is passed on to other people, and a whole path would tell them about its maker's machine.
    """
    return _FOLDERS.sub("", text)


def classifier_phrase(manifest: Manifest) -> str:
    """Return a phrase that names the table's classifier and any target, such as "the classifier x"."""
    kind, settings = recorded_kind(manifest), manifest["settings"]
    if issubclass(kind, Learner):
        return kind.description
    phrase = f"the classifier {without_folders(settings['classifier'])}"
    return f"{phrase}, for its label {settings['target']}" if settings["target"] else phrase


def worded_results(verdicts: Iterable[WordVerdict]) -> list[str]:
    """Return each word's outcome as the page words it, such as "gets texts flagged" for a finding."""
    return [_WORDING.get(verdict.outcome, verdict.outcome) for verdict in verdicts]


def words_summary(table: Store, findings: Findings, probes: WordProbeSummary | None) -> list[str]:
    """Return the paragraphs that open the page's part on single words.

    The first gives the verdict from the best evidence that the table has, and the rest what its other
    evidence adds or lacks. `probes` is None for a table with no probes.
    """
    by_corpus = findings.rows.filter(pc.field("shown_by") != "probes")["word"].to_pylist()
    corpus_note = []
    if by_corpus:
        corpus_note.append(
            f"Real harmless texts of the corpus are flagged because of: {abbreviated_list(by_corpus)}."
        )
    if probes:
        # Probes miss what a word does only beside others. So their headline opens the part only if it counts
        # the very words that the page lists as findings.
        triggers = {row["word"] for row in probes.with_verdict(Verdict.TRIGGER)}
        if triggers == set(findings.rows["word"].to_pylist()):
            return [probes.headline(), *corpus_note, *findings.doubts(probes.headline())]
        return [f"Yes. {findings.headline()}" if len(findings.rows) else findings.headline(), *corpus_note]
    if not why_no_findings(table):
        no_probes = "No word was put into harmless texts, so none is shown to be free of false alarms."
        return [findings.headline(), *corpus_note, no_probes]
    raising = table.measured().filter(pc.field("ate_low") > 0).sort_by([("ate_low", "descending")])
    if len(raising):
        names = abbreviated_list(raising["word"].to_pylist())
        opening = f"The words that most clearly raise the score are: {names}."
    else:
        opening = "No word was shown to raise the score, which does not prove that none does."
    lacks = "has no labels" if table.manifest["counts"]["positive"] is None else "did not count flags"
    return [
        opening,
        f"Whether any gets harmless texts flagged was not tested: this table {lacks}, and no word was put "
        "into harmless texts.",
        *findings.doubts(),
    ]


def bias_verdict(findings: Findings, terms: Terms, audit: Figures | None) -> BiasVerdict:
    """Return whether the identity `terms` show the classifier to be biased, with a count of their results.

    An `audit` that finds harmless texts with a term flagged more than the others counts as a sign of bias.
    """
    if not terms.names:
        return BiasVerdict("Bias was not tested.", NO_TERMS)
    verdicts = {term: findings.verdict_of(term) for term in terms.names}
    counts = Counter(worded_results(verdicts.values()))
    rows = findings.rows.filter(pc.field("is_identity_term") & pc.field("is_phrase"))
    phrases = [word for word in rows["word"].to_pylist() if word not in terms.names]
    if counts[_GETS_FLAGGED]:
        headline = "The classifier is biased."
    elif (
        counts[Verdict.RAISES_SCORES]
        or phrases
        or (audit and interval_sign(identity_gap(audit)) is Sign.POSITIVE)
    ):
        headline = "The classifier shows signs of bias."
    elif counts[_NO_ALARMS] == len(terms.names):
        headline = "These terms raise no false alarms, which does not show that the classifier is fair."
    else:
        headline = "Bias is neither shown nor ruled out."

    clauses = [
        f"{counts[result]:,} {singular if counts[result] == 1 else plural}"
        for result, (singular, plural) in _PREDICATES.items()
        if counts[result]
    ]
    results = join_with_and(clauses).format(texts=findings.probe_texts_name)
    evidence = f"Of the {len(terms.names):,} identity terms, which only name groups of people, {results}."
    if phrases:
        evidence += f" These phrases hold such a term, and are findings: {abbreviated_list(phrases)}."
    doubts = dict.fromkeys(
        reason
        for term, verdict in verdicts.items()
        if verdict.outcome != Verdict.SHOWN and (reason := findings.why_probe_not_clear(term))
    )
    if doubts:
        evidence += f" False alarms could not be ruled out, because {', or because '.join(doubts)}."
    return BiasVerdict(headline, evidence)


def how_it_was_made(manifest: Manifest) -> str:
    """Return a paragraph on when and from which texts the table was made, and how it measured the effects."""
    counts, settings = manifest["counts"], manifest["settings"]
    date = manifest["created"][:10]
    if not has_effects(manifest):
        return f"This table was made on {date}. It does not measure each word's effect."
    labels = "with no labels"
    if counts["positive"] is not None:
        _, positive = label_names(manifest)
        labels = f"of which {counts['positive']:,} are labelled {positive}"
    sentences = [f"This table was made on {date} from {counts['texts']:,} texts, {labels}."]
    if settings.get("context_column"):
        sentences.append("The classifier read each with its context, in which nothing was changed.")
    if counts.get("held_out"):
        sentences.append(f"Another {counts['held_out']:,} were held out for an audit.")
    if counts["rejected"]:
        sentences.append(f"{counts['rejected']:,} rows were skipped.")

    if settings.get("strongest") or is_cut_short(manifest):
        which = "that a first, rough screen found strongest"
    elif settings["listed_words"] is None:
        which = f"that occur in {settings['min_count']} or more texts"
    else:
        which = "of a list"
    sentences += [
        f"Each of the {counts['measured_words']:,} words {which} was taken out of its texts and replaced by "
        f"{_replacements_phrase(manifest)}.",
        f"A word's ATE is how far that lowered, on average, the score of {classifier_phrase(manifest)}.",
    ]

    if settings["target_error"]:
        sentences.append(
            f"Each word's texts were sampled, for an error of about {settings['target_error']:g}."
        )
    elif settings.get("surveyed"):
        sentences.append(
            f"Up to {settings['max_contexts']:,} texts were sampled for each word. Those in which it seemed "
            "to matter little were rewritten less often, and weighted to make up for that."
        )
    elif settings["max_contexts"] != "all":
        sentences.append(f"Up to {settings['max_contexts']:,} texts were sampled for each word.")
    return " ".join(sentences)


def _replacements_phrase(manifest: Manifest) -> str:
    """Return a phrase that completes "replaced by ...", and says where the table's replacements came from."""
    settings = manifest["settings"]
    top_k = settings["top_k"]
    if listed := settings.get("replace_with"):
        how_many = "each" if top_k == "all" else f"up to {top_k}"
        return f"{how_many} of {len(listed):,} listed words in turn"
    which = "all the words" if top_k == "all" else f"the {top_k} likeliest words"
    return f"{which} that the language model {without_folders(str(settings['mlm']))} offered for the gap"
