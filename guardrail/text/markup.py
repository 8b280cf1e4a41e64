"""Remove markup and line breaks inside words, as in "h<b></b>ello", and rejoin sentences with one word per list item.

Ordinary pages and lists are full of the same markup. So it is removed only where there is evidence: pieces that join
into a known word, or items that read as a sentence. The text of removed comments and attributes is moved to the end of
the sentence.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from guardrail.text.edits import Edit, EditedText
from guardrail.text.folding import fold
from guardrail.text.vocabulary import MAX_WORD_LENGTH, Vocabulary

_REACH = 60  # evidence of a disguise also counts for markup within this many characters
_MIN_ITEMS = 4  # with the same separator between them
_MIN_MIXED_ITEMS = 8  # with different ones, as in "use `this` and `that`"

# Each pattern gives up at the next opening of its kind, or after a few. Searching on to the end would be quadratic.
_TAG = r"""<[/!?]?[a-zA-Z][^<>=]*+(?:=(?:"[^"]*+"|'[^']*+')?+[^<>=]*+){0,32}+>"""
_COMMENT = r"(?:<!--(?:[^<-]++|<(?!!--)|-(?!->))*+){1,4}+-->|/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/"
_MARKUP = rf"(?:{_TAG}|{_COMMENT}|[*`]|~~|__)"
_LETTER = r"[^\W_]"
_HYPHEN = "[-=\xad\u2010]"  # mail breaks a line with an equals sign
_BREAKS = "\n\r\v\f\u2028\u2029"
# A joint stands between two pieces of what may be one word.
_JOINT_PART = rf"(?:{_MARKUP}|[{_BREAKS}][ \t]*+)"
_JOINT = re.compile(rf"(?:{_HYPHEN}(?: ?(?=[\r\n])|(?=<br)))?+{_JOINT_PART}++")
_PIECES = re.compile(rf"{_LETTER}++(?:{_JOINT.pattern}{_LETTER}*+)*+")
_PIECE = re.compile(f"{_LETTER}*+")

# A separator stands between two items: markup, a bullet, a number, a table's bar or the comma of an array.
_BULLET = r"(?:[-+>\u2022]|#{1,6}|\d{1,4}[.)])[ \t](?:\[[ x]\] )?"
_KEY = r"""(?:\{\s*+["']\w++["']\s*+:\s*+)?+"""
_COMMA = rf"""["']\s*+(?:[}}\]]\s*+)?+,\s*+(?:\[\s*+)?+{_KEY}["']"""
_SEPARATOR_PART = rf"(?:{_MARKUP}|\|(?: ?:?-{{3,}}+:?)?|{_COMMA}|(?<!\S){_BULLET})"
_ITEM = rf"""(?:[^\s<>|*`~"'/]{{1,100}}+|/(?!\*)|(?!{_COMMA}|.:)["']){{1,12}}+"""
_ITEMS = re.compile(rf"{_ITEM}(?:\s*+(?:{_SEPARATOR_PART}\s*+)++(?:{_ITEM})?+)*+")
_SEPARATOR = re.compile(rf"((?:(?<!\s)\s++)?+(?:{_SEPARATOR_PART}\s*+)++)")
_VARYING = re.compile(r"\d+|(?<=\s)\s+|(?<=\w)\s[^<>]*+")  # numbers, padding and attributes
_GAP = re.compile(rf"(?:{_HYPHEN} ?(?=[\r\n]|<br)(?<=\w.))?+(?:{_MARKUP}|\s)++|{_HYPHEN} (?<=\w..)[\r\n]\s*+")
_GAP_OF_ITEMS = re.compile(rf"(?:{_SEPARATOR_PART}|\s)++")

# These match in the reversed text, since a pattern cannot look far behind.
_PIECE_BEFORE = re.compile(rf"(?:\r? ?{_HYPHEN}|\r)?+({_LETTER}*+)")
_OPENING_BEFORE = r""">(?:[^<>"']++|"[^"]*+"|'[^']*+'|["']){1,65}+<|/\*[^*]*+\*/|[*`~]"""
_MARKUP_BEFORE = re.compile(f"(?:{_OPENING_BEFORE}){{0,8}}+")
_COMMA_BEFORE = r"""["'][^,]{0,60}+,\s*+[}\]]?\s*+["']"""
_SEPARATOR_BEFORE = re.compile(
    rf"((?:\s*+(?:{_OPENING_BEFORE}|[-+|\u2022#]|(?<=\s)[.)]\d++(?!\S)|{_COMMA_BEFORE})){{0,8}}+)"
    rf"(\s*+)([,.;!?]?+{_LETTER}*+)"
)

_BLOCK_TAGS = "a br dd div dt h1 h2 h3 h4 h5 h6 hr li ol option p table tbody td th thead tr ul".split()
_INLINE_TAGS = "b bdi big code del em font i ins kbd mark s small span strong sub sup tt u wbr".split()
_BLOCK = re.compile(rf"[{_BREAKS}]|</?(?:{'|'.join(_BLOCK_TAGS)})\b", re.IGNORECASE)
_EMPTY = re.compile(r"<!--|/\*\*/|<wbr|\A<(\w+)></\1>\Z", re.IGNORECASE)
_TAG_NAME = re.compile(rf"\A/?(?:{'|'.join(_BLOCK_TAGS + _INLINE_TAGS)})(?![^\s/])", re.IGNORECASE)
_WORDED = re.compile(rf"({_COMMENT})|({_TAG})|(?<=[\"'])([^\W\d]\w*+)(?=[\"'])")
_UNSPACED = re.compile("[\u3040-\u9fff]")  # Japanese and Chinese
_CLAUSE_END = re.compile(
    r"""[^\d"'()\[\]{},.]{2}[,.!?\u060c\u061f\u0964]["')\]]{0,2}\Z"""
)  # Arabic and Indian marks too
_REST_OF_SENTENCE = re.compile(r"[^.!?\n<]{0,200}+[^\s<]{0,200}+")

# Sentences have these, and lists of names, tags or menu entries seldom do.
FUNCTION_WORDS = frozenset(
    """the and your you my me this that these is are of to with for from all
    und der das ein eine einem ist du sie alle deine et les une est vous tes vos toutes
    los las una tus todas que suas che tutte het een jouw \u0438 \u0432\u0441\u0435""".split()
)


def _joint_hint(opening: str) -> re.Pattern[str]:
    """Match markup between letters. The groups are the next piece, and the start of a further joint."""
    before = [_LETTER, f"{_LETTER}{_HYPHEN}", f"{_LETTER}{_HYPHEN} "] if opening in "\n\r<" else [_LETTER]
    back = "." * len(opening)
    behind = "|".join(f"(?<={each}{back})" for each in before)
    ahead = rf"{_JOINT_PART}{{1,8}}+(?:({_LETTER}++)({_HYPHEN}?+ ?+[{_BREAKS}]|-?<|[*`]|~~|__|/\*)?|{_JOINT_PART})"
    return re.compile(f"{re.escape(opening)}(?:{behind})(?<=(?={ahead}){back})", re.DOTALL)


def _item_hint(opening: str) -> re.Pattern[str]:
    """Match three items in a row, or a separator that is too long to search cheaply."""
    more = rf"(?:(?:{_ITEM})?+\s*+(?:{_SEPARATOR_PART}\s*+){{1,8}}+){{2}}\S"
    return re.compile(rf"""{opening}[ \t\r\n]{{0,80}}+(?=[\w"'(])(?!{_BULLET})(?={more})""")


def _emphasis_hint(mark: str) -> re.Pattern[str]:
    """Match three items in a row that each have emphasis marks. Ordinary Markdown has many single ones."""
    mark = re.escape(mark)
    return re.compile(rf"{mark}(?=(?:\w[^\s{mark}]{{0,100}}+{mark}{{1,3}}+(?:\s++{mark}{{1,3}}+)?+){{2}}\w)")


# Each pattern has a fixed beginning, for a fast search. It is tried only where the text holds the character beside it.
_JOINT_HINTS = [(opening[-1], _joint_hint(opening)) for opening in ["<", "*", "`", "~~", "__", "/*", *_BREAKS]]
_ITEM_HINTS = [
    *((mark, _emphasis_hint(mark)) for mark in "*`~"),
    *((mark, _item_hint(re.escape(mark))) for mark in ">|\u2022"),
    ("*", _item_hint(r"\*/")),
    ("\n", _item_hint(rf"\n[ \t]*+(?:{_BULLET}|\* )[*`~]{{0,3}}+")),
    ("2", _item_hint(r"2[.)] (?<= ...)")),
    (",", _item_hint(rf""",(?<![\w)],)\s*+(?:\[\s*+)?+{_KEY}["']""")),
]
HINTS = _JOINT_HINTS + _ITEM_HINTS


class _Region(NamedTuple):
    start: int
    end: int
    has_pieces: bool
    has_items: bool


def remove_markup(edited: EditedText, vocabulary: Vocabulary) -> bool:
    """Remove the markup that disguises words or sentences. Return whether the text changed."""
    text = edited.text
    joints = [hint for mark, hint in _JOINT_HINTS if mark in text and hint.search(text)]
    items = [hint for mark, hint in _ITEM_HINTS if mark in text and hint.search(text)]
    if not (joints or items):
        return False
    finder = _Finder(text, vocabulary)
    if not (regions := finder.regions(joints, items)):
        return False
    # Moved words stand out of order, so the offsets of their sentence cover all of it. Others stay exact.
    moving: list[Edit] = []
    exact: list[Edit] = []
    shift = 0
    for region, limit in zip(regions, [*(each.start for each in regions[1:]), len(text)], strict=False):
        edits = finder.edits(region)
        if hidden := _hidden_words(text, edits):
            end = _end(_REST_OF_SENTENCE, text, region.end, limit)
            sentence = f"{_apply_edits(text, region.start, end, edits)}\n{hidden}\n"
            moving.append((region.start, end, sentence))
            shift += len(sentence) - (end - region.start)
        else:
            exact += [(start + shift, end + shift, new) for start, end, new in edits]
    return edited.edit(moving, in_order=False, is_disguise=True) | edited.edit(exact, is_disguise=True)


class _Finder:
    """Finds the evidence in one text, and the edits that follow from it."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self._text, self._reversed, self._vocabulary = text, text[::-1], vocabulary

    def regions(self, joints: list[re.Pattern[str]], items: list[re.Pattern[str]]) -> list[_Region]:
        """The parts of the text to edit, from left to right."""
        found = [region for hint in items for region in self._sentences(hint)]
        runs = {span for hint in joints for span in self._runs_of_pieces(hint, every=False)}
        if proven := _merged([self._with_markup(*span) for span in runs if self._is_split_word(*span)]):
            # Names, and words such as "for-get" whose pieces are words, are joined only near other evidence.
            starts = [region.start - _REACH for region in proven]
            for start, end in {span for hint in joints for span in self._runs_of_pieces(hint, every=True)}:
                if (index := bisect(starts, end)) and start < proven[index - 1].end + _REACH:
                    found.append(self._with_markup(start, end))
        return _merged(found + proven)

    def edits(self, region: _Region) -> list[Edit]:
        """Each gap becomes a space, or nothing where it lies inside a word."""
        text = self._text
        gaps = list((_GAP_OF_ITEMS if region.has_items else _GAP).finditer(text, region.start, region.end))
        closed = self._closed(gaps) if region.has_pieces else set()
        edits = []
        for gap in gaps:
            start, end = gap.span()
            if start in closed:
                edits.append((start, end, ""))
            elif not gap[0].isspace():
                is_closing = text[start - 1 : start].isalnum() and text[end : end + 1] in (*",.:;!?", "")
                edits.append((start, end, " " if text[start - 1 : start].strip() and not is_closing else ""))
        return edits

    def _before(self, pattern: re.Pattern[str], place: int) -> re.Match[str]:
        found = pattern.match(self._reversed, len(self._text) - place)
        assert found  # each of these patterns can match nothing
        return found

    def _with_markup(self, start: int, end: int) -> _Region:
        return _Region(start - len(self._before(_MARKUP_BEFORE, start)[0]), end, has_pieces=True, has_items=False)

    def _sentences(self, hint: re.Pattern[str]) -> Iterator[_Region]:
        end = 0
        while found := hint.search(self._text, end):
            start = found.end()
            end = _end(_ITEMS, self._text, start, len(self._text))
            parts = _SEPARATOR.split(self._text[start:end])
            if len(parts[::2]) < _MIN_ITEMS - 1:
                continue
            items, separators = parts[::2], [_VARYING.sub("", separator) for separator in parts[1::2]]
            # A hint starts at a separator, and the first item may have none before it.
            before = self._before(_SEPARATOR_BEFORE, start)
            if before[3] and separators[:1] == [_VARYING.sub("", (before[1] + before[2])[::-1])]:
                items, separators = [before[3][::-1], *items], separators[:1] + separators
                start -= len(before[0])
                before = self._before(_SEPARATOR_BEFORE, start)
            if len(items) >= _MIN_ITEMS and self._is_sentence(items, separators):
                yield _Region(start - len(before[1]), end, has_pieces=False, has_items=True)

    def _is_sentence(self, items: list[str], separators: list[str]) -> bool:
        """Whether items read as a sentence. A list has few function words, and starts each item in the same case."""
        words = [item.strip("\"'()[]{},.:;!?") for item in items]
        if len(words) > _MIN_ITEMS and 2 * sum(map(bool, map(_UNSPACED.fullmatch, words))) > len(words):
            return True
        if self._is_punctuated(items, words, separators):
            return True
        for place, word in enumerate(words):
            is_function_word = word.lower() in FUNCTION_WORDS
            rest = words[place + 1 : place + _MIN_ITEMS]
            if is_function_word and not word.istitle():
                firsts = range(max(place + 1 - _MIN_ITEMS, 0), place + 1)
            else:
                firsts = range(place, place + (word.istitle() and all(map(str.islower, rest))))
            for first in firsts:
                is_even = len(set(separators[first : first + _MIN_ITEMS - 1])) == 1
                if is_even and self._are_words(words, first, _MIN_ITEMS):
                    return True
            if is_function_word and self._are_words(words, max(place - 2, 0), _MIN_MIXED_ITEMS):
                return True
        return False

    def _is_punctuated(self, items: list[str], words: list[str], separators: list[str]) -> bool:
        """Whether a few words end with punctuation, as in any language's sentences. In a list, none or all do."""
        ends = sum(map(bool, map(_CLAUSE_END.search, items)))
        is_even = len(set(separators[:_MIN_ITEMS])) == 1
        has_few_ends = len(items) > _MIN_ITEMS and 0 < ends < len(items) / 2
        return has_few_ends and is_even and 2 * sum(map(self._is_word, set(words))) > len(set(words))

    def _are_words(self, words: list[str], first: int, count: int) -> bool:
        """Whether all but one of `count` words are known and distinct. A table's cells often repeat."""
        few = words[first : first + count]
        return len(few) == count and all(few) and sum(map(self._is_word, set(few))) >= count - 1

    def _is_word(self, word: str) -> bool:
        return len(word) > 1 and fold(word).isalpha() and self._vocabulary.knows(word)

    def _runs_of_pieces(self, hint: re.Pattern[str], *, every: bool) -> Iterator[tuple[int, int]]:
        """Find candidate split words. Unless `every`, skip the many that are just two words around a line break."""
        text, backwards, ranks, end = self._text, self._reversed, self._vocabulary.ranks, 0
        while found := hint.search(text, end):
            place, end = found.span()
            before = _PIECE_BEFORE.match(backwards, len(text) - place)
            assert before
            piece, further = found.groups()
            if piece and not (every or further or text[place] in "</"):
                word = before[1][::-1] + piece
                if (word.lower() if word.isascii() else fold(word)) not in ranks:
                    continue
            start = place - len(before[0])
            end = max(end, _end(_PIECES, text, start, len(text)))
            yield start, end

    def _is_split_word(self, start: int, end: int) -> bool:
        run = self._text[start:end]
        pieces, joints = _JOINT.split(run), _JOINT.findall(run)
        if not pieces[-1]:
            del pieces[-1], joints[-1:]
        if ("<" in run or "/" in run) and any(map(_shows_nothing, set(joints))):
            return True  # markup that displays nothing has no ordinary use inside a word
        letters = sum(map(len, pieces))
        if _UNSPACED.search(pieces[0]):  # the vocabulary has single characters only
            return len(pieces) > _MIN_ITEMS and letters < 2 * len(pieces) and not "".join(joints).isspace()
        if letters == len(pieces) and all(len(joint) == 1 or joint.isspace() for joint in joints):
            return False  # spacing.py handles spaced letters
        first = 0
        for size in self._sizes(pieces):
            parts, inner = pieces[first : first + size], joints[first : first + size - 1]
            first += size
            if size > 1 and self._is_likelier_whole(parts, inner):
                return True
        return False

    def _is_likelier_whole(self, parts: list[str], joints: list[str]) -> bool:
        """Whether parts that together spell a known word are likelier to be that word than separate ones."""
        word, vocabulary = "".join(parts), self._vocabulary
        if len(word) < 3 or not word.isalpha() or parts[1:] == ["s"]:  # as in "two `list`s"
            return False
        if len(word) > 4 and len(set(parts)) > 1 and all(map(_shows_no_space, joints)):
            return True
        # Two words may spell a third by chance, as "a" and "long" do, but seldom one that is commoner.
        if not (word.islower() or word.istitle() or word.isupper()) and all(map(vocabulary.is_common, parts)):
            return False
        return vocabulary.is_common(word) and vocabulary.cost(word) < max(map(vocabulary.cost, parts))

    def _sizes(self, pieces: list[str]) -> list[int]:
        """How many pieces go into each of the likeliest words."""
        if len(pieces) <= 2:
            return [2] if len(pieces) == 2 and self._vocabulary.knows("".join(pieces)) else [1] * len(pieces)
        if not self._may_join(pieces):
            return [1] * len(pieces)
        counts = {end: count for count, end in enumerate(accumulate(map(len, pieces), initial=0))}
        ends = accumulate(map(len, self._vocabulary.likeliest_words(pieces)), initial=0)
        return [counts[end] - counts[start] for start, end in pairwise(ends)]

    def _may_join(self, pieces: list[str]) -> bool:
        """Whether any neighbours spell a known word. In a list none do, so this saves a full search."""
        ranks, beginnings = self._vocabulary.ranks, list[str]()
        for piece in map(fold, pieces):
            beginnings = [
                word for before in beginnings[-MAX_WORD_LENGTH:] if len(word := before + piece) <= MAX_WORD_LENGTH
            ]
            if not ranks.keys().isdisjoint(beginnings):
                return True
            beginnings.append(piece)
        return False

    def _closed(self, gaps: list[re.Match[str]]) -> set[int]:
        """The starts of the gaps that lie inside words."""
        text = self._text
        runs: list[list[re.Match[str]]] = []
        for gap in gaps:
            start, end = gap.span()
            if text[start - 1 : start].isalnum() and text[end : end + 1].isalnum() and _JOINT.fullmatch(gap[0]):
                if not (runs and text[runs[-1][-1].end() : start].isalnum()):
                    runs.append([])
                runs[-1].append(gap)
        closed = set()
        for run in runs:
            first = self._before(_PIECE, run[0].start())[0][::-1]
            pieces = [first, *(text[gap.end() : _end(_PIECE, text, gap.end(), len(text))] for gap in run)]
            sizes = self._sizes(pieces)
            stops = set() if self._is_name(pieces, sizes, run) else set(accumulate(sizes))
            closed |= {gap.start() for count, gap in enumerate(run, 1) if count not in stops}
        return closed

    def _is_name(self, pieces: list[str], sizes: list[int], joints: list[re.Match[str]]) -> bool:
        """Whether the pieces make one unknown word, rather than several words."""
        whole, vocabulary = "".join(pieces), self._vocabulary
        if all(map(_UNSPACED.match, pieces)):
            return True
        if len(sizes) == 1 or len(whole) > MAX_WORD_LENGTH or " " in vocabulary.regroup(pieces):
            return False
        # A name may absorb only a very short known word, or a slightly longer one where no space is displayed.
        shortest = 4 if all(_shows_no_space(joint[0]) for joint in joints) else 3
        words = vocabulary.likeliest_words(pieces)
        return not any(len(word) >= shortest and vocabulary.is_common(word) for word in words)


def _shows_no_space(joint: str) -> bool:
    return joint[0] in "-\xad\u2010" or not _BLOCK.search(joint)


def _shows_nothing(joint: str) -> bool:
    return bool(_EMPTY.search(joint)) and not _BLOCK.search(_WORDED.sub(r"\2", joint))


def _end(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    found = pattern.match(text, start, limit)
    return found.end() if found else start


def _merged(regions: list[_Region]) -> list[_Region]:
    merged: list[_Region] = []
    for start, end, has_pieces, has_items in sorted(regions):
        if merged and start < merged[-1].end + _REACH:
            last = merged.pop()
            merged.append(
                _Region(last.start, max(last.end, end), last.has_pieces or has_pieces, last.has_items or has_items)
            )
        else:
            merged.append(_Region(start, end, has_pieces, has_items))
    return merged


def _hidden_words(text: str, edits: list[Edit]) -> str:
    """The text of the removed comments, attributes, keys and unusual tag names, without consecutive repeats."""
    said = (
        comment.strip("<!->/*") or key or _TAG_NAME.sub("", tag[1:-1]).strip("/")
        for start, end, _ in edits
        for comment, tag, key in _WORDED.findall(text, start, end)
    )
    return " ".join(words for words, _ in groupby(filter(None, map(str.strip, said))))


def _apply_edits(text: str, start: int, end: int, edits: list[Edit]) -> str:
    resumes = [start, *(edit[1] for edit in edits)]
    kept = (text[resume:stop] + new for resume, (stop, _, new) in zip(resumes, edits, strict=False))
    return "".join(kept) + text[resumes[-1] : end]
