"""Start a run: `fit` finds the topics of texts, and `noisy-or` the hidden causes of records of symptoms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Integers
from anchorflow.corpus.counted import CountedCorpus, count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.batches import item_names
from anchorflow.corpus.shards import fingerprint_of
from anchorflow.corpus.text_options import EVERYTHING, TextOptions, with_files_read
from anchorflow.corpus.tokenizing.blocks import TokenBlock
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.errors import InputError
from anchorflow.jobs.catalog import Summary, quantity
from anchorflow.jobs.dry_run import Learning, plan_summary
from anchorflow.jobs.pipeline import Plan, Request, build_version, make_plan, published_summary
from anchorflow.jobs.report import show_report
from anchorflow.jobs.settings import FitSettings, NewRunSettings, NoisyOrSettings
from anchorflow.methods.fitted import Fitted
from anchorflow.methods.learn import learn_topics
from anchorflow.methods.options import MethodOptions, NetworkOptions
from anchorflow.model.grouping import build_tree
from anchorflow.model.model import Model
from anchorflow.model.seeds import read_seed_file, read_seeds
from anchorflow.model.trust import learn_trust
from anchorflow.model.updating import Findings, learning_facts
from anchorflow.report.options import ReportOptions
from anchorflow.runs.folder import TOKENS, RunFolder
from anchorflow.runs.places import check_places
from anchorflow.runs.records import Manifest
from anchorflow.runs.versions import FinishedBranches, pieces_of, recovered
from anchorflow.runtime.options import ClusterOptions
from anchorflow.runtime.secrets import redact
from anchorflow.runtime.tasks import shared, task

Settings = TypeVar("Settings", bound=NewRunSettings)

_NO_EFFECT = {"out", "overwrite", "dry_run", *ClusterOptions.model_fields}


def run(settings: FitSettings) -> Summary:
    return _TopicFit(settings, settings.only(TextOptions)).run()


def noisy_or(settings: NoisyOrSettings) -> Summary:
    return _CauseFit(settings, TextOptions.model_validate(EVERYTHING)).run()


class _FirstVersion(ABC, Generic[Settings]):
    """A scheduler's retry must never renumber topics, so a finished run is left as it is, or the job is refused."""

    if_changed = "--overwrite starts again."

    def __init__(self, settings: Settings, text: TextOptions) -> None:
        self.settings, self.text = settings, text
        folder, source = RunFolder.at(settings.out), settings.source
        check_places(source, folder.url)
        folder.check_usable()
        options = settings.only(ReadOptions), settings.only(ReportOptions)
        self.request = Request(folder, Manifest(), source, *options, *_saved_settings(settings, text))

    def run(self) -> Summary:
        settings, folder = self.settings, self.request.run
        if settings.dry_run:
            method = MethodOptions.applicable(settings.model_dump(include={"method", "refine"}))
            learning = Learning(self.text, settings.planned_size, method)
            return plan_summary(settings.source, self.request.reading, settings, learning)
        with folder.building(settings):
            manifest = recovered(folder) if settings.overwrite else folder.latest()
            if manifest.versions and not settings.overwrite:
                return self._confirm(Model.read(folder, folder.entry(manifest).folder, manifest.names))
            self.request = replace(self.request, manifest=manifest)
            model = build_version(self, make_plan(self.request))
        rows = quantity(model.record.facts["documents"], model.fitted.nouns[1])
        return published_summary(model, f"Fitted {_size(model)} to {rows}: version {model.version} of {folder}.")

    def count(self, plan: Plan) -> CountedCorpus:
        return count_corpus(plan.layout.pieces, self.request.reading, self.text, self.request.run.path(TOKENS))

    @abstractmethod
    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings: ...

    def _confirm(self, model: Model) -> Summary:
        request, record, folder = self.request, model.record, model.run
        fix = "Add --overwrite to replace it, which renumbers the topics, or choose another --out."
        if record.kind != self.settings.finds:
            raise InputError(f"{folder} is a run of {record.kind}, and this job finds {self.settings.finds}. {fix}")
        # A setting that the run did not yet have is taken to be the same.
        given, saved = request.settings | request.setting_files, record.settings | record.setting_files
        if flags := [f"--{name.replace('_', '-')}" for name, value in given.items() if saved.get(name, value) != value]:
            raise InputError(f"{folder} was fitted with other settings ({', '.join(flags)}). {fix}")
        if not make_plan(request, pieces_of(folder, folder.parts(record.folder))).is_unchanged:
            cause = f"{folder} was fitted to other input, or its shards have changed since."
            raise InputError(f"{cause} {self.if_changed}")
        show_report(model)
        message = f"{folder} already holds this fit: {_size(model)}, version {model.version}."
        return published_summary(model, message, is_new=False)


