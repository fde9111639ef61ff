"""Audits, which judge a classifier and its rivals on labelled texts."""
