"""Derive a turn's outcome from the result that ``run_conversation`` returns."""

from hermes_tracing.model import names
from hermes_tracing.model.values import Attributes

# By Hermes's `turn_exit_reason`. For most of these it still returns an answer, and no sign of failure.
_ERROR_BY_REASON = {
    "interpreter_shutdown": names.INTERRUPTED,
    **dict.fromkeys(
        ("max_iterations_reached", "budget_exhausted", "review_input_budget_exhausted"), names.ITERATION_LIMIT
    ),
    **dict.fromkeys(
        (
            "all_retries_exhausted_no_response",
            "context_compression_exhausted",
            "context_compression_timeout",
            "empty_response_exhausted",
            "error_near_max_iterations",
            "guardrail_halt",
            "local_processing_error",
            "ollama_runtime_context_too_small",
            "pending_tool_result",
            "rebuilt_restart_limit_exceeded",
            "redirect_restart_limit_exceeded",
            "repeated_outer_errors",
            "session_persistence_failed",
        ),
        names.TURN_FAILED,
    ),
}


def describe_ending(result: object) -> Attributes:
    """The ``error.type`` of a turn that did not end normally, and Hermes's name for the way it ended."""
    if not isinstance(result, dict):
        return {}
    if result.get("interrupted"):
        return {names.ERROR_TYPE: names.INTERRUPTED}
    # The part in brackets may quote an error message.
    reason = str(result.get("turn_exit_reason")).partition("(")[0]
    if reason in _ERROR_BY_REASON:
        return {names.ERROR_TYPE: _ERROR_BY_REASON[reason], names.EXIT_REASON: reason}
    return {names.ERROR_TYPE: names.TURN_FAILED} if result.get("failed") or result.get("error") else {}
