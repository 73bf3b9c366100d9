"""The stated limits on input."""

from .errors import BadValue, shown

MAX_PAGE_PIXELS = 210_000_000
MAX_ASPECT_RATIO = 100
MAX_FILE_PAGES = 10_000
MAX_ROW_PAGES = 32
MAX_ROW_CHARACTERS = 1_000_000
MAX_NESTING = 16
MAX_DOWNLOAD_BYTES = 256 * 2**20
DOWNLOAD_SECONDS = 30.0


def check_page_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise BadValue(f"is {width}x{height} pixels, so it shows nothing; check the crop or the file it came from")
    if width * height > MAX_PAGE_PIXELS:
        raise BadValue(
            f"is {width}x{height} pixels, over the limit of {MAX_PAGE_PIXELS // 10**6} megapixels a page; scale it down"
        )
    check_aspect_ratio(width, height)


def check_aspect_ratio(width: float, height: float) -> None:
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise BadValue(
            f"is {width:g}x{height:g}, over the aspect ratio limit of {MAX_ASPECT_RATIO}:1; cut it into shorter pages"
        )


def check_file_pages(count: int) -> None:
    if count > MAX_FILE_PAGES:
        raise BadValue(f"has more pages than the limit of {MAX_FILE_PAGES:,} a file; split it into smaller files")


def check_row_pages(count: int, limit: int = MAX_ROW_PAGES) -> None:
    if count > limit:
        raise BadValue(
            f"has {count:,} pages, over the limit of {limit} a row; "
            "pick some with load_pages(source, pages=...), or spread them over several rows"
        )


def check_row_characters(count: int) -> None:
    if count > MAX_ROW_CHARACTERS:
        raise BadValue(f"has {count:,} characters, over the limit of {MAX_ROW_CHARACTERS:,} a row; split its text")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {shown(value)}")
    if value.__index__() < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
