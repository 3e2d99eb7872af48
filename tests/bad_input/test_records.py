"""The records that a lowered model carries."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from bad_input.originals import video
from onnx import helper
from support.harness import assert_close, run

import convlower

FIXTURE = Path(__file__).parent / "fixtures" / "video_frames.onnx"  # `video()` for npu, with --io-layout frames.
VERIFY = "verify source.onnx m.onnx"


def test_a_model_lowered_by_version_0_1_still_opens():
    clip = np.random.default_rng(0).standard_normal((1, 2, 4, 6, 6), np.float32)
    feed = convlower.to_lowered(FIXTURE, {"x": clip})
    np.testing.assert_array_equal(feed["x"], clip.transpose(0, 2, 1, 3, 4).reshape(1, 8, 6, 6))
    got = convlower.to_source(FIXTURE, run(onnx.load(FIXTURE), feed))
    for name, want in run(video(), {"x": clip}).items():
        assert_close(got[name], want)
    assert convlower.verify(video(), FIXTURE).layers


def with_record(key, edit):
    onnx.save(video(), "source.onnx")
    model = onnx.load(FIXTURE)
    records = {each.key: each.value for each in model.metadata_props}
    helper.set_model_props(model, records | {key: edit(records[key])})
    return model


def leaves(item, path=()):
    yield path
    for key in item if isinstance(item, dict) else range(len(item))[:6] if isinstance(item, list) else ():
        yield from leaves(item[key], (*path, key))


def replaced(item, path, value):
    if not path:
        return value
    item[path[0]] = replaced(item[path[0]], path[1:], value)
    return item


@pytest.mark.parametrize("key", ["convlower.io", "convlower.tensors"])
@pytest.mark.parametrize("text", ["", "[]", '{"x": ', pytest.param("[" * 100_000, id="deep")])
def test_a_record_that_is_no_json_object(refusal, key, text):
    assert f"the model's {key} record is damaged" in refusal(with_record(key, lambda _: text), VERIFY)


@pytest.mark.parametrize(
    "entry",
    [{"perm": [0, 0, 1, 2, 3]}, {"shape": [1, 8, 6, 7]}, {"shape": [-1, -8, 6, 6]}, {"shape": [1e999]}, {"perm": None}],
)
def test_a_layout_that_does_not_add_up(refusal, entry):
    model = with_record("convlower.io", lambda text: json.dumps({"x": json.loads(text)["x"] | entry}))
    assert "convlower.io record is damaged" in refusal(model, VERIFY)
    assert "convlower.io record is damaged" in refusal(model)


@pytest.mark.parametrize("key", ["convlower.io", "convlower.tensors"])
def test_any_one_wrong_value_gives_a_verdict_or_a_message(key):
    text = next(each.value for each in onnx.load(FIXTURE).metadata_props if each.key == key)
    rng, paths, statuses = np.random.default_rng(0), list(leaves(json.loads(text))), set()
    values = [None, -1, 0, 1, 3, 2**70, 0.5, "x", [], [0], [99], [[2, 1]], {}]
    for _ in range(80):
        record = replaced(json.loads(text), paths[rng.integers(len(paths))], values[rng.integers(len(values))])
        try:
            convlower.verify(video(), with_record(key, lambda _, record=record: json.dumps(record)))
        except convlower.ConvlowerError as error:
            statuses.add(error.exit_status)
    assert 2 in statuses
