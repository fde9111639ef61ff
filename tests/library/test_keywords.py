"""The keywords that an editor shows are those that the functions take.

`.ci/check-types` runs the type checker itself.
"""

import inspect
import re

import pytest

import causal_ate
from causal_ate import keywords
from causal_ate.settings.analyses import FindingsSettings, ReportSettings
from causal_ate.transforms import BuildTable
from commands import run


@pytest.mark.parametrize(
    ("function", "typed"),
    [
        (causal_ate.probe, keywords.ProbeKeywords),
        (causal_ate.build, keywords.BuildKeywords),
        (causal_ate.audit, keywords.AuditKeywords),
        (causal_ate.compare, keywords.CompareKeywords),
        (causal_ate.repair, keywords.RepairKeywords),
        (BuildTable.__init__, keywords.BuildTableKeywords),
    ],
)
def test_every_keyword_has_a_type(function, typed):
    taken = inspect.signature(function).parameters.keys() - {"self"}
    assert taken == (function.__annotations__.keys() - {"settings", "return"}) | typed.__annotations__.keys()


def test_every_keyword_of_a_tables_methods_has_a_type():
    assert dict(FindingsSettings.declared()).keys() == keywords.FindingsKeywords.__annotations__.keys()
    assert dict(ReportSettings.declared()).keys() == {"output", *keywords.ReportKeywords.__annotations__}


def test_the_help_of_build_opens_with_the_usual_flags():
    flags = re.findall(r"--[a-z-]+", "\n".join(run("build", "--help").out.splitlines()[:30]))
    assert {"--output", "--classifier", "--target", "--positive", "--words"} <= set(flags)
    assert not {"--dtype", "--quoting", "--seed"} & set(flags)
