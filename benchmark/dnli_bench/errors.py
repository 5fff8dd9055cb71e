"""The errors that users see. Only `cli` turns them into exit codes."""


class DnliError(Exception):
    """A failure whose message says where, what, and what to do."""


class InputError(DnliError):
    """A file or value is wrong, or a check failed."""


class UsageError(DnliError):
    """The options do not make sense together."""


class UnavailableError(DnliError):
    """Data, a model or an optional dependency cannot be had."""
