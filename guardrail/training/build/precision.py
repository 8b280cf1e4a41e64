"""The number format that the networks are trained in."""

import torch

# bfloat16 is twice as fast where the processor has it, and ten times as slow where it has not.
_FEATURES = torch.cpu.get_capabilities()
PRECISION = torch.bfloat16 if any(map(_FEATURES.get, ("avx512_bf16", "amx_bf16", "bf16"))) else torch.float32
