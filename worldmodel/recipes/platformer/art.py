"""The game's pictures, drawn for this project. Each letter is a colour, and covers 2×2 pixels."""

import numpy as np

COLOURS = {
    "s": (124, 196, 244),
    "n": (28, 24, 52),
    "w": (250, 250, 250),
    "g": (92, 196, 72),
    "d": (36, 124, 72),
    "b": (150, 96, 56),
    "k": (104, 62, 44),
    "t": (222, 168, 104),
    "y": (255, 214, 48),
    "r": (228, 48, 64),
    "p": (164, 64, 204),
    "a": (40, 92, 208),
    "o": (255, 128, 32),
}
PALETTE, CLEAR, ZOOM = np.array([*COLOURS.values()], np.uint8), 255, 2


def number(letter: str) -> int:
    return [*COLOURS].index(letter) if letter in COLOURS else CLEAR


def sprite(rows: str) -> np.ndarray:
    """Colours by their numbers, from rows with spaces between them. A dot is clear."""
    small = np.array([[*map(number, row)] for row in rows.split()], np.uint8)
    return small.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)


GRASS = sprite("gggggggg gggggggg dggddggd kddkkddk bbbbbbbb bbbbbbbb bkbbbbbb bbbbbbbb")
WAVES = sprite("........ ........ ww..ww.. aawwaaww aaaaaaaa aaaaaaaa aaaaaaaa aaaaaaaa")
TILES = {
    "#": sprite("bbbbbbbb bbbbbkbb bbbbbbbb bbbbbbbb bbbbbbbb bbbbbbbb bkbbbbbb bbbbbbbb"),
    "B": sprite("tttttttk tbbbbbtk tbttttkk tbttttkk tbttttkk tbttttkk ttkkkkkk kkkkkkkk"),
    "H": sprite(".k....k. .kttttk. .k....k. .k....k. .k....k. .kttttk. .k....k. .k....k."),
    "^": sprite("........ ........ ........ .w...w.. .w...w.. wwn.wwn. wwn.wwn. wwnnwwnn"),
    "~": sprite(" ".join(["aaaaaaaa"] * 8)),
    "(": sprite("........ ......ww ....wwww ....wwww ..wwwwww .wwwwwww .wwwwwww ..wwwwww"),
    ")": sprite("........ ww...... www..... wwwwww.. wwwwwww. wwwwwww. wwwwwww. wwwwww.."),
    "*": sprite("........ ........ ........ ...dd... .ddgddd. ddgddddd dddddgdd dddddddd"),
    "|": sprite(" ".join(["...n...."] * 8)),
    "F": sprite("...y.... ...nrr.. ...nrrr. ...nrrrr ...nrrr. ...nrr.. ...n.... ...n...."),
}
COIN = sprite("........ ...yy... ..yyyy.. ..ywyy.. ..ywyy.. ..yyyy.. ...yy... ........")
# Facing left.
SLIME = sprite("........ ........ ........ ..pppp.. .pppppp. pwpwpppp pppppppp pppppppp")
SQUASHED = sprite("........ ........ ........ ........ ........ ........ .pppppp. pppppppp")
# A small robot, facing right. It alone is orange.
_BODY = "..n... oooooo oonwnw oooooo .oooo. noooon"
STAND, STRIDE, AIR = (sprite(f"{_BODY} {legs}") for legs in (".n..n. .nn.nn", ".n..n. nn...n", "nn..nn ......"))
DUCK = sprite("...... ...... ...... ..n... oooooo oonwnw oooooo nn..nn")
CLIMB = sprite("..n... oooooo oooooo nooooo .oooon .oooo. .n..n. .n....")
FLOAT = sprite("wwnnww oooooo oonwnw oooooo .oooo. noooon ..nn.. ..nn..")
BURSTS = [
    sprite(rows)
    for rows in (
        "...... .oooo. oyyyyo oywwyo oywwyo oyyyyo .oooo. ......",
        "o.oo.o .yyyy. oy..yo oy..yo oy..yo oy..yo .yyyy. o.oo.o",
        "o.yy.o ...... ...... y....y y....y ...... ...... o.yy.o",
        "o....o ...... ...... ...... ...... ...... ...... o....o",
    )
]
HEART = sprite(".rr.rr. rrrrrrr rrrrrrr .rrrrr. ..rrr.. ...r...")
STAR = sprite("..t.. ttttt .ttt. .t.t. t...t")
GLYPHS = {
    character: sprite(rows)
    for character, rows in {
        "0": "www w.w w.w w.w www",
        "1": ".w. ww. .w. .w. www",
        "2": "www ..w www w.. www",
        "3": "www ..w .ww ..w www",
        "4": "w.w w.w www ..w ..w",
        "5": "www w.. www ..w www",
        "6": "www w.. www w.w www",
        "7": "www ..w ..w .w. .w.",
        "8": "www w.w www w.w www",
        "9": "www w.w www ..w www",
        "A": ".w. w.w www w.w w.w",
        "E": "www w.. ww. w.. www",
        "G": ".ww w.. w.w w.w .ww",
        "I": "www .w. .w. .w. www",
        "M": "w.w www www w.w w.w",
        "N": "ww. w.w w.w w.w w.w",
        "O": ".w. w.w w.w w.w .w.",
        "R": "ww. w.w ww. w.w w.w",
        "U": "w.w w.w w.w w.w www",
        "V": "w.w w.w w.w w.w .w.",
        "W": "w.w w.w www www w.w",
        "Y": "w.w w.w .w. .w. .w.",
        "!": ".w. .w. .w. ... .w.",
        " ": "... ... ... ... ...",
    }.items()
}
