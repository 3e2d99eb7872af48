"""What must hold of every split."""

import onnx
from support.harness import assert_close, noise, ops, run
from support.targets import target

import convlower

NO_ERF = target(ops={"Erf": "host"})


def run_parts(result, feed):
    """As any host would, without the package's runner."""
    manifest, tensors = result.chain.manifest, result.to_lowered(feed)
    for part, model in zip(manifest.parts, result.parts, strict=True):
        tensors |= run(model, {name: tensors[name] for name in part.inputs if name in tensors})
    return result.to_source({name: tensors[name] for name in manifest.outputs})


def split(model, profile=NO_ERF, feed=None, tolerance=1e-5, **options):
    """Split, and assert that the parts are valid, each on its side, and equal to the source."""
    source = model.SerializeToString()
    result = convlower.compile(model, profile, split=True, **options)
    assert model.SerializeToString() == source
    for part, proto in zip(result.chain.manifest.parts, result.parts, strict=True):
        onnx.checker.check_model(proto, full_check=True)
        assert [info.name for info in proto.graph.input] == part.inputs
        if part.runs_on == "npu":
            assert convlower.check(proto, profile) == []
            assert convlower.place(proto, profile) == convlower.Placement([], [])
        else:
            assert proto.opset_import == model.opset_import
    assert "npu npu" not in sides(result) and "host host" not in sides(result)
    feed = feed or noise(model, seed=2024)
    got = run_parts(result, feed)
    for name, expected in run(model, feed).items():
        assert_close(got[name], expected, tolerance)
    return result


def sides(result):
    return " ".join(part.runs_on for part in result.report.parts)


def cuts(result):
    return [cut.tensor for cut in result.report.cuts]


def operators(result):
    return [set(ops(model)) for model in result.parts]
