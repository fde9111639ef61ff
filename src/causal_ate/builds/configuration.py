"""The configuration of a build: its settings, with the classifier, replacer and lists opened and checked."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import cast

from causal_ate._version import __version__
from causal_ate.builds import budgets, reuse
from causal_ate.builds.budgets import Budget
from causal_ate.builds.placement import choose_placement
from causal_ate.builds.reuse import ReusedTable
from causal_ate.classifiers.opening import (
    check_threshold,
    is_fitted_on_corpus,
    kind_of,
    open_classifier,
    record_of,
    warning_about,
)
from causal_ate.classifiers.protocol import Classifier, Learner, Options
from causal_ate.classifiers.scorer import Scorer
from causal_ate.corpus import LabelRule, ReadOptions
from causal_ate.corpus.word_lists import abbreviated_list, describe_list_source, read_as_typed
from causal_ate.errors import UsageError
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import DEFAULTS, Cost, Sampling
from causal_ate.groups import loading
from causal_ate.groups.pack import Group, Pack, Template
from causal_ate.networks.references import Placement
from causal_ate.replacers.opening import open_replacer
from causal_ate.replacers.protocol import Replacer
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.builds import SAVED_CONTEXTS, BuildSettings
from causal_ate.table import publishing
from causal_ate.table.manifest import ManifestHeader, RecordedSettings
from causal_ate.table.table_format import FORMAT_VERSION, AnyManifest
from causal_ate.text.phrases import MAX_PHRASE_WORDS, phrase_key

# Increase this whenever a change to the code gives a mask another result with the same classifier. It is part
# of the fingerprints, so results that were stored before the change are then never mixed in.
_SCORING_RULE = 2


@dataclass(frozen=True)
class BuildConfig:
    """Everything that the stages of a build need to know about it.

    Every stage is given this, so it holds none of the user's large objects.

    Attributes:
        settings: The user's settings, without the objects and lists that the other fields stand for.
        classifier: The classifier whose scores are measured.
        replacer: What proposes the replacements of a word, which is a masked LM or a list.
        placement: The device and the precision in which the models run.
        sampling: How many texts of each word are measured.
        listed_words: The keys of the words and phrases in `words` that are short enough to be measured, or
            None if there is no list.
        listed_spellings: The user's spellings of every entry of `words`, however long, by its key.
        reused: The earlier tables whose work may be taken over.
        budget: The limit on the texts that the classifier is given, if there is one.
        files: The files of the corpus.
        workspace: The working files of this attempt.
        tables: For each target's folder, as much of its manifest as is known before the build.
        groups: The user's own groups, which replace those of the language pack.
        templates: The user's own templates, which replace those of the language pack.
    """

    settings: BuildSettings
    classifier: Classifier
    replacer: Replacer
    placement: Placement
    sampling: Sampling
    listed_words: frozenset[str] | None
    listed_spellings: dict[str, list[str]] | None
    reused: tuple[ReusedTable, ...]
    budget: Budget | None
    files: tuple[str, ...]
    workspace: Workspace
    tables: dict[str, ManifestHeader]
    groups: list[Group] | None = None
    templates: list[Template] | None = None

    def pack(self, language: str | None) -> Pack | None:
        """Return the groups and templates for texts in this language, or None if there are none."""
        return loading.pack_with_overrides(language, self.groups, self.templates)

    @property
    def labels(self) -> LabelRule | None:
        """The rule that tells positive labels from negative ones, or None if labels are ignored."""
        return None if self.settings.no_labels else self.settings.label_rule

    @property
    def learner(self) -> Learner | None:
        """The classifier if it is one that is trained on the corpus, such as `logistic`, or else None."""
        return self.classifier if isinstance(self.classifier, Learner) else None

    def scorer(self, lexicon: Lexicon) -> Scorer:
        """Load the classifier for scoring. A learner takes its weights from `lexicon`."""
        return self.learner.fitted(lexicon) if self.learner else self.classifier.load(self.placement)

    @property
    def runs_networks(self) -> bool:
        """Whether the classifier or the replacer is a neural network that the workers must run."""
        return self.classifier.cost is Cost.NETWORK or self.replacer.model is not None

    @property
    def reach(self) -> int | None:
        """How many characters to each side of a mask the models can see, or None if one sees whole texts."""
        return None if self.classifier.reach is None else max(self.classifier.reach, self.replacer.reach)

    @property
    def chooses_words(self) -> bool:
        """Whether the build selects what to measure, because of `strongest`, `phrases` or a budget."""
        return bool(self.settings.strongest or self.settings.phrases or self.budget)

    @property
    def screen(self) -> Sampling | None:
        """The sampling of the screen, which ranks the words on a few texts each, or None if none can run."""
        return self.sampling.screen(self.classifier.cost) if self.chooses_words else None

    @property
    def pilot(self) -> Sampling | None:
        """The sampling of the pilot, which estimates each word's variance, or None if there is no pilot."""
        return self.sampling.pilot(self.classifier.cost)

    @property
    def first_rounds_sampling(self) -> Sampling | None:
        """The sampling from which the screen and the pilot take their texts, or None if neither runs."""
        return self.pilot or self.screen

    @property
    def _classifier_identity(self) -> list[object]:
        """The classifier's kind, revision, targets and activation, as they go into fingerprints."""
        classifier = self.classifier
        return [type(classifier).__name__, classifier.revision, classifier.targets, classifier.activation]

    @property
    def scoring_fingerprint(self) -> str:
        """A fingerprint of everything that decides the score of one text."""
        # The precision matters only to a network. The fingerprint is stored, so the others keep this False.
        dtype = self.placement.dtype if self.classifier.cost is Cost.NETWORK else False
        return fingerprint([_SCORING_RULE, self._classifier_identity, dtype])

    @property
    def request_fingerprint(self) -> str:
        """A fingerprint of what the user asked for, apart from a budget."""
        by_target = [[header["settings"], header["has_effects"]] for header in self.tables.values()]
        review = self.groups, self.templates, self.settings.reference
        return fingerprint(
            [by_target, self.method_fingerprint, self.listed_spellings, self.settings.save_effects, review]
        )

    @property
    def may_replace(self) -> bool:
        """Whether the build may replace the tables that are already in the output.

        It may with `overwrite`, or if the user's `budget` repeats or extends the build that made them.
        """
        return self.settings.overwrite or bool(self.settings.budget and self.budget and self.budget.replaces)

    @property
    def method_fingerprint(self) -> str:
        """A fingerprint of all that decides one mask's effect, apart from training on the corpus."""
        mlm = self.replacer.model
        replacing = [
            self.replacer.recorded_settings() | {"mlm": mlm.revision if mlm else None},
            self.settings.keep_original,
        ]
        return fingerprint(
            [
                _SCORING_RULE,
                self._classifier_identity,
                replacing,
                self.placement.dtype,
                self.settings.seed,
                self.settings.flag_at,
                [self.settings.word_rule, self.settings.language],
            ]
        )

    @property
    def stores_results(self) -> bool:
        """Whether the table stores each mask's result, for a later `reuse` or a larger budget.

        It never does for a classifier that learns from the corpus, since any other corpus gives another one.
        """
        return (self.replacer.is_reusable or self.budget is not None) and not self.learner

    def fingerprint(self, input_fingerprint: str) -> str:
        """Return the key under which this build's measured masks are stored, given the corpus's fingerprint.

        Which masks are wanted plays no part, so the work survives a change of `max_contexts` or `words`.
        """
        return fingerprint(
            [
                input_fingerprint,
                self.method_fingerprint,
                self.classifier.name,
                self.settings.min_count,
                __version__,
            ]
        )

    def matches_manifest(self, manifest: AnyManifest) -> bool:
        """Return whether this manifest is that of a table with the same files and settings."""
        # A table with no labels records no label column.
        recorded = manifest["settings"] | {"label_column": manifest["settings"]["label_column"] or "label"}
        is_same = recorded in [header["settings"] for header in self.tables.values()]
        is_same &= manifest.get("has_effects", True) == self.settings.measures_effects
        is_same &= manifest["word_rule_version"] == self.settings.word_rule
        return is_same and bool(self.files) and manifest["input"].get("files") == list(self.files)

    def locations(self) -> Iterator[tuple[str, str]]:
        """Yield a pair for each location that a worker opens: its name in messages, and the location."""
        yield from (("The corpus", file) for file in self.files)
        yield "`output`", self.workspace.output
        yield from (("`reuse`", table.root) for table in self.reused)
        for keyword, model in (("`mlm`", self.replacer.model), ("`classifier`", self.classifier.model)):
            if model and model.is_folder:
                yield keyword, model.name


