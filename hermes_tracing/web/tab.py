"""The route behind the tab in Hermes's dashboard. Hermes mounts it, and checks the login."""

from typing import Any

from fastapi import APIRouter, Request

from hermes_tracing.hermes.home import process_home
from hermes_tracing.web.address import Address
from hermes_tracing.web.pages import Download, answer
from hermes_tracing.web.templating import style

router = APIRouter()


# Not async, so that FastAPI runs it on a thread and the rest of the dashboard does not wait for SQLite.
@router.get("/page")
def page(request: Request) -> dict[str, Any]:
    found = answer(process_home(), Address(request.query_params.multi_items()), in_dashboard=True)
    if isinstance(found, Download):
        return {"name": found.name, "text": found.text.encode(errors="replace").decode()}
    return {"html": found.html, "style": style()}
