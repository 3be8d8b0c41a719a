"""What prompts are taken to ask for. But for the last test, there is no sentence encoder."""

import random

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.core.variables import Seen
from worldmodel.heads.prompts import PromptsConfig
from worldmodel.layers.sentences import USUAL
from worldmodel.prompts.english import ROLES, words_of
from worldmodel.prompts.interpreter import Interpreter
from worldmodel.prompts.traits import require_traits
from worldmodel.training.prompting import Captions, Prompting

TRAITS = (
    "ground: grass | snow, ice | sand, desert",
    "weather, sky: clear | fog, mist | rain",
    "light: day | night, dark",
)
FLAG = Seen(0, 1, 1)
VARIABLES = [
    wm.Variable("lives", seen=Seen(0, 5, 1)),
    wm.Variable("highScore", seen=Seen(0, 9000, 10), shared=True),
    wm.Variable("x", "position", seen=Seen(-50, 50, 1)),
    *(wm.Variable(name, "flag", seen=FLAG) for name in ("has_key", "barrel_1", "barrel_2")),
]
SPEC = wm.Spec(8, 8, 2, 10, ["jump"], variables=VARIABLES)


def interpreter(encoder="/"):
    return Interpreter(SPEC, PromptsConfig(encoder, 0, 18, ("snow",), True, TRAITS), None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Could it be a SNOWY night, please?", "ground: snow; light: night"),
        ("foggier", "weather: fog"),
        ("no snow", "ground: not snow"),
        ("I don\u2019t want fog or rain", "weather: not fog or rain"),
        ("make the mist go away", "weather: not fog"),
        ("take the fog out", "weather: not fog"),
        ("turn down the rain", "weather: not rain"),
        ("enough with the fog", "weather: not fog"),
        ("clear fog", "weather: not fog"),
        ("make the fog clear", "weather: not fog"),
        ("break barrel 2", "barrel_2: 0"),
        ("set the barrels to 0", "barrel_1: 0; barrel_2: 0"),
        ("clear the fog", "weather: not fog"),
        ("don't stop the rain", "weather: rain"),
        ("remove the fog and the snow", "ground: not snow; weather: not fog"),
        ("stop the rain and make it dark", "weather: not rain; light: night"),
        ("no rain and a dark desert", "ground: sand; weather: not rain; light: night"),
        ("sand instead of snow", "ground: sand"),
        ("swap the snow for sand", "ground: sand"),
        ("from day to night", "light: night"),
        ("too dark", "light: not night"),
        ("dark too", "light: night"),
        ("normal weather", "weather: clear"),
        ("back to normal, but at night", "ground: grass; weather: clear; light: night"),
        ("fog, and don't change the light", "weather: fog"),
        ("night with dragons", "light: night; left out: “dragons”"),
        ("give me five lives", "lives: 5"),
        ("an extra life", "lives: +1"),
        ("2 fewer lives", "lives: -2"),
        ("take away a life", "lives: -1"),
        ("increase my lives to 4", "lives: 4"),
        ("no more lives", "lives: 0"),
        ("refill my lives", "lives: 5"),
        ("high score 1,250 and x -2.5", "highScore: 1250; x: -2.5"),
        ("set the high score to two thousand five hundred twenty-one", "highScore: 2521"),
        ("give me the key", "has_key: 1"),
        ("remove barrel two", "barrel_2: 0"),
        ("bring back the barrels", "barrel_1: 1; barrel_2: 1"),
        ("3 lives at night", "light: night; lives: 3"),
        ("give me five lives but don't change my high score", "lives: 5"),
        ("fog without resetting my high score", "weather: fog"),
        ("I don't want any lives", "lives: 0"),
        ("take a life from me", "lives: -1"),
        ("take 2 lives from me", "lives: -2"),
        ("lives up by 2", "lives: +2"),
        ("lives down by 2", "lives: -2"),
        ("remove all barrels except barrel 2", "barrel_1: 0"),
        ("bring back the barrels, but not barrel 1", "barrel_2: 1"),
        ("lives +2", "lives: +2"),
        ("+1 life", "lives: +1"),
        ("give me a life at night", "light: night; lives: +1"),
        ("not too dark", "light: not night"),
        ("don't make it too dark", "light: not night"),
        ("turn on the snow coming down", "ground: snow"),
        ("fog is not nice", "weather: not fog"),
        ("turn fog into snow", "ground: snow; weather: not fog"),
        ("turn the snow into ice", "ground: snow"),
        ("change the night to normal", "light: not night"),
        ("add fog to the snow", "ground: snow; weather: fog"),
    ],
)
def test_it_says_what_it_understood(text, said):
    assert interpreter().request(text).said == said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("add a dragon", r"can't do “add a dragon”. It can change: ground \(grass, snow, sand\).*lives \(0 to 5\)"),
        ("a sand castle", "Nothing was changed"),
        ("make the sky sand", "Nothing was changed"),
        ("is it night?", "Nothing was changed"),
        ("infinite lives", "Nothing was changed"),
        ("please", "can't do that"),
        ("not normal", "Nothing was changed"),
        ("leave the desert", "Nothing was changed"),
        ("turn off the lights", "Nothing was changed"),
        ("remove one barrel", "Say which"),
        ("destroy a barrel", "Say which"),
        ("remove 1 key", "Say what has_key should be"),
        ("use the key", "Say what has_key should be"),
        ("snowy desert", "only one"),
        ("day and night", "only one"),
        ("no day, no night", "must be one"),
        ("nine lives", "from 0 to 5"),
        ("1.5 lives", "whole numbers"),
        ("1.5 more lives", "Say what lives should be"),
        ("don't give me 3 lives", "Say what lives should be"),
        ("lives", "Say what lives should be"),
        ("don't take my lives", "Nothing was changed"),
        ("never use the key", "Nothing was changed"),
        ("change my lives by 2", "Say what lives should be"),
        ("five lives, and one more life", "just once"),
    ],
)
def test_what_it_cannot_do_is_declined(text, cause):
    with pytest.raises(wm.UserError, match=cause):
        interpreter().request(text)