def manifest_headers(
    settings: BuildSettings,
    classifier: Classifier,
    replacer: Replacer,
    placement: Placement,
    sampling: Sampling,
    listed_words: Collection[str] | None,
) -> list[ManifestHeader]:
    """Return, for each target, the part of its manifest that is known before the build.

    The settings are recorded as they were resolved, so "auto" never appears.
    """
    resolved = {
        **settings.recorded(),
        **replacer.recorded_settings(),
        "label_column": settings.label_column or "label",
        "classifier": classifier.name,
        "activation": classifier.activation,
        "max_contexts": "all" if sampling.is_exact else sampling.max_contexts,
        "surveyed": sampling.subsampling is not None,
        "target_error": sampling.target_error,
        "listed_words": None if listed_words is None else len(listed_words),
        "hold_out": settings.hold_out or 0.0,
        "hold_out_seed": settings.split_seed if settings.hold_out else None,
        "dtype": placement.dtype,
    }
    mlm = replacer.model
    return [
        {
            "format_version": FORMAT_VERSION,
            "word_rule_version": settings.word_rule,
            "causal_ate_version": __version__,
            "has_effects": settings.measures_effects,
            "targets": list(classifier.targets),
            "settings": cast(RecordedSettings, resolved | {"target": target}),
            "models": {
                "mlm": {"name": mlm.name, "revision": mlm.revision} if mlm else None,
                "classifier": {"name": classifier.name, "revision": classifier.revision},
            },
            "classifier": record,
        }
        for target, record in zip(classifier.targets or [None], record_of(classifier), strict=True)
    ]


