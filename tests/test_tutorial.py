"""The tutorial's commands run as written, on the real classifier, and print what the page shows."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from causal_ate.networks import devices
from commands import run

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
# Each command, with the output that is shown below it.
STEPS = re.findall(r"^\$ causal-ate (.*?)\n(.*?)(?=^\$ |^```)", PAGE.replace(" \\\n", " "), re.M | re.S)


def shows(shown, printed):
    """Return whether `printed` is exactly the `shown` lines, in which "..." stands for one or more others."""
    lines = (r"(?:.*\n)+" if line == "..." else re.escape(line) + r"\n" for line in shown.splitlines())
    return re.fullmatch("".join(lines), printed) is not None


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("a\nb\nc\n", True),
        ("a\n...\n", True),
        ("...\nb\n...\n", True),
        ("a\nb\n", False),
        ("a\nc\n", False),
        ("...\nc\n...\n", False),
        ("a\n...\nd\n", False),
    ],
)
def test_only_a_line_of_dots_may_differ(shown, expected):
    assert shows(shown, "a\nb\nc\n") is expected


@pytest.mark.tutorial
def test_each_command_prints_what_the_tutorial_shows(tmp_path, monkeypatch, capsys):
    # The page shows a CPU's results in float32, which are the same on every machine.
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    assert len(STEPS) == PAGE.count("$ causal-ate") >= 6

    outputs = []
    for command, shown in STEPS:
        outcome = run(*shlex.split(command))
        assert outcome.status == 0, outcome.err
        assert shows(shown, outcome.out), f"causal-ate {command} printed:\n{outcome.out}"
        outputs.append(outcome.out)

    # The README opens with the output of the tutorial's first command.
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert shows(re.search(r"^\$ causal-ate probe.*?\n(.*?)^```", readme, re.M | re.S)[1], outputs[0])

    ((program, shown),) = re.findall(r"```python\n(.*?)```\n\n```\n(.*?)```", PAGE, re.S)
    capsys.readouterr()
    exec(program, {})
    assert capsys.readouterr().out == shown
