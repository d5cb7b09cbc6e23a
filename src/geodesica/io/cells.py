"""How one line of a table falls into cells, and whether they are numbers, names or units."""

import csv
import re

Separator = str | None
"""None stands for any run of blanks."""

GAP = re.compile(r"(?i)|n/?a|null|none|-+|\?|#.*")
_ERROR_CELL = r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)"  # a spreadsheet's, which is no comment
_COMMENT_LINE = re.compile(rf'[\s"]*(?!{_ERROR_CELL})[#%]')
_COMMENT = re.compile(rf"(?:(?<=\d)\s+(?!{_ERROR_CELL})#|\s#\s).*")
_NUMERIC = re.compile(r"(?i)[-+(]?[.,]?\d|(n/?a|nan|-|\?)$|#")  # a number, a damaged one or a gap
_ANY_SEPARATOR = re.compile(r"[\s,;|]+")
_PADDED_TITLE = re.compile(r"\w+ [\w ]+[,;]{2,}")  # one cell, in a spreadsheet's row
_BRACKETS = re.compile(r"\[[^][]*\]|\([^()]*\)")
_SUBSCRIPT = re.compile(r"(?: ?[(\[](?=[wxyz])|(?<![wxyz ])[(\[])([wxyz\d])[)\]]")  # "Position (x)", "q[0]"
_IN_UNIT = re.compile(r" in (?:[mckµ]?m|(?:milli)?met(?:er|re)s)\b")
_AXIS_FIRST = re.compile(r"([wxyz])(?:_|(?=q$|pos|rot|coord))(.+)")
_LEAD_IN = re.compile(r'^[#%/ "]*(?:[\w ]{1,40}[:=] +)?')  # as in "# columns: x y z"
_PUNCTUATION = re.compile(r"[\W_]+")
_LENGTH_UNIT = re.compile(r"_[mckuµ]?m$")
_UNIT = re.compile(
    r"[-:=]*|units?:?|°|([mckuµμn]?[ms]|(milli|centi|micro|nano)?(met(er|re)|second)s?|sec|rad(ians?)?|deg(rees?)?|px)"
    r"(\^?-?[12²]|[ /*·]m?[ms]){0,3}"
)


def split_row(row: str, separator: Separator) -> list[str]:
    """The cells, without their quotation marks and the blanks around them."""
    if '"' not in row or len(row) > csv.field_size_limit():
        return [cell.strip() for cell in row.split(separator)] if separator else row.split()
    reader = csv.reader(
        [row if separator else " ".join(row.split())], delimiter=separator or " ", skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader)]


def to_number(cell: str) -> float | None:
    """With either decimal mark."""
    try:
        return float(cell.replace(",", ".")) if cell.isascii() and "_" not in cell else None
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return to_number(cell) is not None


def is_label(cell: str) -> bool:
    """Text with at most one number in it, such as "left eye" or "point 2"."""
    return not is_number(cell) and any(map(str.isalpha, cell)) and sum(map(is_number, _ANY_SEPARATOR.split(cell))) < 2


def are_labels(cells: list[str]) -> bool:
    """Whether these cells of one column hold text, and not numbers with gaps."""
    return not any(map(is_number, cells)) and any(is_label(cell) and not GAP.fullmatch(cell) for cell in cells)


def is_comment(text: str) -> bool:
    return bool(_COMMENT_LINE.match(text))


def without_comment(row: str) -> str:
    """Between quotation marks, # is text."""
    found = _COMMENT.search(re.sub('"[^"]*"', lambda cell: "_" * len(cell[0]), row)) if "#" in row else None
    return row[: found.start()] if found else row


def _unquoted(text: str) -> str:
    return re.sub('"[^"]*"', "", text) if '"' in text else text


def likeliest_mark(text: str) -> Separator:
    """The separator of a line that holds no decimal commas, such as a header."""
    bare = _unquoted(text)
    mark = max("\t;|,", key=lambda mark: min(bare.count(mark), 2))
    return mark if mark in bare else None


