"""A build's models and settings, for benchmarks that run its steps without Beam."""

from typing import Any

from benchmarks.builds import Bench
from causal_ate.builds.configuration import BuildConfig, prepare
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings.builds import BuildSettings


def config_for(bench: Bench, **settings: Any) -> BuildConfig:
    """Return the configuration of a build with these settings, whose output is never written."""
    return prepare(BuildSettings(**settings), Workspace(str(bench.work / "never-written")), (), print)
