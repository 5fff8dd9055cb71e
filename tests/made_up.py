"""Small invented gold under the five tasks' names, so that the board's tests need no download.

Run as a script, this is `dnli-bench` on that gold.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dnli_bench.data import task_files as catalogue

DEV, TEST = 20, 150


def _gold(spec, seed):
    """The demo's split with other contents, in the shape of the task that it stands for."""
    rng, size = np.random.default_rng(seed), min(spec.dev_size, DEV) + TEST
    votes = rng.multinomial(100, rng.dirichlet(np.ones(len(spec.labels)), size))
    demo, is_graded = catalogue.SPECS["demo"].build(), spec.main_metric == "pearson"
    pairs = [(demo.texts[row % 60][0], demo.texts[(row + row // 60 * 7) % 60][1]) for row in range(size)]
    inputs = replace(demo.inputs, labels=spec.labels, texts=tuple(pairs))
    if len(spec.labels) == 2:
        inputs = replace(inputs, fields=("obs1", "obs2", "hyp1", "hyp2"), texts=tuple(pair * 2 for pair in pairs))
    return replace(
        demo,
        uids=tuple(f"made-up-{spec.name}-{row}" for row in range(size)),
        inputs=inputs,
        human=votes[:, :1] / 100 if is_graded else votes / 100,
        majority=np.zeros(size, dtype=np.intp) if is_graded else votes.argmax(axis=1),
        vote_totals=None if is_graded else np.full(size, 100.0),
        kind="graded" if is_graded else "categorical",
    )


def install(setitem):
    for seed, (name, spec) in enumerate(list(catalogue.BENCHMARK.items())):
        sizes = {"dev_size": min(spec.dev_size, DEV), "test_size": TEST}
        small = replace(spec, files=(), build=partial(_gold, spec, seed), uid_pattern=rf"made-up-{name}-\d+", **sizes)
        setitem(catalogue.BENCHMARK, name, small)
        setitem(catalogue.SPECS, name, small)


if __name__ == "__main__":
    from dnli_bench.cli.app import main

    install(dict.__setitem__)
    main()
