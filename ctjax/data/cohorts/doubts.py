"""Whether the names of an anonymous archive's folders could tell its patients apart in a second way."""

import collections
import re
from collections.abc import Sequence

_PATIENT = r"p|pt|pat|patient|sub|subj|subject|case|id|anon|anonymous|participant"
_SCAN = r"s|se|ser|series|st|study|scan|ses|session|visit|exam|phase|recon|run|acq|t|v|tp|week|day|month"
_SCAN_WORD = re.compile(
    rf"({_SCAN})\d*|[a-z]{{1,2}}\d\d[a-z]|fc\d\d|\d+(kvp?|kev|mas?)|art(erial)?|ven(ous)?|portal|pv|delay(ed)?|late"
    r"|native|plain|(non|un|pre|post)?(contrast|enhanced|op|treatment)?|ncct|cect|cta|base(line)?|follow(up)?|up|fu"
    r"|bone|lung|brain|head|chest|abdomen|pelvis|body|smooth|std|axial|[ie]ns?p\w*tion|expiration|original|0000"
)


def in_doubt(texts: Sequence[str], guesses: Sequence[str], owners: Sequence[int]) -> set[int]:
    """The series that share a word with another owner's, where that could as well be the patient's name.

    `texts` are the series' paths, and `guesses` the part of them that was taken for its patient. So
    arterial/p07 and venous/p07 are in doubt, and p07/arterial and p08/arterial are not.
    """
    paths, ids = [_tokens(text) for text in texts], [_tokens(guess) for guess in guesses]
    holders = collections.defaultdict(list)
    for i, path in enumerate(paths):
        for word in path:
            holders[word].append(i)
    doubted: set[int] = set()
    for word, sharing in holders.items():
        if len(sharing) < len(paths) and len({owners[i] for i in sharing}) > 1:
            common = set.intersection(*(ids[i] for i in sharing))
            # Within one name, such as john_doe, a tie is no reason for doubt.
            claim = _likelihood(word) - 0.01 * (word in common)
            if any(claim >= max(map(_likelihood, ids[i] - common), default=-1) for i in sharing):
                doubted.update(sharing)
    return doubted


def _tokens(text: str) -> set[str]:
    """A prefix stays with its number, as in patient_07."""
    joined = re.sub(rf"(?<![^\W_])({_PATIENT}|{_SCAN})[-_. ]+(?=\d)", r"\1", text.casefold())
    return set(re.findall(r"[^\W_]+", joined))


def _likelihood(word: str) -> float:
    """How like a patient's id a word is: p07, then long numbers, short ones, other words and dates."""
    if re.fullmatch(rf"({_PATIENT})\d+[a-z]?", word):
        return 3
    if _SCAN_WORD.fullmatch(word):
        return -1
    n_digits = 0 if re.fullmatch(r"(19|20)\d\d([01]\d[0-3]\d)?", word) else len(re.findall(r"\d", word))
    return min(n_digits, 9) / 4
