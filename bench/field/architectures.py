"""The field: architectures that people run as ONNX, at their usual sizes, with random weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import layers


@dataclass
class Entry:
    build: Callable[[], nn.Module]
    feed: Callable[[], dict[str, Tensor]]
    traced: bool = False  # Exported by TorchScript tracing, as most published files were.


class First(nn.Module):
    """Calls a model of the transformers library by keyword, and gives its first output."""

    def __init__(self, model: nn.Module, *names: str, **settings: Any) -> None:
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self.model(**dict(zip(self.names, inputs, strict=True)), **self.settings)
        return result if isinstance(result, Tensor) else result[0]


def hub(model: str, config: str, **sizes: Any) -> nn.Module:
    import transformers

    return getattr(transformers, model)(getattr(transformers, config)(**sizes))


def timm_model(name: str, **settings: Any) -> nn.Module:
    import timm

    return timm.create_model(name, **settings)


def images(batch: int, side: int) -> Callable[[], dict[str, Tensor]]:
    return lambda: {"pixels": torch.randn(batch, 3, side, side)}


def noise(**shapes: tuple[int, ...]) -> Callable[[], dict[str, Tensor]]:
    return lambda: {name: torch.randn(shape) for name, shape in shapes.items()}


def tokens(batch: int, length: int) -> Callable[[], dict[str, Tensor]]:
    return lambda: {
        "input_ids": torch.randint(1000, 20000, (batch, length)),
        "attention_mask": (
            torch.arange(length) < torch.linspace(length, length / 2, batch)[:, None]
        ).long(),
    }


def text(model: str, config: str, **sizes: Any) -> Callable[[], nn.Module]:
    return lambda: First(hub(model, config, **sizes), "input_ids", "attention_mask")


FIELD = {
    "yolo-s": Entry(layers.Detector, images(1, 640), traced=True),
    "convnext-t": Entry(
        lambda: timm_model("convnext_tiny", ls_init_value=0.3), images(16, 224), traced=True
    ),
    "swin-t": Entry(
        lambda: timm_model("swin_tiny_patch4_window7_224"), images(16, 224), traced=True
    ),
    "sd-unet": Entry(
        layers.Denoiser, noise(latent=(2, 4, 64, 64), time=(2, 320), text=(2, 77, 768)), traced=True
    ),
    "crnn": Entry(layers.LineReader, noise(line=(16, 1, 32, 512)), traced=True),
    "hifigan": Entry(
        lambda: hub("SpeechT5HifiGan", "SpeechT5HifiGanConfig", initializer_range=0.03),
        noise(mel=(1, 400, 80)),
        traced=True,
    ),
    # It keeps the best 300 of nearly equal scores, so its error means little.
    "rt-detr": Entry(
        lambda: First(hub("RTDetrModel", "RTDetrConfig"), "pixel_values"), images(1, 640)
    ),
    "sam-encoder": Entry(
        lambda: First(
            hub("SamVisionModel", "SamVisionConfig", initializer_range=0.02), "pixel_values"
        ),
        images(1, 1024),
    ),
    "whisper-encoder": Entry(
        lambda: First(
            hub(
                "WhisperModel",
                "WhisperConfig",
                d_model=768,
                encoder_layers=12,
                encoder_attention_heads=12,
                encoder_ffn_dim=3072,
                decoder_attention_heads=12,
            ).encoder,
            "input_features",
        ),
        noise(mel=(1, 80, 3000)),
    ),
    "t5-encoder": Entry(text("T5EncoderModel", "T5Config"), tokens(8, 512)),
    "modernbert": Entry(text("ModernBertModel", "ModernBertConfig"), tokens(4, 2048)),
    "minilm": Entry(
        text(
            "BertModel", "BertConfig", hidden_size=384, num_hidden_layers=6, intermediate_size=1536
        ),
        tokens(64, 256),
    ),
}
