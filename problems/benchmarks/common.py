"""Put a benchmark's results into the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def seconds(value):
    """A time to three digits, in the unit that suits it."""
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def ratio(value):
    return f"{value:,.0f}×" if value >= 10 else f"{value:.1f}×" if value >= 0.95 else f"{value:.2g}×"


def _block(name):
    """The page of docs/ that holds these figures, and the pattern that finds them in it."""
    block = re.compile(rf"(<!-- figures: {re.escape(name)} -->\n)(.*?)(<!-- end -->)", re.DOTALL)
    pages = [page for page in DOCS.glob("*.md") if block.search(page.read_text("utf-8"))]
    if len(pages) != 1:
        raise LookupError(f"exactly one page of docs/ must hold the figures {name!r}, but {len(pages)} do")
    return pages[0], block


def published(name):
    """The rows that `publish` last wrote."""
    page, block = _block(name)
    lines = block.search(page.read_text("utf-8"))[2].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def publish(name, header, rows):
    """Print a table, and write it between ``<!-- figures: name -->`` and ``<!-- end -->`` in docs/."""
    lines = [header, ["---"] * len(header), *rows]
    table = "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)
    print(f"\n{name}\n{table}", flush=True)
    page, block = _block(name)
    page.write_text(block.sub(lambda match: match[1] + table + match[3], page.read_text("utf-8")), "utf-8")


def save_picture(name, figure):
    """Write a matplotlib figure to docs/images/."""
    figure.savefig(DOCS / "images" / f"{name}.png", dpi=110)
