import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from dnli_bench.cli.app import run

os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("DNLI_BENCH_SHARED", ROOT.parent / "shared")).resolve()
DATA = Path(os.environ.get("DNLI_BENCH_DATA", SHARED / "data")).resolve()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's cache, writes into the checkout, or asks a real host for gold."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DNLI_BENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DNLI_BENCH_MIRROR", (tmp_path / "no-mirror").as_uri())
    monkeypatch.delenv("DNLI_BENCH_DATA", raising=False)


@pytest.fixture(scope="session")
def lacking():
    """Skip for want of something, unless CI has promised that everything is there."""
    return pytest.fail if os.environ.get("DNLI_BENCH_NO_SKIPS") else pytest.skip


@pytest.fixture
def real_data(monkeypatch, lacking):
    if not (DATA / "chaosnli").is_dir():
        lacking(f"the gold is not in {DATA}: set DNLI_BENCH_DATA")
    monkeypatch.setenv("DNLI_BENCH_DATA", str(DATA))
    return DATA


@pytest.fixture
def shared(real_data, lacking):
    if not (SHARED / "predictions").is_dir():
        lacking(f"other people's predictions and corpora are not in {SHARED}: set DNLI_BENCH_SHARED")
    return SHARED


@pytest.fixture
def baan(shared):
    """The two files of a run by Baan et al., whose lists are in the order e, c, n."""
    return lambda seed, corpus="SNLI": [
        str(shared / f"predictions/baan2022/{corpus}_{part}_roberta-base_{seed}.json") for part in ("dev", "test")
    ]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def value(self, metric="jsd", task=None):
        tasks = self.json["tasks"]
        return tasks[task or next(iter(tasks))]["metrics"][metric]["value"]


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return Result(code, *capsys.readouterr())

    return call
