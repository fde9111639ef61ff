import gc
import re
from pathlib import Path

import hypothesis
import pytest
import transformers

from commands import build, write_corpus
from tiny_models import example_rows, save, tiny_model

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Each full collection walks the million objects of torch, transformers and Beam.
gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """Put the quickest folders last, so that two workers end together."""
    items.sort(key=lambda item: item.path.parent.name in ("core", "corpus"))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_mlm(tmp_path_factory):
    return save(tmp_path_factory.mktemp("mlm"), *tiny_model("bert", transformers.AutoModelForMaskedLM))


@pytest.fixture(scope="session")
def tiny_classifier(tmp_path_factory):
    """Return the folder of a tiny multi-label model."""
    model = tiny_model(
        "bert",
        transformers.AutoModelForSequenceClassification,
        id2label={0: "toxic", 1: "insult", 2: "threat"},
        problem_type="multi_label_classification",
    )
    return save(tmp_path_factory.mktemp("classifier"), *model)


@pytest.fixture(scope="session")
def rows():
    """Return part of the example corpus, with some texts repeated."""
    some = example_rows()[:80]
    return some + some[:6] + some[:2]


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, rows):
    return write_corpus(tmp_path_factory.mktemp("corpus") / "corpus.csv", rows)


@pytest.fixture(scope="session")
def flags(tiny_mlm):
    """Return the flags of a build in which some words are sampled and others take every text."""
    return ["--mlm", tiny_mlm, "--min-count", "2", "--max-contexts", "4"]


@pytest.fixture(scope="session")
def built(tmp_path_factory, corpus, flags):
    """Return the folder of `corpus` built with `flags`. Tests copy it before they change it."""
    folder = tmp_path_factory.mktemp("built") / "table"
    build(folder, corpus, *flags)
    return folder


@pytest.fixture(scope="session")
def python_blocks():
    """Return a function that lists the Python examples of one of the project's pages."""
    root = Path(__file__).parents[1]
    return lambda page: re.findall(
        r"```python\n(.*?)```", (root / page).read_text(encoding="utf-8"), re.DOTALL
    )
