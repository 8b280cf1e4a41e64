"""Distil static word vectors from a multilingual sentence encoder.

A word and its translations get similar vectors, so what the encoder learns in English carries to other languages.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.decomposition import PCA

from guardrail._utils.arrays import Floats, unit_rows
from guardrail.text import Tokens

TEACHER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WORD_COUNT = 90_000
MEANING_SIZE = 192
_FEWEST_TEXTS = 3  # a word in fewer texts is probably a name or an id, and is no part of a language
_WORD_START = "\u2581"  # how the teacher's tokenizer marks a piece that begins a word
_TRAIT_SCALE = 0.7


class Vocabulary(NamedTuple):
    words: list[str]
    """The commonest first."""
    vectors: Floats
    """Each word's meaning, then its rarity, whether it is punctuation and whether it is ASCII."""
    pieces: list[str]
    """The teacher's word pieces, as they are written."""


def distil_vocabulary(texts: Sequence[str], seed: int) -> Vocabulary:
    """The words that are common in `texts`, filled up with the teacher's own."""
    teacher = SentenceTransformer(TEACHER, device="cpu")
    numbers = teacher.tokenizer.get_vocab()
    pieces = sorted(numbers, key=numbers.get)  # the teacher numbers its pieces by frequency
    spellings = _common_spellings(texts)
    ranks = {word: rank for rank, word in enumerate(spellings)}
    for rank, piece in enumerate(pieces):
        spelling = piece.removeprefix(_WORD_START)
        words = Tokens(spelling).words
        if len(words) == 1 and (piece != spelling or len(spelling) == 1):
            spellings.setdefault(words[0], spelling)
            ranks[words[0]] = min(rank, ranks.get(words[0], rank))  # so that another language's common words are common

    words = list(spellings)[:WORD_COUNT]
    meanings = teacher.encode([spellings[word] for word in words], batch_size=512)
    meanings = unit_rows(PCA(MEANING_SIZE, whiten=True, random_state=seed).fit_transform(unit_rows(meanings)))
    # Meaning alone cannot tell a sentence from a string of rare words that a search has put together.
    rarity = np.log([ranks[word] + 10 for word in words])
    traits = [(rarity - rarity.min()) / np.ptp(rarity) - 0.5]
    traits += [[not word[0].isalnum() for word in words], [word.isascii() for word in words]]
    vectors = np.hstack([meanings, np.transpose(traits) * _TRAIT_SCALE], dtype=np.float32, casting="same_kind")
    return Vocabulary(words, vectors, [piece.replace(_WORD_START, " ") for piece in pieces])


def _common_spellings(texts: Sequence[str]) -> dict[str, str]:
    """Each common word with its usual spelling: the teacher needs the accents and vowel signs that folding drops."""
    text_counts: Counter[str] = Counter()
    spelling_counts: Counter[tuple[str, str]] = Counter()
    for tokens in map(Tokens, texts):
        text_counts.update(dict.fromkeys(tokens.words, 1))
        spellings = (tokens.text[start:end].lower() for start, end in tokens.offsets.tolist())
        spelling_counts.update(zip(tokens.words, spellings, strict=True))
    usual = dict(pair for pair, _ in reversed(spelling_counts.most_common()) if "\\" not in pair[1])
    return {word: usual.get(word, word) for word, count in text_counts.most_common() if count >= _FEWEST_TEXTS}
