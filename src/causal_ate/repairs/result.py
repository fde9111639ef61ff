"""A finished repair. Loading one and applying its cap need only the skinny install."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from causal_ate.classifiers.cap import CAP_FILE, FAILED_FOLDER, MODEL_CONFIG_FILE, Cap, Wrapped
from causal_ate.errors import UsageError
from causal_ate.repairs import verdicts
from causal_ate.runtime import storage

if TYPE_CHECKING:
    from causal_ate.audits.audit_result import Audit

# The file that holds a repair's settings and evaluation, and the version of its format.
RECORD_FILE = "repair.json"
FORMAT_VERSION = 3


class Repair:
    """The result of `causal_ate.repair`. Print it to read its evaluation, and call `wrap` to apply it.

    With several targets, `verdict`, `threshold` and `audit` are those of the first.
    """

    def __init__(self, record: dict[str, Any], output: str) -> None:
        self._record, self._output = record, output

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open the repair that is stored in `folder`, which was the `output` of `causal_ate.repair`."""
        folder = storage.absolute(folder)
        if not storage.exists(location := storage.join(folder, RECORD_FILE)):
            raise UsageError(f"{folder} is not the output of a repair: it has no {RECORD_FILE}.")
        try:
            record = json.loads(storage.read_bytes(location))
            is_newer = record["format_version"] > FORMAT_VERSION
        except (ValueError, LookupError, TypeError) as error:
            raise UsageError(f"{location} is damaged: {error!r}.") from error
        if is_newer:
            raise UsageError(f"{location} is from a later release. Upgrade causal-ate.")
        if "targets" not in record:
            raise UsageError(f"{folder} holds pairs to train on, and no repair.")
        return cls(record, folder)

    def wrap(self, classifier: Any) -> Callable[[Sequence[str]], Any]:
        """Return `classifier` with the cap and any floor applied, as a function from texts to their scores.

        `classifier` is a function, a scikit-learn estimator or a transformers pipeline. The returned function
        gives a list of scores, or with several targets a dictionary of such lists. A repair that did not pass
        raises `UsageError`, unless it was loaded from its subfolder "failed".
        """
        if (folder := self._folder_of(CAP_FILE)) is None:
            raise UsageError(
                f"The repair in {self._output} has no cap. Make it again with `causal-ate repair`."
            )
        if folder != self._output:
            raise UsageError(
                f"This cap did not pass. If you accept its figures, load the repair from {folder}."
            )
        if not callable(classifier) and not hasattr(classifier, "predict_proba"):
            raise UsageError(
                f"{classifier!r:.80} is not a function, an estimator or a pipeline. Give what your service "
                "calls to score a list of texts."
            )
        return Wrapped(Cap.from_folder(folder), classifier)

    @property
    def passed(self) -> bool:
        """Whether the cap, and any fine-tuned model, got a passing verdict for every target.

        One that did not is saved in the subfolder "failed".
        """
        return all(target["verdict"] in verdicts.PASSING for target in self._record["targets"])

    @property
    def model(self) -> str | None:
        """The folder of the fine-tuned model, whether or not it passed, or None if no model was made."""
        return self._folder_of(MODEL_CONFIG_FILE)

    @property
    def verdict(self) -> str:
        """The verdict on the repair's first target.

        The verdicts that pass are "helped", "helped at an unknown price" and "had little to repair". The
        others are "did not help", "cost too much" and "too few to judge".
        """
        return str(self._record["targets"][0]["verdict"])

    @property
    def threshold(self) -> float:
        """The score from which to flag a text. It is `flag_at`, but format 1 may advise another."""
        return float(self._record["targets"][0]["threshold"])

    @property
    def audit(self) -> "Audit":
        """An audit of the old classifier against the repaired one, on the held-out texts. It needs labels."""
        from causal_ate.audits.audit_result import Audit

        if (figures := self._record["targets"][0]["audit"]) is None:
            raise UsageError("This repair has no audit, which needs harmless and abusive held-out texts.")
        return Audit(figures, "", self._output)

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the content of `repair.json`: the settings, the counts and the evaluation."""
        return copy.deepcopy(self._record)

    def __repr__(self) -> str:
        """Return the verdicts, the figures and how to use the repair, as text for a terminal."""
        from causal_ate.repairs import repair_summary

        return repair_summary.as_text(self._record, self._folder_of(CAP_FILE), self.model)

    def _repr_html_(self) -> str:
        """Return the same summary as printing gives, as HTML for a notebook."""
        from causal_ate.repairs import repair_summary

        return repair_summary.as_html(self._record, self._folder_of(CAP_FILE), self.model)

    def _folder_of(self, name: str) -> str | None:
        """Return the folder that holds the file `name`: the repair's, its "failed", or else None."""
        files = self._record.get("files", ())
        if f"{FAILED_FOLDER}/{name}" in files:
            return storage.join(self._output, FAILED_FOLDER)
        return self._output if name in files else None


@dataclass(frozen=True, repr=False)
class RepairForecast:
    """What a dry run of a repair found: the sizes of its samples, and what the repair would cost."""

    texts: int  # in the corpus
    learnt_from: int  # the texts that would fit the rule and train any model
    with_terms: int  # how many of those name a group or have a listed word
    held_out: int  # the texts that would judge the repair
    most_scored: int  # the most texts that the classifier would be given
    seconds: float  # the estimated time

    def __repr__(self) -> str:
        from causal_ate.text.display import format_duration

        return (
            f"Texts           {self.texts:,}\n"
            f"To learn from   {self.learnt_from:,}, "
            f"of which {self.with_terms:,} name a group or have a listed word\n"
            f"Held out        {self.held_out:,}, to judge the repair by\n"
            f"To score        up to {self.most_scored:,} texts\n"
            f"Estimated time  about {format_duration(self.seconds)} on this device, judging by a sample"
        )
