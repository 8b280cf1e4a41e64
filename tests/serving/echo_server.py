"""An MCP server on stdio, without the SDK. For each request, it writes the lines in `params["lines"]` as they are."""

import json
import os
import sys
import time

for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params") or {}
    if message.get("method") == "exit":
        sys.exit(3)
    if message.get("method") == "inspect":
        result = {"pid": os.getpid(), "arguments": sys.argv[1:], "values": list(map(os.environ.get, params["names"]))}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}))
    print(*params.get("lines", ()), sep="\n", end="\n" if params.get("lines") else "", flush=True)
if "--stubborn" in sys.argv:
    time.sleep(600)
