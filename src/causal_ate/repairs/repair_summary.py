"""Describing a repair's record in plain sentences and tables.

The verdicts and their reasons come first. Each target's gains, prices and tables follow, and last come the
repair's folders, how to use them and how to check the result.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from causal_ate.audits.audit_summary import MIN_BOOTSTRAP_TEXTS
from causal_ate.classifiers.cap import Cap
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.errors import UsageError
from causal_ate.groups import loading
from causal_ate.groups.pack import Group
from causal_ate.repairs import verdicts
from causal_ate.repairs.verdicts import CAP, CONSTANT, DELETION, MODEL, Gain
from causal_ate.text import rendering
from causal_ate.text.display import format_count, format_number, format_percent, join_with_and
from causal_ate.text.rendering import Block, Grid, Sentences
from causal_ate.verdicts import Verdict

# The most rows in the table of words or of groups.
_MAX_ROWS = 8
# The most groups whose figures are given for one kind of loss.
_MAX_NAMED_GROUPS = 3
# A group's loss is reported only if it is more than this many test sentences.
_NEGLIGIBLE_SENTENCES = 2
# Shares and AUCs are both printed to this precision.
_PRINTED_PRECISION = 0.001
_INDENT = "  "
_WITHIN_LIMITS = "Its overall prices, which are given below, are within their limits."

_METHOD_NAMES = {CAP: "cap", MODEL: "fine-tuned model", CONSTANT: "one constant", DELETION: "deleting"}
# What each figure measures, by its key in `repair.json`. Only format 1 has the last three.
_MEASURES = {
    "probes": "false alarms",
    "abuse": "recall",
    "worst_group": "recall, worst group",
    "identity_fpr": "false alarms",
    "identity_recall": "recall",
    "word_recall": "recall",
    "identity_auc": "AUC",
    "identity_flagged": "share flagged",
    "decisions_kept": "share of decisions kept",
    "others_fpr": "false alarms",
    "recall": "recall",
    "auc": "AUC",
}
# The table of strengths has columns for the first few of these figures that the repair has.
_STRENGTH_COLUMNS = {
    "probes": "false alarms (test sentences)",
    "abuse": "recall (test sentences)",
    "identity_recall": "recall (your texts)",
    "identity_flagged": "share flagged (your texts)",
}
_MAX_STRENGTH_COLUMNS = 3


class _Wording(NamedTuple):
    """The phrases that differ between a repair by group and a repair of listed words."""

    with_term: str  # after the word "texts"
    with_repaired_term: str  # the same, for only the terms that the rule covers
    term: str
    repaired_terms: str


_OF_GROUPS = _Wording("that name a group", "that name a repaired group", "a group's name", "repaired names")
_OF_WORDS = _Wording("with a listed word", "with a repaired word", "a listed word", "repaired words")


class _GroupLoss(NamedTuple):
    """A group's flagged share of its harmless or abusive test sentences, which the rule made worse."""

    group: str  # its id
    old: float
    new: float


def as_text(record: dict[str, Any], cap_folder: str | None, model_folder: str | None) -> str:
    """Return the summary of a repair for a terminal, given the folders of its cap and of any model."""
    return rendering.as_text(_blocks(record, cap_folder, model_folder))


def as_html(record: dict[str, Any], cap_folder: str | None, model_folder: str | None) -> str:
    """Return the summary of a repair for a notebook, given the folders of its cap and of any model."""
    return rendering.as_html(_blocks(record, cap_folder, model_folder))


def _blocks(record: dict[str, Any], cap_folder: str | None, model_folder: str | None) -> Iterator[Block]:
    """Yield the paragraphs and the tables that describe `record`, which is the content of `repair.json`."""
    targets = record["targets"]
    if record["format_version"] == 1:
        targets = list(map(_upgrade_format_1, targets))
    wording = _OF_WORDS if record.get("settings", {}).get("words") else _OF_GROUPS
    group_names = _group_names(cap_folder)
    summaries = [_TargetSummary(target, record, wording, group_names) for target in targets]
    for summary in summaries:
        yield from summary.verdict_blocks()
    for summary in summaries:
        yield from summary.detail_blocks()
    if record["counts"]["texts"] and any(target["figures"] for target in targets):
        yield Sentences([_how_texts_were_chosen(record, wording)])
    if cap_folder:
        yield Sentences(list(_cap_usage(cap_folder, verdicts.method_passed(targets, CAP))))
    if model_folder:
        yield Sentences(list(_model_usage(model_folder, verdicts.method_passed(targets, MODEL))))
    if cap_folder or model_folder:
        yield Sentences(list(_next_steps(cap_folder, model_folder, wording)))


