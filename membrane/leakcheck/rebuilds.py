"""Count the programs that are built again and again from one source."""

from __future__ import annotations

from collections import Counter, defaultdict
from contextlib import suppress

import pyopencl as cl

from ..boundary.driver import RENAMED
from ..findings.finding import SiteReader
from ..registry.sites import RawSite
from .growth import FEW
from .section import Rebuild, rebuilds_by_site

_MOST_INPUTS = 10_000


class _Builds:
    """Those of one source with the same options, by site."""

    def __init__(self) -> None:
        self.counts: Counter[RawSite] = Counter()
        self.seconds: defaultdict[RawSite, float] = defaultdict(float)
        self.kernel = ""


class BuildCounter:
    def __init__(self) -> None:
        self._by_inputs: dict[int, _Builds] = {}

    def add(self, inputs: int, program: object, site: RawSite, seconds: float) -> None:
        if len(self._by_inputs) > _MOST_INPUTS:  # generated sources
            repeated = [each for each in self._by_inputs.copy().items() if each[1].kernel]
            self._by_inputs = dict(repeated[: _MOST_INPUTS // 2])
        builds = self._by_inputs.setdefault(inputs, _Builds())
        if builds.counts and not builds.kernel and isinstance(program, cl.Program):
            with suppress(cl.Error):
                first = str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")[0]
                builds.kernel = first.removeprefix(RENAMED)
        builds.counts[site] += 1
        builds.seconds[site] += seconds

    def repeated(self) -> tuple[Rebuild, ...]:
        sites, found = SiteReader(), []
        for builds in self._by_inputs.copy().values():
            counts = list(builds.counts.copy().items())
            if sum(count for _, count in counts) >= FEW:
                # A line that has only made the first build has repeated nothing.
                for site, count in counts[counts[0][1] == 1 :]:
                    seconds = builds.seconds[site]
                    found.append(Rebuild(sites[site], 1, count, seconds, builds.kernel))
        return rebuilds_by_site(found, sum)
