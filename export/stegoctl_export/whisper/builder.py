"""A few lines of notation for writing ONNX graphs as expressions."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 9  # The newest that ONNX Runtime Training reads.
_serial = itertools.count()


class Value:
    """A tensor: an input, a constant, or an output of a Node."""

    def __init__(self, source: "Node | onnx.ValueInfoProto | np.ndarray", half: bool = False) -> None:
        self.source, self.half = source, half

    def to(self, half: bool) -> "Value":
        """In half precision, or in single."""
        return self if half == self.half else op("Cast", self, to=_float(half))

    def __add__(self, other: "Operand") -> "Value":
        return op("Add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return op("Sub", self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return op("Sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return op("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return op("Div", self, other)

    def __matmul__(self, other: "Value") -> "Value":
        return op("MatMul", self, other)

    def reshape(self, *shape: int) -> "Value":
        return op("Reshape", self, shape)

    def permute(self, *order: int) -> "Value":
        return op("Transpose", self, perm=order)

    def sum(self, *axes: int) -> "Value":
        """Over `axes`, or over all. The axes are kept."""
        return op("ReduceSum", self, *([axes] if axes else []))


Operand = Value | float | Sequence[int]


def _float(half: bool) -> int:
    return onnx.TensorProto.FLOAT16 if half else onnx.TensorProto.FLOAT


class Node:
    """Its numbers and its outputs have the precision of its first tensor, unless it is a cast."""

    def __init__(self, kind: str, *inputs: Operand, outputs: int = 1, **attributes: Any) -> None:
        self.kind, self.attributes, self.serial = kind, attributes, next(_serial)
        half = next(x.half for x in inputs if isinstance(x, Value))
        number = np.float16 if half else np.float32
        self.inputs = [
            x if isinstance(x, Value) else Value(np.array(x, np.int64 if isinstance(x, Sequence) else number))
            for x in inputs
        ]
        self.outputs = [Value(self, attributes.get("to", _float(half)) == _float(True)) for _ in range(outputs)]


def op(kind: str, *inputs: Operand, **attributes: Any) -> Value:
    return Node(kind, *inputs, **attributes).outputs[0]


def given(name: str, *shape: str | int | None, integer: bool = False, half: bool = False) -> Value:
    """An input. None is a dimension with no name."""
    return Value(helper.make_tensor_value_info(name, onnx.TensorProto.INT64 if integer else _float(half), shape), half)


def build(outputs: dict[str, Value]) -> bytes:
    """The graph that computes `outputs`. Whatever they do not need is left out."""
    nodes: set[Node] = set()
    waiting = list(outputs.values())
    while waiting:
        if isinstance(node := waiting.pop().source, Node) and node not in nodes:
            nodes.add(node)
            waiting += node.inputs
    names = {value: name for name, value in outputs.items()}
    inputs: dict[str, onnx.ValueInfoProto] = {}
    constants: dict[str, onnx.TensorProto] = {}

    def name_of(value: Value) -> str:
        if isinstance(value.source, Node):
            return names.setdefault(value, f"{len(names):x}_")
        if isinstance(value.source, np.ndarray):
            name = str(value.source.tolist()).replace(" ", "") + "h" * (value.source.dtype == np.float16)
            return constants.setdefault(name, numpy_helper.from_array(value.source, name)).name
        return inputs.setdefault(value.source.name, value.source).name

    body = [
        helper.make_node(node.kind, [*map(name_of, node.inputs)], [*map(name_of, node.outputs)], **node.attributes)
        for node in sorted(nodes, key=lambda node: node.serial)
    ]
    results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(body, "stegoctl", list(inputs.values()), results, list(constants.values()))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return model.SerializeToString()
