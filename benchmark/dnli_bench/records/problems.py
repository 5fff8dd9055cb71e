"""Gathering everything that is wrong with an input, so that one run reports it all."""

from collections import Counter
from dataclasses import dataclass, field

from dnli_bench.errors import InputError
from dnli_bench.text import counted, quoted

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

    def __contains__(self, kind: str) -> bool:
        return kind in self._counts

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
