"""One step of training: gradients inside `shard_map`, the optimiser, and the weights' moving average (EMA)."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from parallel import hosts
from parallel.mesh import WHOLE, DeviceMesh
from parallel.weights import Split
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import Matrix, logical_axes, named_weights, variables
from worldmodel.core.part import Batch, Metrics
from worldmodel.core.schedule import Schedule
from worldmodel.engine.packing import Packing, Weights
from worldmodel.engine.state import RANDOM
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.kernels.dispatch import require_named_kernels_used
from worldmodel.kernels.xla_options import compiler_options
from worldmodel.training.objective import Objective
from worldmodel.training.optimisers import Leaves, MuonAndAdam, UsersOptimiser


class TrainState(NamedTuple):
    """What the devices hold between steps, by its names in a checkpoint. The lists' arrays are split."""

    step: Array
    skipped: Array
    """How many steps had a loss or a gradient that wasn't finite, and changed nothing."""
    key: UInt32[Array, " 2"]
    weights: Leaves
    average: Leaves
    """The EMA."""
    optimiser: Leaves


class HostStatus(NamedTuple):
    """What the hosts tell each other in the course of a step. Each learns the largest of every field."""

    signal: Any = 0
    """The number of one that asks for a stop."""
    input_wait: Any = 0
    """Seconds."""
    is_validating: Any = False
    """Then the step scores the EMA, with the same noise every time, and changes nothing: no other compile."""
    steps: Any = 0
    """The stage's, if they are not the schedule's. All hosts give the same."""
    steps_in_time: Any = 0
    """What those should be from now on, for the stage to end on time."""


