"""Cut a run of tokens into passages, so that a short attack is not drowned by a long text."""


def passage_bounds(token_count: int, length: int) -> list[tuple[int, int]]:
    """The (start, stop) of passages of `length` tokens that overlap by half.

    Any run of up to `length / 2` tokens lies whole in some passage. An empty text has one empty passage.
    """
    stride = length // 2
    return [(start, min(start + length, token_count)) for start in range(0, max(token_count - stride, 1), stride)]
