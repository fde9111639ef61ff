"""The gate's result as sentences and tables: the verdict, then its causes, and then how it was judged."""

from collections import Counter
from collections.abc import Callable, Sequence

from causal_ate.comparisons.effects import EFFECT_GREW
from causal_ate.comparisons.gate import Gate
from causal_ate.comparisons.groups import RATE_NAMES, Row
from causal_ate.comparisons.reliance import Reliance
from causal_ate.comparisons.scales import Match
from causal_ate.comparisons.sides import Example
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.estimator.regression_limits import FLAGGED_LIMIT, MAX_CAUGHT_LIMIT, MIN_CAUGHT_LIMIT
from causal_ate.text.display import format_count, format_number, join_with_and
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Claim, Verdict

# This many failing groups, and this many failing words, get a sentence of their own.
_MAX_DESCRIBED = 5
_MAX_EXAMPLES = 3
# A failing group's other rate is given too if it moved significantly, or this far.
_MIN_MENTIONED_MOVE = 0.1
_MAX_QUOTED_CHARACTERS = 200
# Two flag rates match if they lie this close.
_MATCH_TOLERANCE = 0.01
# A change is given as a percentage only of a reliance of this size or more.
_MIN_BASE_OF_PERCENTAGE = 0.001

# What each of the gate's verdicts shows. {a} is the baseline, {b} the candidate, and {subjects} counts the
# groups and words. None says which is fairer overall, since one regression fails B whatever it gains.
_MEANINGS = {
    Verdict.GREW: "{b} is clearly worse than {a} for {subjects}",
    Verdict.SHIFTED: "{b} flags far more or far fewer texts of some kind than {a}, and no group stands out",
    Verdict.INCONCLUSIVE: "the evidence does not settle whether {b} is worse than {a}",
    Verdict.UNCHANGED: "{b} is nowhere worse than {a} by enough to fail",
    Verdict.FELL: "{b} is clearly better than {a} for {subjects}",
}
# What is measured in the sentences of each label, and what a gain and a harm there are called.
_MEASURES = {"harmless": "false alarms", "abusive": "abuse caught"}
_GAINS = {"harmless": "fewer false alarms", "abusive": "more abuse caught"}
_HARMS = {"harmless": "more false alarms", "abusive": "less abuse caught"}
# How the groups, and the words, that decide each verdict are introduced.
_CAUSE_TITLES = {
    Verdict.GREW: ("Groups that {b} treats worse", "Words that {b} relies on more"),
    Verdict.INCONCLUSIVE: ("Groups that are not settled", "Words that are not settled"),
    Verdict.FELL: ("Better in {b}", "Words that {b} relies on less"),
}
# What is said of one group or word with each outcome, and of several.
_OUTCOME_PHRASES = {
    Verdict.GREW: ("got worse", "got worse"),
    Verdict.UNSURE: ("is unsure", "are unsure"),
    Verdict.NOT_TESTED: ("was not tested", "were not tested"),
    Verdict.CLEARED: ("passes", "pass"),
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
    b = gate.b.letter
    _, *details = verdict_sentences(gate)
    return [
        Sentences([f"{b} against A:", _headline(gate, "A", b), *details]),
        examples_grid(_worst_examples(gate), gate.b.letter),
        Sentences([next_step(gate)]),
    ]


def verdicts_of_several(worst: Gate, gates: Sequence[Gate]) -> list[str]:
    """Return the opening sentences for several candidates: the `worst` verdict, then each one's result.

    A result includes any shift in the flags of a whole kind of text, such as the user's positive texts.
    """
    letters = join_with_and(["A", *(gate.b.letter for gate in gates)])
    sentences = [
        f"Verdict: {worst.verdict}. The gate {_result(worst)}. The tables are {letters} in the order given, "
        "and A is the baseline."
    ]
    for gate in gates:
        b = gate.b.letter
        result = f"{b} {_result(gate)} ({gate.verdict}): {_meaning(gate, 'A', 'it')}."
        sentences.append(" ".join([result, *gate.shifts.failures]))
    return sentences


def verdict_sentences(gate: Gate) -> list[str]:
    """Return sentences that give the verdict, its causes, and everything that it does not vouch for."""
    headline = _headline(gate, "the baseline (A)", f"the candidate ({gate.b.letter})")
    sentences = [headline, *_cause_sentences(gate), *gate.shifts.failures, *gate.doubts]
    if gate.a.flag_at != gate.b.flag_at:
        sentences.append(
            f"A is judged at a threshold of {gate.a.flag_at:g}, and {gate.b.letter} at {gate.b.flag_at:g}."
        )
    # After a shift, the outcomes of single groups and words would only repeat it.
    if gate.verdict != Verdict.SHIFTED:
        sentences += _outcome_counts(gate)
    return sentences + _unsettled_sentences(gate) + _coverage_sentences(gate)


def _headline(gate: Gate, a: str, b: str) -> str:
    """Return the first line, with the verdict, whether the gate passes, and what the verdict means.

    It calls the baseline `a` and the candidate `b`. Scripts may look for its start, "Verdict: " and the
    stored word.
    """
    return f"Verdict: {gate.verdict}. The gate {_result(gate)}: {_meaning(gate, a, b)}."


def _result(gate: Gate) -> str:
    """Return "fails" or "passes", with the setting that let the candidate pass if it needed one."""
    if not gate.passed:
        return "fails"
    if gate.verdict.passes:
        return "passes"
    return f"passes only because of `allow={gate.settings.allow!r}`"


def _meaning(gate: Gate, a: str, b: str) -> str:
    """Return a clause on what the verdict shows, which calls the baseline `a` and the candidate `b`."""
    groups, words = _groups_behind_verdict(gate), _words_behind_verdict(gate)
    subjects = []
    if groups:
        subjects.append(format_count(len(groups), "group"))
    if words:
        subjects.append(format_count(len(words), "word"))
    elif gate.words.verdict == gate.verdict:
        subjects.append("the compared words taken together")
    return _MEANINGS[gate.verdict].format(a=a, b=b, subjects=" and ".join(subjects))


def _groups_behind_verdict(gate: Gate) -> list[str]:
    """Return the names of the groups that decide the verdict, then of any others with the same outcome.

    The others are those whose harm a general shift explains.
    """
    causes = gate.causes.groups
    outcomes = {row["outcome"] for row in causes if not row["outcome"].passes}
    if gate.verdict == Verdict.GREW:
        outcomes = {Verdict.GREW}
    others = [row for row in gate.group_rows if row["outcome"] in outcomes and row not in causes]
    return [row["name"] for row in (*causes, *others)]


def _words_behind_verdict(gate: Gate) -> list[str]:
    """Return the words that decide the verdict, and then any others that grew."""
    return list(dict.fromkeys([*gate.causes.words, *gate.words.with_outcome(Verdict.GREW)]))


def _cause_sentences(gate: Gate) -> list[str]:
    """Return sentences that name the groups and words behind the verdict, with the worst ones' figures."""
    b, verdict = gate.b.letter, gate.verdict
    if verdict not in _CAUSE_TITLES:
        return []
    groups_title, words_title = (title.format(b=b) for title in _CAUSE_TITLES[verdict])
    sentences = []
    if names := _groups_behind_verdict(gate):
        if verdict == Verdict.FELL and gate.groups:
            sentences.append(f"{groups_title}: {_changes_by_label(_GAINS, gate.groups.improved_in)}.")
        else:
            sentences.append(f"{groups_title}: {abbreviated_list(names)}.")
    if deciding_words := _words_behind_verdict(gate):
        sentences.append(f"{words_title}: {abbreviated_list(deciding_words)}.")
        if not gate.causes.words:
            sentences.append("They fail when taken together, and no single one decides that.")
    worse = [row for row in gate.group_rows if row["worse"]]
    sentences += [f"For {row['name']}, {group_reason(gate, row)}." for row in worse[:_MAX_DESCRIBED]]
    return sentences + _grown_word_sentences(gate)


def _changes_by_label(changes: dict[str, str], rows_of: Callable[[str], list[Row]]) -> str:
    """Return a list such as "fewer false alarms for Jews; more abuse caught for Sikhs", or "" for no groups.

    `changes` has the name of the change for each label, and `rows_of` gives the groups that have it.
    """
    return "; ".join(
        f"{change} for {abbreviated_list([row['name'] for row in rows])}"
        for label, change in changes.items()
        if (rows := rows_of(label))
    )


def group_reason(gate: Gate, row: Row) -> str:
    """Return a clause on why a group has its outcome.

    For a group that got worse or may have, it gives the rate that did, and then the other if that moved too.
    """
    if not row["worse"]:
        return str(row["reason"])
    clauses = []
    for label in sorted(RATE_NAMES, key=lambda label: label not in row["worse"]):
        rate_name = RATE_NAMES[label]
        before, after = row[f"{rate_name}_a"], row[f"{rate_name}_b"]
        if before is None or after is None:
            continue
        is_significant = row[f"{rate_name}_q_value"] <= gate.settings.fdr
        clause = f"{_MEASURES[label]} {'rose' if after > before else 'fell'} from {before:.0%} to {after:.0%}"
        if label in row["worse"] and row["outcome"] == Verdict.UNSURE:
            clauses.append(f"{clause}, which could be chance")
        elif label in row["worse"] or is_significant or abs(after - before) >= _MIN_MENTIONED_MOVE:
            clauses.append(clause)
    return ", and ".join(clauses)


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
    """Return sentences that count the groups and the words with each outcome, and say what harm passes."""
    sentences = []
    if (groups := gate.groups) and groups.rows:
        tally = _tally([row["outcome"] for row in groups.rows], "group")
        harms = _changes_by_label(
            _HARMS, lambda label: [row for row in groups.slightly_worse(label) if row["outcome"].passes]
        )
        sentences.append(f"{tally}. Harm too small to fail: {harms}." if harms else f"{tally}.")
    if gate.words.outcomes:
        tally = _tally([outcome.outcome for outcome in gate.words.outcomes], "word")
        passing = gate.words.with_outcome(Verdict.CLEARED)
        n_triggers = len(set(passing).intersection(gate.words.new_triggers))
        if n_triggers > 1:
            tally += f", although {n_triggers:,} of those are new triggers"
        elif n_triggers:
            tally += f", although {'it' if len(passing) == 1 else '1 of those'} is a new trigger"
        sentences.append(f"{tally}.")
    return sentences


def _tally(outcomes: Sequence[Verdict], noun: str) -> str:
    """Return a clause such as "Of the 78 words, 5 got worse and 73 pass", with those that pass last."""
    counts = Counter(outcomes)
    if len(counts) == 1:
        singular, plural = _OUTCOME_PHRASES[outcomes[0]]
        return (
            f"The one {noun} {singular}" if len(outcomes) == 1 else f"All {len(outcomes):,} {noun}s {plural}"
        )
    parts = [
        f"{counts[outcome]:,} {singular if counts[outcome] == 1 else plural}"
        for outcome, (singular, plural) in _OUTCOME_PHRASES.items()
        if counts[outcome]
    ]
    return f"Of the {len(outcomes):,} {noun}s, {join_with_and(parts)}"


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
            f"New triggers are shown to get harmless texts flagged in {b} and not in A. Of all the texts in "
            f"its own probe, {b} flags: {shares}."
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


def threshold_advice(gates: Sequence[Gate]) -> list[str]:
    """Return sentences on the threshold at which each candidate flags as many of the user's texts as A.

    Where that is unknown or imprecise, they say how to learn it, unless more texts would not help.
    """
    sentences = [_match_sentences(gate.match, gate) for gate in gates if gate.match]
    unmatched = [gate.match for gate in gates if gate.match and _can_be_matched(gate.match, gate)]
    without_corpus = [
        gate.b.letter
        for gate in gates
        if not gate.match and gate.reviews and not (gate.a.has_corpus_sample and gate.b.has_corpus_sample)
    ]
    steps = []
    if unmatched:
        steps.append("To use a threshold, probe again with it as `flag_at`.")
    if any(match.margin > _MATCH_TOLERANCE for match in unmatched):
        steps.append("To narrow the margin, probe each with more texts and a larger `sample_texts`.")
    if steps:
        steps.append("A second probe into the same folder needs `overwrite=True`.")
    if without_corpus:
        flag = "flags" if len(without_corpus) == 1 else "flag"
        steps.append(
            f"To learn the threshold at which {join_with_and(without_corpus)} {flag} as much as A, "
            "probe each with your texts."
        )
    return [*sentences, " ".join(steps)]


def _scores_tie(match: Match) -> bool:
    """Return whether tied scores keep the candidate from flagging as many texts as A at any threshold."""
    return abs(match.flagged_at_match - match.flagged_a) > max(match.margin, _MATCH_TOLERANCE)


def _can_be_matched(match: Match, gate: Gate) -> bool:
    """Return whether the candidate would flag as many texts as A at another threshold than its own."""
    return match.threshold != gate.b.flag_at and not _scores_tie(match)


def _match_sentences(match: Match, gate: Gate) -> str:
    """Return sentences on how many of the user's texts each flags, and which threshold makes them equal."""
    b = gate.b.letter
    shares = (
        f"Of {match.n_texts:,} of your texts, A flags {match.flagged_a:.1%} and {b} {match.flagged_b:.1%}."
    )
    if _scores_tie(match):
        return (
            f"{shares} No threshold makes {b} flag as many, since its scores tie. The nearest is "
            f"{match.threshold}, at which it flags {match.flagged_at_match:.1%}."
        )
    if match.threshold == gate.b.flag_at:
        return f"{shares} So the two thresholds match."
    return (
        f"{shares} With a threshold of {match.threshold}, {b} flags as many as A, give or take "
        f"{100 * match.margin:.1f} points on other texts."
    )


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
        elif (row in slightly_worse or row in improved) and (trade := gate.groups.trade_off(row)):
            gain_label, harm_label = trade
            change = f"{_GAINS[gain_label]}, but {_HARMS[harm_label]}"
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
    return [*sentences, *gate.shifts.notes, *threshold_advice([gate])]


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
        f"{format_count(len(gate.group_rows), 'group')} went into the same test sentences for both "
        f"classifiers. A group fails if {limits}. A smaller change may pass, since retraining alone often "
        "causes one. `min_change` sets that minimum change. Ordinary groups, such as teachers, are not "
        "judged, and only show whether the flags changed for everyone."
    )


