"""The structure that docs/architecture.md describes. pyproject.toml has the layers."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from causal_ate.cli.output import with_flags
from causal_ate.corpus import OTHER_LABEL
from causal_ate.estimator import equations
from commands import run

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/causal_ate"
SOURCES = {
    path: path.read_text(encoding="utf-8")
    for folder in (PACKAGE, ROOT / "pipelines", ROOT / "transforms")
    for path in folder.rglob("*.py")
}


def test_imports_point_one_way():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_the_wheel_holds_every_package():
    """The tests run on an editable install, which finds a package that a wheel would leave out."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(PACKAGE if PACKAGE in path.parents else ROOT) for path in SOURCES}
    assert set(listed) == {".".join(("causal_ate", *folder.parts)) for folder in folders}


@pytest.fixture(scope="module")
def every_flag():
    commands = re.findall(r"^    ([a-z-]+)\s", run("--help").out, re.MULTILINE)
    flags = {
        flag
        for name in commands
        for flag in re.findall(r"^  (?:-\w.*?, )?(--[a-z-]+)", run(name, "-h").out, re.M)
    }
    assert {"--min-count", "--checkpoint", "--strength"} <= flags
    return flags


def messages_in(source):
    """Yield the source's string literals, without its docstrings."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


def test_no_message_turns_into_a_flag_that_does_not_exist(every_flag):
    """The command line respells a word in backticks as a flag, so a folder's name must not stand in them."""
    invented = {
        (path.name, flag)
        for path, source in SOURCES.items()
        for message in messages_in(source)
        for flag in set(re.findall(r"--[\w-]+", with_flags(message))) - set(re.findall(r"--[\w-]+", message))
        if flag not in every_flag
    }
    assert invented == set()


def test_no_flag_is_named_outside_the_command_line(every_flag):
    for path, source in SOURCES.items():
        # The report's next steps are commands, which a browser test runs.
        if PACKAGE / "cli" not in path.parents and path != PACKAGE / "report/steps.py":
            # That one string is a key of released manifests.
            assert every_flag.isdisjoint(re.findall(r"--[\w-]+", source.replace(OTHER_LABEL, ""))), path


def test_each_equation_is_one_function_that_the_product_calls():
    functions = {
        f.__doc__.partition(":")[0]: name for name, f in inspect.getmembers(equations, inspect.isfunction)
    }
    assert sorted(functions) == [f"Equation {number}" for number in range(1, 9)]
    for name in functions.values():
        assert any(re.search(rf"(?<!def )\b{name}\(", source) for source in SOURCES.values()), name


def loaded_by(code):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
        .stdout.decode()
        .split()
    )


@pytest.mark.parametrize(
    "code",
    [
        "from causal_ate import *; Table.load({!r}).explain('you idiot')",
        "from causal_ate.cli import main; assert main(['score', {!r}, 'you idiot']) == 0",
    ],
)
def test_scoring_loads_no_heavy_library(code):
    modules = loaded_by(code.format(str(ROOT / "tests/data/table-v1")))
    assert "causal_ate.table" in modules
    assert not modules & {"apache_beam", "torch", "transformers", "sklearn", "scipy"}


def test_scoring_needs_only_what_the_skinny_wheel_installs():
    absent = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pandas', 'rich', 'tqdm', 'filelock']))"
    table = ROOT / "tests/data/release-02b34d1/table"
    code = f"{absent}; from causal_ate import Table; assert Table.load({str(table)!r}).explain('the').words"
    assert "causal_ate.facade" in loaded_by(code)


def test_the_networks_need_no_library_but_torch_and_transformers():
    modules = loaded_by("import causal_ate.networks.masked_lm, causal_ate.networks.sequence_classifier")
    assert "torch" in modules
    assert not modules & {"apache_beam", "pyarrow", "pandas", "scipy"}
