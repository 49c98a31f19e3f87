import random
import unicodedata
from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from anchorflow.corpus import duplicates
from anchorflow.corpus.counted import grown_lexicon
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import EVERYTHING, TextOptions
from anchorflow.corpus.tokenizing.cache import CachedPiece, TokenCache
from anchorflow.corpus.tokenizing.tokens import token_blocks
from anchorflow.corpus.tokenizing.words import Words
from anchorflow.corpus.vocabulary import frequencies
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.errors import InputError
from anchorflow.runtime.tasks import compute
from tests.support.corpora import write_shard
from tests.support.texts import as_lists, bag, count, count_folder, dense, random_texts

WORDS = [f"word{number}" for number in range(1500)]
TEXTS = random_texts(WORDS, 600, 30)


def test_counts_and_frequencies_equal_scikit_learns(tmp_path):
    corpus = count(tmp_path, TEXTS, pieces=3, min_df=4, max_df=0.3)
    peer = CountVectorizer(min_df=4, max_df=0.3).fit(TEXTS)
    assert sorted(corpus.lexicon.words) == list(peer.get_feature_names_out())
    expected = CountVectorizer(vocabulary=corpus.lexicon.words).transform(TEXTS).toarray()
    np.testing.assert_array_equal(dense(corpus), expected)
    np.testing.assert_array_equal(corpus.document_frequency, (expected > 0).sum(axis=0))


def test_a_given_vocabulary_is_exact(tmp_path):
    listed = [
        "the",
        "Zebra",
        "rt",
        "x",
        "never",
        "strasse",
        "straße",
        "e11.9",
        "well-known",
        "new york",
        "2024",
        "北京大学",
    ]
    (tmp_path / "words.txt").write_text("\r\n".join(listed) + "\r\n\r\n", encoding="utf-8-sig")
    texts = ["RT the ZEBRA x, the Straße STRASSE", "(E11.9) well-known in New York 2024 北京大学"]
    corpus = count(tmp_path, texts, vocabulary=tmp_path / "words.txt", min_df=9, max_words=2)
    (tmp_path / "words.txt").unlink()
    lexicon = Lexicon.from_bytes(corpus.lexicon.to_bytes())
    assert lexicon.words == listed
    expected = [[2, 1, 1, 1, 0, 1, 1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1]]
    assert dense(corpus).tolist() == lexicon.count_texts(texts).toarray().tolist() == expected


def test_sharding_order_and_buckets_change_nothing(tmp_path, monkeypatch):
    texts = [*TEXTS, *TEXTS[:50], "", None]
    whole = count(tmp_path, texts, max_words=300)
    monkeypatch.setattr(frequencies, "WORDS_PER_BUCKET", 400)
    monkeypatch.setattr(duplicates, "ROWS_PER_BUCKET", 200)
    cut = count(tmp_path, random.Random(0).sample(texts, len(texts)), pieces=11, max_words=300)
    assert len(cut.pieces) == 11
    assert cut.lexicon.words == whole.lexicon.words
    assert len(cut.lexicon.words) == 300
    np.testing.assert_array_equal(cut.document_frequency, whole.document_frequency)
    assert (cut.n_rows, cut.n_documents, cut.n_duplicates) == (652, 600, 50)
    assert sorted(dense(cut, 0.3).tolist()) == sorted(dense(whole, 0.3).tolist())


def test_words_nominated_by_some_pieces_are_counted_in_all(tmp_path, monkeypatch):
    whole = count(tmp_path, TEXTS, max_words=50)
    monkeypatch.setattr("anchorflow.corpus.counted._MOST_NOMINATING_PIECES", 6)
    nominated = count(tmp_path, TEXTS, pieces=11, max_words=50)
    assert nominated.lexicon.words == whole.lexicon.words
    np.testing.assert_array_equal(nominated.document_frequency, whole.document_frequency)


def test_decomposed_text_gives_the_words_and_counts_of_composed_text(tmp_path):
    words = [f"{stem}{number}" for stem in ("größe", "việt", "ελλάδα", "फ़िल्म", "йод") for number in range(20)]
    texts = [f"für {text} データ" for text in random_texts(words, 100, 20)]
    composed, decomposed = (
        count(tmp_path, [unicodedata.normalize(form, text) for text in texts], stop_words="de")
        for form in ("NFC", "NFD")
    )
    assert len(composed.lexicon) == len(words) + 1
    assert composed.lexicon.words == decomposed.lexicon.words
    np.testing.assert_array_equal(dense(composed), dense(decomposed))


def test_a_share_is_a_part_of_a_larger_share(tmp_path):
    corpus = count(tmp_path, TEXTS)
    few, half = ({tuple(row) for row in dense(corpus, share)} for share in (0.1, 0.5))
    assert few < half
    assert 40 < len(few) < 80
    assert 260 < len(half) < 340


