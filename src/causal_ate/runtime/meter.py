"""The count of the texts that a classifier is given."""


class Meter:
    """A counter of the texts that one process gives a classifier.

    A build or a repair replaces it with a `Ledger`, which counts for all workers and enforces the budget.
    """

    def __init__(self) -> None:
        self.spent = 0

    def charge(self, texts: int) -> None:
        """Add `texts` to the count, before they are given to the classifier and before any billable retry.

        A ledger raises `UsageError` if they would exceed its budget. Any thread may call this method.
        """
        self.spent += texts
