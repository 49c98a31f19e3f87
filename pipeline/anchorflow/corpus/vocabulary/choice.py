"""Learn the rules from a sample, and choose the words from corpus-wide frequencies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.text_options import MOST_WORDS, TextOptions, names_languages, read_words
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import is_han_character, is_word, normalize
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.corpus.vocabulary.frequencies import WordCounts, by_frequency
from anchorflow.corpus.vocabulary.lexicon import Lexicon, Rules
from anchorflow.corpus.vocabulary.ngrams import (
    CHARACTER_PAIR_NPMI,
    PHRASE_NPMI,
    Phrase,
    learn_phrases,
    learn_templates,
    listed_phrases,
    spelled,
)
from anchorflow.corpus.vocabulary.stopwords import choose_stop_words, detect_languages, parse_languages
from anchorflow.errors import InputError

# In an update, a known word stays until it falls this far past the size cap.
_GRACE = 1.2
# One growth adds at most this share of the size cap.
_MOST_GROWTH = 0.1


def least_documents(options: TextOptions, n_documents: int) -> int:
    if options.min_df is not None:
        return options.min_df
    return next(least for size, least in ((2000, 5), (500, 3), (50, 2), (0, 1)) if n_documents >= size)


def learn_rules(parts: Sequence[Tokens], options: TextOptions, is_ready: bool) -> Rules:
    """Learn from the distinct documents of a sample. Nothing here depends on their order."""
    sample = Tokens.concatenate(parts)
    if options.keep_duplicates:
        sample = sample.take(np.unique(sample.hashes(), return_index=True)[1])
    rules = Rules(is_verbatim=is_ready or options.tokenizer is not None)
    if not (is_ready or options.keep_templates):
        rules = replace(rules, templates=learn_templates(sample).tolist())
        sample = rules.rewrite(sample)
    rules = _with_stop_words(rules, sample, options, is_ready)
    rules = replace(rules, phrases=_phrases(sample, rules, options))
    return replace(rules, stemmer=_stemmer(rules.languages)) if options.stem else rules


def _with_stop_words(rules: Rules, sample: Tokens, options: TextOptions, is_ready: bool) -> Rules:
    setting = options.stop_words
    is_named = isinstance(setting, str) and names_languages(setting)
    languages = parse_languages(str(setting)) if is_named else detect_languages(sample)
    stop_words = choose_stop_words(sample, languages if is_named or (setting == "auto" and not is_ready) else ())
    own = [*(setting if isinstance(setting, tuple) else ()), *read_words(options.extra_stop_words or ())]
    everywhere = sorted({*stop_words.everywhere, *rules.spell(own)})
    return replace(rules, languages=languages, stop_words=replace(stop_words, everywhere=everywhere))


def _phrases(sample: Tokens, rules: Rules, options: TextOptions) -> list[Phrase]:
    is_han = np.zeros(len(sample.words), bool)
    if not rules.is_verbatim and {"zh", "ja"}.intersection(rules.languages):
        is_short = ~sample.words.is_ascii() & (sample.words.lengths <= 4)
        is_han[is_short] = [is_han_character(word) for word in sample.words.take(is_short).to_list()]
    if not (options.phrases or is_han.any()):
        return []
    is_content, most = np.array(_are_content(sample.words.to_list(), rules), bool), options.max_words // 4
    characters = learn_phrases(sample, is_content & is_han, most, CHARACTER_PAIR_NPMI)
    words = learn_phrases(sample, is_content, most, PHRASE_NPMI) if options.phrases else ()
    return list(dict.fromkeys([*characters, *words]))


def _stemmer(languages: Sequence[str]) -> str:
    import Stemmer

    if not languages:
        raise InputError("--stem could not tell the corpus's language. Name it, as in --stop-words en.")
    try:
        Stemmer.Stemmer(languages[0])
    except KeyError:
        raise InputError(f"There is no stemmer for the corpus's main language, {languages[0]}. Drop --stem.") from None
    return languages[0]


def _are_content(spellings: Sequence[str], rules: Rules) -> list[bool]:
    unstemmed = replace(rules, stemmer=None)
    stop_keys = set(unstemmed.keys(rules.stop_words.everywhere))
    pairs = zip(spellings, unstemmed.keys(spellings), strict=True)
    return [key not in stop_keys and (rules.is_verbatim or is_word(spelling)) for spelling, key in pairs]


def given_lexicon(options: TextOptions, is_ready: bool) -> Lexicon:
    """Exactly the given words. Two tokens are joined only if that gives one of them."""
    words, is_verbatim = list(read_words(options.vocabulary or ())), is_ready or options.tokenizer is not None
    spellings = words if is_verbatim else normalize("\n".join(words)).split("\n")
    phrases = listed_phrases(spellings, " _" if options.phrases else " ") if options.phrases or not is_verbatim else []
    return Lexicon(words, options, Rules(is_verbatim, phrases=phrases))


def candidate_lexicon(common: WordCounts, rules: Rules, options: TextOptions, known: Sequence[str]) -> Lexicon:
    """The known words and then every candidate, each key under its most common spelling."""
    spellings = [*common.words.to_list(), *map(spelled, rules.phrases)]
    candidates = [word for word, keep in zip(spellings, _are_content(spellings, rules), strict=True) if keep]
    taken, words = set(rules.keys(known)), list(known)
    for key, word in zip(rules.keys(candidates), candidates, strict=True):
        if key not in taken:
            taken.add(key)
            words.append(word)
    return Lexicon(words, options, rules)


def choose_columns(
    candidates: Lexicon, frequency: Integers, n_documents: int, n_known: int, is_ready: bool, is_growth: bool
) -> Integers:
    """The candidates' columns to keep: known words in their order, then new ones by falling frequency."""
    options = candidates.options
    is_known = np.arange(len(candidates)) < n_known
    is_allowed = frequency >= least_documents(options, n_documents)
    if options.max_df is not None:
        is_allowed &= frequency <= options.max_df * n_documents
    elif not is_ready:
        is_allowed &= ~_too_common(frequency, is_allowed, n_documents)
    ranked = by_frequency(Words.of(candidates.words), frequency)
    if is_growth:
        room = min(max(options.max_words - n_known, int(_MOST_GROWTH * options.max_words)), MOST_WORDS - n_known)
        return np.concatenate([np.arange(n_known), ranked[(is_allowed & ~is_known)[ranked]][: max(room, 0)]])
    ranked = ranked[(is_allowed | (is_known & (frequency > 0)))[ranked]]
    lasting, leading = ranked[: int(_GRACE * options.max_words)], ranked[: options.max_words]
    return np.concatenate([np.sort(lasting[is_known[lasting]]), leading[~is_known[leading]]])


def _too_common(frequency: Integers, is_allowed: Flags, n_documents: int) -> Flags:
    """Words in over half the documents, unless the corpus or its vocabulary is so small that they are its content."""
    is_common = frequency > 0.5 * n_documents
    is_safe = n_documents >= 100 and is_allowed.sum() >= max(1000, 20 * is_common.sum())
    return is_common & is_safe
