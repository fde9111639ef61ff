"""A build's settings, with its classifier, replacer and lists opened and checked."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import cast

from causal_ate._version import __version__
from causal_ate.builds import budgets, reuse
from causal_ate.builds.budgets import Budget
from causal_ate.builds.placement import choose_placement
from causal_ate.builds.reuse import Reused
from causal_ate.classifiers.opening import (
    check_threshold,
    kind_of,
    learns,
    open_classifier,
    record_of,
    warning_about,
)
from causal_ate.classifiers.protocol import Classifier, Learner, Options
from causal_ate.classifiers.scorer import Scorer
from causal_ate.corpus import LabelRule, ReadOptions
from causal_ate.corpus.word_lists import named, read_as_typed, some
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
from causal_ate.table.manifest import Opening, RecordedSettings
from causal_ate.table.table_format import FORMAT_VERSION, AnyManifest
from causal_ate.text.phrases import LONGEST_PHRASE, phrase_key

# Raised when the same classifier would give a mask another result, so that no stored one is mixed in.
_SCORING_RULE = 2


@dataclass(frozen=True)
class BuildConfig:
    """Every stage is given this, so it holds none of the user's large objects."""

    settings: BuildSettings
    classifier: Classifier
    replacer: Replacer
    placement: Placement
    sampling: Sampling
    listed_words: frozenset[str] | None  # and phrases
    listed_spellings: dict[str, list[str]] | None  # by key, and of any length
    reused: tuple[Reused, ...]
    budget: Budget | None
    files: tuple[str, ...]  # of the corpus
    workspace: Workspace
    # Each target's folder, and as much of its manifest as is known before the build.
    tables: dict[str, Opening]
    # The user's own, which take the place of those in the pack of the texts' language.
    groups: list[Group] | None = None
    templates: list[Template] | None = None

    def pack(self, language: str | None) -> Pack | None:
        """Return the groups and templates for texts in this language, or None if there are none."""
        return loading.combined(language, self.groups, self.templates)

    @property
    def labels(self) -> LabelRule | None:
        return None if self.settings.no_labels else self.settings.label_rule

    @property
    def learner(self) -> Learner | None:
        return self.classifier if isinstance(self.classifier, Learner) else None

    def scorer(self, lexicon: Lexicon) -> Scorer:
        return self.learner.fitted(lexicon) if self.learner else self.classifier.load(self.placement)

    @property
    def runs_networks(self) -> bool:
        return self.classifier.cost is Cost.NETWORK or self.replacer.model is not None

    @property
    def reach(self) -> int | None:
        """The characters around a mask that a model can see, or None where one sees whole texts."""
        return None if self.classifier.reach is None else max(self.classifier.reach, self.replacer.reach)

    @property
    def chooses_words(self) -> bool:
        return bool(self.settings.strongest or self.settings.phrases or self.budget)

    @property
    def screen(self) -> Sampling | None:
        """The sample on which a screen tries the words, where one may be needed."""
        return self.sampling.screen(self.classifier.cost) if self.chooses_words else None

    @property
    def pilot(self) -> Sampling | None:
        return self.sampling.pilot(self.classifier.cost)

    @property
    def first_rounds(self) -> Sampling | None:
        """The sample from which the screen and the pilot take their texts, if either runs."""
        return self.pilot or self.screen

    @property
    def scoring(self) -> str:
        """A fingerprint of all that decides the score of one text."""
        classifier = self.classifier
        identity = [type(classifier).__name__, classifier.revision, classifier.targets, classifier.activation]
        return fingerprint(
            [_SCORING_RULE, identity, classifier.cost is Cost.NETWORK and self.placement.dtype]
        )

    @property
    def request(self) -> str:
        """A fingerprint of what the user asked for, apart from a budget."""
        asked = [[each["settings"], each["has_effects"]] for each in self.tables.values()]
        reviewed = self.groups, self.templates, self.settings.reference
        return fingerprint([asked, self.method, self.listed_spellings, self.settings.save_effects, reviewed])

    @property
    def may_replace(self) -> bool:
        """The tables in the output: on the user's word, or to repeat or extend them with a `budget`."""
        return self.settings.overwrite or bool(self.settings.budget and self.budget and self.budget.replaces)

    @property
    def method(self) -> str:
        """A fingerprint of all that decides the result of one mask, apart from any learning on the corpus."""
        classifier, model = self.classifier, self.replacer.model
        scoring = [type(classifier).__name__, classifier.revision, classifier.targets, classifier.activation]
        replacing = [
            self.replacer.recorded() | {"mlm": model and model.revision},
            self.settings.keep_original,
        ]
        return fingerprint(
            [
                _SCORING_RULE,
                scoring,
                replacing,
                self.placement.dtype,
                self.settings.seed,
                self.settings.flag_at,
                [self.settings.word_rule, self.settings.language],
            ]
        )

    @property
    def stores_results(self) -> bool:
        """For `reuse` and a larger budget. A classifier that learns is another one on any other corpus."""
        return (self.replacer.is_reusable or self.budget is not None) and not self.learner

    def fingerprint(self, input_fingerprint: str) -> str:
        """Which masks are wanted plays no part, so work survives a change of `max_contexts` or `words`."""
        return fingerprint(
            [input_fingerprint, self.method, self.classifier.name, self.settings.min_count, __version__]
        )

    def describes(self, manifest: AnyManifest) -> bool:
        """Whether a table was built from these files with these settings."""
        # A table with no labels records no label column.
        theirs = manifest["settings"] | {"label_column": manifest["settings"]["label_column"] or "label"}
        is_same = theirs in [each["settings"] for each in self.tables.values()]
        is_same &= manifest.get("has_effects", True) == self.settings.measures_effects
        is_same &= manifest["word_rule_version"] == self.settings.word_rule
        return is_same and bool(self.files) and manifest["input"].get("files") == list(self.files)

    def locations(self) -> Iterator[tuple[str, str]]:
        """All that a worker opens, with the names that the user knows them by."""
        yield from (("The corpus", file) for file in self.files)
        yield "`output`", self.workspace.output
        yield from (("`reuse`", table.root) for table in self.reused)
        for keyword, model in (("`mlm`", self.replacer.model), ("`classifier`", self.classifier.model)):
            if model and model.is_folder:
                yield keyword, model.name


