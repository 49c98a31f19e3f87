"""Find the hidden causes of records of symptoms, and publish them with a diagnosis of every record as a new run."""

from dataclasses import replace

from scipy.sparse import csr_array

from anchorflow.corpus.counted import CountedCorpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import item_names
from anchorflow.corpus.text_options import EVERYTHING, TextOptions
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.jobs.fit import fit_run
from anchorflow.jobs.settings.noisy_or import NoisyOrSettings
from anchorflow.jobs.stages.first_version import Findings
from anchorflow.jobs.summary import Summary
from anchorflow.methods.noisy_or import learn_network, set_aside_notes
from anchorflow.methods.options import NetworkOptions
from anchorflow.runtime.sharded import ShardedMatrix
from anchorflow.runtime.tasks import shared, task


def run(settings: NoisyOrSettings) -> Summary:
    return fit_run(settings, TextOptions.model_validate(EVERYTHING), _find_causes)


def _find_causes(corpus: CountedCorpus, settings: NoisyOrSettings) -> Findings:
    network = learn_network(_records(corpus), settings.causes, settings.only(NetworkOptions))
    symptoms = corpus.lexicon.words
    # A column of a wide table that is never set is in no record, so only the table's own names show it.
    never = sorted(set(item_names(corpus.pieces[0], settings.only(ReadOptions))) - set(symptoms))
    always = [symptoms[symptom] for symptom in network.always_present]
    facts = {"moments": network.form, "passes": network.passes, "never_present": never, "always_present": always}
    return Findings(network.causes, facts, set_aside_notes(never, always))


def _records(corpus: CountedCorpus) -> ShardedMatrix:
    lexicon = shared(corpus.lexicon)
    return replace(
        corpus.matrix(), blocks=[task(_read_records, corpus.block(piece), lexicon) for piece in corpus.pieces]
    )


def _read_records(block: TokenBlock, lexicon: Lexicon) -> csr_array:
    """An empty record says that every symptom is absent; a null one says nothing."""
    counts = lexicon.count(block)
    return counts[~block.is_null] if block.is_null.any() else counts
