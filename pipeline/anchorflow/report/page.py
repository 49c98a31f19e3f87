"""The report's files in a version's folder. The page is one HTML file that needs nothing else."""

import base64
import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import pyarrow.parquet as pq
from scipy.sparse import eye_array

from anchorflow.corpus.reading.pieces import Piece
from anchorflow.model.model import Model
from anchorflow.report.aggregates import Aggregates, ReportContext
from anchorflow.report.content import page_content
from anchorflow.report.examples import Example, examples_json, fetch_examples, read_examples
from anchorflow.report.options import ReportOptions
from anchorflow.runs.folder import PREVALENCE_FILE, REPORT_FILE

AGGREGATES_FILE = "digest.bin"
EXAMPLES_FILE = "examples.json"
EXCERPTS_NOTICE = "The report holds excerpts of your documents. --no-excerpts leaves them out."

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("page.css", "charts.css")
# They share one scope, in this order.
_SCRIPTS = ("basics.js", "charts.js", "relations.js", "prevalence.js", "detail.js", "controls.js")


@dataclass(frozen=True)
class Provenance:
    """Where a version of a model came from."""

    corpus: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """Shown as they are."""
    drift: Mapping[int, float] = field(default_factory=dict)
    """By topic id: how far its words moved since the last version, from 0 to 1."""
    added: Sequence[int] = ()
    retired: Sequence[int] = ()
    themes: Sequence[Sequence[str]] = ()
    """The words of each theme that the topics fail to explain."""

    @property
    def corpus_name(self) -> str:
        """The corpus's last name that is no pattern. The rest of its path is not for a page that travels."""
        names = [name for name in PurePosixPath(self.corpus.replace("\\", "/")).parts if not set(name) & set("*?[")]
        return names[-1] if names else "Corpus"

    @property
    def has_changes(self) -> bool:
        return bool(self.drift or self.added or self.retired or self.themes)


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
    if options.has_prevalence:
        files[PREVALENCE_FILE] = prevalence_parquet(model, aggregates)
    return files


def quoted_examples(
    model: Model, aggregates: Aggregates, pieces: Sequence[Piece], context: ReportContext, earlier: bytes | None = None
) -> list[Example]:
    spellings = [[model.words[word] for word in topic] for topic in context.top_words.tolist()]
    known = read_examples(earlier) if earlier else []
    return fetch_examples(aggregates.shortlist, model.topic_ids, spellings, pieces, context.reading, known)


def prevalence_parquet(model: Model, aggregates: Aggregates) -> bytes:
    file = io.BytesIO()
    pq.write_table(aggregates.prevalence_table(eye_array(len(model), format="csr"), model.topic_ids), file)
    return file.getvalue()


def render_report(
    model: Model, aggregates: Aggregates, examples: Sequence[Example], options: ReportOptions, provenance: Provenance
) -> str:
    # Workers import this package too, and never render.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
    environment.filters.update(number="{:,}".format, percent="{:.1%}".format)
    content = page_content(model, aggregates, examples)
    content.update(excerpts=options.excerpts, by=options.by, drift=dict(provenance.drift))
    script = _joined(_SCRIPTS)
    return environment.get_template("page.html").render(
        page=content,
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
