from itertools import product

import pytest

from convlower.profile import Limit

LIMITS = [Limit(), Limit(()), Limit((3,)), Limit((1, 4, 7)), Limit(min=5), Limit(max=3), Limit(min=2, max=6)]
NUMBERS = range(-2, 12)


def test_intersection_allows_what_both_allow():
    for a, b, number in product(LIMITS, LIMITS, NUMBERS):
        assert (number in a & b) == (number in a and number in b)


def test_nearest_allowed_numbers():
    for limit, number in product(LIMITS, NUMBERS):
        allowed = [value for value in NUMBERS if value in limit]
        assert limit.at_most(number) == max((value for value in allowed if value <= number), default=None)
        assert limit.at_least(number) == min((value for value in allowed if value >= number), default=None)


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        (Limit(), "any"),
        (Limit((3,)), "only 3"),
        (Limit((1, 3)), "one of [1, 3]"),
        (Limit(max=3), "at most 3"),
        (Limit(min=4), "at least 4"),
        (Limit(min=2, max=6), "2 to 6"),
    ],
)
def test_wording(limit, text):
    assert str(limit) == text
