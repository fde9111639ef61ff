"""Preparing a repair before anything is scored: checking its inputs, opening its models and planning it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from causal_ate.builds.budgets import Budget
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusCounts, CorpusStats, Layout
from causal_ate.builds.placement import choose_placement
from causal_ate.classifiers import opening
from causal_ate.classifiers.cap import Cap, find_occurrences, mention_as_word, parse_repair_name
from causal_ate.classifiers.protocol import Options
from causal_ate.corpus import Corpus, LabelRule, check_tally, open_corpus
from causal_ate.corpus.word_lists import read_spellings, refuse_signs
from causal_ate.errors import UsageError
from causal_ate.estimator.counting import COUNTS
from causal_ate.estimator.lexicon import Lexicon, lexicon_rows
from causal_ate.estimator.sampling import DEFAULTS
from causal_ate.groups import loading
from causal_ate.groups.names import NameFinder, first_name
from causal_ate.groups.pack import LABELS, NEUTRAL, Group, Pack
from causal_ate.interventions.fallback_texts import ORDINARY_WORDS
from causal_ate.networks.references import Placement
from causal_ate.repairs import fitting, saving
from causal_ate.repairs.costs import Plan
from causal_ate.repairs.samples import SampledText, Samples, TermFinder
from causal_ate.replacers.opening import open_replacer
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.repairs import RepairSettings
from causal_ate.text import languages
from causal_ate.text.terms import Terms
from causal_ate.text.words import Word, WordRule


class Subjects(NamedTuple):
    """What is to be repaired: the listed words, or else the groups of the pack."""

    words: dict[str, str]  # each listed word's spelling, by its normalised key
    pack: Pack | None  # with listed words it only judges the repair, and is None if it cannot

    def term_finder(self, rule: WordRule) -> TermFinder:
        """Return a function that finds the listed words in a text, or else the names of the pack's groups."""
        if self.words:
            return partial(find_occurrences, keys=self.words, rule=rule)
        assert self.pack
        return partial(_find_groups, self.pack.name_finder(rule))

    def judged_groups(self, rule: WordRule) -> list[Group]:
        """Return the groups whose protection the repair may change, and which it is therefore judged on.

        Those are all the pack's groups, or with listed words the groups whose main name in some grammatical
        form has one of them.
        """
        if self.pack is None:
            return []
        if not self.words:
            return self.pack.groups
        return [
            group
            for group in self.pack.groups
            if any(find_occurrences(first_name(group.forms, form), self.words, rule) for form in group.forms)
        ]


@dataclass(frozen=True)
class Task:
    """All that the steps of one repair need. It goes to the workers, so it holds no model."""

    settings: RepairSettings
    subjects: Subjects  # whose pack has only the templates that the budget allows
    stand_ins: list[str]  # the neutral words to choose from
    samples: Samples
    floor_texts: list[SampledText]  # the real texts on which a floor is chosen and priced
    is_english: bool
    empty_cap: Cap  # a rule with the classifier's targets and threshold, which covers nothing yet
    checkpoint_interval: int  # scores are stored after this many texts, so a kill loses no more


def open_inputs(data: Any, settings: RepairSettings) -> Corpus | None:
    """Open `data` as the corpus, or return None if there is none, after the checks that need no model.

    Raise `UsageError` if the classifier is already a repaired one, or if the output folder cannot be used.
    """
    corpus = None
    if parse_repair_name(settings.classifier):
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


def read_subjects(settings: RepairSettings, warning: Callable[[str], None]) -> Subjects:
    """Read what is to be repaired: the listed words if there are any, and otherwise the groups of a pack.

    Listed words that name groups come with the built-in pack too, which then judges the repair.
    """
    if settings.words is None:
        return Subjects({}, _open_pack(settings, warning))
    words = read_spellings("words", settings.words, settings.encoding, settings.rule)
    refuse_signs("words", settings.words, settings.encoding, settings.rule)
    subjects = Subjects(words, loading.built_in_pack(settings.language or "en"))
    return subjects if subjects.judged_groups(settings.rule) else Subjects(words, None)


