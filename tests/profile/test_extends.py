from pathlib import Path

import pytest

from convlower.errors import ProfileError
from convlower.profile import Limit, OpLimits, load_target


def test_mappings_merge_and_lists_replace(load):
    target = load("extends: npu\nconv: {kernel: {min: 2}, stride: [4], dilation: any}\nops: {SpaceToDepth: true}")
    (conv,) = target.conv
    assert (conv.kernel, conv.stride, conv.dilation) == (Limit(min=2, max=3), Limit((4,)), Limit())
    assert conv.pad == Limit(max=2)
    assert target.ops == {"Slice": OpLimits(step=[1]), "SpaceToDepth": OpLimits()}
    assert target.array == load_target("npu").array


def test_a_range_replaces_a_list_and_a_rule_replaces_false(load):
    target = load("extends: npu\nconv: {stride: {max: 4}}\nconv_transpose: {kernel: [2]}")
    assert (target.conv[0].stride, target.conv_transpose[0].kernel) == (Limit(max=4), Limit((2,)))


def test_name_and_evidence_are_not_inherited(load):
    target = load("extends: npu")
    assert (target.name, target.description, target.evidence) == ("device", "", None)


def test_a_sweep_is_stated_and_not_inherited(load, tmp_path):
    swept = "sweep: {agreed: 212, probes: 215}"
    assert load(swept).stated_evidence == "agrees with the vendor's compiler on 212 of 215 probes"
    (tmp_path / "swept.yaml").write_text(swept)
    assert load("extends: swept.yaml").stated_evidence == "not stated"
    with pytest.raises(ProfileError, match="only 215 probes"):
        load("sweep: {agreed: 216, probes: 215}")


def test_paths_are_relative_to_the_file_that_names_them(load):
    Path("chips").mkdir()
    Path("chips/family.yaml").write_text("extends: core.yaml\nopset: [13]")
    Path("chips/core.yaml").write_text("opset: [11]\nconv: false")
    target = load("extends: chips/family.yaml")
    assert (target.opset, target.conv) == (Limit((13,)), ())


def test_a_fault_is_placed_in_the_file_that_has_it(refusal):
    Path("base.yaml").write_text("conv:\n  stride: [1]\n  kernel: 3")
    assert refusal("extends: base.yaml\nconv: {stride: [2]}").startswith("base.yaml, line 3: conv.kernel: ")


def test_a_mapping_does_not_wipe_out_alternatives(load):
    Path("base.yaml").write_text("conv: [{kernel: [1]}, {kernel: [3]}]")
    rules = load("extends: base.yaml\nconv: {stride: [2]}").conv
    assert [(rule.kernel.values, rule.stride.values) for rule in rules] == [((1,), (2,)), ((3,), (2,))]


def test_cycle(refusal):
    Path("base.yaml").write_text("extends: ./device.yaml")
    assert refusal("extends: base.yaml").endswith("cycle: device.yaml -> base.yaml -> device.yaml")


def test_the_longest_chain(load, refusal):
    for n in range(16):
        Path(f"{n}.yaml").write_text(f"extends: {n + 1}.yaml")
    Path("16.yaml").write_text("opset: [13]")
    assert load("extends: 1.yaml").opset == Limit((13,))
    assert "more than 16" in refusal("extends: 0.yaml")


@pytest.mark.parametrize(
    ("base", "expected"),
    [("npu.yaml", "no such file"), ("npuu", "did you mean 'npu'?"), ("[npu, k210]", "one built-in")],
)
def test_bad_base(refusal, base, expected):
    message = refusal(f"name: a\nextends: {base}")
    assert message.startswith("device.yaml, line 2: extends: ")
    assert expected in message


def test_a_misspelt_built_in_is_recognised_from_another_folder(tmp_path):
    (tmp_path / "device.yaml").write_text("extends: rk3589")
    with pytest.raises(ProfileError, match="did you mean 'rk3588'"):
        load_target(tmp_path / "device.yaml")


def test_rules_that_a_released_built_in_gave_as_one_can_still_be_extended_by_key(load):
    target = load("extends: rk3588\nconv: {kernel: [3]}\nconv_transpose: {kernel: [2]}\npool: {kernel: [2]}")
    assert {rule.kernel for rule in target.conv} == {Limit((3,))} and target.conv_transpose[0].kernel == Limit((2,))
