"""Turns a JAX function into an ONNX model, equation by equation. Whatever the inputs don't affect is worked out here.

jax2onnx can't be installed beside our Orbax, so this takes its place.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal

from worldmodel.exporting.web import convolution
from worldmodel.exporting.web.graph import Graph, Value, held_as
from worldmodel.exporting.web.rewrites import REWRITES, spread_out
from worldmodel.exporting.web.rules import BROADCASTING, RULES, Unsupported

# A value of the graph, or an array that is known already.
Operand = Any
CALLS = "jit pjit closed_call core_call custom_jvp_call custom_vjp_call checkpoint remat2 shard_map"
IDENTITIES = (
    "copy copy_p device_put name optimization_barrier pvary random_clone random_unwrap random_wrap reshard "
    "sharding_constraint layout_constraint stop_gradient"
)
# What a random key may go through, as any array does.
MOVES = "broadcast_in_dim concatenate dynamic_slice reshape slice squeeze stack transpose unstack"


def to_onnx(function: Callable[..., Mapping[str, Any]], inputs: Mapping[str, Any]) -> bytes:
    """`function` takes arrays like the `inputs`, and gives arrays, both by name. Integers are int32 outside it."""
    program, results = jax.make_jaxpr(function, return_shape=True)(dict(inputs))
    graph = Graph()
    operands = [graph.input(inputs[name].shape, held_as(inputs[name].dtype), name) for name in sorted(inputs)]
    return graph.model(_whole(graph, _run(graph, program, operands), program.out_avals), sorted(results))


def _is_key(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jax.dtypes.prng_key)


def _plain(aval: Any) -> jax.ShapeDtypeStruct:
    """A random key is its two words."""
    shape, dtype = ((*aval.shape, 2), np.uint32) if _is_key(aval) else (aval.shape, aval.dtype)
    return jax.ShapeDtypeStruct(shape, dtype)


def _known(array: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(array) if hasattr(array, "dtype") and _is_key(array) else array)


def _value(graph: Graph, operand: Operand, aval: Any, is_whole: bool = True) -> Value:
    if not isinstance(operand, Value):
        array = operand.astype(held_as(operand.dtype))
        for axis in range(array.ndim) if array.size else ():
            if array.shape[axis] > 1 and (array == (first := array.take([0], axis))).all():
                array = first
        operand = graph.constant(array)
    return graph.expanded(operand, _plain(aval).shape) if is_whole else operand


def _whole(graph: Graph, operands: Sequence[Operand], avals: Sequence[Any]) -> list[Value]:
    return [_value(graph, *each) for each in zip(operands, avals, strict=True)]


def _run(graph: Graph, program: Any, operands: Sequence[Operand]) -> list[Operand]:
    jaxpr, consts = (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, ())
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*map(_known, consts), *operands), strict=True))

    def read(variable: Any) -> Operand:
        return (
            np.asarray(variable.val, _plain(variable.aval).dtype) if isinstance(variable, Literal) else values[variable]
        )

    for equation in jaxpr.eqns:
        results = _translated(graph, equation, [*map(read, equation.invars)])
        values.update(zip(equation.outvars, results if isinstance(results, list) else [results], strict=True))
    return [*map(read, jaxpr.outvars)]


def _translated(graph: Graph, equation: Any, operands: list[Operand]) -> Any:
    name, given, avals = equation.primitive.name, equation.params, [each.aval for each in equation.invars]
    results = [_plain(each.aval) for each in equation.outvars]
    if name in IDENTITIES.split():
        return operands
    if name in CALLS.split():
        return _run(graph, given.get("jaxpr") or given["call_jaxpr"], operands)
    if name == "cond":
        return _branch(graph, operands[0], given["branches"], operands[1:])
    if name == "while":
        return _loop(graph, given, operands)
    if name == "platform_index":
        return np.int32(next(at for at, each in enumerate(given["platforms"]) if each is None or "cpu" in each))
    if not any(each.size for each in results):
        return [np.zeros(each.shape, each.dtype) for each in results]
    has_keys = any(map(_is_key, avals))
    # Where a result lies and how exact it is mean nothing in a browser, and JAX's releases differ in which have them.
    settings = {key: value for key, value in given.items() if key not in ("out_sharding", "accuracy")}
    if name.startswith("random_") or name == "axis_index":
        return _rewritten(graph, functools.partial(REWRITES[name], **settings), operands, [*map(_plain, avals)])
    if has_keys and name in MOVES.split():
        return _keys_moved(graph, equation, operands)
    if not has_keys and not any(isinstance(each, Value) for each in operands) and name != "put_rows":
        return _folded(equation, operands)
    if name == "conv_general_dilated" and convolution.suits(equation):
        # As values, so that the taps are transformed once the runtime has them, and a quarter as much is downloaded.
        operands = _whole(graph, operands, avals)
        return _rewritten(graph, functools.partial(convolution.by_winograd, **settings), operands, avals)
    rewrite = spread_out if name == "pad" and any(each[2] for each in given["padding_config"]) else REWRITES.get(name)
    if rewrite and (name == "scan" or not has_keys):
        return _rewritten(graph, functools.partial(rewrite, **settings), operands, avals)
    if name not in RULES or has_keys:
        raise Unsupported(f"JAX's {name}{' of random keys' * has_keys}")
    return RULES[name](
        graph, equation, *(_value(graph, *each, name not in BROADCASTING) for each in zip(operands, avals, strict=True))
    )


def _folded(equation: Any, operands: list[Operand]) -> list[np.ndarray]:
    """The commonest are NumPy's, since JAX would compile each shape."""
    name, given, aval = equation.primitive.name, equation.params, equation.outvars[0].aval
    if name == "broadcast_in_dim":
        spare = [axis for axis in range(aval.ndim) if axis not in given["broadcast_dimensions"]]
        return [np.broadcast_to(np.expand_dims(operands[0], spare), aval.shape)]
    if name == "convert_element_type":
        return [np.asarray(operands[0]).astype(aval.dtype)]
    if name == "squeeze" or (name == "reshape" and given["dimensions"] is None):
        return [np.reshape(operands[0], aval.shape)]
    unplaced = {key: None if key in ("sharding", "out_sharding") else value for key, value in given.items()}
    results = equation.primitive.bind(*operands, **unplaced)
    return [*map(np.asarray, results if equation.primitive.multiple_results else [results])]