class _TopicFit(_FirstVersion[FitSettings]):
    if_changed = "`anchorflow update` takes that in and keeps the topic ids; --overwrite starts again."

    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings:
        settings = self.settings
        seeds = read_seeds(settings.seeds, corpus.lexicon) if settings.seeds else {}
        levels, n_topics = settings.levels
        view = None
        if settings.embedding_column or settings.embed:
            from anchorflow.model.embeddings import learn_from_both

            learned, view = learn_from_both(corpus, n_topics, self.request.settings, levels)
            view = view.take(_by_share(learned.topics, 0))
        else:
            options, store = settings.only(MethodOptions), FinishedBranches(self.request.run)
            learned = learn_topics(corpus, n_topics, options, list(seeds.values()), levels=levels, store=store)
        notes = [learned.remark] if learned.remark else []
        findings = _numbered(learned.topics, learning_facts(learned, settings.method), notes, list(seeds))
        ids = np.argsort(_by_share(learned.topics, len(seeds))).tolist()
        tree = build_tree(learned.topics, ids, len(ids), levels, learned.branches)
        return replace(findings, groups=tree.parents, trust=learn_trust(corpus, learned.topics), vectors=view)


class _CauseFit(_FirstVersion[NoisyOrSettings]):
    def learn(self, plan: Plan, corpus: CountedCorpus) -> Findings:
        # Loaded late, so that a topic fit starts sooner.
        from anchorflow.methods.noisy_or import learn_network, set_aside_notes

        lexicon, symptoms = shared(corpus.lexicon), corpus.lexicon.words
        records = replace(
            corpus.matrix(), blocks=[task(_records, corpus.block(each), lexicon) for each in corpus.pieces]
        )
        network = learn_network(records, self.settings.causes, self.settings.only(NetworkOptions))
        # A column of a wide table that is never set is in no record, so only the table's own names show it.
        never = sorted(set(item_names(corpus.pieces[0], self.request.reading)) - set(symptoms))
        always = [symptoms[symptom] for symptom in network.always_present]
        facts = {"moments": network.form, "passes": network.passes, "never_present": never, "always_present": always}
        return _numbered(network.causes, facts, set_aside_notes(never, always))


def _records(block: TokenBlock, lexicon: Lexicon) -> csr_array:
    """An empty record says that every symptom is absent; a null one says nothing."""
    counts = lexicon.count(block)
    return counts[~block.is_null] if block.is_null.any() else counts


def _numbered(fitted: Fitted, facts: dict[str, Any], notes: list[str], names: Sequence[str] = ()) -> Findings:
    order = _by_share(fitted, len(names))
    return Findings(fitted.take(order), list(range(len(fitted))), facts, notes, dict(enumerate(names)))


def _by_share(fitted: Fitted, n_named: int) -> Integers:
    """Named topics keep the first places, and the rest are numbered by falling share."""
    return np.concatenate([np.arange(n_named), n_named + np.argsort(-fitted.shares[n_named:], kind="stable")])


def _saved_settings(settings: NewRunSettings, text: TextOptions) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings that shape a model, and a digest of each file that they name, since its content is what counts."""
    values = settings.model_dump(mode="json", exclude={*_NO_EFFECT, *settings.arguments})
    contents = {name: read for name, read in with_files_read(text) if read != getattr(text, name)}
    if seeds := values.get("seeds"):
        contents["seeds"] = read_seed_file(seeds)
    paths = {name: redact(values[name]) for name in contents}
    digests = {name: fingerprint_of(content) for name, content in contents.items()}
    return values | paths, digests | {"tokenizer": text.tokenizer_identity}


def _size(model: Model) -> str:
    return quantity(len(model), model.fitted.nouns[0])
