"""The review page. `server` runs it, and `static/` is the client.

A request goes: security (host and origin) -> sign_in (who) -> api (what) -> workspace (their scopes) -> queue.
"""

from guardrail._utils.extras import needing

with needing("review"):
    from guardrail.review.page.server import Page, create_app, serving

__all__ = ["Page", "create_app", "serving"]
