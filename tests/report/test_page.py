"""The page, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from cli.cli_samples import HOSTILE, NO_TANH, video

import convlower
from convlower.report import wording
from convlower.report.html import render_html

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,900",
    *["--no-sandbox"] * (os.geteuid() == 0),
]  # fmt: skip
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const names = () => all("tbody tr:not([hidden]) code").map(cell => cell.textContent);
const found = {};
%s
document.body.appendChild(document.createElement("pre")).textContent = JSON.stringify(found);
</script>"""


@pytest.fixture
def browse(tmp_path):
    """Open a page, run a script in it, and return what that put in `found`."""
    if BROWSER is None:
        pytest.skip("needs Chromium")

    def browse(page, script):
        (path := tmp_path / "page.html").write_text(page + PROBE % script, encoding="utf-8")
        command = [BROWSER, *FLAGS, f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom", path.as_uri()]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom)[1]))

    return browse


def test_every_kind_of_report_has_its_verdict_and_needs_no_other_file(reports):
    for report in reports.values():
        page = render_html(report, "m.onnx")
        assert f">{wording.verdict(report)[0]}</p>" in page
        assert not re.search(r"https?:|\b(src|href)=|url\(|@import", page)


def test_names_stay_text(browse, tmp_path):
    (profile := tmp_path / "strict.yaml").write_text(NO_TANH)
    report = convlower.compile(video(HOSTILE, "Tanh", batch=HOSTILE), profile, allow_violations=True).report
    page = render_html(replace(report, target=HOSTILE, message=HOSTILE), HOSTILE)
    found = browse(
        page,
        """
        const svg = all("svg")[0];
        svg.dispatchEvent(new MouseEvent("mousemove", {clientX: svg.getBoundingClientRect().left + 5}));
        found.caption = all("output")[0].textContent;
        found.elements = all("img, script").map(each => each.tagName);
        found.names = names();
        found.title = document.title;
        found.overflow = document.documentElement.scrollWidth > innerWidth;
        """,
    )
    visible = repr(HOSTILE)[1:-1]
    assert page.replace("\n", "").isprintable()
    assert found["elements"] == ["SCRIPT", "SCRIPT"]  # The page's own, and the probe.
    assert found["names"] == [visible, f"{visible}.act"]
    assert found["title"].startswith(visible)
    assert found["caption"].startswith(visible)
    assert not found["overflow"]


def test_a_long_table_sorts_and_filters_and_the_charts_lead_to_it(browse, reports):
    report = reports["done"]
    conv = report.layers[0]
    cycles = {f"layer{i}": ((i * 7919) % 1201 + 1) * 1000 for i in range(1200)}
    layers = [replace(conv, name=name, after=replace(conv.after, cycles=each)) for name, each in cycles.items()]
    found = browse(
        render_html(replace(report, layers=layers), "long.onnx"),
        """
        const sort = text => { all("th button").find(each => each.textContent == text).click(); return names(); };
        found.descending = sort("after");
        found.ascending = sort("after");
        found.byName = sort("layer");
        all("input")[0].value = "LAYER119";
        all("input")[0].dispatchEvent(new Event("input"));
        found.filtered = names();
        const svg = all("svg")[0], box = svg.getBoundingClientRect();
        svg.dispatchEvent(new MouseEvent("click", {clientX: box.left + box.width / 2}));
        found.chosen = all(".chosen:not([hidden]) code")[0].textContent;
        found.charts = all("figure b").map(each => each.textContent);
        found.bars = all("svg path").map(each => each.getAttribute("d").split("M").length - 1);
        """,
    )
    assert found["ascending"] == sorted(cycles, key=cycles.get) == found["descending"][::-1]
    assert found["byName"] == list(cycles)
    assert found["filtered"] == [name for name in cycles if "layer119" in name]
    assert found["chosen"] in ("layer599", "layer600")
    assert found["charts"] == ["Estimated cycles", "Utilisation of the array", "Weight bytes"]
    assert found["bars"] == [1200] * 6
