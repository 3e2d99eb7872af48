import re
from dataclasses import replace

import numpy as np
import pytest
from cli.cli_samples import noise

from convlower import Layout
from convlower.report import Figures, IoChange, Report, wording
from convlower.report.html import render_html
from convlower.verification import Difference, Verification


@pytest.mark.parametrize(
    ("number", "shown"),
    [(0, "0"), (9_999, "9,999"), (10_000, "10.0 k"), (999_499, "999 k"), (999_500, "1.00 M"), (40.7e9, "40.7 G")],
)
def test_amounts(number, shown):
    assert wording.amount(number) == shown


@pytest.mark.parametrize(("number", "shown"), [(1023, "1,023 B"), (1024, "1.00 KiB"), (2**20 - 1, "1.00 MiB")])
def test_sizes(number, shown):
    assert wording.size(number) == shown


def test_a_change_is_told_in_the_right_direction():
    before = Figures(10, 600, 100, 0, 0, 0.25, 1000, 0)
    after = replace(before, nodes=30, compute_cycles=40, cycles=5, utilisation=0.75, weight_bytes=1001)
    changes = [each.change for each in wording.comparisons(Report("done", "", "npu", "dense", 17, 17, before, after))]
    assert changes == ["3.00x more", "", "2.50x fewer", "", "+50.0 points", ""]


def test_a_source_that_cannot_run_has_no_cost_to_gain_or_lose_against(reports):
    report = reports["done"]
    rows = wording.comparisons(report)
    assert [each.before != "-" for each in rows] == [True, True, False, False, False, True]
    assert {each.change for each in rows} == {""}
    assert "has no cost there" in (page := render_html(report, "m"))
    as_if_legal = render_html(replace(report, source_violations=0), "m")
    for imagined in (wording.amount(report.before.cycles), wording.amount(report.layers[0].before.cycles), "x more"):
        assert re.search(rf"{imagined}[ <]", as_if_legal)
        assert not re.search(rf"(was |>){imagined}[ <]|x more", page)


@pytest.mark.parametrize("perm", [(0, 1, 2, 3, 4), (0, 2, 1, 3, 4), (0, 2, 3, 1, 4)])
def test_the_host_recipes_do_what_the_layout_does(perm):
    source, layout = noise(1, 2, 3, 4, 5), Layout((1, 2, 3, 4, 5), perm, (1, 6, 4, 5))
    for kind, result in (("input", "lowered"), ("output", "source")):
        arrays = {"source": source, "lowered": layout.lower(source)}
        expected = arrays.pop(result)
        exec(wording.recipe(IoChange("x", kind, source.shape, source.shape, perm, layout.shape)), arrays)
        np.testing.assert_array_equal(arrays[result], expected, strict=True)


def test_only_inputs_are_said_to_be_pinned(reports):
    sizes = ("n", 2, 3, 4, 5), (1, 2, 3, 4, 5), (0, 1, 2, 3, 4), (1, 2, 12, 5)
    report = replace(reports["done"], io=[IoChange("x", "input", *sizes), IoChange("y", "output", *sizes)])
    texts = {each.topic: each.text for each in wording.remarks(report)}
    assert texts["input"].endswith("(n pinned to 1; same bytes)")
    assert texts["output"].endswith("(same bytes)")


def test_a_quantized_verification_gives_the_worst_layer_and_the_outputs_beside_it():
    layers = [Difference("a", "a", True, 0, 0, 0), Difference("b", "b", True, 0.01, 1, 0.0002)]
    outputs = [Difference("y", "b", True, 0.04, 4, 0.5)]
    judged, reported = wording.verification_remarks(Verification(True, 2e-4, 1, False, True, outputs, layers))
    assert "at most 1 step off, in at most 0.020%" in judged.text
    assert "up to 4 steps" in reported.text


def test_only_a_legal_verified_exact_result_is_good(reports):
    good = {kind for kind, report in reports.items() if wording.verdict(report)[1] == "good"}
    assert good == {"done", "done, frames", "done, quantized"}
