"""The errors that users see. Only `cli` turns them into exit codes."""


class DnliError(Exception):
    """The base of every error that dnli-bench raises for its user. The message says where, what, and what to do.

    >>> import dnli_bench
    >>> try:
    ...     dnli_bench.score("no-such-run.jsonl", "demo")
    ... except dnli_bench.DnliError as error:
    ...     print(type(error).__name__)
    InputError
    """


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