def requires_labels(settings: BuildSettings) -> bool:
    """Return whether the corpus must have labels.

    It must if the classifier learns from them, or if the settings name them. It raises `UsageError` if such a
    classifier is combined with `no_labels`.
    """
    needs_labels = is_fitted_on_corpus(kind_of(settings.classifier))
    if needs_labels and settings.no_labels:
        raise UsageError("`no_labels=True` needs a model or a function as `classifier`. Leave it out.")
    return needs_labels or settings.names_labels


def read_options(settings: BuildSettings) -> ReadOptions:
    """Return the options for reading the corpus: its text, label and context columns, and its file format."""
    label_column = None if settings.no_labels else settings.label_column or "label"
    options = settings.read_options(settings.text_column, label_column, not requires_labels(settings))
    return options.with_context(settings.context_column)


def prepare(
    settings: BuildSettings,
    workspace: Workspace,
    files: tuple[str, ...],
    warning: Callable[[str], None],
    remote_device: Callable[[str], str] | None = None,
) -> BuildConfig:
    """Check the settings, open the classifier, the replacer and the lists, and return the configuration.

    The quick checks come first, because opening the models takes seconds.

    Args:
        settings: What the user asked for.
        workspace: The working files of this attempt.
        files: The files of the corpus, if it has any.
        warning: Is called with each warning for the user.
        remote_device: On a cluster, resolves the `device` setting to the device of its workers. It is None if
            the build runs on this machine.
    """
    started = time.time()
    spellings, listed = _read_listed_words(settings, warning)
    groups, templates = _read_user_pack(settings, warning)
    if not settings.dry_run:
        publishing.check_inputs(workspace.output, [], files)
        # The caller checks the output again, once the targets and their folders are known.
        may_extend = settings.budget is not None and bool(budgets.tables_to_extend(settings, workspace))
        publishing.check_output(workspace.output, [], settings.overwrite or may_extend, lambda _: True)
    budgets.check_not_spent(settings, workspace)
    classifier = open_classifier(settings.classifier, Options.of(settings))
    check_threshold(classifier, settings.flag_at)
    if message := warning_about(classifier):
        warning(message)
    replacer = open_replacer(settings)
    sampling = _choose_sampling(settings, classifier)
    reuse_manifests = reuse.manifests_of(settings.reuse)
    placement = Placement()
    if classifier.needs_torch or replacer.model:
        reuses_float32 = any(
            manifest["settings"]["dtype"] == "float32" for manifest in reuse_manifests.values()
        )
        remote = remote_device(settings.device) if remote_device else None
        placement = choose_placement(settings, classifier, remote, sampling.is_exact or reuses_float32)
    elif remote_device and classifier.cost is Cost.NETWORK:
        remote_device("cpu")  # This refuses a GPU that would stand idle.
    headers = manifest_headers(settings, classifier, replacer, placement, sampling, listed)
    classifier.shared_folder = workspace.path("classifier")
    config = BuildConfig(
        settings=replace(
            settings,
            classifier=classifier.name,
            words=None if spellings is None else (),
            replace_with=None,
            reuse=(),
        ),
        groups=groups,
        templates=templates,
        classifier=classifier,
        replacer=replacer,
        placement=placement,
        sampling=sampling,
        listed_words=listed,
        listed_spellings=spellings,
        reused=(),
        budget=None,
        files=files,
        workspace=workspace,
        tables=dict(
            zip(publishing.table_folders(workspace.output, classifier.targets), headers, strict=True)
        ),
    )
    reused = reuse.reusable(reuse_manifests, replacer, placement.dtype, config.scoring_fingerprint, warning)
    if not classifier.is_known_by_revision:
        # Nothing shows that the classifier which scored another table is the one that answers now.
        reused = tuple(replace(table, results=[], scores=[]) for table in reused)
    budget = budgets.resolve_budget(
        settings, classifier.default_budget, workspace, config.request_fingerprint, started
    )
    if budget and budget.extends:
        reused += (reuse.take_all(budget.extends.folder, budget.extends.manifest, replacer),)
    return replace(config, reused=reused, budget=budget)


