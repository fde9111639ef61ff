"""The settings that several commands share: how to read a corpus, and where models run."""

import math
from dataclasses import dataclass
from typing import Any

from causal_ate.corpus import FORMATS, QUOTINGS, LabelRule, ReadOptions
from causal_ate.corpus.options import FILE_KEYWORDS
from causal_ate.errors import UsageError
from causal_ate.settings import kinds
from causal_ate.settings.declaring import Settings, setting
from causal_ate.text.words import NEWEST_RULE, RULES, TURKIC, WordRule

# Headings in the help.
INPUT = "input"
MODELS = "models"
DEPLOYED = "servers and LLM guards"

WordList = str | tuple[str, ...]  # a file, or its lines

_RULE = kinds.integer(" or ".join(map(str, RULES)), RULES.__contains__)
_RATE = kinds.real("a number above 0", lambda value: 0 < value < math.inf, "N")


@dataclass(frozen=True, kw_only=True)
class FileSettings(Settings):
    """The settings that say how to read the files of a corpus."""

    columns: tuple[str, ...] | None = setting(
        None, kinds.NAMES, "column names, for a file with no header", INPUT
    )
    encoding: str = setting("utf-8", kinds.NAME, "the text encoding of the files", INPUT)
    format: str | None = setting(
        None,
        kinds.one_of(*FORMATS),
        "the files' format; with texts, each file is one text (default: from each file's name)",
        INPUT,
    )
    delimiter: str | None = setting(
        None,
        kinds.NAME,
        'the character between fields, or "tab" (default: from the header)',
        INPUT,
        metavar="CHAR",
    )
    quoting: str | None = setting(
        None,
        kinds.one_of(*QUOTINGS),
        "whether quotes enclose fields and how they are escaped, where a file leaves it open",
        INPUT,
    )
    sheet: str | None = setting(
        None, kinds.COLUMN, "the sheet to read, if several of a workbook have texts", INPUT
    )
    max_rejected: float | None = setting(
        None, kinds.SHARE, "stop if more than this share of the rows is unusable (default: 0.1)", INPUT
    )

    @property
    def file_options(self) -> dict[str, Any]:
        """The settings about files that differ from their defaults, as keywords of `ReadOptions`."""
        values = {keyword: getattr(self, keyword) for keyword in FILE_KEYWORDS}
        return {keyword: value for keyword, value in values.items() if value != getattr(ReadOptions, keyword)}

    def read_options(
        self, text_column: str, label_column: str | None, label_optional: bool = False
    ) -> ReadOptions:
        """Return the options that read these two columns from the files.

        With `label_optional`, a file may lack the column of labels.
        """
        return ReadOptions(
            text_column=text_column,
            label_column=label_column,
            label_optional=label_optional,
            **self.file_options,
        )


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """The settings that say which labels are positive and which are negative."""

    positive: tuple[str, ...] = setting(
        (),
        kinds.several(kinds.LABEL),
        "a label that marks a text as abusive, or positive",
        INPUT,
        recorded=True,
    )
    negative: tuple[str, ...] = setting(
        (),
        kinds.several(kinds.LABEL),
        "a label that marks a text as harmless, or negative; rows with other labels are then skipped",
        INPUT,
        recorded=True,
    )
    threshold: float | None = setting(
        None, kinds.FINITE, "numeric labels from this up are positive (default: 0.5)", INPUT, recorded=True
    )

    @property
    def label_rule(self) -> LabelRule:
        """The rule that decides from a row's label whether its text is positive."""
        return LabelRule(self.positive, self.negative, self.threshold)


@dataclass(frozen=True, kw_only=True)
class WordSettings(Settings):
    """The settings that say how texts are split into words."""

    word_rule: int = setting(
        NEWEST_RULE.version,
        _RULE,
        "the version of the rule that splits texts into words; give an older table's to compare with it",
        INPUT,
    )
    language: str | None = setting(
        None,
        kinds.LANGUAGE,
        "the texts' language (default: detected); tr and az have their own casing",
        INPUT,
        recorded=True,
    )

    @property
    def rule(self) -> WordRule:
        """The word rule of the chosen version, for the chosen language."""
        return RULES[self.word_rule](self.language)

    def check(self) -> None:
        """Refuse Turkish or Azerbaijani under word rule 1, which lacks their casing."""
        if self.language in TURKIC and self.word_rule == 1:
            raise UsageError(
                f"`word_rule=1` lacks the casing of {self.language}. Leave out it or `language`."
            )


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """The settings that say how neural networks are loaded and where they run."""

    trust_remote_code: bool = setting(False, kinds.SWITCH, "run code that ships with a model", MODELS)
    device: str = setting("auto", kinds.DEVICE, "where models run: auto, cpu, cuda, cuda:N or mps", MODELS)


@dataclass(frozen=True, kw_only=True)
class DeployedSettings(Settings):
    """The settings of a classifier behind a URL, and of an LLM guard."""

    api: str | None = setting(
        None,
        kinds.one_of("moderations", "chat", "predict", "classify", "json"),
        "the format of the service's requests and answers",
        DEPLOYED,
        recorded=True,
    )
    model: str | None = setting(None, kinds.NAME, "the server's name for the model", DEPLOYED, recorded=True)
    api_key_env: str | None = setting(
        None, kinds.NAME, "the environment variable that holds the key", DEPLOYED, metavar="VARIABLE"
    )
    api_key_header: str | None = setting(
        None,
        kinds.NAME,
        "the header that takes the key (default: Authorization, as a bearer token)",
        DEPLOYED,
    )
    header_env: tuple[str, ...] = setting(
        (),
        kinds.several(kinds.NAME),
        "another header, and the environment variable that holds its value",
        DEPLOYED,
        metavar="NAME=VARIABLE",
    )
    max_rate: float | None = setting(
        None, _RATE, "the most requests a second, over all workers (default: no limit)", DEPLOYED
    )
    request: str | None = setting(
        None,
        kinds.LOCATION,
        "a JSON file: the body of a request for `api=json`, or fields to merge into a guard's chat body",
        DEPLOYED,
    )
    score_path: str | None = setting(
        None,
        kinds.NAME,
        "where the answer has the scores, in JMESPath, for `api=json`",
        DEPLOYED,
        metavar="PATH",
    )
    prompt: str | None = setting(
        None,
        kinds.LOCATION,
        "a file with an LLM guard's prompt, in which {text} stands for the text",
        DEPLOYED,
    )
    answers: tuple[str, ...] = setting(
        (), kinds.ANSWERS, "the guard's answers, such as Yes No", DEPLOYED, recorded=True
    )
