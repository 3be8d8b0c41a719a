"""JAX's primitives that ONNX has an operation for. A rule takes the graph, the equation and its operands."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from worldmodel.exporting.web.graph import Graph, Value, held_as

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
# These take operands that are still to be broadcast. The others get theirs whole.
BROADCASTING: set[str] = set()


class Unsupported(Exception): ...


def rule(names: str, broadcasts: bool = False) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        BROADCASTING.update(names.split() * broadcasts)
        return function

    return add


def _shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


def _dtype(equation: Any, operand: int = 0) -> np.dtype:
    return np.dtype(equation.invars[operand].aval.dtype)


def _scalar(graph: Graph, number: float, like: Value) -> Value:
    return graph.constant(np.array(number, like.dtype))


def _wrapped(graph: Graph, value: Value, dtype: np.dtype) -> Value:
    """A narrow integer overflows as it does in JAX."""
    return graph.cast(graph.cast(value, dtype), np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else value


def _ordered(graph: Graph, value: Value, dtype: np.dtype) -> Value:
    """So that int32 compares as `dtype` does. For uint32 it is its own inverse."""
    if dtype == np.uint32:
        return graph.add("BitwiseXor", value, _scalar(graph, -(2**31), value))
    return graph.cast(value, np.int32) if dtype.kind == "b" else value


SAME = "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log sign sin sinh sqrt tan tanh"
PLAIN = {name: name.capitalize() for name in [*SAME.split(), "add", "sub", "mul", "neg", "pow", "div"]}
PLAIN |= {"logistic": "Sigmoid", "add_any": "Add"}
COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


@rule(" ".join(PLAIN), broadcasts=True)
def _plain(graph: Graph, equation: Any, *operands: Value) -> Value:
    name, dtype = equation.primitive.name, _dtype(equation)
    if name == "div" and dtype == np.uint32:
        raise Unsupported("a division of uint32")
    return _wrapped(graph, graph.add(PLAIN[name], *(graph.cast(each, operands[0].dtype) for each in operands)), dtype)


@rule(" ".join(COMPARISONS), broadcasts=True)
def _compare(graph: Graph, equation: Any, *operands: Value) -> Value:
    ordered = (_ordered(graph, each, _dtype(equation)) for each in operands)
    return graph.add(COMPARISONS[equation.primitive.name], *ordered, dtype=bool)


@rule("max min", broadcasts=True)
def _extreme(graph: Graph, equation: Any, *operands: Value) -> Value:
    dtype, other = _dtype(equation), getattr(equation.invars[1], "val", None)
    if equation.primitive.name == "max" and dtype.kind == "f" and other is not None and not np.any(other):
        return graph.add("Relu", operands[0])
    result = graph.add(equation.primitive.name.capitalize(), *(_ordered(graph, each, dtype) for each in operands))
    return graph.cast(_ordered(graph, result, dtype), operands[0].dtype)


@rule("and or xor not", broadcasts=True)
def _logic(graph: Graph, equation: Any, *operands: Value) -> Value:
    op = "Bitwise" * (operands[0].dtype != bool) + equation.primitive.name.capitalize()
    return _wrapped(graph, graph.add(op, *operands), _dtype(equation))


@rule("shift_left shift_right_logical", broadcasts=True)
def _shift(graph: Graph, equation: Any, *operands: Value) -> Value:
    direction = "LEFT" if equation.primitive.name == "shift_left" else "RIGHT"
    shifted = graph.add("BitShift", *(graph.cast(each, np.uint32) for each in operands), direction=direction)
    return _wrapped(graph, graph.cast(shifted, np.int32), _dtype(equation))


@rule("round", broadcasts=True)
def _round(graph: Graph, equation: Any, value: Value) -> Value:
    if equation.params["rounding_method"].name == "TO_NEAREST_EVEN":
        return graph.add("Round", value)
    size = graph.add("Floor", graph.add("Add", graph.add("Abs", value), _scalar(graph, 0.5, value)))
    return graph.add("Mul", graph.add("Sign", value), size)


@rule("rem", broadcasts=True)
def _remainder(graph: Graph, equation: Any, left: Value, right: Value) -> Value:
    if _dtype(equation) == np.uint32:
        wide = (graph.cast(graph.cast(each, np.uint32), np.int64) for each in (left, right))
        return graph.cast(graph.add("Mod", *wide), np.int32)
    if left.dtype == np.float32:
        return graph.add("Mod", left, right, fmod=1)
    return graph.add("Sub", left, graph.add("Mul", graph.add("Div", left, right), right))


@rule("select_n", broadcasts=True)
def _select(graph: Graph, equation: Any, which: Value, *cases: Value) -> Value:
    result, *others = (graph.cast(each, np.int32) if each.dtype == bool else each for each in cases)
    for number, case in enumerate(others, 1):
        is_it = which if which.dtype == bool else graph.add("Equal", which, _scalar(graph, number, which), dtype=bool)
        result = graph.add("Where", is_it, case, result)
    return graph.cast(result, cases[0].dtype)


@rule("convert_element_type", broadcasts=True)
def _convert(graph: Graph, equation: Any, value: Value) -> Value:
    old, new = _dtype(equation), np.dtype(equation.params["new_dtype"])
    if new.kind not in "biu" and new.itemsize < 4:
        raise Unsupported(f"a value in {new}")
    if np.uint32 in (old, new) and np.float32 in (old, new):
        value = graph.cast(value, np.uint32)
    converted = graph.cast(value, held_as(new))
    return converted if old.kind == "b" else _wrapped(graph, converted, new)


@rule("broadcast_in_dim", broadcasts=True)
def _broadcast(graph: Graph, equation: Any, value: Value) -> Value:
    sides = dict(zip(equation.params["broadcast_dimensions"][::-1], value.shape[::-1], strict=False))
    return graph.reshaped(value, [sides.get(axis, 1) for axis in range(len(_shape(equation)))])


@rule("reshape squeeze")
def _reshape(graph: Graph, equation: Any, value: Value) -> Value:
    order = equation.primitive.name == "reshape" and equation.params["dimensions"]
    return graph.reshaped(graph.transposed(value, order) if order else value, _shape(equation))


@rule("transpose")
def _transpose(graph: Graph, equation: Any, value: Value) -> Value:
    return graph.transposed(value, equation.params["permutation"])


def _sliced(graph: Graph, value: Value, starts: Any, ends: Any, steps: Any, shape: tuple[int, ...]) -> Value:
    if shape == value.shape and min(steps, default=1) > 0:
        return value
    bounds = map(graph.numbers, (starts, ends, range(len(shape)), steps))
    return graph.add("Slice", value, *bounds, shape=shape, dtype=value.dtype)


@rule("slice")
def _slice(graph: Graph, equation: Any, value: Value) -> Value:
    given, steps = equation.params, equation.params["strides"] or [1] * len(value.shape)
    return _sliced(graph, value, given["start_indices"], given["limit_indices"], steps, _shape(equation))


@rule("rev")
def _reverse(graph: Graph, equation: Any, value: Value) -> Value:
    ways = [-1 if axis in equation.params["dimensions"] else 1 for axis in range(len(value.shape))]
    return _sliced(graph, value, np.minimum(ways, 0), np.multiply(ways, 2**31 - 1), ways, value.shape)


@rule("dynamic_slice")
def _dynamic_slice(graph: Graph, equation: Any, value: Value, *corner: Value) -> Value:
    sizes = np.array(_shape(equation), np.int32)
    if not (axes := np.flatnonzero(sizes < value.shape).astype(np.int32)).size:
        return value
    starts = graph.add("Concat", *(graph.reshaped(corner[axis], [1]) for axis in axes), shape=axes.shape, axis=0)
    room = graph.constant((np.array(value.shape, np.int32) - sizes)[axes])
    starts = graph.add("Min", graph.add("Max", starts, _scalar(graph, 0, starts)), room)
    ends = graph.add("Add", starts, graph.constant(sizes[axes]))
    part = graph.add("Slice", value, starts, ends, graph.constant(axes), shape=(), dtype=value.dtype)
    # So that the runtime knows the shape of all that follows, and can plan its memory.
    return graph.add("Reshape", part, graph.numbers(sizes), shape=_shape(equation), dtype=value.dtype)


@rule("concatenate")
def _concatenate(graph: Graph, equation: Any, *parts: Value) -> Value:
    return graph.add("Concat", *parts, shape=_shape(equation), axis=equation.params["dimension"])


@rule("pad")
def _pad(graph: Graph, equation: Any, value: Value, fill: Value) -> Value:
    before, after, _ = zip(*equation.params["padding_config"], strict=True)
    if not any(before + after):
        return value
    inner, fill = (graph.cast(each, np.int32) if each.dtype == bool else each for each in (value, fill))
    return graph.cast(graph.add("Pad", inner, graph.numbers(before + after), fill, shape=_shape(equation)), value.dtype)


REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}


@rule(" ".join(f"reduce_{name}" for name in REDUCTIONS))
def _reduce(graph: Graph, equation: Any, value: Value) -> Value:
    kind, axes, dtype = equation.primitive.name.removeprefix("reduce_"), equation.params["axes"], _dtype(equation)
    if (kind in ("or", "and") and dtype.kind != "b") or (kind in ("max", "min") and dtype == np.uint32):
        raise Unsupported(f"reduce_{kind} of {dtype}")
    if math.prod(value.shape[axis] for axis in axes) == 1:
        return graph.reshaped(value, _shape(equation))
    # The runtime's sum of int32 stops at the end of the range, where a hash needs it to wrap round.
    may_wrap = kind in ("sum", "prod") and dtype.kind in "iu"
    inner = graph.cast(value, np.int64 if may_wrap else np.int32 if dtype.kind == "b" else value.dtype)
    reduced = graph.add(
        f"Reduce{REDUCTIONS[kind]}", inner, graph.numbers(axes), shape=_shape(equation), dtype=inner.dtype, keepdims=0
    )
    return _wrapped(graph, graph.cast(reduced, value.dtype), dtype)


@rule("argmax argmin")
def _place_of(graph: Graph, equation: Any, value: Value) -> Value:
    op, (axis,) = "Arg" + equation.primitive.name[3:].capitalize(), equation.params["axes"]
    value = _ordered(graph, value, _dtype(equation))
    return graph.cast(graph.add(op, value, shape=_shape(equation), dtype=np.int64, axis=axis, keepdims=0), np.int32)


@rule("cumsum")
def _cumsum(graph: Graph, equation: Any, value: Value) -> Value:
    axis, reverse = graph.numbers(equation.params["axis"]), int(equation.params["reverse"])
    return graph.add("CumSum", value, axis, dtype=value.dtype, reverse=reverse)


@rule("top_k")
def _top_k(graph: Graph, equation: Any, value: Value) -> list[Value]:
    like, axis = [(_shape(equation), each) for each in (value.dtype, np.int64)], equation.params.get("axis", -1)
    values, places = graph.add_all("TopK", [value, graph.numbers([equation.params["k"]])], like, axis=axis)
    return [values, graph.cast(places, np.int32)]


@rule("dot_general")
def _product(graph: Graph, equation: Any, *operands: Value) -> Value:
    matrices = []
    for is_right, (value, summed, batch) in enumerate(
        zip(operands, *equation.params["dimension_numbers"], strict=True)
    ):
        free = [axis for axis in range(len(value.shape)) if axis not in (*summed, *batch)]
        groups = [*[batch] * bool(batch), *((summed, free) if is_right else (free, summed))]
        sides = [math.prod(value.shape[axis] for axis in group) for group in groups]
        value = graph.cast(value, held_as(equation.outvars[0].aval.dtype))
        matrices.append(graph.reshaped(graph.transposed(value, [axis for group in groups for axis in group]), sides))
    product = graph.add("MatMul", *matrices, shape=(*matrices[0].shape[:-1], matrices[1].shape[-1]))
    return graph.reshaped(product, _shape(equation))


@rule("conv_general_dilated")
def _convolution(graph: Graph, equation: Any, image: Value, taps: Value) -> Value:
    given, orders = equation.params, equation.params["dimension_numbers"]
    if max(given["lhs_dilation"]) > 1 or given["batch_group_count"] > 1 or np.min(given["padding"]) < 0:
        raise Unsupported("a transposed convolution")

    def prepared(value: Value, order: Sequence[int]) -> Value:
        value = graph.transposed(value, order)
        count, channels, *sides = value.shape
        # ONNX Runtime's WebGPU gets 6, 9 or 15 channels wrong (its issue 29651), and whole fours right.
        if given["feature_group_count"] > 1 or not (more := -channels % 4):
            return value
        widths = graph.numbers([0] * len(value.shape) + [0, more] + [0] * len(sides))
        return graph.add("Pad", value, widths, shape=(count, channels + more, *sides), dtype=value.dtype)

    result = graph.add(
        "Conv",
        prepared(image, orders.lhs_spec),
        prepared(taps, orders.rhs_spec),
        shape=[_shape(equation)[axis] for axis in orders.out_spec],
        strides=given["window_strides"],
        pads=np.transpose(given["padding"]).ravel().tolist(),
        dilations=given["rhs_dilation"],
        group=given["feature_group_count"],
    )
    return graph.transposed(result, np.argsort(orders.out_spec).tolist())


@rule("take_rows")
def _take_rows(graph: Graph, equation: Any, rows: Value, places: Value) -> Value:
    if rows.shape[1] > 1:
        return graph.add("Gather", rows, places, shape=_shape(equation), dtype=rows.dtype)
    # Gather would make a call for each number.
    flat = graph.add(
        "GatherElements", graph.reshaped(rows, rows.shape[:1]), places, shape=places.shape, dtype=rows.dtype
    )
    return graph.reshaped(flat, _shape(equation))


@rule("put_rows")
def _put_rows(graph: Graph, equation: Any, rows: Value, places: Value, new: Value) -> Value:
    reduction = equation.params["reduction"]
    if rows.shape[1] > 1:
        places = graph.reshaped(graph.cast(places, np.int64), [*places.shape, 1])
        return graph.add("ScatterND", rows, places, new, shape=rows.shape, reduction=reduction)
    flat, new = (graph.reshaped(each, each.shape[:1]) for each in (rows, new))
    return graph.reshaped(
        graph.add("ScatterElements", flat, places, new, shape=flat.shape, reduction=reduction), rows.shape
    )