def _rewritten(graph: Graph, function: Callable[..., Any], operands: list[Operand], avals: Sequence[Any]) -> Any:
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in avals]
    return _run(graph, jax.make_jaxpr(function)(*shapes), operands)


def _keys_moved(graph: Graph, equation: Any, operands: list[Operand]) -> Any:
    """Each word goes the same way."""
    avals = [each.aval for each in equation.invars]
    unplaced = {key: None if key == "sharding" else value for key, value in equation.params.items()}

    def moved(*arrays: Any) -> Any:
        along = [-1 if _is_key(each) else None for each in avals]
        return jax.vmap(functools.partial(equation.primitive.bind, **unplaced), along, -1)(*arrays)

    return _rewritten(graph, moved, operands, [*map(_plain, avals)])


def _branch(graph: Graph, which: Operand, branches: Sequence[Any], operands: list[Operand]) -> list[Operand]:
    if not isinstance(which, Value) or len(branches) == 1:
        return _run(graph, branches[0 if len(branches) == 1 else np.asarray(which).item()], operands)
    avals, last, others = branches[0].out_avals, Graph(graph), Graph(graph)
    is_last = graph.add("Equal", which, graph.constant(np.array(len(branches) - 1, np.int32)), dtype=bool)
    then = _whole(last, _run(last, branches[-1], operands), avals)
    otherwise = _whole(others, _branch(others, which, branches[:-1], operands), avals)
    like = [(each.shape, each.dtype) for each in then]
    return graph.add_all("If", [is_last], like, then_branch=last.finished(then), else_branch=others.finished(otherwise))


def _loop(graph: Graph, given: dict[str, Any], operands: list[Operand]) -> list[Value]:
    test, step, tested, fixed = (given[each] for each in ("cond_jaxpr", "body_jaxpr", "cond_nconsts", "body_nconsts"))
    for_test, for_step, first = operands[:tested], operands[tested : tested + fixed], operands[tested + fixed :]
    if test.out_avals[0].shape:
        raise Unsupported("a loop under vmap")
    first, body = _whole(graph, first, step.out_avals), Graph(graph, is_loop=True)
    _, _, *carried = (body.input(*each) for each in [((), np.int64), ((), bool), *((v.shape, v.dtype) for v in first)])
    after = _whole(body, _run(body, step, [*for_step, *carried]), step.out_avals)
    goes_on = _whole(body, _run(body, test, [*for_test, *after]), test.out_avals)
    begins = _whole(graph, _run(graph, test, [*for_test, *first]), test.out_avals)
    like = [(each.shape, each.dtype) for each in first]
    return graph.add_all("Loop", [None, *begins, *first], like, body=body.finished([*goes_on, *after]))
