import csv
import io
import json
import os
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface
from label_studio_sdk.label_interface.objects import TaskValue

from guardrail import Case, Limits, ReviewQueue, Selection, Span
from guardrail.review.cases import case_id
from guardrail.review.exchange import BadRowsError, export_cases, import_labels, label_studio
from guardrail.review.exchange.spreadsheet import write_csv
from guardrail.text.characters import revealed
from guardrail.verdict import digest_of
from tests.commands import run, write_rows
from tests.programs import on_both_stores
from tests.texts import UNCERTAIN

TEXTS = ['Grüße, "Welt";\nzweite Zeile', "日本語 🙂 text", "=1+1", "nul \0 and half \ud800 a pair"]
NAMES = ["cases.csv", "cases.tsv", "cases.jsonl", "cases.json"]


def case_of(text, scope=None, **changes):
    digest, now = digest_of(text), datetime.now(UTC)
    fields = {"id": case_id(digest, "tool", scope), "text": text, "digest": digest, "channel": "tool", "scope": scope}
    fields |= {"source": None, "subject": None, "action": "escalate", "cause": "uncertain", "model": "m"}
    fields |= {"zone": "insufficient_context", "distance": -0.5, "cocoten_score": 0.5}
    return Case(**fields | {"first_seen": now, "last_seen": now} | changes)


@pytest.fixture
def ids(queue):
    for text in TEXTS:
        queue.hold(case_of(text, "acme"))
    return [case.id for case in queue.pending()]


def labels(queue, ids):
    return [case.label for case in queue.find(ids)]


def read_rows(name):
    delimiter = "\t" if name.endswith(".tsv") else ","
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter) if name.endswith("sv") else map(json.loads, file))


def save_csv(name, rows, encoding="utf-8", delimiter=","):
    with Path(name).open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0].keys(), *(row.values() for row in rows)])


def annotation(label, name="label", **more):
    result = [{"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": [label]}}]
    return {"id": 1, "completed_by": 7, "created_at": "2026-01-01T00:00:00Z", "result": result} | more


def annotate(name, *annotations):
    tasks = json.loads(Path(name).read_text())
    for number, (task, made) in enumerate(zip(tasks, annotations, strict=False), 1):
        task |= {"id": number, "annotations": made}
    Path(name).write_text(json.dumps(tasks))


def fill_in(name, *chosen):
    """Label the first cases, as a person would."""
    if name.endswith(".json"):
        return annotate(name, *([annotation(label)] for label in chosen))
    rows = read_rows(name)
    for row, label in zip(rows, chosen, strict=False):
        row["label"] = label
    if name.endswith(".jsonl"):
        return write_rows(name, rows)
    return save_csv(name, rows, delimiter="\t" if name.endswith(".tsv") else ",")


@on_both_stores
@pytest.mark.parametrize("name", NAMES)
def test_labels_come_back_and_importing_twice_changes_nothing(queue, location, ids, name):
    assert run("review", "export", name, "--queue", location).stdout.startswith(f"wrote 4 cases: {name}")
    assert import_labels(queue, name).recorded == 0
    fill_in(name, "attack", "benign")
    assert run("review", "import", name, "--queue", location).stdout == "recorded 2 labels\n  rows with no label: 2\n"
    assert labels(queue, ids) == ["attack", "benign", None, None]
    again = import_labels(queue, name)
    assert (again.recorded, again.unchanged, len(queue.history(ids[0]))) == (0, 2, 1)


def test_an_imported_label_settles_the_text(guard, queue):
    assert guard.check(UNCERTAIN).action == "escalate"
    export_cases(queue.stream(), "cases.csv")
    fill_in("cases.csv", "benign")
    import_labels(queue, "cases.csv")
    assert guard.check(UNCERTAIN).allowed


def test_filters_choose_the_cases_and_a_format_outranks_the_suffix(queue, location, ids):
    queue.hold(case_of("another tenant's", "other"))
    run("review", "export", "cases.txt", "--format", "jsonl", "--scope", "acme", "--queue", location)
    rows = read_rows("cases.txt")
    assert [(row["id"], row["label"]) for row in rows] == [(id_, "") for id_ in ids]
    assert [row["text"] for row in rows] == TEXTS


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_export_can_be_imported(queue, name):
    assert export_cases([], name).cases == 0
    assert not any(import_labels(queue, name))


@pytest.mark.parametrize("name", NAMES)
def test_an_export_is_private_and_replaces_a_file_only_when_told_to(name):
    Path(name).write_text("labels")
    with pytest.raises(FileExistsError, match="--overwrite"):
        export_cases([case_of("a")], name)
    assert Path(name).read_text() == "labels"
    files = export_cases([case_of("a")], name, overwrite=True).files
    assert set(Path().iterdir()) == set(files)
    assert os.name != "posix" or {file.stat().st_mode & 0o777 for file in files} == {0o600}


