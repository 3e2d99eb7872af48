import pytest

from convlower.compiler.contest import clock
from convlower.vendors import Verdict
from convlower.vendors.ranking import improves

REFUSED = Verdict(error="no")


def built(cost, uncosted=0, error="", **cpu_ops):
    return Verdict(builds=True, error=error, cost=cost, uncosted_ops=uncosted, cpu_ops=cpu_ops)


@pytest.mark.parametrize(
    ("candidate", "source", "expected"),
    [
        (built(98), built(100), True),
        (built(99.5), built(100), False),
        (built(1e9, Conv=9), REFUSED, True),
        (REFUSED, REFUSED, False),
        (REFUSED, built(100), False),
        (built(900), built(100, error="overflow"), True),
        (built(1, error="overflow"), built(100), False),
        (built(1, Transpose=1), built(100), False),
        (built(200), built(100, Transpose=1), True),
        (built(201), built(100, Transpose=1), False),
        (built(201), built(100, ConvertLayout=1), False),
        (built(9000, Transpose=2), built(100, ConvTranspose=1), True),
        (built(90, Reshape=1), built(100), True),
        (built(97, Reshape=1), built(100), False),
        (built(10, Reshape=2), built(100), False),
        (built(100), built(100, Reshape=1), True),
        (built(103), built(100, Reshape=2), False),
        (built(50, uncosted=1), built(100), False),
        (built(None), built(None), False),
        (built(100), built(None), False),
        (built(None), built(None, Resize=1), True),
    ],
)
def test_what_may_take_the_place_of_the_source(candidate, source, expected):
    assert improves(candidate, source) is expected


def test_a_build_gets_time_by_what_the_others_took(monkeypatch):
    monkeypatch.setattr(clock, "monotonic", lambda: now)
    now = 0
    time = clock.Clock(600)
    time.note(Verdict(seconds=0.1), nodes=10)  # A quick crash says nothing of how long a build takes.
    assert (time.limit(10), time.limit(10, is_piece=True)) == (200, 30)
    time.note(Verdict(builds=True, seconds=0.5), nodes=10)
    assert [time.limit(nodes) for nodes in (10, 200, 1000)] == [30, 50, 200]
    assert time.limit(5, is_piece=True) == 10
    now = 100
    time.share_between(3)
    now = 195
    assert (time.allows_search(), time.limit(10), time.limit(10, optional=False), time.ran_out) == (True, 5, 30, False)
    now = 200
    assert (time.allows_search(), time.ran_out) == (False, True)
