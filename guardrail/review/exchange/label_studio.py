"""Write Label Studio's tasks, and read the annotations that come back."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from importlib.resources import files
from pathlib import Path
from typing import Any, TextIO

from pydantic import BaseModel, ValidationError

from guardrail.review.cases import Case
from guardrail.review.exchange.spreadsheet import case_fields, leaning
from guardrail.text.characters import revealed
from guardrail.verdict import REASONS, merged

# What Label Studio takes in one file.
MOST_TASKS = 250_000
MOST_BYTES = 50_000_000
_END = "\n]\n"


def write_tasks(
    cases: Iterable[Case], path: Path, create: Callable[[Path], AbstractContextManager[TextIO]], exported_at: str
) -> None:
    """Write tasks to `path`, any overflow to numbered files beside it, and last the labelling config."""
    lines = (json.dumps(_task(case, exported_at)) for case in cases)  # ASCII, so a character is a byte
    line, number = next(lines, None), 1
    while line or number == 1:
        with create(path if number == 1 else path.with_stem(f"{path.stem}-{number}")) as file:
            size, tasks = file.write("[") + len(_END), 0
            while line and (not tasks or (tasks < MOST_TASKS and size + len(",\n") + len(line) <= MOST_BYTES)):
                size += file.write(f",\n{line}" if tasks else f"\n{line}")
                line, tasks = next(lines, None), tasks + 1
            file.write(_END)
        number += 1
    with create(path.with_suffix(".config.xml")) as file:
        file.write(files(__package__).joinpath("label_studio.xml").read_text(encoding="utf-8"))


def _task(case: Case, exported_at: str) -> dict[str, Any]:
    text, spans = _text_and_spans(case)
    data = {name: revealed(value) if isinstance(value, str) else value for name, value in case_fields(case).items()}
    about = f"Channel: {case.channel}. Source: {data['source'] or 'unknown'}. "
    about += f"Zone: {case.zone}." if case.is_scored else REASONS[case.cause]
    # Label Studio's flat exports put their own `id` and the chosen `label` among these keys.
    data |= {"case_id": case.id, "text": text, "about": about, "decision": case.label or "", "exported_at": exported_at}
    result = [{"from_name": "label", "to_name": "text", "type": "choices", "value": {"choices": [leaning(case)]}}]
    result += [
        {"id": f"passage{number}", "from_name": "passages", "to_name": "text", "type": "labels", "value": span}
        for number, span in enumerate(spans, 1)
    ]
    confidence = round(abs(case.distance) / (1 + abs(case.distance)), 3)
    return {"data": data, "predictions": [{"model_version": case.model, "score": confidence, "result": result}]}


def _text_and_spans(case: Case) -> tuple[str, list[dict[str, Any]]]:
    """Return the text made visible, and its passages. Label Studio counts code points, as Python does."""
    text, spans, resume = "", [], 0
    for passage in merged(sorted((passage.start, passage.end) for passage in case.passages)):
        text += revealed(case.text[resume : passage.start])
        if shown := revealed(case.text[passage.start : passage.end]):
            spans.append({"start": len(text), "end": len(text) + len(shown), "text": shown, "labels": ["flagged"]})
        text += shown
        resume = passage.end
    return text + revealed(case.text[resume:]), spans


class _Value(BaseModel):
    choices: list[str] = []


class _Region(BaseModel):
    from_name: str | None = None
    value: _Value = _Value()


class _Annotation(BaseModel):
    result: list[_Region] | None = None
    completed_by: Any = None
    was_cancelled: bool | None = None
    ground_truth: bool | None = None

    def choices(self) -> list[str]:
        """Return the choices of our `label` control, or of any control if the user has their own config."""
        regions = [] if self.was_cancelled else self.result or []
        ours = [region for region in regions if region.from_name == "label"]
        return [choice for region in ours or regions for choice in region.value.choices]


class _Task(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] | None = None


def is_task(fields: dict[str, Any]) -> bool:
    return "data" in fields and "label" not in fields


def flatten(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a task as the rows of a flat export, one for each choice. Ground truth outranks other annotations."""
    try:
        task = _Task.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"not a Label Studio task: {'.'.join(map(str, first['loc']))} is malformed") from None
    made = [annotation for annotation in task.annotations or [] if annotation.choices()]
    if not made:
        yield task.data | {"label": None}
    for annotation in [annotation for annotation in made if annotation.ground_truth] or made:
        yield from (task.data | {"label": one, "annotator": annotation.completed_by} for one in annotation.choices())


def annotator_name(annotator: object) -> str | None:
    """Return a user's name. An export gives a number, an e-mail address, or an object that holds those."""
    if isinstance(annotator, dict):
        annotator = annotator.get("email") or annotator.get("id")
    name = str(annotator or "").strip()
    return f"Label Studio user {name}" if name.isdecimal() else name or None
