"""A LiteLLM guardrail that sends `guardrail serve` each conversation as its caller wrote it.

LiteLLM's own `generic_guardrail_api` first translates a conversation into chat messages. That hides some tool results
and documents from the guard, and drops them from a request that is rewritten.

This file runs inside the LiteLLM proxy, and needs nothing else from this package. Copy it beside `config.yaml`.
"""

# mypy: disable-error-code="import-not-found, misc"

from importlib.metadata import version
from typing import Any

from fastapi import HTTPException
from litellm.proxy.guardrails.guardrail_hooks.generic_guardrail_api import GenericGuardrailAPI
from litellm.proxy.guardrails.guardrail_hooks.unified_guardrail.unified_guardrail import UnifiedLLMGuardrails

# For each of LiteLLM's call types, the keys of the conversation and of the system prompt.
_KEYS = {
    "completion": ("messages", "system"),
    "acompletion": ("messages", "system"),
    "anthropic_messages": ("messages", "system"),
    "responses": ("input", "instructions"),
    "aresponses": ("input", "instructions"),
}
_CALLER = "team_id", "end_user_id", "user_id"


class Guardrail(GenericGuardrailAPI):
    """Takes the settings of `generic_guardrail_api`, and leaves to it the endpoints that have no conversation."""

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> Any:
        if call_type not in _KEYS:
            data["guardrail_to_apply"] = self
            return await UnifiedLLMGuardrails().async_pre_call_hook(user_api_key_dict, cache, data, call_type)
        caller = {f"user_api_key_{name}": getattr(user_api_key_dict, name) for name in _CALLER}
        context = {"request_data": caller, "litellm_trace_id": data.get("litellm_trace_id")}
        await self._screen(data, *_KEYS[call_type], context)
        if isinstance(extra := data.get("extra_body"), dict):  # its fields replace those of the request
            await self._screen(extra, *_KEYS[call_type], context)
        return data

    async def _screen(self, fields: dict[str, Any], key: str, system_key: str, context: dict[str, Any]) -> None:
        """Replace what is flagged in `fields`, or raise to refuse the request."""
        given, tools = fields.get(key) or [], fields.get("tools")
        # A flagged system prompt refuses the request, so it never has to be written back.
        system = [{"role": "system", "content": fields[system_key]}] if fields.get(system_key) else []
        messages = [*system, *(given if isinstance(given, list) else [{"role": "user", "content": given}])]
        if not (messages or tools):
            return
        answer = await self._ask({"structured_messages": messages, "tools": tools, **context})
        if answer["action"] == "BLOCKED":
            raise HTTPException(400, answer["blocked_reason"])
        if "structured_messages" in answer:
            fields[key] = answer["structured_messages"][len(system) :]
        if "tools" in answer:
            fields["tools"] = answer["tools"]

    async def _ask(self, fields: dict[str, Any]) -> Any:
        """`apply_guardrail` would silently ignore the replacements in a conversation of the Responses API."""
        body = {"input_type": "request", "litellm_version": version("litellm"), **fields}
        try:
            response = await self.async_handler.post(
                self.api_base, json=body, headers=self.headers, timeout=self.timeout
            )
            return response.raise_for_status().json()
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"status {status}" if status else type(error).__name__
            # Any other status, such as a 401, is about the proxy's own settings and not about its caller.
            raise HTTPException(status if status in (413, 422) else 503, f"The guardrail failed: {cause}") from error
