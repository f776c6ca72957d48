"""The bar chart of speed-ups."""

import pathlib

COLOURS = {"fastest framework": "#1f6fb2", "plain loop": "#e08a1e"}


def write_chart(path: pathlib.Path, speedups: dict[str, tuple[float, float]], caption: str) -> None:
    """For each case, how many times faster gatherfuse is than each of COLOURS."""
    left, top, row, width = 120, 56, 28, 520
    most = int(max(max(pair) for pair in speedups.values())) + 1
    bottom = top + row * len(speedups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{bottom + 50}"',
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-size="15" font-weight="bold">How many times faster gatherfuse is</text>',
        f'<text x="12" y="{bottom + 40}" fill="#555">{caption}</text>',
    ]
    for i, (label, colour) in enumerate(COLOURS.items()):
        parts.append(f'<rect x="{left + 210 * i}" y="34" width="11" height="11" fill="{colour}"/>')
        parts.append(f'<text x="{left + 210 * i + 16}" y="44">than the {label}</text>')
    for tick in range(most + 1):
        x = left + width * tick / most
        parts.append(f'<path d="M{x:.1f} {top - 4}V{bottom}" stroke="{"#333" if tick == 1 else "#e4e4e4"}"/>')
        parts.append(f'<text x="{x:.1f}" y="{bottom + 15}" text-anchor="middle">{tick}x</text>')
    for i, (case, pair) in enumerate(speedups.items()):
        y = top + row * i
        parts.append(f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{case}</text>')
        for j, (speedup, colour) in enumerate(zip(pair, COLOURS.values(), strict=True)):
            length = width * speedup / most
            parts.append(f'<rect x="{left}" y="{y + 11 * j}" width="{length:.1f}" height="10" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 4:.1f}" y="{y + 11 * j + 9}" font-size="10">{speedup:.1f}</text>')
    path.write_text("\n".join([*parts, "</svg>\n"]))
