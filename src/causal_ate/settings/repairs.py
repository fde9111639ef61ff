"""The settings of a repair."""

from dataclasses import dataclass
from typing import Any

from causal_ate.errors import UsageError
from causal_ate.settings import kinds
from causal_ate.settings.builds import DEFAULT_MLM, BuildSettings, ProbeSettings
from causal_ate.settings.declaring import like, setting
from causal_ate.settings.shared import (
    MODELS,
    DeployedSettings,
    FileSettings,
    LabelSettings,
    NetworkSettings,
    WordList,
    WordSettings,
)

_RUNNING = "running"
_STRENGTH = kinds.real("a number above 0 and up to 2", lambda value: 0 < value <= 2)
_TEXTS = kinds.integer("a whole number from 100 to 100000", lambda value: 100 <= value <= 100_000)


@dataclass(frozen=True, kw_only=True)
class RepairSettings(FileSettings, LabelSettings, WordSettings, NetworkSettings, DeployedSettings):
    """The settings of `repair`."""

    output: str | None = setting(None, kinds.LOCATION, "the repair's folder", metavar="DIR")
    words: WordList | None = setting(
        None,
        kinds.WORD_LIST,
        "cap these words and phrases (default: repair the groups that a review finds treated unfairly)",
    )
    no_floor: bool = setting(False, kinds.SWITCH, "only cap the over-flagged groups, so that no score rises")
    reference: str | None = setting(
        None,
        kinds.NAME,
        "the group whose scores are the others' floor (default: a well-protected one that costs least)",
        metavar="ID",
    )
    groups: str | None = setting(
        None, kinds.LOCATION, "the groups to repair, as CSV (default: the built-in ones)"
    )
    templates: str | None = setting(
        None, kinds.LOCATION, "harmless and abusive sentences, as CSV: half set the repair, and half judge it"
    )
    strength: float = setting(
        1.0,
        _STRENGTH,
        "a higher strength removes more false alarms and costs more recall; at 2, a capped word adds nothing",
    )
    flag_at: float = setting(
        0.5, kinds.FINITE, "your threshold: a text with this score or more is flagged", metavar="SCORE"
    )
    hold_out: float = setting(
        0.5, kinds.INNER_SHARE, "draw the evaluation's texts from this share of the corpus"
    )
    max_texts: int = setting(3000, _TEXTS, "learn from this many texts at most")
    budget: int | None = setting(None, kinds.COUNT, "the most texts that the classifier is given")
    seed: int = setting(0, kinds.SEED, "the seed that chooses the texts and their order")
    hold_out_seed: int | None = setting(
        None, kinds.SEED, "the seed that chooses the held-out texts (default: `seed`)"
    )

    text_column: str = like(BuildSettings, "text_column")
    label_column: str | None = like(BuildSettings, "label_column")
    no_labels: bool = like(BuildSettings, "no_labels")

    classifier: Any = like(ProbeSettings, "classifier")
    target: tuple[str, ...] | None = setting(None, kinds.several(kinds.LABEL), "the label to repair", MODELS)
    activation: str = like(BuildSettings, "activation")
    mlm: str = setting(
        DEFAULT_MLM,
        kinds.LOCATION,
        "the masked language model that chooses where `words` go in a text",
        MODELS,
        metavar="NAME",
    )
    dtype: str = setting(
        "auto",
        kinds.one_of("auto", "float32", "bfloat16", "float16"),
        "the precision of the models; auto is float32, except that a guard on a GPU keeps the type in "
        "which it was saved",
        MODELS,
    )
    replace_with: WordList | None = setting(
        None,
        kinds.WORD_LIST,
        "neutral words, of which one stands in for the others (default: people)",
        MODELS,
    )

    cap_only: bool = setting(
        False, kinds.SWITCH, "do not also make a fine-tuned copy of a transformers model", _RUNNING
    )
    pairs_only: bool = setting(
        False, kinds.SWITCH, "write only pairs.parquet, for a trainer of your own", _RUNNING
    )
    dry_run: bool = setting(False, kinds.SWITCH, "only count the corpus, and forecast the time", _RUNNING)
    overwrite: bool = setting(False, kinds.SWITCH, "replace an earlier repair in `output`", _RUNNING)

    def check(self) -> None:
        """Refuse settings of a repair that are missing or contradict each other, with a `UsageError`."""
        super().check()
        if self.classifier is None:
            raise UsageError("Name the `classifier` to repair.")
        if self.target == ():
            raise UsageError("`target` lists no label. Name one, or leave `target` out.")
        if self.cap_only and self.pairs_only:
            raise UsageError("`cap_only=True` and `pairs_only=True` ask for different things. Leave one out.")
        for keyword in ("reference", "groups", "templates"):
            if self.words is not None and getattr(self, keyword) is not None:
                raise UsageError(f"`words` gives a plain cap, which has no `{keyword}`. Leave one out.")
        self.replacing()  # Making these checks the settings of labels.

    @property
    def split_seed(self) -> int:
        """The seed that chooses the held-out texts."""
        return self.seed if self.hold_out_seed is None else self.hold_out_seed

    def replacing(self, otherwise: WordList | None = None) -> BuildSettings:
        """Return `BuildSettings` with what a repair shares with a build, such as its masked LM and labels.

        If the user gave no `replace_with`, the list `otherwise` takes its place.
        """
        shared: tuple[str, ...] = ("mlm", "encoding", "seed", "trust_remote_code", "word_rule", "language")
        shared += ("label_column", "no_labels", "positive", "negative", "threshold", "device", "dtype")
        settings = {keyword: getattr(self, keyword) for keyword in shared}
        if self.replace_with is None and otherwise:
            settings["mlm"] = DEFAULT_MLM
        return BuildSettings(
            **settings, replace_with=otherwise if self.replace_with is None else self.replace_with
        )