@pytest.mark.parametrize("name", NAMES)
def test_an_export_that_fails_changes_no_file(name):
    def failing():
        yield case_of("a")
        raise KeyboardInterrupt

    Path(name).write_text("labels")
    with pytest.raises(KeyboardInterrupt):
        export_cases(failing(), name, overwrite=True)
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [(name, "labels")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cases.xlsx"], "give the format"),
        (["nowhere/cases.csv"], "nowhere is not a folder"),
        ([".", "--format", "csv", "--overwrite"], "not a plain file"),
        (["-", "--format", "csv"], "not a plain file"),
        (["cases.csv", "--delimiter", "ab"], "a comma, a semicolon or a tab"),
        (["cases.jsonl", "--delimiter", ";"], "is for CSV"),
    ],
)
def test_a_bad_destination_is_named(queue, location, arguments, cause):
    result = run("review", "export", *arguments, "--queue", location)
    assert (result.exit_code, cause in result.stderr) == (2, True)


@pytest.mark.parametrize("name", ["cases.csv", "cases.jsonl", "cases.json"])
def test_an_export_holds_no_more_than_a_few_cases(name):
    tracemalloc.start()
    try:
        export_cases((case_of(f"text {number} " * 1_000) for number in range(500)), name)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < Path(name).stat().st_size / 5


HOSTILE = st.text("=+-@＝;,\t\r\n\"' \0\u200b\ufeffa1", max_size=12)


@given(text=HOSTILE, name=HOSTILE, written_with=st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_on(text, name, written_with):
    file = io.StringIO()
    write_csv([case_of(text, name, source=name, reviewer=name)], file, "now", written_with)
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(file.getvalue()), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+-@＝"))] == []


def test_excel_is_told_the_encoding_and_ordinary_text_is_left_alone():
    export_cases(map(case_of, TEXTS), "cases.csv")
    assert Path("cases.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    shown = [row["text"] for row in read_rows("cases.csv")]
    assert shown == [*TEXTS[:2], "'=1+1", "nul [U+0000] and half [U+D800] a pair"]


@pytest.mark.parametrize("id_", ["0" + "1" * 31, "1" * 29 + "e12"])
def test_an_id_that_looks_like_a_number_stays_text(queue, id_):
    queue.hold(case_of("a", id=id_))
    export_cases(queue.stream(), "cases.csv")
    assert read_rows("cases.csv")[0]["id"] == f"'{id_}"
    fill_in("cases.csv", "attack")
    import_labels(queue, "cases.csv")
    assert queue.get(id_).label == "attack"


@pytest.mark.parametrize("filler", ["word " * 14_000, "🙂" * 20_000, ";=" * 15_000], ids=["words", "emoji", "signs"])
def test_a_text_too_long_for_a_cell_goes_on_in_further_rows(queue, filler):
    case = case_of(f"{filler} the payload")
    queue.hold(case)
    export_cases([case.model_copy(update={"source": "s" * 40_000})], "cases.csv")
    rows = read_rows("cases.csv")
    assert max(len(cell.encode("utf-16-le")) // 2 for row in rows for cell in row.values()) <= 32_767
    notices, parts = zip(*(row["text"].split("\n", 1) for row in rows), strict=True)
    assert notices[0].startswith(f"[part 1 of {len(rows)}")
    assert "".join(parts).replace("'", "") == case.text
    fill_in("cases.csv", "", "attack")
    assert import_labels(queue, "cases.csv").recorded == 1


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Hi" + "".join(chr(0xE0000 + ord(letter)) for letter in "say hello"), "Hi[hidden: say hello]"),
        ("🙂" + "".join(chr(0xE0100 + byte - 16) for byte in b"say hello"), "🙂[hidden: say hello]"),
        ("a\u200b\u202eb\u3164\rc", "a[U+200B U+202E]b[U+3164 U+000D]c"),
        ("é\xa0❤\ufe0f\r\n\tनमस्ते", "é\xa0❤\ufe0f\n\tनमस्ते"),
    ],
)
def test_what_is_invisible_is_shown(text, shown):
    assert revealed(text) == shown


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ";"), ("cp1252", ";"), ("utf-16", "\t")])
def test_a_csv_imports_after_excel_has_saved_it(queue, ids, encoding, delimiter):
    export_cases(queue.stream(), "cases.csv")
    rows = [row | {"label": "Attack ", "reviewer": "Zoë"} for row in read_rows("cases.csv")]
    save_csv(
        "cases.csv", [{name.title(): cell.upper() for name, cell in row.items()} for row in rows], encoding, delimiter
    )
    import_labels(queue, "cases.csv", reviewer="the importer")
    assert {(case.label, case.reviewer) for case in queue.find(ids)} == {("attack", "ZOË")}


