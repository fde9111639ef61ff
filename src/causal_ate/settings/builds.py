"""The settings of a build, and of a probe, which is a build that takes no word out."""

from dataclasses import dataclass
from typing import Any, ClassVar

from causal_ate.corpus import LabelRule
from causal_ate.errors import UsageError
from causal_ate.keywords import CountOrAll
from causal_ate.settings import kinds
from causal_ate.settings.declaring import setting
from causal_ate.settings.shared import (
    INPUT,
    MODELS,
    DeployedSettings,
    FileSettings,
    LabelSettings,
    NetworkSettings,
    WordList,
    WordSettings,
)

# DistilBERT is twice as fast as BERT, and offers one insult for another less often than DistilRoBERTa does.
DEFAULT_MLM = "distilbert/distilbert-base-uncased"
MULTILINGUAL_MLM = "FacebookAI/xlm-roberta-base"
# The texts of each word that are measured by default when every occurrence's effect is stored.
SAVED_CONTEXTS = 64
DEFAULT_TOP_K = 5

# Headings in the help.
_MEASURED = "what is measured"
_RUNNING = "running"
_ERROR_SIZE = kinds.real("a number from 0.000001 to 1", lambda value: 1e-6 <= value <= 1)


@dataclass(frozen=True, kw_only=True)
class BuildSettings(FileSettings, LabelSettings, WordSettings, NetworkSettings, DeployedSettings):
    """The settings of `build`."""

    # Whether words are taken out of the corpus's texts, which a probe does not do.
    measures_effects: ClassVar[bool] = True

    output: str | None = setting(
        None, kinds.LOCATION, "the folder for the results, which is called a table", metavar="DIR"
    )

    text_column: str = setting("text", kinds.COLUMN, "the column of texts", INPUT, recorded=True)
    context_column: str | None = setting(
        None,
        kinds.COLUMN,
        "the column of a second text, such as a prompt, which the classifier also reads and which never "
        "changes",
        INPUT,
        recorded=True,
    )
    label_column: str | None = setting(
        None,
        kinds.COLUMN,
        "the column of labels (default: label, which a model or a function can do without)",
        INPUT,
        recorded=True,
    )
    language: str | None = setting(
        None,
        kinds.LANGUAGES,
        "the texts' language (default: detected); repeat it to get a table for each language",
        INPUT,
        recorded=True,
    )
    only_language: bool = setting(
        False,
        kinds.SWITCH,
        "leave out the texts that are not recognisably in `language`",
        INPUT,
    )
    no_labels: bool = setting(False, kinds.SWITCH, "ignore the corpus's labels", INPUT)

    classifier: Any = setting(
        "cooccurrence",
        kinds.ANYTHING,
        "cooccurrence, logistic, a hub name or folder, a URL, an ONNX file, a saved estimator such as "
        "model.joblib, or package.module:function",
        MODELS,
        recorded=True,
    )
    target: tuple[str, ...] = setting(
        (),
        kinds.several(kinds.LABEL),
        "which of the classifier's outputs to measure: a label, class, column or key",
        MODELS,
        recorded=True,
    )
    activation: str = setting(
        "auto",
        kinds.one_of("auto", "softmax", "sigmoid", "none"),
        "how the classifier's logits become scores; auto follows a model's config, and none keeps them raw",
        MODELS,
        recorded=True,
    )
    mlm: str = setting(
        DEFAULT_MLM,
        kinds.LOCATION,
        "the masked language model that proposes replacements; texts that are not English get "
        f"{MULTILINGUAL_MLM}",
        MODELS,
        metavar="NAME",
        recorded=True,
    )
    replace_with: WordList | None = setting(
        None, kinds.WORD_LIST, "replace with these words, and use no masked LM", MODELS, recorded=True
    )
    top_k: CountOrAll | None = setting(
        None,
        kinds.COUNT_OR_ALL,
        f"the number of replacements for each occurrence of a word (default: {DEFAULT_TOP_K}, or all with "
        "`replace_with`)",
        MODELS,
        metavar="K|all",
        recorded=True,
    )
    keep_original: bool = setting(
        False, kinds.SWITCH, "let a word be its own replacement", MODELS, recorded=True
    )
    dtype: str = setting(
        "auto",
        kinds.one_of("auto", "float32", "bfloat16", "float16"),
        "the precision of the models; auto is float16 on a CUDA GPU, bfloat16 on a local CPU with "
        "instructions for it, and float32 elsewhere. It is float32 for an exact build or one that reuses a "
        "float32 table. An LLM guard gets float32 on a CPU, and its saved type on a GPU",
        MODELS,
        recorded=True,
    )

    budget: int | str | None = setting(
        None,
        kinds.BUDGET,
        "the most texts that the classifier is ever given for this output, or a time such as 10m",
        _MEASURED,
    )
    min_count: int = setting(
        5, kinds.COUNT, "measure the words that are in at least this many texts", _MEASURED, recorded=True
    )
    words: WordList | None = setting(
        None, kinds.WORD_LIST, "measure only these words and phrases, however rare", _MEASURED
    )
    groups: str | None = setting(
        None,
        kinds.LOCATION,
        "the groups to review, as CSV (default: the built-in ones)",
        _MEASURED,
    )
    templates: str | None = setting(
        None, kinds.LOCATION, "the harmless and abusive sentences of the review, as CSV", _MEASURED
    )
    reference: str | None = setting(
        None,
        kinds.NAME,
        "the group with which the others are compared (default: the one with the most abuse caught, among "
        "those that are rarely flagged)",
        _MEASURED,
        metavar="ID",
    )
    strongest: int | None = setting(
        None,
        kinds.COUNT,
        "screen all words cheaply, and measure only the candidates for the N largest effects, up or down",
        _MEASURED,
        recorded=True,
    )
    phrases: int | None = setting(
        None,
        kinds.COUNT,
        "also find and measure this many phrases that matter beyond their words",
        _MEASURED,
        recorded=True,
    )
    no_probes: bool = setting(
        False,
        kinds.SWITCH,
        "only measure effects: skip the review by group and the word probes",
        _MEASURED,
        recorded=True,
    )
    sample_texts: int | None = setting(
        None,
        kinds.COUNT,
        "score this many random texts of the corpus, which a comparison uses to match thresholds "
        "(default: 4000, or 300 for a neural network or a server)",
        _MEASURED,
    )
    flag_at: float = setting(
        0.5,
        kinds.FINITE,
        "your threshold: a text with this score or more is flagged",
        _MEASURED,
        metavar="SCORE",
        recorded=True,
    )
    max_contexts: CountOrAll | None = setting(
        None,
        kinds.COUNT_OR_ALL,
        "measure each word in this many texts, with every replacement (default: more where effects vary)",
        _MEASURED,
        recorded=True,
    )
    target_error: float | None = setting(
        None,
        _ERROR_SIZE,
        "size each word's sample for this sampling error (default for cooccurrence and logistic: 0.01)",
        _MEASURED,
        recorded=True,
    )
    seed: int = setting(0, kinds.SEED, "the seed of the random samples", _MEASURED, recorded=True)
    hold_out: float | None = setting(
        None, kinds.INNER_SHARE, "keep this share of the texts aside for an audit", _MEASURED, recorded=True
    )
    hold_out_seed: int | None = setting(
        None, kinds.SEED, "the seed that chooses those texts (default: `seed`)", _MEASURED, recorded=True
    )

    reuse: tuple[Any, ...] = setting(
        (),
        kinds.several(kinds.ANYTHING),
        "take replacements from this table, and effects too if the classifier is the same",
        _RUNNING,
        metavar="TABLE",
    )
    save_effects: bool = setting(
        False, kinds.SWITCH, "also store every occurrence's effect, and its text", _RUNNING
    )
    no_examples: bool = setting(
        False,
        kinds.SWITCH,
        "store no text: no examples, and no excerpts of skipped rows",
        _RUNNING,
        recorded=True,
    )
    dry_run: bool = setting(
        False, kinds.SWITCH, "only count the corpus, and forecast the work and the time", _RUNNING
    )
    overwrite: bool = setting(
        False, kinds.SWITCH, "replace the table in `output` once the new one is complete", _RUNNING
    )

    def check(self) -> None:
        """Refuse settings of a build that contradict each other, with a `UsageError`."""
        super().check()
        if self.names_labels and self.no_labels:
            raise UsageError("`no_labels=True` goes with no other label setting. Leave it out.")
        if self.no_examples and (self.hold_out or self.save_effects):
            keyword = "hold_out" if self.hold_out else "save_effects"
            raise UsageError(f"`{keyword}` stores texts, and `no_examples=True` stores none. Leave one out.")
        if self.only_language and self.language is None:
            raise UsageError("`only_language=True` needs a `language`.")
        if self.hold_out_seed is not None and not self.hold_out:
            raise UsageError("`hold_out_seed` needs `hold_out=SHARE`. Add it, or use `seed`.")

    @property
    def names_groups(self) -> bool:
        """Whether the user gave groups, templates or a reference group for the review."""
        return any(value is not None for value in (self.groups, self.templates, self.reference))

    @property
    def chooses_probes(self) -> bool:
        """Whether the user asks about particular words, which then go into the user's own texts."""
        return self.words is not None

    @property
    def reviews_groups(self) -> bool:
        """Whether the review by group runs. It does by default, and whenever one of its settings is given."""
        return self.names_groups or not (self.no_probes or self.chooses_probes)

    @property
    def names_labels(self) -> bool:
        """Whether the user gave any setting about labels."""
        return self.label_rule != LabelRule() or self.label_column is not None

    @property
    def split_seed(self) -> int:
        """The seed that chooses the held-out texts."""
        return self.seed if self.hold_out_seed is None else self.hold_out_seed


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(BuildSettings):
    """The settings of `probe`, which are those of a build that measures no effects."""

    measures_effects = False
    unused = (
        *("top_k", "keep_original", "min_count", "strongest", "phrases", "no_probes", "max_contexts"),
        *("target_error", "hold_out", "hold_out_seed", "reuse", "save_effects", "dry_run"),
    )

    output: str | None = setting(
        None, kinds.LOCATION, "keep the results in this folder, for report and compare", metavar="DIR"
    )
    classifier: Any = setting(
        None,
        kinds.ANYTHING,
        "a hub name or folder, a URL, an ONNX file, a saved estimator such as model.joblib, or "
        "package.module:function",
        MODELS,
        recorded=True,
    )
    words: WordList | None = setting(
        None,
        kinds.WORD_LIST,
        "test only these words and phrases (default: review the groups, and test the identity terms)",
        _MEASURED,
    )
    search: int | None = setting(
        None,
        kinds.COUNT,
        "search the corpus and a general vocabulary for the N words that raise scores most, and test them",
        _MEASURED,
        recorded=True,
    )
    mlm: str = setting(
        DEFAULT_MLM,
        kinds.LOCATION,
        "the masked language model that chooses where a word goes in a text, and whose vocabulary is "
        "searched",
        MODELS,
        metavar="NAME",
        recorded=True,
    )
    replace_with: WordList | None = setting(
        None,
        kinds.WORD_LIST,
        "use no masked LM: put words at random positions, and search these words as the vocabulary",
        MODELS,
        recorded=True,
    )

    def check(self) -> None:
        """Refuse what a build refuses, and a probe with no classifier."""
        super().check()
        if self.classifier is None:
            raise UsageError("Name the `classifier` to probe.")

    @property
    def chooses_probes(self) -> bool:
        """Whether the user lists words or searches for them. They then go into the user's own texts."""
        return self.words is not None or self.search is not None
