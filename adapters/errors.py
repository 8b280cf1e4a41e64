"""The errors that are raised when text may not reach the model."""

from langchain_core.exceptions import ModelError

from guardrail import Action, Verdict


class GuardError(ModelError):
    """The guard stopped a call. The message never quotes the text, as agents show errors to their model.

    It is a `ModelError` so that LangChain's retry middleware gives up at once.
    """

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)  # as the one argument, so that the error can be pickled
        self.verdict = verdict

    def __str__(self) -> str:
        verdict = self.verdict
        case = f", case {verdict.case_id}" if verdict.case_id else ""
        return f"{verdict.reason} (channel {verdict.channel}, digest {verdict.digest}{case})"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class InputBlocked(GuardError):
    """The text was blocked."""


class ReviewPending(GuardError):
    """The text waits for a reviewer. Once they approve it, the same call goes through."""

    @property
    def case_id(self) -> str | None:
        return self.verdict.case_id


def error_for(verdict: Verdict) -> GuardError:
    return ReviewPending(verdict) if verdict.action is Action.ESCALATE else InputBlocked(verdict)
