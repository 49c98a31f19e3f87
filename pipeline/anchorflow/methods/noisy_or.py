"""Learn a noisy-OR network from records of present symptoms (after Arora, Ge, Ma and Risteski)."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Floats, Integers
from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.methods.absences import LARGEST_STRENGTH, Estimate, ProjectedAbsences, StoredAbsences, SymptomRates
from anchorflow.methods.causes import Causes
from anchorflow.methods.options import NetworkOptions
from anchorflow.methods.sample import document_frequency
from anchorflow.moments.spectrum import Spectrum
from anchorflow.runtime import memory
from anchorflow.runtime.progress import stage
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import compute, shared

SYMPTOMS_PER_CAUSE = 3

# Triples are counted up to this many symptoms, and this many of them in the average record.
_MOST_STORED_SYMPTOMS = 256
_MOST_STORED_LENGTH = 64
_BYTES_PER_TRIPLE = 200
# Records up to this size stay in memory between passes; larger ones are read again.
_MOST_HELD_BYTES = 2**29
_FIRST_RANK_TRIED = 64
_MOST_NAMED = 20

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


@dataclass(frozen=True)
class Network:
    causes: Causes
    """Commonest first, over all the symptoms. Those set aside have no weights, and a leak of 0 or 1."""
    never_present: Integers
    always_present: Integers
    form: Literal["stored", "projected"]
    passes: int


def set_aside_notes(never: Sequence[str], always: Sequence[str]) -> list[str]:
    """Sentences that name the symptoms which were left out."""
    groups = {"never": never, "always": always}
    return [f"Set aside as {when} present: {_listed(names)}." for when, names in groups.items() if names]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def learn_network(records: ShardedMatrix, n_causes: int | Literal["auto"], options: NetworkOptions) -> Network:
    """Every stored entry of the records is a present symptom, and every row is a record."""
    with stage("Counting symptoms"):
        if 8 * records.n_entries < min(_MOST_HELD_BYTES, memory.cluster_bytes() / 8):
            records = records.persisted()
        counts, n_records = compute(records.sum(document_frequency))
        varying = np.flatnonzero((counts > 0) & (counts < n_records))
        _check_enough_symptoms(len(varying), 1 if n_causes == "auto" else n_causes, n_records)
        rates = SymptomRates(counts[varying] / n_records, n_records)
        records = replace(records, blocks=records.map(_presence, shared(varying)), n_columns=len(varying))
    with stage("Decomposing the moments"):
        form = _choose_form(rates, options)
        moments = (StoredAbsences if form == "stored" else ProjectedAbsences)(records, rates, options.seed)
        spectrum, rank = _spectrum_and_rank(moments, n_causes)
        start = with_leaks(moments.estimate(spectrum, rank), rates)
    with stage("Refining"):
        causes, passes = refine(records, start, rates, options.refine)
    always = counts == n_records
    causes = _over_all_symptoms(causes.take(np.argsort(-causes.priors, kind="stable")), varying, always.astype(float))
    return Network(causes, np.flatnonzero(counts == 0), np.flatnonzero(always), form, passes)


def _presence(block: csr_array, varying: Integers) -> csr_array:
    kept = block if len(varying) == block.shape[1] else block[:, varying]
    return csr_array((np.ones_like(kept.data), kept.indices, kept.indptr), shape=kept.shape)


def _check_enough_symptoms(n_varying: int, n_causes: int, n_records: int) -> None:
    if n_varying < SYMPTOMS_PER_CAUSE * n_causes:
        most = n_varying // SYMPTOMS_PER_CAUSE
        raise InputError(
            f"Too few symptoms: each cause needs {SYMPTOMS_PER_CAUSE} that are present in some records and absent in "
            f"others, which makes {SYMPTOMS_PER_CAUSE * n_causes}, and the {n_records:,} records have {n_varying}. "
            + (f"Ask for at most {most} causes." if most else "Add symptoms or records.")
        )


def _choose_form(rates: SymptomRates, options: NetworkOptions) -> Literal["stored", "projected"]:
    n_symptoms = len(rates.presence)
    needed, allowed = _BYTES_PER_TRIPLE * math.comb(n_symptoms, 3), memory.worker_bytes()
    if options.moments == "stored":
        memory.require(f"Counting the triples of {n_symptoms:,} symptoms", needed, allowed, "Use projected moments.")
    if options.moments != "auto":
        return options.moments
    small = n_symptoms <= _MOST_STORED_SYMPTOMS and rates.presence.sum() <= _MOST_STORED_LENGTH
    return "stored" if small and needed < allowed else "projected"


def _spectrum_and_rank(
    moments: StoredAbsences | ProjectedAbsences, n_causes: int | Literal["auto"]
) -> tuple[Spectrum, int]:
    """A cause shows as an eigenvalue above those that sampling noise can make."""
    most = len(moments.rates.presence) // SYMPTOMS_PER_CAUSE
    tried = min(_FIRST_RANK_TRIED, most) if n_causes == "auto" else n_causes
    while True:
        spectrum = moments.spectrum(tried)
        clear = int(np.count_nonzero(spectrum.values[:tried] > moments.rates.noise_edge))
        if n_causes != "auto" or clear < tried or tried == most:
            break
        tried = min(2 * tried, most)
    if n_causes == "auto":
        if not clear:
            raise InputError("No cause stands out from sampling noise. Add records, or give the number of causes.")
        return spectrum, clear
    if clear < n_causes:
        message = f"Only {clear} of the {n_causes} causes stand out from sampling noise; the rest may be spurious."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return spectrum, n_causes


def _over_all_symptoms(causes: Causes, varying: Integers, leaks: Floats) -> Causes:
    weights = np.zeros((len(leaks), len(causes)))
    weights[varying], leaks[varying] = causes.weights, causes.leaks
    return Causes(weights, causes.priors, leaks)


def with_leaks(estimate: Estimate, rates: SymptomRates) -> Causes:
    """Leaks are what the causes leave unexplained of each symptom's frequency."""
    unexplained = 1 - rates.absence / (1 - estimate.priors * estimate.strengths).prod(axis=1)
    return Causes(-np.log1p(-estimate.strengths), estimate.priors, np.maximum(unexplained, 0))


