"""Profiles for tests: a few fixed ones, and random ones."""

from convlower import Target, load_target

NPU = load_target("npu")


def target(**sections):
    """Nodes are free unless `cost` is given, so that a tiny layer shows the plan that a real one would get."""
    defaults = {"name": "test", "tensor": {"rank": {"max": 4}, "batch": [1]}, "cost": {"node_penalty": 0}}
    return Target(**defaults | sections)


FLAT = target(depthwise={}, conv_transpose={})
BATCHED = target(tensor={"rank": {"max": 4}}, conv={"kernel": {"max": 7}, "stride": [1, 2]})
TINY = target(
    opset=[13],
    conv={
        "kernel": [1, 3],
        "stride": [1],
        "dilation": [1],
        "pad": {"max": 1},
        "groups": [1],
        "require": ["square_kernel", "symmetric_pads"],
    },
    pool={"kernel": {"max": 3}, "stride": [1, 2], "pad": [0]},
    ops={
        "Slice": {"step": [1]},
        "Concat": {"inputs": {"max": 4}, "axis": [1]},
        "SpaceToDepth": False,
        "DepthToSpace": False,
    },
)


def bare(*ops, **sections):
    """Small convolutions and pools, a few moves, these operators, and nothing else."""
    moves = ("Concat", "Reshape", "Pad", "QuantizeLinear", "DequantizeLinear")
    defaults = {
        "conv": {"kernel": [1, 3], "stride": [1, 2], "dilation": [1], "groups": [1]},
        "depthwise": {"kernel": [3], "stride": [1, 2], "dilation": [1]},
        "pool": {"kernel": [2], "stride": [2], "pad": [0]},
        "other_ops": False,
        "ops": dict.fromkeys((*moves, *ops), True) | {"Slice": {"step": [1]}} | sections.pop("ops", {}),
    }
    return target(**defaults | sections)


def random_target(rng, exact=False):
    """With `exact`, no limit forces partial sums out of a quantized layer."""

    def pick(*options):
        return options[rng.integers(len(options))]

    def some(**options):
        return {key: value for key, choices in options.items() if (value := pick(*choices)) is not None}

    def window(conv):
        rule = some(
            kernel=[None, {"max": 3}, {"max": 5}, [1, 3], [3], [2], [1], [2, 4]],
            stride=[None, [1], [1], [1, 2], [1, 2, 4], {"max": 3}, [2]],
            dilation=[None, [1], [1], [1], [1, 2], [2]],
            pad=[None, None, [0], {"max": 1}, {"max": 2}, [1]],
        )
        if "kernel" not in rule and pick(True, False):
            rule |= {"kernel_h": pick([3], {"max": 2}), "kernel_w": pick({"max": 7}, [3])}
        else:
            rule["require"] = [name for name in ["square_kernel"] if rng.random() < 0.3]
        rule["require"] = rule.get("require", []) + [
            name for name in ("equal_strides", "symmetric_pads") if rng.random() < 0.3
        ]
        if conv:
            rule |= some(groups=[None, [1], [1], [1, 2], {"max": 3}], out_channels=[None, None, {"max": 4}, [4, 8]])
            rule |= {} if exact else some(in_channels=[None, None, {"max": 4}, [4, 8], {"min": 3}])
        return rule

    ops = some(
        Slice=[None, {"step": [1]}, {"step": [1]}, {"step": [1, 2]}],
        Concat=[None, None, {"axis": [1]}, {"inputs": {"max": 2}}, {"inputs": {"max": 5}, "axis": [1, 2]}],
        SpaceToDepth=[None, False],
        DepthToSpace=[None, False],
        Split=[None, None, False],
        Pad=[None, None, None, False, {"modes": ["constant"]}],
        Transpose=[None] * 7 + [False],
    )
    lanes = {
        "input_lanes": pick(2, 4, 8),
        "output_lanes": pick(2, 4, 8),
        "depthwise": pick("one_lane", "channels", "windows"),
    }
    return target(
        tensor={"rank": {"max": 4}} | some(batch=[None, [1], [1], {"max": 2}]),
        conv=[window(True) for _ in range(pick(1, 1, 2))],
        depthwise=pick(False, window(False)),
        conv_transpose=pick(False, False, {"kernel": {"max": 4}, "stride": [1, 2]}),
        pool=pick(False, window(False), window(False), {}),
        ops=ops,
        cost=some(node_penalty=[None, 0, 0]),
        memory=some(bytes_per_cycle=[None, 4, 32])
        | ({} if exact else some(input_bytes=[None, None, 400], weight_bytes=[None, None, 200])),
        **some(
            array=[None, lanes], opset=[None, None, [13], {"max": 17}, {"min": 18, "max": 21}] + [[11]] * (not exact)
        ),
    )
