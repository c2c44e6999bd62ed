"""Reports in real Chromium. `open_report` fails on any request, script error or dialog."""

import csv
import json

import pytest

import rackslice
from rackslice._report import write_plan_report, write_simulation_report
from rackslice._simulation.scenario import build_scenario
from rackslice._simulation.sweep import run_scenario
from tests.commands import run
from tests.planner.traces import fault_log
from tests.report.browser import open_report

pytestmark = pytest.mark.browser

MARKUP = ["<b>bold</b> &amp; %{x}", "<!--<script>", "</script><img src=x>", '"><a href=#>é$x$</a>']


def traces(page, section):
    """What Plotly drew, with its arrays decoded."""
    return page.locator(f"#{section} .chart").evaluate(
        "chart => Object.fromEntries(chart._fullData.map("
        "trace => [trace.name, {x: Array.from(trace.x), y: Array.from(trace.y)}]))"
    )


def open_tab(page, section, index):
    page.locator(f"#{section} .tabs button").nth(index).click()
    page.locator(f"#{section} .chart[data-drawn='{index}']").wait_for()


def test_a_simulation_shows_what_it_printed(browser, tmp_path):
    path = tmp_path / "out.html"
    arguments = ["shared-fleet", "--racks", 12, "--days", 3, "--runs", 1]
    arguments += ["--fault-model", "independent", "--mtbf-h", 300, "--repair-h", 6]
    policies = json.loads(run("simulate", *arguments, "--json", "--report", path).stdout)[
        "policies"
    ]
    with open_report(browser, path) as page:
        bars = traces(page, "hours")
        assert bars["protected work"]["x"] == [p["percent"]["protected"]["mean"] for p in policies]
        totals = [sum(shares) for shares in zip(*(bar["x"] for bar in bars.values()), strict=True)]
        assert totals == pytest.approx([100] * len(policies))

        tabs = page.locator("#map .tabs button").all_text_contents()
        assert tabs == [policy["title"] for policy in policies]
        swapping = [policy["name"] for policy in policies].index("spares")
        open_tab(page, "map", swapping)
        marks = traces(page, "map")
        assert len(marks["swap"]["x"]) > 1
        assert len(marks["failure"]["x"]) == policies[swapping]["counts"]["failures"]

        open_tab(page, "waits", 0)
        assert page.locator("#waits .scatterlayer .js-line").count() == len(policies)
        assert page.locator("#capacity .scatterlayer .js-line").count() == 5


def test_a_plan_shows_its_figures_on_a_phone(browser, tmp_path):
    path = tmp_path / "out.html"
    run("plan", "--racks", 128, "--unavailable", 0.02, "--report", path)
    with open_report(browser, path, width=390) as page:
        assert "2,037" in page.locator("#capacity tr.marked").inner_text()
        curve = traces(page, "capacity")["slices of 18"]
        assert round(2304 * curve["y"][curve["x"].index(0.02)]) == 1602
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_128_racks_can_be_read_on_a_phone(browser, tmp_path):
    path = tmp_path / "out.html"
    arguments = ["--racks", 128, "--days", 5, "--runs", 1, "--training-jobs", 2, "--slices", 64]
    arguments += ["--policy", "lending", "--policy", "full", "--restart-s", 123]
    run("simulate", *arguments, "--mtbf-h", 2000, "--gpu-hour-price", 2, "--report", path)
    with open_report(browser, path, width=390) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        bars = page.locator("#hours .barlayer").bounding_box()
        assert bars["width"] > 280
        assert bars["x"] + bars["width"] < 390
        assert page.locator("#map .chart").bounding_box()["height"] < 1100
        assert "1 job never started" in page.locator(".warning").inner_text()
        assert "a restart 123 s" in page.locator("#assumptions").inner_text()
        assert page.locator("#worth tbody tr").count() == 2
        assert set(traces(page, "hours")) < set(page.locator("#words dt").all_text_contents())


def test_a_sweep_draws_what_it_printed(browser, tmp_path):
    path = tmp_path / "out.html"
    arguments = ["--racks", 6, "--days", 30, "--runs", 1, "--policy", "full", "--json"]
    printed = run("simulate", *arguments, "--sweep", "restart-s=900,60", "--report", path).stdout
    slow, quick = (each["policies"][0]["percent"] for each in json.loads(printed)["results"])
    with open_report(browser, path, width=390) as page:
        work = [quick["protected"]["mean"], slow["protected"]["mean"]]
        assert traces(page, "protected") == {"full policy": {"x": [60, 900], "y": work}}
        assert "At 900: A failure" in page.locator("#assumptions").inner_text()


def test_a_large_plan_from_a_trace(browser, tmp_path):
    log = fault_log([(f"n{node}", node, 40) for node in range(30)], span_s=400)
    write_plan_report(tmp_path / "out.html", rackslice.plan(56_000, faults=log, fault_nodes=400))
    with open_report(browser, tmp_path / "out.html") as page:
        assert {"this trace", "if independent"} < set(traces(page, "standby"))
        assert "Independence would have said" in page.locator("#bursts").inner_text()


def test_names_from_files_stay_text(browser, tmp_path):
    with (tmp_path / "<i>fleet.csv").open("w", newline="", encoding="utf-8") as file:
        nodes = [
            (f"n{r}-{n}", name.replace("/", "")) for r, name in enumerate(MARKUP) for n in range(18)
        ]
        csv.writer(file).writerows([("node", "rack"), *nodes])
    scenario = {
        "days": 2,
        "runs": 1,
        "fleet": {"topology": str(tmp_path / "<i>fleet.csv")},
        "jobs": {"mix": [{"nodes": 4, "weight": 1}]},
        "policies": [f"p{index}" for index in range(len(MARKUP))],
        "policy": {f"p{index}": {"title": name} for index, name in enumerate(MARKUP)},
    }
    write_simulation_report(
        tmp_path / "out.html", run_scenario(build_scenario(scenario), maps=True)
    )
    with open_report(browser, tmp_path / "out.html") as page:
        assert page.locator("#hours .ytick text").all_text_contents() == MARKUP
        assert page.locator("#hours tbody th").all_text_contents() == MARKUP
        assert page.locator("#map .tabs button").all_text_contents() == MARKUP
        assert page.locator("#waits .legendtext").all_text_contents() == MARKUP
        racks = page.locator("#map .ytick text").all_text_contents()
        assert racks == [name.replace("/", "") for name in MARKUP]
        assert page.locator("body :is(img, b, i, a[href]):not(nav a)").count() == 0
