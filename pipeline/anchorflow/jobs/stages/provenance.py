"""What the report says of how a version was made."""

from anchorflow.model.model import Model
from anchorflow.report.page import Provenance


def provenance(model: Model) -> Provenance:
    record, changes = model.record, model.record.changes
    facts = {name.replace("_", " "): _shown(name, value) for name, value in record.facts.items() if value}
    themes = [theme.words for theme in changes.themes]
    return Provenance(record.corpus or "data in memory", facts, changes.drift, changes.added, changes.retired, themes)


def _shown(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if name.endswith("share") else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if isinstance(value, int) else str(value)
