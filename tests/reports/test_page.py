"""The page, in a real browser, with a mouse and a keyboard."""

import re
from textwrap import dedent

import pytest
from attrs import evolve
from support import MIB, ROOT, Rig, python

from membrane import Snapshot
from membrane.findings.finding import Frame, Group, leak_finding
from membrane.leakcheck import memory_profile
from membrane.leakcheck.section import LeakSection, MemoryUse, Series
from membrane.reports import formats, snapshot_file

pytestmark = [pytest.mark.sampled(13), pytest.mark.unmeasured]

SAMPLE = ROOT / "tests/data/snapshot-v1.json"
HOSTILE = "</script><img src=x onerror=document.title='broken'>"
PROGRAM = f"""
import membrane
from support import *
rig, kept, others = Rig(), [], []
def scratch():
    return cl.Buffer(rig.ctx, RW, 4 * MIB)
time.sleep(0.3)
spike = scratch()
time.sleep(0.3)
spike.release()
for _ in range(20):
    kept.append(membrane.wrap(rig.buffer(0, 16384), label={HOSTILE!r}))  # <i>source</i>
    others += [rig.buffer(0, 256) for _ in range(2)]
worker = "from support import *; in_child = cl.Buffer(Rig().ctx, RW, 3 * MIB)"
subprocess.run([sys.executable, "-c", worker])
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "p.py").write_text(PROGRAM)
    flags = "--html", "r.html", "--json", "r.json"
    assert python("-m", "membrane", "run", *flags, "p.py", cwd=folder).returncode == 0
    return folder / "r.html"


def rows(page):
    return page.locator("#sites tbody tr").all_inner_texts()


def shown_times(page):
    return page.evaluate("[view.from, view.to]")


def point(page, seconds):
    box = page.locator("#chart").bounding_box()
    return box["x"] + page.evaluate(f"toX({seconds})"), box["y"] + box["height"] / 2


def test_it_leads_with_verdict_holder_and_remedy_and_text_stays_text(visit, report):
    page = visit(report)
    assert page.inner_text("h1").lower().startswith("2 leaks found")
    first = page.locator("#leaks li").first
    assert re.search(r"Held by\s+__main__.kept\[0\]\s+Remedy\s+Keep fewer", first.inner_text())
    assert first.bounding_box()["y"] < page.locator("#chart").bounding_box()["y"]
    page.click("#to-end")
    for part in ("#leaks", "#sites", "#tree"):
        assert HOSTILE in page.inner_text(part) and "<i>source</i>" in page.inner_text(part)
    assert page.title() == "membrane: p.py" and page.locator("img").count() == 0
    helper = f"support.py:{Rig.buffer.__code__.co_firstlineno + 2}"
    assert page.locator("#legend li").all_inner_texts() == [
        "p.py:6",
        f"{helper} from p.py:12",
        f"{helper} from p.py:13",
    ]


def test_picking_a_moment_and_zooming_with_the_mouse(visit, report):
    page = visit(report)
    peak, (_, end) = page.evaluate("view.process.peakTime"), shown_times(page)
    page.mouse.click(*point(page, peak - 0.15))
    assert page.inner_text("#moment").endswith(": 0 B") and rows(page) == []
    page.mouse.click(*point(page, peak + 0.15))
    assert page.inner_text("#moment").endswith(": 4 MiB") and "p.py:6 in scratch" in rows(page)[0]
    assert re.match(r"4 MiB.*p.py:8.*\n4 MiB.*p.py:6.*\n4 MiB1 buffer", page.inner_text("#tree"))
    page.mouse.move(*point(page, peak))
    page.mouse.down()
    page.mouse.move(*point(page, peak + 0.2))
    page.mouse.up()
    assert shown_times(page) == pytest.approx([peak, peak + 0.2], abs=end / 300)
    page.click("#zoom-out")
    assert shown_times(page) == [0, end]


def test_all_of_it_by_keyboard(visit, report):
    page = visit(report)
    press, (_, end) = page.keyboard.press, shown_times(page)
    press("Tab"), page.keyboard.type("OTHERS +="), press("Tab"), press("Tab"), press("Tab")
    press("Enter")  # the button for the end
    assert page.locator("#leaks li:visible").count() == len(rows(page)) == 1
    assert "40 KiB of 1.3 MiB" in page.inner_text("#moment")
    assert "kept" not in page.inner_text("#tree")
    press("/"), press("Control+a"), press("Delete")
    for _ in range(4):
        press("Tab")
    press("Home")
    assert page.get_attribute("#chart", "aria-valuetext") == "Alive at 0 s: 0 B"
    press("End"), press("ArrowLeft"), press("+")
    assert "at the end" not in page.inner_text("#moment")
    first, last = shown_times(page)
    assert last - first == pytest.approx(end / 2)
    press("0")
    assert shown_times(page) == [0, end]
    before = rows(page)
    press("Tab"), press("Enter")
    assert rows(page) == before[::-1] != before
    for _ in range(3):
        press("Tab")
    opened = page.locator("#tree details[open]").count()
    press("Enter")
    assert page.locator("#tree details[open]").count() == opened - 1


def test_a_choice_of_process(visit, report):
    page = visit(report)
    page.select_option("#process", index=1)
    assert page.inner_text("#moment").endswith(": 3 MiB") and "<string>:1" in rows(page)[0]


@pytest.mark.exhaustive
def test_show_draws_any_saved_file(visit, report, tmp_path):
    Snapshot.load(SAMPLE).filter(kind="buffer").save(tmp_path / "plain.json")
    for file, title, has_chart in [
        (SAMPLE, "1 leak found", True),
        (SAMPLE.with_name("snapshot-v2.json"), "1 hazard found", True),
        (tmp_path / "plain.json", "live objects", False),
    ]:
        assert python("-m", "membrane", "show", "--html", tmp_path / "o.html", file).returncode == 0
        page = visit(tmp_path / "o.html")
        assert title in page.inner_text("h1") and page.is_visible("#chart") == has_chart
        assert "sample.py:" in page.inner_text("#tree")
    python("-m", "membrane", "show", "--html", tmp_path / "o.html", report.with_suffix(".json"))
    assert (tmp_path / "o.html").read_text("utf-8") == report.read_text("utf-8")
    done = python("-m", "membrane", "show", "--html", *[tmp_path / "plain.json"] * 2)
    assert done.returncode == 2 and "the snapshot itself" in done.stderr


class Layer(str):
    bytes, members = 0, ()


def test_a_plateau_stays_flat_in_a_days_run(visit, tmp_path, monkeypatch):
    now = 0.0
    monkeypatch.setattr(memory_profile, "monotonic", lambda: now)
    monkeypatch.setattr(memory_profile, "_totals", lambda: (0, 0))
    level = 0
    day = memory_profile.MemoryProfile(lambda: level)
    state, scratch = Layer("state"), Layer("scratch")
    for step in range(4):  # an hour of bustle, a step up, and five hours of rest
        for second in range(3600):
            now = 6 * 3600 * step + second
            level += MIB * (-1) ** second
            day.change(scratch, MIB * (-1) ** second)
        level += 10 * MIB
        day.change(state, 10 * MIB)
    now = 24 * 3600
    times, layers = zip(*day.read().samples, strict=True)
    assert len(times) <= 410
    report = snapshot_file.load(SAMPLE)
    memory = MemoryUse(times=times, series=memory_profile.series_of(layers, ()))
    summary = evolve(report.summary, seconds=now).with_sections(LeakSection(memory=memory))
    formats.save(evolve(report, summary=summary), tmp_path / "day.html", "html")
    page = visit(tmp_path / "day.html")
    heights = page.evaluate("""() => [1.5, 3, 5.9, 7.5, 11.9].map(hours => {
        const top = document.querySelector("#chart path"), x = toX(3600 * hours);
        const isFilled = y => top.isPointInFill(new DOMPoint(x, y / 10));
        return [...Array(2600).keys()].filter(isFilled).length;
    })""")
    assert heights == pytest.approx([heights[0]] * 3 + [2 * heights[0]] * 2, abs=2) and heights[0]
    assert "12:00:00" in page.locator("#chart .time").all_text_contents()


@pytest.mark.exhaustive
def test_the_largest_findings_fit_in_2_mb(visit, tmp_path):
    def site(n):
        return tuple(Frame(f"/{n}/{depth}.py", n, "<" * 200, "function") for depth in range(8))

    times = tuple(216.000001 * n for n in range(400))
    series = tuple(Series("buffer", site(n), (10**9 + n,) * 400, (1000,) * 400) for n in range(61))
    groups = tuple(Group("buffer", site(n), 5, MIB) for n in range(500))
    report = snapshot_file.load(SAMPLE)
    memory = MemoryUse(peak_bytes=1, times=times, series=series)
    section = LeakSection(
        findings=tuple(
            leak_finding([g, *groups[:50]], "piling up", ["x" * 300], "") for g in groups
        ),
        memory=memory,
        of_children=tuple(evolve(memory, name=f"worker {n}") for n in range(16)),
    )
    summary = report.summary.with_sections(section)
    formats.save(evolve(report, summary=summary), tmp_path / "large.html", "html")
    assert (tmp_path / "large.html").stat().st_size < 2_000_000
    page = visit(tmp_path / "large.html")
    page.select_option("#process", index=16)
    assert page.inner_text("#moment").endswith(": 56.8 GiB")


RACE = f"""
import membrane
from support import *
rig = Rig()
buffer, other = rig.buffer(), membrane.wrap(cl.CommandQueue(rig.ctx), label={HOSTILE!r})
rig.stamp(rig.queue, (1024,), None, buffer)
rig.first(buffer, other)
rig.put(rig.queue, (1,), None, half := cl.Buffer(rig.ctx, RW, 8), np.int32(1))
cl.enqueue_copy(rig.queue, np.empty(2, np.int32), half)
"""


def test_hazards_come_first_and_a_race_is_drawn(visit, tmp_path):
    (tmp_path / "p.py").write_text(RACE)
    flags = "--check", "--html", "r.html"
    assert python("-m", "membrane", "run", *flags, "p.py", cwd=tmp_path).returncode == 4
    page = visit(tmp_path / "r.html")
    assert page.inner_text("h1") == "1 hazard found, and 1 note." and page.title() != "broken"
    titles = page.locator("#hazards .mb-title b").all_inner_texts()
    assert titles == ["race", "uninitialized"] and "wait_for" in page.inner_text(".mb-remedy")
    picture = page.locator("svg.mb-race")
    for text in ("kernel 'stamp'", "p.py:6", "the download", "</script>", "missing wait"):
        assert text in picture.text_content()
    first, second = (box.bounding_box() for box in picture.locator("rect").all())
    edge = picture.locator(".mb-missing").bounding_box()
    assert first["y"] + first["height"] < second["y"] and picture.locator(".mb-queue").count() == 2
    assert first["x"] < edge["x"] < edge["x"] + edge["width"] <= second["x"]


AGREEMENT = """() => data.processes.flatMap((process, number) => {
    chooseProcess(number);
    return process.times.map((_, at) => {
        view.moment = at;
        const table = sum(aliveNow().map(layer => layer.bytes));
        return [table, sum(bands().map(band => band.bytes[at])), process.peakBytes];
    });
})"""
RANDOM = """
import random
from support import *
rig, rng, kept = Rig(), random.Random(SEED), []
pool, other = rig.pool(), cl.CommandQueue(rig.ctx)
def size():
    return rng.choice([4096, 65536, MIB])
