"""The review page: `server` runs it, `security` checks requests, `api` answers them, and `static/` is the client."""

from guardrail._utils.extras import needing

with needing("review"):
    from guardrail.review.page.server import Page, create_app, serving

__all__ = ["Page", "create_app", "serving"]
