"""The MCP proxy behind `guardrail mcp`. It relays JSON-RPC messages as they are, so it adds no capability or version.

- `session` runs one connection, and `proxy` relays its messages and pairs answers with requests.
- `screening` decides what replaces a flagged message, and `extraction` finds a message's text.
- `transports` and `remote` wrap the official SDK's stdio and HTTP transports.
"""
