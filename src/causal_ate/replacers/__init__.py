"""Replacers, which give the distribution q of the words that take a masked word's place.

`protocol.Replacer` is all that the rest of the package knows. `kinds/` has one file for each kind.
"""
