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
from anchorflow.methods.causes import Causes
from anchorflow.methods.networks.likelihood import refine, with_leaks
from anchorflow.methods.networks.options import NetworkOptions
from anchorflow.methods.networks.projected import ProjectedAbsences
from anchorflow.methods.networks.stored import StoredAbsences
from anchorflow.methods.networks.whitening import Margins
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
        counts, n_records = compute(records.sum(_count_symptoms))
        varying = np.flatnonzero((counts > 0) & (counts < n_records))
        _check_enough_symptoms(len(varying), 1 if n_causes == "auto" else n_causes, n_records)
        margins = Margins(counts[varying] / n_records, n_records)
        records = replace(records, blocks=records.map(_presence, shared(varying)), n_columns=len(varying))
    with stage("Decomposing the moments"):
        form = _choose_form(margins, options)
        moments = (StoredAbsences if form == "stored" else ProjectedAbsences)(records, margins, options.seed)
        spectrum, rank = _spectrum_and_rank(moments, n_causes)
        start = with_leaks(moments.estimate(spectrum, rank), margins)
    with stage("Refining"):
        causes, passes = refine(records, start, margins, options.refine)
    always = counts == n_records
    causes = _over_all_symptoms(causes.take(np.argsort(-causes.priors, kind="stable")), varying, always.astype(float))
    return Network(causes, np.flatnonzero(counts == 0), np.flatnonzero(always), form, passes)


def _count_symptoms(block: csr_array) -> tuple[Integers, int]:
    return np.bincount(block.indices, minlength=block.shape[1]), block.shape[0]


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


def _choose_form(margins: Margins, options: NetworkOptions) -> Literal["stored", "projected"]:
    n_symptoms = len(margins.presence)
    needed, allowed = _BYTES_PER_TRIPLE * math.comb(n_symptoms, 3), memory.worker_bytes()
    if options.moments == "stored":
        memory.require(f"Counting the triples of {n_symptoms:,} symptoms", needed, allowed, "Use projected moments.")
    if options.moments != "auto":
        return options.moments
    small = n_symptoms <= _MOST_STORED_SYMPTOMS and margins.presence.sum() <= _MOST_STORED_LENGTH
    return "stored" if small and needed < allowed else "projected"


def _spectrum_and_rank(
    moments: StoredAbsences | ProjectedAbsences, n_causes: int | Literal["auto"]
) -> tuple[Spectrum, int]:
    """A cause shows as an eigenvalue above those that sampling noise can make."""
    most = len(moments.margins.presence) // SYMPTOMS_PER_CAUSE
    tried = min(_FIRST_RANK_TRIED, most) if n_causes == "auto" else n_causes
    while True:
        spectrum = moments.spectrum(tried)
        clear = int(np.count_nonzero(spectrum.values[:tried] > moments.margins.noise_edge))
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
