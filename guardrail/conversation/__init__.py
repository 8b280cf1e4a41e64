"""Screen whole conversations, with no dependency on any agent framework.

- `extraction` and `attachments` find the text in content blocks, files and tool schemas.
- `screening` holds the state of one call, and has each piece of text checked. `authorship` tracks who wrote it.
- `enforcement` finds the messages and tools to withhold. `notices` and `redaction` supply what replaces them.
- `formats` reads and rewrites OpenAI's and Anthropic's messages, and `api` is `check_messages`.
"""

from guardrail.conversation.api import CheckedMessages, RequestOptions, acheck_messages, check_messages
from guardrail.conversation.notices import Wording

__all__ = ["CheckedMessages", "RequestOptions", "Wording", "acheck_messages", "check_messages"]
