"""Finds the steering that leads to a short video, by gradient descent through the world model and the decoder."""

import jax
import jax.numpy as jnp
import optax

import worldmodel as wm

engine = wm.load("race")
start, FRAMES = engine.set_variables(engine.reset(seed=0), countdown=0), 3
for _ in range(20):
    start, _ = engine.step(start, engine.spec.action(throttle=1))


def video(weights: dict, steering: jax.Array) -> jax.Array:
    actions = engine.spec.action(throttle=1) + steering[:, None] * engine.spec.action(steer=1)
    _, latents = jax.lax.scan(lambda state, action: engine.advance(state, action, weights=weights), start, actions)
    return engine.decode(latents[:, 0], weights=weights)


@jax.jit
@jax.value_and_grad
def error(steering: jax.Array, weights: dict, goal: jax.Array) -> jax.Array:
    return jnp.mean((video(weights, steering) - goal) ** 2)


goal = video(engine.weights, jnp.full(FRAMES, -0.6))
steering, optimizer = jnp.zeros(FRAMES), optax.adam(optax.cosine_decay_schedule(0.12, 40))
moments = optimizer.init(steering)
for step in range(41):
    loss, gradient = error(steering, engine.weights, goal)
    changes, moments = optimizer.update(gradient, moments)
    steering = jnp.clip(optax.apply_updates(steering, changes), -1, 1)
    if step % 10 == 0:
        print(f"step {step}: error {loss:.5f}")
print(f"The wheel is at {steering.mean():.2f}, which is {'left' if steering.mean() < 0 else 'right'}")
