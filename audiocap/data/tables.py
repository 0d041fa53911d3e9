"""Reading CSV, TSV, JSON and JSON Lines tables, and escaping cells for spreadsheets."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from audiocap.errors import UserError

DELIMITERS = ",\t;|"
MAX_TITLE_LINES = 50
# Windows-1252 is the only Latin code page: with others, one accented letter is often misidentified.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1251", "cp1252", "gb18030", "big5hkscs", "cp932", "cp949"),
)
# Matches multiples of 4 bytes, so that UTF-16 and UTF-32 stay aligned. The bound limits the engine's stack.
_ASCII_RUN = re.compile(rb"([\t-~]{16})(?:[\t-~]{4}){1,1000}(?=[\t-~]{16})")

# Leading apostrophes are escaped too, so that unescaping is unambiguous.
_FORMULA = r"'*\s*[=+\-@]"
_ESCAPED_FORMULA = re.compile(f"'{_FORMULA}")


class FormatError(UserError):
    """A file is not of the expected type, as opposed to containing an invalid value."""


@dataclass(frozen=True)
class Row:
    location: str  # for error messages, such as "a.csv, line 3"
    cells: dict[str, str]  # by normalized column name; a JSON list or object is kept as JSON text


def read_text(path: str | Path, encodings: tuple[str, ...] = ENCODINGS) -> str:
    """Return the content of a text file in any of `encodings`."""
    import chardet  # not `lazy`, which an ONNX export's copy of this module would import at start-up

    content = Path(path).read_bytes()
    sample = _ASCII_RUN.sub(rb"\1", content)  # or English cells outweigh a few Russian or Chinese ones
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=encodings)["encoding"]
    with suppress(UnicodeDecodeError):
        if encoding and "\0" not in (text := content.decode(encoding)):
            return text
    raise FormatError(f"{path} is not a text file in a supported encoding; save it as UTF-8, such as CSV")


def read_table(path: str | Path, is_known_column: Callable[[str], object] = "file_name".__eq__) -> list[Row]:
    """Read a table. The format is detected from the content, not from the extension.

    Args:
        path: A delimited text file, JSON Lines, a JSON array of records, a JSON object that contains
            such an array (WavCaps, COCO), or a JSON object that maps file names to captions.
        is_known_column: A predicate on normalized column names. The header is the first line that
            has a known column, and it determines the delimiter.

    Returns:
        At least one row. Empty rows and repeated headers are skipped.
    """
    if rows := parse_table(path, read_text(path), is_known_column):
        return rows
    raise UserError(f"{path} has no rows")


def parse_table(path: str | Path, text: str, is_known_column: Callable[[str], object]) -> list[Row]:
    """Return the rows, if any, in the content `text` of the file `path`. See `read_table`."""
    parse_rows = _parse_json_rows if re.match(r"[\s\[]*\{", text) else _parse_csv_rows
    with prefix_errors(str(path)):
        try:
            return [
                Row(f"{path}, {location}", cells) for location, cells in parse_rows(text, is_known_column)
            ]
        except json.JSONDecodeError as error:
            raise UserError(str(error)) from None


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prepend `location` to the message of a `UserError`."""
    try:
        yield
    except UserError as error:
        raise type(error)(f"{location}: {error}") from None


def escape_formula(cell: str, *, is_path: bool = False) -> str:
    """Escape a CSV cell that a spreadsheet would evaluate. The table readers undo the escaping.

    Args:
        cell: The text to write.
        is_path: Prefix `./` instead of an apostrophe, so that the cell is still a valid relative path.
    """
    if not re.match(_FORMULA, cell):
        return cell
    return ("./" if is_path else "'") + cell


def normalize_column_name(heading: str) -> str:
    """Return `heading` in snake case: "File Name", "fileName" and "filename" are all `file_name`."""
    name = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading).casefold()).strip("_")
    return name.replace("filename", "file_name").replace("you_tube", "youtube")


