"""Getting files that are pinned by their hash: from the user's data folder, or else by download into a cache."""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from dnli_bench.errors import UnavailableError
from dnli_bench.files import cache_root
from dnli_bench.progress import note, progress
from dnli_bench.records.decoding import PathLike

GITHUB = "https://raw.githubusercontent.com"
SILENCE_SECONDS = 4.0
TOTAL_SECONDS = 300.0


@dataclass(frozen=True)
class DataFile:
    """A file that can be downloaded, pinned by its hash.

    `path` is its place in a data folder. Each of `folders` is an address to which its name is added, or `remote_name`
    if it has another name there. `licence` is shown when the download starts.
    """

    path: str
    sha256: str
    size: int
    folders: tuple[str, ...]
    licence: str
    remote_name: str = ""

    @property
    def urls(self) -> list[str]:
        """Return the addresses to try in turn. DNLI_BENCH_MIRROR replaces them all."""
        if mirror := os.environ.get("DNLI_BENCH_MIRROR"):
            return [f"{mirror.rstrip('/')}/{self.path}"]
        return [folder + (self.remote_name or Path(self.path).name) for folder in self.folders]


def _data_folder(data_dir: PathLike | None) -> Path | None:
    """Return the folder that the user named, by an argument or by DNLI_BENCH_DATA, or None."""
    chosen = data_dir or os.environ.get("DNLI_BENCH_DATA")
    return Path(chosen).expanduser() if chosen else None


def location(file: DataFile, data_dir: PathLike | None = None) -> Path:
    """Return where a file belongs: in the user's data folder if there is one, or else in the cache."""
    return (_data_folder(data_dir) or cache_root() / "data") / file.path


def _instructions(file: DataFile, target: Path) -> str:
    """Return the instructions for fetching a file by hand."""
    return (
        f"Get {target.name} (SHA-256 {file.sha256}) from\n  " + "\n  ".join(file.urls) + f"\nand save it as\n  {target}"
    )


def _download(file: DataFile, target: Path) -> None:
    """Save a file as `target` from the first address that gives the right hash, or raise UnavailableError."""
    import http.client
    import urllib.request

    import pooch

    def fetch(url: str, draft: str, _: object) -> None:
        deadline = time.monotonic() + TOTAL_SECONDS
        with (
            urllib.request.urlopen(url, timeout=SILENCE_SECONDS) as reply,
            Path(draft).open("wb") as out,
            progress(target.name, file.size) as advance,
        ):
            while out.tell() <= file.size and (chunk := reply.read1(1 << 16)):
                if time.monotonic() > deadline:
                    raise TimeoutError("too slow")
                advance(out.write(chunk))

    note(f"Downloading {target.name}. {file.licence}")
    pooch.get_logger().setLevel("ERROR")
    failures = []
    for url in file.urls:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # pooch moves the draft into place only when its hash is right.
            pooch.retrieve(url, f"sha256:{file.sha256}", target.name, target.parent, downloader=fetch)
            return
        except (OSError, http.client.HTTPException) as error:
            failures.append(str(getattr(error, "reason", None) or error))
        except ValueError:
            failures.append("what came back is not the pinned file")
    raise UnavailableError(
        f"{target.name} could not be downloaded ({'; '.join(failures)}).\n{_instructions(file, target)}\n"
        f"or as {file.path} in a folder that you name with --data-dir or DNLI_BENCH_DATA."
    )


def _read_if_right(file: DataFile, path: Path) -> bytes | None:
    """Return the content at `path` if it has the file's hash, or else None."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if hashlib.sha256(content).hexdigest() == file.sha256 else None


def obtain(file: DataFile, data_dir: PathLike | None = None) -> bytes:
    """Return a file's content, checked against its hash. A data folder is never written to."""
    target = location(file, data_dir)
    content = _read_if_right(file, target)
    if content is None and _data_folder(data_dir) is None:
        _download(file, target)
        content = _read_if_right(file, target)
    if content is None:
        fault = "is not the pinned file: its SHA-256 differs" if target.is_file() else "is missing"
        remedy = f"{_instructions(file, target)}\nor leave out --data-dir and DNLI_BENCH_DATA to download it."
        raise UnavailableError(f"{target} {fault}.\n{remedy}")
    return content


def obtain_path(file: DataFile, data_dir: PathLike | None = None) -> Path:
    """Return the path of a file that a folder of gold need not hold, such as a training sample.

    It is looked for in that folder, beside it and in the cache, and else is downloaded to the cache.
    """
    given, cached = _data_folder(data_dir), cache_root() / "data" / file.path
    local = [given / file.path, given.resolve().parent / file.path] if given else []
    for path in [*local, cached]:
        if _read_if_right(file, path) is not None:
            return path
    _download(file, cached)
    return cached
