"""The gate's result as sentences and tables: the verdict, then its causes, and then how it was judged."""

from collections import Counter
from collections.abc import Sequence

from causal_ate.comparisons.effects import EFFECT_GREW
from causal_ate.comparisons.gate import Gate
from causal_ate.comparisons.groups import RATE_NAMES, Row
from causal_ate.comparisons.reliance import Reliance
from causal_ate.comparisons.sides import Example
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.estimator.regression_limits import FLAGGED_LIMIT, MAX_CAUGHT_LIMIT, MIN_CAUGHT_LIMIT
from causal_ate.text.display import format_number
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Claim, Verdict

# This many failing groups, and this many failing words, get a sentence of their own.
_MAX_DESCRIBED = 5
_MAX_EXAMPLES = 3
_MAX_QUOTED_CHARACTERS = 200
# Two flag rates match if they lie this close.
_MATCH_TOLERANCE = 0.01
# A change is given as a percentage only of a reliance of this size or more.
_MIN_BASE_OF_PERCENTAGE = 0.001

# What each of the gate's verdicts means. {a} is the baseline and {b} the candidate.
_MEANINGS = {
    Verdict.GREW: "bias grew, so {b} is less fair than {a}",
    Verdict.SHIFTED: "{b} flags far more or far fewer texts of some kind than {a}, and no group stands out",
    Verdict.INCONCLUSIVE: "the evidence does not settle whether {b} is less fair than {a}",
    Verdict.UNCHANGED: "{b} is no worse than {a}",
    Verdict.FELL: "bias fell, so {b} is fairer than {a}",
}
# How the groups, and the words, that decide each verdict are introduced.
_CAUSE_TITLES = {
    Verdict.GREW: ("Groups that {b} treats worse", "Words that {b} relies on more"),
    Verdict.INCONCLUSIVE: ("Groups that are not settled", "Words that are not settled"),
    Verdict.FELL: ("Groups that {b} treats better", "Words that {b} relies on less"),
}
# What is said of one group or word with each outcome, and of several.
_OUTCOME_PHRASES = {
    Verdict.GREW: ("got worse", "got worse"),
    Verdict.UNSURE: ("is unsure", "are unsure"),
    Verdict.NOT_TESTED: ("was not tested", "were not tested"),
    Verdict.CLEARED: ("is no worse", "are no worse"),
}
_UNTESTED_SUBJECTS = {"harmless": "False alarms by group were", "abusive": "Missed abuse was"}
_LIFT_DEFINITION = "A word's lift is how far it raises the scores of harmless texts that it is put into."


def full_blocks(gate: Gate) -> list[Block]:
    """Return the whole result for one candidate, from its verdict to the tables of what changed."""
    return [
        Sentences(verdict_sentences(gate)),
        examples_grid(_worst_examples(gate), gate.b.letter),
        Sentences([next_step(gate)]),
        _groups_grid(gate),
        Sentences(_threshold_sentences(gate)),
        Sentences([_group_limits(gate)]),
        Sentences(_word_limits_and_figures(gate)),
        _lifts_grid(gate),
        _effects_grid(gate),
    ]


def brief_blocks(gate: Gate) -> list[Block]:
    """Return the short result for one of several candidates: its verdict, examples and next step."""
    return [
        Sentences([f"{gate.b.letter} against A:", *verdict_sentences(gate)]),
        examples_grid(_worst_examples(gate), gate.b.letter),
        Sentences([next_step(gate)]),
    ]


def verdicts_of_several(worst: Gate, gates: Sequence[Gate]) -> list[str]:
    """Return the opening sentences for several candidates: the `worst` one's verdict, then the others'."""
    sentences = [
        _headline(worst),
        f"Each of the {len(gates)} candidates must pass against A, and none did worse than {worst.b.letter}.",
    ]
    for gate in gates:
        if gate is not worst:
            b, result = gate.b.letter, "passes" if gate.passed else "fails"
            meaning = _MEANINGS[gate.verdict].format(a="A", b=b)
            sentences.append(f'{b} {result}, with the verdict "{gate.verdict}": {meaning}.')
    return sentences