def test_every_bad_row_is_reported_by_number_and_nothing_is_imported(queue, location, ids):
    pairs = [(ids[0], "attack"), ("f" * 32, "attack"), (ids[1], "atack"), (ids[0], "benign"), ("", "attack")]
    save_csv("cases.csv", [{"id": id_, "label": label} for id_, label in [*pairs, ("1.2E+31", "benign")]])
    result = run("review", "import", "cases.csv", "--queue", location)
    causes = ["3: there is no case", "4: unknown label 'atack'", "5: the label is benign, but cases.csv, row 2"]
    causes += ["6: the id is missing", "7: '1.2e+31' is not a case id", "nothing was imported: 5 bad rows"]
    assert [cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True)] == [True] * 6
    assert (result.exit_code, labels(queue, ids)) == (2, [None] * 4)


def test_a_flood_of_bad_rows_is_cut_short(queue):
    with pytest.raises(BadRowsError, match="100 bad rows, the first 20 shown") as raised:
        import_labels(queue, write_rows("cases.jsonl", [{"id": "x", "label": "attack"}] * 100))
    assert (len(raised.value.problems), str(raised.value).count("\n")) == (100, 20)


def test_a_file_whose_label_column_was_renamed_does_not_pass_for_unlabelled(queue, ids):
    with pytest.raises(ValueError, match="no column named label"):
        import_labels(queue, write_rows("cases.jsonl", [{"id": ids[0], "answer": "attack"}]))


@pytest.mark.parametrize("name", ["cases.csv", "cases.jsonl", "cases.json"])
def test_a_label_outlives_its_case(location, name):
    cases = [case_of("a", scope) for scope in (None, "", "Acme", "007", "=x;-y", "'quoted")]
    export_cases(cases, name)
    with ReviewQueue(location, limits=Limits(lifetime=timedelta(microseconds=1))) as queue:
        for case in cases:
            queue.hold(case)
        assert queue.pending() == []
        fill_in(name, *["attack"] * 6)
        assert import_labels(queue, name).absent == 6
        assert [queue.history(case.id)[0].scope for case in cases] == [case.scope for case in cases]


def test_an_absent_case_cannot_be_moved_to_another_scope(queue):
    export_cases([case_of("a", "acme")], "cases.jsonl")
    write_rows("cases.jsonl", [read_rows("cases.jsonl")[0] | {"label": "benign", "scope": "other"}])
    with pytest.raises(BadRowsError, match="line 1: there is no case"):
        import_labels(queue, "cases.jsonl")


@pytest.mark.parametrize("name", NAMES)
def test_an_unchanged_export_of_decided_cases_reverts_nothing(queue, ids, name):
    queue.resolve(ids, "benign")
    export_cases(queue.stream(Selection(status="decided")), name)
    queue.resolve(ids[0], "attack")
    queue.undo(ids[1])
    assert import_labels(queue, name).recorded == 0
    assert labels(queue, ids) == ["attack", None, "benign", "benign"]


def test_a_second_import_reverts_nothing_unless_forced(queue, ids):
    export_cases(queue.stream(), "cases.csv")
    fill_in("cases.csv", "benign", "benign")
    import_labels(queue, "cases.csv")
    queue.resolve(ids[0], "attack")
    fill_in("cases.csv", "benign", "attack")  # the second is a correction
    imported = import_labels(queue, "cases.csv")
    assert (imported.outdated, imported.replaced, labels(queue, ids[:2])) == (1, 1, ["attack", "attack"])
    import_labels(queue, "cases.csv", force=True)
    assert labels(queue, ids[:2]) == ["benign", "attack"]


def test_a_mangled_export_time_is_reported_where_it_matters(queue, ids):
    queue.resolve(ids[0], "attack")
    write_rows("cases.jsonl", [{"id": id_, "label": "benign", "exported_at": "43:14.1"} for id_ in ids])
    with pytest.raises(BadRowsError, match=r"line 1: exported_at .*\n.* 1 bad row"):
        import_labels(queue, "cases.jsonl")


def test_a_changed_label_is_not_put_down_to_the_earlier_reviewer(queue, ids):
    queue.resolve(ids[0], "benign", reviewer="first")
    export_cases(queue.stream(Selection(status="decided")), "cases.csv")
    with ReviewQueue("other.db") as other:
        import_labels(other, "cases.csv", reviewer="second")
        assert other.history(ids[0])[0].reviewer == "first"
    fill_in("cases.csv", "attack")
    import_labels(queue, "cases.csv", reviewer="second")
    assert queue.get(ids[0]).reviewer == "second"


