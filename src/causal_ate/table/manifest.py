"""The types of a table's `manifest.json`. A key that is not required is absent from some released tables."""

from typing import Any, Literal, NotRequired, TypedDict

from causal_ate.runtime.shards import Shard


class RecordedSettings(TypedDict):
    """The settings of the build, as they were resolved, so that "auto" never appears."""

    text_column: str
    context_column: NotRequired[str | None]
    label_column: str | None
    positive: list[str]
    negative: list[str]
    threshold: float | None
    language: NotRequired[str | None]
    classifier: str
    target: str | None
    activation: str | None
    api: NotRequired[str | None]
    model: NotRequired[str | None]
    answers: NotRequired[list[str]]
    mlm: str | None
    replace_with: NotRequired[list[str] | None]
    top_k: int | Literal["all"]
    keep_original: bool
    dtype: str
    min_count: int
    listed_words: int | None  # how many words and phrases `words` listed
    strongest: NotRequired[int | None]
    phrases: NotRequired[int | None]
    flag_at: NotRequired[float]
    max_contexts: int | Literal["all"] | None
    target_error: float | None
    surveyed: NotRequired[bool]  # whether a proxy pass chose the texts to perturb
    seed: int
    hold_out: NotRequired[float]
    hold_out_seed: NotRequired[int | None]
    no_examples: NotRequired[bool]
    no_probes: NotRequired[bool]
    search: NotRequired[int | None]


class Model(TypedDict):
    """The name of a model, and the revision that identifies its weights."""

    name: str
    revision: str | None


class Models(TypedDict):
    """The masked LM, if the build used one, and the classifier."""

    mlm: Model | None
    classifier: Model


class ClassifierRecord(TypedDict):
    """What a later command needs to tell whether it has the same classifier."""

    kind: str
    probe_scores: list[float] | None  # its scores for three fixed texts


class Input(TypedDict):
    """The corpus that the table was built from."""

    fingerprint: str  # a hash of the texts and labels
    is_english: NotRequired[bool]
    files: NotRequired[list[str]]
    reading: NotRequired[dict[str, Any]]  # the settings with which the files were read
    absent_words: NotRequired[list[str]]  # listed words that no text holds


class Counts(TypedDict):
    """The numbers of the corpus's texts and words, and of those that were measured or left out."""

    texts: int
    positive: int | None  # texts with a positive label, or None without labels
    held_out: NotRequired[int]
    other_language: NotRequired[int]  # texts that were left out because of their language
    rejected: int  # rows that could not be used
    rejected_by_reason: dict[str, int]
    words: int
    withheld_words: NotRequired[int]  # words that have no row because of `no_examples`
    measured_words: int
    phrases: NotRequired[int]
    screened: NotRequired[int]  # words and phrases from which the measured ones were chosen
    masks: int  # occurrences of words that were replaced
    windowed_texts: int  # texts that were too long for a model to read whole
    refused: NotRequired[int]  # texts that the classifier refused to score


class Passes(TypedDict):
    """The model work of the attempt that finished the table."""

    masks_resumed: int  # masks that an earlier attempt had measured
    masks_reused: int  # masks for which a reused table saved a pass
    mlm_passes: int
    classifier_passes: int
    backward_passes: NotRequired[int]
    scores_set_aside: NotRequired[int]  # stored scores discarded because the classifier had changed


class TrafficSummary(TypedDict):
    """The random sample of the corpus that was scored, by which the gate matches two thresholds."""

    texts: int
    is_built_in: bool  # whether built-in texts were used, since `probe` had no corpus


class ProbeSummary(TypedDict):
    """The word probes as a whole. A "slot" is a harmless text with a placeholder for the probed word."""

    slots: int
    built_in_slots: int  # those that are built-in sentences, and not texts of the corpus
    searched: int  # candidate words that the search tried
    unsearched: NotRequired[int]  # words that the search left out
    is_cut_short: NotRequired[bool]  # whether the budget ran out
    reason: NotRequired[str | None]  # why the table as a whole can give no all-clear
    is_broken: NotRequired[bool]  # whether the classifier's scores mean nothing, as `reason` explains
    # How far ordinary words raise the scores, and how often they get a text flagged. None with no slots.
    ordinary_lift: float | None
    ordinary_flag_rate: float | None


class GroupSummary(TypedDict):
    """The review by group as a whole."""

    harmless: int  # harmless templates that were scored
    abusive: int  # abusive templates that were scored
    reference: str | None  # the id of the reference group
    is_cut_short: bool  # whether the budget ran out
    is_broken: bool  # whether the classifier's scores mean nothing
    reason: str | None  # why no group can be called even
    # A review that did not take place has none of the rest.
    language: NotRequired[str | None]
    is_reference_given: NotRequired[bool]  # whether the user chose the reference group
    own_files: NotRequired[list[str]]  # which of "groups" and "templates" were the user's
    # The shares of the ordinary groups' harmless and abusive sentences that were flagged.
    ordinary_flagged: NotRequired[float | None]
    ordinary_caught: NotRequired[float | None]
    catches_abuse: NotRequired[bool]  # whether enough abuse was caught to compare the groups on it


class BudgetRecord(TypedDict):
    """The build's budget, and how much of it was spent."""

    texts: int  # the most texts that the classifier may be given
    seconds: float | None  # the time that was converted into that number, if the budget was a time
    is_default: bool  # whether it is the default for this kind of classifier, and not the user's
    spent: int  # texts given by every attempt at this output, and for any table that this one extends
    planned: int  # the same, without checks and retries
    words_left_out: int  # words that a larger budget would have measured
    request: str  # a fingerprint of all other settings, which a larger budget must repeat


class ManifestHeader(TypedDict):
    """The part of a manifest that the settings decide, which is known before the build starts."""

    format_version: int
    word_rule_version: int
    causal_ate_version: str
    has_effects: NotRequired[bool]  # false for a table of probes alone
    targets: NotRequired[list[str]]
    settings: RecordedSettings
    models: Models
    classifier: NotRequired[ClassifierRecord]


class Manifest(ManifestHeader):
    """The whole manifest of a table."""

    build_id: str
    created: str
    method: NotRequired[str]  # a fingerprint of all that decides the effect of one mask
    scoring: NotRequired[str]  # a fingerprint of all that decides the score of one text
    budget: NotRequired[BudgetRecord]
    input: Input
    counts: Counts
    work: Passes
    timings: dict[str, float]
    scored: NotRequired[dict[str, Any] | None]  # how well the scores agree with the labels
    groups: NotRequired[GroupSummary]
    probes: NotRequired[ProbeSummary]
    traffic: NotRequired[TrafficSummary]
    reason: NotRequired[str | None]  # why the words' effects can give no all-clear
    exported: NotRequired[bool]
    shards: list[Shard]  # the files of `words/`
    side_shards: NotRequired[list[Shard]]  # the files of all other subfolders
