"""The release gate, and classifiers side by side. docs/gate.md and docs/method.md describe them."""
