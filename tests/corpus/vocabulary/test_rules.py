"""What is learnt from a corpus: stop words, templates, phrases and stems."""

import json
import random
import sys

import numpy as np
import pytest

from anchorflow.corpus.tokenizing import korean
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.corpus.vocabulary.phrases import join_compounds, join_phrases
from anchorflow.errors import InputError
from tests.support.corpora import write_shard
from tests.support.texts import as_lists, as_tokens, bag, count, count_folder, dense, random_texts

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
        ("Aceasta este casa și grădina cu toți copiii", "ro", "casa grădina copiii"),
        ("Αυτό είναι το σπίτι και ο κήπος της όταν βρέχει", "el", "σπίτι κήπος βρέχει"),
        ("สำหรับรถไฟและถนนทำให้ครับ", "th", "รถไฟ ถนน"),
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


def test_short_footers_go_from_the_end_and_their_words_stay_elsewhere(tmp_path):
    footers = ["", "© {} Acme Press. All rights reserved.", "(C) {} Bolt Ltd. All rights reserved", "Sent by phone"]
    texts = [f"{text}. {footers[row % 4].format(1900 + row)}" for row, text in enumerate(TEXTS)]
    clean, dirty = count(tmp_path, TEXTS), count(tmp_path, texts, pieces=3)
    assert sorted(dirty.lexicon.words) == sorted(clean.lexicon.words)
    np.testing.assert_array_equal(dense(dirty), dense(clean))
    both = count(tmp_path, [*texts, "human rights", "civil rights", "rights"])
    saved = Lexicon.from_bytes(both.lexicon.to_bytes())
    assert saved.count_texts(["rights reserved for women. All rights reserved."]).sum() == 1
    assert "acme" in count(tmp_path, texts, keep_templates=True).lexicon.words


@pytest.mark.parametrize(
    "texts",
    [
        [f"{text} #news" for text in random_texts(WORDS[:20], 400, 30)],
        [f"{text} on my credit card" for text in random_texts(WORDS, 200, 4)],
        [f"red credit card {text} red credit card" for text in TEXTS],
    ],
    ids=["one word", "short queries", "also in the body"],
)
def test_other_endings_are_no_footer(tmp_path, texts):
    assert not count(tmp_path, texts).lexicon.rules.footers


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
    texts = [f"in New York {text}" if row % 4 == 0 else f"new {text}" for row, text in enumerate(TEXTS)]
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
    assert "网游" in count(tmp_path, [f"我们的网游 {text}" for text in TEXTS[:20]]).lexicon.words


def test_stems_are_shown_as_their_most_common_word(tmp_path):
    texts = ["the studies are running", "the studies of a willing runner", "he studied studies and runs", "running"]
    corpus = count(tmp_path, texts, stem=True)
    frequency = dict(zip(corpus.lexicon.words, corpus.document_frequency, strict=True))
    assert frequency == {"studies": 3, "running": 3, "willing": 1, "runner": 1}
    assert bag(corpus, "studying will run") == {"studies": 1, "running": 1}


def themed(themes: list[list[str]], function_words: list[str], separator: str = " ") -> list[str]:
    """Documents of one theme each, with a function word before every content word."""
    draw = random.Random(0)
    pairs = ([(draw.choice(function_words), draw.choice(theme)) for _ in range(9)] for theme in themes * 60)
    return [separator.join(word for pair in each for word in pair) for each in pairs]


