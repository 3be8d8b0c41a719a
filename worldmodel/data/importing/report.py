"""What an import took, what it skipped, and why."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control
from worldmodel.data.importing.logs.states import reading_of
from worldmodel.data.store import FORMAT_VERSION, Episodes
from worldmodel.files import read_header, write_header
from worldmodel.text import printable

# Recordings that went well are counted past this many. Every skipped one is named.
LISTED = 12
KINDS = {"button": "buttons", "stick": "sticks", "movement": "movement", "choice": "choices"}
FILE, FINDINGS = "import.json", ("taken", "skipped", "notes", "readings")


@dataclasses.dataclass
class Report:
    """Print it."""

    source: str
    state: str
    """Of the source's files when the import began."""
    taken: dict[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    """The format and the frames of each recording."""
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: dict[str, list[str]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    """The recordings that each note is about."""
    readings: dict[str, list[str]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))
    """The recordings whose logs' columns were read in each way."""
    summary: list[str] = dataclasses.field(default_factory=list)

    @contextlib.contextmanager
    def skipping(self, name: str) -> Iterator[None]:
        """Whatever goes wrong in the block costs this recording alone."""
        try:
            yield
        except UserError as error:
            self.skipped[name] = str(error)
        except Exception as error:  # On a damaged file, each library raises errors of every kind.
            self.skipped[name] = f"It can't be read ({type(error).__name__}: {' '.join(str(error).split()):.200})."
            # It may as well be a passing fault, so this report is never recalled.
            self.state = ""

    def note(self, name: str, notes: Iterable[str]) -> None:
        for note in filter(None, dict.fromkeys(notes)):
            self.notes[note].append(name)

    def require(self, anything: bool) -> None:
        if not anything:
            way_out = ["Each video needs a log of its name, as in a.mp4 and a.csv. See docs/how-to/import.md."]
            raise UserError(_text([f"Nothing in {self.source} can be imported.", *(self._skips() or way_out)]))

    def close(self, store: Episodes) -> None:
        """Keeps the report in the store, which marks that as whole."""
        kept = {name: getattr(self, name) for name in ("state", *FINDINGS)}
        write_header(store.path / FILE, FORMAT_VERSION, {"episodes": len(store), **kept})
        self._summarise(store)

    def recall(self, store: Episodes) -> bool:
        """Becomes the store's own report, if that still holds."""
        if not (store.path / FILE).exists():
            return False
        with read_header(store.path / FILE, FORMAT_VERSION, "Delete it, and import again.") as kept:
            if (kept["state"], kept["episodes"]) != (self.state, len(store)):
                return False
            self.taken, self.skipped, self.notes, self.readings = (kept.get(name, {}) for name in FINDINGS)
        self._summarise(store)
        return True

    def _summarise(self, store: Episodes) -> None:
        spec, frames = store.spec, sum(store.reader.lengths)
        self.summary = [
            f"{store.path} holds {frames:,} frames in {len(store):,} episodes: "
            f"{spec.width}×{spec.height}, {spec.players} player(s), {spec.fps:g} fps."
        ]
        for kind, plural in KINDS.items():
            if listed := [_described(control) for control in spec.control_details if control.kind == kind]:
                self.summary.append(f"  {plural}: {', '.join(listed)}")
        if spec.variables:
            self.summary.append(f"  {reading_of(spec.variable_details)}")

    def _skips(self) -> list[str]:
        return [f"  {name}: {reason}" for name, reason in self.skipped.items()]

    def __str__(self) -> str:
        lines = [f"Took {len(self.taken):,} recording(s):"]
        for name, (kind, frames) in list(self.taken.items())[:LISTED]:
            lines.append(f"  {name}: {frames:,} frames, {kind}")
        if len(self.taken) > LISTED:
            lines.append(f"  and {len(self.taken) - LISTED:,} more")
        if self.skipped:
            lines += [f"Skipped {len(self.skipped):,}:", *self._skips()]
        for title, remarks in (("Columns of", self.readings), ("Note on", self.notes)):
            for remark, names in remarks.items():
                lines.append(f"{title} {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {remark}")
        return _text(lines + self.summary)


def _described(control: Control) -> str:
    rest = f", at rest {control.rest:g}" if control.rest else ""
    return control.name if control.kind == "button" else f"{control.name} ({control.low:g} to {control.high:g}{rest})"


def _text(lines: list[str]) -> str:
    return "\n".join(map(printable, lines))
