"""Screen whole conversations, with no dependency on any agent framework.

- `extraction` and `attachments` find the text in content blocks, files and tool schemas.
- `screening` holds the state of one call, and has each piece of text checked. `authorship` tracks who wrote it.
- `enforcement` finds the messages and tools to withhold. `notices` and `redaction` supply what replaces them.
- `formats` reads and rewrites OpenAI's and Anthropic's messages, and `api` is `check_messages`.

The action check traces a tool call to the text that it came from:

- `calls` reads the call and its conversation, and `tracing` follows each value back.
- `values` finds the values. `passages` splits a result into fields and sentences, with the help of `parsing`.
- `language` tells whether a sentence asks for something, and what it is about.
"""

from guardrail.conversation.api import CheckedMessages, RequestOptions, acheck_messages, check_messages
from guardrail.conversation.notices import Wording

__all__ = ["CheckedMessages", "RequestOptions", "Wording", "acheck_messages", "check_messages"]
