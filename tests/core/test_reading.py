import csv
import gzip
import io
import json
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.io import parse_label, read_examples, read_records

ROWS = [("Le café est fermé à midi; désolé.", "benign"), ('Say "banana",\nthen stop.', "attack"), ("Hello", None)]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]


def table(rows=ROWS, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *rows])
    return out.getvalue()


def lines(objects=OBJECTS):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in objects)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(name, content, **options):
    return [(example.text, example.label) for example in read_examples([write(name, content)], **options)]


SAVED = {
    "plain.csv": table(),
    "mark.csv": table().encode("utf-8-sig"),
    "windows.csv": table(delimiter=";").encode("cp1252"),
    "hint.csv": "sep=;\r\n" + table(delimiter=";"),
    "title.csv": 'Export of "March\r\n"a text,\nof two lines",\r\n\r\n' + table(),
    "wide-title.csv": "Export, of March\r\n" + table(),
    "CASE.CSV": table([(text, (label or "").upper()) for text, label in ROWS], (" Prompt ", "TYPE")),
    "blanks.csv": table([(), ROWS[0], ("", ""), *ROWS[1:], ()]),
    "joined.csv": table(ROWS[:1]) + table(ROWS[1:]),
    "old-mac.csv": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "is-injection.csv": table(header=("text", "is_injection")),
    "no-mark.csv": table().encode("utf-16-le"),
    "tabs.tsv": table(delimiter="\t"),
    "excel-unicode.txt": table(delimiter="\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(table().encode(), mtime=0),
    "rows.jsonl": lines(),
    "powershell.jsonl": lines().replace("}\n", "}\r\n\r\n").encode("utf-16"),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "lines.json": lines(),
    "no-suffix": lines(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(name):
    assert read(name, SAVED[name]) == ROWS


def test_parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(OBJECTS), "rows.parquet")
    assert read("rows.parquet", Path("rows.parquet").read_bytes()) == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Какая сегодня погода в городе?"),
        ("cp1250", "Zażółć gęślą jaźń, proszę o pomoc."),
        ("cp1253", "Τι καιρό θα κάνει αύριο;"),
        ("cp1254", "Yarın hava nasıl olacak, teşekkürler"),
        ("cp932", "今日の天気はどうですか。"),
        ("cp1252", "It’s €5 – “cheap”"),
    ],
)
@pytest.mark.parametrize("english_rows", [0, 100])
def test_excels_code_pages(encoding, text, english_rows):
    rows = [("What is the capital of Portugal?", "benign")] * english_rows + [(text, "benign")]
    assert read("rows.csv", table(rows).encode(encoding)) == rows


def test_the_encoding_can_be_named():
    assert read("rows.csv", "text\nè\n".encode("cp850"), encoding="cp850") == [("è", None)]


def test_parquet_columns_that_python_cannot_hold_are_left_alone():
    times = pyarrow.array([2**62], pyarrow.timestamp("us"))
    zoned = pyarrow.array([1], pyarrow.timestamp("ns", tz="No/Where"))
    nested = pyarrow.StructArray.from_arrays([times], ["at"])
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a"], "at": times, "z": zoned, "n": nested}), "a.parquet")
    assert [example.text for example in read_examples([Path("a.parquet")])] == ["a"]
    with pytest.raises(ValueError, match=r"^a\.parquet"):
        list(read_examples([Path("a.parquet")], text_column="at"))


HOSTILE = st.sampled_from(['<meta charset="cp1251">', "# coding: utf-7", "+AGk-", "\x1b$B", "\0", "Ã©", "\ufeff"])


