import doctest
import importlib

import pytest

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