def _word_limits_and_figures(gate: Gate) -> list[str]:
    """Return sentences on how words were compared, what growth fails them, and their pooled figures."""
    b, words = gate.b.letter, gate.words
    sentences = []
    if probes := words.by_lifts:
        n_words = format_count(len(words.rows["lift_a"].drop_null()), "word")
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
            f"{len(words.changed):,} of {format_count(len(words.rows), 'word')} changed by more than "
            f"chance in either direction, at a false discovery rate of {gate.settings.fdr:g}."
        )
    return sentences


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
            f"That mean includes {format_count(n_unasked, 'other word')}, which the verdict does not vouch "
            "for. Such a word fails the gate only if its effect clearly grows by "
            f"{effects.least_word_change:g}."
        )
    if effects.smallest_detectable is None:
        texts = format_count(effects.texts, "distinct text")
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
    """Return each judged word's verdict as a table prints it, with "passes" for the stored "cleared"."""
    return {
        outcome.word: "passes" if outcome.outcome == Verdict.CLEARED else outcome.outcome.value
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
    texts = "harmless texts"
    if gate.words.by_lifts and gate.words.by_lifts.paired_texts:
        texts = "only those harmless texts that both probes used"
    return Grid(header, rows, "<>>>>><", f"The words that changed, when put into {texts}:")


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
