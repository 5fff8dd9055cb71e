"""The table of tasks, and loading one by name."""

from collections.abc import Iterable

from dnli_bench.errors import UsageError
from dnli_bench.files import sha256_of
from dnli_bench.records.decoding import PathLike
from dnli_bench.tasks import chaosnli, demo, pk2019, unli
from dnli_bench.tasks.downloads import obtain
from dnli_bench.tasks.task import Task
from dnli_bench.text import quoted

BENCHMARK = {spec.name: spec for spec in (chaosnli.S, chaosnli.M, chaosnli.ALPHA, pk2019.SPEC, unli.SPEC)}
SPECS = {**BENCHMARK, demo.SPEC.name: demo.SPEC}
CHAOS_TASKS = (chaosnli.S.name, chaosnli.M.name, chaosnli.ALPHA.name)
CUSTOM = "custom"

_OTHER_NAMES = {
    chaosnli.S.name: ("s", "snli", "chaosnli-snli"),
    chaosnli.M.name: ("m", "mnli", "mnli-m", "chaosnli-mnli"),
    chaosnli.ALPHA.name: ("alpha", "alphanli", "abdnli", "chaosnli-α", "chaosnli-a"),
}
_NAMES = {name: name for name in SPECS} | {other: name for name, others in _OTHER_NAMES.items() for other in others}


def known_name(name: str) -> str | None:
    return _NAMES.get(name.strip().casefold().replace("_", "-"))


def task_names(names: Iterable[str]) -> list[str]:
    """What the user asked for, with `all` spelled out and nothing twice."""
    chosen: list[str] = []
    for name in (part for listed in names for part in listed.split(",")):
        if name.casefold() == "all":
            chosen += BENCHMARK
        elif found := known_name(name):
            chosen.append(found)
        else:
            raise UsageError(f"There is no task {quoted(name)}. Choose from {', '.join(SPECS)}, or all.")
    return list(dict.fromkeys(chosen))


def title_of(name: str) -> str:
    return SPECS[name].title if name in SPECS else name


def load_task(name: str, *, data_dir: PathLike | None = None) -> Task:
    """A task with its fixed splits. The gold is read from `data_dir` or DNLI_BENCH_DATA, or else downloaded once."""
    if (found := known_name(name)) is None:
        raise UsageError(f"There is no task {quoted(name)}. Choose one of {', '.join(SPECS)}.")
    spec = SPECS[found]
    full = spec.build(*(obtain(file, data_dir) for file in spec.files))
    digest = spec.files[0].sha256 if spec.files else sha256_of(demo.FILE)
    return Task(spec.name, full, spec.dev_size, digest[:8], spec.human_bound)
