import doctest
import importlib
import inspect

import pytest

import dnli_baselines
import dnli_bench
from support import ROOT

SOURCES = [path for part in ("benchmark", "baselines") for path in sorted((ROOT / part).rglob("*.py"))]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__")
    for path in SOURCES
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_in_docstrings_print_what_they_show(module):
    assert doctest.testmod(importlib.import_module(module)).failed == 0


def public_functions_and_classes():
    """Yield those of both packages' `__all__`, each under its full name."""
    for package in (dnli_bench, dnli_baselines):
        for name in package.__all__:
            if callable(value := getattr(package, name)):
                yield pytest.param(value, id=f"{package.__name__}.{name}")


@pytest.mark.parametrize("public", list(public_functions_and_classes()))
def test_every_public_function_and_class_has_an_example(public):
    assert doctest.DocTestParser().get_examples(public.__doc__ or "")
    if inspect.isfunction(public):
        assert ("Args:" in public.__doc__, "Returns:" in public.__doc__) == (True, True)
