import base64
import binascii
import os
import random
import re
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from icu4py.breakers import WordBreaker

from anchorflow.corpus import limits
from anchorflow.corpus.text_options import TextOptions
from anchorflow.corpus.tokenizing import tokens, unspaced
from anchorflow.corpus.tokenizing.characters import codes_of, text_of
from anchorflow.corpus.tokenizing.spelling import is_word, normalize, split_simple, split_words, unify
from anchorflow.corpus.tokenizing.words import Words, WordTable
from anchorflow.errors import InputError
from anchorflow.kernels.interning import _mix
from tests.support.texts import as_lists, as_tokens
from tests.support.tokenizer_fuzz import noise

BYTES = random.Random(0).randbytes(900)
# At random, these letters can spell UTF-8 that was decoded twice.
LEAD_BYTES = bytes(range(0xC2, 0xF5)).decode("latin-1")
SPECIAL = f"\xad\u0640Σ{LEAD_BYTES}"


def words_of(text: str) -> str:
    return " ".join(filter(is_word, as_lists(as_tokens([text]))[0]))


def reference(text: str) -> list[str]:
    """A word starts at a letter or digit, and runs on through letters, digits and marks."""
    found = [""]
    for character in unicodedata.normalize("NFC", text.lower().replace("i\u0307", "i")):
        category = unicodedata.category(character)
        if category[0] == "L" or category == "Nd" or (category[0] == "M" and found[-1]):
            found[-1] += character
        else:
            found.append("")
    return [word for word in found if any(map(str.isalpha, word))]


def test_agrees_with_a_plain_reference_on_random_unicode():
    # Spaced scripts from Latin to Malayalam, Georgian, Korean and Deseret; what has a rule of its own is left out.
    blocks = [(0xA0, 0x24F), (0x300, 0x556), (0x591, 0x6FF), (0x900, 0xD7F), (0x10A0, 0x11FF), (0x10400, 0x1044F)]
    scripts = [[chr(code) for code in range(first, last + 1)] for first, last in blocks]
    scripts = [[c for c in script if unicodedata.category(c) != "Cn" and c not in SPECIAL] for script in scripts]
    scripts += [list("abcXYZ019"), list(' \n\t,!?()"—«»\u2003。') * 2]
    draw = random.Random(0)
    texts = ["".join(draw.choice(draw.choice(scripts)) for _ in range(draw.randrange(39))) for _ in range(5000)]
    found = [[word for word in row if any(map(str.isalpha, word))] for row in as_lists(as_tokens(texts))]
    assert found == [reference(text) for text in texts]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello, WORLD! (well-known) 1,300 3.5% a", "hello world well known"),
        ("COVID-19, B2B, C++ and C#. 3D mod_rewrite __init__", "covid-19 b2b c++ and c# 3d mod_rewrite init"),
        ("RT @user: #Ebola 😀😀 👍🏽 🇩🇪 ❤️ via @CNN_Health ©", "#ebola 😀 😀 👍 🇩🇪 ❤ via"),
        ("see http://t.co/Ab1, (www.example.org/a?b=c) bit.ly/xyz or example.com now", "see or now"),
        ("mail jo.doe+x@mail.example.de or <müller@example.org> today", "mail or today"),
        ("https://de.wikipedia.org/wiki/Köln node.js/express", "node.js express"),
        ('<p class="a b">one<br />two</p><!-- hidden --><SCRIPT>var x</Script><style>p {}</style>end', "one two end"),
        ("<script> never closed", "never closed"),
        ("if x < yy and zz > ww, <Royal Dutch Shell> rose", "if yy and zz ww royal dutch shell rose"),
        ("caf&eacute;&nbsp;don&#39;t &amp;amp; &lt;div&gt;fish&#10;chips", "café don't fish chips"),
        ("John's john’s don’t O'Brien l'homme qu’il Türkiye'nin", "john john don't o'brien homme qu il türkiye"),
        ("İSTANBUL İstanbul STRASSE Straße ΛΌΓΟΣ", "istanbul istanbul strasse straße λόγος"),
        ("हिन्दी में किताब। كِتَاب جميـــل", "हिन्दी में किताब كِتَاب جميل"),
        ("ﬁnal ＡＢＣ soft\xadware", "final abc software"),
        ("北京大学的学生喜欢iPhone手机", "北京 大学 的 学生 喜欢 iphone 手机"),
        ("東京でコンピューター", "東京 コンピューター"),
        ("ประเทศไทยมีประชากรมาก", "ประเทศไทย มี ประชากร มาก"),
        (f"key {base64.b64encode(BYTES).decode()} hash {BYTES[:32].hex()} end", "key hash end"),
        ("begin\n" + "".join(binascii.b2a_uu(BYTES[i : i + 45]).decode() for i in range(0, 900, 45)), "begin"),
        ("apples,oranges,bananas,cherries,plums,peaches", "apples oranges bananas cherries plums peaches"),
        ("R&D, R&amp;D at AT&T; S&P500 cats&dogs", "r&d r&d at at&t s&p500 cats dogs"),
        ("the U.S., U.S (U.S.A.) U.S.-based U.S.Army Ph.D.", "the u.s. u.s. u.s.a. u.s. based u.s. army ph.d."),
        ("(.NET) ASP.NET wait...net end.Network .network", ".net asp.net wait net end network network"),
        ("CO₂ PM2.5 PM₂.₅ GPT-3.5 v1.2.3. 3.5 in2020.Then", "co2 pm2.5 pm2.5 gpt-3.5 v1.2.3 in2020 then"),
        ("น้ํา ทํา", "น้ำ ทำ"),
        (r"one.\n\nTwo http://t.co/a0\nthree \nthe\r\nend\tgo\\non", "one two three the end go on"),
        (r"caf\u00e9 \ud83d\ude00 \U0001f600 don\xe2\x80\x99t no\xa0break \ud83d", "café 😀 😀 don't no break"),
        (r"$\nabla \theta \textbf{bold}\rho$ C:\new\table", "nabla theta textbf bold rho new table"),
        ("one_x000D_\ntwo_x000d_three_x005F_x000D_four my_x0", "one two three four my_x0"),
        (
            "inter-\nnational über-\r\n  mäßig soft\xad\nware re-_x000D_\nport",
            "international übermäßig software report",
        ),
        ("Anglo-\nSaxon pre- and post -\nitem", "anglo saxon pre and post item"),
        ("sÃ£o donâ€™t Ð¼Ð¸Ñ€", "são don't мир"),
        ("«café\xa0» ÜBER… Fuß“ „Änderung", "café über fuß änderung"),
        ("x" * 101 + " fine", "fine"),
    ],
)
def test_rules(text, expected):
    assert words_of(text) == expected


