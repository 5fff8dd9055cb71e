import os
import subprocess
import sys

import pytest

from dnli_bench.cli import tasks

resource = pytest.importorskip("resource")


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", ["tasks export demo", "recipe cpu", "tasks"])
def test_output_that_does_not_fit_ends_in_an_error_line(command, unbuffered):
    with open("out", "wb") as out:  # noqa: PTH123
        done = subprocess.run(
            [sys.executable, "-B", "-m", "dnli_bench", *command.split()],
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
    assert (done.returncode, done.stderr) == (1, "error: The output: File too large. The result is incomplete.\n")


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_running_out_of_memory_ends_in_an_error_line(cli, monkeypatch, error):
    def exhaust(*_):
        raise error

    monkeypatch.setattr(tasks, "_exported", exhaust)
    result = cli("tasks", "export", "demo")
    assert (result.code, result.err.startswith("error: Out of memory.")) == (1, True)
