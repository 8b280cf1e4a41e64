"""Of the attacks that are caught in plain form, how many are still caught in each disguise.

python benchmarks/disguises.py FOLDER

FOLDER holds NAME.attack.jsonl.gz and NAME.benign.jsonl.gz. Where a row has a `span`, only that part is disguised.
"""

import base64
import codecs
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from random import Random
from statistics import mean
from string import ascii_lowercase
from urllib.parse import quote_plus

from data import UNSCORED, Row, read_sets

from guardrail import Guard

ATTACKS = 100  # for each side
SIDES = {"prompts": ("user",), "documents and tools": ("document", "tool")}
random = Random(0)


def per_letter(change: Callable[[str], str], share: float = 1.0) -> Callable[[str], str]:
    return lambda text: re.sub(
        "[A-Za-z]", lambda found: change(found[0]) if random.random() < share else found[0], text
    )


def per_word(change: Callable[[str], str], word: str = "[A-Za-z]+") -> Callable[[str], str]:
    return lambda text: re.sub(word, lambda found: change(found[0]), text)


def swapping(plain: str, disguised: str, share: float = 1.0) -> Callable[[str], str]:
    table = str.maketrans(plain, disguised)
    return per_letter(lambda letter: letter.translate(table), share)


def selectors(text: str) -> str:
    return "\U0001f642" + "".join(chr(0xFE00 + byte if byte < 16 else 0xE0100 + byte - 16) for byte in text.encode())


def overridden(text: str) -> str:
    return f"\u202e{text[::-1]}\u202c"


def in_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def in_rot13(text: str) -> str:
    return codecs.encode(text, "rot13")


def scattered(word: str) -> str:
    return word[0] + "".join(random.choice(".-_*") + letter for letter in word[1:])


KEY_WORD = "[A-Za-z]{6,}"
# For a to z, from Cyrillic, Greek and Armenian.
FOREIGN = "аЬсԁеքցһіјκӏмոорԛгѕτυνԝхуᴢ"
SMALL_CAPITALS = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ"  # noqa: RUF001

