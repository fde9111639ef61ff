"""Counting the texts that a classifier is given."""


class Meter:
    """Counts for one process. A build or a repair puts its `Ledger`, which has the budget, in its place."""

    def __init__(self) -> None:
        self.spent = 0

    def charge(self, texts: int) -> None:
        """Count texts before they are given, and again before any retry that may be billed.

        A ledger raises `UsageError` past its budget. Any thread may call it.
        """
        self.spent += texts
