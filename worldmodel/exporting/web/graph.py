"""An ONNX graph as it is built, and the values in it.

Every integer is held as int32, since a browser's runtime lacks many operations on the other widths.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 21, 10
# A float array this large is stored in float16, if that loses nothing. A model's file holds its weights so.
HALVED_FROM = 256


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    """As it is held. A side of 1 may stand for a longer one, and is expanded only for what can't broadcast."""
    dtype: np.dtype


def held_as(dtype: Any) -> np.dtype:
    kind = np.dtype(dtype).kind
    return np.dtype(bool if kind == "b" else np.int32 if kind in "iu" else np.float32)


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """A loop's or a branch's has a `parent`, whose values it may read, and which works out what no turn changes."""

    def __init__(self, parent: "Graph | None" = None, is_loop: bool = False) -> None:
        self._outside, self._own, self._reshaped_from = parent if is_loop else None, set[str](), dict[Value, Value]()
        self._root: Graph = parent._root if parent else self
        self._nodes, self._inputs = list[onnx.NodeProto](), list[Value]()
        self._numbers, self._constants, self._stored = itertools.count(), dict[Any, str](), list[onnx.TensorProto]()

    def _name(self) -> str:
        return f"v{next(self._root._numbers)}"

    def input(self, shape: Sequence[int], dtype: Any, name: str = "") -> Value:
        self._inputs.append(value := Value(name or self._name(), tuple(shape), np.dtype(dtype)))
        self._own.add(value.name)
        return value

    def constant(self, array: np.ndarray) -> Value:
        """Exactly as it is typed. Equal ones are stored once."""
        root, key = self._root, (array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest())
        if key not in root._constants:
            name = root._constants[key] = self._name()
            with np.errstate(over="ignore"):
                half = array.astype(np.float16) if array.dtype == np.float32 and array.size >= HALVED_FROM else None
            if half is not None and np.array_equal(half, array):
                root._stored.append(numpy_helper.from_array(half, f"{name}h"))
                root._nodes.insert(0, helper.make_node("Cast", [f"{name}h"], [name], to=onnx_type(np.float32)))
            else:
                root._stored.append(numpy_helper.from_array(array, name))
        return Value(root._constants[key], array.shape, array.dtype)

    def numbers(self, numbers: Any) -> Value:
        """Axes, sides and the like."""
        return self.constant(np.array(numbers, np.int64))

    def add_all(self, op: str, inputs: Sequence[Value | None], like: Sequence[Any], **attributes: Any) -> list[Value]:
        """`like` has each result's shape and dtype."""
        is_invariant = op not in ("If", "Loop") and self._own.isdisjoint(each.name for each in inputs if each)
        if self._outside and is_invariant:
            return self._outside.add_all(op, inputs, like, **attributes)
        results = [Value(self._name(), tuple(shape), np.dtype(dtype)) for shape, dtype in like]
        names = [each.name if each else "" for each in inputs]
        self._nodes.append(helper.make_node(op, names, [each.name for each in results], **attributes))
        self._own.update(each.name for each in results)
        return results

    def add(self, op: str, *inputs: Value, shape: Any = None, dtype: Any = None, **attributes: Any) -> Value:
        """By default the inputs broadcast, and the result is typed like the last."""
        shape = np.broadcast_shapes(*(each.shape for each in inputs)) if shape is None else shape
        return self.add_all(op, inputs, [(shape, dtype or inputs[-1].dtype)], **attributes)[0]

    def cast(self, value: Value, dtype: Any) -> Value:
        return value if value.dtype == dtype else self.add("Cast", value, dtype=dtype, to=onnx_type(dtype))

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape) or (value := self._reshaped_from.get(value, value)).shape == tuple(shape):
            return value
        result = self.add("Reshape", value, self.numbers(shape), shape=shape, dtype=value.dtype, allowzero=1)
        self._reshaped_from[result] = value
        return result

    def expanded(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape == tuple(shape):
            return value
        return self.add("Expand", value, self.numbers(shape), shape=shape, dtype=value.dtype)

    def transposed(self, value: Value, order: Sequence[int]) -> Value:
        shape, long = [value.shape[axis] for axis in order], [axis for axis in order if value.shape[axis] > 1]
        if long == sorted(long):
            return self.reshaped(value, shape)
        return self.add("Transpose", value, shape=shape, perm=[*map(int, order)])

    def finished(self, outputs: Sequence[Value], names: Sequence[str] = ()) -> onnx.GraphProto:
        """Without the nodes and the constants that no output needs."""
        names = names or [self._name() for _ in outputs]
        copies = [helper.make_node("Identity", [each.name], [name]) for each, name in zip(outputs, names, strict=True)]
        needed, nodes = set(names), []
        for node in reversed([*self._nodes, *copies]):
            if needed.intersection(node.output):
                nodes.append(node)
                needed |= _read_by(node)

        def described(value: Value, name: str) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, onnx_type(value.dtype), value.shape)

        inputs, stored = [described(each, each.name) for each in self._inputs], self._stored
        ends = list(map(described, outputs, names))
        return helper.make_graph(
            nodes[::-1], self._name(), inputs, ends, [each for each in stored if each.name in needed]
        )

    def model(self, outputs: Sequence[Value], names: Sequence[str]) -> bytes:
        opsets = [helper.make_opsetid("", OPSET)]
        whole = helper.make_model(self.finished(outputs, names), opset_imports=opsets, ir_version=IR_VERSION)
        return whole.SerializeToString()


def _read_by(node: onnx.NodeProto) -> set[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*map(_read_by, inner))
