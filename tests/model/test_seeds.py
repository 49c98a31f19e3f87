import pytest

import anchorflow
from anchorflow import InputError
from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.model.seeds import read_seeds
from tests.support.runs import PLANTED, daily_corpus, ids_of_planted

LEXICON = Lexicon(["orbit", "launch", "no", "on", "2020", "null", "new_york", "café"])


def read(tmp_path, text):
    (tmp_path / "seeds.yaml").write_text(text, encoding="utf-8")
    return read_seeds(str(tmp_path / "seeds.yaml"), LEXICON)


def test_words_stay_words_in_every_form_of_list(tmp_path):
    seeds = read(tmp_path, "no: [no, on, 2020, null]\n1999:\n  - New York\n  - CAFÉ\nspace: Orbit, launch orbit\n")
    assert list(seeds.items()) == [("no", [2, 3, 4, 5]), ("1999", [6, 7]), ("space", [0, 1])]


def test_every_unknown_seed_is_named_with_near_matches(tmp_path):
    with pytest.raises(InputError, match=r"seeds\.yaml.*'Orbitt' \(near: orbit\); 'zzz'\."):
        read(tmp_path, "space: [Orbitt, launch]\nsleep: [zzz]")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names no topics"),
        ("- orbit", "names no topics"),
        ("space: [orbit", "not valid YAML"),
        ("a: [orbit]\nspace:", "line 2"),
        ("space: []", "line 1"),
        ("space: [[orbit]]", "line 1"),
        ("space: {words: [orbit]}", "line 1"),
        ("space: [orbit]\nspace: [launch]", "2 topics called 'space'"),
        ("a: [orbit, launch]\nb: [launch, orbit]", "'a' and 'b' the same words"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_a_missing_file_is_explained(tmp_path):
    with pytest.raises(InputError, match="no seed file"):
        read_seeds(str(tmp_path / "absent.yaml"), LEXICON)


def test_fit_gives_seeded_topics_the_first_ids_and_their_names(tmp_path):
    last, second = (PLANTED.words[PLANTED.anchors[topic, 0]] for topic in (3, 1))
    (tmp_path / "seeds.yaml").write_text(f"Last: [{last}]\nSecond: [{second}]")
    model = anchorflow.fit(daily_corpus(tmp_path / "corpus"), seeds=tmp_path / "seeds.yaml")
    ids = ids_of_planted(model)
    assert (len(model), ids[3], ids[1], model.names) == (4, 0, 1, {0: "Last", 1: "Second"})
