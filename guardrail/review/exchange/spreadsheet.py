"""Write CSV that a spreadsheet shows in full, and never runs as a formula."""

import csv
import re
from collections.abc import Iterable
from typing import Any, TextIO

from guardrail.review.cases import Case
from guardrail.text.characters import revealed
from guardrail.verdict import Label

DELIMITERS = ",", ";", "\t"
# The first column takes the byte-order row, so that scripts which do not expect one still find the others.
_COLUMNS = (
    "order id label text channel source action zone leaning margin cocoten_score deciding_words count first_seen "
    "reviewer scope digest exported_at"
).split()
_UNTRUSTED_COLUMNS = "source", "deciding_words", "reviewer", "scope"
_CELL_UNITS = 32_767  # Excel's limit, in UTF-16
_PART_CHARACTERS = 16_000  # fits a cell even if each takes two units, or gains an apostrophe

_SIGN = "[-=+@\uff0d\uff1d\uff0b\uff20]"  # East Asian versions of Excel take the full-width ones too
_SKIPPED = '[ "\xa0\u3000]*+'
_NOT_KEPT_AS_TEXT = re.compile(rf"[\t\n']|{_SKIPPED}{_SIGN}|(?:\d[\d .,:/%e+-]*|true|false)\Z", re.IGNORECASE)
# With the wrong delimiter a spreadsheet misses the quotes, and any of these then starts a cell.
_FORMULA_INSIDE = {
    delimiter: re.compile(f"[\n{''.join(DELIMITERS).replace(delimiter, '')}]{_SKIPPED}(?={_SIGN})")
    for delimiter in DELIMITERS
}
_APOSTROPHE_ADDED = re.compile(f"^'|'(?={_SIGN})")


def write_csv(cases: Iterable[Case], file: TextIO, exported_at: str, delimiter: str) -> None:
    file.write("\ufeff")  # without it, Excel reads UTF-8 as the machine's code page
    writer = csv.DictWriter(file, _COLUMNS, delimiter=delimiter)
    writer.writeheader()
    for order, case in enumerate(cases, 1):
        row: dict[str, Any] = case_fields(case) | {"order": order, "label": case.label, "reviewer": case.reviewer or ""}
        row |= {name: _cell(_shortened(revealed(row[name])), delimiter) for name in _UNTRUSTED_COLUMNS}
        row |= {"id": _cell(case.id, delimiter), "digest": _cell(case.digest, delimiter), "exported_at": exported_at}
        for part in _parts(revealed(case.text), delimiter):
            writer.writerow(row | {"text": part})
            row["label"] = None  # so that changing the label in the first row contradicts no other row


def leaning(case: Case) -> Label:
    """Return the label on whose side of the boundary the case lies. One with no scores was stopped as an attack."""
    return Label.ATTACK if case.distance > 0 or not case.is_scored else Label.BENIGN


def case_fields(case: Case) -> dict[str, Any]:
    """Return what an export says of a case, apart from its text.

    The channel, scope and digest let an import verify the id after the case has expired.
    """
    return {
        "channel": case.channel,
        "source": case.source or "",
        "action": case.action,
        "zone": case.zone,
        "leaning": leaning(case),
        "margin": round(abs(case.distance), 3),
        "cocoten_score": round(case.cocoten_score, 3),
        "deciding_words": " ".join(case.text[token.start : token.end] for token in case.tokens),
        "count": case.count,
        "first_seen": case.first_seen.isoformat(timespec="seconds"),
        "scope": case.scope or "",
        "digest": case.digest,
    }


def unescaped(cell: str) -> str:
    """Return a cell without the apostrophes that `_cell` added."""
    return _APOSTROPHE_ADDED.sub("", cell)


def _cell(text: str, delimiter: str) -> str:
    """Put an apostrophe before whatever could be taken for a formula, or be rewritten as a number or a date."""
    text = _FORMULA_INSIDE[delimiter].sub(lambda start: f"{start[0]}'", text)
    return f"'{text}" if _NOT_KEPT_AS_TEXT.match(text) else text


def _shortened(name: str) -> str:
    return name if len(name) <= _PART_CHARACTERS else f"{name[:_PART_CHARACTERS]}[...]"


def _parts(text: str, delimiter: str) -> list[str]:
    """Return the text's cell, or if it is too long for one, a cell for each of several rows."""
    whole = _cell(text, delimiter)
    if len(whole.encode("utf-16-le")) <= 2 * _CELL_UNITS:
        return [whole]
    parts = [text[start : start + _PART_CHARACTERS] for start in range(0, len(text), _PART_CHARACTERS)]
    return [
        _cell(f"[part {number} of {len(parts)}: read every row with this id]\n{part}", delimiter)
        for number, part in enumerate(parts, 1)
    ]
