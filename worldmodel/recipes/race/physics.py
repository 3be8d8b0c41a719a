"""How the cars move. Nothing is left to chance, and all that the next frame depends on shows in this one."""

import cmath
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from worldmodel.recipes.race import track

FPS = 15
CAR_LENGTH, CAR_WIDTH = 3.8, 2.7
# Metres a second, and a second again.
TOP_SPEED, GRASS_SPEED = 15.0, 9.5
ACCELERATION, COASTING, BRAKING, GRASS_DRAG = 9.0, 3.75, 15.0, 12.0
# The top speed's factor, by the metres that a car is ahead. Out of sight of each other, the cars are left alone.
CATCHING_UP = ((-45, -30, -10, -4, 0, 5, 20, 30, 45), (1.0, 1.2, 1.2, 1.14, 1.0, 1.0, 0.75, 0.75, 1.0))
FASTEST = TOP_SPEED * max(CATCHING_UP[1])
# Radians a second. The barrier turns a car less than steering can, so steering always swings the view its own way.
TURN_RATE, TURN_RATE_AT_REST, BARRIER_TURN_RATE = 1.25, 0.75, 0.65
FULL_TURN_SPEED = 5.0
FURTHEST_OUT = track.BARRIER - 1.7
BURST_FRAMES = 4
# Metres that each car is thrown in a frame, for each frame that the burst has left.
REBOUND = 0.075


class Handling(NamedTuple):
    reverse_speed: float = 0.0
    """At a standstill the brake reverses, up to this."""
    catches_up: bool = True


class Car(NamedTuple):
    x: float
    y: float
    heading: float
    """Radians anticlockwise from east."""
    speed: float
    progress: float
    """Metres past the start line, within the lap."""
    colliding: float = 0
    """The frames for which the burst still shows, this one included. 0 if there is none."""
    throttle: float = 0
    """With the next two, the action that led here."""
    brake: float = 0
    steer: float = 0

    @classmethod
    def on_track(cls, progress: float, left: float = 0.0, speed: float = 0.0, turned: float = 0.0) -> "Car":
        """`left` metres from the centre line, and `turned` radians to the left of the road's direction."""
        point = track.place(progress, left)
        return cls(point.real, point.imag, cmath.phase(track.direction(progress)) + turned, speed, progress % track.LAP)

    def holding(self, throttle: float, brake: float, steer: float) -> "Car":
        return self._replace(throttle=float(throttle > 0.5), brake=float(brake > 0.5), steer=min(max(steer, -1.0), 1.0))

    @property
    def point(self) -> complex:
        return complex(self.x, self.y)

    @property
    def forward(self) -> complex:
        return cmath.rect(1, self.heading)


class State(NamedTuple):
    red: Car
    blue: Car

    @classmethod
    def from_extras(cls, extras: Mapping[str, np.ndarray | str], frame: int) -> "State":
        """The state that a recorded episode's frame shows."""
        return cls(*(Car(*(float(extras[name][frame][player]) for name in Car._fields)) for player in range(2)))

    @property
    def extras(self) -> dict[str, np.ndarray]:
        """One frame's row of each extra, with a number for each player."""
        return dict(zip(Car._fields, np.array(self, np.float64).T, strict=True))

    @property
    def lead(self) -> float:
        """The metres of road by which red is ahead. Laps are not counted, since no picture shows them."""
        return track.gap(self.red.progress, self.blue.progress)


def step(state: State, actions: np.ndarray, handling: Handling = Handling()) -> State:  # noqa: B008
    """A frame later. `actions` has a row of throttle, brake and steer for each player."""
    for_red, for_blue = np.asarray(actions, np.float32).tolist()
    lead, back = state.lead * handling.catches_up, handling.reverse_speed
    red, blue = _driven(state.red.holding(*for_red), lead, back), _driven(state.blue.holding(*for_blue), -lead, back)
    return State(*map(_fenced, state, _collided(red, blue, back)))


def _driven(car: Car, lead: float, reverse_speed: float) -> Car:
    throttle, brake, steer = car.throttle, car.brake, car.steer
    is_on_grass = abs(track.locate(car.point)[1]) > track.KERB - 0.5
    limit = GRASS_SPEED if is_on_grass else TOP_SPEED * float(np.interp(lead, *CATCHING_UP))
    slowing = BRAKING if brake else GRASS_DRAG if is_on_grass and car.speed > limit else COASTING
    speed = max(car.speed - slowing / FPS, 0.0) if car.speed >= 0 else min(car.speed + slowing / FPS, 0.0)
    if throttle and not brake:
        speed = max(speed, min(car.speed + ACCELERATION / FPS, limit))
    elif brake and not throttle and car.speed <= 0 < reverse_speed:
        speed = max(car.speed - ACCELERATION / FPS, -reverse_speed)
    turn_rate = TURN_RATE_AT_REST + (TURN_RATE - TURN_RATE_AT_REST) * min(abs(speed) / FULL_TURN_SPEED, 1.0)
    heading = car.heading - steer * turn_rate / FPS
    point = car.point + cmath.rect(speed / FPS, heading)
    return Car(point.real, point.imag, heading, speed, car.progress, max(car.colliding - 1, 0), throttle, brake, steer)


def overlap(red: Car, blue: Car) -> float:
    """In metres. It is below 0 if they are apart."""
    distance, angle = cmath.polar(blue.point - red.point)
    return _reach(red, angle) + _reach(blue, angle) - distance


def _collided(red: Car, blue: Car, reverse_speed: float) -> tuple[Car, Car]:
    depth, angle = overlap(red, blue), cmath.phase(blue.point - red.point)
    if depth <= 0 and not red.colliding:
        return red, blue
    burst = red.colliding or BURST_FRAMES
    towards = math.cos(red.heading - angle), math.cos(blue.heading - angle)
    closing = max(red.speed * towards[0] - blue.speed * towards[1], 0.0) if depth > 0 else 0.0
    push = cmath.rect(max(depth, 0.0) / 2 + REBOUND * burst, angle)

    def thrown(car: Car, side: int, facing: float) -> Car:
        point, speed = car.point + side * push, car.speed + side * facing * closing * 0.6
        speed = min(max(speed, 0.0 - reverse_speed), FASTEST)
        return car._replace(x=point.real, y=point.imag, speed=speed, colliding=burst)

    return thrown(red, -1, towards[0]), thrown(blue, 1, towards[1])


def _reach(car: Car, angle: float) -> float:
    """From a car's middle to its edge, as a box with round corners."""
    along, across = math.cos(angle - car.heading) / CAR_LENGTH, math.sin(angle - car.heading) / CAR_WIDTH
    return (along**4 + across**4) ** -0.25 / 2


def _fenced(before: Car, car: Car) -> Car:
    """The barrier slows a car that runs into it, and turns it to run along."""
    point, heading, speed = car.point, car.heading, car.speed
    if point == before.point:
        return car
    progress, left = track.locate(point)
    if abs(left) > FURTHEST_OUT:
        outwards = track.direction(progress) * math.copysign(1, left) * 1j
        point -= outwards * (abs(left) - FURTHEST_OUT)
        facing = car.forward / outwards
        into = max(math.copysign(1, speed) * facing.real, 0.0)
        heading += math.copysign(min(into * abs(speed) / 2, 1.0), facing.imag) * BARRIER_TURN_RATE / FPS
        speed *= 1 - 0.25 * into**2
    return car._replace(x=point.real, y=point.imag, heading=heading, speed=speed, progress=progress)
