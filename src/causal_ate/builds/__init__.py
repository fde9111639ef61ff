"""The steps of a build, as plain functions that join the corpus, the classifier and the replacer.

Nothing here imports Beam. The `transforms` package wraps these steps as stages.
"""
