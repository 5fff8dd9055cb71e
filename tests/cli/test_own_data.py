"""The cases of inputs/own-data/cases.toml, whose values were computed with SciPy."""

import tomllib

import pytest

from support import INPUTS

FOLDER = INPUTS / "own-data"
CASES = [case for group in tomllib.loads((FOLDER / "cases.toml").read_text()).values() for case in group]


@pytest.mark.parametrize("case", CASES, ids=[case["run"] for case in CASES])
def test_a_researchers_own_file_is_read_as_meant_or_refused(cli, monkeypatch, case):
    monkeypatch.chdir(FOLDER)
    result = cli(*case["run"].split(), "--format", "json")
    if "warns" in case:
        assert case["warns"] in " ".join(result.json["warnings"])
    elif "jsd" in case and (result.code == 0 or "refused" not in case):
        assert result.value() == pytest.approx(case["jsd"], abs=1e-6)
    else:
        assert (result.code, result.out) == (1, "")
        assert case["refused"] in result.err.partition("error: ")[2]
