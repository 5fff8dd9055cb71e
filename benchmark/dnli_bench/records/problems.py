"""Everything wrong with an input, gathered so that one run reports it all."""

from collections import Counter
from dataclasses import dataclass, field

from dnli_bench.errors import InputError
from dnli_bench.text import counted, quoted

SHOWN_PER_KIND = 5


def place(source: str, line: int, uid: str | None = None) -> str:
    return f"{source}:{line}" + ("" if uid is None else f": uid {quoted(uid)}")


class RowError(InputError):
    """One row's fault. Whoever catches it knows the file and line."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class NoAnswerError(RowError):
    """The row holds nothing usable, as when a model refused or overflowed."""


@dataclass
class Problems:
    warnings: list[str] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self._counts.total()

    def __contains__(self, kind: str) -> bool:
        return kind in self._counts

    def add(self, kind: str, where: str | None, message: object) -> None:
        """`where` is None if the message says that itself."""
        self._counts[kind] += 1
        if self._counts[kind] <= SHOWN_PER_KIND:
            self._examples.setdefault(kind, []).append(f"{where}: {message}" if where else str(message))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def raise_if_any(self) -> None:
        if not self:
            return
        if len(self) == 1:
            raise InputError(next(iter(self._examples.values()))[0])
        lines = [counted(len(self), "problem")]
        for kind, examples in self._examples.items():
            lines += ["", f"{kind} ({self._counts[kind]:,})", *(f"  {example}" for example in examples)]
            if hidden := self._counts[kind] - len(examples):
                lines.append(f"  … and {hidden:,} more")
        raise InputError("\n".join(lines))