class Update:
    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        mesh: DeviceMesh,
        backend: Backend | None = None,
        optimizer: Any = None,
    ) -> None:
        self._objective, self._schedule, self._mesh = objective, schedule.settled(mesh.platform), mesh
        backend = backend or Backend.of(mesh, schedule.kernels, self._schedule.precision)
        self._backend = dataclasses.replace(
            backend, training=True, rematerialise=schedule.rematerialise, kept=schedule.kept
        )
        self._variables, stored = variables(objective.abstract), named_weights(objective.abstract)
        if odd := [name for name, each in stored.items() if each.dtype != np.float32]:
            raise UserError(f"A network's arrays must be float32, and {odd[0]} is {stored[odd[0]].dtype}.")
        self._splits = {
            name: mesh.split(each.shape, mesh.fsdp, *logical_axes(self._variables[name]))
            for name, each in stored.items()
        }
        self._is_matrix = [isinstance(each, Matrix) for each in self._variables.values()]
        self._is_trained = [
            isinstance(each, nnx.Param) and not name.startswith(f"{objective.fixed}.")
            for name, each in self._variables.items()
        ]
        self._frozen = Packing(objective.frozen, self._schedule.precision, mesh, mesh.fsdp)
        for_muon = [all(each) for each in zip(self._is_matrix, self._is_trained, strict=True)]
        self._optimiser = MuonAndAdam(self._splits, for_muon, self._schedule, mesh)
        if optimizer is not None:
            self._optimiser = UsersOptimiser(optimizer, self._splits, mesh)
        self.batch_sharding, self._status_sharding = mesh.split_over(mesh.batch), mesh.split_over(mesh.everyone)

        def placed(array: Any, split: Split | None = None) -> Any:
            sharding = mesh.sharding(split.spec if split else WHOLE)
            return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

        begun, own = jax.eval_shape(functools.partial(self._begun, seed=0), {}), self._splits.values()
        lists = zip(begun[3:], (own, own, self._optimiser.state_splits), strict=True)
        self.shapes: Any = TrainState(*map(placed, begun[:3]), *([*map(placed, *each)] for each in lists))

    def _begun(self, given: Weights, seed: int) -> TrainState:
        fresh = named_weights(self._objective.build())
        weights = [given[name] if name in given else split.padded(fresh[name]) for name, split in self._splits.items()]
        key, zero = jax.random.key_data(jax.random.key(seed, impl=RANDOM)), jnp.int32(0)
        return TrainState(zero, zero, key, weights, weights, self._optimiser.init(weights))

    def begin(self, seed: int, given: Mapping[str, np.ndarray]) -> TrainState:
        """With the `given` weights, by their names, and random ones for the rest. Each chip makes its own share."""
        placed = {
            name: hosts.spread(split.padded(np.reshape(given[name], split.shape)), self._mesh.sharding(split.spec))
            for name, split in self._splits.items()
            if name in given
        }
        shardings = jax.tree.map(lambda shape: shape.sharding, self.shapes)
        return jax.jit(functools.partial(self._begun, seed=seed), out_shardings=shardings)(placed)

    def traced(self) -> jax.stages.Traced:
        """From shapes alone. It takes the frozen weights, the state, which it consumes, a batch and the status."""
        status = jax.ShapeDtypeStruct((self._mesh.everyone.size, len(HostStatus._fields)), jnp.float32)
        batch = self._objective.batch(self._schedule.batch, self.batch_sharding)
        arguments = self._frozen.shapes, self.shapes, batch, status.update(sharding=self._status_sharding)
        specs = jax.tree.map(lambda shape: shape.sharding.spec, arguments)

        def step(frozen: Weights, old: TrainState, batch: Batch, status: Array) -> tuple[TrainState, Metrics, Array]:
            return self._updated(old, *gradients(frozen, old, batch, status))

        options: Any = {
            "compiler_options": compiler_options(self._mesh.platform, self._schedule.precision, training=True)
        }
        gradients: Any
        if self._optimiser.is_per_device:
            gradients, whole = self._gradients, self._mesh.shard_map(step, specs, (specs[1], WHOLE, WHOLE))
        else:
            gradients, whole = self._mesh.shard_map(self._gradients, specs, (specs[1].weights, WHOLE, WHOLE)), step
            replicated = self._mesh.sharding(WHOLE)
            options["out_shardings"] = jax.tree.map(lambda shape: shape.sharding, self.shapes), replicated, replicated
        return jax.jit(whole, donate_argnums=1, **options).trace(*arguments)

    def placed_frozen(self) -> Weights:
        return self._frozen.packed(self._objective.frozen)

    def placed_status(self, status: HostStatus) -> Array:
        return hosts.spread(np.tile(np.array(status, np.float32), (self._mesh.everyone.size, 1)), self._status_sharding)

    def ema(self, state: TrainState, is_wanted: bool = True) -> dict[str, np.ndarray]:
        """By name, in this host's memory, fetched a weight at a time. All the hosts must call this."""
        weights = {}
        for (name, split), share in zip(self._splits.items(), state.average, strict=True):
            whole = hosts.replicated(share).block_until_ready()
            if is_wanted:
                # A copy, as on a CPU the next step would write over it.
                weights[name] = np.array(split.unpadded(np.asarray(whole)))
        return weights

    def _steps(self, status: Array) -> Array:
        steps = HostStatus(*status).steps
        return jnp.where(steps > 0, steps, self._schedule.steps)

    def _updated(
        self, old: TrainState, gradients: Leaves, metrics: Metrics, status: Array
    ) -> tuple[TrainState, Metrics, Array]:
        with jax.named_scope("optimiser"), use_backend(self._backend):
            rate = self._schedule.rate(old.step, self._steps(status))
            changes, optimiser = self._optimiser.update(gradients, old.optimiser, old.weights, rate, metrics)
            each = zip(old.weights, changes, self._is_trained, strict=True)
            weights = [weight + change if is_trained else weight for weight, change, is_trained in each]
            # A short memory at first, or a short run's average would still be mostly its random start.
            decay = jnp.minimum(self._schedule.average_decay, old.step / (old.step + 10))
            ema = [
                average + (1 - decay) * (weight - average) for weight, average in zip(weights, old.average, strict=True)
            ]
            is_training = HostStatus(*status).is_validating == 0
            is_finite = jnp.isfinite(metrics["gradient_norm"] + metrics["loss"])
            kept: Any = optax.tree.where(is_training & is_finite, (weights, ema, optimiser), old[3:])
        return (
            TrainState(old.step + is_training, old.skipped + (is_training & ~is_finite), old.key, *kept),
            metrics,
            status,
        )

    # Everything below runs on each chip.

    def _network(self, shares: Leaves) -> Any:
        """A matrix is gathered as it is read. The rest are small, and are gathered at once."""

        def readable(share: Array, split: Split, variable: Any, is_trained: bool) -> Any:
            share = share if is_trained else jax.lax.stop_gradient(share)
            if isinstance(variable, Matrix):
                return split.readable(share, may_prefetch=True)
            return split.readable(share)[...].reshape(jax.tree.leaves(variable)[0].shape)

        leaves = map(readable, shares, self._splits.values(), self._variables.values(), self._is_trained)
        return jax.tree.structure(self._objective.abstract).unflatten(leaves)

    def _gradients(
        self, frozen: Weights, state: TrainState, batch: Batch, own_status: Float[Array, "1 fields"]
    ) -> tuple[Leaves, Metrics, Array]:
        mesh, parts, schedule = self._mesh, self._schedule.accumulate, self._schedule
        is_validating = HostStatus(*own_status[0]).is_validating > 0
        # Noise follows the step and the sample's place in the whole batch, so no layout changes it.
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key, impl=RANDOM), state.step * ~is_validating)
        keys = jax.vmap(lambda sample: jax.random.fold_in(key, sample))(
            mesh.batch.share(jnp.arange(schedule.batch), along=0)
        )
        progress = jnp.where(is_validating, 1.0, state.step / self._steps(own_status[0]))
        # The shares of `seq` add up to a mean. The other chips, and the parts, each have a mean of their own.
        means = parts * mesh.everyone.size // mesh.seq.size
        scored: Any = optax.tree.where(is_validating, state.average, state.weights)
        pairs = zip(scored, self._is_matrix, strict=True)
        rounded = [weight.astype(schedule.precision) if is_matrix else weight for weight, is_matrix in pairs]

        def share_of_loss(weights: Leaves, batch: Batch, keys: PRNGKeyArray) -> tuple[Array, Metrics]:
            given = self._network(weights), self._frozen.unpacked(frozen), batch | {"progress": progress}
            metrics = {name: value / means for name, value in self._objective.share(*given, keys, mesh).items()}
            return metrics["loss"], metrics

        def add_part(total: Leaves, part: tuple[Batch, PRNGKeyArray]) -> tuple[Any, Metrics]:
            gradients, metrics = jax.grad(share_of_loss, has_aux=True)(rounded, *part)
            return optax.tree.add(total, gradients), metrics

        in_parts = jax.tree.map(
            lambda array: array.reshape(parts, len(array) // parts, *array.shape[1:]), (batch, keys)
        )
        with jax.named_scope("gradient"), use_backend(self._backend):
            total, metrics = jax.lax.scan(add_part, optax.tree.zeros_like(state.weights), in_parts)
            # The gradient of each weight's all-gather has already added up the chips that share it.
            # A matrix's is ready when its layer is done. In one all-reduce with the rest, it would wait until the end.
            kinds = list(zip(map(mesh.replicas, self._splits.values()), self._is_matrix, strict=True))
            for kind in dict.fromkeys(kinds):
                summed = iter(kind[0].sum([each for each, its in zip(total, kinds, strict=True) if its == kind]))
                total = [next(summed) if its == kind else each for each, its in zip(total, kinds, strict=True)]
            metrics = mesh.everyone.sum(jax.tree.map(jnp.sum, metrics))
        require_named_kernels_used(self._backend)
        holders, pairs = (
            mesh.axis(mesh.fsdp.names + mesh.seq.heads.names),
            zip(total, self._splits.values(), strict=True),
        )
        squares = sum(jnp.sum(each**2) / (holders.size // split.chips) for each, split in pairs)
        return total, metrics | {"gradient_norm": jnp.sqrt(holders.sum(squares))}, mesh.everyone.max(own_status[0])
