"""Build the shipped model: corpus -> word vectors -> composed examples -> encoder -> LDT and CoCoTen heads.

Run it with `python -m guardrail.training.build`. It needs the `encoder` extra; screening never imports it.
`guardrail.training.finetune` uses only the parts that compose examples, which need no torch.
"""
