"""Put a `guardrail.Guard` in front of LangChain's models, chains, retrievers, tools and agents.

This is a thin layer over `guardrail.conversation`. `messages`, `tools`, `documents` and `inputs` convert LangChain's
objects in and out, and `calls` runs the action check. `wrappers`, `agents` and `callbacks` are the integrations.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from guardrail.conversation import Wording

from .callbacks import GuardCallbackHandler
from .documents import GuardDocumentFilter
from .errors import GuardError, InputBlocked, ReviewPending
from .messages import is_refusal
from .opinion import ChatOpinion
from .wrappers import guarded

if TYPE_CHECKING:
    from .agents import guard_middleware, resume_from_queue

__all__ = [
    "ChatOpinion",
    "GuardCallbackHandler",
    "GuardDocumentFilter",
    "GuardError",
    "InputBlocked",
    "ReviewPending",
    "Wording",
    "guard_middleware",
    "guarded",
    "is_refusal",
    "resume_from_queue",
]


def __getattr__(name: str) -> Any:
    if name not in ("guard_middleware", "resume_from_queue"):
        raise AttributeError(f"module 'langchain_guardrail' has no attribute {name!r}")
    try:
        return getattr(import_module("langchain_guardrail.agents"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs the agents extra. In the project's folder: pip install '.[agents]'") from error