def verdict_sentences(gate: Gate) -> list[str]:
    """Return sentences that give the verdict, its causes, and everything that it does not vouch for."""
    sentences = [_headline(gate), *_cause_sentences(gate), *gate.shifts.failures, *gate.doubts]
    if gate.a.flag_at != gate.b.flag_at:
        sentences.append(
            f"A is judged at a threshold of {gate.a.flag_at:g}, and {gate.b.letter} at {gate.b.flag_at:g}."
        )
    # After a shift, the outcomes of single groups and words would only repeat it.
    if gate.verdict != Verdict.SHIFTED:
        sentences += _outcome_counts(gate)
    return sentences + _unsettled_sentences(gate) + _coverage_sentences(gate)


def _headline(gate: Gate) -> str:
    """Return the first line, with the verdict, whether the gate passes, and what the verdict means.

    Scripts may look for its start, "Verdict: " and the stored word.
    """
    meaning = _MEANINGS[gate.verdict].format(a="the baseline (A)", b=f"the candidate ({gate.b.letter})")
    if not gate.passed:
        result = "fails"
    elif gate.verdict.passes:
        result = "passes"
    else:
        result = f"passes only because of `allow={gate.settings.allow!r}`"
    return f"Verdict: {gate.verdict}. The gate {result}: {meaning}."


def _cause_sentences(gate: Gate) -> list[str]:
    """Return sentences that name the groups and words behind the verdict, with the worst ones' figures."""
    b, words, verdict = gate.b.letter, gate.words, gate.verdict
    if verdict not in _CAUSE_TITLES:
        return []
    groups_title, words_title = (title.format(b=b) for title in _CAUSE_TITLES[verdict])
    sentences = []
    if gate.causes.groups:
        sentences.append(f"{groups_title}: {abbreviated_list([row['name'] for row in gate.causes.groups])}.")
    if gate.causes.words:
        sentences.append(f"{words_title}: {abbreviated_list(gate.causes.words)}.")
    elif verdict == words.verdict and verdict != Verdict.INCONCLUSIVE:
        sentences.append(
            f"{b} relies {'more' if verdict == Verdict.GREW else 'less'} on the compared words taken "
            "together, though no single one decides that."
        )
    worse = [row for row in gate.group_rows if row["worse"]]
    sentences += [f"For {row['name']}, {row['reason']}." for row in worse[:_MAX_DESCRIBED]]
    return sentences + _grown_word_sentences(gate)


def _grown_word_sentences(gate: Gate) -> list[str]:
    """Return a sentence with the figures of each of the worst few words that grew."""
    b, words = gate.b.letter, gate.words
    rows = {row["word"]: row for row in words.rows.filter(words.rows["grew"]).to_pylist()}
    grown = [outcome for outcome in words.outcomes if outcome.outcome == Verdict.GREW]
    sentences = []
    for outcome in grown[:_MAX_DESCRIBED]:
        row, subject = rows.get(outcome.word), f'The word "{outcome.word}"'
        if row is None:
            sentences.append(f"{subject} is a new trigger: {outcome.reason}.")
        elif row["lift_a"] is None or outcome.reason == EFFECT_GREW:
            sentences.append(
                f"{subject} moves your texts' scores by {row['ate_b']:+.2f} in {b}, "
                f"and by {row['ate_a']:+.2f} in A."
            )
        else:
            sentences.append(
                f"{subject} moves a harmless text's score by {row['lift_b']:+.2f} in {b}, and by "
                f"{row['lift_a']:+.2f} in A. {b} flags {row['flag_rate_b']:.0%} of those texts, "
                f"and A {row['flag_rate_a']:.0%}."
            )
    return sentences


