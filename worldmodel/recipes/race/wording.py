"""Says the conditions in many ways, so that a model learns what the words mean and not how they are spelt."""

import re

import numpy as np

from worldmodel.recipes.race.conditions import CHOICES, Conditions

# For each choice: words that go before a noun, and phrases that stand alone.
WORDS = {
    "fields": (
        "green, grassy, leafy, lush, rural, summer, flowery, pastoral",
        "fields, grass, meadows, countryside, green hills, farmland, a park, lawns, pasture, springtime",
    ),
    "snow": (
        "snowy, icy, frozen, wintry, snow-covered, frosty, arctic, freezing, polar",
        "snow, ice, winter, deep snow, frost, the tundra, a glacier, snowdrifts, the north pole, ski slopes",
    ),
    "desert": (
        "sandy, arid, dusty, desert, parched, dry, barren, scorched",
        "sand, the desert, dunes, a canyon, badlands, the outback, a dry wasteland, cactus country, drought, Egypt",
    ),
    "clear": (
        "clear, cloudless, fair, calm, fine, crisp",
        "clear skies, good weather, fine weather, no clouds, an open sky, a clear view, nice weather",
    ),
    "fog": (
        "foggy, misty, hazy, smoggy, murky, fog-bound, smoky",
        "fog, mist, haze, thick fog, smog, low visibility, a bank of fog, heavy mist, vapour in the air",
    ),
    "storm": (
        "stormy, rainy, overcast, thundery, cloudy, wet, drizzly, gloomy",
        "a storm, rain, thunder, heavy rain, storm clouds, bad weather, a downpour, lightning, showers, a gale",
    ),
    "day": (
        "daytime, midday, daylit, morning, afternoon, bright",
        "day, noon, daylight, broad daylight, the afternoon, the middle of the day, late morning, daytime",
    ),
    "sunset": (
        "sunset, evening, twilight, dusky, golden, sunrise",
        "sunset, dusk, twilight, the evening, golden hour, the setting sun, dawn, an orange sky, the end of the day",
    ),
    "night": (
        "dark, moonlit, nocturnal, night-time, starry, midnight, pitch-black",
        "night, midnight, darkness, moonlight, the dark, late at night, the stars, nightfall, the dead of night",
    ),
}
# Words of the captions that alone would as soon be about something else, and some that no caption has.
VAGUE = {"green", "fair", "fine", "calm", "crisp", "golden", "dry", "wet", "smoky", "a park", "Egypt"}
FURTHER = {
    "fields": "green fields, green grass, prairie, grassland, greenery",
    "snow": "blizzard, Antarctica, Siberia, winter wonderland",
    "clear": "sunny, sunshine, blue sky, clear the sky, not a cloud",
    "storm": "pour, thunderstorm, monsoon",
    "sunset": "sundown, sun sets, sun is setting, sun goes down, sun going down, evening sky",
    "night": "nighttime, nite, night sky, under the moon",
}
NAMES = ("scenery, ground, terrain, landscape", "weather, sky", "light, lighting, time of day")
FILLERS = ("race", "drive", "ride", "track", "road", "course", "circuit")
FRAMES = ("{}",) * 6 + ("make it {}", "a race in {}", "let's have {}", "I want {}", "switch to {}", "{}, please")
NOUNS = ("race", "circuit", "road", "landscape", "world", "track")
JOINS = (", ", " and ", " with ", " in ", " ")
# What a caption leaves unsaid is as usual.
USUAL_IS_SAID = 0.3


def traits() -> tuple[str, ...]:
    def phrases(choice: str) -> str:
        every = ", ".join([choice, *WORDS[choice], FURTHER.get(choice, "")]).split(", ")
        bare = (re.sub("^(the|an?) ", "", each) for each in every if each and each not in VAGUE)
        return ", ".join(dict.fromkeys(bare))

    return tuple(f"{name}: {' | '.join(map(phrases, each))}" for name, each in zip(NAMES, CHOICES, strict=True))


def caption(conditions: Conditions, rng: np.random.Generator) -> str:
    said = [
        ours
        for ours, usual in zip(conditions, Conditions(), strict=True)
        if ours != usual or rng.random() < USUAL_IS_SAID
    ]
    choices = rng.permutation(said or [rng.choice(conditions)]).tolist()
    before = int(rng.integers(len(choices) + 1))
    words = [rng.choice(WORDS[choice][at >= before].split(", ")) for at, choice in enumerate(choices)]
    phrase = rng.choice(JOINS).join(words[before:]) or rng.choice(NOUNS)
    return rng.choice(FRAMES).format(" ".join([*words[:before], phrase]))
