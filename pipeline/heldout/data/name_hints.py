"""Inferring a hint from a column's name. A hint takes effect only if the column's values or the target confirm it."""

import re
from enum import Enum, auto
from functools import cache

from ..runtime.parsing.cells import casefold_cell


class NameHint(Enum):
    SUBJECT = auto()  # such as a patient
    SAMPLE = auto()
    ID = auto()  # any other identifier
    COUNTER = auto()
    NAME = auto()
    DATE = auto()
    CALENDAR = auto()  # a year or a day, over which the data may drift
    TIME = auto()
    ENTITY = auto()
    INPUT = auto()  # a quantity or a treatment


_ID_SUFFIX = r"( ?(#|no|nr|num|number|code|id|name|label))?"
_PATTERNS = {
    NameHint.SUBJECT: rf"(id )?(subj(ect)?|patient|participant){_ID_SUFFIX}|record ?id|(u?subj|patient\w+)id",
    NameHint.SAMPLE: rf"(sample|specimen|batch){_ID_SUFFIX}",
    NameHint.COUNTER: r"(row|obs|observation|record|serial|run|trial|rep|replicate|scan|visit|test|exp|experiment"
    rf"|point){_ID_SUFFIX}|#|n[or°º]?|s[rl]? ?no|num|number|i|index|idx|key|counter|(run |std ?)?order|rownames?"
    r"|unnamed 0",
    NameHint.ID: r"(?!(pipe|tube|bore|column|capillary) )(.* )?(id|uid|uuid|barcode|identifier)"
    r"( ?(#|no|nr|number|code))?|id (?![mcμu]m|in)[^\W\d]+|code",
    NameHint.NAME: r"(.* )?(name|label|title|remarks?|comments?|notes?|description)",
    NameHint.DATE: r"(.* )?(date|datum|fecha|timestamp|datetime|dob)( .*)?|when|taken|collected|sampled|measured",
    NameHint.CALENDAR: r"((model|study|harvest|calendar|julian) )?(year|yr|month|week|day|quarter|doy)( (no|of year))?",
    NameHint.TIME: r"(.* )?(time|year|month|week(day)?|day|dow|season|shift|hour|minute|second|step|cycle"
    r"|period)s?( .*)?|t",
    NameHint.ENTITY: r"(site|station|store|shop|region|city|country|location|sensor|machine|device|plant|well|line|unit"
    rf"|product|item|series){_ID_SUFFIX}",
    NameHint.INPUT: r"(.* )?(temp(erature)?|dose|age|conc(entration)?|level|depth|height|length|distance|size|weight"
    r"|mass|volume|speed|pressure|angle|load|ph|wavelength|variety|cultivar|genotype|strain|treatment|grade"
    r"|type|class|group|material|formulation)( .*)?|.*[(\[].+[)\]]",
}


def split_words(name: str) -> str:
    """Return a column's name in lower case, with spaces between its words."""
    return casefold_cell(re.sub(r"(?<=[a-z])(?=[A-Z])|[_:.-]", " ", name))


@cache
def get_name_hint(name: str) -> NameHint | None:
    if name in ("NO", "N"):  # nitric oxide and nitrogen; "No." and "n" are row counters
        return NameHint.INPUT
    words = split_words(name)
    return next((hint for hint, pattern in _PATTERNS.items() if re.fullmatch(pattern, words)), None)