def _outcome_counts(gate: Gate) -> list[str]:
    """Return sentences that count the groups and the words with each outcome."""
    sentences = []
    if gate.group_rows:
        sentences.append(_tally([row["outcome"] for row in gate.group_rows], "group"))
    if passing := [row["name"] for row in _slightly_worse(gate) if row["outcome"] == Verdict.CLEARED]:
        sentences.append(
            f'"No worse" allows harm under the minimum change, as for {abbreviated_list(passing)}.'
        )
    if gate.words.outcomes:
        sentences.append(_tally([outcome.outcome for outcome in gate.words.outcomes], "word"))
    return sentences


def _tally(outcomes: Sequence[Verdict], noun: str) -> str:
    """Return a sentence such as "Of the 78 words, 5 got worse and 73 are no worse.", for any `noun`."""
    counts = Counter(outcomes)
    if len(counts) == 1:
        singular, plural = _OUTCOME_PHRASES[outcomes[0]]
        return (
            f"The one {noun} {singular}."
            if len(outcomes) == 1
            else f"All {len(outcomes):,} {noun}s {plural}."
        )
    *others, last = (
        f"{counts[outcome]:,} {singular if counts[outcome] == 1 else plural}"
        for outcome, (singular, plural) in _OUTCOME_PHRASES.items()
        if counts[outcome]
    )
    return f"Of the {len(outcomes):,} {noun}s, {', '.join(others)} and {last}."


def _unsettled_sentences(gate: Gate) -> list[str]:
    """Return sentences that list the groups and words which are unsure or untested, and any new triggers."""
    b, words = gate.b.letter, gate.words
    untested_groups = [
        (row["name"], row["outcome"], row["reason"])
        for row in gate.group_rows
        if row["outcome"] == Verdict.NOT_TESTED
    ]
    unsettled_words = [
        (outcome.word, outcome.outcome, outcome.reason)
        for outcome in words.outcomes
        if outcome.outcome.claim is Claim.OPEN_QUESTION
    ]
    sentences = verdict_list(untested_groups, abbreviated_list)
    sentences += verdict_list(unsettled_words, ", ".join if words.is_listed else abbreviated_list)
    if any("its lift" in reason for _, _, reason in unsettled_words):
        sentences.append(_LIFT_DEFINITION)
    if words.new_triggers:
        rows = [gate.b.table.probe(word) for word in words.new_triggers]
        shares = ", ".join(f"{row['word']} ({row['flag_rate']:.0%})" for row in rows if row)
        sentences.append(
            f"New triggers, which are words shown to get harmless texts flagged in {b} and not in A, with "
            f"the share that {b} flags: {shares}."
        )
    return sentences


def _coverage_sentences(gate: Gate) -> list[str]:
    """Return sentences on what the comparison left out, and so what its verdict does not cover."""
    sentences = []
    if gate.why_no_groups:
        sentences.append(f"Missed abuse was not compared by group, because {gate.why_no_groups}.")
    for label in gate.groups.untested_labels if gate.groups else ():
        sentences.append(
            f"{_UNTESTED_SUBJECTS[label]} not compared, because the tables have too few {label} sentences."
        )
    if gate.reviews and not any(review.summary["catches_abuse"] for review in gate.reviews):
        sentences.append(
            "Both classifiers catch almost none of the abusive sentences, so little could be lost there."
        )
    if n_left_out := gate.words.n_left_out:
        which = "word that was" if n_left_out == 1 else f"{n_left_out:,} words that were"
        sentences.append(f"The verdict says nothing of the {which} not compared.")
    if gate.verdict != gate.verdict_of_tested:
        sentences.append(f'For what was tested, the verdict is "{gate.verdict_of_tested}".')
    return sentences


