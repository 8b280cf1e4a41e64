"""Screen each message from an MCP server, and decide what takes the place of a flagged one."""

from collections.abc import Iterable, Mapping
from typing import Any

from cachetools import FIFOCache

from guardrail.channels import Channel
from guardrail.conversation import Wording
from guardrail.conversation.enforcement import screen_tools
from guardrail.conversation.extraction import Piece, content_pieces, data_pieces, string_at
from guardrail.conversation.notices import with_reference
from guardrail.conversation.screening import Caller, Screening, Steps, most_severe
from guardrail.guard import Guard
from guardrail.serving.mcp import extraction
from guardrail.serving.mcp.extraction import Fields

INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
_LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_GREETINGS = "initialize", "server/discover"
_MAX_REMEMBERED = 10_000
_WORDING = Wording()


def error_message(id_: Any, code: int, text: str) -> dict[str, Any]:
    """Return a JSON-RPC error."""
    return {"jsonrpc": "2.0", "id": id_, "error": {"code": code, "message": text}}


class MessageScreen:
    """Screens the messages of one server. A message that passes is returned unchanged."""

    def __init__(self, guard: Guard, scope: str | None = None, subject: str | None = None) -> None:
        self._guard, self._caller = guard, Caller(scope, subject)
        self._hidden_tools: FIFOCache[str, None] = FIFOCache(_MAX_REMEMBERED)
        self._tools_by_task: FIFOCache[str, str] = FIFOCache(_MAX_REMEMBERED)

    def calls_hidden_tool(self, request: Fields) -> bool:
        """Return whether a client's request calls a tool that was flagged when it was last listed."""
        return request["method"] == "tools/call" and string_at(_params(request), "name") in self._hidden_tools

    async def response(self, response: Fields, request: Fields) -> Fields:
        """Return the server's answer to a request, or what replaces it."""
        screening = self._screening()
        return await screening.arun(self._response(screening, response, request))

    async def refusal(self, message: Fields) -> str | None:
        """Return why a server's request or notification may not pass, or None if it may."""
        if "id" in message:
            pieces = extraction.request_pieces(message)
        else:
            pieces = extraction.field_pieces(_params(message), Channel.TOOL, None)
        if " " in message["method"]:  # a client may quote an unknown method in an error
            pieces.append(Piece(message["method"], Channel.TOOL))
        screening = self._screening()
        return await screening.arun(_notice_for(screening, pieces, _WORDING.withheld_message))

    def _screening(self) -> Screening:
        # A new one for each message, so that a reviewer's decision applies to a text that passed earlier.
        return Screening(self._guard, _WORDING, redact=False, caller=self._caller)

    def _response(self, screening: Screening, response: Fields, request: Fields) -> Steps[Fields]:
        method, params = request["method"], _params(request)
        source = string_at(params, "name") or string_at(params, "uri")
        source = source or self._tools_by_task.get(string_at(params, "taskId"), "")
        if "error" in response:  # clients show a failed call's error to the model
            pieces = extraction.field_pieces(response["error"], Channel.TOOL, source or None)
            notice = yield from _notice_for(screening, pieces, _WORDING.withheld_message)
            return error_message(response["id"], response["error"]["code"], notice) if notice else response

        result = response["result"]
        if method == "tools/call" and isinstance(task := result.get("task"), Mapping):
            self._tools_by_task[string_at(task, "taskId")] = source
        if method in _LISTS:
            result = yield from self._listing(screening, result, _LISTS[method])
        elif method in _GREETINGS:
            result = yield from _greeting(screening, result)
        else:
            result = yield from _without_flagged(screening, result, {"_meta"} & result.keys())
            text = {"resources/read": _WORDING.withheld_file, "tools/call": _WORDING.withheld_result}.get(method)
            pieces = _result_pieces(method, result, source or None)
            if notice := (yield from _notice_for(screening, pieces, text or _WORDING.withheld_message)):
                if (replacement := _replacement(method, notice, source)) is None:
                    return error_message(response["id"], INTERNAL_ERROR, notice)
                result = replacement | _required_fields(method, result)
        return {**response, "result": result}

    def _listing(self, screening: Screening, result: Fields, key: str) -> Steps[Fields]:
        """Drop the flagged entries of one page. Each listing is screened, so a changed description is judged anew."""
        if not isinstance(entries := result.get(key), list):
            return (yield from _without_flagged(screening, result, extraction.text_fields(result)))
        kept, dropped = yield from screen_tools(screening, entries, extraction.description_piece)
        if key == "tools":
            # A call names its tool, so a clean entry is of no use if a flagged one has the same name.
            kept = [tool for tool in kept if isinstance(tool, Mapping) and string_at(tool, "name") not in dropped]
            for tool in kept:
                self._hidden_tools.pop(string_at(tool, "name"), None)
            self._hidden_tools.update(dict.fromkeys(filter(None, dropped)))
        return (yield from _without_flagged(screening, {**result, key: kept}, extraction.text_fields(result, key)))


