import pytest

from causal_ate.runtime import pacing
from causal_ate.text.masks import Mask

SHORT, LONG = (Mask(b"", "a", 0, 1, "a" * length) for length in (100, 200_000))


@pytest.mark.parametrize(
    "seconds_for",
    [lambda length: 0.02 + length * 2e-5, lambda length: min(length, 2000) * 3e-4],
    ids=["whole texts", "windows"],
)
def test_steps_stay_short_when_the_texts_change_length(monkeypatch, seconds_for):
    clock, durations = [0.0], []
    monkeypatch.setattr(pacing.time, "monotonic", lambda: clock[0])
    masks, seen = [SHORT] * 3000 + [LONG] * 300 + [SHORT] * 8000, []
    for step in pacing.Pacer().steps(masks):
        durations.append(sum(seconds_for(len(mask.passage)) for mask in step))
        clock[0] += durations[-1]
        seen += step
    assert seen == masks
    assert max(durations) < 30
    assert sum(durations) / len(durations) > 4
