"""Attributes kept in the store for our own commands, and removed from every span that is exported."""

PREFIX = "local."

# On a turn: the person who began it. A turn that another turn caused has that turn's person.
SENDER_ID = "local.sender.id"
SENDER_NAME = "local.sender.name"
# On an approval: the person who answered.
APPROVER_ID = "local.approver.id"
APPROVER_NAME = "local.approver.name"
# On a turn that got a reply from the model, although we saw no model call.
MISSED_REPLY = "local.missed_reply"
# On a model call that has a cost status, although Hermes leaves it out of the session's total.
NOT_IN_HERMES_TOTAL = "local.not_in_hermes_total"
# On a turn or a tool call: the versions of skills that it loaded or made. See `SkillVersion`.
SKILLS_LOADED = "local.skills.loaded"
SKILLS_MADE = "local.skills.made"
# On the rest of a turn that compression moved to a new session: the id of the turn's first span.
FIRST_TURN_SPAN = "local.turn.first_span"
