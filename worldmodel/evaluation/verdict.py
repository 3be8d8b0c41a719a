"""What the scores mean, in words, and what to try. A fault of the codec comes first, as it limits all the rest."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from worldmodel.evaluation.judging import CLEAN_ROLLOUTS, EVERY_RULE

Row = Mapping[str, float]

# The bars that docs/how-to/evaluate.md lists.
THINGS, ALIVE, MOTION, PSNR_GAIN, DETAIL, LASTING = 0.8, (0.75, 1.3), 0.7, 2.0, (0.6, 1.1), (0.6, 1.5)
# Of a rule's frames, or an event's occasions, which count as at least so many.
RULES, FEWEST_OCCASIONS, SUMMARIES = 0.05, 20, {EVERY_RULE, CLEAN_ROLLOUTS}
# The true actions must beat another clip's by one of these.
CONTROL_MARGINS = {"motion": 0.2, "found": 0.05, "psnr_gain": 1.0}

BETTER_CODEC = "Train into a new --out: by train auto, or with a codec of more steps, more colours or smaller patches."
MORE_TRAINING = (
    "Give it more --minutes or --dynamics-training.steps. If validation_loss has stopped falling, record more, and "
    "train into a new --out."
)


def codec_loses_things(codec: Row) -> str | None:
    if lost := _lost_things(codec):
        return f"The codec keeps only {lost}, and no world model can draw the others. {BETTER_CODEC}"
    return None


def _lost_things(row: Row) -> str | None:
    for name, things in (("found_small", "small moving things"), ("found", "moving things")):
        if row.get(name, 1) < THINGS:
            return f"{row[name]:.0%} of the {things}"
    return None


class Verdict(NamedTuple):
    headline: str
    faults: list[str]


def verdict(scores: Mapping[str, Row]) -> Verdict:
    clips, give = scores["clips"], "these clips can't judge a model. Give others with --data"
    if clips["has_still_camera"] and "found" not in scores["true_actions"]:
        return Verdict(f"{give}: nothing clearly moves in them.", [])
    if not clips["differ_in_actions"]:
        return Verdict(f"{give}: all have the same actions.", [])
    if faults := _faults(scores):
        return Verdict("it doesn't play like the game yet.", faults)
    return Verdict("it follows the controls, and plays like the game in these clips. Watch the video too.", [])


def _faults(scores: Mapping[str, Row]) -> list[str]:
    model, codec = scores["true_actions"], scores["codec"]
    # Until that is mended, the other faults say nothing of the world model.
    if fault := codec_loses_things(codec):
        return [fault]
    found = [*(_of_things if scores["clips"]["has_still_camera"] else _of_motion)(model, codec)]
    gains = (model[name] - scores["other_actions"][name] >= by for name, by in CONTROL_MARGINS.items() if name in model)
    if not any(gains):
        found.append(
            "It does about as well with another clip's actions, so it hardly follows the controls. See whether "
            "worldmodel inspect finds them shifted or unused."
        )
    long_play = scores.get("long_play", {})
    if (held := long_play.get("held_detail", 1)) > LASTING[1]:
        found.append(
            f"Under a held key the picture turns to noise, with {held:.0%} of the edge strength of the game's busiest "
            "frame. See which in held_keys.png, and record some play that holds it for long."
        )
    return [*found, *_of_detail(model, codec, long_play), *_of_rules(scores)]


def _of_rules(scores: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Real frames show how often a rule's own reading fails."""
    real, real_events = scores.get("rules_in_real_frames", {}), scores.get("events_in_real_frames", {})

    def broken_in(play: Mapping[str, Any], faults: tuple[str, ...]) -> set[str]:
        def wrong(counts: Mapping[str, int] | None) -> float:
            return sum(counts[fault] for fault in faults) / max(counts["due"], FEWEST_OCCASIONS) if counts else 0

        lapses = [(name, real.get(name, 1) - share) for name, share in play.get("rules", {}).items()]
        lapses += [(name, wrong(each) - wrong(real_events.get(name))) for name, each in play.get("events", {}).items()]
        return {name for name, share in lapses if share > RULES} - SUMMARIES

    broken = broken_in(scores, ("missed", "uncaused"))
    for player, games in scores.get("games", {}).items():
        # Next to nothing may be due in these, and two misread frames would then be a tenth of the occasions.
        broken |= {f"{name} ({player})" for name in broken_in(games, ("missed",)) - broken}
    if broken:
        yield f"It breaks these rules more often than real frames do: {'; '.join(sorted(broken))}. {MORE_TRAINING}"


def _of_things(model: Row, codec: Row) -> Iterator[str]:
    if lost := _lost_things(model):
        yield f"The world model moves only {lost} as the game does, though the codec keeps them. {MORE_TRAINING}"
    if model["found"] and model["real"] < THINGS:
        is_codecs = codec["real"] < THINGS
        yield (
            f"{1 - model['real']:.0%} of what moves is not in the game{', and the codec adds such flicker' * is_codecs}"
            f". {BETTER_CODEC if is_codecs else MORE_TRAINING}"
        )
    if not ALIVE[0] <= (alive := model.get("alive_late", 1)) <= ALIVE[1]:
        fate = "vanish or stop" if alive < 1 else "multiply"
        yield f"Things {fate}: by a clip's end it moves {alive:.2f} times as many as the game. {MORE_TRAINING}"


def _of_motion(model: Row, codec: Row) -> Iterator[str]:
    if codec["motion"] < MOTION or codec["psnr_gain"] < PSNR_GAIN:
        yield f"The codec alone misses the bar for motion or psnr_gain, so no world model can meet it. {BETTER_CODEC}"
    elif model["motion"] < MOTION:
        yield f"The picture doesn't move as the game's does: motion is {model['motion']:.2f}. {MORE_TRAINING}"
    elif model["psnr_gain"] < PSNR_GAIN:
        yield f"It moves the right way, but gains {model['psnr_gain']:.1f} dB on a frozen picture. {MORE_TRAINING}"


def _of_detail(model: Row, codec: Row, long_play: Row) -> Iterator[str]:
    for detail, (low, high), when in (
        (model["detail_late"], DETAIL, "By a clip's end"),
        (long_play.get("detail", 1), LASTING, "After long play"),
    ):
        if detail < low and codec["detail_late"] < low:
            yield f"The codec blurs: it keeps {codec['detail_late']:.0%} of the edge strength. {BETTER_CODEC}"
        elif not low <= detail <= high:
            look = "blurred" if detail < low else "noisy"
            yield f"{when} the picture is {look}, with {detail:.0%} of the game's edge strength. {MORE_TRAINING}"
        else:
            continue
        return
