"""Memorisation profiles: the effect of training on a text. None of this is public API.

A unit is a text, and its outcome at a checkpoint is usually its log-likelihood. Its cohort is the step at
which it was trained on, and a control is a unit that never was. The panel holds every unit's outcome at every
checkpoint. The profile holds an estimate for each cell, which is one cohort at one checkpoint. A cell's lag
counts the checkpoints since the first that saw its cohort, and is negative before training.
"""
