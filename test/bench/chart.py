"""A bar chart as a small SVG file."""

from collections.abc import Mapping
from html import escape
from pathlib import Path

WIDTH, LABELS, BARS, ROW, TOP = 760, 250, 430, 26, 44


def draw_bars(path: Path, title: str, values: Mapping[str, float], highlight: str) -> None:
    """Bars whose labels start with the highlight get a colour."""
    height = TOP + ROW * len(values) + 12
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (label, value) in enumerate(sorted(values.items(), key=lambda item: -item[1])):
        y = TOP + ROW * row
        length = round(BARS * value / max(values.values()))
        colour = "#1f6fb2" if label.startswith(highlight) else "#a0a7ad"
        lines += [
            f'<text x="{LABELS - 8}" y="{y + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{length}" height="19" fill="{colour}"/>',
            f'<text x="{LABELS + length + 6}" y="{y + 14}">{value:,.0f}</text>',
        ]
    path.write_text("\n".join([*lines, "</svg>\n"]))
    print(f"  chart: {path}")
