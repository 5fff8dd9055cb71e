import zlib

import pytest

from support import noisy_rows, write_jsonl


@pytest.fixture
def enter(cli, made_up_gold):
    """Submit a fair predictor on PK2019, or on other tasks; less noise is better."""

    def call(name, *flags, noise=1.0, seeds=None, track="no-soft-labels", tasks=("pk2019",)):
        seeds = seeds or [zlib.crc32(name.encode())]
        runs = [
            write_jsonl(f"{name}{seed}.jsonl", [row for task in tasks for row in noisy_rows(task, seed, noise)])
            for seed in seeds
        ]
        result = cli("submit", *runs, "--name", name, "--track", track, *flags)
        assert result.code == 0, result.err
        return runs

    return call