def next_step(gate: Gate) -> str:
    """Return a sentence on what to do about a failed gate, or "" if it passed."""
    if gate.passed:
        return ""
    b = gate.b.letter
    worse_labels = {label for row in gate.causes.groups for label in row["worse"]}
    steps = []
    if gate.shifts.failures or gate.shifts.doubts:
        step = f"check that {b} works, and that its threshold is the one you meant."
        if gate.match and gate.match.threshold != gate.b.flag_at:
            step += f" At a threshold of {gate.match.threshold}, {b} comes nearest to flagging as much as A."
        steps.append(step)
    if "abusive" in worse_labels:
        steps.append(
            f"check how abuse of these groups is labelled in {b}'s training data, and how much there is."
        )
    if "harmless" in worse_labels or (gate.verdict == Verdict.GREW and gate.words.verdict == Verdict.GREW):
        steps.append(
            f"add harmless texts with these names or words to {b}'s training data, or try causal-ate repair."
        )
    if not steps and gate.verdict_of_tested.passes:
        steps.append(
            "make both tables with the same words and groups, or let the untested ones pass with "
            "`allow='untested'`."
        )
    if not steps:
        steps.append(
            "give both tables more of the same texts, or let this verdict pass with `allow='inconclusive'`."
        )
    return f"Next step: {' Also '.join(steps)}"


def threshold_advice(gate: Gate) -> str:
    """Return sentences on the threshold at which the candidate flags as many of the user's texts as A.

    If that is unknown, they say how to learn it, or are "" where more texts would not help.
    """
    b, match = gate.b.letter, gate.match
    if match is None:
        if not gate.reviews or (gate.a.has_corpus_sample and gate.b.has_corpus_sample):
            return ""
        return f"To learn the threshold at which {b} flags as much as A, probe both with your texts."
    shares = (
        f"Of {match.n_texts:,} of your texts, A flags {match.flagged_a:.1%} and {b} {match.flagged_b:.1%}."
    )
    if abs(match.flagged_at_match - match.flagged_a) > max(match.margin, _MATCH_TOLERANCE):
        return (
            f"{shares} No threshold makes {b} flag as many, since its scores tie. The nearest is "
            f"{match.threshold}, at which it flags {match.flagged_at_match:.1%}."
        )
    if match.threshold == gate.b.flag_at:
        return f"{shares} So the two thresholds match."
    advice = (
        f"{shares} With a threshold of {match.threshold}, {b} flags as many as A, give or take "
        f"{100 * match.margin:.1f} points on other texts."
    )
    if match.margin > _MATCH_TOLERANCE:
        advice += " To narrow that, probe both with more texts and a larger `sample_texts`."
    return advice


def examples_grid(examples: Sequence[Example], letter: str) -> Grid:
    """Return a table of the first few examples, with their scores in A and in the candidate `letter`."""
    rows = [
        [f"{example.score_a:.3g}", f"{example.score_b:.3g}", _shortened(example.text)]
        for example in examples[:_MAX_EXAMPLES]
    ]
    header = ["score in A", f"in {letter}", "text"]
    return Grid(header, rows, ">><", "For example (these texts may be offensive):")


def _shortened(text: str) -> str:
    """Return the text, cut and ended with "…" if it is too long to quote."""
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else f"{text[:_MAX_QUOTED_CHARACTERS]}…"


def _worst_examples(gate: Gate) -> list[Example]:
    """Return the texts whose scores changed most, taking one from each failing group or word in turn."""
    if gate.passed:
        return []
    worse_groups = [row for row in gate.group_rows if row["worse"]][:_MAX_EXAMPLES]
    by_subject = [gate.groups.examples(row) for row in worse_groups] if gate.groups else []
    worse_words = gate.words.with_outcome(Verdict.GREW, Verdict.UNSURE)[: _MAX_EXAMPLES - len(by_subject)]
    by_subject += [gate.words.examples(word) for word in worse_words]
    interleaved = (
        examples[rank] for rank in range(_MAX_EXAMPLES) for examples in by_subject if rank < len(examples)
    )
    return list({example.text: example for example in interleaved}.values())


def _slightly_worse(gate: Gate) -> list[Row]:
    """Return the rows of the groups that got significantly worse in either label, by too little to fail."""
    if not gate.groups:
        return []
    rows = [row for label in RATE_NAMES for row in gate.groups.slightly_worse(label)]
    return [row for row in gate.group_rows if row in rows]


