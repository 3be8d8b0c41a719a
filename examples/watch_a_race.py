"""The bundled agent races itself in the bundled world, and the two views are saved as race.webp."""

import numpy as np
from PIL import Image

import worldmodel as wm

engine = wm.load("race")
state, pictures, metres = engine.reset(seed=0), [], np.zeros(2)
for _ in range(round(9 * engine.spec.fps)):
    state, frames = engine.step(state, engine.suggest(state))
    metres += np.asarray(engine.score(state)[0])[0]
    pictures.append(Image.fromarray(np.hstack(np.asarray(frames)[0])))

pictures[0].save("race.webp", save_all=True, append_images=pictures[1:], duration=round(1000 / engine.spec.fps))
print(f"Red drove {metres[0]:.0f} m and blue {metres[1]:.0f} m. Open race.webp in a browser.")
