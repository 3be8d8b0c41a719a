"""Two players race through a proxy on loopback, with no delay and then with 100 ms each way and 30 ms of jitter.

With the test extra: python benchmarks/lag.py race
"""

import asyncio
import importlib
import pathlib
import sys
from typing import Any

import worldmodel as wm
from worldmodel.play.service import Service

sys.path.append(str(pathlib.Path(__file__).parent.parent / "tests" / "support"))
delay: Any = importlib.import_module("delay")
FIRST, LAST, SETTLED = 50, 350, 370

if __name__ == "__main__":
    engine = wm.load(sys.argv[1])
    controls = [*engine.spec.controls, engine.spec.controls[0]]
    scripts, runs = [delay.script(controls, FIRST, LAST, seat) for seat in range(2)], []
    for seconds, jitter, stamps in ((0, 0, True), (0.1, 0.03, True), (0.1, 0.03, False)):
        service = Service.of(engine)
        # Or it would drive the second car for as long as its player takes to connect.
        service.has_agent = False
        runs.append(pictures := asyncio.run(delay.played(service, scripts, SETTLED, seconds, jitter, stamps)))
        both = [number for number in pictures if number >= SETTLED and number in runs[0]]
        print(
            f"{1000 * seconds:.0f} ms, {'with' if stamps else 'without'} rollback of up to {service.rollback_frames} "
            f"frames: {len(pictures)} of {max(pictures) + 1} frames arrived. After {2 * len(range(FIRST, LAST, 4))} "
            f"presses, {sum(pictures[n] == runs[0][n] for n in both)} of {len(both)} are the first run's, to the byte."
        )