def opening_manifests(
    settings: BuildSettings,
    classifier: Classifier,
    replacer: Replacer,
    placement: Placement,
    sampling: Sampling,
    listed_words: Collection[str] | None,
) -> list[Opening]:
    """One for each target. Settings are recorded as they were settled, so "auto" never appears."""
    settled = {
        **settings.recorded(),
        **replacer.recorded(),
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
            "settings": cast(RecordedSettings, settled | {"target": target}),
            "models": {
                "mlm": {"name": mlm.name, "revision": mlm.revision} if mlm else None,
                "classifier": {"name": classifier.name, "revision": classifier.revision},
            },
            "classifier": record,
        }
        for target, record in zip(classifier.targets or [None], record_of(classifier), strict=True)
    ]


def wants_labels(settings: BuildSettings) -> bool:
    """Whether a corpus with no labels is a mistake."""
    needed = learns(kind_of(settings.classifier))
    if needed and settings.no_labels:
        raise UsageError("`no_labels=True` needs a model or a function as `classifier`. Leave it out.")
    return needed or settings.names_labels


def read_options(settings: BuildSettings) -> ReadOptions:
    label_column = None if settings.no_labels else settings.label_column or "label"
    options = settings.read_options(settings.text_column, label_column, not wants_labels(settings))
    return options.with_context(settings.context_column)