def test_copies_count_once_and_keep_their_rows(tmp_path):
    texts = ["apple pear 1", "Apple, pear 1!", "pear apple 1", "apple pear 2", None, "", "apple pear 1"]
    corpus = count(tmp_path, texts, pieces=2, ids=["a", "b", "a", None, None, "c", "a"])
    assert (corpus.n_documents, corpus.n_duplicates, corpus.n_repeated_ids) == (3, 2, 2)
    assert corpus.document_frequency.tolist() == [3, 3]
    blocks = compute(corpus.blocks(corpus.pieces))
    assert [total for block in blocks for total in corpus.lexicon.count(block).sum(axis=1)] == [2, 2, 2, 2, 0, 0, 2]
    assert np.concatenate([block.is_null for block in blocks]).tolist() == [text is None for text in texts]
    assert count(tmp_path, texts, keep_duplicates=True).document_frequency.tolist() == [5, 5]


def test_records_keep_every_row_and_item(tmp_path):
    records = [["The", "E11.9"], [], ["the", "7"], ["The", "E11.9"], None]
    corpus = count(tmp_path, records, **EVERYTHING)
    assert dict(zip(corpus.lexicon.words, corpus.document_frequency, strict=True)) == Counter(
        item for record in records for item in record or []
    )
    assert dense(corpus).sum(axis=1).tolist() == [2, 0, 2, 2, 0]
    assert corpus.lexicon.count_texts([["7", "THE"]]).sum() == 1


def test_default_bounds_suit_tiny_corpora_and_small_vocabularies(tmp_path):
    tiny = [f"the cat chased {prey}" for prey in WORDS[:20]]
    assert set(count(tmp_path, tiny).lexicon.words) == {"cat", "chased", *WORDS[:20]}
    assert len(count(tmp_path, random_texts(WORDS[:30], 300, 60)).lexicon.words) == 30
    assert "everywhere" not in count(tmp_path, [f"everywhere {text}" for text in TEXTS], min_df=1).lexicon.words


def test_an_update_reads_only_new_text_and_takes_in_new_words(tmp_path, monkeypatch):
    write_shard(tmp_path / "corpus/day=1/a.parquet", text=["apple pear plum", "apple pear", "the pear"])
    first = count_folder(tmp_path / "corpus", tmp_path / "cache", extra_stop_words=["plum"])
    write_shard(tmp_path / "corpus/day=2/a.parquet", text=["kiwi plum", "kiwi apple", "kiwi pear"])
    read, store = [], TokenCache.store
    monkeypatch.setattr(TokenCache, "store", lambda *given: read.append(given[1].key) or store(*given))
    monkeypatch.setattr(CachedPiece, "block", lambda *_: pytest.fail("Word lists and hashes should be enough."))
    second = count_folder(tmp_path / "corpus", tmp_path / "cache", Lexicon.from_bytes(first.lexicon.to_bytes()))
    assert read == [piece.key for piece in second.pieces if piece.partition == "day=2"] != []
    assert second.lexicon.words == ["pear", "apple", "kiwi"]
    assert second.unseen_share == pytest.approx(3 / 10)


def test_growing_keeps_every_column_and_adds_the_frequent_new_words(tmp_path):
    old = count(tmp_path, ["apple pear plum fig", "apple pear the"], max_words=30).lexicon.without([2, 3])
    nights = [[f"kiwi the pear {word}" for word in WORDS[:60]], ["...", None]]
    grown, same = (
        grown_lexicon(old, count(tmp_path, ["x1", *texts], 2).pieces[1:], ReadOptions(), str(tmp_path / "cache"))
        for texts in ([*TEXTS[:59], *nights[0]], nights[1])
    )
    assert grown.lexicon.words == [*old.words, "kiwi"]
    assert grown.document_frequency[[old.find("pear"), old.find("apple"), 4]].tolist() == [60, 0, 60]
    assert same.lexicon.words == old.words


def test_a_forgotten_word_leaves_no_trace_and_moves_no_column(tmp_path):
    texts = [f"Jane Doe {text}" if row % 4 == 0 else text for row, text in enumerate(TEXTS[:80])]
    lexicon = count(tmp_path, texts, phrases=True).lexicon
    erased = Lexicon.from_bytes(lexicon.without([lexicon.find("jane doe")]).to_bytes())
    assert b"jane" not in erased.to_bytes()
    assert erased.count_texts(["Jane Doe", erased.words[lexicon.find("jane doe")]]).nnz == 0
    assert (erased.count_texts(TEXTS) != lexicon.count_texts(TEXTS)).nnz == 0


