"""Reads the text of a compiled TPU program, whose instructions stand in the order in which they run."""

import dataclasses
import math
import re

ARRAY = re.compile(r"\b(?:pred|bf|f|s|u|c)(\d*)\w*\[([\d,]*)\](?:\{([\d,]*):?([^}]*)\})?")
INSTRUCTION = re.compile(r" +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([a-z][a-z0-9-]*)\((.*?)\)(?:, |$)(.*)", re.DOTALL)
# A line that is neither an instruction nor a computation's first or last belongs to the one before it.
BREAK = re.compile(r"\n(?= +(?:ROOT )?%|(?:ENTRY )?%|\}\n)")
ENTRY = "ENTRY"


@dataclasses.dataclass(frozen=True)
class Buffer:
    shape: tuple[int, ...]
    size: int
    """In bytes, with the padding of its tiles."""
    in_hbm: bool


@dataclasses.dataclass(frozen=True)
class Instruction:
    name: str
    operation: str
    results: tuple[Buffer, ...]
    operands: tuple[Buffer, ...]
    sources: tuple[str, ...]
    """The instructions that the operands come from."""
    attributes: str

    def find(self, pattern: str) -> str:
        """The pattern's one group, from the attributes. It is empty if there is no match."""
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    def number(self, key: str) -> int:
        return int(self.find(rf'"{key}":"(\d+)"') or 0)


def read_program(text: str) -> dict[str, list[Instruction]]:
    """Each computation by its name. The one that runs first is `ENTRY`."""
    program: dict[str, list[Instruction]] = {}
    instructions, results = [], {}
    for line in BREAK.split(re.sub(r'"body":"[^"]*"', "", text)):
        if found := INSTRUCTION.match(line):
            name, shape, operation, inside, attributes = found.groups()
            results[name] = tuple(_buffer(*array) for array in ARRAY.findall(shape))
            sources = tuple(re.findall(r"%([\w.-]+)", inside))
            operands = tuple(buffer for source in sources for buffer in results[source])
            # A constant has its value where others have operands.
            details = inside if operation == "constant" else attributes
            instructions.append(Instruction(name, operation, results[name], operands, sources, details))
        elif line.startswith(("%", ENTRY)):
            instructions = program[line.split()[0].lstrip("%")] = []
    return program


def _buffer(bits: str, sides: str, order: str, layout: str) -> Buffer:
    shape = _numbers(sides)
    stored = [shape[axis] for axis in _numbers(order)] or list(shape)
    tile = re.match(r"T\(([\d,]+)\)", layout)
    for axis, side in zip(range(len(stored)), reversed(_numbers(tile[1]) if tile else ()), strict=False):
        stored[axis] = math.ceil(stored[axis] / side) * side
    return Buffer(shape, math.prod(stored) * int(bits or 8) // 8, "S(" not in layout)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
