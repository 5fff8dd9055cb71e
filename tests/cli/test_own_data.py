"""The cases of inputs/own-data/cases.toml and inputs/exports/cases.toml, whose values were computed with SciPy."""

import shlex
import tomllib

import pytest

from support import INPUTS
from tasks.offers import offered


def cases_in(folder):
    groups = tomllib.loads((INPUTS / folder / "cases.toml").read_text()).values()
    return [pytest.param(case, id=case["run"]) for group in groups for case in group]


@pytest.mark.parametrize("case", cases_in("own-data"))
def test_a_researchers_own_file_is_read_as_meant_or_refused(cli, monkeypatch, case):
    monkeypatch.chdir(INPUTS / "own-data")
    result = cli(*case["run"].split(), "--format", "json")
    if "warns" in case:
        assert case["warns"] in " ".join(result.json["warnings"])
    elif "jsd" in case and (result.code == 0 or "refused" not in case):
        assert result.value() == pytest.approx(case["jsd"], abs=1e-6)
    else:
        assert (result.code, result.out) == (1, "")
        assert case["refused"] in result.err.partition("error: ")[2]


@pytest.mark.parametrize("case", cases_in("exports"))
def test_an_export_is_read_as_stated_and_as_released(cli, monkeypatch, case):
    monkeypatch.chdir(INPUTS / "exports")
    command = [*shlex.split(case["run"].replace("describe", "tasks describe --gold", 1)), "--format", "json"]
    result = cli(*command)
    for columns in offered(result.err) if result.code else ():
        assert cli(*command, "--gold-columns", columns).code == 0
    if "offers" in case:
        assert (result.code, case["offers"] in offered(result.err)[0]) == (1, True)
    elif result.code and "refused" in case:
        assert (result.code, case["refused"] in result.err) == (1, True)
    else:
        task = result.json["tasks"]["custom"]
        found = task | {"labels": len(task["labels"]), "jsd": result.value() if "jsd" in case else None}
        expected = {key: case[key] for key in ("items", "votes", "labels", "jsd") if key in case}
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)
        assert case.get("warns", "") in " ".join(result.json["warnings"])
        assert case.get("reads", "") in task["read"]
