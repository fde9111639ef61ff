"""Choosing and opening the `Replacer` that the settings ask for."""

from causal_ate.replacers import kinds
from causal_ate.replacers.protocol import Replacer
from causal_ate.runtime.discovery import find_kinds
from causal_ate.settings.builds import BuildSettings


def open_replacer(settings: BuildSettings) -> Replacer:
    """Return a replacer of the first kind that recognises the settings. Fallback kinds are asked last."""
    known_kinds = find_kinds(kinds, Replacer).values()  # type: ignore[type-abstract]
    in_order = sorted(known_kinds, key=lambda kind: kind.is_fallback)
    return next(kind for kind in in_order if kind.recognises(settings))(settings)
