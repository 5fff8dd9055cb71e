import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import made_up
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


def pytest_collection_modifyitems(items):
    """`make quick` leaves out the tests that need a browser or real data, and the property tests."""
    for item in items:
        if {"browser", "real_data"} & set(item.fixturenames) or hasattr(item.function, "hypothesis"):
            item.add_marker(pytest.mark.slow)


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


@pytest.fixture(params=["onednn", "torch"])
def routine(request, monkeypatch):
    """Force each matrix routine in turn, whichever this processor would choose."""
    monkeypatch.setenv("DNLI_BENCH_MATRIX", request.param)
    return request.param


@pytest.fixture
def made_up_gold(monkeypatch):
    made_up.install(monkeypatch.setitem)


@pytest.fixture(scope="module")
def browser(lacking):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        lacking("neither chromium nor google-chrome is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Open a file in the browser. The test fails if a page asks for anything else, or its script complains."""
    pages, events = [], []

    def call(path, query="", width=1200, height=800, **settings):
        page, address = browser.new_page(viewport={"width": width, "height": height}, **settings), Path(path).resolve()
        page.on("request", lambda request: request.url.startswith(address.as_uri()) or events.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda found: events.append(found))
        page.goto(address.as_uri() + query)
        pages.append(page)
        return page

    yield call
    for page in pages:
        page.close()
    assert events == []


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
