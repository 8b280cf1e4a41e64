"""CoCoTen: count word pairs, decompose the stacked counts, and spread a few labels among near neighbours.

"CoCoTen: Detecting Adversarial Inputs to Large Language Models through Latent Space Features of Contextual
Co-occurrence Tensors". Screening uses only `pairs` and `scorer`. The other modules are for fitting.
"""
