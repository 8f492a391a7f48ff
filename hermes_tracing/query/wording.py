"""How times, spend and edits are worded, so that the commands and the web page say the same."""

from hermes_tracing.model.spend import Spend
from hermes_tracing.query.changes import ChangeCount
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted
from hermes_tracing.util.times import local_time

NOT_RECORDED = "not recorded"


def short_time(time_ns: int | None, form: str = "%Y-%m-%d %H:%M") -> str:
    return "unknown" if time_ns is None else local_time(time_ns).strftime(form)


def listed_time(time_ns: int | None) -> str:
    """As `ls` has it: a time of day for this year, and otherwise the year."""
    is_this_year = time_ns and local_time(time_ns).year == local_time(clock.now_ns()).year
    return short_time(time_ns, "%b %d %H:%M" if is_this_year else "%b %d  %Y")


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f}s" if seconds >= 0.01 else f"{seconds * 1000:.1f}ms"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def dollars(amount: float) -> str:
    if 0 < amount < 0.00005:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 10 else f"${amount:.4f}"


def cost(spend: Spend) -> str:
    """A plus sign marks a sum that leaves out some calls."""
    if not spend.has_cost:
        return "unknown" if spend.calls else NOT_RECORDED
    amount = "included" if spend.is_included else dollars(spend.cost_usd)
    return amount + ("+" if spend.unpriced_calls or spend.unrecorded_sessions else "")


def tokens(spend: Spend, count: int) -> str:
    """One of the token counts of ``spend``, marked like a cost."""
    more = "+" if spend.unmetered_calls or spend.unrecorded_sessions else ""
    return f"{count:,}{more}" if spend.has_tokens else "-"


def spend_sentence(spend: Spend) -> str:
    if not spend.has_tokens and not spend.calls:
        return NOT_RECORDED
    parts = [
        counted(spend.calls, "call") + (f" ({spend.failed_calls:,} failed)" if spend.failed_calls else "")
    ]
    if spend.has_tokens:
        cached = f" ({spend.cache_read_tokens:,} cached)" if spend.cache_read_tokens else ""
        parts += [f"{spend.input_tokens:,} tokens in{cached}", f"{spend.output_tokens:,} out"]
    else:
        parts.append(f"tokens {NOT_RECORDED}")
    parts.append(
        "cost unknown"
        if not spend.has_cost
        else "included in a subscription"
        if spend.is_included
        else dollars(spend.cost_usd)
    )
    if spend.has_tokens and spend.unmetered_calls:
        parts.append(f"plus {counted(spend.unmetered_calls, 'call')} without token counts")
    if spend.has_cost and spend.unpriced_calls:
        parts.append(f"plus {counted(spend.unpriced_calls, 'call')} of unknown cost")
    if spend.unrecorded_sessions:
        parts.append(f"plus {counted(spend.unrecorded_sessions, 'session')} whose spend was {NOT_RECORDED}")
    return ", ".join(parts)


def change_phrase(change: ChangeCount) -> str:
    edit = change.edit
    target = "user profile" if edit.memory == "user" else "memory" if edit.memory else f"skill {edit.skill}"
    how = [edit.action or edit.tool, *([f"{change.times} times"] if change.times > 1 else [])]
    return f"{'changed' if edit.certain else 'may have changed'} {target} ({', '.join(how)})"