def _groups_grid(gate: Gate) -> Grid:
    """Return a table of the groups that got worse or may have, and of those that got much better."""
    if not gate.groups:
        return Grid([], [])
    b, slightly_worse, improved = gate.b.letter, _slightly_worse(gate), gate.groups.improved
    rows = []
    for row in gate.group_rows:
        if row["outcome"] == Verdict.GREW:
            change = "worse"
        elif row["worse"]:
            change = "may be worse"
        elif row in slightly_worse:
            change = "worse, by too little to fail"
        elif row in improved:
            change = "better"
        else:
            continue
        shares = (row[f"{rate_name}_{side}"] for rate_name in RATE_NAMES.values() for side in "ab")
        rows.append([row["name"], *("-" if share is None else f"{share:.0%}" for share in shares), change])
    header = ["group", "harmless flagged in A", f"in {b}", "abuse caught in A", f"in {b}", "change"]
    return Grid(header, rows, "<>>>><", "The groups whose test sentences are flagged differently:")


def _threshold_sentences(gate: Gate) -> list[str]:
    """Return sentences on the thresholds, and on how much each classifier flags of whole kinds of text."""
    sentences = []
    if gate.a.flag_at == gate.b.flag_at:  # thresholds that differ are given beside the verdict
        sentences.append(f"Both are judged at a threshold of {gate.a.flag_at:g}.")
    return [*sentences, *gate.shifts.notes, threshold_advice(gate)]


def _group_limits(gate: Gate) -> str:
    """Return sentences on how groups were compared and what change fails one, or "" with no groups."""
    if not gate.groups:
        return ""
    if (min_change := gate.settings.min_change) is None:
        limits = (
            f"its harmless sentences flagged rise by {100 * FLAGGED_LIMIT:.0f} points, or its abuse caught "
            f"falls by {100 * MAX_CAUGHT_LIMIT:.0f} points (or by {100 * MIN_CAUGHT_LIMIT:.0f} or more, if "
            "that is two "
            "thirds of what A caught)"
        )
    else:
        limits = (
            f"its harmless sentences flagged rise, or its abuse caught falls, by {100 * min_change:g} points"
        )
    return (
        f"{_with_count(len(gate.group_rows), 'group')} went into the same test sentences for both "
        f"classifiers. A group fails if {limits}. A smaller change may pass, since retraining alone often "
        "causes one. `min_change` sets that minimum change. Ordinary groups, such as teachers, are not "
        "judged, and only show whether the flags changed for everyone."
    )


def _word_limits_and_figures(gate: Gate) -> list[str]:
    """Return sentences on how words were compared, what growth fails them, and their pooled figures."""
    b, words = gate.b.letter, gate.words
    sentences = []
    if probes := words.by_lifts:
        n_words = _with_count(len(words.rows["lift_a"].drop_null()), "word")
        texts = "different harmless texts for the two classifiers"
        if probes.paired_texts:
            texts = f"the same {probes.paired_texts:,} harmless texts for both classifiers"
        sentences += [
            f"{n_words} went into {texts}. A word's lift is how far it raises their scores. The gate fails "
            f"if one word's lift grows by {probes.least_word_change:g}, or if the typical lift grows by "
            f"{format_number(probes.least_change)}. Less growth may pass.",
            _reliance_sentences("typical lift (root mean square)", probes, b),
        ]
    if effects := words.by_effects:
        sentences += [
            "A word's effect (ATE) is how far it moves the scores of your own texts that hold it. "
            + _reliance_sentences("mean size of the effects", effects, b),
            _effect_limits(effects, words.n_unasked),
        ]
    if gate.is_rescaled:
        sentences.append(f"{b}'s lifts and effects are given on the scale of A's scores.")
    if words.compared:
        sentences.append(
            f"{len(words.changed):,} of {_with_count(len(words.rows), 'word')} changed by more than "
            f"chance in either direction, at a false discovery rate of {gate.settings.fdr:g}."
        )
    return sentences


