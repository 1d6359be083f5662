"""Count the programs that are built again and again from one source."""

from __future__ import annotations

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
        found = sorted(self._by_recipe.copy().values(), key=lambda each: -each[2])
        return tuple(Rebuild(sites[site], n, seconds) for site, n, seconds in found if n >= FEW)