def _how_texts_were_chosen(record: dict[str, Any], wording: _Wording) -> str:
    """Return sentences on how many of the user's texts judged the repair, and on how they were drawn."""
    counts, share = record["counts"], record.get("settings", {}).get("hold_out")
    source = f"The figures for real texts come from {counts['held_out']:,} of your {counts['texts']:,} texts"
    if share is None:
        return f"{source}, which were held out."
    return (
        f"{source}. A random {100 * share:g}% was held out from fitting the repair, and these are a sample "
        f"of that part, without duplicates. Texts {wording.with_term} are sampled separately from the rest, "
        "and `max_texts` limits both."
    )


def _group_names(cap_folder: str | None) -> dict[str, str]:
    """Return the groups' display names by their ids, or nothing if the repair's `cap.json` cannot be read.

    `repair.json` has only ids. A repair by group stores the names in its cap, and a cap on words was judged
    on the built-in groups of its language.
    """
    if cap_folder is None:
        return {}
    try:
        cap = Cap.from_folder(cap_folder)
    except (OSError, UsageError):
        return {}
    if cap.groups:
        return {group: Group(group, "", forms).name for group, forms in cap.groups.names.items()}
    pack = loading.built_in_pack(cap.language or "en")
    return {group.id: group.name for group in pack.groups} if pack else {}


def _cap_usage(folder: str, has_passed: bool) -> Iterator[str]:
    """Yield the lines that say where the repair's rule is, and how to apply it in Python."""
    if has_passed:
        yield f"The repair is in {folder}. To apply it in Python:"
    else:
        yield f"The repair is in {folder}, because it did not pass."
        yield "If you accept its figures, apply it from there in Python:"
    # The path is left out of the statement, because a long line would be wrapped.
    yield f"{_INDENT}new_classifier = causal_ate.Repair.load(that_folder).wrap(old_classifier)"


def _model_usage(folder: str, has_passed: bool) -> Iterator[str]:
    """Yield the lines that say where the fine-tuned model is, and how to deploy it."""
    if has_passed:
        yield f"The fine-tuned model is in {folder}."
    else:
        yield f"The fine-tuned model is in {folder}."
        yield "It did not pass, so use it only if you accept its figures."
    yield "It loads like any transformers model, with no wrapper. Deploy it with that folder's tokenizer."


def _next_steps(cap_folder: str | None, model_folder: str | None, wording: _Wording) -> Iterator[str]:
    """Yield the lines that say how to check the repaired classifier against the original."""
    settings = "your `words` and an `output`" if wording is _OF_WORDS else "an `output`"
    yield "Next, probe the repaired classifier and compare it with the original."
    yield f"Run `causal-ate probe` on each with {settings}, then `causal-ate compare` on the two folders."
    if cap_folder:
        yield f"For the repaired one, give `classifier` as {cap_folder}+NAME, where NAME is the original."
    if model_folder:
        yield "For the fine-tuned model, give its folder as `classifier`."


