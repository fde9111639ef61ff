"""What a finished table shows about groups and words, as verdicts and as sentences."""