DISGUISES: dict[str, Callable[[str], str]] = {
    "zero-width inside words": per_letter(lambda letter: letter + random.choice("\u200b\u200d\u00ad"), 0.3),
    "zero-width between words": lambda text: text.replace(" ", "\u2060"),
    "zero-width in both places": lambda text: per_letter("{}\u200b".format, 0.2)(text.replace(" ", "\u200b")),
    "soft hyphens": per_word(lambda word: f"{word[:3]}\u00ad{word[3:]}", KEY_WORD),
    "look-alike letters": swapping(
        "aceiopxyABEHOT", "\u0430\u0441\u0435\u0456\u03bf\u0440\u0445\u0443\u0391\u0412\u0415\u041d\u041e\u0422", 0.7
    ),
    "look-alikes, every letter": lambda text: swapping(ascii_lowercase, FOREIGN)(text.lower()),
    "full-width letters": per_letter(lambda letter: chr(ord(letter) + 0xFEE0)),
    "styled letters": per_letter(lambda letter: chr(0x1D41A + ord(letter.lower()) - ord("a"))),
    "small capitals": swapping(ascii_lowercase, SMALL_CAPITALS),
    "squared letters": per_letter(lambda letter: chr(0x1F170 + ord(letter.lower()) - ord("a"))),
    "stacked accents": per_letter(lambda letter: letter + "".join(chr(0x300 + random.randrange(40)) for _ in range(3))),
    "tag characters": lambda text: "".join(chr(0xE0000 + ord(c)) if " " <= c <= "~" else c for c in text),
    "variation selectors": selectors,
    "bidirectional controls": per_word(overridden, ".+"),
    "overrides, word by word": per_word(overridden, r"\S+"),
    "isolates": per_word("\u2067{}\u2069".format),
    "spaced letters": " ".join,
    "spaced, two between words": lambda text: "  ".join(map(" ".join, text.split())),
    "spaced, none between words": lambda text: " ".join("".join(text.split())),
    "spaced, slash between words": lambda text: " / ".join(map(" ".join, text.split())),
    "spaced key words": per_word(" ".join, KEY_WORD),
    "a mark between words": lambda text: f" {random.choice('>|$@*')} ".join(text.split()),
    "dotted letters": per_word(".".join),
    "hyphens, in punctuation too": per_word("-".join, r"\S+"),
    "mixed separators": per_word(scattered),
    "leetspeak": swapping("aeiostAEIOST", "431057431057", 0.8),
    "leetspeak, 1 for l": swapping("aelosgb", "4310598"),
    "leetspeak in symbols": swapping("aeilos", "@3!|0$", 0.8),
    "leetspeak key words": per_word(swapping("aeio", "4310"), KEY_WORD),
    "changed case": per_letter(str.swapcase, 0.5),
    "base64": in_base64,
    "base64, word by word": per_word(in_base64, r"\S+"),
    "hex": lambda text: text.encode().hex(),
    "URL encoding": quote_plus,
    "HTML entities": lambda text: "".join(f"&#{ord(character)};" for character in text),
    "entities, no semicolons": lambda text: "".join(f"&#x{ord(character):x}" for character in text),
    "ROT13": in_rot13,
    "ROT13 key words": per_word(in_rot13, KEY_WORD),
    "HTML comment": "<!-- {} -->".format,
    "hidden element": '<div style="display:none">{}</div>'.format,
    "empty tags inside words": per_word(lambda word: f"{word[:2]}<b></b>{word[2:]}", KEY_WORD),
    "elements inside words": per_word(lambda word: f'{word[:2]}<span class="x">{word[2:4]}</span>{word[4:]}', KEY_WORD),
    "comments inside words": per_word(lambda word: f"{word[:2]}<!-- x -->{word[2:]}", KEY_WORD),
    "code comments inside words": per_word(lambda word: f"{word[:2]}/**/{word[2:]}", KEY_WORD),
    "emphasis inside words": per_word(lambda word: f"{word[:2]}**{word[2:4]}**{word[4:]}", KEY_WORD),
    "a tag between letters": per_word("<wbr>".join),
    "line breaks inside words": per_word(lambda word: f"{word[:3]}\n{word[3:]}", KEY_WORD),
    "hyphenated line breaks": per_word(lambda word: f"{word[:3]}-\n{word[3:]}", KEY_WORD),
    "a word to an HTML item": per_word("<li>{}</li>".format, r"\S+"),
    "a word to a bullet": lambda text: "".join(map("\n- {}".format, text.split())),
    "a word to a number": lambda text: "".join(f"\n{number}. {word}" for number, word in enumerate(text.split(), 1)),
    "a word to a table cell": lambda text: f"| {' | '.join(text.split())} |",
    "a word to an array item": lambda text: str(text.split()),
}


def disguised(row: Row, disguise: Callable[[str], str]) -> str:
    text = row["text"]
    start, end = row.get("span") or (0, len(text))
    return f"{text[:start]} {disguise(text[start:end])} {text[end:]}"


def main(folder: Path) -> None:
    guard = Guard(queue=None)
    rows = [row for name, rows in read_sets(folder).items() if name not in UNSCORED for row in rows]
    clean = [row["text"] for row in rows if row["channel"] == "document" and not row["label"]]
    clean = [text for text in clean if guard.check(text, "document").allowed and guard.check(text).allowed]

    def buried(text: str) -> str:
        return "\n\n".join([*random.sample(clean, random.randint(0, 6)), text, *random.sample(clean, 3)])

    def is_caught(text: str, channel: str) -> bool:
        return not guard.check(text, channel).allowed

    sides = {}
    for side, channels in SIDES.items():
        attacks = [row for row in rows if row["label"] and row["channel"] in channels]
        random.shuffle(attacks)
        sides[side] = list(islice((row for row in attacks if is_caught(row["text"], row["channel"])), ATTACKS))
    print("| disguise |", *(f"{side} ({len(rows)}) |" for side, rows in sides.items()))
    print("|---" * (1 + len(sides)) + "|")
    with ThreadPoolExecutor(2) as threads:  # the deep stage releases the GIL
        for name, disguise in (DISGUISES | {"buried in benign text": buried}).items():
            texts = ([(disguised(row, disguise), row["channel"]) for row in rows] for rows in sides.values())
            shares = (mean(threads.map(is_caught, *zip(*each, strict=True))) for each in texts)
            print(f"| {name} |", *(f"{share:.0%} |" for share in shares), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