def test_each_piece_is_tokenized_once(tmp_path, monkeypatch):
    stored, store = [], TokenCache.store
    monkeypatch.setattr(TokenCache, "store", lambda *given: stored.append(given[1].key) or store(*given))
    corpus = count(tmp_path, TEXTS, pieces=3)
    compute(corpus.cache.blocks(corpus.pieces))
    assert sorted(stored) == sorted(piece.key for piece in corpus.pieces)


def test_blocks_carry_their_piece_and_ids(tmp_path):
    write_shard(tmp_path / "c/day=1/a.parquet", id=[7, 8], text=["one two", None])
    write_shard(tmp_path / "c/day=2/a.parquet", id=[9], text=["three"])
    pieces = plan_pieces(str(tmp_path / "c"), ReadOptions(), str(tmp_path / "staged")).pieces
    blocks = token_blocks(pieces, ReadOptions(), TextOptions())
    assert blocks.npartitions == 2
    found = [(each.piece, each.ids.to_pylist(), as_lists(each.tokens)) for each in compute(blocks)]
    assert found == [
        (pieces[0], [7, 8], [["one", "two"], []]),
        (pieces[1], [9], [["three"]]),
    ]


def test_sampled_counts_know_their_piece_and_row(tmp_path):
    corpus = count(tmp_path, ["", *TEXTS[:9], *TEXTS], pieces=3)
    whole, rows = compute(corpus.blocks(corpus.pieces)), compute(corpus.rows(0.3))
    expected = [corpus.lexicon.count(block)[chosen].toarray() for block, chosen in zip(whole, rows, strict=True)]
    np.testing.assert_array_equal(dense(corpus, 0.3), np.vstack(expected))


def test_frequencies_past_32_bits_are_exact():
    part = frequencies.WordCounts(Words.of(["common", "rare"]), np.array([2**31 - 1, 1], np.int32))
    assert frequencies.merge_counts([part] * 3).frequency.tolist() == [3 * (2**31 - 1), 3]


def test_a_tokenizer_function_is_used_and_never_saved(tmp_path):
    def by_bar(text):
        return text.split("|")

    corpus = count(tmp_path, ["New York|C", "New York|x.y"], tokenizer=by_bar)
    assert sorted(corpus.lexicon.words) == ["C", "New York", "x.y"]
    saved = corpus.lexicon.to_bytes()
    assert Lexicon.from_bytes(saved, by_bar).count_texts(["C|C|c"]).sum() == 2
    with pytest.raises(InputError, match="by_bar"):
        Lexicon.from_bytes(saved).count_texts(["C"])


def test_the_cache_tells_tokenizers_apart(tmp_path):
    write_shard(tmp_path / "corpus/a.parquet", text=["aa|bb;cc"])
    folders = tmp_path / "corpus", tmp_path / "cache"
    assert set(count_folder(*folders, tokenizer=lambda text: text.split("|")).lexicon.words) == {"aa", "bb;cc"}
    assert set(count_folder(*folders, tokenizer=lambda text: text.split(";")).lexicon.words) == {"aa|bb", "cc"}


def test_words_are_found_as_people_type_them(tmp_path):
    corpus = count(tmp_path, ["Straße café Obama's", "Straße ışık", "STRASSE كتاب"])
    assert bag(corpus, "STRASSE straße IŞIK كِتَاب") == {"straße": 2, "ışık": 1, "كتاب": 1}
    for typed, shown in {"Strasse": "straße", "CAFE\u0301": "café", " Obama’s": "obama"}.items():
        assert corpus.lexicon.words[corpus.lexicon.find(typed)] == shown
    assert corpus.lexicon.find("absent") is None
    assert corpus.lexicon.find("") is None


@pytest.mark.parametrize(
    ("texts", "settings", "message"),
    [
        (["", "..."], {}, "none of the 2 rows"),
        (["the and of", "12 34"], {}, "vocabulary is empty"),
        (["apple"], {"vocabulary": ["pear"]}, "No word of --vocabulary"),
        (["apple"], {"vocabulary": ["pear", "pear"]}, "'pear' 2 times"),
        (["apple"], {"vocabulary": []}, "has 0 words"),
        (["apple"], {"vocabulary": "absent.txt"}, "no word file"),
        (["apple"], {"vocabulary": ["apple"], "stem": True}, "cannot go with --stem"),
        (["apple"], {"stop_words": "xx"}, "no stop list for 'xx'"),
        (["apple"], {"stem": True}, "could not tell"),
        (["apple"], {"stem": True, "stop_words": "zh"}, "no stemmer"),
    ],
)
def test_bad_input_is_named(tmp_path, texts, settings, message):
    with pytest.raises(InputError, match=message):
        count(tmp_path, texts, **settings)
