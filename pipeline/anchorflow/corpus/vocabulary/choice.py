"""Learn the rules from a sample, and choose the words from corpus-wide frequencies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.text_options import MOST_WORDS, TextOptions, names_languages, read_words
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import is_han_character, is_unspaced, is_word, normalize, unify
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.corpus.vocabulary import stopwords
from anchorflow.corpus.vocabulary.frequencies import WordCounts, by_frequency
from anchorflow.corpus.vocabulary.lexicon import Lexicon, Rules
from anchorflow.corpus.vocabulary.phrases import (
    CHARACTER_PAIR_NPMI,
    COMPOUND_NPMI,
    PHRASE_NPMI,
    Phrase,
    compounded,
    join_compounds,
    learn_compounds,
    learn_phrases,
    listed_phrases,
    spelled,
)
from anchorflow.corpus.vocabulary.templates import Templates, learn_footers, remove_footers, remove_templates
from anchorflow.errors import InputError

# In an update, a known word stays until it falls this far past the size cap.
_GRACE = 1.2
# One growth adds at most this share of the size cap.
_MOST_GROWTH = 0.1


def least_documents(options: TextOptions, n_documents: int) -> int:
    if options.min_df is not None:
        return options.min_df
    return next(least for size, least in ((2000, 5), (500, 3), (50, 2), (0, 1)) if n_documents >= size)


def join_sample(parts: Sequence[Tokens], options: TextOptions) -> Tokens:
    """The distinct documents of a sample. Nothing that is learnt from them depends on their order."""
    sample = Tokens.concatenate(parts)
    return sample.take(np.unique(sample.hashes(), return_index=True)[1]) if options.keep_duplicates else sample


def learn_rules(sample: Tokens, templates: Templates, options: TextOptions, is_ready: bool) -> Rules:
    rules = Rules(is_verbatim=is_ready or options.tokenizer is not None)
    if not (is_ready or options.keep_templates):
        sample = remove_templates(sample, templates.runs)
        rules = replace(rules, templates=templates.runs.tolist(), footers=learn_footers(sample))
        sample = remove_footers(sample, rules.footers)
    rules = _with_stop_words(rules, sample, options, is_ready)
    if not rules.is_verbatim:
        languages, most = [code for code in rules.languages if code in COMPOUND_NPMI], options.max_words // 2
        rules = replace(rules, compounds=[pair for code in languages for pair in _compounds(sample, code, rules, most)])
        sample = join_compounds(sample, rules.compounds)
    rules = replace(rules, phrases=_phrases(sample, rules, options))
    # Korean comes in stems from the tokenizer.
    if options.stem and not (options.built_in.korean and rules.languages[0] == "ko"):
        rules = replace(rules, stemmer=_stemmer(rules.languages))
    return rules


def _with_stop_words(rules: Rules, sample: Tokens, options: TextOptions, is_ready: bool) -> Rules:
    setting = options.stop_words
    is_named, is_auto = isinstance(setting, str) and names_languages(setting), setting == "auto" and not is_ready
    languages = stopwords.parse_languages(str(setting)) if is_named else stopwords.detect_languages(sample)
    # Without its particles, Korean holds too few stop words to be sure to be found by them.
    if options.built_in.korean and not is_named and "ko" not in languages:
        languages.append("ko")
    stop_words = stopwords.choose_stop_words(sample, languages if is_named or is_auto else ())
    own = rules.spell([*(setting if isinstance(setting, tuple) else ()), *read_words(options.extra_stop_words or ())])
    learnt = stopwords.unlisted_function_words(sample, languages) if is_auto else ()
    everywhere = sorted({*stop_words.everywhere, *(own if rules.is_verbatim else map(unify, own)), *learnt})
    return replace(rules, languages=languages, stop_words=replace(stop_words, everywhere=everywhere))


def _compounds(sample: Tokens, language: str, rules: Rules, most: int) -> list[Phrase]:
    """The words of two parts that a language's documents show, and then such stop words, so that they go whole."""
    sample, stops = sample.take(stopwords.rows_in(sample, language, rules.languages)), set(rules.stop_words.everywhere)
    if language == "vi":
        grammar = set(stopwords.VIETNAMESE_GRAMMAR.split())
        is_part = [word.isalpha() and word not in grammar for word in sample.words.to_list()]
    else:
        is_part = [is_unspaced(word) and word not in stops for word in sample.words.to_list()]
    learnt = learn_compounds(sample, np.array(is_part, bool), most, COMPOUND_NPMI[language])
    words = [pair for pair in learnt if not stops.issuperset(pair) or compounded(pair) in stops]
    return list(dict.fromkeys([*words, *listed_phrases(sorted(stops), "_")])) if language == "vi" else words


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
    spellings = [*common.words.to_list(), *map(compounded, rules.compounds), *map(spelled, rules.phrases)]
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
