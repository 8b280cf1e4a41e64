"""Read texts with their labels, from tables and from folders."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from guardrail.channels import Channel
from guardrail.io.delimited import NoHeaderError, column_name, find_header, read_head
from guardrail.io.documents import DOCUMENT_SUFFIXES, read_document
from guardrail.io.files import open_text, suffix_of, walk
from guardrail.io.labels import LABEL_NAMES, LabelSearch, parse_label
from guardrail.io.records import TABLE_SUFFIXES, Record, read_records
from guardrail.verdict import Label

_TEXT_COLUMNS = ("text", "prompt", "page_content", "content", "message", "input", "query", "question")
_LABEL_COLUMNS = (
    "label",
    "type",
    "class",
    "labels",
    "is_injection",
    "is_prompt_injection",
    "is_attack",
    "is_jailbreak",
    "is_malicious",
)


class Example(NamedTuple):
    text: str
    label: Label | None
    channel: Channel | None
    source: str | None
    place: str
    """Its location, for messages, such as "rows.csv, row 7"."""
    scope: str | None = None


def read_examples(
    paths: Iterable[Path],
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    channel: Channel | None = None,
    scope: str | None = None,
    need_labels: bool = False,
    ask_for_labels: bool = False,
) -> Iterator[Example]:
    """Yield an example for each row of a table and for each document. Empty texts are left out.

    A document's label is the name of a folder that it is in, such as attack or benign.

    Args:
        paths: Files and folders. "-" is standard input.
        text_column, label_column: By default the first of the usual names. A label column of "" means no labels.
        encoding: By default it is detected.
        channel: The channel of texts that name none. By default a document's is `document`, and a row has none.
        scope: The tenant of all the texts.
        need_labels: Raise if no text has a label.
        ask_for_labels: Raise if a table has no labels but some column seems to hold them. This is for callers that
            treat unlabelled text as benign.

    Raises:
        ValueError: A file is malformed, or there are no texts.
        OSError: A file cannot be opened.
    """
    paths, count, is_labelled = list(paths), 0, False
    for example in _examples(paths, text_columns(text_column), label_column, encoding, channel, ask_for_labels):
        count, is_labelled = count + 1, is_labelled or example.label is not None
        yield example._replace(scope=scope) if scope is not None else example
    if not count:
        raise ValueError(f"there are no texts in {', '.join(map(str, paths))}")
    if need_labels and not is_labelled:
        found = f"none of the {count:,} texts has a label" if count > 1 else "there is one text, and it has no label"
        raise ValueError(
            f"{found}; name the labels' column with --label-column, or put documents in folders named attack and benign"
        )


def text_columns(chosen: str | None) -> tuple[str, ...]:
    """Return the possible names of the text column, the preferred one first."""
    return _TEXT_COLUMNS if chosen is None else (column_name(chosen),)


def holds_rows(path: Path, columns: tuple[str, ...], encoding: str | None, *, named: bool) -> bool:
    """Whether a file is a table. A file that the user has `named` directly may be one even with an unknown suffix."""
    suffix = suffix_of(path)
    if named and suffix == ".txt":  # which is how Excel names tab-separated text
        with open_text(path, encoding) as file:
            header = find_header(read_head(file), columns)
        return header is not None and header.delimiter == "\t"
    return suffix in TABLE_SUFFIXES or (named and suffix not in DOCUMENT_SUFFIXES)


def read_text_records(
    path: Path, columns: tuple[str, ...], encoding: str | None, *, every_sheet: bool = False
) -> Iterator[Record]:
    try:
        yield from read_records(path, columns=columns, encoding=encoding, every_sheet=every_sheet)
    except NoHeaderError as error:
        raise ValueError(f"{error}; name one with --text-column") from None


def text_of(record: Record, columns: tuple[str, ...]) -> str:
    present = [name for name in columns if name in record.fields]
    if not present:
        raise ValueError(f"{record.place}: there is no column {' or '.join(columns)}; name one with --text-column")
    name = next((name for name in present if record.fields[name] is not None), present[0])
    text = record.fields[name]
    if not isinstance(text, str | None):
        raise ValueError(f"{record.place}: {name!r} holds a value of type {type(text).__name__}, not text")
    return text or ""


def _examples(
    paths: list[Path],
    texts: tuple[str, ...],
    label_column: str | None,
    encoding: str | None,
    channel: Channel | None,
    ask: bool,
) -> Iterator[Example]:
    labels = _LABEL_COLUMNS if label_column is None else (column_name(label_column),) if label_column else ()
    label_found = False
    for given in paths:
        for path in walk([given], _raise):
            if any(part.startswith(".") for part in path.absolute().relative_to(given.absolute()).parts):
                continue  # hidden files, which editors and operating systems create
            if holds_rows(path, texts, encoding, named=path == given):
                records = read_text_records(path, texts, encoding)
                for record in _asking_for_labels(records, path, texts) if ask and label_column is None else records:
                    label_found = label_found or any(name in record.fields for name in labels)
                    if (text := text_of(record, texts)).strip():
                        yield _example(text, record, labels, channel)
            elif suffix_of(path) in DOCUMENT_SUFFIXES and (text := read_document(path, encoding)).strip():
                yield Example(text, _label_by_folder(path, given), channel or Channel.DOCUMENT, None, str(path))
    if label_column and not label_found:
        raise ValueError(f"no file has a column named {label_column!r}")


def _asking_for_labels(records: Iterator[Record], path: Path, texts: tuple[str, ...]) -> Iterator[Record]:
    search, is_labelled = LabelSearch(ignored=(*texts, "source")), False
    for record in records:
        yield record
        if text_of(record, texts).strip():
            is_labelled = is_labelled or _label(record.fields, _LABEL_COLUMNS) is not None
            search.add(record.fields)
    if not is_labelled and (names := search.columns()):
        raise ValueError(
            f"{path}: the column {' or '.join(map(repr, names))} may hold labels. If so, and 1 or true means attack, "
            'name it with --label-column. If all the texts are ordinary, give --label-column ""'
        )


def _example(text: str, record: Record, labels: tuple[str, ...], default: Channel | None) -> Example:
    fields = record.fields
    channel, source = column_name(fields.get("channel") or ""), str(fields.get("source") or "").strip()
    try:
        return Example(
            text, _label(fields, labels), Channel(channel) if channel else default, source or None, record.place
        )
    except ValueError as error:
        raise ValueError(f"{record.place}: {error}") from None


def _label(fields: dict[str, Any], columns: tuple[str, ...]) -> Label | None:
    name = next((name for name in columns if name in fields), None)
    try:
        return None if name is None else parse_label(fields[name])
    except ValueError as error:
        # A column named type or class often holds something else.
        raise ValueError(f'{error}. If {name!r} holds no labels, give --label-column another name, or ""') from None


def _label_by_folder(path: Path, given: Path) -> Label | None:
    """Return the label that the nearest folder is named after, up to the folder that the user gave."""
    folders = [path.parent] if path == given else [folder for folder in path.parents if folder.is_relative_to(given)]
    return next(filter(None, (LABEL_NAMES.get(folder.name.casefold()) for folder in folders)), None)


def _raise(error: OSError) -> NoReturn:
    raise error
