"""The release gate, and the comparison of several classifiers side by side.

The first table is the baseline, A, and each later one is a candidate, B. `comparison` is the entry point, and
`gate` decides the verdict. docs/gate.md and docs/method.md describe the rules.
"""
