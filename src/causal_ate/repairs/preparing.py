"""What a repair settles before any probe: its inputs, its models and its plan."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from causal_ate.builds.budgets import Budget
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Layout, Size
from causal_ate.builds.placement import choose_placement
from causal_ate.classifiers import opening
from causal_ate.classifiers.cap import Cap, as_word, named_cap, occurrences
from causal_ate.classifiers.protocol import Options
from causal_ate.corpus import Corpus, LabelRule, check_tally, open_corpus
from causal_ate.corpus.word_lists import read_spellings, refuse_signs
from causal_ate.errors import UsageError
from causal_ate.estimator.counting import COUNTS
from causal_ate.estimator.lexicon import Lexicon, lexicon_rows
from causal_ate.estimator.sampling import DEFAULTS
from causal_ate.groups import loading
from causal_ate.groups.names import AMBIGUOUS, Names
from causal_ate.groups.pack import LABELS, NEUTRAL, Group, Pack
from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
from causal_ate.networks.references import Placement
from causal_ate.repairs import fitting, saving
from causal_ate.repairs.costs import Plan
from causal_ate.repairs.samples import Finder, Samples, Text
from causal_ate.replacers.opening import open_replacer
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.repairs import RepairSettings
from causal_ate.text import languages
from causal_ate.text.terms import Terms
from causal_ate.text.words import Word, WordRule


class Subjects(NamedTuple):
    """What is to be repaired: the listed words, or else the groups of the pack."""

    words: dict[str, str]  # each one's spelling, by its key
    pack: Pack | None  # with words, it only judges the repair

    def finder(self, rule: WordRule) -> Finder:
        if self.words:
            return partial(occurrences, keys=self.words, rule=rule)
        assert self.pack
        return partial(_named_groups, self.pack.names(rule))

    def judged_groups(self, rule: WordRule) -> list[Group]:
        """Return the groups whose protection a repair may change. For words, those that they name."""
        if self.pack is None or not self.words:
            return self.pack.groups if self.pack else []
        return [
            group
            for group in self.pack.groups
            if any(
                occurrences(names[0].removesuffix(AMBIGUOUS), self.words, rule)
                for names in group.forms.values()
            )
        ]


@dataclass(frozen=True)
class Task:
    """All that the steps of one repair need. It goes to the workers, so it holds no model."""

    settings: RepairSettings
    subjects: Subjects  # with only the templates that the budget allows
    stand_ins: list[str]
    samples: Samples
    priced: list[Text]  # the texts by which a floor is chosen
    is_english: bool
    empty_cap: Cap
    step: int  # the most texts whose scores a kill may lose


def open_inputs(data: Any, settings: RepairSettings) -> Corpus | None:
    """Make the quick checks, and return the corpus."""
    corpus = None
    if named_cap(settings.classifier):
        raise UsageError("`classifier` has a cap already. Repair the original, with all the `words` at once.")
    if data is not None:
        column = None if settings.no_labels else settings.label_column or "label"
        is_optional = settings.label_column is None and settings.label_rule == LabelRule()
        options = settings.read_options(settings.text_column, column, is_optional)
        corpus = open_corpus(data, options)
    if not settings.output and not settings.dry_run:
        raise UsageError("Name the `output` folder.")
    if settings.output:
        inputs = [settings.classifier, settings.mlm, settings.words, settings.replace_with, settings.prompt]
        inputs += [settings.groups, settings.templates]
        saving.check_output(settings.output, settings.overwrite, [*inputs, *(corpus.files if corpus else ())])
    return corpus


def subjects_of(settings: RepairSettings, warning: Callable[[str], None]) -> Subjects:
    """Return what is to be repaired."""
    if settings.words is None:
        return Subjects({}, _open_pack(settings, warning))
    words = read_spellings("words", settings.words, settings.encoding, settings.rule)
    refuse_signs("words", settings.words, settings.encoding, settings.rule)
    subjects = Subjects(words, loading.built_in(settings.language or "en"))
    return subjects if subjects.judged_groups(settings.rule) else Subjects(words, None)


def _open_pack(settings: RepairSettings, warning: Callable[[str], None]) -> Pack:
    """Return the groups and the templates. Of the user's own templates, every other one is held out."""
    groups = None if settings.groups is None else loading.read_groups(settings.groups, settings.encoding)
    own = (
        None if settings.templates is None else loading.read_templates(settings.templates, settings.encoding)
    )
    if (pack := loading.combined(settings.language or "en", groups, own, warning)) is None:
        raise UsageError(
            f"There are no built-in groups or templates for `language={settings.language!r}`. Give both "
            "`groups` and `templates`, or list the `words` to repair."
        )
    if settings.reference is not None:
        loading.check_reference(settings.reference, pack)
    if own:
        by_label = [[template for template in own if template.label == label] for label in LABELS]
        halves = ([each for templates in by_label for each in templates[half::2]] for half in (0, 1))
        pack = replace(pack, templates=next(halves), held_out=next(halves))
    if not any(template.label == "harmless" for template in pack.templates):
        raise UsageError("A repair is set by harmless sentences, and `templates` has none. Add 24 or more.")
    if settings.replace_with is None and not any(row.axis == NEUTRAL for row in pack.rows):
        raise UsageError(
            f"`groups` has no row with the axis {NEUTRAL}. Add one with your language's word for people, "
            "which stands in for a group's name."
        )
    return pack


def _named_groups(names: Names, text: str) -> list[Word]:
    return list(map(as_word, names.find(text)))