def _greeting(screening: Screening, result: Fields) -> Steps[Fields]:
    """Remove a server's flagged instructions or description. The connection works without them."""
    keys = extraction.text_fields(result, "capabilities", "supportedVersions")
    passed = yield from _without_flagged(screening, result, keys)
    return {"serverInfo": {"name": "withheld", "version": "0"}, **passed} if "serverInfo" in result else passed


def _without_flagged(screening: Screening, fields: Fields, keys: Iterable[str]) -> Steps[Fields]:
    """Return the fields without those of `keys` that are flagged. They describe the server, and mostly repeat."""
    passed = dict(fields)
    for key in keys:
        value = fields[key]
        if key == "instructions" and isinstance(value, str):
            pieces = content_pieces(value, Channel.INSTRUCTIONS, None)
        else:
            pieces = [
                extraction.description_piece(value if key == "serverInfo" else {key: value})._replace(source=None)
            ]
        if (yield from screening.flags(pieces, new=False)):
            del passed[key]
    return passed


def _result_pieces(method: str, result: Fields, source: str | None) -> list[Piece]:
    channel, handled, pieces = Channel.TOOL, ["_meta"], []
    if method in ("tools/call", "tasks/result"):
        handled += "content", "structuredContent"
        pieces += extraction.tool_result_pieces(result, source)
    elif method == "resources/read":
        handled.append("contents")
        pieces += extraction.resource_pieces(result, source)
    elif method == "prompts/get":
        channel = Channel.INSTRUCTIONS
        handled.append("messages")
        pieces += extraction.prompt_pieces(result, source)
    if isinstance(requests := result.get("inputRequests"), Mapping):  # requests to the client, in place of a result
        handled.append("inputRequests")
        pieces += [piece for request in requests.values() for piece in extraction.request_pieces(request)]
        pieces += data_pieces(list(requests), Channel.INSTRUCTIONS)
    return pieces + extraction.field_pieces(result, channel, source, *handled)


def _replacement(method: str, notice: str, source: str) -> dict[str, Any] | None:
    """Return a result that holds only a notice, or None if this method's result has no place for one."""
    block = {"type": "text", "text": notice}
    match method:
        case "tools/call" | "tasks/result":
            return {"content": [block], "isError": True}  # only an error may lack the declared structured content
        case "resources/read":
            return {"contents": [{"uri": source, "mimeType": "text/plain", "text": notice}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": block}]}
    return None


def _required_fields(method: str, original: Fields) -> dict[str, Any]:
    """Return the fields that a result needs since protocol 2026-07-28. A notice is not cached: a review may lift it."""
    if "resultType" not in original:
        return {}
    return {"resultType": "complete"} | ({"ttlMs": 0, "cacheScope": "private"} if method == "resources/read" else {})


def _notice_for(screening: Screening, pieces: list[Piece], text: str) -> Steps[str | None]:
    flags = yield from screening.flags(pieces, new=True)
    return with_reference(text, most_severe(flags)) if flags else None


def _params(message: Fields) -> Fields:
    return message.get("params") or {}
