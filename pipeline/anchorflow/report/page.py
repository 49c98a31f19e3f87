"""The report's files in a version's folder. The page is one HTML file that needs nothing else."""

import base64
import hashlib
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from anchorflow.corpus.reading.pieces import Piece
from anchorflow.model.model import Model
from anchorflow.report.aggregates import Aggregates, ReportContext, all_levels
from anchorflow.report.content import page_content
from anchorflow.report.examples import Example, examples_json, fetch_examples, read_examples
from anchorflow.report.options import ReportOptions
from anchorflow.runs.folder import LEVELS_FILE, PREVALENCE_FILE, REPORT_FILE

if TYPE_CHECKING:
    from jinja2 import Environment

AGGREGATES_FILE = "digest.bin"
EXAMPLES_FILE = "examples.json"
EXCERPTS_NOTICE = "The report holds excerpts of your documents. --no-excerpts leaves them out."

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("page.css", "charts.css")
# They share one scope, in this order.
_SCRIPTS = ("basics.js", "search.js", "charts.js", "list.js", "comparisons.js", "map.js", "detail.js", "controls.js")


@dataclass(frozen=True)
class Provenance:
    """Where a version of a model came from."""

    corpus: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """Shown as they are."""

    @property
    def corpus_name(self) -> str:
        """The corpus's last name that is no pattern. The rest of its path is not for a page that travels."""
        names = [name for name in PurePosixPath(self.corpus.replace("\\", "/")).parts if not set(name) & set("*?[")]
        return names[-1] if names else "Corpus"


def provenance(model: Model) -> Provenance:
    facts = {name.replace("_", " "): _shown(name, value) for name, value in model.record.facts.items() if value}
    return Provenance(model.record.corpus or "data in memory", facts)


def _shown(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1%}" if name.endswith("share") else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if isinstance(value, int) else str(value)


def report_files(
    model: Model,
    aggregates: Aggregates,
    pieces: Sequence[Piece],
    context: ReportContext,
    provenance: Provenance,
    earlier: bytes | None = None,
) -> dict[str, bytes]:
    """The page, the prevalence table if one was asked for, and all that it takes to make the page again.

    `earlier` is the parent version's file of examples. Rows that it quotes are not read again.
    """
    options = context.options
    examples = quoted_examples(model, aggregates, pieces, context, earlier) if options.excerpts else []
    files = {
        REPORT_FILE: render_report(model, aggregates, examples, options, provenance).encode(),
        AGGREGATES_FILE: aggregates.to_bytes(),
        EXAMPLES_FILE: examples_json(examples),
    }
    return files | (prevalence_files(model, aggregates) if options.has_prevalence else {})


def quoted_examples(
    model: Model, aggregates: Aggregates, pieces: Sequence[Piece], context: ReportContext, earlier: bytes | None = None
) -> list[Example]:
    spellings = [[model.words[word] for word in topic] for topic in context.top_words.tolist()]
    known = read_examples(earlier) if earlier else []
    return fetch_examples(aggregates.shortlist, model.topic_ids, spellings, pieces, context.reading, known)


def prevalence_files(model: Model, aggregates: Aggregates) -> dict[str, bytes]:
    """Groups of topics have a file of their own, so that a sum over either file counts nothing twice in one level."""
    ids, members = all_levels(model)
    table = aggregates.prevalence_table(members, ids)
    node = np.arange(len(table)) % len(ids)
    sizes = [len(level) for level in model.tree.levels[:-1]]
    levels = np.repeat(np.arange(1, len(sizes) + 1, dtype=np.int32), sizes)[node[node >= len(model)] - len(model)]
    tables = {
        PREVALENCE_FILE: table.filter(node < len(model)),
        LEVELS_FILE: table.filter(node >= len(model)).add_column(0, "level", [levels]),
    }
    return {name: _parquet(each) for name, each in tables.items()}


def _parquet(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


@cache
def templates() -> "Environment":
    # Workers import this package too, and never render.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    environment.filters.update(
        number="{:,}".format, percent=lambda share: f"{share:.1%}" if share >= 0.01 else f"{100 * share:.2g}%"
    )
    return environment


def render_report(
    model: Model, aggregates: Aggregates, examples: Sequence[Example], options: ReportOptions, provenance: Provenance
) -> str:
    content = page_content(model, aggregates, examples)
    content.update(excerpts=options.excerpts, by=options.by)
    # Without scripts the page still lists the tree.
    children = defaultdict(list)
    for node in sorted(content["nodes"], key=lambda node: -node["share"]):
        children[node["parent"]].append(node)
    script = _joined(_SCRIPTS)
    template = templates().get_template("page.html")
    return template.render(
        page=content,
        children=children,
        has_changes=any(content["changes"].values()) or any("drift" in node for node in content["nodes"]),
        title=options.title or provenance.corpus_name,
        version=model.version,
        options=options,
        provenance=provenance,
        style=_joined(_STYLES),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _joined(names: Sequence[str]) -> str:
    return "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)
