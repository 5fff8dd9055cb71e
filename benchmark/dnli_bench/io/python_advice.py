"""Telling a caller in Python what to write where an error message names a command's flag.

The readers word their messages for the command line, and do not know who called them.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from dnli_bench.io.errors import DnliError
from dnli_bench.io.messages import listed

ARGUMENT_FOR_FLAG = {
    "--task": "task=",
    "--split": "split=",
    "--label-order": "label_order=",
    "--allow-partial": "allow_partial=True",
    "--system": "system=",
    "--data-dir": "data_dir=",
    "--columns": "columns=",
    "--invalid": "invalid=",
    "--smooth": "smooth=",
    "--by": "by=",
    "--metric": "metrics=",
    "--gold": "task=load_gold(FILE)",
    "--gold-labels": "load_gold(FILE, labels=…)",
    "--gold-columns": "load_gold(FILE, columns=…)",
    "--gold-dev": "load_gold(FILE, dev=…)",
    "--drop-vote": "load_gold(FILE, drop_votes=…)",
    "--ordinal": "load_gold(FILE, ordinal=True)",
}
"""What `score`, `compare` and `table` take in place of each flag of their commands."""

_FLAG_OR_NAMING = re.compile(r"(?<![\w-])(?:--[a-z-]+|NAME=)")


@contextmanager
def advice_for_python(spellings: Mapping[str, str] = ARGUMENT_FOR_FLAG) -> Iterator[None]:
    """End the message of any error in the block with how Python spells each of the flags that the message names."""
    try:
        yield
    except DnliError as error:
        named = [flag for flag in dict.fromkeys(_FLAG_OR_NAMING.findall(str(error))) if flag in spellings]
        if named:
            equivalents = listed([f"{flag} is `{spellings[flag]}`" for flag in named])
            error.args = (f"{error}\nIn Python, {equivalents}.",)
        raise