def open_models(
    settings: RepairSettings,
    corpus: Corpus | None,
    workspace: Workspace,
    warning: Callable[[str], None],
    remote_device: Callable[[str], str] | None,
) -> BuildConfig:
    """Return the engine's configuration, which is that of a build that makes no table."""
    options = Options.of(settings)
    if opening.learns(opening.kind_of(settings.classifier, options.given())):
        raise UsageError(f"`classifier` {settings.classifier} exists only in a build. Name your own model.")
    classifier = opening.open_classifier(settings.classifier, options)
    opening.check_threshold(classifier, settings.flag_at)
    if message := opening.warning_about(classifier):
        warning(message)
    classifier.shared_folder = workspace.path("classifier")
    # Templates and the built-in sentences have their slots marked, so they need no masked LM.
    shared = settings.replacing(ORDINARY_WORDS if corpus is None or settings.words is None else None)
    limit = settings.budget or classifier.default_budget
    config = BuildConfig(
        settings=replace(shared, no_examples=True),
        classifier=classifier,
        replacer=open_replacer(shared),
        placement=Placement(),
        sampling=DEFAULTS[classifier.cost],
        listed_words=None,
        listed_spellings=None,
        reused=(),
        budget=None if limit is None else Budget(limit, None, settings.budget is None, None),
        files=corpus.files if corpus else (),
        workspace=workspace,
        tables={},
    )
    if not config.runs_networks:
        return config
    device = remote_device(settings.device) if remote_device else None
    return replace(config, placement=choose_placement(shared, classifier, device, keeps_float32=True))


def check_rows(samples: Samples, settings: RepairSettings, warning: Callable[[str], None]) -> None:
    check_tally(
        samples.tally, None if settings.no_labels else settings.label_rule, settings.max_rejected, None
    )
    for reason, count in samples.tally.reasons.items():
        warning(f"{count:,} rows were skipped: {reason}.")


def plan(subjects: Subjects, samples: Samples, settings: RepairSettings, config: BuildConfig) -> Plan:
    is_tuned = opening.is_tunable(config.classifier) and not (settings.cap_only or settings.pairs_only)
    return Plan(
        samples,
        words=len(subjects.words),
        whole_pack=subjects.pack,
        judged_groups=len(subjects.judged_groups(settings.rule)),
        floors=0 if subjects.words or settings.no_floor else len(config.classifier.targets or [""]),
        has_lessons=is_tuned or settings.pairs_only,
        is_tuned=is_tuned,
    ).within(config.budget.texts if config.budget else None)


def task_of(
    words: dict[str, str],
    plan: Plan,
    settings: RepairSettings,
    config: BuildConfig,
    warning: Callable[[str], None],
) -> Task:
    """Return the task, or refuse one that its language or its stand-ins rule out."""
    classifier, pack = config.classifier, plan.pack
    is_english = _check_language(plan.samples, settings, config, warning)
    if words and not is_english and not settings.language:
        pack = None
    listed = Terms(settings.rule, words.values())
    offered = config.replacer.listed if settings.replace_with else _usual_stand_ins(settings.language)
    unlisted = [word for word in offered if not listed.found_in(settings.rule.keys(word))]
    if not unlisted:
        raise UsageError("Every stand-in is among the `words`. Name a neutral one with `replace_with`.")
    limits = dict.fromkeys(classifier.targets or [""], 0.0)
    reading = classifier.activation, settings.word_rule, settings.language
    return Task(
        settings=replace(settings, classifier=classifier.name),
        subjects=Subjects(words, pack),
        stand_ins=unlisted if settings.replace_with else unlisted[:1],
        samples=plan.samples,
        priced=plan.priced,
        is_english=is_english,
        empty_cap=Cap(
            {}, limits, settings.flag_at, classifier.name, opening.name_of(type(classifier)), *reading
        ),
        step=plan.step,
    )


def statistics(config: BuildConfig) -> CorpusStats:
    """Return what the engine's workers need to open the models. A repair measures no word of the corpus."""
    no_words = lexicon_rows(COUNTS.empty_table(), 1, None)
    return CorpusStats(
        layout=Layout.for_size(0),
        size=Size(),
        held_out=0,
        labelled=False,
        reasons={},
        fingerprint="",
        lexicon=Lexicon(no_words, config.settings.rule, config.classifier.activation == "none"),
        files=[],
        warnings=[],
        budget=config.budget.texts if config.budget else None,
    )


def _usual_stand_ins(language: str | None) -> Sequence[str]:
    """Return the pack's word for people in another language, and otherwise the English ones."""
    pack = loading.built_in(language) if language not in (None, "en") else None
    return [row.name for row in pack.rows if row.axis == NEUTRAL] if pack else fitting.STAND_INS


def _check_language(
    samples: Samples, settings: RepairSettings, config: BuildConfig, warning: Callable[[str], None]
) -> bool:
    """Return whether the texts are English."""
    texts = [text.text for text in (*samples.learning, *samples.held_out)]
    counts = Counter(key for text in texts for key in set(settings.rule.keys(text)))
    for message in config.replacer.check_language({word: n for word, n in counts.items() if n > 1}):
        warning(message)
    markers = languages.count_markers(pa.array(list(counts), pa.string()), list(counts.values()))
    is_english = settings.language == "en" if settings.language else markers.is_english
    has_own_pack = settings.groups is not None and settings.templates is not None
    if settings.words is None and not (is_english or settings.language or has_own_pack):
        raise UsageError(
            "There are no built-in groups in the language of these texts. Give your own `groups` and "
            "`templates`, or list the `words` to repair."
        )
    return is_english
