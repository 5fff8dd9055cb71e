"""The description of a method's option, from which its value is checked and its command-line flag is made."""

import dataclasses
import numbers
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dnli_bench.errors import UsageError
from dnli_bench.text import quoted


@dataclass(frozen=True)
class Flag:
    """An annotation for a dataclass's field, as in `passes: Annotated[int, Flag(int, "How many.", minimum=1)]`.

    `kind` is bool, int, float, str, or list for a flag that may be repeated. `name` replaces the field's name.
    """

    kind: type
    help: str
    name: str | None = None
    minimum: int = 0
    maximum: int = 2**31
    choices: tuple[str, ...] = ()
    metavar: str | None = None

    def __repr__(self) -> str:
        return "Flag"  # it stands in every signature that `help` prints


@dataclass(frozen=True)
class Option:
    """A field of a dataclass that is annotated with a `Flag`."""

    field: str
    default: Any
    flag: Flag

    @property
    def name(self) -> str:
        """The flag as it is typed. A switch that is on by default is turned off with --no-NAME."""
        prefix = "--no-" if self.default is True else "--"
        return self.flag.name or prefix + self.field.replace("_", "-")

    def check(self, value: Any) -> None:
        """Refuse a value that the flag could not have given."""
        flag, wanted = self.flag, None
        if value is None and self.default is None:
            return
        if flag.choices and value not in flag.choices:
            wanted = " or ".join(flag.choices)
        elif flag.kind is bool and value not in (True, False):
            wanted = "True or False"
        elif flag.kind in (int, float):
            is_number = isinstance(value, numbers.Integral if flag.kind is int else numbers.Real)
            if not is_number or isinstance(value, bool) or not flag.minimum <= value <= flag.maximum:
                wanted = f"a {'whole number' if flag.kind is int else 'number'} from {flag.minimum} to {flag.maximum:,}"
        if wanted:
            raise UsageError(f"{self.name} (in Python, {self.field}) is {quoted(value)}. Make it {wanted}.")


def options_of(holder: Any) -> Iterator[Option]:
    """Yield the options of a dataclass, or of an instance of one."""
    for field in dataclasses.fields(holder):
        for note in typing.get_args(field.type):
            if isinstance(note, Flag):
                yield Option(field.name, field.default, note)


def check_options(holder: Any) -> None:
    """Refuse a dataclass that holds a value that its flag could not have given."""
    for option in options_of(holder):
        option.check(getattr(holder, option.field))


def flags_given(holder: Any, *fields: str) -> list[str]:
    """Return the flags of those `fields` that differ from their defaults; with no `fields`, of all that do."""
    options = [option for option in options_of(holder) if option.field in fields or not fields]
    return [option.name for option in options if getattr(holder, option.field) != option.default]


def refuse(flags: list[str], circumstance: str) -> None:
    """Refuse options that would have no effect, if there are any, so that none is ignored without a word."""
    if flags:
        raise UsageError(f"{', '.join(flags)} cannot be used {circumstance}.")


def as_tuple(values: Any) -> tuple[Any, ...]:
    """Return one value, a list of values or None as a tuple."""
    if values is None:
        return ()
    return tuple(values) if isinstance(values, list | tuple) else (values,)