def mapped():
    return cl.enqueue_map_buffer(rig.queue, cl.Buffer(rig.ctx, RW, size()), 1, 0, 4, np.int32)[0]
MAKERS = [
    lambda: cl.Buffer(rig.ctx, RW, size()), lambda: pool(size()), mapped,
    lambda: cl.Buffer(rig.ctx, RW, size())[:1024], lambda: C(each := rig.buffer()).retain(),
    lambda: cl.Buffer(rig.ctx, USE_HOST, hostbuf=np.zeros(size(), np.uint8)),
    lambda: [cl.enqueue_copy(rig.queue, rig.buffer(), h) for h in [np.zeros(size())[:4]] * 2],
    *(eval(compile("lambda: rig.buffer()", f"{n}.py", "eval")) for n in range(70)),
]
kept += [make() for make in MAKERS]
for _ in range(600):
    action, at = rng.random(), rng.randrange(len(kept))
    if action < 0.4:
        kept[at] = rng.choice(MAKERS[:8])()
    elif action < 0.7 and isinstance(kept[at], cl.MemoryObjectHolder):
        rig.stamp(rig.queue, (4,), None, kept[at])
        kept[at] = None
    elif action < 0.8 and type(kept[at]) is list:
        del kept[at][:1]
    elif action > 0.9:
        rng.choice([rig.queue.finish, pool.free_held, lambda: time.sleep(0.003)])()