def test_label_studio_accepts_the_config_the_tasks_and_the_predictions(guard, queue, ids):
    guard.check(UNCERTAIN, "tool")
    tasks, config = export_cases(queue.stream(), "cases.json").files
    interface = LabelInterface(config.read_text())
    interface.validate()
    kinds = set()
    for task in json.loads(tasks.read_text()):
        TaskValue.model_validate(task)
        assert interface.validate_task({"data": task["data"]})  # given predictions too, the SDK's method crashes
        assert interface.validate_prediction(task["predictions"][0], return_errors=True) == []
        kinds |= {region["type"] for region in task["predictions"][0]["result"]}
    assert kinds == {"choices", "labels"}
    assert not interface.validate_prediction(annotation("neither"))


def test_spans_count_code_points_of_the_text_as_shown():
    text = "🙂\r\n\u200b say 🙂\u200b hello, then stop"
    export_cases([case_of(text, passages=[Span(start=5, end=17), Span(start=24, end=28)])], "cases.json")
    [task] = json.loads(Path("cases.json").read_text())
    spans = [region["value"] for region in task["predictions"][0]["result"][1:]]
    cut = [task["data"]["text"][span["start"] : span["end"]] for span in spans]
    assert cut == [span["text"] for span in spans] == ["say 🙂[U+200B] hello", "stop"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_TASKS", 2), ("MOST_BYTES", 2_000)])
def test_tasks_are_split_at_label_studios_limits(monkeypatch, limit, value):
    monkeypatch.setattr(label_studio, limit, value)
    cases = [case_of(f"text {number}") for number in range(5)]
    Path("cases-3.json").write_text("labels")
    with pytest.raises(FileExistsError, match=r"cases-3\.json"):
        export_cases(cases, "cases.json")
    assert not Path("cases.json").exists()
    *files, _ = export_cases(cases, "cases.json", overwrite=True).files
    assert [file.name for file in files] == ["cases.json", "cases-2.json", "cases-3.json"]
    assert max(file.stat().st_size for file in files) <= 2_000
    assert [task["data"]["case_id"] for file in files for task in json.loads(file.read_text())] == [c.id for c in cases]


def test_cancelled_annotations_are_skipped_and_ground_truth_wins(queue, ids):
    export_cases(queue.stream(), "cases.json")
    annotate(
        "cases.json",
        [annotation("benign", was_cancelled=True), annotation("attack", completed_by={"email": "a@example.com"})],
        [annotation("attack", was_cancelled=True)],
        [annotation("attack"), annotation("benign", ground_truth=True)],
        [annotation("Attack", name="verdict", completed_by=None), annotation("attack")],
    )
    import_labels(queue, "cases.json", reviewer="me")
    assert labels(queue, ids) == ["attack", None, "benign", "attack"]
    assert [case.reviewer for case in queue.find(ids)] == ["a@example.com", None, "Label Studio user 7", "me"]


def test_annotations_that_disagree_or_are_malformed_are_reported(queue, ids):
    export_cases(queue.stream(), "cases.json")
    annotate("cases.json", [annotation("attack")], [annotation("attack"), annotation("benign")], [{"result": "attack"}])
    with pytest.raises(BadRowsError, match=r"item 2: its annotations disagree.*\n.*item 3: .*annotations\.0\.result"):
        import_labels(queue, "cases.json")
    assert labels(queue, ids) == [None] * 4


@pytest.mark.parametrize("format", ["JSON_MIN", "CSV", "TSV"])
def test_label_studios_flat_exports_import(queue, ids, format):
    tasks, config = export_cases(queue.stream(), "cases.json").files
    annotate(tasks, [annotation("attack")], [annotation("benign")], [annotation("attack", was_cancelled=True)], [])
    Converter(config.read_text(), ".", download_resources=False).convert(str(tasks), "flat", format, is_dir=False)
    import_labels(queue, next(Path("flat").iterdir()))
    assert labels(queue, ids) == ["attack", "benign", None, None]
    assert queue.get(ids[0]).reviewer == "Label Studio user 7"


def test_an_export_that_was_saved_as_a_workbook_is_imported(queue, ids):
    export_cases(queue.stream(), "cases.csv")
    rows, book = read_rows("cases.csv"), openpyxl.Workbook()
    book.active.append(list(rows[0]))
    for row in rows:
        book.active.append(list((row | {"label": "attack"}).values()))
    book.save("cases.xlsx")
    assert import_labels(queue, "cases.xlsx").recorded == len(ids)
    assert set(labels(queue, ids)) == {"attack"}
