"""Follow links and forms without a browser, and compare each target with the figure that led to it."""

import re
from collections import Counter
from functools import cache
from urllib.parse import parse_qsl, urlencode, urlsplit

from bs4 import BeautifulSoup

_IN_EVERY_LINK = {"token", "profile"}
_PLACES = {"at", "child", "below", "time"}
_MEASURES = {"Cost": "cost", "Input tokens": "input", "Sessions": "sessions"}


def parse(html):
    return BeautifulSoup(html, "html.parser")


def text(element):
    return " ".join(element.get_text().split())


def figure(view, name):
    return text(view.select_one(f"[data-figure={name}]")).split(" ")[0]


def submitted(form, **typed):
    """The address that a form leads to, with these values in place of its own."""
    fields = [
        each
        for each in form.select("input[name]")
        if each.get("type") != "checkbox" or each.has_attr("checked")
    ]
    values = [(each["name"], each["value"]) for each in fields if each["name"] not in typed]
    return "?" + urlencode([(name, value) for name, value in (*values, *typed.items()) if value])


class Crawl:
    """`fetch` gives the HTML at an address, or None for a download. `agreed` counts the comparisons made."""

    def __init__(self, fetch):
        self.agreed = Counter()
        self.page = cache(lambda query: self._parsed(query, fetch(query)))

    def _parsed(self, query, html):
        page = html and parse(html)
        assert not page or not page.select("[role=alert]"), (query, text(page.select_one("[role=alert]")))
        return page

    def site(self, start, profile):
        waiting, seen = [start], {_kind_of(start)}
        while waiting:
            page = self.page(waiting.pop())
            assert f"Profile: {profile}" in text(page.select_one("header.top"))
            self._forms(page)
            for link in page.select("a[href]:not([target])"):
                query, _, fragment = link["href"].partition("#")
                target = self.page(query) if query else page
                assert not fragment or target.find(id=fragment), link
                self._compare(link, target, target.select_one(".marked"))
                is_same_profile = not link.find_parent(attrs={"aria-label": "Profiles"})
                if is_same_profile and (kind := _kind_of(query)) and kind not in seen:
                    seen.add(kind)
                    waiting.append(query)
        return self.agreed

    def report(self, html):
        page = parse(html)
        ids = [each["id"] for each in page.select("[id]")]
        assert len(ids) == len(set(ids)) and not page.select("form, script")
        for link in page.select("a[href]"):
            place = page.find(id=link["href"].removeprefix("#"))
            assert place, link
            view = place if "view" in place.get("class", ()) else place.find_parent(class_="view")
            self._compare(link, view, place)
        return self.agreed

    def _forms(self, page):
        for form in page.select("form"):
            is_download = form.select("[name=download]")
            assert (self.page(submitted(form)) is None) == bool(is_download)
            if is_download or self.agreed["form"] > 1:
                continue
            self.agreed["form"] += 1
            for box in form.select("[type=checkbox]"):
                assert self.page(submitted(form, **{box["name"]: box["value"]})).select_one("[checked]")
            for field in form.select("[list]"):
                for option in form.select(f"#{field['list']} option"):
                    assert (
                        "matches nothing"
                        not in self.page(submitted(form, **{field["name"]: option["value"]})).text
                    )
            assert self.page(submitted(form, search="the")).select_one("[name=search]")["value"] == "the"

    def _compare(self, link, target, place):
        if pair := _figures(link, target, place):
            kind, clicked, found = pair
            assert clicked == found, (kind, str(link))
            self.agreed[kind] += 1


def _kind_of(query):
    """Filters combine without end, so of the lists only one with each filter has its links followed."""
    values = {name: value for name, value in parse_qsl(urlsplit(query).query) if name not in _IN_EVERY_LINK}
    if values.keys() & {"session", "family"}:
        return frozenset(item for item in values.items() if item[0] not in _PLACES)
    view, period = values.pop("view", "overview"), values.pop("since", None) == "all"
    return (view, period, *values) if len(values) + period <= 1 else None


def _spend(element):
    """Its calls, tokens and cost, from the tooltip."""
    return element.select_one("span[title]")["title"]


def _figures(link, target, place):
    """What kind of link it is, what it says, and what its target says. None if it has no figure."""
    label, classes, href = text(link), link.get("class", ()), link["href"]
    number = int(match[0].replace(",", "")) if (match := re.search(r"\d[\d,]*", label)) else None
    row, card = link.find_parent("li"), link.find_parent(class_="card")
    measure = card and card.h2 and _MEASURES.get(text(card.h2).partition(" per ")[0])
    if href.startswith("#v-"):
        return "version", href[3:], text(target.find(id=href[1:]).code)
    if skill := link.find_parent("tr", attrs={"data-skill": True}):
        return "skill", int(text(skill.select("td")[1])), len(target.select("[data-version]"))
    if "title" in classes and row.has_attr("data-job"):
        return "job", row["data-runs"], target.select_one("[data-job]")["data-runs"]
    if "title" in classes:
        shown = row.select_one(".part-of") or row.select_one(".cost, .own")
        return "row", _spend(shown), _spend(target.select_one("[data-figure=cost]"))
    if measure and "session-link" not in classes:
        if "column" in classes:
            clicked = link["aria-label"].splitlines()[0].rpartition(": ")[2]
        else:
            clicked = text(link.select_one(".cost") or link.find_parent("tr").select("td")[-1])
        return "spend", clicked.split(" ")[0], figure(target, _MEASURES[text(card.h2).partition(" per ")[0]])
    if "column" in classes:
        return "call", re.search(r"(\S+) tokens", link["aria-label"])[1], text(place.select("td")[1])
    if re.fullmatch(r"\d+ failed runs?", label):
        return "failed runs", number, int(target.select_one("[data-job]")["data-runs"])
    if re.fullmatch(r"\d+ failed( below)?", label):
        listed = (
            len(target.select("#failures li")) if "#failures" in href else int(figure(target, "sessions"))
        )
        return "failed", number, listed
    if re.fullmatch(r"\d+ failed turns?", label):
        return "failed turn", True, bool(place.select(".chip.failed"))
    if link.parent.get("data-figure") == "edits":
        return "edits", number, len(target.select(".change"))
    if "edit" in classes and not label.startswith("+"):
        return "edit", True, label.lower() in [text(each).lower() for each in target.select(".change h2")]
    if bar := link.select_one(".bar:not(.estimated)") if "&time=" in href else None:
        return "turn", text(bar).partition(",")[0], text(place.time)
    # The calls in an old file have no times, by which an action could be found among them.
    if "&time=" in href and link.find_parent("tr") and not link.find_parent("tr").select(".reconstructed"):
        return "action", text(link.find_parent("tr").select_one(".tool")), text(place.select_one(".tool"))
    if "child=" in href or href.endswith("-start"):
        return "start", "started", text(place).split(" ")[0]
    return None