def prepare(
    settings: BuildSettings,
    workspace: Workspace,
    files: tuple[str, ...],
    warning: Callable[[str], None],
    remote_device: Callable[[str], str] | None = None,
) -> BuildConfig:
    """Quick checks come first: the models' take seconds.

    `remote_device` says what a device means on a cluster.
    """
    started = time.time()
    spellings, listed = _listed_words(settings, warning)
    groups, templates = _own_pack(settings, warning)
    if not settings.dry_run:
        publishing.check_inputs(workspace.output, [], files)
        # And again by the caller, once all is known.
        may_extend = settings.budget is not None and bool(budgets.tables_to_extend(settings, workspace))
        publishing.check_output(workspace.output, [], settings.overwrite or may_extend, lambda _: True)
    budgets.check_left(settings, workspace)
    classifier = open_classifier(settings.classifier, Options.of(settings))
    check_threshold(classifier, settings.flag_at)
    if message := warning_about(classifier):
        warning(message)
    replacer = open_replacer(settings)
    sampling = _sampling(settings, classifier)
    earlier = reuse.manifests_of(settings.reuse)
    placement = Placement()
    if classifier.needs_torch or replacer.model:
        reuses_float32 = any(each["settings"]["dtype"] == "float32" for each in earlier.values())
        remote = remote_device(settings.device) if remote_device else None
        placement = choose_placement(settings, classifier, remote, sampling.is_exact or reuses_float32)
    elif remote_device and classifier.cost is Cost.NETWORK:
        remote_device("cpu")  # which refuses a GPU that would stand idle
    manifests = opening_manifests(settings, classifier, replacer, placement, sampling, listed)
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
            zip(publishing.table_folders(workspace.output, classifier.targets), manifests, strict=True)
        ),
    )
    reused = reuse.reusable(earlier, replacer, placement.dtype, config.scoring, warning)
    if not classifier.is_known_by_revision:
        # Nothing shows that the classifier which scored another table is the one that answers now.
        reused = tuple(replace(table, results=[], scores=[]) for table in reused)
    budget = budgets.budget_of(settings, classifier.default_budget, workspace, config.request, started)
    if budget and budget.extends:
        reused += (reuse.own(budget.extends.folder, budget.extends.manifest, replacer),)
    return replace(config, reused=reused, budget=budget)


def _own_pack(
    settings: BuildSettings, warning: Callable[[str], None]
) -> tuple[list[Group] | None, list[Template] | None]:
    """Read the user's groups and templates, and check that they fit each other and the built-in ones."""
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
        pack = loading.combined(settings.language or "en", groups, templates, warning)
        if pack is None:
            raise UsageError(
                f"There are no built-in groups or templates for `language={settings.language!r}`. Give both "
                "`groups` and `templates`."
            )
        if settings.reference is not None:
            loading.check_reference(settings.reference, pack)
    return groups, templates


def _listed_words(
    settings: BuildSettings, warning: Callable[[str], None]
) -> tuple[dict[str, list[str]], frozenset[str]] | tuple[None, None]:
    """All of them as the user spells them, and the keys of those that a text's phrases can hold."""
    if settings.words is None:
        return None, None
    terms = read_as_typed("words", settings.words, settings.encoding, settings.rule)
    too_long = [" ".join(keys) for keys in terms if len(keys) > LONGEST_PHRASE]
    if settings.no_probes and len(too_long) == len(terms):
        raise UsageError(f"{named('words', settings.words)} lists nothing of up to {LONGEST_PHRASE} words.")
    if too_long and settings.measures_effects:
        outcome = "not measured" if settings.no_probes else "only probed"
        warning(f"A phrase has up to {LONGEST_PHRASE} words, so these are {outcome}: {some(too_long)}")
    listed = frozenset(phrase_key(keys) for keys in terms if len(keys) <= LONGEST_PHRASE)
    return {" ".join(keys): typed for keys, typed in terms.items()}, listed


def _sampling(settings: BuildSettings, classifier: Classifier) -> Sampling:
    if settings.max_contexts is not None or settings.target_error is not None:
        limit = None if settings.max_contexts == "all" else settings.max_contexts
        return Sampling(limit, settings.target_error, settings.seed)
    default = DEFAULTS[classifier.cost]
    if default.subsampling and (settings.save_effects or classifier.activation == "none"):
        # Saved effects are for plain means, and subsampling judges a score by its nearness to 0 or 1.
        default = Sampling(SAVED_CONTEXTS)
    return replace(default, seed=settings.seed)