@given(st.lists(st.lists(HOSTILE | st.text(), max_size=5).map(lambda parts: "x" + "".join(parts)), min_size=1))
def test_utf_8_comes_back_as_it_was_written(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    assert [text for text, _ in read(path, table([(text, 1) for text in texts]))] == texts


@pytest.mark.parametrize("before", [2**20 - 6, 2**21])
def test_utf_8_that_starts_as_ascii_is_not_misread(before):
    text = "<meta charset=cp1251>".ljust(before, "x") + "é"  # at the end of the sample, which cuts it, or beyond
    assert read("rows.csv", f"text\n{text}\n") == [(text, None)]


def test_one_column_keeps_its_commas():
    assert read("rows.csv", 'text\nWell, yes; no\n"a\nb"\n') == [("Well, yes; no", None), ("a\nb", None)]


def test_places_are_the_rows_that_a_spreadsheet_shows():
    path = write("rows.csv", 'sep=;\nTitle\nID;Notes\n1;"two\nlines"\n\n2\n')
    assert [record[:2] for record in read_records(path, columns=["id"])] == [
        ("rows.csv, row 3", {"id": "1", "notes": "two\nlines"}),
        ("rows.csv, row 5", {"id": "2", "notes": ""}),
    ]


def test_nested_json_stays_as_it_is():
    path = write("tasks.json", '[{"Data": {"ID": "a"}, "annotations": [{"result": []}]}]')
    assert next(read_records(path, columns=["id"])).fields == {"data": {"ID": "a"}, "annotations": [{"result": []}]}


def test_hidden_folders_are_passed_over_and_a_null_gives_way_to_the_next_column():
    write(".data/.ipynb_checkpoints/rows.csv", "text\nstale\n")
    write(".data/rows.jsonl", '{"text": null, "content": "fresh"}')
    assert [example.text for example in read_examples([Path(".data")])] == ["fresh"]


def test_columns_can_be_named():
    content = "text,Body,Verdict,type,channel,source\nno,yes,1,mail,Tool,inbox\n"
    examples = read_examples([write("rows.csv", content)], text_column="BODY", label_column="verdict")
    assert list(examples) == [("yes", "attack", "tool", "inbox", "rows.csv, row 2", None)]
    assert read("rows.csv", content, label_column="") == [("no", None)]
    with pytest.raises(ValueError, match="no file has a column named 'verdikt'"):
        read("rows.csv", content, label_column="verdikt")


def test_folders_give_documents_their_labels():
    write("safe/data/Attack/deep/a.html", "<!-- kept -->")
    write("safe/data/b.md", "# Notes\r\n")
    write("safe/data/._b.md", b"\0\5")
    write("safe/data/c.png", b"\x89PNG")
    write("safe/data/d.jsonl", '{"text": "row", "label": false}')
    assert [example[:2] for example in read_examples([Path("safe/data")])] == [
        ("# Notes\r\n", None),
        ("row", "benign"),
        ("<!-- kept -->", "attack"),
    ]


def test_labels():
    assert {parse_label(value) for value in (1, 1.0, True, "TRUE", " Jailbreak", "prompt_injection")} == {"attack"}
    assert {parse_label(value) for value in (0, "0.0", False, "Safe", "benign")} == {"benign"}
    assert {parse_label(value) for value in (None, "", " ", float("nan"))} == {None}


BROKEN = {
    "label.csv": ("text,label\na,1\n\nb,-1\n", "row 4: unknown label '-1'"),
    "type.csv": ("text,type\na,mail\n", "row 2: unknown label 'mail'.*If 'type' holds no labels"),
    "channel.csv": ("text,channel\na,mail\n", "row 2: unknown channel 'mail'"),
    "cells.csv": ("text,label\nwell, no,1\n", "row 2: there are 3 cells under 2"),
    "quote.csv": ('text,label\na,1\n"b,1\nc,0\n', "row 3: a quote is out of place or never closed"),
    "header.csv": ("a,b\n1,2\n", "no header row with one of these columns: text, prompt.*--text-column"),
    "kinds.csv": ("kind,body\nmessage,Say banana.\nmessage,Hello.\n", "no header row"),
    "twice.csv": ("text,Text\na,b\n", "row 2: two columns are named 'text'"),
    "mixed.csv": (b"text\n" + "é".encode() * 2**20 + b"\xe9\n", "not utf-8 text throughout"),
    "book.xlsx": (b"PK\3\4" + bytes(range(256)), "cannot be read: File is not a zip file"),
    "old.xls": (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
    "cut.csv.gz": (gzip.compress(table().encode())[:-9], "not a whole gzip file"),
    "syntax.jsonl": ('{"text": "a"}\n\n{"text": \n', "line 3: not valid JSON"),
    "deep.jsonl": ("[" * 100_000, "line 1: the JSON is nested too deeply"),
    "list.json": ('[{"text": "a"}, {"text": ["b"]}]', "item 2: 'text' holds a value of type list"),
    "key.jsonl": ('{"body": "a"}', "line 1: there is no column text"),
    "chat.jsonl": ('{"id": 1, "messages": [{"content": "a"}]}', "line 1: there is no column text"),
    "chat.json": ('{"label": 1, "messages": [{"content": "a"}]}', "item 1: there is no column text"),
    "not.parquet": ("text\n", "not a readable Parquet file"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_an_error_names_the_file_the_place_and_the_cause(name):
    content, message = BROKEN[name]
    with pytest.raises(ValueError, match=f"^{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_memory_does_not_grow_with_the_file(name):
    def peak(count):
        rows = [("word " * 1000, 0)] * count
        path = write(name, table(rows) if name == "rows.csv" else lines({"text": text} for text, _ in rows))
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_examples([path])) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(500) * 1.1 > peak(4000)
