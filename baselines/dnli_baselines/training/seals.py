"""A digest beside a folder, written last, which tells a whole one from one that was cut short or damaged since."""

from pathlib import Path

from dnli_baselines.engine.cache import key_of
from dnli_bench.files import sha256_of, write_file


def _digest(folder: Path) -> str:
    return key_of({path.name: sha256_of(path) for path in folder.iterdir() if path.is_file()})


def seal(folder: Path) -> None:
    write_file(folder.with_name(f"{folder.name}.sha256"), _digest(folder))


def is_sealed(folder: Path) -> bool:
    try:
        return folder.with_name(f"{folder.name}.sha256").read_bytes() == _digest(folder).encode()
    except OSError:
        return False
