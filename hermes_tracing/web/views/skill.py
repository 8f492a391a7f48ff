"""The Skills view: the skills in use, or one skill's versions with their cost, authors and diffs."""

from typing import Any

from hermes_tracing.query import lookup, wording
from hermes_tracing.query.activity import skills as queries
from hermes_tracing.query.activity.skills import Version
from hermes_tracing.web import words
from hermes_tracing.web.address import ALL_TIME
from hermes_tracing.web.charts import Chart, Column, bar_chart
from hermes_tracing.web.reader import Reader

_VERSIONS = 20
_LABELS = 7


def skills(reader: Reader) -> dict[str, Any]:
    filters = reader.address.filters()
    found = queries.versions([reader.history], filters)
    shared: dict[str, Any] = {
        "since": reader.address.since(ALL_TIME),
        "limits": queries.LIMITS,
        "skill": filters.skill,
    }
    shared["unmatched"] = list(lookup.unmatched([reader.history], filters))
    if filters.skill is None:
        return shared | {"title": "Skills", "skills": list(queries.by_skill(found))}
    page = reader.paged(found, _VERSIONS, showing=max(0, len(found) - 1))
    shown = [queries.with_diff(reader.history, each) if reader.has_content else each for each in page.items]
    return shared | {
        "title": f"Skill {filters.skill}",
        "page": page,
        "versions": shown,
        "chart": _chart(shown),
        "no_author": queries.NO_AUTHOR,
    }


def _chart(versions: list[Version]) -> Chart | None:
    if not any(each.turns.cost_each for each in versions):
        return None
    every = -(-len(versions) // _LABELS)
    columns = [
        Column(
            # In the colour of the kind of agent that made it.
            {each.made.session.type if each.made else "unknown": each.turns.cost_each or 0},
            f"{each.version}: {wording.cost(each.turns.spend_each)} per turn"
            if each.turns.number
            else "Not used",
            "" if index % every else each.version[:6],
            f"#v-{each.version}",
        )
        for index, each in enumerate(versions)
    ]
    return bar_chart(columns, words.short_dollars)
