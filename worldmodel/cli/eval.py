import bisect
import dataclasses
import itertools
import tempfile
from collections.abc import Sequence

from etils import epath
from tyro.conf import Positional

from worldmodel.cli.options import parse
from worldmodel.cli.pod import PodPlayback
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.spec import Spec
from worldmodel.data.store import Episodes, open_episodes
from worldmodel.engine import distributed
from worldmodel.engine.engine import engine_of
from worldmodel.engine.mirror import run_on_host_0
from worldmodel.engine.model import Model, bundled_names
from worldmodel.engine.program import Program
from worldmodel.evaluation.report import CLIP_FRAMES, Scores, evaluate
from worldmodel.files import as_path
from worldmodel.games.job import for_testing, migrated, own_rules
from worldmodel.games.recording import EPISODE_FRAMES, record_again
from worldmodel.layers.resnet import open_resnet
from worldmodel.progress import say
from worldmodel.training.folder import is_run
from worldmodel.training.held_out import held_out_of, store_of
from worldmodel.user_code import load_callable

UNSEEN_SEED_OFFSET = 1000
# Every clip is held in memory three times over: real, generated, and with other actions.
MAX_CLIPS = 1024
ROLLOUTS_A_GAME = 12
ROWS = {
    "true_actions": "true actions",
    "other_actions": "another clip's actions",
    "codec": "the codec alone",
    "frozen": "a frozen picture",
}
SENTENCES = {
    "guessing": "The next action is the last one {repeat:.1%} of the time, the first guess {one_guess:.1%}, and one of "
    "two {two_guesses:.1%}: {two_guesses_on_changes:.1%} when it changes.",
    "consistency": "Consistency: the Fréchet distance of single frames in ResNet-18's features is "
    "{frechet_resnet18:.1f}, where real ones have {of_real_frames:.1f}.",
    "diversity": "Diversity: the Wasserstein distance of its own actions is {wasserstein:.3f}, where recorded ones "
    "have {of_recorded_actions:.3f}.",
    "persistency": "Persistency: {stayed} of {pasted} pasted things stayed.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Eval(PodPlayback):
    """Score a model on unseen episodes, with the true actions and with another clip's."""

    model: Positional[str]
    """A bundled name or a run folder."""
    data: str | None = None
    """An episode store. By default, the run's held-out episodes, or else the model's game with an unseen seed."""
    out: str | None = None
    """The report's folder. By default, reports/NAME for a bundled model, and MODEL/report for a run."""
    clips: int = 32
    """Clips of 65 frames."""
    long_play: int = 2000
    """Frames played after a minute of rest, to see whether the picture lasts. Each key is then held for a fifth as
    many. 0 leaves all three out."""
    features: str | None = None
    """Also measure consistency, in this network: resnet18, which is fetched once, or a file of its weights."""
    rules: str | None = None
    """Your game's rules, as file.py or module, with :name unless the function is called rules. By default, those that
    come with the model's game."""
    rollouts: int = 100
    """Of ten seconds each, in which the rules are checked. 0 leaves them out."""
    games: int | None = None
    """Of a minute each, in which they are checked too, for each of three players: random keys, one key held, and
    standing still. By default, one for every twelve rollouts."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Eval, "eval", arguments)
    require_whole_number("--clips", options.clips, 2, MAX_CLIPS)
    require_whole_number("--long-play", options.long_play, 0, 10**7)
    require_whole_number("--rollouts", options.rollouts, 0, 10**5)
    require_whole_number("--games", options.games or 0, 0, 10**4)
    with options.joined("eval") as mesh:
        model = distributed.on_each_host(lambda: Model.open(options.model))
        program = options.program(model, mesh)
        run_on_host_0(lambda: _evaluate(options, model, program), program.mesh, [model, program])


def _evaluate(options: Eval, model: Model, program: Program) -> None:
    resnet = None if options.features is None else open_resnet(options.features)
    given_rules = options.rules and load_callable(options.rules, "rules")
    engine = engine_of(model, program)
    is_bundled = options.model in bundled_names()
    out = as_path(options.out or (f"reports/{options.model}" if is_bundled else f"{options.model}/report"))
    rules = given_rules or own_rules(for_testing(model.trained_on.get("source", {})))
    with tempfile.TemporaryDirectory(prefix="worldmodel-") as scratch:
        store = _unseen(options, model, max(options.clips, options.rollouts if rules else 0), scratch)
        # Another level of the game has other rules, or none.
        rules = given_rules or (own_rules(store.source) if "game" in store.source else rules)
        games = options.rollouts // ROLLOUTS_A_GAME if options.games is None else options.games
        checks = resnet, rules, options.rollouts, games
        scores = evaluate(engine, model.codec, store, out, options.clips, options.long_play, *checks, _show)
    if options.extrapolate:
        print(f"{scores['extrapolation']['skipped']:.1%} of the frames skipped the world model.")
    for name, sentence in SENTENCES.items():
        if name in scores and scores[name].get("pasted") != 0:
            print(sentence.format(**scores[name]))
    if "rules" in scores:
        print(f"\n{'real':>8}{'model':>8}  Frames that keep each rule, in {options.rollouts:,} rollouts")
        for name, share in scores["rules"].items():
            print(f"{scores['rules_in_real_frames'][name]:8.2%}{share:8.2%}  {name}")
    _show_events(scores, games)
    if options.long_play:
        print(f"After a minute of rest: {scores['long_play']['rest_psnr']:.1f} dB against the start.")
        print(f"After {options.long_play:,} frames: {scores['long_play']['detail']:.0%} of the game's edge strength.")
        print(
            f"With one key held: at most {scores['long_play']['held_detail']:.0%} of that of the game's busiest frame."
        )
    print(f"The video, pictures, scores.json and rollouts.npz are in {out}")
    headline, faults = scores["verdict"].values()
    print(f"\nVerdict: {headline}", *(f"- {fault}" for fault in faults), sep="\n")


def _unseen(options: Eval, model: Model, episodes: int, scratch: str) -> Episodes:
    given, source = epath.Path(options.model), model.trained_on.get("source", {})
    run = next(filter(is_run, (given, given.parent) if given.name == "model" else (given,)), None)
    store = open_episodes(options.data) if options.data is not None else run and store_of(run)
    store = None if store is None else _with_models_controls(store, model.config.spec)
    seen = None if store is None else _trained_part(store, model)
    if run and seen and for_testing(source).get("level") == source.get("level"):
        held, has_parent = held_out_of(run, seen)
        frames = sum(length for length in held.reader.lengths if length >= CLIP_FRAMES)
        # With room for one clip alone, new recordings are better.
        if frames >= CLIP_FRAMES * (2 if "game" in source else 1):
            overlap = " The clips overlap, so the scores are rough." * (frames < options.clips * CLIP_FRAMES)
            parent = " The model that it began from may have seen them." * has_parent
            say(f"Scoring the {frames:,} frames that the run held out.{overlap}{parent}")
            return held
    # A small store has no episode to spare.
    if store is not None and (options.data is not None or (seen and "game" not in source)):
        if seen or (source and migrated(store.source) == migrated(source)):
            say("warning: the model was trained on these episodes, so the scores flatter it. Give new ones as --data.")
        return store
    if "game" not in source:
        raise UserError(
            "This model's recordings aren't here, and its game can't be recorded. Give a "
            "store that it never saw with --data, or the run's own if that has moved."
        )
    return record_again(
        for_testing(source), f"{scratch}/episodes", episodes * EPISODE_FRAMES, source["seed"] + UNSEEN_SEED_OFFSET
    )


def _with_models_controls(store: Episodes, spec: Spec) -> Episodes:
    """A capture or an import has the controls that happened to be used. A recorded game always has the same."""
    own = store.spec.controls
    if own == spec.controls or "game" in store.source or set(own).isdisjoint(spec.controls):
        return store
    if unknown := [name for name in own if name not in spec.controls]:
        say(f"warning: the model has never seen {', '.join(unknown)}, and is scored as if nobody used them.")
    return store.with_controls(spec.control_details)


def _trained_part(store: Episodes, model: Model) -> Episodes | None:
    """The store as the model's run saw it, if it is that one. Episodes may have been added since."""
    count = bisect.bisect_right([*itertools.accumulate(store.reader.lengths)], model.trained_on.get("frames", 0))
    return part if (part := store.only(range(count))).fingerprint == model.trained_on else None


def _show(scores: Scores) -> None:
    names = list(scores["true_actions"])
    print(" " * 22 + "".join(f"  {name:>6}" for name in names))
    for row, title in ROWS.items():
        print(f"{title:<22}" + "".join(f"  {scores[row][name]:{max(6, len(name))}.3f}" for name in names), flush=True)


def _show_events(scores: Scores, games: int) -> None:
    rows = {"real frames": scores.get("events_in_real_frames", {}), "recorded keys": scores.get("events", {})}
    rows |= {player: each["events"] for player, each in scores.get("games", {}).items()}
    for event in dict.fromkeys(itertools.chain(*rows.values())):
        print(f"\n{'due':>8}{'missed':>8}{'no cause':>10}  {event}")
        for player, counts in ((player, each[event]) for player, each in rows.items() if event in each):
            print(f"{counts['due']:8,}{counts['missed']:8,}{counts['uncaused']:10,}  {player}")
    if "games" in scores:
        clean = ", ".join(f"{each['faultless']:.0%} with {player}" for player, each in scores["games"].items())
        print(f"\nOf {games} one-minute game(s) each, those with no fault: {clean}.")
