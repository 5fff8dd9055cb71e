"""Copying the input's rows into the files of a split, byte for byte and in their order."""

import codecs
import io
import re
from collections.abc import Mapping, Sequence

from dnli_bench.audit.inputs import InputFile
from dnli_bench.errors import InputError
from dnli_bench.records.problems import Problems
from dnli_bench.records.rows import KEY

SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".parquet")

_BYTE_ORDER_MARK = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")  # as the reader counts lines


def suffix_of(files: Sequence[InputFile]) -> str:
    """Return the suffix for the files of a split, or raise an InputError if the rows cannot be copied unchanged."""
    first = files[0]
    for file in files:
        if (file.header, file.form == "parquet") != (first.header, first.form == "parquet"):
            raise InputError(
                f"{file.name}: its format or header differs from that of {first.name}. Make them the same."
            )
        if file.form != "parquet" and any(KEY in row.fields or not row.raw for row in file.rows):
            raise InputError(f"{file.name}: its rows cannot be copied out of this layout unchanged. Use JSON Lines.")
    if first.form == "parquet":
        return ".parquet"
    if first.header is not None:
        return ".tsv" if "\t" in first.header else ".csv"
    return ".json" if any("\n" in row.raw for file in files for row in file.rows) else ".jsonl"


def _codec(file: InputFile) -> str:
    """Return a codec that encodes the file's text back to the very same bytes.

    For UTF-16 and UTF-32 it names the byte order, so that a byte order mark is kept as a character.
    """
    if file.encoding in ("utf_16", "utf_32"):
        return file.encoding + ("_le" if file.content.startswith(codecs.BOM_LE) else "_be")
    return file.encoding or "utf_8"


def _as_written(file: InputFile) -> tuple[str, list[str], str]:
    """Return what comes before a text file's rows, each row with its line end, and the file's usual line end."""
    text = file.content.decode(_codec(file))
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    lines = _LINE.findall(text.lstrip(_BYTE_ORDER_MARK).rstrip("\x1a"))
    usual_end = lines[0][1] or "\n"
    whole = [line.lstrip(_BYTE_ORDER_MARK) + (end or usual_end) for line, end in lines]
    if file.form == "json":
        return mark, [row.raw.replace("\n", usual_end) + usual_end for row in file.rows], usual_end
    rows = ["".join(whole[row.line - 1 : row.line + row.raw.count("\n")]) for row in file.rows]
    return mark + (file.header + usual_end if file.header else ""), rows, usual_end


def _text_parts(
    files: Sequence[InputFile], parts: Sequence[str], as_array: bool, problems: Problems
) -> dict[str, bytes]:
    """Return the content of each part, given the part of every row. `as_array` joins the rows as a JSON array."""
    written = [_as_written(file) for file in files]
    start, _, end = written[0]
    used = {_codec(file) for file in files if not (file.content.isascii() and _codec(file) == "utf_8")} or {"utf_8"}
    if len(used) > 1:
        problems.warn("The files differ in encoding, so the parts are written as UTF-8.")
    codec = used.pop() if len(used) == 1 else "utf_8"
    rows: dict[str, list[str]] = {part: [] for part in parts}
    all_rows = [row for _, rows_of_file, _ in written for row in rows_of_file]
    for part, row in zip(parts, all_rows, strict=True):
        rows[part].append(row)

    def joined(lines: list[str]) -> str:
        if not as_array:
            return "".join(lines)
        elements = f",{end}".join(line.rstrip() for line in lines)
        return f"[{end}{elements}{end}]{end}"

    return {part: (start + joined(lines)).encode(codec) for part, lines in rows.items()}


def _parquet_parts(files: Sequence[InputFile], parts: Sequence[str]) -> dict[str, bytes]:
    """Return the content of each part as a Parquet file, given the part of every row."""
    import pyarrow
    import pyarrow.parquet

    tables = []
    for file in files:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.content)).read()
        tables.append(table.take([row.line - 1 for row in file.rows]))
        if not table.schema.equals(tables[0].schema):
            raise InputError(f"{file.name}: its columns differ from those of {files[0].name}. Make them the same.")
    whole, contents = pyarrow.concat_tables(tables), {}
    for part in dict.fromkeys(parts):
        pyarrow.parquet.write_table(whole.filter([each == part for each in parts]), out := io.BytesIO())
        contents[part] = out.getvalue()
    return contents


def copy_parts(files: Sequence[InputFile], part_of: Mapping[str, str], problems: Problems) -> dict[str, bytes]:
    """Return the content of each part of a split, given the part of each annotator."""
    suffix, parts = suffix_of(files), [part_of[name] for file in files for name in file.annotators]
    if suffix == ".parquet":
        return _parquet_parts(files, parts)
    return _text_parts(files, parts, suffix == ".json", problems)
