import os
import subprocess
import sys

import pytest

resource = pytest.importorskip("resource")


@pytest.mark.parametrize(
    ("command", "unbuffered"),
    [("tasks export demo", ""), ("tasks export demo", "1"), ("recipe cpu", "1"), ("tasks", "")],
)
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
    def exhaust(*_, **__):
        raise error

    monkeypatch.setattr("dnli_baselines.Chance.fit", exhaust)
    result = cli("baseline", "chance", "--task", "demo")
    assert (result.code, result.err.startswith("error: Out of memory.")) == (1, True)


@pytest.mark.parametrize(
    "said",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB.",
        "MPS backend out of memory (MPS allocated: 9.01 GB)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_a_full_gpu_is_named_with_a_flag_that_the_command_has(cli, monkeypatch, said):
    def exhaust(*_, **__):
        raise RuntimeError(said)

    monkeypatch.setattr("dnli_baselines.Softmax.fit", exhaust)
    monkeypatch.setattr("dnli_baselines.models.loading.open_fits", exhaust)
    run, predicted = cli("baseline", "softmax", "--task", "demo"), cli("predict", "a", "b")
    assert (run.code, "The GPU is out of memory" in run.err, "--batch-tokens" in run.err) == (1, True, True)
    assert ("--device cpu" in predicted.err, "--batch-tokens" in predicted.err) == (True, False)