def _read_user_pack(
    settings: BuildSettings, warning: Callable[[str], None]
) -> tuple[list[Group] | None, list[Template] | None]:
    """Read the user's groups and templates, and check that they fit each other and the built-in ones.

    It returns the groups and the templates, with None for whichever the user did not give.
    """
    groups = None if settings.groups is None else loading.read_groups(settings.groups, settings.encoding)
    templates = (
        None if settings.templates is None else loading.read_templates(settings.templates, settings.encoding)
    )
    if settings.only_language and settings.language not in loading.languages():
        raise UsageError(
            f"Texts are told apart only in {', '.join(loading.languages())}. For "
            f"`language={settings.language!r}`, give a corpus of that language alone."
        )
    if settings.names_groups:
        pack = loading.pack_with_overrides(settings.language or "en", groups, templates, warning)
        if pack is None:
            raise UsageError(
                f"There are no built-in groups or templates for `language={settings.language!r}`. Give both "
                "`groups` and `templates`."
            )
        if settings.reference is not None:
            loading.check_reference(settings.reference, pack)
    return groups, templates


def _read_listed_words(
    settings: BuildSettings, warning: Callable[[str], None]
) -> tuple[dict[str, list[str]], frozenset[str]] | tuple[None, None]:
    """Read the `words` setting, and warn of any phrase that is too long to be measured.

    Returns:
        The user's spellings of every entry by its key, and the keys of the entries that are short enough to
        be measured. Both are None if there is no list.
    """
    if settings.words is None:
        return None, None
    terms = read_as_typed("words", settings.words, settings.encoding, settings.rule)
    too_long = [" ".join(keys) for keys in terms if len(keys) > MAX_PHRASE_WORDS]
    if settings.no_probes and len(too_long) == len(terms):
        raise UsageError(
            f"{describe_list_source('words', settings.words)} lists nothing of up to {MAX_PHRASE_WORDS} "
            "words."
        )
    if too_long and settings.measures_effects:
        outcome = "not measured" if settings.no_probes else "only probed"
        warning(
            f"Only a phrase of up to {MAX_PHRASE_WORDS} words can be measured, so these are {outcome}: "
            f"{abbreviated_list(too_long)}"
        )
    listed = frozenset(phrase_key(keys) for keys in terms if len(keys) <= MAX_PHRASE_WORDS)
    return {" ".join(keys): typed for keys, typed in terms.items()}, listed


def _choose_sampling(settings: BuildSettings, classifier: Classifier) -> Sampling:
    """Return how many texts of each word to measure: as the user set it, or the classifier's default."""
    if settings.max_contexts is not None or settings.target_error is not None:
        limit = None if settings.max_contexts == "all" else settings.max_contexts
        return Sampling(limit, settings.target_error, settings.seed)
    default = DEFAULTS[classifier.cost]
    if default.subsampling and (settings.save_effects or classifier.activation == "none"):
        # Subsampling suits neither case. Users take plain means of saved effects, which it would bias, and it
        # judges a score by its nearness to 0 or 1, which means nothing for raw scores.
        default = Sampling(SAVED_CONTEXTS)
    return replace(default, seed=settings.seed)
