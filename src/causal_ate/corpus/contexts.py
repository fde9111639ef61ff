"""The context column. Every format reads it as its first extra column, and this module moves it."""

from collections.abc import Iterator
from dataclasses import dataclass

from causal_ate.corpus.options import ReadOptions
from causal_ate.corpus.parts import Part
from causal_ate.corpus.rows import Rejected, Row, with_context


@dataclass(frozen=True)
class ContextPart(Part):
    """A wrapper around the part `inner` that makes each row's first extra cell its context."""

    inner: Part

    def read(self) -> Iterator[Row | Rejected]:
        """Yield the inner part's rows with their contexts set, and its rejections."""
        return self.read_with_class_names(())

    def read_with_class_names(self, labels: tuple[str, ...]) -> Iterator[Row | Rejected]:
        """Yield the inner part's rows with their contexts set, using class names if `labels` does."""
        for row in self.inner.read_with_class_names(labels):
            if isinstance(row, Row):
                context, other_extras = row.extras[0], row.extras[1:]
                yield with_context(row._replace(extras=other_extras), context)
            else:
                yield row


def with_contexts(parts: list[Part], options: ReadOptions) -> tuple[Part, ...]:
    """Wrap `parts` so that their rows have contexts, if `options` names a context column."""
    if options.context_column is None:
        return tuple(parts)
    return tuple(
        ContextPart(part.file, part.labelled, part.estimated_bytes, part, extra_names=part.extra_names[1:])
        for part in parts
    )
