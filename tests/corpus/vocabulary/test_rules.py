"""What is learnt from a corpus: stop words, templates, phrases and stems."""

import numpy as np
import pytest

from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.corpus.vocabulary.ngrams import join_phrases
from tests.support.texts import as_lists, as_tokens, bag, count, dense, random_texts

WORDS = [f"word{number}" for number in range(400)]
TEXTS = random_texts(WORDS, 200, 30)
FOOTER = "This message is confidential and meant only for its named recipient, so please delete any stray copy word7"
ENGLISH = [f"The war and the gift of {word} were in his computer research" for word in WORDS[:8]]
GERMAN = [f"Die Katze war nicht auf dem {word}, und sie hat das gesehen" for word in WORDS[:8]]


@pytest.mark.parametrize(
    ("text", "language", "content"),
    [
        ("The computer system doesn’t give us information about the world", "en", "computer system information world"),
        ("Das Recht ist für die Katze, daß sie ÜBER den Zaun springt", "de", "recht katze zaun springt"),
        ("L'état de la ville et les jardins qu'il aime", "fr", "état ville jardins aime"),
        ("सरकार ने कहा कि यह किताब भारत में है", "hi", "सरकार किताब भारत"),
        ("我们的学生和老师在北京", "zh", "学生 老师 北京"),
        ("Это была книга, и она о войне", "ru", "книга войне"),
    ],
)
def test_stop_words_follow_the_language(tmp_path, text, language, content):
    lexicon = count(tmp_path, [text]).lexicon
    assert lexicon.rules.languages == [language]
    assert set(lexicon.words) == set(content.split())


def test_a_mixed_corpus_keeps_words_that_are_stop_words_only_in_the_other_language(tmp_path):
    corpus = count(tmp_path, ENGLISH + GERMAN, pieces=2)
    assert sorted(corpus.lexicon.rules.languages) == ["de", "en"]
    assert set(bag(corpus, ENGLISH[0])) == {"war", "gift", "word0", "computer", "research"}
    assert set(bag(corpus, GERMAN[0])) == {"katze", "word0", "gesehen"}
    assert corpus.document_frequency[corpus.lexicon.find("war")] == 8


def test_own_stop_words_replace_or_extend_the_list(tmp_path):
    (tmp_path / "stop.txt").write_text("Computer\nwar\n")
    replaced = count(tmp_path, ENGLISH, stop_words=tmp_path / "stop.txt").lexicon.words
    extended = count(tmp_path, ENGLISH, extra_stop_words=["Computer", "war"]).lexicon.words
    assert set(replaced) - set(extended) == {"the", "and", "of", "were", "in", "his"}
    assert not {"computer", "war"} & set(replaced)
    assert "the" in count(tmp_path, ENGLISH, stop_words="none").lexicon.words
    assert "the" in count(tmp_path, [text.lower().split() for text in ENGLISH]).lexicon.words


def test_a_footer_leaves_no_trace(tmp_path):
    signed = [f"{text}\n{FOOTER}" if row % 10 < 3 else text for row, text in enumerate(TEXTS)]
    clean, dirty = count(tmp_path, TEXTS), count(tmp_path, signed, pieces=3)
    assert sorted(dirty.lexicon.words) == sorted(clean.lexicon.words)
    np.testing.assert_array_equal(dirty.document_frequency, clean.document_frequency)
    np.testing.assert_array_equal(dense(dirty), dense(clean))
    assert bag(dirty, f"word7 {FOOTER}") == {"word7": 1}
    assert "confidential" in count(tmp_path, signed, keep_templates=True).lexicon.words


@pytest.mark.parametrize(
    "texts",
    [
        [f"{text} {FOOTER}" for text in TEXTS[:9]] + TEXTS[9:],
        [f"{TEXTS[0]} {FOOTER}"] * 50 + TEXTS[1:],
        [f"{FOOTER} " * 30, *TEXTS],
        [" ".join(sorted(text.split())) for text in random_texts(WORDS[:8], 200, 60)],
        [f"{TEXTS[row % 4]} {row}" for row in range(100)],
    ],
    ids=["a few quotations", "copies", "one repetitive document", "written out from counts", "stock sentences"],
)
def test_other_repetition_is_no_template(tmp_path, texts):
    assert not count(tmp_path, texts).lexicon.rules.templates


def test_kept_copies_in_many_pieces_are_no_template(tmp_path):
    texts = [FOOTER if row % 10 == 0 else text for row, text in enumerate(TEXTS)]
    assert not count(tmp_path, texts, pieces=12, keep_duplicates=True).lexicon.rules.templates


def test_phrases_are_joined_alike_after_saving(tmp_path):
    texts = [f"{text} in New York" if row % 4 == 0 else f"new {text}" for row, text in enumerate(TEXTS)]
    corpus = count(tmp_path, texts, pieces=2, phrases=True, stop_words="en")
    assert [word for word in corpus.lexicon.words if "_" in word] == ["new_york"]
    assert corpus.document_frequency[corpus.lexicon.find("New York")] == 50
    assert bag(corpus, "new word1 New York") == {"new": 1, "word1": 1, "new_york": 1}
    saved = Lexicon.from_bytes(corpus.lexicon.to_bytes())
    np.testing.assert_array_equal(saved.count_texts(texts).toarray(), dense(corpus))


def test_phrases_stay_within_a_document_and_the_earlier_one_wins():
    joined = join_phrases(as_tokens(["a b c d", "b c a", "b", ""]), [("b", "c"), ("a", "b"), ("c", "d"), ("x", "a")])
    assert as_lists(joined) == [["a_b", "c_d"], ["b_c", "a"], ["b"], []]


def test_chinese_words_that_the_dictionary_lacks_are_learnt(tmp_path):
    assert as_lists(as_tokens(["网游"])) == [["网", "游"]]
    assert "网游" in count(tmp_path, [f"{text} 我们的网游" for text in TEXTS[:20]]).lexicon.words


def test_stems_are_shown_as_their_most_common_word(tmp_path):
    texts = ["the studies are running", "the studies of a willing runner", "he studied studies and runs", "running"]
    corpus = count(tmp_path, texts, stem=True)
    frequency = dict(zip(corpus.lexicon.words, corpus.document_frequency, strict=True))
    assert frequency == {"studies": 3, "running": 3, "willing": 1, "runner": 1}
    assert bag(corpus, "studying will run") == {"studies": 1, "running": 1}
