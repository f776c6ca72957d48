"""The bar chart of speed-ups."""

import math
import pathlib

WIDTH, LABELS, TOP, ROW = 300, 122, 66, 17
# The axis is logarithmic, so that a loss is as long as the same gain.
LEAST, MOST = 0.25, 8


def panel(left: int, title: str, speedups: dict[str, float]) -> list[str]:
    def x_of(speedup: float) -> float:
        share = math.log(min(max(speedup, LEAST), MOST) / LEAST, MOST / LEAST)
        return left + LABELS + share * (WIDTH - LABELS - 28)

    bottom = TOP + ROW * len(speedups)
    parts = [f'<text x="{left + 12}" y="{TOP - 16}" font-weight="bold">{title}</text>']
    for tick in (0.5, 1, 2, 4, 8):
        parts.append(f'<path d="M{x_of(tick):.1f} {TOP - 4}V{bottom}" stroke="{"#333" if tick == 1 else "#e4e4e4"}"/>')
        parts.append(f'<text x="{x_of(tick):.1f}" y="{bottom + 14}" text-anchor="middle">{tick}x</text>')
    for i, (case, speedup) in enumerate(speedups.items()):
        y, (start, end) = TOP + ROW * i, sorted((x_of(1), x_of(speedup)))
        weight = "bold" if i + 1 == len(speedups) else "normal"
        colour = "#1f6fb2" if speedup >= 1 else "#d2561e"
        parts.append(
            f'<text x="{left + LABELS - 2}" y="{y + 10}" text-anchor="end" font-weight="{weight}">{case}</text>'
        )
        parts.append(f'<rect x="{start:.1f}" y="{y}" width="{end - start:.1f}" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{end + 4:.1f}" y="{y + 10}" font-weight="{weight}">{speedup:.2f}</text>')
    return parts


def write_chart(path: pathlib.Path, panels: dict[str, dict[str, float]]) -> None:
    """A panel for each comparison, with a bar for each case. The last of each is their mean."""
    height = TOP + ROW * max(map(len, panels.values())) + 24
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH * len(panels)}" height="{height}"',
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-size="15" font-weight="bold">How many times faster gatherfuse is than</text>',
    ]
    for i, (title, speedups) in enumerate(panels.items()):
        parts += panel(WIDTH * i, title, speedups)
    path.write_text("\n".join([*parts, "</svg>\n"]))
