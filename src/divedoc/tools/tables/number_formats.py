"""A cell's value as an English Excel shows it, for the formats whose result is certain.

PyPI has no maintained library for Excel's format codes, so this covers the common ones and gives None for the rest.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext

from openpyxl.styles.numbers import BUILTIN_FORMATS

# Excel picks these itself for what looks like a date, such as 1-2, and shows them by the reader's regional settings.
REGIONAL_DATE_FORMATS = {BUILTIN_FORMATS[number] for number in (14, 15, 16, 17, 22)}
SIGNIFICANT_DIGITS = 15  # Excel keeps no more.

TOKEN = re.compile(r'(?i)"[^"]*"|[\\_*].|\[[^]]*]|general|am/pm|y+|m+|d+|h+|s+|[#0][#0,]*(?:\.[#0]*)?|.')
COLOUR = re.compile(r"(?i)\[(black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)]")
CURRENCY_AND_LOCALE = re.compile(r"\[\$(?P<currency>[^-]*)(?:-(?P<locale>.+))?]")
ENGLISH_LOCALE = re.compile(r"(?i)[0-9a-f]{1,2}09|en-[a-z]+")
DIGITS = re.compile(r"(?P<whole>[#0]+(?:,[#0]+)*)(?:\.(?P<zeros>0*)(?P<optional>#*))?")
PLAIN_CHARACTERS = frozenset(" $€£¥+-():")

Section = list[str]  # the tokens of a format between two semicolons


def formatted(value: object, number_format: str) -> str | None:
    """
    >>> formatted(2.5, "0"), formatted(-7, "000"), formatted(1280.5, '"$"#,##0.00'), formatted(0.5, "# ?/?")
    ('3', '-007', '$1,280.50', None)
    """
    sections: list[Section] = [[]]
    for token in TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        elif not COLOUR.fullmatch(token):
            sections[-1].append(token)
    text_section = sections.pop() if "@" in sections[-1] else ["@"]
    if isinstance(value, str):
        return _joined([value if token == "@" else _literal(token) for token in text_section])
    if re.search(r"\[[<>=]", number_format):  # Conditions choose the section.
        return None
    sections = sections or [["General"]]
    if isinstance(value, (int, float)):
        return _number(Decimal(f"{value:.{SIGNIFICANT_DIGITS}g}"), sections)
    if isinstance(value, (date, time)) and number_format not in REGIONAL_DATE_FORMATS:
        return _date(value, sections[0])
    return None


def _joined(parts: list[str | None]) -> str | None:
    return None if None in parts else "".join(map(str, parts))


def _literal(token: str) -> str | None:
    if token[0] in "_*":  # padding, which only lines up a column
        return ""
    if token[0] in '"\\':
        return token[1:-1] if token[0] == '"' else token[1:]
    if match := CURRENCY_AND_LOCALE.fullmatch(token):
        return match["currency"]
    return token if token in PLAIN_CHARACTERS else None


def _number(number: Decimal, sections: list[Section]) -> str | None:
    """The sections are for positive numbers, negative ones and zero."""
    if not number.is_finite() or number.adjusted() >= SIGNIFICANT_DIGITS:  # Its last digits are already lost.
        return None
    has_own_section = number < 0 and len(sections) > 1
    section = sections[1] if has_own_section else sections[2] if number == 0 and len(sections) > 2 else sections[0]
    magnitude = abs(number) * 100 ** section.count("%")
    parts, digits = [], []
    for token in section:
        if token[0] in "#0" or token.lower() == "general":
            digits.append(_digits(magnitude, token))
            parts.append(digits[-1])
        elif token == "?" and not any(other[0] in "#0" for other in section) and number == 0:
            parts.append("")  # The accounting formats pad their dash for zero with it.
        else:
            parts.append(token if token == "%" else _literal(token))
    text = _joined(parts)
    if not text or len(digits) > 1:  # The value is hidden, or its digits are spread out, as in 000-000.
        return None
    rounds_to_zero = bool(digits) and not str(digits[0]).strip("0.,")
    return f"-{text}" if number < 0 and not has_own_section and not rounds_to_zero else text


def _digits(magnitude: Decimal, token: str) -> str | None:
    if token.lower() == "general":  # as in the formula bar, since the cell shows fewer digits in a narrow column
        return f"{magnitude.normalize():f}"
    pattern = DIGITS.fullmatch(token)
    if not pattern:
        return None
    least_decimals, optional_decimals = len(pattern["zeros"] or ""), len(pattern["optional"] or "")
    with localcontext() as context:
        context.rounding = ROUND_HALF_UP
        whole, _, decimals = f"{magnitude:.{least_decimals + optional_decimals}f}".partition(".")
    whole = whole.lstrip("0").zfill(len(pattern["whole"].replace(",", "").lstrip("#")))
    if "," in token:
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    return f"{whole}.{decimals.rstrip('0').ljust(least_decimals, '0')}" if "." in token else whole


def _date(value: date | time, section: Section) -> str | None:
    locales = [match["locale"] for match in map(CURRENCY_AND_LOCALE.fullmatch, section) if match]
    if not all(ENGLISH_LOCALE.fullmatch(locale or "") for locale in locales):
        return None
    codes = [token.lower() for token in section]
    fields = _date_fields(value, has_twelve_hours="am/pm" in codes)
    units = [(index, code[0]) for index, code in enumerate(codes) if code[0] in "ymdhs"]
    for position, (index, unit) in enumerate(units):
        follows_hours = position > 0 and units[position - 1][1] == "h"
        precedes_seconds = position + 1 < len(units) and units[position + 1][1] == "s"
        if unit == "m" and (follows_hours or precedes_seconds):
            codes[index] = codes[index].replace("m", "n")  # minutes
    return _joined([fields.get(code) or _literal(token) for code, token in zip(codes, section, strict=True)])


def _date_fields(value: date | time, *, has_twelve_hours: bool) -> dict[str, str]:
    """What each code shows, with n for minutes. A bare time has no date to show."""
    day = date.min if isinstance(value, time) else value
    clock = value if isinstance(value, time) else value.time() if isinstance(value, datetime) else time()
    moment = datetime.combine(day, clock)
    if moment.date() < date.max:  # Excel rounds to the second.
        moment += timedelta(seconds=0.5)
    hour = int(f"{moment:%I}") if has_twelve_hours else moment.hour
    numbers = {"h": hour, "n": moment.minute, "s": moment.second}
    fields = {"am/pm": f"{moment:%p}", "/": "/", ".": ".", ",": ","}
    if not isinstance(value, time):
        numbers |= {"m": moment.month, "d": moment.day}
        names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
        fields |= {code: moment.strftime(directive) for code, directive in names.items()}
    for code, number in numbers.items():
        fields |= {code: str(number), code * 2: f"{number:02}"}
    return fields
