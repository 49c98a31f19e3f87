import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array, hstack

from anchorflow.errors import ConvergenceWarning, InputError
from anchorflow.estimators.matrices import as_block, as_sharded
from anchorflow.methods.absences import ProjectedAbsences, StoredAbsences, SymptomRates
from anchorflow.methods.noisy_or import learn_network
from anchorflow.methods.options import NetworkOptions
from anchorflow.runtime.cluster import open_cluster
from anchorflow.runtime.options import ClusterOptions
from tests.support.moments import in_blocks
from tests.support.networks import column_error, draw_records, enumerate_posteriors, match_columns, plant_network

SMALL = plant_network(40, 4, priors=(0.05, 0.2), density=0.3)
SMALL_RECORDS = draw_records(SMALL, 8000)


def learn(records, n_causes, **options):
    return learn_network(as_sharded(records), n_causes, NetworkOptions(**options))


@pytest.fixture(scope="module")
def rare_causes():
    network = plant_network(200, 20)
    return network, draw_records(network, 100_000)


@pytest.mark.parametrize(
    ("options", "form"), [({}, "stored"), ({"refine": 0}, "stored"), ({"moments": "projected"}, "projected")]
)
def test_twenty_rare_causes_are_counted_and_recovered(rare_causes, options, form):
    truth, records = rare_causes
    found = learn(records, "auto", **options)
    order, errors = match_columns(truth.strengths, found.causes.strengths)

    assert (found.form, len(found.causes)) == (form, 20)
    assert errors.mean() <= 0.03
    np.testing.assert_allclose(found.causes.priors[order], truth.priors, rtol=0.15)
    assert np.abs(found.causes.leaks - truth.leaks).mean() < 0.003


def test_debiasing_recovers_common_causes_from_moments_alone():
    truth = plant_network(50, 5, priors=(0.2, 0.35), density=0.3)
    records = draw_records(truth, 100_000)
    errors = {
        form: column_error(truth.strengths, learn(records, 5, refine=0, moments=form).causes.strengths)
        for form in ("stored", "projected")
    }
    assert errors["stored"] < 0.025 < errors["projected"]


@pytest.mark.parametrize("form", ["stored", "projected"])
def test_causes_that_are_more_often_active_than_not(form):
    truth = plant_network(60, 4, priors=(0.45, 0.7), density=0.25)
    found = learn(draw_records(truth, 10_000), 4, moments=form)
    assert column_error(truth.strengths, found.causes.strengths) < 0.04


def test_auto_looks_past_its_first_guess_of_the_rank():
    records = draw_records(plant_network(600, 70, density=0.04, priors=(0.03, 0.05), strengths=(0.5, 0.9)), 10_000)
    found = learn(records, "auto", refine=0)
    assert (found.form, len(found.causes)) == ("projected", 70)


def test_both_forms_of_the_moments_equal_their_definitions():
    present = SMALL_RECORDS[:2000, :7].toarray().astype(float)
    absent, margins = 1 - present, SymptomRates(present.mean(axis=0), len(present))
    stored = StoredAbsences(in_blocks(as_block(present)), margins, 0)

    def log_absent(*symptoms):
        return np.log(absent[:, symptoms].prod(axis=1).mean())

    expected = [
        log_absent(a, b) + log_absent(a, c) + log_absent(b, c) - log_absent(a, b, c) - sum(map(log_absent, (a, b, c)))
        for c, b, a in sorted(itertools.combinations(range(6, -1, -1), 3))
    ]
    np.testing.assert_allclose(stored.pmi.triples, expected, atol=1e-12)
    assert stored.sets.square(stored.pmi.pairs)[2, 5] == pytest.approx(log_absent(2, 5) - log_absent(2) - log_absent(5))

    centred, index = (present - margins.presence) / margins.absence, np.indices((7, 7, 7))
    third = np.einsum("ra,rb,rc->abc", centred, centred, centred) / len(present)
    third *= (index[0] != index[1]) & (index[1] != index[2]) & (index[0] != index[2])
    projected = ProjectedAbsences(in_blocks(as_block(present)), margins, 0)
    np.testing.assert_allclose(projected.distinct_triples(np.eye(7)), third, atol=1e-5)


