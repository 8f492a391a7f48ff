"""The spans of tool calls and approvals, and the trace that a tool call passes on."""