def test_a_variable_whose_name_is_an_everyday_word_needs_an_amount():
    spec = SPEC.with_variables(wm.Variable(name, seen=Seen(0, 5, 1)) for name in ("place", "burst"))
    reader = Interpreter(spec, PromptsConfig("/", 0, 18, ("snow",), True, TRAITS), None)
    texts = "a snowy place", "make this place snowy", "a burst of snow", "set my place to 1"
    assert [reader.request(each).said for each in texts] == ["ground: snow"] * 3 + ["place: 1"]


def test_a_player_sets_their_own_variables_and_the_shared_ones():
    times, plus = interpreter().request("2 more lives, high score 70").for_player(1, SPEC).values
    np.testing.assert_array_equal((np.full((2, 6), 1) * times + plus)[:, :3], [[1, 70, 1], [3, 70, 1]])


def test_any_words_are_declined_or_change_only_what_it_says():
    rng, reader, taken = random.Random(0), interpreter(), 0
    own = [
        *words_of(" ".join(TRAITS)),
        "lives",
        "key",
        "barrel",
        "x",
        "3",
        "-1",
        "hundred",
        "ten",
        "zero",
        "9" * 50,
        "é",
    ]
    small, before = [" ".join(each) for each in ROLES], np.array(np.unravel_index(np.arange(18), (3, 3, 2)))
    for _ in range(3000):
        try:
            request = reader.request(" ".join(rng.choice(rng.choice([own, small])) for _ in range(rng.randint(1, 6))))
        except wm.UserError:
            continue
        named, taken = [each.partition(":")[0] for each in request.said.split("; ")], taken + 1
        after = before if request.looks is None else before[:, request.looks]
        assert [name in named for name in ("ground", "weather", "light")] == (after != before).any(axis=1).tolist()
        changed = [False] * 6 if request.values is None else (request.values[:, 0].T != [1, 0]).any(axis=1).tolist()
        assert all(name in named for name, is_changed in zip(SPEC.variables, changed, strict=True) if is_changed)
        assert request.values is None or np.isfinite(request.values).all()
    assert taken > 500


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        (["day | night"], "A trait has a name"),
        (["light: day"], "two or more choices"),
        (["light: day | night", "sky: blue | | red"], "A trait has a name"),
        (["light: day | dusk | night"], "make 3 looks, and the codec has 4"),
        (["light: day | Dark", "sky: blue | dark"], "“dark” has two meanings"),
    ],
)
def test_traits_that_do_not_fit_are_refused(traits, cause):
    with pytest.raises(wm.UserError, match=cause):
        require_traits(traits, 4)


def test_a_menu_must_need_no_encoder():
    with pytest.raises(wm.UserError, match="the word “spooky”"):
        Captions._by_traits(Prompting(menu=("spooky night",), traits=TRAITS), 18)


@pytest.mark.slow
def test_the_encoder_finds_synonyms_and_typing_errors():
    if (reader := interpreter(USUAL)).encoder.obstacle:
        pytest.skip(reader.encoder.obstacle)
    assert reader.request("the Sahara in thick fog").said == "ground: sand; weather: fog; left out: “thick”"
    assert reader.request("defualt weather at nightt").said == "weather: clear; light: night"
    for text in ("a frog", "a train", "snow tires for my kart"):
        with pytest.raises(wm.UserError, match="Nothing was changed"):
            reader.request(text)
