"""The cases in the files inputs/*/cases.toml, whose values were computed with SciPy, `krippendorff` or by hand."""

import shlex
import tomllib

import pytest

from support import INPUTS

CASES = [
    pytest.param(folder, case, id=f"{folder}: {case['run']}")
    for folder in ("own-data", "exports", "layouts", "defaults")
    for group in tomllib.loads((INPUTS / folder / "cases.toml").read_text(encoding="utf-8")).values()
    for case in group
]


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_a_users_file_is_read_as_meant_or_refused(cli, monkeypatch, request, folder, case):
    command = case["run"].replace("describe", "tasks describe --gold", 1)
    if "../../corpora" in command:
        command = command.replace("../..", shlex.quote(str(request.getfixturevalue("shared"))))
    monkeypatch.chdir(INPUTS / folder)
    result = cli(*shlex.split(command), "--format", "json")
    expected = {key: value for key, value in case.items() if key not in ("run", "refused", "reads")}
    if not expected or (result.code and "refused" in case):
        assert (result.code, result.out) == (1, "")
        assert case["refused"] in result.err.partition("error: ")[2]
        return
    (task,) = result.json["tasks"].values()
    found = (
        task | {"labels": len(task["labels"])} | {key: each["value"] for key, each in task.get("metrics", {}).items()}
    )
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert case.get("reads", "") in (task["read"] or "")