@pytest.mark.parametrize(
    "shape",
    [
        {"n_symptoms": 100},
        {"n_symptoms": 200, "density": 0.8, "priors": (0.1, 0.4)},
        {"n_symptoms": 30, "density": 0.4, "priors": (0.4, 0.6), "strengths": (0.05, 0.3)},
        {"n_symptoms": 60, "density": 0.5, "priors": (0.1, 0.4), "strengths": (0.8, 0.999), "leak": 0.0},
    ],
    ids=["sparse", "overlapping", "vague", "nearly certain"],
)
def test_diagnosis_agrees_with_enumeration_at_ten_causes(shape):
    network = plant_network(n_causes=10, **shape)
    records = draw_records(network, 200)
    posteriors, log_likelihoods = enumerate_posteriors(network, records)
    diagnosis = network.diagnose(records)

    assert np.abs(diagnosis.posteriors - posteriors).mean() < 0.01
    assert (diagnosis.log_likelihoods <= log_likelihoods + 1e-6).all()
    assert (log_likelihoods - diagnosis.log_likelihoods).mean() < 0.1
    np.testing.assert_array_equal(network.posteriors(records[7:8])[0], network.posteriors(records)[7])


def test_more_passes_raise_the_exact_likelihood():
    fits = [learn(SMALL_RECORDS, 4, refine=passes).causes for passes in (1, 2, 6)]
    assert (np.diff([enumerate_posteriors(causes, SMALL_RECORDS)[1].sum() for causes in fits]) > 0).all()


@pytest.mark.parametrize("form", ["stored", "projected"])
def test_blocks_change_only_rounding_and_workers_change_nothing(form):
    options, found = NetworkOptions(moments=form, refine=3), []
    for workers, records in [
        (1, as_sharded(SMALL_RECORDS)),
        (1, in_blocks(SMALL_RECORDS)),
        (3, in_blocks(SMALL_RECORDS)),
    ]:
        with open_cluster(ClusterOptions(workers=workers)):
            found.append(learn_network(records, 4, options).causes.weights)
    np.testing.assert_allclose(found[0], found[1], atol=1e-3)
    np.testing.assert_array_equal(found[1], found[2])


def test_constant_symptoms_are_set_aside_and_change_nothing():
    constant = csr_array(np.tile([0, 1], (SMALL_RECORDS.shape[0], 1)))
    records = as_block(hstack([constant, SMALL_RECORDS]))
    found, plain = learn(records, 4), learn(SMALL_RECORDS, 4)

    assert (list(found.never_present), list(found.always_present)) == ([0], [1])
    assert list(found.causes.leaks[:2]) == [0, 1]
    np.testing.assert_array_equal(found.causes.weights, np.vstack([np.zeros((2, 4)), plain.causes.weights]))
    np.testing.assert_allclose(found.causes.posteriors(records), plain.causes.posteriors(SMALL_RECORDS), atol=1e-6)


@pytest.mark.parametrize("form", ["stored", "projected"])
def test_too_many_causes_warn_and_still_give_a_network(form):
    with pytest.warns(ConvergenceWarning, match="Only 4 of the 9 causes"):
        causes = learn(SMALL_RECORDS, 9, moments=form, refine=5).causes
    assert len(causes) == 9
    assert np.isfinite(causes.weights).all()
    assert column_error(SMALL.strengths, causes.strengths) < 0.15


def test_too_few_symptoms_name_the_most_causes():
    with pytest.raises(InputError, match="at most 13 causes"):
        learn(SMALL_RECORDS, 14)


@pytest.mark.parametrize("form", ["stored", "projected"])
def test_independent_symptoms_have_no_cause(form):
    records = np.random.default_rng(0).random((5000, 60)) < np.geomspace(0.0005, 0.3, 60)
    with pytest.raises(InputError, match="No cause stands out"):
        learn(records, "auto", moments=form)