def _parse_csv_rows(
    text: str, is_known_column: Callable[[str], object]
) -> Iterator[tuple[str, dict[str, str]]]:
    lines = list(io.StringIO(text, newline=""))
    header_index, delimiter, header = _find_header(lines, is_known_column)
    columns = list(map(normalize_column_name, header))
    if duplicates := {name for name in columns if name and columns.count(name) > 1}:
        raise UserError(f"line {header_index + 1} has two columns named {min(duplicates)}")

    # Some of Clotho's file names start with a space, so spaces are padding only if the header has them too.
    is_padded = f"{delimiter} " in lines[header_index]
    reader = csv.reader(
        lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=is_padded, strict=True
    )
    line_number = header_index + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise UserError(
                    f"line {line_number} has {len(cells)} cells but the header has {len(columns)}; "
                    f"put double quotes around any text that contains {delimiter!r}"
                )
            if cells != header and any(cell.strip() for cell in cells):
                values = (cell[1:] if _ESCAPED_FORMULA.match(cell) else cell for cell in cells)
                yield f"line {line_number}", dict(zip(columns, values, strict=False))
            line_number = header_index + 2 + reader.line_num
    except csv.Error as error:
        raise UserError(f"line {line_number} has a stray or unclosed double quote ({error})") from None


def _find_header(lines: list[str], is_known_column: Callable[[str], object]) -> tuple[int, str, list[str]]:
    """Return the header's line index, delimiter and headings. A line of one cell is a title."""
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for delimiter in DELIMITERS:
            header = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
            columns = list(filter(None, map(normalize_column_name, header)))
            if len(columns) > 1 and any(map(is_known_column, columns)):
                return index, delimiter, header
    first_line = next((line.strip() for line in lines if line.strip()), None)
    detail = f"it starts with {first_line[:60]!r}" if first_line else "it is empty"
    raise FormatError(f"found no header with a file_name column and at least one other; {detail}")


def _parse_json_rows(
    text: str, is_known_column: Callable[[str], object]
) -> Iterator[tuple[str, dict[str, str]]]:
    records = list(_decode_json_objects(text))
    if len(records) == 1 and not any(is_known_column(normalize_column_name(key)) for key in records[0][1]):
        nested_records = _unwrap_records(records[0][1])
        records = [(f"record {number}", record) for number, record in enumerate(nested_records, 1)]
    for location, record in records:
        yield location, {normalize_column_name(key): _format_json_cell(cell) for key, cell in record.items()}


def _decode_json_objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each top-level object of JSON Lines or of a JSON array, with its line."""
    # Numbers keep their spelling, and pandas' NaN is null.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    find_value = re.compile(r"[^\s,\[\]]").search
    start, end, line_number = 0, 0, 1
    while match := find_value(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        record, end = decoder.raw_decode(text, start)
        if not isinstance(record, dict):
            raise UserError(f"line {line_number} is not a JSON object")
        yield f"line {line_number}", record


def _unwrap_records(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the records of a JSON object that is a whole table."""
    arrays = {key: value for key, value in document.items() if _is_record_array(value)}
    if "annotations" in arrays:  # COCO, where an annotation refers to its file by id
        files = [*arrays.get("images", []), *arrays.get("audios", [])]
        file_names = {file.get("id"): file.get("file_name") for file in files}
        return [
            {"file_name": file_names.get(record.get("image_id", record.get("audio_id")))} | record
            for record in arrays["annotations"]
        ]
    for key in ("data", "audios", "predictions", "results"):
        if key in arrays:
            return arrays[key]
    return [{"file_name": name, "caption": captions} for name, captions in document.items()]


def _is_record_array(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _format_json_cell(value: Any) -> str:
    value = [_unwrap_text(item) for item in value] if isinstance(value, list) else _unwrap_text(value)
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _unwrap_text(value: Any) -> Any:
    """Return the text of an object such as `{"caption": ...}`, and any other value unchanged."""
    keys = ("caption", "text", "generated_text", "path") if isinstance(value, dict) else ()
    return next((value[key] for key in keys if key in value), value)
