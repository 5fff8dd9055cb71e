"""The flags that a message offers."""

import re
import shlex


def offered(message, flag="--gold-columns"):
    """Return each value of the flag, as a shell would hand it over when it is pasted."""
    return [shlex.split(value)[0] for value in re.findall(rf"""{flag} ((?:'[^']*'|"'")+|\S+=\S+)""", message)]
