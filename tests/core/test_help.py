import re

from causal_ate import __version__
from commands import run


def test_every_command_has_help():
    commands = re.findall(r"^    ([a-z-]+)\s", run("--help").out, re.MULTILINE)
    assert {"build", "audit", "token-bias"} <= set(commands)
    for command in commands:
        outcome = run(command, "--help")
        assert outcome.status == 0
        assert f"causal-ate {command}" in outcome.out


def test_the_help_lists_the_main_commands_first_under_their_task():
    first_task = run("--help").out.split("\n\n")[3]
    assert first_task.startswith("Find out whether a classifier is fair, and fix it:\n")
    assert re.findall(r"^    ([a-z-]+)\s", first_task, re.MULTILINE) == [
        "probe",
        "report",
        "repair",
        "compare",
    ]


def test_version():
    assert run("--version")[:2] == (0, f"causal-ate {__version__}\n")
