"""How far to trust a row: how well its own mix explains its words, beside the rows of the corpus that was fitted.

A row's fit is the mean over its tokens of log(1 + V p), where p is the word's chance under the mix and V the size of
the vocabulary. That is its log likelihood when every word, known or not, keeps a floor of 1 / V.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Floats
from anchorflow.corpus.counted import CountedCorpus
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.inference import Scorer
from anchorflow.methods.sample import sample_share
from anchorflow.methods.topics import Topics
from anchorflow.runs.records import Trust
from anchorflow.runtime.tasks import compute, shared, task

SLICE_CELLS = 4_000_000
"""Rows x topics held at once."""
_SPARSE_ROW_CELLS = 128

# The cut is this quantile of the corpus's own rows. Where all of them fit alike, it stays this far under the median.
_WEAK_SHARE = 0.06
_MOST_OF_MEDIAN = 0.75
# Each row counts this many more unexplained tokens, since one or two words prove little.
_DOUBT_TOKENS = 0.5
_SAMPLE_ROWS = 10_000
_SAMPLE_ENTRIES = 300_000
_FEWEST_ROWS = 1000
_MOST_PIECES = 16
_RARE_DOCUMENTS = 10
# Learnt cuts lie between this share of the fit that a topic gives its own words, for short texts, and twice that.
_FALLBACK_SHARE = 0.3


def row_fits(counts: csr_array, chances: Floats, unknown: Floats, n_words: int) -> Floats:
    """`chances` has a value for each entry of `counts`, and `unknown` the number of each row's other tokens."""
    gains = csr_array(
        (counts.data * np.log1p(np.float32(n_words) * chances), counts.indices, counts.indptr), counts.shape
    )
    fits: Floats = gains.sum(axis=1) / (counts.sum(axis=1) + unknown + _DOUBT_TOKENS)
    return fits


def confidences(main_weights: Floats, fits: Floats, cut: float | Floats) -> Floats:
    """The main topic's weight, halved for a row at the cut and lowered less the better the row fits."""
    confidence: Floats = main_weights * fits / np.maximum(fits + cut, 1e-9)
    return confidence.astype(np.float32)


def learn_trust(corpus: CountedCorpus, topics: Topics) -> Trust:
    """Set the cut on a sample of the corpus, each row of which is scored as if the fit had not seen it."""
    frequency = corpus.document_frequency
    n_entries, n_words = int(frequency.sum()), len(frequency)
    n_rows = np.clip(_SAMPLE_ENTRIES * corpus.n_documents / n_entries, _FEWEST_ROWS, _SAMPLE_ROWS)
    stride = -(-len(corpus.pieces) // _MOST_PIECES)
    blocks = corpus.with_unknown(stride * n_rows / corpus.n_documents)[::stride]
    # Without any one of their documents, the rarest words would not have made the vocabulary.
    is_marginal = frequency <= min(frequency.min(), _RARE_DOCUMENTS)
    learnt_entries = topics.shares.clip(1e-9) * n_entries * sample_share(n_entries, n_words, len(topics))
    layout, facts = task(Topics.scorer, shared(topics)), (shared(learnt_entries), shared(is_marginal))
    fits = np.concatenate(compute([task(_left_out_fits, block, layout, *facts) for block in blocks]))
    cut = min(np.quantile(fits, _WEAK_SHARE), _MOST_OF_MEDIAN * np.median(fits)) if len(fits) else 0
    return Trust(cut=float(cut), n_words=n_words)


def assumed_trust(topics: Topics) -> Trust:
    """For a model that was stored without a cut, a cautious one from its topics alone."""
    n_words = topics.table.shape[1]
    own_fits = (topics.table * np.log1p(n_words * topics.table)).sum(axis=1)
    return Trust(cut=_FALLBACK_SHARE * float(topics.shares @ own_fits), n_words=n_words)


def _left_out_fits(
    block: tuple[csr_array, Floats], topics: Scorer, learnt_entries: Floats, is_marginal: Flags
) -> Floats:
    """The fit of each row that has a known word, once its own tokens are taken out of its topics."""
    counts, unknown = block
    learnt_tokens = learnt_entries * counts.sum() / max(counts.nnz, 1)
    fits: list[Floats] = [np.empty(0)]
    for rows in row_slices(counts.shape[0], topics):
        part = counts[rows]
        mixes, sizes = topics.compact_mixes(part), np.diff(part.indptr)
        own = part.data * np.repeat(mixes**2 @ (1 / np.maximum(learnt_tokens, 1)), sizes)
        chances = np.where(is_marginal[part.indices], 0, np.maximum(topics.chances(part, mixes) - own, 0))
        fits.append(row_fits(part, chances, unknown[rows], len(is_marginal))[sizes > 0])
    return np.concatenate(fits)


def row_slices(n_rows: int, topics: Fitted | Scorer) -> Sequence[slice]:
    """Runs of rows whose mixes are small enough to hold. No rows give one empty run."""
    step = max(1, SLICE_CELLS // (_SPARSE_ROW_CELLS if getattr(topics, "is_sparse", False) else len(topics)))
    return [slice(start, start + step) for start in range(0, max(n_rows, 1), step)]
