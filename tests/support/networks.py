"""Planted noisy-OR networks, their records, and exact diagnosis by enumeration."""

import itertools

import numpy as np
import pyarrow as pa
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from anchorflow.methods.causes import Causes


def plant_network(n_symptoms, n_causes, *, priors=(0.01, 0.05), strengths=(0.2, 0.9), density=0.1, leak=0.005, seed=0):
    random = np.random.default_rng(seed)
    shape = (n_symptoms, n_causes)
    edges = random.uniform(*strengths, shape) * (random.random(shape) < density)
    return Causes(-np.log1p(-edges), random.uniform(*priors, n_causes), np.full(n_symptoms, leak))


def draw_records(network, n_records, seed=0):
    random = np.random.default_rng([seed, 1])
    active = (random.random((n_records, len(network))) < network.priors).astype(np.float32)
    absences = (1 - network.leaks).astype(np.float32) * np.exp(-active @ network.weights.T.astype(np.float32))
    return csr_array(random.random(absences.shape, np.float32) >= absences, dtype=np.float32)


def match_columns(truth, found):
    """The found column that matches each true one, and its relative error."""
    errors = np.linalg.norm(truth[:, :, None] - found[:, None, :], axis=0) / np.linalg.norm(truth, axis=0)[:, None]
    rows, columns = linear_sum_assignment(errors)
    return columns, errors[rows, columns]


def column_error(truth, found):
    return match_columns(truth, found)[1].mean()


def enumerate_posteriors(network, records):
    """Exact posteriors and log likelihoods, from every set of causes."""
    sets = np.array(list(itertools.product([0.0, 1.0], repeat=len(network))))
    log_absent = np.log1p(-np.maximum(network.leaks, 1e-8)) - sets @ network.weights.T
    log_prior = sets @ np.log(network.priors) + (1 - sets) @ np.log1p(-network.priors)
    present = records.toarray()
    joint = present @ np.log(-np.expm1(log_absent)).T + (1 - present) @ log_absent.T + log_prior
    return softmax(joint, axis=1) @ sets, logsumexp(joint, axis=1)


def symptom_names(n_symptoms):
    """Names that a tokenizer for prose would split or fold."""
    return [f"E{number}.9_x" for number in range(n_symptoms)]


def as_lists(records, first_id=0):
    """A table with an id and a list of symptom names for each record."""
    names = pa.array(symptom_names(records.shape[1])).take(records.indices)
    ids = np.arange(first_id, first_id + records.shape[0])
    return pa.table({"id": ids, "text": pa.ListArray.from_arrays(records.indptr, names)})


def strengths_of(model, names):
    """A run's 1 - exp(-W), with its symptoms in this order."""
    places = {word: place for place, word in enumerate(model.words)}
    return model.fitted.strengths[[places[name] for name in names]]
