"""The real MLflow UI, opened by the link that pronk prints. Screenshots are left in outputs/screenshots."""

import os
import re
import shutil

import pytest

from helpers import ROOT, free_port, is_listening, spawned, wait_for
from pronk.cli import main

pytestmark = pytest.mark.browser

OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


def test_the_link_opens_a_sweep_at_its_report_and_a_run_at_its_charts(capsys):
    from playwright.sync_api import expect, sync_playwright

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium, or name it in CHROMIUM"
    assert main(["algo=impala", "+sweep", "seed=0,1,2"]) == 0
    port = free_port()
    link = re.search(r"MLflow +(http\S+)", capsys.readouterr().out)[1].replace(":5000/", f":{port}/")
    assert main(["total_steps=2e4"]) == 0
    alone = re.search(r"MLflow +(http\S+)", capsys.readouterr().out)[1].replace(":5000/", f":{port}/")
    shots = ROOT / "outputs/screenshots"
    expect.set_options(timeout=30_000)
    with spawned("ui", "--port", str(port)), sync_playwright() as playwright:
        wait_for(lambda: is_listening(port))
        arguments = [*OFFLINE.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        page = browser.new_page(viewport={"width": 1500, "height": 720})
        try:
            page.goto(link)
            expect(page.frame_locator("iframe").get_by_text("(IQM)")).to_be_visible()
            expect(page.get_by_text("Model registry")).to_be_visible()  # which the GenAI menu lacks
            page.screenshot(path=shots / "report.png")
            page.get_by_role("tab", name="Overview").click()
            expect(page.get_by_text("pronk.verdict").first).to_be_visible()
            if (assistant := page.get_by_role("button", name="Close", exact=True)).count():
                assistant.last.click()
            page.screenshot(path=shots / "sweep.png")

            runs = link.partition("/runs/")[0] + "/runs"
            page.goto(runs + "?workflowType=machine_learning")
            sweep = page.get_by_text("sweep pipeline.broadcast_interval x seed").first
            expect(sweep).to_be_visible()
            page.locator("[col-id*=Name] button").first.click()  # unfolds its children
            for name in (f"broadcast_interval={i},seed={s}" for i in (1, 16) for s in range(3)):
                expect(page.get_by_text(name).first).to_be_visible()
            page.screenshot(path=shots / "runs.png")

            page.goto(runs + "?workflowType=machine_learning&compareRunsMode=CHART")
            page.reload()
            page.get_by_placeholder("Search metric charts").fill("episode/")
            lines = page.locator(".js-plotly-plot").nth(2).locator(".scatterlayer .js-line")
            expect(lines).to_have_count(2 * 7)  # the jobs and the lone run, raw and smoothed
            page.wait_for_timeout(2000)
            page.screenshot(path=shots / "charts.png")

            page = browser.new_page(viewport={"width": 1500, "height": 720})
            page.goto(alone)
            expect(page.locator(".js-plotly-plot .scatterlayer .js-line").first).to_be_attached()
            expect(page.get_by_text("Model registry")).to_be_visible()
            page.screenshot(path=shots / "run.png")
        finally:
            page.screenshot(path=shots / "last.png")
