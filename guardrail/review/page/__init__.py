"""The review page: `server` runs it, `security` guards it, `api` answers it, and `static/` is what a browser gets."""

from guardrail._utils.extras import needing

with needing("review"):
    from guardrail.review.page.server import Page, create_app, serving

__all__ = ["Page", "create_app", "serving"]