def separator_of(row: str) -> Separator:
    """That of a row of numbers and labels."""
    for mark in ";|":
        if mark in row and any(map(is_number, split_row(row, mark))):
            return mark
    cells = split_row(row.rstrip(), "\t") if "\t" in row else []
    if len(cells) > 2 and any(map(is_label, cells)) and all(len(cell.split()) == 1 or is_label(cell) for cell in cells):
        return "\t"
    # Commas are decimal if blanks separate the numbers that lie between them.
    cells = split_row(row, ",") if "," in _unquoted(row) else []
    return "," if len(cells) > 1 and all(len(cell.split()) < 2 or is_label(cell) for cell in cells) else None


def looks_like_numbers(text: str) -> bool:
    """A damaged first row counts too, so that it is reported and not taken for a title."""
    row = without_comment(text)
    separator = separator_of(row)
    if _PADDED_TITLE.fullmatch(row):
        return False
    parts = (
        [cell] if is_number(cell) or is_label(cell) else _ANY_SEPARATOR.split(cell)
        for cell in split_row(row, separator)
    )
    cells = [cell for part in parts for cell in part if cell]
    others = [cell for cell in cells if not is_number(cell)]
    gaps_only = bool(cells) and is_number(cells[0]) and all(map(GAP.fullmatch, others))
    return gaps_only or (len(cells) - len(others) >= 3 and len(others) < (0.5 if separator else 0.4) * len(cells))


def has_same_columns(text: str, row: str) -> bool:
    """Whether a line ends like the row below it, or differs from it in one cell. Then it is no title either."""
    separator = separator_of(row)
    numeric = _NUMERIC.match if separator and not is_row_of_units(text) else is_number
    above, below = ([bool(numeric(cell)) for cell in split_row(line, separator)] for line in (text, row))
    if is_comment(text) or sum(above) < 2:
        return False
    if len(above) < len(below):
        return bool(separator) and above == below[: len(above)]
    if len(above) > len(below):  # a label of several words, between blanks
        return not all(below) and below in (above[: len(below)], above[-len(below) :])
    return sum(a != b for a, b in zip(above, below, strict=True)) < 2


def names_in(text: str) -> list[list[str]]:
    """Each way to read a line as the names of columns: in lower case, without units, and with _ between words."""
    bare = _IN_UNIT.sub("", _BRACKETS.sub("", _SUBSCRIPT.sub(r"_\1", text.lower())))
    bare = _LEAD_IN.sub("", bare.replace('"', ""))
    mark = likeliest_mark(bare)
    ways = [bare.rstrip(mark + " ").split(mark)] if mark else []
    if (words := [word for word in _ANY_SEPARATOR.split(bare) if word]) not in ways:
        ways.append(words)
    return [_axes_last([_LENGTH_UNIT.sub("", _PUNCTUATION.sub("_", name).strip("_")) for name in way]) for way in ways]


def _axes_last(names: list[str]) -> list[str]:
    """x_world becomes world_x, if there is a z_world."""
    found = list(map(_AXIS_FIRST.fullmatch, names))
    stems = {match[2] for match in found if match and match[1] == "z"}
    return [f"{m[2]}_{m[1]}" if m and m[2] in stems else name for name, m in zip(names, found, strict=True)]


def is_subtitle(text: str) -> bool:
    """Whether a line below a header holds only words, so that it is no row, however damaged."""
    row = split_row(text, mark := likeliest_mark(text))
    if mark is None and len(row) > 1 and row[-1].isdecimal():  # as "Trial 2"
        row.pop()
    return all(is_label(cell) and not _NUMERIC.match(cell) and not GAP.fullmatch(cell) for cell in row)


def is_row_of_units(text: str) -> bool:
    """Or a rule below the header."""
    bare = _BRACKETS.sub("", text.lower())
    return all(map(_UNIT.fullmatch, split_row(bare, likeliest_mark(bare))))
