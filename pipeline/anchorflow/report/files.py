"""The report's files in a version's folder."""

import json
from collections.abc import Sequence

from anchorflow.corpus.reading.pieces import Piece
from anchorflow.model.model import Model
from anchorflow.model.run import PREVALENCE_FILE, REPORT_FILE
from anchorflow.report.digest import Digest, DigestContext
from anchorflow.report.examples import Example, fetch_examples
from anchorflow.report.page import Provenance, render_report
from anchorflow.report.table import prevalence_parquet

DIGEST = "digest.bin"
EXAMPLES = "examples.json"

EXCERPTS_NOTICE = "The report holds excerpts of your documents. --no-excerpts leaves them out."


def report_files(
    model: Model, digest: Digest, pieces: Sequence[Piece], context: DigestContext, provenance: Provenance
) -> dict[str, bytes]:
    """The page, the prevalence table if one was asked for, and all that it takes to make the page again."""
    options = context.options
    examples = fetch_examples(digest, pieces, context.reading) if options.excerpts else []
    files = {
        REPORT_FILE: render_report(model, digest, examples, options, provenance).encode(),
        DIGEST: digest.to_bytes(),
        EXAMPLES: json.dumps([example._asdict() for example in examples]).encode(),
    }
    if options.time_column or options.by:
        files[PREVALENCE_FILE] = prevalence_parquet(digest)
    return files


def read_examples(data: bytes) -> list[Example]:
    return [Example(**fields) for fields in json.loads(data)]
