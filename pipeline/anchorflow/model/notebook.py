"""How a model shows itself in a notebook."""

from html import escape
from typing import Any

_LEFT = 'style="text-align:left"'


def topics_html(title: str, topics: list[dict[str, Any]]) -> str:
    largest = max(topic["share"] for topic in topics) or 1
    rows = "".join(_row(topic, largest) for topic in topics)
    return (
        f'<div style="max-height:32em;overflow:auto"><table><caption {_LEFT}>{escape(title)}</caption>'
        f"<thead><tr><th>id</th><th {_LEFT} colspan=2>share</th><th {_LEFT}>words</th></tr></thead>"
        f"<tbody>{rows}</tbody></table></div>"
    )


def _row(topic: dict[str, Any], largest: float) -> str:
    bar = f'<div style="background:#4c78a8;height:.7em;width:{5 * topic["share"] / largest:.2f}em"></div>'
    name = f"<b>{escape(topic['name'])}</b>: " if topic["name"] else ""
    words = escape(", ".join(topic["words"]))
    return f"<tr><th>{topic['id']}</th><td>{topic['share']:.1%}</td><td>{bar}</td><td {_LEFT}>{name}{words}</td></tr>"