def refine(records: ShardedMatrix, start: Causes, rates: SymptomRates, passes: int | None) -> tuple[Causes, int]:
    """The network after this many passes of EM, or after it has converged, and the number of passes."""
    if passes == 0:
        return start, 0
    least = _LEAST_START * rates.presence
    causes = Causes(np.maximum(start.weights, least[:, None]), start.priors, np.maximum(start.leaks, least))
    previous, stride, plain = -np.inf, 1.0, causes
    for done in range(1, (passes or _MOST_PASSES) + 1):
        cases, credit, log_likelihood = compute(records.sum(_e_step, shared(causes)))
        if log_likelihood < previous and stride > _STRIDE_GROWTH:
            causes, stride = plain, 1.0
            continue
        plain = _m_step(causes, cases, credit, rates.n_records)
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


def _e_step(block: csr_array, causes: Causes) -> tuple[Floats, Floats, float]:
    diagnosis = causes.diagnose(block, with_credit=True)
    return diagnosis.posteriors.sum(axis=0), diagnosis.credit, diagnosis.log_likelihoods.sum()


def _m_step(causes: Causes, cases: Floats, credit: Floats, n_records: int) -> Causes:
    # Half a case more on each side keeps the priors off 0 and 1.
    strengths = np.minimum(causes.strengths * credit[:, :-1] / (cases + 0.5), LARGEST_STRENGTH)
    leaks = np.clip(causes.leaks * credit[:, -1], 0.1, n_records - 0.1) / n_records
    return Causes(-np.log1p(-strengths), (cases + 0.5) / (n_records + 1), leaks)
