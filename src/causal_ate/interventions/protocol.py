"""What a kind of intervention provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusStats, Work
from causal_ate.builds.models import Models
from causal_ate.interventions import examples
from causal_ate.runtime.rounds import Rounds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table.store import Store


class Outcome(NamedTuple):
    folders: dict[str, pa.Table]  # of the table
    summary: dict[str, Any]  # for its manifest, under the name of the kind's file


class Intervention(ABC):
    """`run` works in rounds: it asks `models` for scores with `yield from`, and Beam makes them.

    It must ask for the same texts whenever it gets the same scores. That is how it resumes.
    """

    title: ClassVar[str]  # while it runs
    # How many of its requests are spread over the workers. One worker answers any further ones.
    n_rounds = 1

    def __init__(self, config: BuildConfig) -> None:
        self.config = config

    @classmethod
    @abstractmethod
    def is_wanted(cls, settings: BuildSettings) -> bool: ...

    @abstractmethod
    def most_work(self) -> Work:
        """For a dry run: the passes of each model, at most, for one target."""

    def usual_work(self) -> Work:
        """For a forecast of time, and for its share of a budget."""
        return self.most_work()

    def sample(self, bucket: Bucket, stats: CorpusStats) -> Any:
        """Return what `run` needs of one bucket of the corpus. It must be small: one worker gets them all."""
        return examples.sample(bucket, stats, self.config.settings.seed)

    def gather(self, samples: Sequence[Any]) -> Any:
        """Join the buckets' samples, which come in any order. By default this gives a list of `Example`."""
        return examples.gathered(samples)

    @abstractmethod
    def run(self, sample: Any, models: Models, table: Store) -> Rounds[Outcome]:
        """Measure one target. `sample` comes from `gather`, and `table` has the words' effects."""
