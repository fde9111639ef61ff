"""Runs the benchmarks and prints their tables as Markdown. docs/benchmarks.md gives the method."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    audits,
    budgets,
    default_estimator,
    findings,
    gate,
    groups,
    guards,
    memorisation,
    probes,
    real_models,
    repair,
    scale,
    servers,
    steering,
    whole_builds,
    workers,
)
from benchmarks.builds import Bench

BENCHMARKS = {
    "group-recall": groups.recall,
    "group-errors": groups.errors,
    "group-sizes": groups.sizes,
    "group-languages": groups.languages,
    "probe-ranks": probes.ranks,
    "probe-errors": probes.errors,
    "probe-search": probes.search,
    "strongest": whole_builds.strongest,
    "default-table": whole_builds.default_table,
    "errors": default_estimator.errors,
    "intervals": default_estimator.intervals,
    "screen": budgets.screen,
    "budgets": budgets.budgets,
    "on-a-budget": whole_builds.on_a_budget,
    "budget-scale": scale.on_a_budget,
    "exact-path": real_models.exact_path,
    "precision": real_models.precision,
    "llm-guard": guards.llm,
    "guard-triggers": guards.triggers,
    "server-speed": servers.speed,
    "server-intervals": servers.intervals,
    "planted": findings.planted,
    "shuffled": findings.shuffled,
    "flag-coverage": findings.flag_coverage,
    "gate": gate.gate,
    "gate-groups": gate.gate_groups,
    "gate-thresholds": gate.gate_thresholds,
    "repair": repair.toxic_bert,
    "repair-model": repair.model_folder,
    "repair-guard": repair.prompt_guard,
    "repair-planted": repair.planted,
    "repair-tf-idf": repair.tf_idf,
    "workers": workers.workers,
    "audits": audits.audits,
    "steering": steering.toxicity,
    "mpdta": memorisation.mpdta,
    "profile-simulation": memorisation.simulation,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("corpora", type=Path, help="the folder of public corpora")
parser.add_argument("--only", nargs="+", choices=BENCHMARKS, metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--work", type=Path, help="keeps the tables, for a later run of the same code")
parser.add_argument("--dtype", default="auto", help="of the builds and models that are not timed")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    work = options.work or Path(scratch)
    work.mkdir(parents=True, exist_ok=True)
    for name in options.only or BENCHMARKS:
        BENCHMARKS[name](Bench(options.corpora.resolve(), work.resolve(), options.dtype))