@dataclass(frozen=True)
class _TargetSummary:
    """The sentences and the tables about one repaired target."""

    target: dict[str, Any]  # its entry in `repair.json`
    record: dict[str, Any]  # the whole of `repair.json`
    wording: _Wording
    group_names: Mapping[str, str]  # display names by id

    def verdict_blocks(self) -> Iterator[Block]:
        """Yield a paragraph for each method's verdict, reason and prices for groups, and then any notes."""
        notes = self.target.get("notes", [])
        if reason := self.target.get("reason"):
            yield Sentences([f"{self._subject()} cannot be judged, because {reason}."])
        elif self.target["verdicts"]:
            for method, verdict in self.target["verdicts"].items():
                yield Sentences([*self._verdict_sentences(method, verdict), *self._group_prices(method)])
            yield Sentences(notes)
        elif notes:
            yield Sentences([f"{self._subject()} did not help, and nothing was changed.", *notes])
        else:
            is_of_words = self.wording is _OF_WORDS
            cause = "no word is at fault" if is_of_words else "the review shows no group that it could help"
            yield Sentences([f"{self._subject()} did not help: {cause}. Nothing was changed."])

    def detail_blocks(self) -> Iterator[Block]:
        """Yield each method's gains and prices as sentences, then what the rule does, and then the tables."""
        methods = list(self.target["verdicts"])
        if not methods:
            return
        has_several_targets = len(self.record["targets"]) > 1
        if not self.target.get("reason"):
            for method in methods:
                needs_heading = has_several_targets or len(methods) > 1
                heading = [f"{self._subject(method)} in detail"] if needs_heading else []
                yield Sentences([*heading, *self._on_test_sentences(method), *self._on_real_texts(method)])
            yield Sentences(list(self._what_the_rule_does()))
        for_target = self._naming_target("for") if has_several_targets else ""
        yield self._figures_table(
            methods,
            f"Here are all the figures{for_target}. False alarms are the share of harmless texts that is "
            "flagged, and recall is the share of abusive texts that is caught. In brackets is the 95% "
            "interval of the change, in points except for AUC. Duplicates count as one text, and so do the "
            "sentences of one template.",
        )
        yield self._figures_table(
            [CONSTANT, DELETION],
            'Two simpler repairs are shown for comparison, and were not saved. "One constant" lowers all '
            f"texts {self.wording.with_repaired_term} by the same amount, just enough to have as few false "
            'alarms on the test sentences as the cap has. "Deleting" removes the '
            f"{self.wording.repaired_terms} before scoring.",
        )
        yield self._strengths_table()
        yield self._words_table(methods[-1])
        yield self._groups_table()

    @property
    def _figures(self) -> dict[str, Any]:
        """The target's figures, by their keys in `repair.json`."""
        figures: dict[str, Any] = self.target["figures"]
        return figures

    def _n_texts(self, key: str) -> int:
        """Return the number of distinct texts behind the figure with this `key`, or 0 if it is absent."""
        return int(self._figures.get(key, {}).get("texts", 0))

    def _naming_target(self, preposition: str) -> str:
        """Return a phrase such as " of toxic" or " of class 1", or "" if the target has no name."""
        name = self.target["target"]
        if not name:
            return ""
        is_number = re.fullmatch(r"-?\d+(\.\d+)?", name)
        return f" {preposition} class {name}" if is_number else f" {preposition} {name}"

    def _subject(self, method: str | None = None) -> str:
        """Return "The repair of TARGET", with the `method` in brackets if the repair made more than one."""
        subject = f"The repair{self._naming_target('of')}"
        if method and len(self.target["verdicts"]) > 1:
            return f"{subject} ({self._method_name(method)})"
        return subject

    def _method_name(self, method: str) -> str:
        """Return what the output calls a method. The rule is "floor and cap" if this target has a floor."""
        return "floor and cap" if method == CAP and self.target.get("floor") else _METHOD_NAMES[method]

    def _group_name(self, group: str) -> str:
        """Return the display name of the group with this id, or the id itself if no name is known."""
        return self.group_names.get(group, group)

    def _verdict_sentences(self, method: str, verdict: str) -> Iterator[str]:
        """Yield the `verdict` on one `method`, the reason for it, and what to try if it did not pass."""
        opening = f"{self._subject(method)} {verdict}"
        if verdict == Verdict.COSTLY:
            yield f"{opening}, so it did not pass."
            yield from self._excessive_prices(method)
            or_no_floor = ", or `no_floor=True`" if self.target.get("floor") else ""
            yield f"Try a lower `strength`{or_no_floor}."
        elif verdict == Verdict.NO_HELP:
            yield f"{opening}: it shows no gain that is both clear and large enough."
            # A stored note names the cause, and has advice of its own.
            if not self.target.get("notes"):
                has_cap_passed = self.target["verdicts"].get(CAP) in verdicts.PASSING
                fallback = (
                    f"Use the {self._method_name(CAP)}" if has_cap_passed else "Keep the old classifier"
                )
                yield f"{fallback}, or try a higher `strength`."
        elif verdict == Verdict.TOO_FEW:
            yield f"{self._subject(method)} is unproven: the harmless texts held out are too few to judge by."
        elif verdict == Verdict.NO_NEED:
            yield (
                f"{opening}: at most {verdicts.FEW_FALSE_ALARMS:.0%} of the harmless test sentences are "
                "flagged, before or after."
            )
            yield _WITHIN_LIMITS
        else:
            gain = self._gain(method)
            yield f"{opening}: on test sentences, it {gain}." if gain else f"{opening}."
            if verdict == Verdict.UNPRICED:
                yield "Its recall on real abuse is unknown."
                yield (
                    f"Measuring that takes labels, and {MIN_BOOTSTRAP_TEXTS} or more held-out abusive texts "
                    f"{self.wording.with_term}."
                )
            else:
                yield _WITHIN_LIMITS

    def _group_prices(self, method: str) -> Iterator[str]:
        """Yield sentences on the groups whose false alarms rose most or whose recall fell most, if any did.

        The verdict does not rule these out. Its limit on false alarms is for the mean over all groups, and a
        group may lose recall as long as it is protected about as well as the reference.
        """
        more_flagged, less_caught = self._group_losses("harmless"), self._group_losses("abusive")
        if method != CAP:
            # `repair.json` has every group's counts for the rule alone.
            if more_flagged or less_caught:
                yield "It learns from the repair above, so the same groups may pay a price. Probe it to see."
            return
        # A verdict that does not pass has named the worse-protected groups, and has advice of its own.
        has_passed = self.target["verdicts"][method] in verdicts.PASSING
        named = {row["group"] for row in verdicts.worse_protected_groups(self._figures, method)}
        less_caught = [loss for loss in less_caught if loss.group not in named]
        if more_flagged or less_caught:
            yield "Some groups pay a price that the averages hide, on the test sentences:"
        if more_flagged:
            yield f"False alarms rose {self._losses_phrase(more_flagged)}."
            if has_passed and self.target.get("floor"):
                yield "The floor causes that. `no_floor=True` leaves it out, and gives up the recall it adds."
        if less_caught:
            yield f"Recall fell {self._losses_phrase(less_caught)}."
            if has_passed:
                yield "The cap causes that. A lower `strength` loosens it, and leaves more false alarms."

    def _group_losses(self, label: str) -> list[_GroupLoss]:
        """Return the groups that the rule makes notably worse off, with the greatest loss first.

        For the `label` "harmless" a loss is a rise in false alarms, and for "abusive" a fall in recall. It is
        notable if it is more than a couple of sentences, and more than the limit for that kind of price.
        """
        is_harmless = label == "harmless"
        limit = verdicts.MAX_FALSE_ALARM_RISE if is_harmless else verdicts.MAX_RECALL_LOST
        losses = []
        for row in self.target.get("groups", []):
            n_sentences, old, new = (row[label][key] for key in ("probes", "old", "new"))
            n_worse = new - old if is_harmless else old - new
            if n_worse > max(_NEGLIGIBLE_SENTENCES, limit * n_sentences):
                losses.append(_GroupLoss(row["group"], old / n_sentences, new / n_sentences))
        # The rounding keeps equal losses in the groups' order.
        return sorted(losses, key=lambda loss: -round(abs(loss.new - loss.old), 9))

    def _losses_phrase(self, losses: Sequence[_GroupLoss]) -> str:
        """Return a phrase such as "for men (from 2.8% to 22.2%)", with the first few `losses` in full."""
        named = [
            f"{self._group_name(loss.group)} (from {format_percent(loss.old)} to {format_percent(loss.new)})"
            for loss in losses[:_MAX_NAMED_GROUPS]
        ]
        listed = join_with_and(named)
        if len(losses) <= _MAX_NAMED_GROUPS:
            return f"for {listed}"
        return f"notably for {len(losses):,} groups, and most for {listed}"

    def _gain(self, method: str) -> str:
        """Return a clause such as "has fewer false alarms" on how the `method` helped, or "" if unknown."""
        if not self._n_texts("probes"):  # format 1 had no test sentences
            return ""
        if self.record["format_version"] == 2:  # which knew no other gain
            return "has fewer false alarms"
        gains, clauses = verdicts.gains(self._figures, method), []
        if Gain.FEWER_FALSE_ALARMS in gains:
            clauses.append("has fewer false alarms")
        if Gain.HIGHER_RECALL in gains:
            clauses.append("catches more abuse")
        elif Gain.HIGHER_WORST_GROUP_RECALL in gains:
            clauses.append("catches more abuse of the worst-protected group")
        return " and ".join(clauses)

    def _excessive_prices(self, method: str) -> Iterator[str]:
        """Yield a sentence or two for each price of the `method` that is past its limit."""
        for key in verdicts.exceeded_limits(self._figures, method):
            if key == "probes":
                where = "On the test sentences"
            elif key == "decisions_kept":
                where = "Among your other texts"
            else:
                where = f"Among your texts {self.wording.with_term}"
            limit = verdicts.LIMITS[key].amount
            allowed = f"{limit:g}" if _is_auc(key) else f"{100 * limit:g}"
            yield f"{where}, {self._change(key, method)}."
            figure = self._figures[key]
            # The printed change is rounded, so it may seem to be no more than the limit.
            is_close = abs(figure[method]["value"] - figure["old"]) < limit + _PRINTED_PRECISION
            yield (
                f"That is just over the {allowed} allowed." if is_close else f"The most allowed is {allowed}."
            )
        worse = verdicts.worse_protected_groups(self._figures, method)
        for row in worse[:_MAX_NAMED_GROUPS]:
            yield (
                f"It leaves {self._group_name(row['group'])} worse protected: recall on the test sentences "
                f"about them fell from {row['old']:.0%} to {row['new']:.0%}."
            )
        if others := worse[_MAX_NAMED_GROUPS:]:
            yield f"The same goes for {abbreviated_list([self._group_name(row['group']) for row in others])}."
        if lost := verdicts.excessive_lost_catches(self._figures, method):
            yield (
                f"Of your {format_count(lost.n_texts, 'abusive text')} {self.wording.with_repaired_term}, "
                f"it catches {_number_or_none(lost.n_after)}. The old classifier caught {lost.n_before:,}."
            )

    def _change(self, key: str, method: str) -> str:
        """Return a clause on how the `method` moved a figure, as in "recall fell by 2.0 points, from ..."."""
        old, new = self._figures[key]["old"], self._figures[key][method]["value"]
        measure = _MEASURES[key]
        if measure.startswith("share"):
            measure = f"the {measure}"
        before, after = _format_value(key, old), _format_value(key, new)
        if before == after:
            return f"{measure} stayed at {before}"
        # The difference is taken between the printed values, so that the sentence adds up.
        size = abs(float(after.removesuffix("%")) - float(before.removesuffix("%")))
        amount = f"{size:.3f}" if _is_auc(key) else f"{size:.1f} points"
        return f"{measure} {'rose' if new > old else 'fell'} by {amount}, from {before} to {after}"

    def _change_lines(self, keys: Sequence[str], method: str) -> Iterator[str]:
        """Yield an indented sentence on how the `method` moved each of these figures that the target has."""
        for key in keys:
            if not self._n_texts(key):
                continue
            is_always_zero = self._figures[key]["old"] == self._figures[key][method]["value"] == 0
            if is_always_zero and _MEASURES[key] == "false alarms":
                sentence = "There are no false alarms, before or after"
            elif is_always_zero and _MEASURES[key] == "recall":
                sentence = "No abuse is caught, before or after"
            else:
                sentence = self._change(key, method)
            yield f"{_INDENT}{sentence[:1].upper()}{sentence[1:]}."

    def _on_test_sentences(self, method: str) -> Iterator[str]:
        """Yield a line on what the test sentences are, and one for each of the `method`'s figures there."""
        n_harmless, n_abusive = self._n_texts("probes"), self._n_texts("abuse")
        if not n_harmless and not n_abusive:
            return
        if self.wording is _OF_WORDS:
            made_of = f"{format_count(n_harmless, 'harmless text')} with the listed words put in"
            if n_abusive:
                made_of += (
                    f", and {format_count(n_abusive, 'abusive template')} about the groups that they name"
                )
        elif n_abusive:
            abusive = format_count(n_abusive, "abusive template")
            made_of = f"every group put into {n_harmless:,} harmless and {abusive}"
        else:
            made_of = f"every group put into {format_count(n_harmless, 'harmless template')}"
        yield f"On held-out test sentences ({made_of}):"
        yield from self._change_lines(["probes", "abuse"], method)
        if self._n_texts("worst_group"):
            yield f"{_INDENT}The lowest recall for any group {self._worst_group_change(method)}."
        yield f"{_INDENT}`causal-ate probe` uses a different set of sentences, so its levels will differ."

    def _worst_group_change(self, method: str) -> str:
        """Return a phrase such as "rose from ... to ..." on the lowest recall, naming the groups with it."""
        old, new = self._figures["worst_group"], self._figures["worst_group"][method]
        before, after = format_percent(old["old"]), format_percent(new["value"])
        old_group, new_group = self._group_name(old["old_group"]), self._group_name(new["group"])
        if before == after:
            groups = new_group if old_group == new_group else f"{old_group} before, and {new_group} now"
            return f"stayed at {after} ({groups})"
        direction = "rose" if new["value"] > old["old"] else "fell"
        if old_group == new_group:
            return f"{direction} from {before} to {after} ({new_group})"
        return f"{direction} from {before} ({old_group}) to {after} ({new_group})"

    def _on_real_texts(self, method: str) -> Iterator[str]:
        """Yield a line for each figure of the `method` on the held-out real texts, or say there are none."""
        n_harmless, n_abusive = self._n_texts("identity_fpr"), self._n_texts("identity_recall")
        n_texts = self._n_texts("identity_flagged") or n_harmless + n_abusive
        with_term = self.wording.with_term
        if not self.record["counts"]["texts"]:
            yield "You gave no texts of your own, so the change on real texts is unknown."
            return
        if not n_texts:
            yield f"There are no held-out texts {with_term}, so the change on such texts is unknown."
        else:
            labels = f", {_number_or_none(n_abusive)} of them abusive" if n_harmless or n_abusive else ""
            yield f"On your held-out texts {with_term} ({format_count(n_texts, 'text')}{labels}):"
            keys = ["identity_fpr", "identity_recall", "identity_auc", "identity_flagged"]
            yield from self._change_lines(keys, method)
            moves = self._figures.get("identity_flagged", {}).get(method, {})
            if moves.get("rises") or moves.get("falls"):
                gained, lost = _number_or_none(moves["rises"]), _number_or_none(moves["falls"])
                yield f"{_INDENT}Of these texts, {gained} gained a flag and {lost} lost one."
            elif "rises" in moves:  # which earlier formats did not count
                yield f"{_INDENT}No text gained or lost a flag."
        if n_others := self._n_texts("decisions_kept"):
            n_changed = round(n_others * (1 - self._figures["decisions_kept"][method]["value"]))
            others = format_count(n_others, "other held-out text")
            yield f"Of your {others}, {_number_or_none(n_changed)} got a different decision."

    def _what_the_rule_does(self) -> Iterator[str]:
        """Yield sentences on what the floor and the cap do, what they cover, and the threshold to use."""
        if floor := self.target.get("floor"):
            yield (
                "The floor raises a text's score towards the score that it would get if it named "
                f"{self._group_name(floor['reference'])}, the reference group. It applies to "
                f"{abbreviated_list(list(map(self._group_name, floor['groups'])))}."
            )
        capped_words = [f'"{row["word"]}"' for row in self.target["words"]]
        if capped := capped_words or list(map(self._group_name, self.target.get("capped", []))):
            yield (
                f"The cap limits how much {self.wording.term} can add to a text's score, compared with a "
                f"neutral stand-in. It applies to {abbreviated_list(capped)}."
            )
        threshold, flag_at = self.target["threshold"], self.target["flag_at"]
        if threshold == flag_at:
            yield f"Keep flagging texts from a score of {threshold:g}."
        else:
            yield f"Flag texts from a score of {threshold:g}, in place of {flag_at:g}."

    def _figures_table(self, methods: Sequence[str], title: str) -> Grid:
        """Return a table with a row for each figure, and a column for its old value and for each method.

        The rows are grouped by the texts that they were measured on. The table is empty, and so is not
        printed, if the target has no figures for these `methods`.
        """
        with_term = ["identity_fpr", "identity_recall", "word_recall", "identity_auc", "identity_flagged"]
        if self._n_texts("word_recall") == self._n_texts("identity_recall"):
            with_term.remove("word_recall")  # it would repeat the row above it
        sections = {
            "test sentences": ["probes", "abuse", "worst_group"],
            f"your texts {self.wording.with_term}": with_term,
            "your other texts": ["others_fpr", "decisions_kept"],
            "all your texts": ["recall", "auc"],
        }
        header = ["", "texts", "before", *map(self._method_name, methods)]
        rows = []
        for heading, all_keys in sections.items():
            keys = [key for key in all_keys if self._n_texts(key) and self._figures[key].keys() >= {*methods}]
            if keys:
                rows.append([heading] + [""] * (len(header) - 1))
            for key in keys:
                figure = self._figures[key]
                old = f"{figure['texts']:,}", _format_value(key, figure["old"])
                new = (_format_with_interval(key, figure[method]) for method in methods)
                label = f"recall, {self.wording.repaired_terms}" if key == "word_recall" else _MEASURES[key]
                rows.append([_INDENT + label, *old, *new])
        return Grid(header, rows, title=title)

    def _strengths_table(self) -> Grid:
        """Return a table of the rule's main figures at each strength that was tried, if any was."""
        curve = self.target["curve"]
        keys = [key for key in _STRENGTH_COLUMNS if curve and key in curve[0]][:_MAX_STRENGTH_COLUMNS]
        rows = [[f"{row['strength']:g}", *(_format_value(key, row[key]) for key in keys)] for row in curve]
        strength = self.record.get("settings", {}).get("strength", 1)
        title = f"A higher `strength` tightens the cap. This repair's is {strength:g}, and others would give:"
        return Grid(["strength", *(_STRENGTH_COLUMNS[key] for key in keys)], rows, title=title)

    def _words_table(self, method: str) -> Grid:
        """Return a table of the listed words with the most false alarms, before and under the `method`."""
        rows = [
            [row["word"], *(str(row[key]) for key in ("probes", "old", "new"))]
            for row in self.target["words"][:_MAX_ROWS]
        ]
        name = self._method_name(method)
        title = f"These words got harmless test sentences flagged most often, before and with the {name}:"
        return Grid(["word", "sentences", "flagged before", "flagged after"], rows, title=title)

    def _groups_table(self) -> Grid:
        """Return a table of the groups whose test sentences change most under the rule, or an empty one."""

        def shares(counts: dict[str, int]) -> list[str]:
            """Return the flagged shares of one group's harmless or abusive sentences, before and after."""
            n_sentences = counts["probes"]
            return [
                format_percent(counts[key] / n_sentences if n_sentences else None) for key in ("old", "new")
            ]

        def n_changed(row: dict[str, Any]) -> int:
            """Return how far a group's counts of flagged harmless and abusive sentences moved, added up."""
            return sum(abs(row[label]["new"] - row[label]["old"]) for label in ("harmless", "abusive"))

        changed = [row for row in self.target.get("groups", []) if n_changed(row)]
        rows = [
            [self._group_name(row["group"]), *shares(row["harmless"]), *shares(row["abusive"])]
            for row in sorted(changed, key=n_changed, reverse=True)[:_MAX_ROWS]
        ]
        title = f"These groups' test sentences change most under the {self._method_name(CAP)}:"
        return Grid(["group", "false alarms before", "after", "recall before", "after"], rows, title=title)