rig.queue.finish()
"""


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seed", range(2))
def test_at_every_moment_the_table_is_the_chart_and_within_the_peak(visit, tmp_path, seed):
    (tmp_path / "p.py").write_text(RANDOM.replace("SEED", str(seed)))
    flags = "--html", "r.html", "--json", "r.json"
    assert python("-m", "membrane", "run", *flags, "p.py", cwd=tmp_path).returncode == 0
    moments = visit(tmp_path / "r.html").evaluate(AGREEMENT)
    assert len(moments) > 30 and all(table == chart <= peak for table, chart, peak in moments)
    saved = snapshot_file.load(tmp_path / "r.json")
    memory = saved.summary.section(LeakSection).memory
    assert max(chart for _, chart, _ in moments) == memory.peak_bytes
    assert sum(group.bytes for group in memory.at_peak) == memory.peak_bytes
    assert moments[-1][0] == sum(now for _, now, _ in saved.stats._totals())
    assert len(memory.at_end) > 8


KEPT_UNSEEN = (
    """
from support import *
rig = Rig()
pool, maps = rig.pool(), []
pool(8 * MIB)
for _ in range(3):
    C(buffer := cl.Buffer(rig.ctx, RW, MIB)).retain()
    buffer = cl.Buffer(rig.ctx, RW, 2 * MIB)
    maps.append(cl.enqueue_map_buffer(rig.queue, buffer, 2, 0, 4, np.int32)[0])
    buffer.release()