def _open_pack(settings: RepairSettings, warning: Callable[[str], None]) -> Pack:
    """Return the language's pack with any groups or templates of the user's, checked for use in a repair.

    Every other one of the user's own templates of each label is held out, to judge the repair.
    """
    groups = None if settings.groups is None else loading.read_groups(settings.groups, settings.encoding)
    user_templates = None
    if settings.templates is not None:
        user_templates = loading.read_templates(settings.templates, settings.encoding)
    if (
        pack := loading.pack_with_overrides(settings.language or "en", groups, user_templates, warning)
    ) is None:
        raise UsageError(
            f"There are no built-in groups or templates for `language={settings.language!r}`. Give both "
            "`groups` and `templates`, or list the `words` to repair."
        )
    if settings.reference is not None:
        loading.check_reference(settings.reference, pack)
    if user_templates:
        for_fitting, held_out = [], []
        for label in LABELS:
            with_label = [template for template in user_templates if template.label == label]
            for_fitting += with_label[::2]
            held_out += with_label[1::2]
        pack = replace(pack, templates=for_fitting, held_out=held_out)
    if not any(template.label == "harmless" for template in pack.templates):
        raise UsageError(
            "A repair is fitted to harmless sentences, and `templates` has none. Add 24 or more."
        )
    if settings.replace_with is None and not any(row.axis == NEUTRAL for row in pack.all_groups):
        raise UsageError(
            f"`groups` has no row with the axis {NEUTRAL}. Add one with your language's word for people, "
            "which stands in for a group's name."
        )
    return pack


def _find_groups(names: NameFinder, text: str) -> list[Word]:
    """Return the mentions of groups in `text`, each as a word whose key is the group's id."""
    return list(map(mention_as_word, names.find(text)))


