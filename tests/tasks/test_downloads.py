import hashlib
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dnli_bench.io import sources as downloads
from dnli_bench.io.errors import UnavailableError
from dnli_bench.io.sources import DataFile, obtain

CONTENT = b"0123456789" * 20_000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        kind = self.path.split("/")[1]
        self.server.asked.append(kind)
        if kind == "missing":
            return self.send_error(404)
        if kind == "silent":
            return self.server.finished.wait(10)
        body = {"html": b"<html>Sign in</html>", "long": CONTENT * 5}.get(kind, CONTENT)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:1000])
        if kind == "together":
            self.server.both.wait(60)
        if kind != "cut":
            self.wfile.write(body[1000:])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("DNLI_BENCH_MIRROR")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "SILENCE_SECONDS", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked, running.both, running.finished = [], threading.Barrier(2), threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.finished.set()
        running.shutdown()


def pinned(server, *kinds):
    folders = tuple(f"{server.url}/{kind}/" for kind in kinds)
    return DataFile("set/gold.txt", hashlib.sha256(CONTENT).hexdigest(), len(CONTENT), folders, "Licence line.")


def cached():
    return [path.as_posix() for path in Path("cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("kind", ["missing", "html", "cut", "long", "silent"])
def test_nothing_bad_is_cached_and_the_next_mirror_is_tried(server, kind):
    with pytest.raises(UnavailableError, match=f"(?s){kind}/gold.txt.*cache/data/set/gold.txt"):
        obtain(pinned(server, kind))
    assert cached() == []
    assert obtain(pinned(server, kind, "good")) == CONTENT


def test_a_file_is_fetched_once_and_again_if_damaged(server, capsys):
    assert obtain(pinned(server, "good")) == obtain(pinned(server, "good")) == CONTENT
    assert (server.asked, capsys.readouterr().err.count("Licence line.")) == (["good"], 1)
    Path("cache/data/set/gold.txt").write_text("damaged")
    assert obtain(pinned(server, "good")) == CONTENT


def test_two_processes_may_fetch_at_once(server):
    code = "from dnli_bench.io import sources as d; d.SILENCE_SECONDS = 60; "
    code += f"print(len(d.obtain(d.{pinned(server, 'together')!r})))"
    processes = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(2)]
    assert [int(process.communicate(timeout=90)[0]) for process in processes] == [len(CONTENT)] * 2
    assert cached() == ["cache/data/set/gold.txt"]


def test_a_data_folder_is_checked_and_never_written_to(server):
    Path("mine/set").mkdir(parents=True)
    Path("mine/set/gold.txt").write_text("edited")
    with pytest.raises(UnavailableError, match="SHA-256 differs"):
        obtain(pinned(server, "good"), "mine")
    assert (Path("mine/set/gold.txt").read_text(), server.asked) == ("edited", [])


def test_with_no_data_the_command_says_what_to_get_and_where_to_put_it(cli, server, monkeypatch):
    monkeypatch.setenv("DNLI_BENCH_MIRROR", f"{server.url}/missing")
    result = cli("tasks", "fetch", "chaosnli-m")
    assert result.code == 3
    for words in (
        f"{server.url}/missing/chaosnli/chaosNLI_mnli_m.jsonl",
        "cache/data/chaosnli",
        "DNLI_BENCH_DATA",
        "CC BY-NC",
    ):
        assert words in result.err


def test_the_real_files_pass_through_the_download_path(cli, real_data, monkeypatch):
    monkeypatch.delenv("DNLI_BENCH_DATA")
    monkeypatch.setenv("DNLI_BENCH_MIRROR", real_data.as_uri())
    assert cli("tasks", "fetch").out.count("verified") == 5 == len(cached())
