"""Repairing a classifier: counterfactual pairs, tuning on them, and the proof on held-out texts."""
