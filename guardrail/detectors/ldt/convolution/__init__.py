"""The fast stage's encoder, in hand-tuned numpy. Other code uses it only as an `Encoder`.

Each word has a static vector (`lexicon`). One convolution reads the vectors, its responses are pooled over each passage
(`pooling`), and a dense layer gives the passage's vector (`encoder`). Three things make it 2 to 5 times faster than the
plain form, which `tests/core/test_ldt.py` holds it to. A common word's products with the filters are computed once
(`terms`). Removing a token changes only the windows next to it, so only those are computed again (`occlusion`). And for
short texts the numpy calls are prepared once for each length, on memory that is reused (`routine`).
"""
