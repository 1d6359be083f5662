"""Count the programs that are built again and again from one source."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..registry.sites import Site
from .growth import FEW
from .values import Rebuild, SiteReader

_MOST_RECIPES = 10_000


class Builds:
    def __init__(self) -> None:
        self._by_recipe: dict[int, tuple[Site | None, int, float]] = {}

    def add(self, recipe: int, site: Site | None, seconds: float) -> None:
        if len(self._by_recipe) > _MOST_RECIPES:  # generated sources
            repeated = [each for each in self._by_recipe.copy().items() if each[1][1] > 1]
            self._by_recipe = dict(repeated[: _MOST_RECIPES // 2])
        _, count, total = self._by_recipe.get(recipe, (None, 0, 0.0))
        self._by_recipe[recipe] = site, count + 1, total + seconds

    def repeated(self) -> tuple[Rebuild, ...]:
        sites = SiteReader()
        found = self._by_recipe.copy().values()
        return by_site((Rebuild(sites[site], 1, n, s) for site, n, s in found if n >= FEW), sum)


def by_site(
    rebuilds: Iterable[Rebuild], join_sources: Callable[[Iterable[int]], int]
) -> tuple[Rebuild, ...]:
    """Add up those of each site, and put the slowest first."""
    alike: dict[object, list[Rebuild]] = {}
    for each in rebuilds:
        alike.setdefault(each.site, []).append(each)
    sums = (
        Rebuild(
            found[0].site,
            join_sources(each.sources for each in found),
            sum(each.count for each in found),
            sum(each.seconds for each in found),
        )
        for found in alike.values()
    )
    return tuple(sorted(sums, key=lambda rebuild: -rebuild.seconds))
