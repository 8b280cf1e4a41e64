"""Build the shipped model: corpus -> composed examples -> the two encoders -> each head's LDTs and CoCoTen.

Start at `pipeline.py`. Run it with `python -m guardrail.training.build`, which needs the `encoder` extra. Screening
never imports this package. Fine-tuning uses only the parts that compose examples, which need no torch.
"""
