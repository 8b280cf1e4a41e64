"""The former name of `hyperplane.with_pooled_features`."""

from guardrail.training.finetune.hyperplane import with_pooled_features as widen

__all__ = ["widen"]
