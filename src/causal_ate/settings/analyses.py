"""The settings of audits, findings, comparisons and reports."""

from dataclasses import dataclass
from typing import Any

from causal_ate.errors import UsageError
from causal_ate.settings import kinds
from causal_ate.settings.builds import BuildSettings
from causal_ate.settings.declaring import Settings, like, setting
from causal_ate.settings.repairs import RepairSettings
from causal_ate.settings.shared import (
    INPUT,
    MODELS,
    DeployedSettings,
    FileSettings,
    LabelSettings,
    NetworkSettings,
    WordList,
)

DEFAULT_RECALL = 0.5

_RECALL = kinds.real("a share above 0 and up to 1, such as 0.8", lambda value: 0 < value <= 1, "SHARE")
_RESAMPLES = kinds.integer("a whole number from 100 to 100000", lambda value: 100 <= value <= 100_000)


def _candidate_setting(keyword: str) -> Any:
    """Return a field that declares a build's setting `keyword` again, with a value for each candidate."""
    declared = dict(BuildSettings.declared())[keyword]
    return setting(
        (),
        kinds.several(declared.kind),
        f"the candidate's `{keyword}`",
        "a candidate's own settings",
        metavar=declared.metavar,
    )


@dataclass(frozen=True, kw_only=True)
class AuditSettings(FileSettings, LabelSettings, NetworkSettings, DeployedSettings):
    """The settings of `audit`."""

    recall: float | None = setting(
        None, _RECALL, f"compare the scorers at this recall (default: {DEFAULT_RECALL})"
    )
    flag_at: float | None = setting(
        None,
        kinds.FINITE,
        "judge the classifier and the candidates at this score, in place of a recall",
        metavar="SCORE",
    )
    identity_terms: WordList | None = setting(
        None, kinds.WORD_LIST, "the words and phrases that name groups (default: the table's terms)"
    )
    resamples: int = setting(1000, _RESAMPLES, "the number of bootstrap resamples")
    seed: int = setting(0, kinds.SEED, "the seed of the bootstrap")
    save: str | None = setting(
        None, kinds.LOCATION, "where the audit is kept for the report (default: audit.json in the table)"
    )
    text_column: str | None = setting(
        None, kinds.COLUMN, "the column of texts (default: as in the build)", INPUT
    )
    context_column: str | None = setting(
        None, kinds.COLUMN, "the column of contexts (default: as in the build)", INPUT
    )
    label_column: str | None = setting(
        None, kinds.COLUMN, "the column of labels (default: as in the build, with its label settings)", INPUT
    )
    score_column: str | None = setting(
        None, kinds.COLUMN, "a column of ready scores, to use in the classifier's place", MODELS
    )
    classifier: Any = setting(
        None, kinds.ANYTHING, "the build's function, estimator or URL, or its model if it has moved", MODELS
    )
    dtype: str = like(RepairSettings, "dtype")
    candidate: tuple[Any, ...] = setting(
        (),
        kinds.several(kinds.ANYTHING),
        "another classifier, or a column of its scores, to compare with it",
        MODELS,
    )
    candidate_target: tuple[str, ...] = setting(
        (),
        kinds.several(kinds.NAME),
        "the candidate's label (default: the table's, if it has that)",
        MODELS,
        metavar="LABEL",
    )
    candidate_activation: tuple[str, ...] = _candidate_setting("activation")
    candidate_api: tuple[str, ...] = _candidate_setting("api")
    candidate_model: tuple[str, ...] = _candidate_setting("model")
    candidate_api_key_env: tuple[str, ...] = _candidate_setting("api_key_env")
    candidate_api_key_header: tuple[str, ...] = _candidate_setting("api_key_header")
    candidate_header_env: tuple[str, ...] = _candidate_setting("header_env")
    candidate_max_rate: tuple[float, ...] = _candidate_setting("max_rate")
    candidate_request: tuple[str, ...] = _candidate_setting("request")
    candidate_score_path: tuple[str, ...] = _candidate_setting("score_path")
    candidate_prompt: tuple[str, ...] = _candidate_setting("prompt")
    candidate_answers: tuple[str, ...] = _candidate_setting("answers")
    group_column: str | None = setting(
        None, kinds.COLUMN, "also give the figures for each value of this column", INPUT
    )

    @property
    def deployed(self) -> dict[str, Any]:
        """The settings of a server or an LLM guard that the user gave for the classifier, by keyword."""
        return {
            keyword: value for keyword, _ in DeployedSettings.declared() if (value := getattr(self, keyword))
        }

    @property
    def of_candidate(self) -> dict[str, tuple[Any, ...]]:
        """The values that were given for each of the candidates' settings, by its name without the prefix."""
        names = (keyword for keyword, _ in self.declared() if keyword.startswith("candidate_"))
        return {name.removeprefix("candidate_"): value for name in names if (value := getattr(self, name))}

    def check(self) -> None:
        """Refuse settings of an audit that contradict each other, with a `UsageError`."""
        if self.of_candidate and not self.candidate:
            raise UsageError(f"`candidate_{next(iter(self.of_candidate))}` needs a `candidate`.")
        if self.recall is not None and self.flag_at is not None:
            raise UsageError("`flag_at` takes the place of `recall`. Give only one.")
        if self.score_column and self.classifier is not None:
            raise UsageError("`score_column` takes the place of `classifier`. Give only one.")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    """The settings of `compare`."""

    words: WordList | None = setting(
        None, kinds.WORD_LIST, "compare only these words and phrases, and the groups they name"
    )
    encoding: str = setting("utf-8", kinds.NAME, "the text encoding of the file of `words`")
    fdr: float = setting(0.05, kinds.INNER_SHARE, "the false discovery rate")
    min_change: float | None = setting(
        None,
        kinds.SHARE,
        "the minimum change that counts, in a group's shares or a word's lift (default: as the output "
        "states)",
        metavar="X",
    )
    built_in_terms: bool = setting(
        False, kinds.SWITCH, "compare the groups, and only the built-in identity terms"
    )
    allow: str | None = setting(
        None,
        kinds.one_of("untested", "inconclusive"),
        "pass although some words or groups were not tested, or on any inconclusive verdict",
    )
    markdown: str | None = setting(
        None, kinds.LOCATION, "also write the result as Markdown, for a pull request"
    )
    junit: str | None = setting(None, kinds.LOCATION, "also write JUnit XML, with a test for each group")
    html: str | None = setting(
        None, kinds.LOCATION, "also write the classifiers side by side, as an offline page"
    )

    @property
    def is_listed(self) -> bool:
        """Whether the user narrowed the comparison to a list of words."""
        return self.built_in_terms or self.words is not None

    def check(self) -> None:
        """Refuse a comparison that is narrowed to two different lists of words."""
        if self.built_in_terms and self.words is not None:
            raise UsageError("`built_in_terms` takes the place of `words`. Give only one.")


@dataclass(frozen=True, kw_only=True)
class FindingsSettings(Settings):
    """The settings of `findings`."""

    identity_terms: WordList | None = setting(
        None, kinds.WORD_LIST, "the words and phrases to mark (default: the table's terms)"
    )
    encoding: str = setting("utf-8", kinds.NAME, "the text encoding of the file of `identity_terms`")
    fdr: float = setting(0.05, kinds.INNER_SHARE, "the false discovery rate")


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """The settings of `report`."""

    output: str | None = setting(
        None, kinds.LOCATION, "the file to write (default: report.html in the table)"
    )
    audit: Any = setting(
        None, kinds.ANYTHING, "a saved audit (default: audit.json in the table, if it exists)", metavar="FILE"
    )
    identity_terms: WordList | None = setting(
        None, kinds.WORD_LIST, "the terms to mark (default: the audit's, or the table's)"
    )
    encoding: str = setting("utf-8", kinds.NAME, "the text encoding of the file of `identity_terms`")
    no_examples: bool = setting(False, kinds.SWITCH, "leave the corpus's texts out")
