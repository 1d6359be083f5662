"""A profile's page, in a real browser."""

import pytest
from attrs import evolve
from support import ROOT

from membrane.findings.finding import Frame
from membrane.profiler.rows import ProfileRow
from membrane.profiler.section import DeviceUse, ProfileSection, Track
from membrane.reports import formats, snapshot_file

pytestmark = [pytest.mark.sampled(5), pytest.mark.unmeasured]

HOSTILE = "</script><img src=x onerror=document.title='broken'>"
MS = 1_000_000
BLUE, ORANGE = [59, 111, 182, 255], [224, 138, 30, 255]


def row(kind, name, line, count, seconds):
    site = (Frame("p.py", line, f"line {line} {HOSTILE}"),)
    figures = {"timed": count, "device_seconds": seconds, "host_seconds": seconds}
    return ProfileRow(kind, name, site, kind != "launch", count, **figures)


SLICES = (
    *((0, 0, at * MS, 100 * MS) for at in (100, 300, 500)),
    (1, 1, 550 * MS, 250 * MS),
    (1, 0, 700 * MS, 100 * MS),
)
SECTION = ProfileSection(
    length=1000 * MS,
    rows=(row("launch", HOSTILE, 1, 3, 0.3), row("download", "", 2, 1, 0.1)),
    devices=(DeviceUse("gpu", tuple((s, s + n, n) for _, at, s, n in SLICES if at == 0)),),
    tracks=(Track(HOSTILE, True), Track("MainThread", False)),
    slices=SLICES,
)


def report_of(section):
    report = snapshot_file.load(ROOT / "tests/data/snapshot-v3.json")
    return evolve(report, summary=report.summary.with_sections(section))


@pytest.fixture
def show(visit, tmp_path):
    def run(section=SECTION):
        formats.save(report_of(section), tmp_path / "p.html", "html")
        return visit(tmp_path / "p.html")

    return run


def point(page, milliseconds, lane=1):
    return page.evaluate(f"[timeline.toX({milliseconds * MS}), timeline.barTop({lane}) + 1]")


def pixels(page, x, y, width=1, height=1):
    """Read them from a copy, since Chromium warns of a canvas that is read often."""
    return page.evaluate(f"""() => {{
        const pen = new OffscreenCanvas({width}, {height}).getContext("2d");
        pen.drawImage(document.getElementById("timeline-canvas"), {-int(x)}, {-int(y)});
        return [...pen.getImageData(0, 0, {width}, {height}).data];
    }}""")


def colour(page, milliseconds, lane=1):
    return pixels(page, *point(page, milliseconds, lane))


def on_screen(page, milliseconds):
    box, (x, y) = page.locator("#timeline-canvas").bounding_box(), point(page, milliseconds)
    return box["x"] + x, box["y"] + y + 5


def shown(page):
    return [round(each / MS) for each in page.evaluate("[timeline.state.from, timeline.state.to]")]


def test_slices_lie_at_their_times_and_a_line_shows_its_commands(show):
    page = show()
    assert page.inner_text("h1") == "1.0 s; the device was busy for 40% of that."
    assert [colour(page, at) for at in (150, 250, 750)] == [BLUE, [0] * 4, ORANGE]
    assert colour(page, 350, lane=0)[3] == 255 and colour(page, 600 + 50, lane=0)[3] == 0
    page.locator(".mb-profile tbody tr").first.click()
    text = page.inner_text("#timeline-chosen")
    assert "3 commands" in text and f"p.py:1: line 1 {HOSTILE}" in text
    assert colour(page, 150) == BLUE and colour(page, 750)[3] < 100
    assert page.locator("img").count() == 0 and page.title() != "broken"
    page.locator("#timeline-chosen button").nth(1).click()
    assert shown(page) == [100, 600]
    page.click("#timeline-all")
    page.mouse.click(*on_screen(page, 750))
    assert "download: 1 command" in page.inner_text("#timeline-chosen")
    assert page.locator(".mb-profile [aria-pressed=true]").all_inner_texts() == [
        "download",
        "waiting: download",
    ]


def test_zooming_by_mouse_buttons_and_keys(show):
    page = show()
    page.mouse.move(*on_screen(page, 200))
    page.mouse.down()
    page.mouse.move(*on_screen(page, 600))
    page.mouse.up()
    assert shown(page) == pytest.approx([200, 600], abs=2) and colour(page, 350) == BLUE
    page.keyboard.press("0")
    page.keyboard.press("+")
    page.click("#timeline-later")
    assert shown(page) == [450, 950] and page.inner_text("#timeline-range") == "450 ms to 950 ms"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_in_either_scheme(show, scheme):
    page = show()
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    page.reload()
    page.locator(".mb-profile tbody tr").first.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate(
        "[...document.querySelectorAll('td')].every(e => e.getBoundingClientRect().right <= 360)"
    )
    label = pixels(page, 0, point(page, 0, lane=2)[1] - 16, 90, 14)
    ink = [red for red, alpha in zip(label[::4], label[3::4], strict=True) if alpha > 200]
    assert (sorted(ink)[len(ink) // 2] > 128) == (scheme == "dark") and colour(page, 150) == BLUE


def test_a_full_timeline_fits_in_2_mb_and_says_that_it_is_thinned(show, tmp_path):
    slices = tuple((0, 0, at * 90_000_001, 12_345_678) for at in range(40_000))
    page = show(evolve(SECTION, length=3_600_000 * MS, slices=slices, is_thinned=True))
    assert (tmp_path / "p.html").stat().st_size < 2_000_000
    assert "thinned" in page.inner_text("#timeline-help")
    assert b"thinned" in formats.WRITERS["trace"].render(
        report_of(evolve(SECTION, is_thinned=True))
    )
