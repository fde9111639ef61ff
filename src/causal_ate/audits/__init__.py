"""Audits, which measure a classifier's errors on labelled texts, and compare other scorers with it.

The other scorers are the user's candidates and the table's own two. `auditing` is the entry point, and
docs/audit.md describes the figures.
"""
