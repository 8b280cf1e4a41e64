"""The HTTP service behind `guardrail serve`.

- `server` listens and runs the workers. `app` holds the routes, and `schemas` their bodies.
- `requests` takes a request from its headers to its answer. It uses `access` for tokens, and `lanes` for capacity.
- `litellm` speaks LiteLLM's generic guardrail API, and `metrics` is Prometheus.
"""
