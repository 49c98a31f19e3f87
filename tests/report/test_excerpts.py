import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anchorflow.report.excerpts import excerpt, masked

NUMBERS = [
    "555-0199",
    "(212) 555-0199",
    "212.555.0199",
    "+44 20 7946 0958",
    "+49 (0)30 901820",
    "030/901820",
    "01 23 45 67 89",
    "01.23.45.67.89",
    "13800138000",
    "1-800-555-0199",
    "4111 1111 1111 1111",
    "4111-1111-1111-1111",
    "4111111111111111",
    "3782 822463 10005",
    "\uff10\uff13-\uff11\uff12\uff13\uff14-\uff15\uff16\uff17\uff18",
]


@pytest.mark.parametrize("number", NUMBERS)
def test_phone_and_card_numbers_are_masked(number):
    assert masked(f"Use {number}, please.") == "Use [number], please."
    assert masked(f"电话{number}。") == "电话[number]。"
    assert masked(f"2024-05-17 {number} 10:30") == "2024-05-17 [number] 10:30"


@pytest.mark.parametrize("address", ["ann@example.org", "a.o'neil+news@mail.example.co.uk", "josé@ejemplo.es"])
def test_addresses_are_masked(address):
    assert masked(f"Write to <{address}>.") == "Write to <[e-mail]>."


@pytest.mark.parametrize(
    "text",
    [
        "1914-1918",
        "(1756\u20131791)",
        "2024-05-17 10:30:00",
        "17/05/2024",
        "$1,234,567.89",
        "3.14159265",
        "@ann",
        "v1.2.3",
    ],
)
def test_dates_and_amounts_stay(text):
    assert masked(text) == text


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 200), st.sampled_from([*NUMBERS, "ann.lee@example.org"]), st.integers(1, 60), st.integers(1, 40))
def test_no_cut_leaves_a_part_of_a_secret(filler, secret, repeats, length):
    shown = excerpt("x" * filler + f" {secret} or" * repeats, length)
    assert not any(character.isdigit() for character in shown)
    assert "ann" not in shown


def test_a_long_run_of_digits_or_letters_takes_no_time():
    assert masked("1 " * 50_000 + "a" * 100_000 + " @").startswith("[number] aaa")
