"""Likelihood passes over the records: expectation-maximization, with each pass a map and a tree sum."""

import warnings

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats
from anchorflow.errors import ConvergenceWarning
from anchorflow.methods.causes import Causes
from anchorflow.methods.networks.whitening import LARGEST_STRENGTH, Estimate, Margins
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared

_MOST_PASSES = 300
# Passes end when no cause's strengths move by this share of their length. Causes that the records barely tell apart
# drift for long, so passes also end when the log likelihood gains this little for each parameter. (Fitting one to
# sampling noise alone gains about a half.)
_LEAST_MOVE = 1e-3
_LEAST_GAIN = 1e-3
# A pass cannot move a zero, so strengths and leaks start at no less than this share of the symptom's frequency.
_LEAST_START = 0.05
# Each pass is stretched further than the last, until one lowers the likelihood and is taken again plain.
_STRIDE_GROWTH = 1.5
_MOST_GROWTH = 1.5


def with_leaks(estimate: Estimate, margins: Margins) -> Causes:
    """Leaks are what the causes leave unexplained of each symptom's frequency."""
    unexplained = 1 - margins.absence / (1 - estimate.priors * estimate.strengths).prod(axis=1)
    return Causes(-np.log1p(-estimate.strengths), estimate.priors, np.maximum(unexplained, 0))


def refine(records: ShardedMatrix, start: Causes, margins: Margins, passes: int | None) -> tuple[Causes, int]:
    """The network after this many passes, or after it has settled, and the number of passes."""
    if passes == 0:
        return start, 0
    least = _LEAST_START * margins.presence
    causes = Causes(np.maximum(start.weights, least[:, None]), start.priors, np.maximum(start.leaks, least))
    previous, stride, plain = -np.inf, 1.0, causes
    for done in range(1, (passes or _MOST_PASSES) + 1):
        cases, credit, log_likelihood = compute(records.sum(_expect, shared(causes)))
        if log_likelihood < previous and stride > _STRIDE_GROWTH:
            causes, stride = plain, 1.0
            continue
        plain = _maximize(causes, cases, credit, margins.n_records)
        gain, previous = log_likelihood - previous, log_likelihood
        if passes is None and (_is_still(causes, plain) or gain < _LEAST_GAIN * credit.size):
            return plain, done
        causes, stride = _further(causes, plain, stride), stride * _STRIDE_GROWTH
    if passes is None:
        message = f"The causes were still changing after {done} passes. Ask for fewer causes, or for more passes."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return plain, done


def _is_still(before: Causes, after: Causes) -> bool:
    moves = np.linalg.norm(after.strengths - before.strengths, axis=0)
    return bool((moves <= _LEAST_MOVE * np.linalg.norm(before.strengths, axis=0)).all())


def _further(before: Causes, after: Causes, stride: float) -> Causes:
    """The move of one pass, `stride` times as long in the logarithm of each chance."""

    def moved(old: Floats, new: Floats) -> Floats:
        growth = np.clip(new / np.maximum(old, 1e-300), 1 / _MOST_GROWTH, _MOST_GROWTH)
        chances: Floats = np.minimum(new * growth ** (stride - 1), np.maximum(new, (1 + new) / 2 * LARGEST_STRENGTH))
        return chances

    strengths = moved(before.strengths, after.strengths)
    return Causes(-np.log1p(-strengths), moved(before.priors, after.priors), moved(before.leaks, after.leaks))


def _expect(block: csr_array, causes: Causes) -> tuple[Floats, Floats, float]:
    diagnosis = causes.diagnose(block, with_credit=True)
    return diagnosis.posteriors.sum(axis=0), diagnosis.credit, diagnosis.log_likelihoods.sum()


def _maximize(causes: Causes, cases: Floats, credit: Floats, n_records: int) -> Causes:
    # Half a case more on each side keeps the priors off 0 and 1.
    strengths = np.minimum(causes.strengths * credit[:, :-1] / (cases + 0.5), LARGEST_STRENGTH)
    leaks = np.clip(causes.leaks * credit[:, -1], 0.1, n_records - 0.1) / n_records
    return Causes(-np.log1p(-strengths), (cases + 0.5) / (n_records + 1), leaks)
