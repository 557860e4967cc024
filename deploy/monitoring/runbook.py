"""docs/runbook.md in the forms that a notification can open, and each alert's link to them."""

from __future__ import annotations

import re
from pathlib import Path

from markdown_it import MarkdownIt

DASHBOARD_UID = "erelong-runbook"

_SOURCE = Path(__file__).parents[2] / "docs/runbook.md"
_PAGE_URL = (
    "{{ with $externalLabels.erelong_runbook }}{{ . }}"
    # Only `serve` and the workers have this series, and only while their scrapes succeed.
    '{{ else }}{{ with query "erelong_clusters" }}'
    'http://{{ . | sortByLabel "instance" | first | label "instance" }}/runbook'
    "{{ else }}{{ $externalURL }}/user/runbook.html{{ end }}{{ end }}"
)
_HEAD = """<!doctype html>
<!-- Written by `python -m deploy.monitoring`, from docs/runbook.md. -->
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>erelong: runbook</title>
<style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 46rem; margin: 0 auto; padding: 0 1rem 50vh; overflow-wrap: break-word; }
section { margin-top: 1.5rem; padding: 0 1rem; border-left: 3px solid #8884; }
section:target { border-color: #e8833a; }
code { font-size: 0.9em; }
pre { overflow-x: auto; }
table { border-collapse: collapse; }
th, td { padding: 0.3rem 0.5rem; border-top: 1px solid #8884; text-align: left; vertical-align: top; }
</style>
"""


def prometheus_link(alert: str) -> str:
    """A template: the site's own address for the page, or else a service's that is up, or else Prometheus's copy."""
    return f"{_PAGE_URL}#{_anchor(alert)}"


def grafana_link(alert: str) -> str:
    """A template. Grafana's can't run a query, so they open the entry's panel on a dashboard."""
    return f"{{{{ externalURL }}}}d/{DASHBOARD_UID}?viewPanel={list(entries()).index(alert) + 1}"


def entries() -> dict[str, str]:
    """Each section's Markdown by its title, with no links."""
    _, *parts = _split(re.sub(r"\[([^]]+)\]\(#[\w-]+\)", r"\1", _text()))
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def page() -> str:
    render = MarkdownIt().enable("table").render
    introduction, *parts = _split(_text())
    sections = (
        f'<section id="{_anchor(title)}">\n{render(f"## {title}{text}")}</section>\n'
        for title, text in zip(parts[::2], parts[1::2], strict=True)
    )
    return "".join((_HEAD, render(introduction), *sections, "</html>\n"))


def _text() -> str:
    """The manual's other pages are not served, so they are named in place of a link."""
    return re.sub(r"\[([^]]+)\]\(([\w-]+\.md)[^)]*\)", r"\1 (`docs/\2`)", _SOURCE.read_text())


def _split(text: str) -> list[str]:
    return re.split(r"^## (.*)", text, flags=re.MULTILINE)


def _anchor(title: str) -> str:
    return title.lower().replace(" ", "-")
