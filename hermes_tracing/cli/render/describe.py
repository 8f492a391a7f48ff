"""How sessions and spend are shown in a terminal."""

from hermes_tracing.cli.render.layout import Part, shortened
from hermes_tracing.model.spend import Spend
from hermes_tracing.query import wording
from hermes_tracing.query.sessions import SessionView

SPEND_TITLES = ("CALLS", "INPUT", "OUTPUT", "COST")

_LONGEST_NAME = 40
_TYPE_STYLES = {
    "user": "bold green",
    "cron": "bold yellow",
    "subagent": "bold cyan",
    "review_agent": "bold magenta",
    "compression_split": "bold blue",
}
_STATUS_STYLES = {"ok": "green", "running": "cyan", "interrupted": "yellow", "failed": "red"}


def type_part(kind: str) -> Part:
    return kind, _TYPE_STYLES.get(kind, "bold red")


def name_of(session: SessionView) -> list[Part]:
    return [type_part(session.type), " ", session.id]


def status_part(status: str) -> Part:
    return (status, _STATUS_STYLES[status]) if status in _STATUS_STYLES else ("-", "dim")


def spend_cells(spend: Spend) -> list[Part]:
    cost: Part = wording.cost(spend) if spend.has_cost else (wording.cost(spend), "dim")
    if not spend.has_tokens:
        return [str(spend.calls) if spend.calls else ("-", "dim"), ("-", "dim"), ("-", "dim"), cost]
    tokens = (wording.tokens(spend, count) for count in (spend.input_tokens, spend.output_tokens))
    return [f"{spend.calls:,}", *tokens, cost]


def labels(session: SessionView) -> list[str]:
    """Its job, its person and its profile, where it has them."""
    named = (("job", session.job), ("for", session.person))
    profile = [] if session.profile == "default" else [f"profile {session.profile}"]
    return [
        f"{word} {shortened(each.name or each.id, _LONGEST_NAME)}" for word, each in named if each
    ] + profile


def named(key: str, name: str | None) -> str:
    return f"{shortened(name, _LONGEST_NAME)} ({key})" if name and name != key else key
