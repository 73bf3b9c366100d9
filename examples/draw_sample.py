"""Draw the sample page, an invoice from a made-up firm: `python examples/draw_sample.py examples/invoice.png`."""

import sys

from PIL import Image, ImageDraw, ImageFont

ITEMS = [("Wetsuit, 5 mm", 2, 189.00), ("Dive computer", 1, 329.00), ("Tank refill", 6, 8.50), ("Logbook", 3, 12.00)]
INK, FAINT, BLUE = "#1b1b1b", "#6b6b6b", "#14507a"


def draw_invoice() -> Image.Image:
    page = Image.new("RGB", (1240, 1754), "white")  # A4 at 150 dpi
    draw = ImageDraw.Draw(page)

    def write(x: int, y: int, text: str, size: int = 30, colour: str = INK, anchor: str = "ls") -> None:
        draw.text((x, y), text, colour, ImageFont.load_default(size), anchor)

    def line(y: int, cells: tuple[str, ...], colour: str = INK) -> None:
        write(120, y, cells[0], colour=colour)
        for x, cell in zip((720, 920, 1120), cells[1:], strict=True):
            write(x, y, cell, colour=colour, anchor="rs")

    write(100, 190, "INVOICE", 84, BLUE)
    write(1140, 150, "Example Dive Supply", 36, anchor="rs")
    write(1140, 195, "1 Sample Quay, Testport", 26, FAINT, "rs")
    for y, name, value in [(340, "Number", "2026-0142"), (390, "Date", "14 March 2026"), (440, "Due", "13 April 2026")]:
        write(100, y, name, colour=FAINT)
        write(280, y, value)
    draw.rectangle((100, 560, 1140, 630), BLUE)
    line(606, ("Item", "Quantity", "Price", "Amount"), "white")
    for index, (item, quantity, price) in enumerate(ITEMS):
        line(690 + 80 * index, (item, str(quantity), f"${price:.2f}", f"${quantity * price:.2f}"))
        draw.line((100, 718 + 80 * index, 1140, 718 + 80 * index), "#cccccc", 2)
    write(720, 1070, "Total", 46, BLUE, "rs")
    write(1120, 1070, f"${sum(quantity * price for _, quantity, price in ITEMS):.2f}", 46, anchor="rs")
    write(100, 1620, "A sample page: the firm and its figures are made up.", 24, FAINT)
    return page


if __name__ == "__main__":
    draw_invoice().save(sys.argv[1], optimize=True)