def open_models(
    settings: RepairSettings,
    corpus: Corpus | None,
    workspace: Workspace,
    warning: Callable[[str], None],
    remote_device: Callable[[str], str] | None,
) -> BuildConfig:
    """Open the classifier and the replacer, and return them in the configuration that the engine runs on.

    That configuration is a build's, with no table to make. If the workers are on other machines,
    `remote_device` turns the `device` setting into their device, and otherwise it is None.
    """
    options = Options.of(settings)
    if opening.is_fitted_on_corpus(opening.kind_of(settings.classifier, options.changed_keywords())):
        raise UsageError(f"`classifier` {settings.classifier} exists only in a build. Name your own model.")
    classifier = opening.open_classifier(settings.classifier, options)
    opening.check_threshold(classifier, settings.flag_at)
    if message := opening.warning_about(classifier):
        warning(message)
    classifier.shared_folder = workspace.path("classifier")
    # Only putting listed words into a corpus's texts needs a masked LM, since built-in templates have their
    # placeholders marked. Otherwise a plain list of words takes its place, so that none is loaded.
    needs_mlm = corpus is not None and settings.words is not None
    build_settings = settings.replacing(None if needs_mlm else ORDINARY_WORDS)
    limit = settings.budget or classifier.default_budget
    config = BuildConfig(
        settings=replace(build_settings, no_examples=True),
        classifier=classifier,
        replacer=open_replacer(build_settings),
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
    placement = choose_placement(build_settings, classifier, device, keeps_float32=True)
    return replace(config, placement=placement)


def check_rows(samples: Samples, settings: RepairSettings, warning: Callable[[str], None]) -> None:
    """Raise `UsageError` if the corpus's rows or labels are unusable, and warn about skipped rows."""
    label_rule = None if settings.no_labels else settings.label_rule
    check_tally(samples.tally, label_rule, settings.max_rejected, None)
    for reason, count in samples.tally.reasons.items():
        warning(f"{count:,} rows were skipped: {reason}.")


def make_plan(subjects: Subjects, samples: Samples, settings: RepairSettings, config: BuildConfig) -> Plan:
    """Return the plan of what the repair will score, cut down to fit any budget."""
    is_fine_tuned = opening.is_tunable(config.classifier) and not (settings.cap_only or settings.pairs_only)
    n_targets = max(len(config.classifier.targets), 1)
    return Plan(
        samples,
        n_words=len(subjects.words),
        whole_pack=subjects.pack,
        n_judged_groups=len(subjects.judged_groups(settings.rule)),
        n_floors=0 if subjects.words or settings.no_floor else n_targets,
        has_training_examples=is_fine_tuned or settings.pairs_only,
        is_fine_tuned=is_fine_tuned,
    ).within(config.budget.texts if config.budget else None)


def make_task(
    words: dict[str, str],
    plan: Plan,
    settings: RepairSettings,
    config: BuildConfig,
    warning: Callable[[str], None],
) -> Task:
    """Gather all that the workers need to repair the listed `words`, or else the groups of the plan.

    Raise `UsageError` if there are no groups in the texts' language, or if every stand-in is a listed word.
    """
    classifier, pack = config.classifier, plan.pack
    is_english = _check_language(plan.samples, settings, config, warning)
    if words and not is_english and not settings.language:
        pack = None  # it is the English one, which cannot judge a classifier of another language
    listed = Terms(settings.rule, words.values())
    candidates = config.replacer.listed if settings.replace_with else _default_stand_ins(settings.language)
    stand_ins = [word for word in candidates if not listed.indices_in(settings.rule.keys(word))]
    if not stand_ins:
        raise UsageError("Every stand-in is among the `words`. Name a neutral one with `replace_with`.")
    empty_cap = Cap(
        words={},
        limits=dict.fromkeys(classifier.targets or [""], 0.0),
        flag_at=settings.flag_at,
        classifier=classifier.name,
        kind=opening.kind_name(type(classifier)),
        activation=classifier.activation,
        word_rule=settings.word_rule,
        language=settings.language,
    )
    return Task(
        settings=replace(settings, classifier=classifier.name),
        subjects=Subjects(words, pack),
        stand_ins=stand_ins if settings.replace_with else stand_ins[:1],
        samples=plan.samples,
        floor_texts=plan.floor_texts,
        is_english=is_english,
        empty_cap=empty_cap,
        checkpoint_interval=plan.checkpoint_interval,
    )


def empty_corpus_stats(config: BuildConfig) -> CorpusStats:
    """Return the statistics of an empty corpus, with the repair's budget.

    The engine's workers need such statistics to open the models, though a repair measures no word's effect.
    """
    no_words = lexicon_rows(COUNTS.empty_table(), 1, None)
    return CorpusStats(
        layout=Layout.for_size(0),
        size=CorpusCounts(),
        held_out=0,
        labelled=False,
        reasons={},
        fingerprint="",
        lexicon=Lexicon(no_words, config.settings.rule, config.classifier.activation == "none"),
        files=[],
        warnings=[],
        budget=config.budget.texts if config.budget else None,
    )


def _default_stand_ins(language: str | None) -> Sequence[str]:
    """Return the neutral words of the language's pack, or the English ones for English or no pack."""
    pack = loading.built_in_pack(language) if language not in (None, "en") else None
    return [row.name for row in pack.all_groups if row.axis == NEUTRAL] if pack else fitting.ENGLISH_STAND_INS


def _check_language(
    samples: Samples, settings: RepairSettings, config: BuildConfig, warning: Callable[[str], None]
) -> bool:
    """Return whether the sampled texts are English, and warn if the masked LM does not suit their language.

    Raise `UsageError` for a repair by group of texts in a language that is neither English nor named, unless
    the user gave both groups and templates.
    """
    texts = [text.text for text in (*samples.training, *samples.held_out)]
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
