"""Render the templates, with everything escaped, and wrap a page as a whole document."""

import base64
import hashlib
import re
from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from hermes_tracing.hermes.installation import PACKAGE
from hermes_tracing.model import names
from hermes_tracing.query import wording
from hermes_tracing.query.activity import failures
from hermes_tracing.query.activity.changes import ChangeCount
from hermes_tracing.query.filters import FILTERS
from hermes_tracing.util import clock
from hermes_tracing.util.text import counted
from hermes_tracing.version import __version__
from hermes_tracing.web import address, words

# Control characters, direction overrides and lone surrogates, with which text could pass for other text.
_HIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(template: str, /, **values: Any) -> str:
    html = _environment().get_template(f"{template}.html").render(values)
    return _HIDDEN.sub("\N{REPLACEMENT CHARACTER}", html)


def document(title: str, body: str, *, with_script: bool) -> str:
    """``body`` must come from ``render``. The style and script are inline, so there is no file to serve."""
    return render(
        "document",
        title=title,
        body=Markup(body),
        style=Markup(style()),
        script=Markup(_script()) if with_script else None,
        policy=security_policy(with_script=with_script),
    )


def security_policy(*, with_script: bool) -> str:
    """Allow our own style and script, by their hashes, and nothing else."""
    rules = ["default-src 'none'", "base-uri 'none'", "img-src data:", f"style-src {_hash(style())}"]
    served = [f"script-src {_hash(_script())}", "connect-src 'self'", "form-action 'self'"]
    return "; ".join(rules + (served if with_script else ["form-action 'none'"]))


@cache
def style() -> str:
    return (PACKAGE / "web" / "page.css").read_text(encoding="utf-8")


@cache
def _script() -> str:
    return (PACKAGE / "dashboard" / "index.js").read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(PACKAGE / "web" / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "names": names,
        "words": words,
        "wording": wording,
        "clock": clock,
        "counted": counted,
        "reason_for": failures.reason_for,
        "ChangeCount": ChangeCount,
        "anchor_of": address.anchor_of,
        "FAILURE": address.FAILURE,
        "FILTERS": FILTERS,
        "LABELS": address.LABELS,
        "version": __version__,
    }
    environment.filters |= {"percent": lambda share: f"{round(share, 2):g}%", "commas": "{:,}".format}
    return environment
