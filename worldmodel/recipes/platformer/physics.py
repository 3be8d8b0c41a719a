"""The game as a pure function. Nothing in it is random. Places are top left corners, in pixels of the scene."""

from typing import Literal, NamedTuple

from worldmodel.core.spec import Action
from worldmodel.recipes.platformer.level import SOLID, SPEC, TILE, WIDTH, places_of, tile_at

Pose = Literal["stand", "duck", "air", "climb", "float", "burst", "won", "lost"]

HERO_WIDTH, SLIME_HEIGHT = 12, 10
# In pixels a frame. A jump rises 42 pixels, and is 52 long.
WALK, CLIMB, FLOAT, CRAWL, JUMP, BOUNCE, GRAVITY, FASTEST_FALL = 4, 4, 8, 2, -12, -8, 2, 10
# The camera moves on once the hero is this far across the screen, and never goes back.
FOLLOW_FROM = 112
LIVES, COMES_BACK_AT = 5, 48
COIN_POINTS, SLIME_POINTS, FLAG_POINTS = 2, 5, 40
FLAG_AT = places_of("F")[0][0]
# In frames. The curtain falls after the last word, and then a new game begins.
BURST_FRAMES, SQUASHED_FRAMES, ENDING_FRAMES, CURTAIN_FRAMES = 4, 2, 12, 3


class Slime(NamedTuple):
    x: int
    y: int
    heading: int = -1
    squashed: int = 0
    """For how many frames."""


class State(NamedTuple):
    x: int = COMES_BACK_AT
    y: int = 11 * TILE
    fall: int = 0
    facing: int = 1
    pose: Pose = "stand"
    frames: int = 0
    """For how many the hero has been burst, or the game over."""
    camera: int = 0
    lives: int = LIVES
    coins: frozenset[tuple[int, int]] = frozenset(places_of("o"))
    """Those that are left."""
    slimes: tuple[Slime, ...] = tuple(Slime(*place) for place in places_of("s"))
    points: int = 0
    hud: tuple[int, int, int] = LIVES, 0, 0
    """The lives, coins and score as they are shown, which is a frame after what changed them."""

    @property
    def collected(self) -> int:
        return len(START.coins) - len(self.coins)

    @property
    def is_ending(self) -> bool:
        return self.pose in ("won", "lost")


START = State()


def step(state: State, action: Action) -> State:
    is_dark = state.is_ending and state.frames >= ENDING_FRAMES
    state = state._replace(hud=START.hud if is_dark else (state.lives, state.collected, state.points))
    if state.is_ending:
        return state._replace(frames=state.frames + 1) if state.frames < ENDING_FRAMES + CURTAIN_FRAMES - 1 else START
    state = state._replace(slimes=_crawled(state))
    if state.pose == "burst":
        if state.frames < BURST_FRAMES - 1:
            return state._replace(frames=state.frames + 1)
        if not state.lives:
            return state._replace(pose="lost", frames=0)
        return state._replace(x=state.camera + COMES_BACK_AT, y=0, fall=0, facing=1, pose="float", frames=0)
    up, down, left, right, jump = (bool(each > 0.5) for each in action)
    moved = _moved(_walked(state, right - left, down), down - up, jump)
    camera = min(max(state.camera, moved.x - FOLLOW_FROM), WIDTH - SPEC.width)
    return _touched(moved._replace(camera=camera), is_falling=moved.y > state.y)


def _crawled(state: State) -> tuple[Slime, ...]:
    """A slime sleeps until it is wholly in view, and turns at a wall, a drop, spikes or the screen's right edge."""

    def crawled(slime: Slime) -> Slime:
        if slime.squashed:
            return slime._replace(squashed=slime.squashed + 1)
        if slime.x + TILE > state.camera + SPEC.width:
            return slime
        ahead = slime.x + (TILE - 1) * (slime.heading > 0) + CRAWL * slime.heading
        is_open = ahead < state.camera + SPEC.width and tile_at(ahead, slime.y) not in (*SOLID, "^")
        if not is_open or tile_at(ahead, slime.y + TILE) not in SOLID:
            return slime._replace(heading=-slime.heading)
        return slime._replace(x=slime.x + CRAWL * slime.heading)

    # What has left the screen is gone, so that nothing comes back from where it can't be seen.
    return tuple(crawled(s) for s in state.slimes if s.squashed < SQUASHED_FRAMES and s.x + TILE > state.camera)


