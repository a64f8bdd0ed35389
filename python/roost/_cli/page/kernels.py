"""A profile's kernels in one list, as the page shows them."""

from dataclasses import dataclass

import roost
from roost._cli.timeline import Span, lay_out
from roost._profile import label_of

# A kernel takes the colour of the first kind that has one of its ops.
KINDS = {
    "attention": {"Attention"},
    "convolution": {"Conv"},
    "matmul": {"MatMul"},
    "reduction": {"Norm", "Softmax", "Reduce", "Pool", "Scan", "Sort"},
}
OTHER_KIND = "elementwise"


@dataclass(frozen=True)
class Shown:
    kernel: roost.Profile.Kernel
    label: str
    kind: str
    runs: int
    place: Span
    """Its part of the chart, from 0 to 1, when all kernels get equal parts."""
    span: Span
    """Its part of the time; or its place, if there are no times."""

    @property
    def share(self) -> float:
        return self.span.end - self.span.start

    @property
    def seconds(self) -> float:
        return (self.kernel.seconds or 0) * self.runs

    @property
    def ops(self) -> str:
        return self.kernel.operation.partition(" -> ")[0]


def by_segment(profile: roost.Profile) -> list[list[Shown]]:
    count = sum(len(segment.kernels) for segment in profile.segments)
    segments: list[list[Shown]] = []
    position = 0
    for number, spans in enumerate(lay_out(profile)):
        segment = profile.segments[number]
        segments.append([])
        for index, (kernel, span) in enumerate(zip(segment.kernels, spans, strict=True)):
            place = Span(position / count, (position + 1) / count)
            part = Span(*(x / profile.seconds for x in span)) if profile.seconds else place
            label = label_of(profile, number, index)
            segments[-1].append(Shown(kernel, label, _kind_of(kernel), segment.runs, place, part))
            position += 1
    return segments


def _kind_of(kernel: roost.Profile.Kernel) -> str:
    words = set(kernel.operation.split())
    return next((kind for kind, ops in KINDS.items() if ops & words), OTHER_KIND)
