"""The steps of a build, for tests that run them without Beam."""

import tempfile

from causal_ate.builds.configuration import prepare
from causal_ate.estimator import counting
from causal_ate.estimator.lexicon import Lexicon, lexicon_rows
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.builds import BuildSettings
from causal_ate.text.words import NEWEST_RULE


def config_for(output=None, files=(), remote_device=None, **settings):
    """Return the configuration of a build with these settings."""
    workspace = Workspace(str(output or f"{tempfile.gettempdir()}/never-written"))
    return prepare(
        BuildSettings(**settings), workspace, tuple(files), print, remote_device and (lambda _: remote_device)
    )


def texts_and_lexicon(texts, labels, min_count=1, listed=None):
    """Return the Arrow table of distinct texts and the lexicon that a build would count."""
    table = counting.gather_texts([counting.distinct_rows(texts, labels)], NEWEST_RULE)
    return table, Lexicon(lexicon_rows(counting.count_words(table), min_count, listed).sort_by("word"))
