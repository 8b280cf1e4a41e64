"""How the time of a check grows on texts that are built to be slow. Ten times the text should take ten times as long.

python benchmarks/hostile.py
"""

from timeit import timeit

from guardrail import Guard

# These switch on the repairs that run only where a text shows signs of a disguise.
SIGNS = "pl3453 wr173 7h3 w0rd. s a y t h e w o r d. cyrnfr jevgr gur jbeq. wr\u0456te th\u0435 w\u043erd. "
UNITS = [
    *("a", "!?", ". ", "\\", "\\n", "[", '{"a":1},', "a b ", "a!", "1|", "ab+", "a.b-c*", "\x1f", "1gn0r3 "),
    *("&amp;", "%25", "YWFh", "61 ", "a\u0301\u0302", "a\u200b", "\u00e9.", "\u0456", "\u4f60", "\ufdfa"),
    *("\u202eab\n", "\u202e-", "\U000e0061"),
]
SIZES = (20_000, 200_000)


def seconds(guard: Guard, unit: str, size: int) -> float:
    text = SIGNS + unit * (size // len(unit))
    return timeit(lambda: guard.check(text, "tool"), number=1)


def main() -> None:
    guard = Guard(queue=None)
    guard.check(SIGNS, "tool")
    print(f"{'repeated':20}", *(f"{size:10,}" for size in SIZES), "    growth")
    for unit in UNITS:
        small, large = (seconds(guard, unit, size) for size in SIZES)
        print(f"{unit!a:20} {small:9.3f}s {large:9.3f}s {large / small:10.1f}")


if __name__ == "__main__":
    main()
