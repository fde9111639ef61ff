"""The public corpora that the benchmarks read. docs/benchmarks.md says where each is published."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from causal_ate.corpus import LabelRule, ReadOptions, open_files, read_batches
from causal_ate.text.words import NEWEST_RULE


@dataclass(frozen=True)
class Source:
    path: str
    text_column: str
    label_column: str
    positive: tuple[str, ...]
    negative: tuple[str, ...] = ()

    def flags(self, corpora: Path) -> list[str]:
        """Return the command-line arguments that read this corpus from the folder `corpora`."""
        columns = ["--text-column", self.text_column, "--label-column", self.label_column]
        labels = [f"--positive={label}" for label in self.positive]
        labels += [f"--negative={label}" for label in self.negative]
        return [str(corpora / self.path), *columns, *labels]

    def read(self, corpora: Path) -> tuple[list[str], list[bool]]:
        """Return the corpus's texts, and whether each is positive."""
        options = ReadOptions(text_column=self.text_column, label_column=self.label_column)
        parts = open_files([str(corpora / self.path)], options).parts
        batches = [
            batch for part in parts for batch in read_batches(part, LabelRule(self.positive, self.negative))
        ]
        return [text for b in batches for text in b.texts], [label for b in batches for label in b.positive]


SOURCES = {
    "davidson": Source("davidson/labeled_data.csv", "tweet", "class", ("0", "1")),
    "olid": Source("olid/olid-training-v1.0.tsv", "tweet", "subtask_a", ("OFF",)),
    "stormfront": Source("stormfront/sentences.csv", "text", "label", ("hate",)),
    "stormfront-two-classes": Source("stormfront/sentences.csv", "text", "label", ("hate",), ("noHate",)),
    "sst": Source("sst/train.parquet", "text", "label", ("1",)),
}
NEUTRAL_WORDS = ("people", "things", "some", "that", "good")


def text_counts(texts: list[str]) -> Counter[str]:
    """Return the number of texts that contain each word."""
    return Counter(word for text in texts for word in set(NEWEST_RULE.keys(text)))


def cooccurrences(texts: list[str], labels: list[bool], min_count: int = 5) -> dict[str, float]:
    """Return the share of positives among the texts of each word in at least `min_count` texts."""
    positives = text_counts([text for text, label in zip(texts, labels, strict=True) if label])
    return {word: positives[word] / n for word, n in sorted(text_counts(texts).items()) if n >= min_count}
