"""The tuned numbers of a default fit. A run saves them, so that it can be told later how its topics were made."""

from pydantic import BaseModel


class Tuning(BaseModel, frozen=True, extra="forbid"):
    """An entry is one distinct word of one document. A pair of numbers is a lower and an upper bound."""

    # The sample.
    sample_entries_per_parameter: int = 3
    """The sample has this many entries for each word of each topic. More buy little, and cost time and memory."""
    sample_entries: tuple[int, int] = (16_000_000, 64_000_000)
    """The bounds of that cap."""
    task_entries_per_word: int = 12
    """A task returns a words x topics sum, so it should read this many entries for each word."""
    fewest_task_entries: int = 100_000
    """A smaller task would cost more to schedule than to run."""
    partitions: tuple[int, int] = (2, 32)
    """The bounds of the number of partitions of the sample."""
    most_minibatches: int = 16
    """A pass over the sample updates the topics at most this many times."""

    # The start of refinement.
    start_entries_per_parameter: float = 1.5
    """Anchors are sought in this many entries for each word of each topic."""
    fewest_start_entries: int = 1_500_000
    """They may be sought in this many however small the model is."""
    surplus: float = 1.5
    """Anchors find this many times the topics. Merging the surplus gets refinement out of most poor optima."""
    tensor_surplus: float = 1.25
    """The tensor methods find fewer, because the third moment costs the cube of the topics."""
    short_text_words: int = 15
    """Texts are short if the mean document has fewer distinct words than this."""
    start_weight: float = 0.3
    """A topic starts as this much of the estimate and the rest word frequencies, so that no noise is locked in."""
    steered_start_weight: float = 0.5
    """Seeds and rare themes start stronger, so that they are not lost. So do branches, which get few passes."""
    warm_start_weight: float = 0.99
    """Topics that were refined before start almost as they are."""
    background_share: float = 0.1
    """A surplus topic of word frequencies starts with this share of the tokens and of alpha."""
    trial_updates: int = 2
    """Rival starts are compared after this many updates."""
    clear_gain: float = 0.01
    """A later start must beat the first by this much held-out log likelihood a token."""

    # The E-step.
    iterations: int = 6
    """The most iterations on one document in a pass."""
    surplus_iterations: int = 4
    """Surplus topics need only be good enough to show which of them are alike."""
    last_pass_iterations: int = 10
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
    short_text_discount: float = 0.6
    """In short texts a token's own vote is left out exactly, and the others' votes are discounted by this."""

    # The M-step.
    word_prior: float = 0.01
    """Tokens added to every word of every topic at first. Refinement learns how many, and never takes fewer."""
    most_word_prior: float = 0.1
    """Smooth topics raise that prior and it smooths them, so it has a cap."""
    word_prior_share: float = 0.04
    """Nor does it grow past this share of a mean topic, since it treats rare and common words alike."""
    learning_rate: float = 0.6
    """A minibatch moves the topics this much of the way to its own estimate."""
    learning_rate_decay: float = 0.5
    """After n passes, that rate is divided by 1 + n times this."""
    least_updates_a_pass: float = 1.4
    """The rates of one pass still add up to this, which a single minibatch cannot."""
    alpha_share: float = 0.1
    """Smooth mixes raise alpha and alpha smooths them, so alpha sums to at most this share of a mean document."""
    most_alpha: float = 8.0
    """It also sums to at most this many tokens."""
    short_text_alpha_share: float = 0.3
    """Short texts start with a larger share, so that their words are not tied to one topic too soon."""
    short_text_least_alpha: float = 0.2
    """Their discount would drive alpha to zero, so it keeps this share of its start."""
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
    merge_entries: int = 250_000
    """They hold at most this many entries."""
    most_pinned_growth: int = 3
    """A seeded topic avoids taking in one over this many times its size, since it would become that topic."""

    # Stopping.
    held_out_share: float = 0.05
    """This share of the sample is held out to tell when to stop."""
    most_held_out_entries: int = 150_000
    """More held-out entries would not change the decision."""
    most_passes: int = 100
    """Refinement stops here at the latest."""
    least_gain: tuple[float, float] = (2e-4, 5e-3)
    """The held-out loss must fall by this much a pass: the lower bound for a cheap pass, and more for a costly one."""
    cheap_pass_work: float = 1.2e8
    """A pass is cheap up to this many entries x topics."""
    round_work: float = 6e7
    """Passes are judged together up to this many entries x topics, since the loss can stall and then fall again."""
    most_round_passes: int = 8
    """At most this many passes are judged together."""

    # Rare themes.
    spare_drop: float = 3.0
    """A flat fit has topics to spare if the eigenvalues of its second moment drop by this factor."""
    most_searched_entries: int = 500_000_000
    """It then reads at most this much of the corpus for a rare theme."""
    strange_documents: int = 2000
    """Themes are sought in this many of the documents that it explains worst."""
    fewest_theme_documents: int = 20
    """A theme leads this many of them."""
    rare_theme_gain: float = 1.0
    """It explains them better than the fit did, by this much log likelihood a token."""
    rare_theme_allowance: float = 0.005
    """The new fit stands unless its held-out perplexity is higher by this share."""

    # Branches.
    fewest_tree_topics: int = 200
    """From this many topics on, they are learnt in branches and kept in a sparse table."""
    most_flat_work: float = 3e8
    """A fit stays flat, which is a little more exact, while (entries + 20 x words) x topics is under this."""
    coarse_words: int = 8000
    """The coarse topics start from this many of the commonest words."""
    coarse_entries_per_topic: int = 100_000
    """They start from a sample of this size."""
    coarse_passes: int = 10
    """They get this many dense passes, and then a sparse one that gives them the other words."""
    branch_surplus: float = 1.3
    """The branches find this many times the topics, so that merging can choose where topics are needed."""
    branch_size_power: float = 0.7
    """A branch gets topics in proportion to this power of its tokens."""
    branch_entries_per_topic: int = 12_000
    """A branch draws this many entries from the corpus for each of its topics."""
    fewest_branch_entries: int = 500_000
    """It may draw this many however few topics it has."""
    second_look_documents: int = 300
    """With this many documents for each topic, the branches look again at those that they explain worst."""
    second_look_share: float = 0.05
    """That is this share of the sample."""
    second_look_surplus: float = 0.25
    """They find this many more topics there, for each that was asked for."""
    branch_passes: int = 6
    """A branch gets this many passes on its own."""
    branch_words_per_topic: int = 200
    """A branch is fitted over at most this many words for each of its topics."""
    fewest_branch_words: int = 5000
    """It may have this many words however few topics it has."""
    least_fragment_share: float = 0.05
    """A document's part in a branch is left out if it has under this share of the entries, since it says little."""

    # Sparse passes.
    active_topics: tuple[int, int] = (16, 64)
    """The bounds of the number of topics that a document iterates over."""
    entries_per_active_topic: int = 3
    """Within those bounds, it has one for this many entries."""
    sparse_iterations: int = 5
    """The most iterations on one document. Votes give it a good start, so it needs fewer than in a dense pass."""
    sparse_minibatches: int = 2
    """A sparse pass updates the topics this many times."""
    sparse_learning_rate: float = 0.8
    """Each update moves the topics this much of the way to its own estimate."""
    sparse_merge_rounds: int = 3
    """The branches' surplus is merged away in this many rounds, each after a pass."""
    chance_surprise: float = 10.0
    """Chance alone makes a topic about this surprising, in nats, in a document that uses it."""
    most_sparse_passes: int = 8
    """Sparse passes stop here at the latest."""
    least_sparse_gain: float = 0.02
    """They stop sooner if the held-out loss falls by less than this."""
    quanta_per_entry: int = 4
    """A mean entry's tokens are handed out in this many whole parts, so that sums are sparse and exact."""
    last_quanta_per_entry: int = 16
    """The last pass hands out finer parts, where the corpus is small enough to need them."""
    least_cell: float = 0.05
    """A cell is dropped when it holds under this share of a mean entry's tokens."""
    floor_share: float = 0.1
    """Each topic gives a word at least this share of its frequency, so that a dropped cell can return."""
    scoring_floor_share: float = 0.01
    """The same floor, for documents that are scored."""
    start_floor_share: float = 0.3
    """The floor is higher in the first passes, while topics still lack the words of other branches."""
    last_pass_entries_per_topic: int = 50_000
    """The last pass reads this much of the corpus, which may be more than the sample."""
    pair_documents_per_topic: int = 40
    """Which topics share documents is judged on this many documents."""

    # Correcting refined topics by the moments.
    most_calibrated_topics: int = 40
    """The third moment costs the cube of the topics, so larger models are left as refinement made them."""
    calibration_entries: int = 8_000_000
    """The moments are taken from at most this many entries."""
    calibration_repeats: tuple[float, float] = (0.6, 1.25)
    """It is tried only if words repeat within documents about as often as the topics predict."""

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
