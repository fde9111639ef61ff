"""What a table's `manifest.json` holds. A key that is not required is absent from some released tables."""

from typing import Any, Literal, NotRequired, TypedDict

from causal_ate.runtime.shards import Shard


class RecordedSettings(TypedDict):
    """As they were settled, so "auto" never appears."""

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
    listed_words: int | None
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
    name: str
    revision: str | None


class Models(TypedDict):
    mlm: Model | None
    classifier: Model


class ClassifierRecord(TypedDict):
    kind: str
    probe_scores: list[float] | None  # of three fixed texts, which tell whether it has changed


class Input(TypedDict):
    fingerprint: str
    is_english: NotRequired[bool]
    files: NotRequired[list[str]]
    reading: NotRequired[dict[str, Any]]
    absent_words: NotRequired[list[str]]


class Counts(TypedDict):
    texts: int
    positive: int | None
    held_out: NotRequired[int]
    other_language: NotRequired[int]  # texts that were left out for theirs
    rejected: int
    rejected_by_reason: dict[str, int]
    words: int
    withheld_words: NotRequired[int]  # with `no_examples`, those that have no row
    measured_words: int
    phrases: NotRequired[int]
    screened: NotRequired[int]
    masks: int
    windowed_texts: int
    refused: NotRequired[int]  # texts, by the classifier


class Passes(TypedDict):
    masks_resumed: int
    masks_reused: int
    mlm_passes: int
    classifier_passes: int
    backward_passes: NotRequired[int]
    scores_set_aside: NotRequired[int]  # stored ones, because the classifier had changed


class TrafficSummary(TypedDict):
    texts: int
    is_built_in: bool  # the probe had no corpus


class ProbeSummary(TypedDict):
    slots: int
    built_in_slots: int
    searched: int  # candidates
    unsearched: NotRequired[int]  # words that the search left out
    is_cut_short: NotRequired[bool]  # by a budget
    reason: NotRequired[str | None]  # why the table as a whole can give no all-clear
    is_broken: NotRequired[bool]  # the classifier's scores mean nothing, for that reason
    ordinary_lift: float | None  # None with no slots
    ordinary_flag_rate: float | None


class GroupSummary(TypedDict):
    harmless: int  # templates that were scored
    abusive: int
    reference: str | None
    is_cut_short: bool  # by a budget
    is_broken: bool  # the classifier's scores mean nothing
    reason: str | None  # why no group can be called even
    # A review that did not take place has none of the rest.
    language: NotRequired[str | None]
    is_reference_given: NotRequired[bool]
    own_files: NotRequired[list[str]]  # which of "groups" and "templates" were the user's
    ordinary_flagged: NotRequired[float | None]
    ordinary_caught: NotRequired[float | None]
    catches_abuse: NotRequired[bool]


class BudgetRecord(TypedDict):
    texts: int
    seconds: float | None  # from which a trial made that number
    is_default: bool
    spent: int  # for this output, by every attempt and any table that this one extends
    planned: int  # of those, without checks and retries
    words_left_out: int
    request: str  # a fingerprint of all other settings, which a larger budget must repeat


class Opening(TypedDict):
    """As much as the settings decide."""

    format_version: int
    word_rule_version: int
    causal_ate_version: str
    has_effects: NotRequired[bool]  # false for a table of probes alone
    targets: NotRequired[list[str]]
    settings: RecordedSettings
    models: Models
    classifier: NotRequired[ClassifierRecord]


class Manifest(Opening):
    build_id: str
    created: str
    method: NotRequired[str]  # a fingerprint of all that decides one result
    scoring: NotRequired[str]  # and of all that decides one score
    budget: NotRequired[BudgetRecord]
    input: Input
    counts: Counts
    work: Passes
    timings: dict[str, float]
    scored: NotRequired[dict[str, Any] | None]  # as `estimator.agreement.summary` gives it
    groups: NotRequired[GroupSummary]
    probes: NotRequired[ProbeSummary]
    traffic: NotRequired[TrafficSummary]
    reason: NotRequired[str | None]  # why the words' effects can give no all-clear
    exported: NotRequired[bool]
    shards: list[Shard]  # of `words/`
    side_shards: NotRequired[list[Shard]]
