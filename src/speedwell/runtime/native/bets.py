"""Bets on which tags the user's expressions have.

A kernel is translated in two ways. One records the tags that each expression has had. The other bets on those: it
checks the tag there, and LLVM then drops every branch that is for another. If a bet is lost, the first takes the call.
"""

import string
from collections.abc import Mapping, Sequence

Bets = dict[tuple[str, int], int]
"""By a function's name and the number of an expression in it: a bit for each tag that it has had."""

LOST_BET = -1
MOST_TAGS_IN_A_BET = 4
LAST_TAG_IN_A_BET = 63
ANY_TAG = 2**64 - 1


def tags_to_bet_on(seen: int) -> tuple[int, ...]:
    """None, if there were too many. The last bit stands for every tag from there on."""
    tags = tuple(tag for tag in range(LAST_TAG_IN_A_BET + 1) if seen >> tag & 1)
    return () if len(tags) > MOST_TAGS_IN_A_BET or LAST_TAG_IN_A_BET in tags else tags


def joined_bets(first: Bets, second: Bets) -> Bets:
    both = {site: first.get(site, 0) | second.get(site, 0) for site in first | second}
    return {site: seen if tags_to_bet_on(seen) else ANY_TAG for site, seen in both.items() if seen}


def spelled_bets(bets: Bets) -> tuple[dict[str, str], tuple[tuple[int, ...], ...]]:
    """For a patch. A function has a letter for each expression, which counts into the groups of tags.

    `.` is any tag, and `-` is for code that was not reached.
    """
    groups = list(dict.fromkeys(filter(None, map(tags_to_bet_on, bets.values()))))[: len(string.ascii_letters)]
    letters = dict(zip(groups, string.ascii_letters, strict=False))
    texts: dict[str, str] = {}
    for (function, site), seen in sorted(bets.items()):
        texts[function] = texts.get(function, "").ljust(site, "-") + letters.get(tags_to_bet_on(seen), ".")
    return texts, tuple(groups)


def bets_spelled(texts: Mapping[str, str], groups: Sequence[Sequence[int]]) -> Bets:
    masks = {letter: sum(1 << tag for tag in tags) for letter, tags in zip(string.ascii_letters, groups, strict=False)}
    return {
        (function, site): masks.get(letter, ANY_TAG)
        for function, text in texts.items()
        for site, letter in enumerate(text)
        if letter != "-"
    }
