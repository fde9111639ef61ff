"""Experiments that a build runs on a bounded sample of texts, such as putting a word into harmless ones.

`protocol.Intervention` is all that the engine knows of them, and `kinds/` has one file for each kind. The
other files hold the steps of the word probes and of the review by group, which a repair uses too.
"""
