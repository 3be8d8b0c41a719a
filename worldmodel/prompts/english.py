"""The English that a request is made of, whatever the game: its numbers, its negations and its small words."""

import enum
import re
from collections.abc import Iterator

Words = tuple[str, ...]
# One of these must be said for a flag to be raised.
GIVING = ("give", "bring", "get", "put", "on", "back", "want", "need", "have", "return")
# Only these may come between a denial and the variable that it empties: “don't change my score” asks for nothing.
WANTING = ("want", "need", "any", "the", "a", "an")
TURNING = ("turn", "change", "switch")
OWNERS = ("my", "your", "his", "her", "their")


class Role(enum.Enum):
    """Each has its phrases as its value."""

    FILLER = (
        "i, i'm, im, i'd, i'll, me, my, mine, we, we're, us, our, you, it, it's, its, this, that, these, those, there,"
        "there's, here, is, are, am, be, been, was, were, do, have, has, had, can, could, would, will, shall, should,"
        "may, might, want, wanna, wish, need, like, love, prefer, please, pls, plz, thanks, thank you, ok, okay, hey,"
        "now, just, again, anymore, already, also, too, very, really, so, quite, bit, little, lot, lots, much, some,"
        "any, every, everything, everywhere, anything, something, things, whole, of, in, on, at, by, for, from,"
        "onto, over, under, through, across, around, up, down, out, back, as, make, let, let's, lets, give, get, go,"
        "put, set, bring, take, turn, change, switch, show, keep, start, begin, become, come, try, see, look,"
        "feel, use, play, time, mode, world, scene, game, level, place, same, instead, how about, what about, what if,"
        "maybe, kinda, super, cool, nice, great, or, nor, after, during, near, above, outside, if, would be, going,"
        "gonna, roll, fall, breaks, lie, arrive, cover, appear, happen, return,"
        "map, land, area, vibe, mood, theme, style, setting, conditions, atmosphere, effect, version"
    )
    THE = "the"
    ONE = "a, an"
    TO = "to, into"
    AND = "and, &, +, plus"
    BREAK = "but, then, with, while, because, though"
    NOT = (
        "no, not, never, without, don't, dont, do not, no more, no longer, anything but, except, instead of,rather than"
    )
    """These deny what follows."""
    AWAY = (
        "stop, end, remove, delete, cancel, disable, kill, destroy, ditch, drop, cut, lose, rid, off, away, gone, undo,"
        "lift, melt, thaw, clears, clear the, clear up, clear out, clear away, take out, replace, swap, enough, hate,"
        "sick of, tired of, done with, bored of, too much, too many, break, out of, turn down, tone down, die down,"
        "enough with, away with, stop with"
    )
    """These deny their whole clause."""
    USUAL = (
        "normal, usual, default, original, regular, ordinary, standard, reset, revert, restore, how it was, as it was,"
        "usually, normally, how it usually, how it normally, the way it was, like before, undo everything, undo all"
    )
    MORE = "more, extra, another, add, gain, increase, raise, up by"
    LESS = "less, fewer, minus, subtract, decrease, reduce, lower, down by"
    ALL = "all, full, max, maximum, refill, fill"
    UNCLEAR = "how, what, what's, whats, why, when, where, who, who's, which, is it, is this, is there, does, leave"
    """A question is no request, and to leave may be to keep or to quit."""


def words_of(text: str) -> Words:
    """Numbers come as digits, and each mark that ends a clause as a comma."""
    plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.casefold().replace("\u2019", "'"))
    plain = re.sub(r"\+(?=\d)", " more ", plain)
    found = re.findall(r"(?<![\w-])-?\d+(?:\.\d+)?(?!\w)|[^\W_]+(?:'[^\W_]+)*|[,;.!?&+]", plain)
    words: list[str] = []
    for before, word in zip(["", *found], found, strict=False):
        if word in _SCALES:
            so_far = int(words.pop()) if before in _NUMBERS | _SCALES else 1
            # In two thousand five hundred, only the five is of hundreds.
            words.append(str(so_far - (count := so_far % 1000) + count * _SCALES[word]))
        elif word in _NUMBERS:
            goes_on = before in _NUMBERS | _SCALES and _NUMBERS[word] < _room_in(int(words[-1]))
            words.append(str(_NUMBERS[word] + (int(words.pop()) if goes_on else 0)))
        else:
            words.append("," if word in ";.!?" else word)
    return tuple(words)


_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: at for at, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_NUMBERS |= {word: 10 * at for at, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6}


def _room_in(number: int) -> int:
    """Twenty can go on with five, and two hundred with ninety."""
    return 10 ** (len(str(number)) - len(str(number).rstrip("0"))) if number > 10 else 0


def singular(word: str) -> str:
    for ending, put in (("ies", "y"), ("ives", "ife"), ("ss", "ss"), ("xes", "x"), ("ches", "ch"), ("s", "")):
        if word.endswith(ending) and len(word) > 3:
            return word.removesuffix(ending) + put
    return word


def stems_of(word: str) -> Iterator[str]:
    """What it may be made from, as fog is in foggier."""
    for ending in ("ing", "ed", "ier", "er", "iness", "ness", "y"):
        if len(stem := word.removesuffix(ending)) > 2 and stem != word:
            yield from (stem, stem + "e", stem + "y", stem[:-1] if stem[-1] == stem[-2] else stem)


ROLES = {words_of(phrase): role for role in Role for phrase in role.value.split(",")} | {(",",): Role.BREAK}
