"""The base class of every intervention, and the outcome that an intervention returns."""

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
    """What an intervention adds to one target's table."""

    folders: dict[str, pa.Table]  # the rows to store, by the name of their folder in the table
    summary: dict[str, Any]  # for the table's manifest, where its key is the name of the intervention's file


class Intervention(ABC):
    """An experiment that a build runs on a sample of its corpus, and whose results it stores in the table.

    `run` works in rounds: it asks `models` for scores with `yield from`, and Beam computes them. It must ask
    for the same texts whenever it gets the same scores, because it resumes by being replayed from its start.
    """

    title: ClassVar[str]  # which the progress display shows while it runs
    # How many of its requests for scores are spread over the workers. One worker answers any further ones.
    n_rounds = 1

    def __init__(self, config: BuildConfig) -> None:
        self.config = config

    @classmethod
    @abstractmethod
    def is_wanted(cls, settings: BuildSettings) -> bool:
        """Return whether a build with these settings should run this intervention."""

    @abstractmethod
    def max_work(self) -> Work:
        """Return the most passes of each model that one target can take, which a dry run reports."""

    def usual_work(self) -> Work:
        """Return the passes that one target usually takes, to forecast the time and to share out a budget."""
        return self.max_work()

    def sample(self, bucket: Bucket, stats: CorpusStats) -> Any:
        """Return what `run` needs of one bucket of the corpus, which by default is a seeded sample of texts.

        It must be small, because one worker gets the samples of all the buckets.
        """
        return examples.sample_bucket(bucket, stats, self.config.settings.seed)

    def gather(self, samples: Sequence[Any]) -> Any:
        """Merge the buckets' samples, which come in any order. By default this gives a list of `Example`."""
        return examples.merge_samples(samples)

    @abstractmethod
    def run(self, sample: Any, models: Models, table: Store) -> Rounds[Outcome]:
        """Run the experiment for one target, and return what is to be stored in its table.

        `sample` comes from `gather`, `models` gives the target's scores, and `table` has the words' effects.
        """
