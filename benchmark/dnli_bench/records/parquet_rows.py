"""Reading rows from Parquet, through pyarrow."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

from dnli_bench.errors import InputError, UnavailableError
from dnli_bench.records.rows import Row
from dnli_bench.text import quoted

PARQUET = b"PAR1"

_PANDAS_INDEX = "__index_level_0__"


def parquet_rows(name: str, stream: BinaryIO) -> Iterator[Row]:
    """Yield the rows of a Parquet file, and close its stream.

    A row's number, from 1, stands for its line. pandas' unnamed index is the field "", as in a CSV file.
    """
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise UnavailableError(
            f'{name}: Parquet needs the parquet extra. In the dnli-bench folder, run: pip install ".[parquet]"'
        ) from error
    numbers = itertools.count(1)
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        names = ["" if column == _PANDAS_INDEX else column for column in file.schema_arrow.names]
        if repeated := [column for column in names if names.count(column) > 1]:
            raise InputError(f"{name}: two columns are named {quoted(repeated[0])}. Rename one.")
        for batch in file.iter_batches(4096, use_threads=False):
            for fields in batch.rename_columns(names).to_pylist(maps_as_pydicts="strict"):
                yield Row(next(numbers), fields, "")
    except (OSError, ValueError, KeyError, pyarrow.ArrowException) as error:
        raise InputError(f"{name}: the Parquet file is damaged or cut short. Write or copy it again.") from error
    finally:
        stream.close()
