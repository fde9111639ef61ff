"""From the settings to a `Replacer`."""

from causal_ate.replacers import kinds
from causal_ate.replacers.protocol import Replacer
from causal_ate.runtime.discovery import kinds_in
from causal_ate.settings.builds import BuildSettings


def open_replacer(settings: BuildSettings) -> Replacer:
    found = kinds_in(kinds, Replacer).values()  # type: ignore[type-abstract]
    in_order = sorted(found, key=lambda kind: kind.is_fallback)
    return next(kind for kind in in_order if kind.recognises(settings))(settings)