worker = """
    + repr("""
from support import *
rig, events = Rig(), []
for _ in range(50):
    events.append(rig.finished(cl.enqueue_marker(rig.queue)))
""")
    + """
subprocess.run([sys.executable, "-c", worker])
"""
)


def test_a_leak_in_a_child_leads_the_page_and_the_end_has_all_that_is_kept(visit, tmp_path):
    (tmp_path / "p.py").write_text(KEPT_UNSEEN)
    python("-m", "membrane", "run", "--check", "--html", "r.html", "p.py", cwd=tmp_path)
    page = visit(tmp_path / "r.html")
    assert page.inner_text("h1.bad").startswith("1 leak found")
    assert page.inner_text("h2.verdict").lower().startswith("no hazards found")
    assert "-c (pid" in page.evaluate("view.process.name")
    assert any("50 events" in row for row in rows(page))
    page.select_option("#process", index=0)
    page.click("#to-end")
    assert re.fullmatch(r"Alive at the end: 17(\.\d)? MiB", page.inner_text("#moment"))
    assert "unused in pools" in rows(page)[0] and "3 buffers" in rows(page)[1]


def test_a_holder_can_be_searched_for(visit, report):
    page = visit(report)
    page.fill("#search", "__main__.kept")
    page.click("#to-end")
    assert len(rows(page)) == page.locator("#legend li").count() == 1
    assert page.inner_text("#moment").endswith("1.3 MiB of 1.3 MiB matches the search")


def test_the_controls_agree_with_the_chart_after_back(visit, report):
    page = visit(report)
    page.select_option("#process", index=1)
    page.fill("#search", "string")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function("""() => data.processes[byId("process").selectedIndex] === view.process
        && byId("search").value === view.words.join(" ")""")
    assert page.evaluate("byId('process').selectedIndex") == 1


def test_on_a_phone_the_cards_fit_and_a_races_rows_name_the_queues(visit, tmp_path):
    (tmp_path / "p.py").write_text(RACE)
    python("-m", "membrane", "run", "--check", "--html", "r.html", "p.py", cwd=tmp_path)
    page = visit(tmp_path / "r.html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= 390")
    assert all(each.bounding_box()["width"] > 300 for each in page.locator("#hazards dd").all())
    assert sum(", on queue" in each for each in page.locator("#hazards dt").all_inner_texts()) == 2


def page_of(visit, folder, program):
    (folder / "p.py").write_text("import membrane\nfrom support import *\n" + dedent(program))
    assert python("-m", "membrane", "run", "--html", "r.html", "p.py", cwd=folder).returncode == 0
    return visit(folder / "r.html")


def test_the_header_has_the_childrens_time_and_the_largest_leak_is_shown(visit, tmp_path):
    page = page_of(
        visit,
        tmp_path,
        """
        if len(sys.argv) > 1:
            rig = Rig()
            kept = [cl.Buffer(rig.ctx, RW, int(sys.argv[1]) * MIB) for _ in range(10)]
            time.sleep(0.5)
        else:
            for size in "132":
                subprocess.run([sys.executable, __file__, size])
        """,
    )
    assert float(re.search(r"for ([\d.]+) s", page.inner_text("main > p"))[1]) >= 1.5
    assert page.inner_text("#moment").endswith(": 30 MiB")


def test_the_chart_and_the_table_agree_on_small_leaks_and_labels(visit, tmp_path):
    sites = "; ".join(["cl.Buffer(rig.ctx, RW, MIB)"] * 100).replace("; ", ",\n        ")
    page = page_of(
        visit,
        tmp_path,
        f"""
        rig, small, queues = Rig(), [], []
        large = [{sites}]
        lone = cl.Buffer(rig.ctx, RW, 777)
        for _ in range(50):
            small.append(membrane.wrap(cl.Buffer(rig.ctx, RW, 64), label="tile" + "x" * 300))
            queues.append(cl.CommandQueue(rig.ctx))
        """,
    )
    assert any("50 queues" in row for row in rows(page))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for words in "tilex", "small.append":
        page.fill("#search", words)
        assert "3.1 KiB of" in page.inner_text("#moment") and not page.inner_text("#undrawn")
        assert "3.1 KiB" in page.locator("#chart text").all_text_contents()
    page.fill("#search", "lone =")
    assert page.is_hidden("#chart") and "lacks 777 B" in page.inner_text("#undrawn")
