"""What both studies need to choose their patients."""

from collections.abc import Sequence

from ctjax.data import Cohort

_PART_SEEDS = 1_000_000  # phantoms of one part are this far from the next's


def phantom_seeds(seed: int, counts: Sequence[int]) -> list[range]:
    """Seeds to train, validate and test on, which no other part or run seed shares."""
    if max(counts) > _PART_SEEDS:
        raise ValueError(f"A split can hold at most {_PART_SEEDS:,} synthetic patients.")
    starts = [(3 * seed + part) * _PART_SEEDS for part in range(3)]
    return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]


def exclusion_notes(found: Cohort) -> list[str]:
    """Causes only, since the details name files."""
    return [f"Left out {count} file(s) or series: {cause}." for cause, count in found.causes.items()]
