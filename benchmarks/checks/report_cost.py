"""The CPU seconds that the report adds to a fit, beside those of inferring the mixes, and the page's size.

python benchmarks/checks/report_cost.py RUN
"""

import json
import sys
import time
from collections import Counter
from contextlib import contextmanager

import anchorflow
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.tokenizing.tokens import tokenize_piece
from anchorflow.options import restored
from anchorflow.report.aggregates import ReportContext, aggregate_piece, merge_aggregates
from anchorflow.report.options import ReportOptions
from anchorflow.report.page import provenance, quoted_examples, render_report
from anchorflow.runs.versions import pieces_of
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions

seconds = Counter()


@contextmanager
def timed(name):
    start = time.process_time()
    yield
    seconds[name] += time.process_time() - start


def measure(run):
    model = anchorflow.load(run)
    reading, options = (
        restored(ReadOptions, model.record.settings),
        restored(ReportOptions, model.record.report_settings),
    )
    pieces = pieces_of(model.run, model.run.parts(model.record.folder))
    with timed("context"):
        context = ReportContext.of(model, reading, options)
    digests = []
    for piece in pieces:
        counts = model.lexicon.count(tokenize_piece(piece, reading, model.lexicon.options))
        with timed("baseline_inference"):
            mixes = model.fitted.inference()(counts)
        with timed("digests"):
            digests.append(aggregate_piece(piece, [(counts, mixes)], context))
            saved = digests[-1].to_bytes()
    with timed("merge"):
        digest = merge_aggregates(digests)
    with timed("excerpts"):
        examples = quoted_examples(model, digest, pieces, context)
    with timed("page"):
        page = render_report(model, digest, examples, options, provenance(model))
    return {
        **{name: round(value, 3) for name, value in seconds.items()},
        "pieces": len(pieces),
        "pieces_read_for_excerpts": len(set(digest.shortlist["piece"])),
        "digest_bytes": len(saved),
        "page_bytes": len(page.encode()),
    }


if __name__ == "__main__":
    with open_cluster(ClusterOptions(workers=1)):
        print(json.dumps(measure(sys.argv[1])))