@given(st.integers(0, 130), st.sampled_from([r"\n", "_x000D_", "-\n", "\u2010\n", "Ã©"]))
def test_a_leftover_is_found_at_any_byte(n_before, leftover):
    expected = {"-\n": ["abcd"], "\u2010\n": ["abcd"], "Ã©": ["abécd"]}.get(leftover, ["ab", "cd"])
    assert as_lists(as_tokens([" " * n_before, f"ab{leftover}cd", "x\\", "next"])) == [[], expected, ["x"], ["next"]]


@given(st.text(st.characters(max_codepoint=0xD7FF, exclude_characters=LEAD_BYTES), max_size=30))
def test_nfd_gives_the_tokens_of_nfc(text):
    composed, decomposed = as_lists(as_tokens([unicodedata.normalize(form, text) for form in ("NFC", "NFD")]))
    assert list(filter(is_word, composed)) == list(filter(is_word, decomposed))


def test_a_document_has_the_same_tokens_and_hash_alone_as_in_a_batch(monkeypatch):
    monkeypatch.setattr(tokens, "_SLICE_BYTES", 300)
    texts = noise(1, 400)
    together, alone = as_tokens(texts), [as_tokens([text]) for text in texts]
    assert as_lists(together) == [as_lists(each)[0] for each in alone]
    assert together.hashes().tolist() == [each.hashes()[0] for each in alone]