@pytest.mark.parametrize(
    ("content", "function_words", "separator"),
    [
        (
            "chính_phủ chính_sách nhà_nước thuế luật / bệnh_viện bệnh_nhân điều_trị y_tá thuốc / "
            "nhà_ga sân_bay cao_tốc xe_buýt vé",
            "và của tuy_nhiên có_thể những chính được",
            " ",
        ),
        ("โรงพยาบาล ผู้ป่วย วัคซีน แพทย์ / สนามบิน ผู้โดยสาร ถนน ตั๋ว / ครู หนังสือ สอบ นักเรียน", "และ ของ สำหรับ ใน", ""),
        ("బస్సు రైలు రహదారి వంతెన / వైద్యుడు మందు రోగి టీకా / బడి పరీక్ష పాఠం గురువు", "మరియు ఒక కూడా కానీ", " "),
        ("bws trên ffordd pont / meddyg ysbyty claf nyrs / ysgol athro gwers llyfr", "yr ac mae gyda wedi yn", " "),
    ],
    ids=["Vietnamese", "Thai", "Telugu, with no list", "Welsh, with no list"],
)
def test_content_words_stay_whole_and_function_words_go(tmp_path, content, function_words, separator):
    texts = themed([theme.split() for theme in content.split("/")], function_words.split(), separator)
    texts = [text.replace("_", " ") for text in texts]
    corpus = count(tmp_path, texts, pieces=2, keep_duplicates=True)
    assert sorted(corpus.lexicon.words) == sorted(content.replace("/", "").split())
    assert Lexicon.from_bytes(corpus.lexicon.to_bytes()).count_texts(texts).sum(axis=1).tolist() == [9] * len(texts)


def test_words_that_every_theme_uses_stay_where_the_text_is_no_prose(tmp_path):
    draw, common = random.Random(0), ["baq", "deq", "fiq"]
    themes = [[f"{first}{second}q" for second in "aeiou"] for first in "klm"]
    texts = [" ".join(draw.choices(theme + common * 2, k=20)) for theme in themes * 60]
    assert set(common) < set(count(tmp_path, texts).lexicon.words)


def test_headlines_in_a_listed_language_lose_only_its_stop_words(tmp_path):
    themes = [[f"{first}{second}q" for second in "aeiou"] for first in "klmnp"]
    texts = themed(themes, ["new", "big", "new", "big", "new", "big", "in", "to", "of", "for", "on"])
    texts = [" ".join([text, *themes[row % 5] * 2]) for row, text in enumerate(texts)]
    assert {"new", "big"} < set(count(tmp_path, texts, keep_duplicates=True, keep_templates=True).lexicon.words)


def test_the_earlier_compound_in_the_list_wins():
    joined = join_compounds(as_tokens(["a b c d e", "a b", "d e"]), [("b", "c"), ("c", "d"), ("a", "b"), ("d", "e")])
    assert as_lists(joined) == [["a", "b_c", "d_e"], ["a_b"], ["d_e"]]


def test_korean_is_cut_into_stems_also_in_new_text(tmp_path):
    corpus = count(
        tmp_path, ["병원에서 의사가 환자를 만났습니다", "그리고 병원의 음식은 맛있었다", "B2B에서 의사는 없습니다"]
    )
    assert set(corpus.lexicon.words) == {"병원", "의사", "환자", "만나다", "음식", "맛있다", "b2b"}
    saved = Lexicon.from_bytes(corpus.lexicon.to_bytes())
    assert saved.count_texts(["환자도 병원으로"]).sum() == 2
    korean._kiwi.cache_clear()


def test_only_a_korean_corpus_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kiwipiepy", None)
    korean._kiwi.cache_clear()
    assert "word0" in count(tmp_path, [*TEXTS, "서울에 갑니다"]).lexicon.words
    with pytest.raises(InputError, match=r"anchorflow\[korean\]"):
        count(tmp_path, ["서울에 갑니다"])


def test_a_lexicon_of_the_first_format_keeps_the_first_tokenizer_and_a_cache_of_its_own(tmp_path):
    first = count(tmp_path, ["pm2 net nthe", "at co"], stop_words="none")
    saved = json.loads(first.lexicon.to_bytes()) | {"format": 1}
    del saved["built_in"], saved["rules"]["footers"], saved["rules"]["compounds"]
    old = Lexicon.from_bytes(Lexicon.from_bytes(json.dumps(saved).encode()).to_bytes())
    text = r"PM2.5 .NET AT&T CO₂ \nthe"
    assert (old.count_texts([text]).sum(), first.lexicon.count_texts([text]).sum()) == (5, 0)
    write_shard(tmp_path / "new/a.parquet", text=[text])
    folders = tmp_path / "new", tmp_path / "cache"
    assert "pm2.5" in count_folder(*folders).lexicon.words
    assert sorted(count_folder(*folders, previous=old).lexicon.words) == sorted(old.words)
