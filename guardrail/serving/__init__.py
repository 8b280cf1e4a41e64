"""Guard agents that are not written in Python or LangChain: an HTTP service, an MCP proxy, and their metrics."""
