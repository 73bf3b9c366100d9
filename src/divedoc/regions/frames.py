"""The frame that loc tokens are fractions of: the page itself, or the canvas that the model sees."""

from ..base.boxes import parse_page_size
from ..base.errors import naming, shown
from ..base.settings import Settings, Size
from ..pixels.plan import Plan, plan_page


def region_plan(page_size: Size, frame: str, settings: Settings) -> Plan:
    """The plan that maps the page into that frame."""
    width, height = page = parse_page_size(page_size)
    if frame == "page":
        return Plan(page, rotate=False, steps=(), size=page, corner=(0, 0), canvas=page)
    if frame != "canvas":
        raise ValueError(f"region_frame must be 'page' or 'canvas', not {shown(frame)}")
    if settings.random_padding:
        raise ValueError("with random_padding a page has no fixed place on the canvas; use region_frame='page'")
    with naming(f"a page of {width:g}x{height:g}"):
        return plan_page(page, settings)
