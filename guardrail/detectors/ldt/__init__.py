"""The Latent Diagnostic Taxonomy: encode passages, measure their distance from an SVM, occlude tokens, name the zone.

Kongmanee and Thanapattheerakul, "The Latent Diagnostic Taxonomy: A Framework for Constructing Classifiers and
Diagnosing Their Decisions, Applied to Prompt Injection Detection". Fitting is in `guardrail.training.estimators`.
"""
