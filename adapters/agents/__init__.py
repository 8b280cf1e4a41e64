"""Guard an agent made by `create_agent`. This needs the `agents` extra."""

from .middleware import guard_middleware
from .pausing import resume_from_queue

__all__ = ["guard_middleware", "resume_from_queue"]
