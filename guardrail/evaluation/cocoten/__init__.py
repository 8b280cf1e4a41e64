"""The CoCoTen paper's study, on any corpus: few labels, sweeps, pictures and lexical centrality."""
