"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5 and 1 234,5; (4.5) and 4.5- for -4.5."""

import logging
from dataclasses import replace

from monitor.base.errors import SourceError
from monitor.source.files.csv.cells import Ambiguous, Cells
from monitor.source.files.local_sql import literal

log = logging.getLogger(__name__)
_SPACES = " \u00a0\u202f\u2009'’"
_OTHER = {".": ",", ",": "."}
_EITHER = r"[-+−(]?[1-9]\d{0,2}[.,]\d{3}[-)]?"
_LEDGER_MINUS = r"\(.*\)|.*-"
_NOT_FINITE = r"(?i)[-+]?(nan|inf|infinity)"


def _spelling(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER[mark]}{_SPACES}]\d{{2,3}})*[{_OTHER[mark]}{_SPACES}]\d{{3}}"
    size = rf"((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)"
    return rf"[-+−]?{size}([eE][-+]?\d+)?|\({size}\)|{size}-"


ANY_NUMBER = f"{_spelling('.')}|{_spelling(',')}|{_NOT_FINITE}"


def shown_mark(cells: Cells, given: str | None) -> str | None:
    """The decimal mark that some cell proves."""
    proofs = {}
    for mark, other in _OTHER.items():
        # The cheap test first: most cells hold no comma, and most columns none.
        could = f"contains({cells.sql}, ',') OR {cells.sql} LIKE '%.%.%'" if mark == "," else "true"
        only = f"{cells.matches(_spelling(mark))} AND NOT {cells.matches(_spelling(other))}"
        if proof := cells.first(f"CASE WHEN {could} THEN {only} END"):
            proofs[mark] = proof
    if len(proofs) > 1:
        mixed = f'{cells.quote(proofs["."])} has a decimal point, and "{proofs[","][:60]}" a decimal comma'
        raise SourceError(f"{cells.path}: {mixed}. Write them all one way")
    if given and _OTHER[given] in proofs:
        doubt = f'{cells.quote(proofs[_OTHER[given]])} does not fit `decimal: "{given}"`'
        raise Ambiguous(cells.path, doubt, "decimal", {_OTHER[given]: "as that number is written"})
    return next(iter(proofs), None)


def assumed_mark(cells: Cells, separator: str) -> str:
    """The mark for a column where nothing proves one: a point, unless that would be a guess."""
    # Where the comma is the decimal mark, programs do not also separate fields with it.
    doubtful = f"contains({cells.sql}, ',')" if separator == "," else "true"
    if cell := cells.first(f"CASE WHEN {doubtful} THEN {cells.matches(_EITHER)} END"):
        choices = {mark: f"it is {cell.replace(other, '').replace(mark, '.')}" for mark, other in _OTHER.items()}
        raise Ambiguous(cells.path, f"{cells.quote(cell)} can be read as two numbers", "decimal", choices)
    return "."


def number_sql(cells: Cells, mark: str) -> str:
    """NULL for a null spelling. Other text is NaN, so that its pair is left out and counted."""
    narrow = replace(cells, sql=f"translate({cells.sql}, '０１２３４５６７８９．，－', '0123456789.,-')")
    signs = f"CASE WHEN {narrow.matches(_LEDGER_MINUS)} THEN '-' ELSE '' END"
    replaced = literal("−" + mark + _OTHER[mark] + _SPACES + "()")  # by a minus and a point; the rest is dropped
    plain = f"{signs} || translate(rtrim({narrow.sql}, '-'), {replaced}, '-.')"
    spelled = f"CASE WHEN {narrow.matches(_spelling(mark))} THEN TRY_CAST({plain} AS DOUBLE) END"
    direct = f"TRY_CAST({cells.sql} AS DOUBLE)"
    if mark == ",":
        direct = f"CASE WHEN NOT contains({cells.sql}, '.') THEN TRY_CAST(replace({cells.sql}, ',', '.') AS DOUBLE) END"
    if cells.first(f"CASE WHEN {direct} IS NULL THEN NOT {cells.is_null} END") is None:
        return direct  # many times quicker
    flag = f"CASE lower({cells.sql}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    return f"coalesce({direct}, {spelled}, {flag}, CASE WHEN NOT {cells.is_null} THEN 'NaN'::DOUBLE END)"


def report_strays(cells: Cells, number: str) -> None:
    stray = f"CASE WHEN isnan({number}) THEN NOT {cells.matches(_NOT_FINITE)} END"
    found = cells.by_file(stray, f"isfinite({number})")
    for title, cell, count, numbers in found:
        if count > 1 and not numbers:
            advice = "Convert it with {sql: …}"
            raise SourceError(f"{title}: {cells.quote(cell)} is not a number, nor is any other. {advice}")
    for title, cell, count, _ in found:
        log.warning("%s: %d cell(s) such as %s are not numbers, and are left out", title, count, cells.quote(cell))