def test_fuzzing_with_bounds_checks_finds_no_crash(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.support.tokenizer_fuzz"]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[3], check=True)


def test_sliced_arrays_and_ready_tokens_are_taken_as_they_are():
    lists = pa.array([["skip"], ["The", None, "", "a b\n\0"], None, [], ["E11.9"]], pa.large_list(pa.large_string()))
    assert as_lists(tokens.tokenize([lists[1:]], TextOptions())) == [["The", "a b\n\0"], [], [], ["E11.9"]]
    texts = pa.array(["skip", "one", None, "two"], pa.large_string())
    assert as_lists(tokens.tokenize([texts[1:], texts[:0], texts[3:]], TextOptions())) == [
        ["one"],
        [],
        ["two"],
        ["two"],
    ]


@given(st.lists(st.text("ab\0é", max_size=20)))
def test_the_table_numbers_words_as_a_dict_does(strings):
    strings += ["prefix__" + string for string in strings] + strings
    table, numbers = WordTable(), {}
    assert table.add(Words.of(strings)).tolist() == [numbers.setdefault(string, len(numbers)) for string in strings]
    assert table.words.to_list() == list(numbers)
    assert table.find(Words.of(["absent"])).tolist() == [-1]


def test_long_words_with_one_hash_stay_apart():
    # A word's second eight bytes can undo any change that its first eight make to the hash.
    seed = np.uint64(25 * 0x9E3779B97F4A7C15 % 2**64)
    parts = np.array([[first, _mix(seed ^ np.uint64(first)), 7] for first in (1, 2, 1)], np.uint64)
    words = Words(parts.view(np.uint8).ravel(), np.arange(0, 73, 24))
    assert len(set(words.hashes)) == 1
    assert WordTable().add(words).tolist() == [0, 1, 0]


def test_the_table_grows_in_the_middle_of_a_call():
    strings = [f"{number % 3000}" * (number % 5) for number in range(10_000)]
    table, numbers = WordTable(), {}
    assert table.add(Words.of(strings)).tolist() == [numbers.setdefault(string, len(numbers)) for string in strings]
    assert table.words.to_list() == list(numbers)


def test_the_table_of_characters_agrees_with_the_rules():
    blocks = [(0x21, 0x7E), (0xA0, 0x6FF), (0x300, 0x36F), (0x900, 0x11FF), (0x1E00, 0x27BF), (0x3000, 0x30FF)]
    blocks += [(0xAC00, 0xAC40), (0xF900, 0xFFFF), (0x1D400, 0x1D7FF), (0x1F1E6, 0x1FAFF), (0xE0000, 0xE01EF)]
    draw = random.Random(0)
    pairs = (draw.sample(blocks, 2) for _ in range(20_000))
    lines = ["".join(chr(draw.randint(*draw.choice(pair))) for _ in range(4)) + "\n" for pair in pairs]
    lines += ["aΣ\n", "a\U0001d6ba\n", "l’eau\n", "x\u0315\u0316\n", "co₂\n"]
    is_simple, words, line_of = split_simple(codes_of("".join(lines)))
    assert 0.3 < is_simple.mean() < 0.9
    simple = np.flatnonzero(is_simple)
    by_rule, places = split_words(unify(normalize("".join(lines[line] for line in simple))), keep_terms=False)
    assert words.to_list() == by_rule.to_list()
    assert line_of.tolist() == simple[places].tolist()


@pytest.mark.parametrize("has_dictionary", [True, False])
def test_unspaced_text_is_broken_as_icu_breaks_it(has_dictionary, monkeypatch):
    assert unspaced._dictionary() is not None
    if not has_dictionary:
        monkeypatch.setattr(unspaced, "_dictionary", lambda: None)
    draw = random.Random(0)
    prose = "中华人民共和国的大学生在研究生命科学和经济发展问题上不约而同地一心一意" * 2
    alphabets = [range(0x3400, 0xA000), [*map(ord, prose)], [*map(ord, "東京大学でのコンピューター々𠮷ประเทศไทย")]]
    runs = ["".join(map(chr, draw.choices(each, k=draw.randrange(1, 30)))) for each in alphabets for _ in range(500)]
    runs = [re.sub("[\u4dc0-\u4dff]", "一", run) for run in runs] + [prose[start:] for start in range(len(prose))]
    spaced = text_of(unspaced.space_out(codes_of(f" {'x'.join(runs)} ")))
    assert spaced.split() == " x ".join(" ".join(WordBreaker(run, "und")) for run in runs).split()


def test_limits_are_refused(monkeypatch):
    with pytest.raises(InputError, match="10,000 bytes"):
        as_tokens(["x" * 10_001], tokenizer=str.split)
    with pytest.raises(InputError, match="list of strings"):
        as_tokens(["some text"], tokenizer=str.lower)
    monkeypatch.setattr(tokens, "MOST_DISTINCT_CHUNKS", 2)
    with pytest.raises(InputError, match="distinct words"):
        as_tokens(["one two three"])
    monkeypatch.setattr(limits, "MOST_DOCUMENT_BYTES", 5)
    with pytest.raises(InputError, match="larger than the limit"):
        as_tokens(["one two"])
