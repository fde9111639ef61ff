"""Repairing a classifier: fitting a floor and a cap, fine-tuning a model on them, and judging the result.

`pipelines/repair.py` runs these in order: `preparing`, `samples`, `steps`, `finishing` and `saving`. The rule
that a finished repair applies is in `classifiers/cap.py`.
"""
