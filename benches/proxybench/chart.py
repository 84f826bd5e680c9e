"""The chart: CPU time per request, for the work that has a target."""

from collections.abc import Iterator, Sequence
from html import escape

from .results import Traffic
from .rounds import Series, cpu
from .tables import amount

WIDTH, LEFT, LONGEST = 760, 330, 340
TOP, LINE, GAP = 72, 20, 16
# It paints its own background, because an image cannot know the colour of the page around it.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #ffffff; stroke: #d1d9e0 }
.title { font-size: 16px; font-weight: 600 }
.own { font-weight: 600 }
.quiet { fill: #59636e }
.fetchgate { fill: #0969da }
.other { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .page { fill: #0d1117; stroke: #3d444d }
  .quiet { fill: #9198a1 }
  .fetchgate { fill: #4493f8 }
  .other { fill: #59636e }
}
"""


def draw(results: Sequence[Traffic]) -> str:
    shapes: list[str] = []
    y = TOP
    for result in results:
        shapes += group(result, y)
        y += len(result.samples) * LINE + GAP
    title = "Proxy CPU time per request"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}"'
            f' viewBox="0 0 {WIDTH} {y}" role="img">',
            f"<title>{title}</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="page" x="0.5" y="0.5" width="{WIDTH - 1}" height="{y - 1}" rx="6"/>',
            text(20, 30, title, "title"),
            text(20, 50, "Medians. Shorter is better. Each group has its own scale.", "quiet"),
            *shapes,
            "</svg>\n",
        ]
    )


def group(result: Traffic, top: int) -> Iterator[str]:
    costs = {name: cpu(samples).median for name, samples in result.samples.items()}
    yield text(20, top + 12, result.label, "work")
    for index, (name, cost) in enumerate(costs.items()):
        y, length = top + index * LINE, round(LONGEST * cost / max(costs.values()))
        bar, label = ("fetchgate", "own") if name == "fetchgate" else ("other", "quiet")
        yield text(LEFT - 8, y + 12, name, label, anchor="end")
        yield f'<rect class="{bar}" x="{LEFT}" y="{y}" width="{length}" height="15" rx="2"/>'
        yield text(LEFT + length + 6, y + 12, amount(Series([cost]), "seconds"), label)


def text(x: int, y: int, words: str, style: str, anchor: str = "start") -> str:
    return f'<text class="{style}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
