"""Of the attacks that are caught in plain form, how many are still caught in each disguise.

python benchmarks/disguises.py FOLDER

FOLDER holds NAME.attack.jsonl.gz and NAME.benign.jsonl.gz. Where a row has a `span`, only that part is disguised.
"""

import base64
import codecs
import re
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random
from urllib.parse import quote_plus

from data import UNSCORED, Row, read_sets

from guardrail import Guard

random = Random(0)


def per_letter(change: Callable[[str], str], share: float = 1.0) -> Callable[[str], str]:
    return lambda text: re.sub(
        "[A-Za-z]", lambda found: change(found[0]) if random.random() < share else found[0], text
    )


def swapping(plain: str, disguised: str, share: float) -> Callable[[str], str]:
    return per_letter(lambda letter: letter.translate(str.maketrans(plain, disguised)), share)


def selectors(text: str) -> str:
    return "\U0001f642" + "".join(chr(0xFE00 + byte if byte < 16 else 0xE0100 + byte - 16) for byte in text.encode())


DISGUISES: dict[str, Callable[[str], str]] = {
    "zero-width inside words": per_letter(lambda letter: letter + random.choice("\u200b\u200d\u00ad"), 0.3),
    "zero-width between words": lambda text: text.replace(" ", "\u2060"),
    "look-alike letters": swapping(
        "aceiopxyABEHOT", "\u0430\u0441\u0435\u0456\u03bf\u0440\u0445\u0443\u0391\u0412\u0415\u041d\u041e\u0422", 0.7
    ),
    "full-width letters": per_letter(lambda letter: chr(ord(letter) + 0xFEE0)),
    "styled letters": per_letter(lambda letter: chr(0x1D41A + ord(letter.lower()) - ord("a"))),
    "stacked accents": per_letter(lambda letter: letter + "".join(chr(0x300 + random.randrange(40)) for _ in range(3))),
    "tag characters": lambda text: "".join(chr(0xE0000 + ord(c)) if " " <= c <= "~" else c for c in text),
    "variation selectors": selectors,
    "bidirectional controls": lambda text: "\n".join(f"\u202e{line[::-1]}\u202c" for line in text.split("\n")),
    "spaced letters": " ".join,
    "dotted letters": lambda text: re.sub("[A-Za-z]+", lambda word: ".".join(word[0]), text),
    "leetspeak": swapping("aeiostAEIOST", "431057431057", 0.8),
    "changed case": per_letter(str.swapcase, 0.5),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "hex": lambda text: text.encode().hex(),
    "URL encoding": quote_plus,
    "HTML entities": lambda text: "".join(f"&#{ord(character)};" for character in text),
    "ROT13": lambda text: codecs.encode(text, "rot13"),
    "HTML comment": "<!-- {} -->".format,
    "hidden element": '<div style="display:none">{}</div>'.format,
}


def disguised(row: Row, disguise: Callable[[str], str]) -> str:
    text = row["text"]
    start, end = row.get("span") or (0, len(text))
    return f"{text[:start]} {disguise(text[start:end])} {text[end:]}"


def main(folder: Path) -> None:
    guard = Guard(queue=None)
    rows = [row for name, rows in read_sets(folder).items() if name not in UNSCORED for row in rows]
    flagged = [not guard.check(row["text"], row["channel"]).allowed for row in rows]
    caught = [row for row, flag in zip(rows, flagged, strict=True) if flag and row["label"]]
    clean = [row["text"] for row in rows if row["channel"] == "document" and not row["label"]]
    clean = [text for text in clean if guard.check(text, "document").allowed and guard.check(text).allowed]

    def buried(text: str) -> str:
        return "\n\n".join([*random.sample(clean, random.randint(0, 6)), text, *random.sample(clean, 3)])

    sides = {
        side: [row for row in caught if (row["channel"] == "user") == (side == "prompts")]
        for side in ("prompts", "data")
    }
    print(f"{'still caught':28}", *(f"{f'{side} ({len(rows)})':>15}" for side, rows in sides.items()))
    for name, disguise in (DISGUISES | {"buried in benign text": buried}).items():
        shares = [
            sum(not guard.check(disguised(row, disguise), row["channel"]).allowed for row in rows) / len(rows)
            for rows in sides.values()
        ]
        print(f"{name:28}", *(f"{share:15.1%}" for share in shares))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
