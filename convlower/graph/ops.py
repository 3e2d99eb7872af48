"""What the compiler knows of each operator, beyond its ONNX schema. Every stage asks this one table."""

from __future__ import annotations

from enum import Flag, auto

from convlower.graph.ir import Node, Value

ONNX_DOMAINS = ("", "ai.onnx")  # Files name ONNX's own either way. The working graph has only the first.
CONTRIB = "com.microsoft"  # onnxruntime's own domain. Its quantizer puts 16-bit QDQ nodes here below opset 21.


_MOST_ACTIVATIONS = 8  # That `maker` looks past. With no bound, a long chain would take quadratic time.


class Trait(Flag):
    ELEMENTWISE = auto()  # Each result comes from the operands at its own position, with NumPy's broadcasting.
    CONTINUOUS = auto()  # Elementwise and without jumps, so float error in an operand stays small in the result.
    ACTIVATION = auto()  # 8-bit devices apply it to a layer's sum before they round it.
    SELECTS = auto()  # Each result is one of its data's elements, so it keeps their range and their quantization.
    RESHAPE = auto()  # It changes the shape, and leaves the elements in their order.
    FREE = auto()  # A device folds it into its neighbours, or never runs it.
    QDQ = auto()
    REDUCTION = auto()
    SOFTMAX = auto()  # Before opset 13 it takes in every axis from `axis` on.
    RANDOM = auto()
    NAN_PRONE = auto()  # Some finite operands lie outside its domain.


_OPERATORS = {
    Trait.ELEMENTWISE | Trait.CONTINUOUS: (
        "Abs Add Celu Clip Div Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Max Mean Min Mish Mul Neg Pow PRelu "
        "Relu Selu Sigmoid Softplus Softsign Sqrt Sub Sum Swish Tanh"
    ),
    Trait.ELEMENTWISE: (
        "Acos Acosh And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Cos Cosh "
        "Equal Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Log Mod Not Or Reciprocal Round Shrink Sign "
        "Sin Sinh Tan ThresholdedRelu Where Xor"
    ),
    Trait.ACTIVATION: "Clip LeakyRelu Relu",
    Trait.SELECTS: "Concat DepthToSpace Expand Gather Identity MaxPool Pad Slice SpaceToDepth Split Tile Transpose",
    Trait.SELECTS | Trait.RESHAPE: "Flatten Reshape Squeeze Unsqueeze",
    Trait.FREE: "Identity Shape Size",
    Trait.FREE | Trait.QDQ: "DequantizeLinear QuantizeLinear",
    Trait.REDUCTION: (
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
        "ReduceSumSquare"
    ),
    Trait.SOFTMAX: "Hardmax LogSoftmax Softmax",
    Trait.RANDOM: "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    Trait.NAN_PRONE: "Acos Acosh Asin Atanh Log Pow ReduceLogSum Sqrt",
}


def ops_with(trait: Trait) -> tuple[str, ...]:
    """The names of the operators that have the trait, in alphabetical order."""
    return tuple(sorted({op for traits, names in _OPERATORS.items() if trait in traits for op in names.split()}))


ELEMENTWISE = ops_with(Trait.ELEMENTWISE)
QDQ = ops_with(Trait.QDQ)
RANDOM = ops_with(Trait.RANDOM)
REDUCTIONS = ops_with(Trait.REDUCTION)
RESHAPES = ops_with(Trait.RESHAPE)
SOFTMAXES = ops_with(Trait.SOFTMAX)
_MEMBERS = {trait: frozenset(ops_with(trait)) for trait in Trait}


def is_standard(node: Node) -> bool:
    """Whether the node means what ONNX's operator of that name means."""
    return not node.domain or (node.domain == CONTRIB and node.op in QDQ)


def qualified_name(node: Node) -> str:
    """As profiles and passes write the operator: `Relu`, or `com.microsoft::FusedConv`."""
    return node.op if is_standard(node) else f"{node.domain}::{node.op}"


def maker(value: Value) -> Node | None:
    """The node that gives the value, before a few elementwise operators that read no other computed tensor."""
    node = value.producer
    for _ in range(_MOST_ACTIVATIONS):
        computed = [each for each in node.operands if not each.constant] if node else []
        if node is None or len(computed) != 1 or not has(node, Trait.ELEMENTWISE):
            break
        node = computed[0].producer
    return node


def has(node: Node, trait: Trait) -> bool:
    """An operator of another domain has no trait, whatever its name."""
    return node.op in _MEMBERS[trait] and is_standard(node)
