"""Small stand-ins for architectures whose own libraries are not needed for anything else."""

from __future__ import annotations

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv_unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitStage(nn.Module):
    """Splits its channels, grows one half through a chain of blocks, and joins every link."""

    def __init__(self, inputs: int, outputs: int, blocks: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.enter, self.leave = conv_unit(inputs, outputs), conv_unit((2 + blocks) * half, outputs)
        self.chain = nn.ModuleList(
            nn.Sequential(conv_unit(half, half, 3), conv_unit(half, half, 3)) for _ in range(blocks)
        )

    def forward(self, x: Tensor) -> Tensor:
        links = list(self.enter(x).chunk(2, 1))
        for block in self.chain:
            links.append(links[-1] + block(links[-1]) if self.residual else block(links[-1]))
        return self.leave(torch.cat(links, 1))


class Detector(nn.Module):
    """A one-stage detector with the layer sizes of YOLOv8s."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_unit(3, 32, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_unit(c // 2, c, 3, 2), SplitStage(c, c, n, True))
            for c, n in ((64, 1), (128, 2), (256, 2), (512, 1))
        )
        self.squeeze, self.merge = conv_unit(512, 256), conv_unit(1024, 512)
        self.neck = nn.ModuleList(
            SplitStage(i, o, 1, False) for i, o in ((768, 256), (384, 128), (384, 256), (768, 512))
        )
        self.down = nn.ModuleList(conv_unit(c, c, 3, 2) for c in (128, 256))
        self.heads = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(conv_unit(c, w, 3), conv_unit(w, w, 3), nn.Conv2d(w, o, 1))
                for w, o in ((64, 64), (128, 80))
            )
            for c in (128, 256, 512)
        )
        self.bins = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.squeeze(maps[4])]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        top = self.merge(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([F.interpolate(top, scale_factor=2), maps[3]], 1))
        fine = self.neck[1](torch.cat([F.interpolate(middle, scale_factor=2), maps[2]], 1))
        middle = self.neck[2](torch.cat([self.down[0](fine), middle], 1))
        top = self.neck[3](torch.cat([self.down[1](middle), top], 1))
        cells = [
            torch.cat([part(level) for part in head], 1).flatten(2)
            for level, head in zip((fine, middle, top), self.heads, strict=True)
        ]
        boxes, classes = torch.cat(cells, 2).split((64, 80), 1)
        sides = self.bins(boxes.unflatten(1, (4, 16)).transpose(1, 2).softmax(1)).flatten(1, 2)
        return torch.cat([sides, classes.sigmoid()], 1)


def attend(q: Tensor, k: Tensor, v: Tensor, heads: int) -> Tensor:
    q, k, v = (t.unflatten(2, (heads, -1)).transpose(1, 2) for t in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, timed: bool = False) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, c), nn.SiLU(), nn.Conv2d(c, outputs, 3, padding=1))
            for c in (inputs, outputs)
        )
        self.time = nn.Linear(1280, outputs) if timed else None
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        y = self.first(x)
        if self.time is not None:
            y = y + self.time(F.silu(time))[:, :, None, None]
        return self.skip(x) + self.second(y)


class CrossBlock(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.GroupNorm(32, c), nn.Conv2d(c, c, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(c) for _ in range(3))
        self.own, self.other = (
            nn.ModuleList([*(nn.Linear(i, c, bias=False) for i in (c, s, s)), nn.Linear(c, c)])
            for s in (c, 768)
        )
        self.wide, self.narrow, self.leave = (
            nn.Linear(c, 8 * c),
            nn.Linear(4 * c, c),
            nn.Conv2d(c, c, 1),
        )

    def forward(self, x: Tensor, text: Tensor) -> Tensor:
        y = self.enter(x).flatten(2).transpose(1, 2)
        for norm, (q, k, v, out), source in zip(
            self.norms[:2], (self.own, self.other), (None, text), strict=True
        ):
            z = norm(y)
            source = z if source is None else source
            y = y + out(attend(q(z), k(source), v(source), 8))
        value, gate = self.wide(self.norms[2](y)).chunk(2, -1)
        y = y + self.narrow(value * F.gelu(gate))
        return x + self.leave(y.transpose(1, 2).reshape(x.shape))


class Denoiser(nn.Module):
    """A U-Net with the layer sizes of Stable Diffusion 1.5: heads of 40, 80 and 160."""

    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(320, 1280), nn.SiLU(), nn.Linear(1280, 1280))
        self.enter = nn.Conv2d(4, 320, 3, padding=1)
        self.down, self.up, skips, c = nn.ModuleList(), nn.ModuleList(), [320], 320
        for level, width in enumerate((320, 640, 1280, 1280)):
            for _ in range(2):
                self.down.append(self.pair(c, width, level < 3))
                skips.append(c := width)
            if level < 3:
                self.down.append(nn.ModuleList([nn.Conv2d(c, c, 3, 2, 1)]))
                skips.append(c)
        self.middle = nn.ModuleList([*self.pair(c, c, True), Residual(c, c, True)])
        for level, width in enumerate((1280, 1280, 640, 320)):
            for _ in range(3):
                self.up.append(self.pair(c + skips.pop(), width, level > 0))
                c = width
            if level < 3:
                self.up[-1].extend([nn.Upsample(scale_factor=2), nn.Conv2d(c, c, 3, padding=1)])
        self.leave = nn.Sequential(nn.GroupNorm(32, c), nn.SiLU(), nn.Conv2d(c, 4, 3, padding=1))

    @staticmethod
    def pair(inputs: int, outputs: int, attends: bool) -> nn.ModuleList:
        return nn.ModuleList(
            [Residual(inputs, outputs, True), *([CrossBlock(outputs)] if attends else [])]
        )

    def forward(self, latent: Tensor, time: Tensor, text: Tensor) -> Tensor:
        time = self.time(time)

        def through(layers: nn.ModuleList, x: Tensor) -> Tensor:
            for layer in layers:
                x = layer(x, *{Residual: [time], CrossBlock: [text]}.get(type(layer), []))
            return x

        skips = [self.enter(latent)]
        for layers in self.down:
            skips.append(through(layers, skips[-1]))
        x = through(self.middle, skips[-1])
        for layers in self.up:
            x = through(layers, torch.cat([x, skips.pop()], 1))
        return self.leave(x)


class LineReader(nn.Module):
    """Convolutions under two bidirectional LSTMs, as in CRNN text recognisers."""

    def __init__(self) -> None:
        super().__init__()
        widths = (1, 64, 128, 256, 256, 512)
        self.features = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv2d(i, o, 3, padding=1),
                    nn.BatchNorm2d(o),
                    nn.ReLU(),
                    nn.MaxPool2d((2, 2 if o < 256 else 1)),
                )
                for i, o in itertools.pairwise(widths)
            )
        )
        self.lstm, self.letters = nn.LSTM(512, 256, 2, bidirectional=True), nn.Linear(512, 97)

    def forward(self, x: Tensor) -> Tensor:
        return self.letters(self.lstm(self.features(x).squeeze(2).permute(2, 0, 1))[0])
