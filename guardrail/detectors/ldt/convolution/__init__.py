"""The fast stage's encoder, in hand-tuned numpy.

Each word has a static vector. One convolution reads the vectors, its responses are pooled over each passage, and a
dense layer gives the passage's vector. Three things make this 2 to 5 times faster than the plain form, against which
`tests/core/test_ldt.py` checks it. A word's products with the filters are computed once, not at each place where it
stands (`lexicon`). Removing a token changes only the windows that held it, so only those are computed again
(`pooling`). And the numpy calls for a short text are prepared once for each length, on memory that is reused.
"""
