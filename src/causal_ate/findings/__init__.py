"""The verdicts that a finished table gives on groups and words, and the sentences that report them."""