def _tiles(x: int, y: int) -> set[str]:
    return {tile_at(x + across, y + down) for across in (0, HERO_WIDTH - 1) for down in (0, TILE - 1)}


def is_free(x: int, y: int) -> bool:
    return _tiles(x, y).isdisjoint(SOLID)


def is_ladder(x: int, y: int) -> bool:
    return tile_at(x + HERO_WIDTH // 2, y) == "H"


def is_supported(x: int, y: int) -> bool:
    """The top of a ladder bears the hero too."""
    return not is_free(x, y + 1) or (is_ladder(x, y + TILE) and not is_ladder(x, y + TILE - 1))


def _walked(state: State, way: int, ducks: bool) -> State:
    if not way:
        return state
    x = state.x + WALK * way
    is_held = (ducks and state.pose in ("stand", "duck")) or x < state.camera or not is_free(x, state.y)
    return state._replace(x=state.x if is_held else x, facing=way)


def _moved(state: State, way: int, jumps: bool) -> State:
    """Up or down."""
    x, y, is_standing = state.x, state.y, state.pose in ("stand", "duck") and is_supported(state.x, state.y)
    if jumps and (is_standing or state.pose == "climb"):
        return _flown(state, JUMP, "air")
    if (way or state.pose == "climb") and state.pose != "float" and is_ladder(x, y + TILE - 1 + (way > 0)):
        for _ in range(CLIMB):
            y += way * (is_free(x, y + way) and is_ladder(x, y + TILE - 1 + (way > 0)))
        if y != state.y or not is_standing:
            return state._replace(y=y, fall=0, pose="stand" if is_supported(x, y) else "climb")
    if is_standing:
        return state._replace(pose="duck" if way > 0 else "stand")
    if state.pose == "float":
        return _flown(state, FLOAT, "float")
    return _flown(state, min(state.fall + GRAVITY, FASTEST_FALL), "air")


def _flown(state: State, fall: int, pose: Pose) -> State:
    x, y, way = state.x, state.y, 1 if fall > 0 else -1
    for _ in range(abs(fall)):
        if not is_free(x, y + way) or (way > 0 and is_supported(x, y)):
            fall = 0
            break
        y += way
    has_landed = fall >= 0 and is_supported(x, y)
    return state._replace(y=y, fall=0 if has_landed else fall, pose="stand" if has_landed else pose)


def touches_coin(x: int, y: int, coin: tuple[int, int]) -> bool:
    return -HERO_WIDTH < x - coin[0] - 4 < 8 and abs(y - coin[1]) < TILE - 2


def touches_flag(x: int) -> bool:
    return x + HERO_WIDTH > FLAG_AT + 6


def touches_hazard(x: int, y: int) -> bool:
    return tile_at(x + HERO_WIDTH // 2, y + TILE - 8) in "~^"


def touches_slime(x: int, y: int, left: int, top: int) -> bool:
    return -HERO_WIDTH < x - left - 2 < TILE - 4 and -SLIME_HEIGHT < y - top < TILE


def _touched(state: State, is_falling: bool) -> State:
    x, y = state.x, state.y
    near = {coin for coin in state.coins if touches_coin(x, y, coin)}
    state = state._replace(coins=state.coins - near, points=state.points + COIN_POINTS * len(near))
    if touches_flag(x):
        return state._replace(pose="won", frames=0, points=state.points + FLAG_POINTS)
    is_hurt = touches_hazard(x, y)
    for number, slime in enumerate(state.slimes):
        if not slime.squashed and touches_slime(x, y, slime.x, slime.y):
            if is_falling:
                slimes = (*state.slimes[:number], slime._replace(squashed=1), *state.slimes[number + 1 :])
                state = state._replace(
                    slimes=slimes, fall=BOUNCE - GRAVITY, pose="air", points=state.points + SLIME_POINTS
                )
            is_hurt |= not is_falling
    return state._replace(pose="burst", frames=0, lives=state.lives - 1) if is_hurt else state
