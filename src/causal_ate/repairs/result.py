"""A finished repair. Loading one and applying its cap need only the skinny install."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from causal_ate.classifiers.cap import CAP, FAILED, Cap, Wrapped
from causal_ate.errors import UsageError
from causal_ate.repairs import verdicts
from causal_ate.runtime import storage

if TYPE_CHECKING:
    from causal_ate.audits.audit_result import Audit

FORMAT_VERSION = 3
RECORD = "repair.json"


class Repair:
    """What `causal_ate.repair` did. Print it to read it. `verdict`, `threshold` and `audit` are those of the
    first target."""

    def __init__(self, record: dict[str, Any], output: str) -> None:
        self._record, self._output = record, output

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """From the `output` of a repair."""
        folder = storage.absolute(folder)
        if not storage.exists(location := storage.join(folder, RECORD)):
            raise UsageError(f"{folder} is not the output of a repair: it has no {RECORD}.")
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
        """Return the classifier under the cap and any floor, as a function from texts to a list of scores.

        It is a function, an estimator or a transformers pipeline. With several targets, the result is a
        dictionary of such lists.
        """
        if (folder := self._folder_of(CAP)) is None:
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
        return Wrapped(Cap.load(storage.join(folder, CAP)), classifier)

    @property
    def passed(self) -> bool:
        """Whether all that it made helped each target that needed it. The rest is set aside in `failed`."""
        return all(each["verdict"] in verdicts.PASSING for each in self._record["targets"])

    @property
    def model(self) -> str | None:
        """The tuned model's folder, if there is one."""
        return self._folder_of("config.json")

    @property
    def verdict(self) -> str:
        """Whether it "helped", "helped at an unknown price", "had little to repair", "did not help" or "cost
        too much", or the probes are "too few to judge"."""
        return str(self._record["targets"][0]["verdict"])

    @property
    def threshold(self) -> float:
        """The score from which to flag, which is `flag_at`. A record of format 1 may advise another."""
        return float(self._record["targets"][0]["threshold"])

    @property
    def audit(self) -> "Audit":
        """Of the old classifier against the repaired one, on the held-out sample. It needs labels."""
        from causal_ate.audits.audit_result import Audit

        if (found := self._record["targets"][0]["audit"]) is None:
            raise UsageError("This repair has no audit, which needs harmless and harmful held-out texts.")
        return Audit(found, "", self._output)

    def to_dict(self) -> dict[str, Any]:
        """What `repair.json` holds."""
        return copy.deepcopy(self._record)

    def __repr__(self) -> str:
        from causal_ate.repairs import repair_summary

        return repair_summary.as_text(self._record, self._folder_of(CAP), self.model)

    def _repr_html_(self) -> str:
        from causal_ate.repairs import repair_summary

        return repair_summary.as_html(self._record, self._folder_of(CAP), self.model)

    def _folder_of(self, name: str) -> str | None:
        files = self._record.get("files", ())
        if f"{FAILED}/{name}" in files:
            return storage.join(self._output, FAILED)
        return self._output if name in files else None


@dataclass(frozen=True, repr=False)
class RepairForecast:
    """What a dry run found."""

    texts: int
    learnt_from: int
    with_terms: int
    held_out: int
    most_scored: int  # texts that the classifier is given
    seconds: float

    def __repr__(self) -> str:
        from causal_ate.text.display import duration

        return (
            f"Texts           {self.texts:,}\n"
            f"To learn from   {self.learnt_from:,}, of which {self.with_terms:,} have a term\n"
            f"Held out        {self.held_out:,}\n"
            f"To score        up to {self.most_scored:,} texts\n"
            f"Estimated time  about {duration(self.seconds)} on this device, judging by a sample"
        )