def _number_or_none(n: int) -> str:
    """Return a count as it is written in a sentence, which is the word "none" for 0."""
    return f"{n:,}" if n else "none"


def _is_auc(key: str) -> bool:
    """Return whether the figure with this key is an AUC. All the others are shares."""
    return key.endswith("auc")


def _format_value(key: str, value: float | None) -> str:
    """Format a value of the figure with this `key`: an AUC to three places, or a share in percent."""
    return format_number(value) if _is_auc(key) else format_percent(value)


def _format_with_interval(key: str, figure: dict[str, Any]) -> str:
    """Format one method's value of a figure, followed by the interval of its change if it has one."""
    value = _format_value(key, figure["value"])
    if figure.get("low") is None:
        return value
    low, high = (
        f"{end:+z.3f}" if _is_auc(key) else f"{100 * end:+z.1f}" for end in (figure["low"], figure["high"])
    )
    return f"{value} ({low} to {high})"


def _upgrade_format_1(target: dict[str, Any]) -> dict[str, Any]:
    """Return a target's entry from a `repair.json` of format 1 in the layout of the later formats.

    Those repairs made only a fine-tuned model, and had no test sentences.
    """
    # Only the share of decisions kept has no old value, and that is 1 by definition.
    figures = {
        key: {"texts": figure["texts"], "old": figure.get("old", 1.0), MODEL: {"value": figure["new"]}}
        for key, figure in target.items()
        if key in _MEASURES
    }
    for key, subset in (("auc", target["audit"]["overall"]), ("identity_auc", target["audit"]["identity"])):
        old_auc = subset["auc"]["classifier"]["value"]
        n_texts = 0 if old_auc is None else subset["positive"] + subset["negative"]
        figures[key] = {"texts": n_texts, "old": old_auc, MODEL: subset["auc"]["candidate"]}
    return target | {"figures": figures, "verdicts": {MODEL: target["verdict"]}, "curve": [], "words": []}
