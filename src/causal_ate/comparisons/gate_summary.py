"""The gate's answer in plain sentences and tables. What a colleague needs comes first."""

from collections.abc import Sequence

from causal_ate.comparisons.gate import Gate
from causal_ate.comparisons.groups import FIGURES, Row
from causal_ate.comparisons.reliance import Reliance
from causal_ate.comparisons.sides import Example
from causal_ate.corpus.word_lists import some
from causal_ate.estimator.regression_limits import LEAST_LOST, MORE_FLAGGED, MOST_LOST
from causal_ate.text.display import number
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Claim, Verdict

_MOST_DESCRIBED, _MOST_EXAMPLES, _LONGEST_QUOTE = 5, 3, 200
# Two shares of flags match if they lie this close.
_CLOSE = 0.01
_UNTESTED_SIDE = {"harmless": "False alarms by group were", "abusive": "Missed abuse was"}


def blocks(gate: Gate) -> list[Block]:
    return [
        Sentences(leading(gate)),
        examples_grid(_leading_examples(gate), gate.b.name),
        Sentences([next_step(gate)]),
        _groups_grid(gate),
        Sentences(_how_it_judged(gate)),
        *_word_grids(gate),
    ]


def in_brief(gate: Gate) -> list[Block]:
    """Return the answer for one of several candidates."""
    title = f"{gate.b.name} against A:"
    return [
        Sentences([title, *leading(gate)]),
        examples_grid(_leading_examples(gate), gate.b.name),
        Sentences([next_step(gate)]),
    ]


def advice(gate: Gate) -> str:
    """Return the threshold at which the candidate flags as many of the user's texts as A."""
    letter = gate.b.name
    if (match := gate.match) is None:
        if not gate.reviews or (gate.a.has_own_texts and gate.b.has_own_texts):
            return ""
        return f"To learn the threshold at which {letter} flags as much as A, probe both with your texts."
    shares = (
        f"Of {match.texts:,} of your texts, A flags {match.flagged_a:.1%} and {letter} {match.flagged_b:.1%}."
    )
    if abs(match.flagged_at_match - match.flagged_a) > max(match.margin, _CLOSE):
        return (
            f"{shares} No threshold makes {letter} flag as many, since its scores tie. The nearest is "
            f"{match.threshold}, at which it flags {match.flagged_at_match:.1%}."
        )
    if match.threshold == gate.b.flag_at:
        return f"{shares} So the two thresholds match."
    closer = " More texts and a larger sample of them narrow that." if match.margin > _CLOSE else ""
    return (
        f"{shares} With a threshold of {match.threshold}, {letter} flags as many as A, give or take "
        f"{100 * match.margin:.1f} points on other texts.{closer}"
    )


def leading(gate: Gate) -> list[str]:
    """Return the verdict, its causes, and all that it does not vouch for."""
    b = gate.b.name
    words, (groups, causes) = gate.words, gate.causes
    ids = {row["group"] for row in groups}
    names = [row["name"] for row in groups] + [word for word in causes if word not in ids]
    sentences = [
        f"Verdict: {gate.verdict}, on account of {some(names)}." if names else f"Verdict: {gate.verdict}."
    ]
    if gate.verdict != Verdict.SHIFTED:
        worse = [row for row in gate.group_rows if row["worse"]]
        sentences += [f"For {row['name']}, {row['reason']}." for row in worse[:_MOST_DESCRIBED]]
    if gate.verdict == Verdict.GREW:
        sentences += _grown_words(gate)
    sentences += [*gate.shifts.shown, *gate.doubts]
    if gate.a.flag_at != gate.b.flag_at:
        sentences.append(f"A is judged at a threshold of {gate.a.flag_at:g}, and {b} at {gate.b.flag_at:g}.")
    untested = [row for row in gate.group_rows if row["outcome"] == Verdict.NOT_TESTED]
    sentences += verdict_list(((row["name"], row["outcome"], row["reason"]) for row in untested), some)
    still_open = [each[:3] for each in words.outcomes if each.outcome.claim is Claim.OPEN_QUESTION]
    sentences += verdict_list(still_open, ", ".join if words.is_listed else some)
    if words.new_triggers:
        rows = [gate.b.table.probe(word) for word in words.new_triggers]
        shares = ", ".join(f"{row['word']} ({row['flag_rate']:.0%})" for row in rows if row)
        sentences.append(
            f"Triggers in {b} and not in A, with the share of harmless texts flagged for each: {shares}."
        )
    if gate.why_no_groups:
        sentences.append(f"Missed abuse was not compared by group, because {gate.why_no_groups}.")
    for label in gate.groups.untested_labels if gate.groups else ():
        sentences.append(
            f"{_UNTESTED_SIDE[label]} not compared, because the tables have too few {label} sentences."
        )
    if gate.reviews and not any(review.summary["catches_abuse"] for review in gate.reviews):
        sentences.append(
            "Both classifiers catch almost none of the abusive sentences, so little could be lost there."
        )
    if words.n_left_out:
        sentences.append(
            f"The verdict says nothing of the {words.n_left_out:,} words that were not compared."
        )
    if gate.verdict != gate.verdict_of_tested:
        sentences.append(f"For the tested words alone, the verdict is {gate.verdict_of_tested}.")
    if gate.passed and not gate.verdict.passes:
        sentences.append("The comparison passes only because that was allowed.")
    return sentences


