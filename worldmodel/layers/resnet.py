"""The features of a ResNet-18 that was trained on ImageNet, for comparing pictures by what they show."""

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Array

from worldmodel.core.errors import UserError
from worldmodel.hub import Repository
from worldmodel.layers.convolution import Image, Output

USUAL, REPOSITORY = "resnet18", "hf://timm/resnet18.a1_in1k"
COLOUR_MEAN, COLOUR_SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
BLOCKS = [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]
# Each of these begins a stage, at half the size.
HALVING = BLOCKS[2::2]

# Each convolution's taps and bias, with its batch norm folded in.
ResNet = dict[str, tuple[Array | np.ndarray, Array | np.ndarray]]


def open_resnet(source: str) -> ResNet:
    """`source` is `USUAL`, which is fetched from Hugging Face, or a safetensors file with PyTorch's names."""
    path = Repository(REPOSITORY).file("model.safetensors") if source == USUAL else source
    norms = {"conv1": "bn1"} | {f"{block}.conv{n}": f"{block}.bn{n}" for block in BLOCKS for n in (1, 2)}
    norms |= {f"{block}.downsample.0": f"{block}.downsample.1" for block in HALVING}
    try:
        arrays, network = safetensors.numpy.load_file(path), {}
        for name, norm in norms.items():
            scale = arrays[f"{norm}.weight"] / np.sqrt(arrays[f"{norm}.running_var"] + 1e-5)
            bias = arrays[f"{norm}.bias"] - scale * arrays[f"{norm}.running_mean"]
            network[name] = np.float32(arrays[f"{name}.weight"].transpose(2, 3, 1, 0) * scale), np.float32(bias)
        return network
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{source} is not the weights of a ResNet-18 ({error}). Give {USUAL}, or such a file."
        ) from error


def stages(network: ResNet, pixels: Image) -> list[Image]:
    """What each of the four makes of pixels from -1 to 1."""

    def convolved(name: str, image: Image, stride: int = 1) -> Output:
        taps, bias = network[name]
        padding, names = [(len(taps) // 2, len(taps) // 2)] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(image, jnp.asarray(taps), (stride,) * 2, padding, None, None, names) + bias

    image = jax.nn.relu(convolved("conv1", (pixels / 2 + 0.5 - COLOUR_MEAN) / COLOUR_SPREAD, 2))
    image = jax.lax.reduce_window(
        image, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), *[(1, 1)] * 2, (0, 0)]
    )
    results = []
    for block in BLOCKS:
        change = convolved(f"{block}.conv2", jax.nn.relu(convolved(f"{block}.conv1", image, 1 + (block in HALVING))))
        image = jax.nn.relu(change + (convolved(f"{block}.downsample.0", image, 2) if block in HALVING else image))
        results.append(image)
    return results[1::2]
