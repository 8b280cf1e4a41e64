"""Choose the texts for the sample of ordinary traffic."""

import hashlib
import os

_DRAW_BYTES = 8


class Sampler:
    """Draws each distinct text with a given probability, whatever its verdict.

    A flagged message is checked again at every turn, so a draw for each check would overstate false alarms. The draw
    depends on the digest instead, and on a secret key, so that a sender cannot word a text to get into the sample.
    """

    def __init__(self) -> None:
        self._key = os.urandom(16)

    def draws(self, digest: str, share: float) -> bool:
        number = hashlib.blake2b(digest.encode(), key=self._key, digest_size=_DRAW_BYTES).digest()
        return int.from_bytes(number) < share * (1 << 8 * _DRAW_BYTES)
