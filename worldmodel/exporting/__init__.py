"""`worldmodel export`: the step as a `jax.export` artefact, and a script that runs it."""
