"""The errors that users see, and the gathering of all that is wrong with an input. Only `cli` knows exit codes."""

from collections import Counter
from dataclasses import dataclass, field

from dnli_bench.io.messages import counted, printable, quoted


class DnliError(Exception):
    """The base of every error that dnli-bench raises for its user. The message says where, what, and what to do.

    >>> import dnli_bench
    >>> try:
    ...     dnli_bench.score("no-such-run.jsonl", "demo")
    ... except dnli_bench.DnliError as error:
    ...     print(type(error).__name__)
    InputError
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(DnliError):
    """An error for a file or a value that is wrong, or for a check that failed. A command then exits with 1.

    >>> import dnli_bench
    >>> try:
    ...     dnli_bench.score([[0.5, -0.5, 1.0]] * 40, "demo")
    ... except dnli_bench.InputError as error:
    ...     print("negative" in str(error))
    True
    """


class UsageError(DnliError):
    """An error for options that are unknown, or that make no sense together. A command then exits with 2.

    >>> import dnli_bench
    >>> try:
    ...     dnli_bench.load_task("demo").rows("train")
    ... except dnli_bench.UsageError as error:
    ...     print(error)
    There is no split "train". Choose test, dev or full.
    """


class UnavailableError(DnliError):
    """An error for data, a model or an optional dependency that cannot be had. A command then exits with 3.

    >>> import dnli_bench
    >>> try:
    ...     task = dnli_bench.load_task("chaosnli-m", data_dir="no-such-folder")
    ... except dnli_bench.UnavailableError:
    ...     task = dnli_bench.load_task("demo")
    >>> task.name
    'demo'
    """


SHOWN_PER_KIND = 5


def place(source: str, line: int, uid: str | None = None) -> str:
    """Return the start of a message about a row: its file, its line and any uid."""
    return f"{source}:{line}" + ("" if uid is None else f": uid {quoted(uid)}")


class RowError(InputError):
    """A fault in one row. Whoever catches it adds the file and line, and groups it with others of its `kind`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class NoAnswerError(RowError):
    """The fault of a row that holds nothing usable, as when a model refused or overflowed."""


@dataclass
class Problems:
    """The warnings about an input, and its faults, which are counted by kind with a few examples of each."""

    warnings: list[str] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, kind: str, where: str | None, message: object) -> None:
        """Count a fault. `where` is its place, or None if the message says that itself."""
        self._counts[kind] += 1
        if self._counts[kind] <= SHOWN_PER_KIND:
            self._examples.setdefault(kind, []).append(f"{where}: {message}" if where else str(message))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def report(self) -> str:
        """Return one message about all the faults, of which there must be at least one."""
        if len(self) == 1:
            return next(iter(self._examples.values()))[0]
        lines = [counted(len(self), "problem")]
        for kind, examples in self._examples.items():
            lines += ["", f"{kind} ({self._counts[kind]:,})", *(f"  {example}" for example in examples)]
            if hidden := self._counts[kind] - len(examples):
                lines.append(f"  … and {hidden:,} more")
        return "\n".join(lines)

    def raise_if_any(self) -> None:
        if self:
            raise InputError(self.report())
