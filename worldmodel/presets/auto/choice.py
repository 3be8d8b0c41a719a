"""From a survey and an amount of compute to a preset. One rule scales it from a laptop to a pod."""

import dataclasses
import math
from typing import Any, NamedTuple

from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.codecs.palette import LEAST_PSNR, PaletteConfig
from worldmodel.core.schedule import Schedule
from worldmodel.core.spec import Spec
from worldmodel.evaluation.things import STILL_SHARE
from worldmodel.models.delta.family import DeltaConfig
from worldmodel.models.dit.diffusion import DiTConfig
from worldmodel.presets.auto.survey import Survey
from worldmodel.training.preset import Preset, Screen

# The sizes below suit this many peak FLOPs, which two cores have in half an hour.
USUAL_FLOPS = 4e14
# More than this many FLOPs for each frame would go into learning the recordings by heart.
MOST_FLOPS_A_FRAME = 4e11
# If more cells than this change, redrawing them costs more than a codec.
MOST_CELLS = 160
CODEC_SHARE = 0.2
RARE_SHARE = 0.25
# About what a stage's steps come to. The first few are timed, and then it takes as many as fit.
FIRST_GUESS = 5000


class Choice(NamedTuple):
    preset: Preset
    reasons: list[str]


@dataclasses.dataclass(frozen=True)
class Scale:
    """Compute as a multiple of the usual. Steps, batch and weights each take about a third of its growth."""

    times: float
    devices: int

    def grown(self, usual: float, power: float, multiple: int = 1, least: int = 1) -> int:
        return max(least, multiple * max(1, round(usual * self.times**power / multiple)))

    def schedule(self, batch: int, learning_rate: float, **settings: Any) -> Schedule:
        rate = float(f"{learning_rate * min(1, self.times ** -(1 / 6)):.2g}")
        batch = self.grown(batch, 1 / 4, self.devices)
        return Schedule(FIRST_GUESS, batch, rate, save_every=500, **settings)

    def transformer(self, layers: int, width: int) -> dict[str, int]:
        width = self.grown(width, 1 / 6, 32, least=64)
        head_size = 64 if width >= 256 and width % 64 == 0 else 32
        return {"layers": self.grown(layers, 1 / 8, least=2), "width": width, "heads": width // head_size}


def choose(spec: Spec, found: Survey, flops: float, devices: int) -> Choice:
    """`flops` is the devices' peak rate times the time. Batches are a multiple of `devices`."""
    useful = min(flops, MOST_FLOPS_A_FRAME * found.frames)
    scale, cells = Scale(useful / USUAL_FLOPS, devices), math.prod(found.canvas.grid)
    reasons = [f"The recordings have {found.frames:,} frames and {found.colours:,} colours. {_camera(found)}"]
    if found.palette_psnr < LEAST_PSNR:
        why = f"A palette of {found.palette} colours would keep only {found.palette_psnr:.0f} dB"
    elif found.changing > STILL_SHARE:
        why = "Too much changes for a model that redraws only the changes"
    elif found.busy_cells > MOST_CELLS:
        why = f"A busy frame changes {found.busy_cells:,} of its {cells:,} cells"
    else:
        why = None
    preset, said = _for_any_picture(spec, found, scale, why) if why else _for_pixel_art(found, scale)
    network, schedule = dataclasses.asdict(preset.dynamics), preset.dynamics_training
    limit = "the recordings have use for" if useful < flops else "the devices have in that time"
    sizes = (
        f"The world model has {network['layers']} layers of width {network['width']} and batches of {schedule.batch}, "
        f"for the {useful / 1e12:,.0f} peak TFLOP that {limit}."
    )
    screen = Screen(spec.width, spec.height, spec.fps, spec.controls, spec.players)
    return Choice(dataclasses.replace(preset, screen=screen), [*reasons, said, sizes])


def _camera(found: Survey) -> str:
    if found.canvas.scrolls:
        (down, across), (top, bottom) = found.canvas.reach, found.canvas.hud
        return (
            f"The camera scrolls by up to {across} pixels across and {down} down, and {top} rows at the top and "
            f"{bottom} at the bottom stay put."
        )
    kind = "is still" if found.changing <= STILL_SHARE else "moves"
    return f"The camera {kind}: {found.changing:.1%} of a frame changes."


def _for_pixel_art(found: Survey, scale: Scale) -> tuple[Preset, str]:
    sizes, clip = scale.transformer(4, 160), min(25, found.episode * 2 // 3)
    scored = max(2, clip // 5)
    # The rest go to cells that might have changed, which the network must learn to leave alone.
    cells = 8 * math.ceil((1.1 * found.busy_cells + scale.grown(8, 1 / 4, least=8)) / 8)
    cells = min(cells, math.prod(found.canvas.grid))
    dynamics = DeltaConfig(
        sizes["layers"],
        sizes["width"],
        sizes["heads"],
        kv_heads=sizes["heads"],
        cells=cells,
        context_frames=clip - scored,
        scored_frames=scored,
        scroll_rows=found.canvas.reach[0],
        scroll_columns=found.canvas.reach[1],
        hud_top=found.canvas.hud[0],
        hud_bottom=found.canvas.hud[1],
    )
    preset = Preset(PaletteConfig(found.palette), Schedule(), dynamics, scale.schedule(8, 8e-3), rare_share=RARE_SHARE)
    loss = (
        "loses nothing in a sample of the frames"
        if math.isinf(found.palette_psnr)
        else f"keeps {found.palette_psnr:.0f} dB"
    )
    return preset, (
        f"A palette of {found.palette} colours {loss}, and a busy frame changes {found.busy_cells} of its "
        f"{math.prod(found.canvas.grid):,} cells. So the codec is palette, and the family delta, which redraws {cells}."
    )


def _for_any_picture(spec: Spec, found: Survey, scale: Scale, why: str) -> tuple[Preset, str]:
    # A token is 4×4 latent cells. Its side is the power of two that comes nearest to the tokens that can be afforded.
    side = math.sqrt(spec.players * spec.width * spec.height / scale.grown(56, 1 / 4, least=48))
    halvings = max(1, round(math.log2(side / 4)))
    patch, levels = 2 ** min(halvings, 3), max(1, halvings - 2)
    codec = AutoencoderConfig(
        channels=min(16, 2 * 2**halvings),
        patch=patch,
        encoder_widths=(scale.grown(32, 1 / 6, 16),) * levels,
        decoder_widths=(scale.grown(48, 1 / 6, 16),) * levels,
        decoder_blocks=scale.grown(2, 1 / 8),
        crop=12,
    )
    sizes, clip = scale.transformer(4, 128), min(6, found.episode * 2 // 3)
    dynamics = DiTConfig(
        sizes["layers"],
        sizes["width"],
        sizes["heads"],
        kv_heads=sizes["heads"],
        flow_after=min(2, sizes["layers"] - 1),
        sampling_steps=min(4, scale.grown(1, 1 / 6)),
        clip_frames=clip,
        guided=True,
        # A level of any size can't be learnt by heart, so the last frame must be worth trusting.
        context_noise=0.3,
        worn_share=0.1,
        pure_noise_share=0.85,
        sketch_width=sizes["width"] * any(not each.is_whole for each in spec.variable_details),
    )
    rare_share = RARE_SHARE * (found.changing <= STILL_SHARE)
    schedules = scale.schedule(8, 8e-3, weight_decay=0.01), scale.schedule(8, 6e-3)
    return Preset(codec, schedules[0], dynamics, schedules[1], rare_share=rare_share), (
        f"{why}. So the codec is an autoencoder that shrinks it {codec.factor} times, and the family dit."
    )
