"""The tuned numbers of a default fit. A run saves them, so that it can be told later how its topics were made."""

from pydantic import BaseModel


class Tuning(BaseModel, frozen=True, extra="forbid"):
    """An entry is one distinct word of one document. A pair of numbers is a lower and an upper bound."""

    # The sample.
    sample_entries_per_parameter: int = 3
    """The sample has this many entries for each word of each topic. More buy little, and cost time and memory."""
    sample_entries: tuple[int, int] = (16_000_000, 64_000_000)
    """The bounds of that cap."""
    task_entries_per_word: int = 24
    """A task returns a words x topics sum, so it should read this many entries for each word."""
    fewest_task_entries: int = 100_000
    """A smaller task would cost more to schedule than to run."""
    partitions: tuple[int, int] = (2, 32)
    """The bounds of the number of partitions of the sample."""
    most_minibatches: int = 8
    """A pass over the sample updates the topics at most this many times."""

    # The start of refinement.
    surplus: float = 1.5
    """Anchors find this many times the topics. Merging the surplus gets refinement out of most poor optima."""
    tensor_surplus: float = 1.25
    """The tensor methods find fewer, because the third moment costs the cube of the topics."""
    short_text_words: int = 15
    """Texts are short if the mean document has fewer distinct words than this."""
    start_weight: float = 0.5
    """A topic starts as this much of the estimate and the rest word frequencies, since zeros are slow to recover."""
    short_text_start_weight: float = 0.25
    """Short texts overfit within a few passes, so they start further from the estimate's noise."""
    warm_start_weight: float = 0.99
    """Topics that were refined before start almost as they are."""
    background_share: float = 0.1
    """A surplus topic of word frequencies starts with this share of the tokens and of alpha."""
    trial_updates: int = 2
    """Rival starts are compared after this many updates."""
    clear_gain: float = 0.01
    """A later start must beat the first by this much held-out log likelihood a token."""

    # The E-step.
    iterations: int = 8
    """The most iterations on one document in a pass."""
    surplus_iterations: int = 4
    """Surplus topics need only be good enough to show which of them are alike."""
    last_pass_iterations: int = 12
    """The last pass gives the published topics, so it takes more care."""
    scoring_iterations: int = 30
    """The most iterations on a document whose mix is published."""
    tolerance: float = 0.005
    """A document has converged when an iteration moves no more than this share of its tokens."""
    over_relaxation: float = 0.8
    """Iterations creep, so each but the last goes this much further in the same direction."""
    discount_topics: int = 30
    """A token must not vote for itself, so small counts are discounted by (topics / this)^2 and a term for length."""
    most_topic_discount: float = 3.0
    """The cap on that first term."""
    discount_length: int = 15
    """The term for length is (this / the document's tokens)^2."""

    # The M-step.
    word_prior: float = 0.01
    """Tokens added to every word of every topic."""
    learning_rate: float = 0.6
    """A minibatch moves the topics this much of the way to its own estimate."""
    alpha_share: float = 0.1
    """Smooth mixes raise alpha and alpha smooths them, so alpha sums to at most this share of a mean document."""
    most_alpha: float = 8.0
    """It also sums to at most this many tokens."""
    least_alpha_share: float = 0.05
    """Each topic keeps this share of the mean alpha, so that none dies."""
    alpha_values: int = 30_000
    """Alpha is learnt from this many documents x topics of each partition."""
    anchor_prior: int = 50
    """Tokens added to each word when anchors are chosen again, so that no rare word passes for one by chance."""

    # Merging surplus topics.
    merge_rounds: int = 2
    """The surplus is merged away in this many rounds."""
    updates_before_merging: int = 6
    """Each round follows this many updates."""
    merge_partitions: int = 2
    """Which topics share documents is judged on this many partitions."""
    merge_documents: int = 4000
    """It is judged on this many documents of each."""
    most_pinned_growth: int = 3
    """A seeded topic avoids taking in one over this many times its size, since it would become that topic."""

    # Stopping.
    held_out_share: float = 0.05
    """This share of the sample is held out to tell when to stop."""
    most_held_out_entries: int = 150_000
    """More held-out entries would not change the decision."""
    most_passes: int = 100
    """Refinement stops here at the latest."""
    least_gain: tuple[float, float] = (5e-5, 1.2e-3)
    """The held-out loss must fall by this much a pass: the lower bound for a cheap pass, and more in proportion."""
    cheap_pass_work: float = 1.5e7
    """A pass is cheap up to this many entries x topics."""
    round_work: float = 2e8
    """Passes are judged together up to this many entries x topics, since the loss can stall and then fall again."""
    most_round_passes: int = 8
    """At most this many passes are judged together."""

    # Anchors.
    anchor_candidate_share: float = 0.005
    """A rare word's row is noisy, and noise lies far from everything, so candidates are in this share of documents."""
    anchor_candidate_documents: int = 500
    """A word in this many documents is a candidate in a corpus of any size."""
    anchor_candidates_per_topic: int = 10
    """Each topic gets at least this many candidates."""
    anchor_damping: float = 3
    """A start for refinement favours common words, by damping the spectrum this much."""
    anchor_short_damping: float = 40
    """The damping grows by this over the distinct words of a mean document."""
    anchor_frequency_power: float = 0.25
    """In such a start, each word's point is stretched by this power of its probability."""
    anchor_products: int = 4
    """Such a start may be rough, so its eigenvectors get only this many products with the moment."""
    anchor_spare_vectors: int = 8
    """The search for them carries this many spare vectors."""


TUNING = Tuning()