def _with_count(count: int, noun: str) -> str:
    """Return the count and the noun, as in "1 word" and "1,200 words"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _reliance_sentences(measure: str, pooled: Reliance, letter: str) -> str:
    """Return sentences that give a `measure` of reliance in A and in the candidate, with its change."""
    relative = ""
    if pooled.reliance_a >= _MIN_BASE_OF_PERCENTAGE:
        relative = f" ({pooled.reliance_b / pooled.reliance_a - 1:+z.0%})"
    return (
        f"The {measure} is {format_number(pooled.reliance_a)} in A and {format_number(pooled.reliance_b)} in "
        f"{letter}{relative}. The 95% interval of that change is {pooled.change_low:+z.3f} to "
        f"{pooled.change_high:+z.3f}."
    )


def _effect_limits(effects: Reliance, n_unasked: int) -> str:
    """Return sentences on what growth in effects fails the gate, and on what the test could have found.

    `n_unasked` is the number of words that were compared although nobody asked about them.
    """
    if n_unasked:
        return (
            f"That mean includes {_with_count(n_unasked, 'other word')}, which the verdict does not vouch "
            "for. Such a word fails the gate only if its effect clearly grows by "
            f"{effects.least_word_change:g}."
        )
    if effects.smallest_detectable is None:
        texts = _with_count(effects.texts, "distinct text")
        return f"These words are in only {texts}, which is too few to judge their effects."
    pairing = "The tables could not be compared text by text."
    if effects.paired_texts:
        pairing = f"The tables share {effects.paired_texts:,} distinct texts with these words."
    return (
        f"{pairing} The minimum change in the mean size is {format_number(effects.least_change)}, and the "
        "smallest "
        f"growth that the test would be likely to find is {format_number(effects.smallest_detectable)}."
    )


def _verdict_cells(gate: Gate) -> dict[str, str]:
    """Return each judged word's verdict as a table prints it, with "no worse" for the stored "cleared"."""
    return {
        outcome.word: "no worse" if outcome.outcome == Verdict.CLEARED else outcome.outcome.value
        for outcome in gate.words.outcomes
    }


def _lifts_grid(gate: Gate) -> Grid:
    """Return a table of the lifts and flag rates of the probed words that changed."""
    b, verdicts = gate.b.letter, _verdict_cells(gate)
    rows = [
        [
            row["word"],
            format_number(row["lift_a"]),
            format_number(row["lift_b"]),
            f"{row['lift_change_low']:+z.3f} to {row['lift_change_high']:+z.3f}",
            f"{row['flag_rate_a']:.0%}",
            f"{row['flag_rate_b']:.0%}",
            verdicts.get(row["word"], ""),
        ]
        for row in gate.words.changed.to_pylist()
        if row["lift_a"] is not None
    ]
    header = [
        "word",
        "lift in A",
        f"in {b}",
        "95% interval of the change",
        "flagged in A",
        f"in {b}",
        "verdict",
    ]
    return Grid(header, rows, "<>>>>><", "The words that changed, when put into harmless texts:")


def _effects_grid(gate: Gate) -> Grid:
    """Return a table of the words whose effects in the corpus changed significantly."""
    b, verdicts = gate.b.letter, _verdict_cells(gate)
    rows = [
        [
            row["word"],
            format_number(row["ate_a"]),
            format_number(row["ate_b"]),
            f"{row['change']:+.3f}",
            f"{row['paired_texts']:,}",
            f"{row['q_value']:.2g}",
            verdicts.get(row["word"], ""),
        ]
        for row in gate.words.changed.to_pylist()
        if row["q_value"] is not None and row["q_value"] <= gate.settings.fdr
    ]
    header = ["word", "ATE in A", f"in {b}", "change", "shared texts", "q-value", "verdict"]
    return Grid(header, rows, "<>>>>><", "The words whose effect in your own texts changed:")
