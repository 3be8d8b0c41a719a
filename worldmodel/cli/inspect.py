import dataclasses
from collections.abc import Sequence

from tyro.conf import Positional

from worldmodel.cli.options import parse
from worldmodel.data.store import SHEET, Episodes
from worldmodel.data.summary import summarise
from worldmodel.files import as_path
from worldmodel.pictures import save_png
from worldmodel.text import printable

BAR_WIDTH = 30


@dataclasses.dataclass(frozen=True)
class Inspect:
    """Show what is in an episode store, warn of what would ruin training, and draw a contact sheet."""

    store: Positional[str]
    sheet: str | None = None
    """Where to write the contact sheet. By default, contact_sheet.png in the store."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Inspect, "inspect", arguments)
    store = Episodes(options.store)
    if store.incompleteness:
        print(printable(f"warning: {store.incompleteness} To finish it, run the command that made it again."))
    summary, spec = summarise(store), store.spec
    print(f"{summary.episodes:,} episode(s), {summary.frames:,} frames, {summary.frames / spec.fps / 60:.1f} minutes")
    print(
        f"{spec.width}×{spec.height}, {spec.players} player(s), {spec.fps:g} fps, {summary.bytes_on_disk / 1e6:,.1f} MB"
    )
    if store.source:
        print(
            printable(
                "made with " + ", ".join(f"{name}={value}" for name, value in store.source.items() if value is not None)
            )
        )
    shares = [*summary.use.items(), ("(all at rest)", summary.resting), ("(picture unchanged)", summary.unchanged)]
    width = max(len(name) for name, _ in shares)
    for name, share in shares:
        print(printable(f"  {name:<{width}} {share:6.1%} {'█' * round(share * BAR_WIDTH)}"))
    if summary.lag == 0:
        print("The picture answers the actions in the very next frame, as it should.")
    elif summary.lag is None:
        print(
            "These frames don't tell whether the actions are in time with the picture. That is no fault in itself, "
            "and more footage may tell."
        )
    for warning in summary.warnings():
        print(printable(f"warning: {warning}"))
    sheet = as_path(options.sheet) if options.sheet else store.path / SHEET
    save_png(sheet, summary.sheet)
    print(f"Contact sheet: {sheet}")