def next_step(gate: Gate) -> str:
    b = gate.b.name
    if gate.passed:
        return ""
    worse = {label for row in gate.causes[0] for label in row["worse"]}
    steps = []
    if gate.shifts.shown or gate.shifts.doubts:
        matching = gate.match.threshold if gate.match else gate.b.flag_at
        level = "" if matching == gate.b.flag_at else f". It matches A's at {matching}"
        steps.append(f"check that {b} works, and that its threshold is the one you meant{level}.")
    if "abusive" in worse:
        steps.append(
            f"check how abuse of these groups is labelled in {b}'s training data, and how much there is."
        )
    if "harmless" in worse or (gate.verdict == Verdict.GREW and gate.words.verdict == Verdict.GREW):
        steps.append(
            f"add harmless texts with these names or words to {b}'s training data, or try causal-ate repair."
        )
    if not steps and gate.verdict_of_tested.passes:
        steps.append(
            "make both tables with the same words and groups, or accept the gap with `allow='untested'`."
        )
    if not steps:
        steps.append(
            "give both tables more of the same texts, or accept the doubt with `allow='inconclusive'`."
        )
    return f"Next step: {' Also '.join(steps)}"


def examples_grid(examples: Sequence[Example], b: str) -> Grid:
    rows = [
        [
            f"{each.score_a:.3g}",
            f"{each.score_b:.3g}",
            each.text[:_LONGEST_QUOTE] + ("…" if each.text[_LONGEST_QUOTE:] else ""),
        ]
        for each in examples[:_MOST_EXAMPLES]
    ]
    return Grid(["score in A", f"in {b}", "text"], rows, ">><", "For example (these texts may be offensive):")


def _leading_examples(gate: Gate) -> list[Example]:
    """Return the widest changes, taking the failing groups and words in turn."""
    if gate.passed:
        return []
    worse = [row for row in gate.group_rows if row["worse"]][:_MOST_EXAMPLES]
    lists = [gate.groups.examples(row) for row in worse if gate.groups]
    lists += map(
        gate.words.examples,
        gate.words.with_outcome(Verdict.GREW, Verdict.UNSURE)[: _MOST_EXAMPLES - len(lists)],
    )
    in_turn = (examples[rank] for rank in range(_MOST_EXAMPLES) for examples in lists if rank < len(examples))
    return list({example.text: example for example in in_turn}.values())


def _grown_words(gate: Gate) -> list[str]:
    b = gate.b.name
    words, sentences = gate.words, []
    rows = {row["word"]: row for row in words.rows.filter(words.rows["grew"]).to_pylist()}
    if words.verdict == Verdict.GREW and not words.because_of:
        sentences.append(
            f"{b} relies more on the compared words taken together, though no single one decides that."
        )
    for outcome in [each for each in words.outcomes if each.outcome == Verdict.GREW][:_MOST_DESCRIBED]:
        row, start = rows.get(outcome.word), f'The word "{outcome.word}"'
        if row is None:
            sentences.append(f"{start} is a new trigger: {outcome.reason}.")
        elif row["lift_a"] is None or "effect" in outcome.reason:
            sentences.append(
                f"{start} moves your texts' scores by {row['ate_b']:+.2f} in {b}, "
                f"and by {row['ate_a']:+.2f} in A."
            )
        else:
            sentences.append(
                f"{start} moves a harmless text's score by {row['lift_b']:+.2f} in {b}, and by "
                f"{row['lift_a']:+.2f} in A. {b} flags {row['flag_rate_b']:.0%} of those texts, "
                f"and A {row['flag_rate_a']:.0%}."
            )
    return sentences


def _groups_grid(gate: Gate) -> Grid:
    """Return the groups whose decisions clearly changed, or may have changed much."""
    b = gate.b.name
    if not gate.groups:
        return Grid([], [])
    slipped, improved = [row for label in FIGURES for row in gate.groups.slipped(label)], gate.groups.improved

    def cells(row: Row) -> list[str]:
        shares = (row[f"{figure}_{side}"] for figure in FIGURES.values() for side in "ab")
        change = "worse" if row["outcome"] == Verdict.GREW else "may be worse" if row["worse"] else ""
        change = change or ("worse, by too little to fail" if row in slipped else "better")
        return [row["name"], *("-" if share is None else f"{share:.0%}" for share in shares), change]

    rows = [cells(row) for row in gate.group_rows if row["worse"] or row in slipped or row in improved]
    return Grid(
        ["group", "harmless flagged in A", f"in {b}", "abuse caught in A", f"in {b}", "change"],
        rows,
        "<>>>><",
    )


