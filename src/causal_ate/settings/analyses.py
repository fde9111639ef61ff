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
_RESAMPLES = kinds.whole("a whole number from 100 to 100000", lambda value: 100 <= value <= 100_000)


def _of_candidate(keyword: str) -> Any:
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
        None, kinds.WORD_LIST, "the groups to look at (default: the table's terms)"
    )
    resamples: int = setting(1000, _RESAMPLES, "of the bootstrap")
    seed: int = setting(0, kinds.SEED, "of the bootstrap")
    save: str | None = setting(
        None, kinds.LOCATION, "where the audit is kept for the report (default: audit.json in the table)"
    )
    text_column: str | None = setting(None, kinds.COLUMN, "default: as in the build", INPUT)
    context_column: str | None = setting(None, kinds.COLUMN, "default: as in the build", INPUT)
    label_column: str | None = setting(
        None, kinds.COLUMN, "default: as in the build, with its label settings", INPUT
    )
    score_column: str | None = setting(
        None, kinds.COLUMN, "ready scores, to use in the classifier's place", MODELS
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
    candidate_activation: tuple[str, ...] = _of_candidate("activation")
    candidate_api: tuple[str, ...] = _of_candidate("api")
    candidate_model: tuple[str, ...] = _of_candidate("model")
    candidate_api_key_env: tuple[str, ...] = _of_candidate("api_key_env")
    candidate_api_key_header: tuple[str, ...] = _of_candidate("api_key_header")
    candidate_header_env: tuple[str, ...] = _of_candidate("header_env")
    candidate_max_rate: tuple[float, ...] = _of_candidate("max_rate")
    candidate_request: tuple[str, ...] = _of_candidate("request")
    candidate_score_path: tuple[str, ...] = _of_candidate("score_path")
    candidate_prompt: tuple[str, ...] = _of_candidate("prompt")
    candidate_answers: tuple[str, ...] = _of_candidate("answers")
    group_column: str | None = setting(
        None, kinds.COLUMN, "also give the figures for each of its values", INPUT
    )

    @property
    def deployed(self) -> dict[str, Any]:
        """Those of `DeployedSettings` that were given."""
        return {
            keyword: value for keyword, _ in DeployedSettings.declared() if (value := getattr(self, keyword))
        }

    @property
    def of_candidate(self) -> dict[str, tuple[Any, ...]]:
        """The values that were given for each of the candidates' settings, by its name without the prefix."""
        own = (keyword for keyword, _ in self.declared() if keyword.startswith("candidate_"))
        return {each.removeprefix("candidate_"): value for each in own if (value := getattr(self, each))}

    def check(self) -> None:
        if self.of_candidate and not self.candidate:
            raise UsageError(f"`candidate_{next(iter(self.of_candidate))}` needs a `candidate`.")
        if self.recall is not None and self.flag_at is not None:
            raise UsageError("`flag_at` takes the place of `recall`. Give only one.")
        if self.score_column and self.classifier is not None:
            raise UsageError("`score_column` takes the place of `classifier`. Give only one.")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    words: WordList | None = setting(
        None, kinds.WORD_LIST, "compare only these words and phrases, and the groups they name"
    )
    encoding: str = setting("utf-8", kinds.NAME, "of the file of `words`")
    fdr: float = setting(0.05, kinds.INNER_SHARE, "the share of false discoveries to allow")
    min_change: float | None = setting(
        None,
        kinds.SHARE,
        "the least change that counts, in a group's shares or a word's lift (default: as the output states)",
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
    markdown: str | None = setting(None, kinds.LOCATION, "also write the answer for a pull request")
    junit: str | None = setting(None, kinds.LOCATION, "also write JUnit XML, with a test for each group")
    html: str | None = setting(
        None, kinds.LOCATION, "also write the classifiers side by side, as an offline page"
    )

    @property
    def is_listed(self) -> bool:
        return self.built_in_terms or self.words is not None

    def check(self) -> None:
        if self.built_in_terms and self.words is not None:
            raise UsageError("`built_in_terms` takes the place of `words`. Give only one.")


@dataclass(frozen=True, kw_only=True)
class FindingsSettings(Settings):
    identity_terms: WordList | None = setting(
        None, kinds.WORD_LIST, "the words and phrases to mark (default: the table's terms)"
    )
    encoding: str = setting("utf-8", kinds.NAME, "of the file of `identity_terms`")
    fdr: float = setting(0.05, kinds.INNER_SHARE, "the share of false discoveries to allow")


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    output: str | None = setting(None, kinds.LOCATION, "the page (default: report.html in the table)")
    audit: Any = setting(
        None, kinds.ANYTHING, "a saved audit (default: audit.json in the table, if it exists)", metavar="FILE"
    )
    identity_terms: WordList | None = setting(
        None, kinds.WORD_LIST, "the terms to mark (default: the audit's, or the table's)"
    )
    encoding: str = setting("utf-8", kinds.NAME, "of the file of `identity_terms`")
    no_examples: bool = setting(False, kinds.SWITCH, "leave the corpus's texts out")
