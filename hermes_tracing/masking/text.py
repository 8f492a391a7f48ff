"""Mask the secrets in one text, in linear time."""

import sys

from hermes_tracing.masking.assignments import assigned_secrets
from hermes_tracing.masking.formats import recognised_secrets
from hermes_tracing.masking.known import KnownSecrets
from hermes_tracing.masking.private_keys import hide_private_keys
from hermes_tracing.masking.shapes import MASK


def redact(text: str, known: KnownSecrets | None = None) -> str:
    """What is found is added to ``known``."""
    # From 0.22, Hermes knows the exact passwords that it has filled in from its vault.
    if hide_vault_values := getattr(sys.modules.get("agent.redact"), "redact_registered_vault_values", None):
        text = hide_vault_values(text)
    text = hide_private_keys(text)
    pieces: list[str] = []
    done = 0
    # Find all secrets before masking any, because one value may overlap the name that identifies the next.
    for start, end in sorted([*recognised_secrets(text), *assigned_secrets(text)]):
        if known and end > done:
            known.add(text[start:end])
        if start > done or not pieces:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]