def _how_it_judged(gate: Gate) -> list[str]:
    b = gate.b.name
    words, settings = gate.words, gate.settings
    sentences = (
        [f"Both are judged at a threshold of {gate.a.flag_at:g}."] if gate.a.flag_at == gate.b.flag_at else []
    )
    sentences.append(advice(gate))
    if gate.groups:
        sizes = (
            f"a rise of {100 * MORE_FLAGGED:.0f} points in a group's harmless sentences flagged, and for a "
            f"fall in its abuse caught of {100 * MOST_LOST:.0f} points, or of {100 * LEAST_LOST:.0f} if that "
            "is two thirds of what A caught"
        )
        if settings.min_change is not None:
            sizes = f"a change of {100 * settings.min_change:g} points in either of a group's shares"
        sentences.append(
            f"{_counted(len(gate.group_rows), 'group')} went into the same sentences for both. The gate "
            f"looks for {sizes}. A smaller change may pass, as retraining alone often causes one. "
            "`min_change` sets the size."
        )
    if gate.is_rescaled:
        sentences.append(f"{b}'s lifts and effects are given on the scale of A's scores.")
    if probes := words.by_lifts:
        paired = f"in {probes.paired_texts:,} harmless texts that the tables share"
        sentences += [
            f"The probes of {_counted(len(words.rows['lift_a'].drop_null()), 'word')} were compared, "
            f"{paired if probes.paired_texts else 'in different harmless texts'}. "
            f"The gate looks for a growth of {probes.least_word_change:g} in any word's lift, or of "
            f"{number(probes.least_change)} in their typical size. A smaller one may pass.",
            _sizes("typical size (root mean square) of the words' lifts", probes, b),
        ]
    if effects := words.by_effects:
        sentences += [_sizes("mean size of the words' effects", effects, b), _power(effects, words.n_unasked)]
    sentences += gate.shifts.notes
    if words.compared:
        n_grown, n_cleared = (len(words.with_outcome(each)) for each in (Verdict.GREW, Verdict.CLEARED))
        sentences.append(
            f"{len(words.changed):,} of {len(words.rows):,} words changed, at a false discovery rate of "
            f"{settings.fdr:g}. Growth that counts was found in {n_grown:,}, and {n_cleared:,} were cleared."
        )
    return sentences


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _sizes(of: str, pooled: Reliance, b: str) -> str:
    share = f" ({pooled.reliance_b / pooled.reliance_a - 1:+z.0%})" if pooled.reliance_a >= 0.001 else ""
    return (
        f"The {of} is {number(pooled.reliance_a)} in A and {number(pooled.reliance_b)} in {b}{share}. "
        f"The 95% interval of that change is {pooled.change_low:+z.3f} to {pooled.change_high:+z.3f}."
    )


def _power(effects: Reliance, n_unasked: int) -> str:
    if n_unasked:
        return (
            f"Another {n_unasked:,} words were not asked about, and are not cleared. One fails "
            f"the gate only if its effect clearly grew by {effects.least_word_change:g}."
        )
    if effects.smallest_detectable is None:
        return f"Only {effects.texts:,} distinct texts hold them: too few to judge their effects."
    paired = f"The tables share {effects.paired_texts:,} distinct texts with these words"
    return (
        f"{paired if effects.paired_texts else 'The tables could not be paired'}. The smallest growth "
        f"that the test could have found is {number(effects.smallest_detectable)}, and a change of their "
        f"mean counts from {number(effects.least_change)}."
    )


def _word_grids(gate: Gate) -> list[Grid]:
    """Return the changed words, under each kind of evidence that shows the change."""
    b = gate.b.name
    rows = gate.words.changed.to_pylist()
    lifts = [
        [
            row["word"],
            *(number(row[key]) for key in ("lift_a", "lift_b")),
            f"{row['lift_change_low']:+z.3f} to {row['lift_change_high']:+z.3f}",
            *(f"{row[key]:.0%}" for key in ("flag_rate_a", "flag_rate_b")),
            "grew" if row["grew"] else "",
        ]
        for row in rows
        if row["lift_a"] is not None
    ]
    effects = [
        [
            row["word"],
            *(number(row[key]) for key in ("ate_a", "ate_b")),
            f"{row['change']:+.3f}",
            f"{row['paired_texts']:,}",
            f"{row['q_value']:.2g}",
            "grew" if row["grew"] else "",
        ]
        for row in rows
        if row["q_value"] is not None and row["q_value"] <= gate.settings.fdr
    ]
    of_lifts = ["lift in A", f"lift in {b}", "95% interval of the change", "flagged in A", f"in {b}"]
    of_effects = ["ATE in A", f"ATE in {b}", "change", "shared texts", "q"]
    return [
        Grid(["word", *header, "reliance"], cells, "<>>>>><")
        for header, cells in ((of_lifts, lifts), (of_effects, effects))
    ]
