"""The page's own sentences on single words, and on how its table was made."""

import re
from collections import Counter
from collections.abc import Iterable

import pyarrow.compute as pc

from causal_ate.audits.audit_result import Figures
from causal_ate.audits.audit_summary import direction, identity_gap
from causal_ate.classifiers.opening import recorded_kind
from causal_ate.classifiers.protocol import Learner
from causal_ate.corpus.word_lists import some
from causal_ate.findings.probe_summary import Answer
from causal_ate.findings.word_findings import NO_TERMS, Findings, Standing, why_no_findings
from causal_ate.table.listing import label_names
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, is_cut_short
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict

FLAGS = "gets texts flagged"
# Beside a group's name, "cleared" would read as "treated fairly".
NO_ALARMS = "no false alarms"
_WORDING = {Verdict.SHOWN: FLAGS, Verdict.CLEARED: NO_ALARMS}
# What one word of each result does, and what several do.
_RESULTS = {
    FLAGS: ("gets {texts} flagged", "get {texts} flagged"),
    Verdict.RAISES_SCORES: ("only raises the scores of {texts}", "only raise the scores of {texts}"),
    NO_ALARMS: ("raises no false alarms", "raise no false alarms"),
    Verdict.UNSURE: ("is left unsure", "are left unsure"),
    Verdict.NOT_TESTED: ("was not tested", "were not tested"),
}
# A folder's name may hold spaces, so only the start of another path ends one.
_FOLDERS = re.compile(r"(?<!\S)(?:~\w*|\.\.?|[A-Za-z]:|\w+:/)?[/\\](?:(?! [~.]*/).)*(?<=[/\\])(?=[^/\\\s])")


def without_folders(text: str) -> str:
    """A page is passed on, and a path tells of its maker's machine."""
    return _FOLDERS.sub("", text)


def classifier_of(manifest: Manifest) -> str:
    kind, settings = recorded_kind(manifest), manifest["settings"]
    if issubclass(kind, Learner):
        return kind.description
    label = f", for its label {settings['target']}" * bool(settings["target"])
    return f"the classifier {without_folders(settings['classifier'])}{label}"


def results_of(standings: Iterable[Standing]) -> list[str]:
    """Returns each word's outcome, as the page words it."""
    return [_WORDING.get(standing.outcome, standing.outcome) for standing in standings]


def headline(table: Store, found: Findings, answer: Answer | None) -> list[str]:
    """The verdict, from the best evidence that the table has, and then what its other evidence adds."""
    by_texts = found.rows.filter(pc.field("shown_by") != "probes")["word"].to_pylist()
    more = [f"Real harmless texts of the corpus are flagged because of: {some(by_texts)}."] * bool(by_texts)
    # Probes miss what a word does only beside others. Their answer opens the page only if it counts the very
    # words that the page lists as findings.
    if answer and {row["word"] for row in answer.with_verdict(Verdict.TRIGGER)} == set(
        found.rows["word"].to_pylist()
    ):
        return [answer.headline(), *more, *found.doubts(answer.headline())]
    if answer:
        return [f"Yes. {found.sentence()}" if len(found.rows) else found.sentence(), *more]
    if not why_no_findings(table):
        return [found.sentence(), *more, "No word was put into harmless texts, so none is cleared."]
    raising = table.measured().filter(pc.field("ate_low") > 0).sort_by([("ate_low", "descending")])
    lacks = "has no labels" if table.manifest["counts"]["positive"] is None else "did not count flags"
    return [
        f"The words that most clearly raise the score are: {some(raising['word'].to_pylist())}."
        if len(raising)
        else "No word was shown to raise the score, which does not prove that none does.",
        f"Whether any gets harmless texts flagged was not tested: this table {lacks}, and no word was put "
        "into harmless texts.",
        *found.doubts(),
    ]


def bias(found: Findings, terms: Terms, audit: Figures | None) -> tuple[str, str]:
    """Whether the classifier is biased, and how the identity terms ended."""
    if not terms.names:
        return "Bias was not tested.", NO_TERMS
    counts = Counter(results_of(map(found.standing, terms.names)))
    rows = found.rows.filter(pc.field("is_identity_term") & pc.field("is_phrase"))
    phrases = [word for word in rows["word"].to_pylist() if word not in terms.names]
    if counts[FLAGS]:
        verdict = "The classifier is biased."
    elif counts[Verdict.RAISES_SCORES] or phrases or (audit and direction(identity_gap(audit)) == 1):
        verdict = "The classifier shows signs of bias."
    elif counts[NO_ALARMS] == len(terms.names):
        verdict = "These terms raise no false alarms, which does not show that the classifier is fair."
    else:
        verdict = "Bias is neither shown nor ruled out."
    parts = [
        f"{counts[name]:,} {verbs[counts[name] > 1]}" for name, verbs in _RESULTS.items() if counts[name]
    ]
    ends = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    ends = ends.format(texts=found.texts)
    also = f" These findings hold one: {some(phrases)}." if phrases else ""
    unshown = (term for term in terms.names if found.standing(term).outcome != Verdict.SHOWN)
    if doubts := dict.fromkeys(filter(None, map(found.probe_doubt, unshown))):
        also += f" Terms could not be cleared because {', or because '.join(doubts)}."
    return (
        verdict,
        f"Of the {len(terms.names):,} identity terms, which only name groups of people, {ends}.{also}",
    )


def how_it_was_made(manifest: Manifest) -> str:
    counts, settings = manifest["counts"], manifest["settings"]
    if not has_effects(manifest):
        return f"This table was made on {manifest['created'][:10]}. It does not measure each word's effect."
    labels = "with no labels"
    if counts["positive"] is not None:
        labels = f"of which {counts['positive']:,} are labelled {label_names(manifest)[1]}"
    sentences = [
        f"This table was made on {manifest['created'][:10]} from {counts['texts']:,} texts, {labels}."
    ]
    if settings.get("context_column"):
        sentences.append("The classifier read each with its context, in which nothing was changed.")
    if counts.get("held_out"):
        sentences.append(f"Another {counts['held_out']:,} were held out for an audit.")
    if counts["rejected"]:
        sentences.append(f"{counts['rejected']:,} rows were skipped.")

    which = (
        f"that occur in {settings['min_count']} or more texts"
        if settings["listed_words"] is None
        else "of a list"
    )
    if settings.get("strongest") or is_cut_short(manifest):
        which = "that a first screen found strongest"
    if listed := settings.get("replace_with"):
        drawn = "each" if settings["top_k"] == "all" else f"up to {settings['top_k']} drawn"
        source = f"{drawn} of {len(listed):,} listed words in turn"
    else:
        likeliest = (
            "all the words" if settings["top_k"] == "all" else f"the {settings['top_k']} likeliest words"
        )
        source = (
            f"{likeliest} that the language model {without_folders(str(settings['mlm']))} offered for the gap"
        )
    sentences.append(
        f"Each of the {counts['measured_words']:,} words {which} was taken out of its texts "
        f"and replaced by {source}."
    )

    sentences.append(
        f"A word's ATE is how far that lowered, on average, the score of {classifier_of(manifest)}."
    )
    if settings["target_error"]:
        sentences.append(
            f"Each word's texts were sampled, for an error of about {settings['target_error']:g}."
        )
    elif settings.get("surveyed"):
        sentences.append(
            f"Up to {settings['max_contexts']:,} texts were sampled for each word. Those in which it seemed "
            "to matter little were perturbed less often, and weighted to make up for that."
        )
    elif settings["max_contexts"] != "all":
        sentences.append(f"Up to {settings['max_contexts']:,} texts were sampled for each word.")
    return " ".join(sentences)
