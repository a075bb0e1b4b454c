"""The plots draw the result's numbers, and the report works in a real browser."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from made_up import SALES, sales_result, with_parameters
from matplotlib import pyplot

import jaxcomp as jc
from jaxcomp import plot
from jaxcomp._analysis.backtest import Backtest
from jaxcomp._cli import main
from jaxcomp._present.report import _doubts

pytestmark = pytest.mark.slow

NAME = "<img src=x onerror=alert(1)> $a^$ & 売上"
# A page of our own that frames the report, at a phone's width, and writes down what it shows.
INSPECTOR = """<meta charset="utf-8"><pre></pre><iframe src="report.html" width="380"></iframe>
<script>onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const fold = page.querySelector("details"), closed = fold.offsetHeight;
  fold.querySelector("summary").click();
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.querySelector("h1").textContent,
    sections: all("h2").map((heading) => heading.textContent),
    drawn: all("img").map((image) => image.naturalWidth > 0 && image.src.startsWith("data:")),
    links: all("a").map((link) => page.getElementById(link.hash.slice(1)) !== null),
    scripts: all("script, link, [onerror]").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    opens: fold.offsetHeight > closed,
    firstRow: [...fold.querySelector("tbody tr").cells].map((cell) => cell.textContent),
  });
};</script>"""
SORTER = """<meta charset="utf-8"><pre></pre><iframe src="report.html" width="380"></iframe>
<script>onload = () => {
  const all = (selector) => [...frames[0].document.querySelectorAll(`#overview ${selector}`)];
  const names = () => all("td:first-child").map((cell) => cell.textContent), orders = [names()];
  for (const column of [3, 3]) {
    all("button")[column].click();
    orders.push(names());
  }
  document.querySelector("pre").textContent = JSON.stringify(orders);
};</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    jc.search(SALES.rename(NAME), candidates=jc.COMPOSITIONS).report(path, horizon=4, folds=2)
    return path


@pytest.fixture
def ax():
    yield pyplot.subplots()[1]
    pyplot.close("all")


def inspected(report, script, profile):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    (inspector := report.with_name("inspector.html")).write_text(script)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={profile}"]
    dom = subprocess.check_output([*command, inspector.as_uri()], encoding="utf-8", timeout=600)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))


def test_the_report_in_a_browser(report, tmp_path):
    seen = inspected(report, INSPECTOR, tmp_path)
    first = sales_result().forecast(1).iloc[0]
    assert seen == {
        "title": NAME,
        "sections": ["Findings", "Forecast", "Cycles", "Backtest", "How this was found"],
        "drawn": [True] * 7,
        "links": [True] * 4,
        "scripts": 0,
        "overflow": 0,
        "opens": True,
        "firstRow": ["2020-01", *(f"{first[name]:.1f}" for name in ("mean", "lower", "upper"))],
    }


def test_a_name_stays_text_in_the_pictures(report):
    page = report.read_text("utf-8")
    assert NAME not in page and "http" not in re.sub('base64,[^"]+', "", page).replace(
        "http-equiv", ""
    )
    picture = base64.b64decode(re.search('base64,([^"]+)', page)[1])
    assert NAME in [element.text for element in ElementTree.fromstring(picture).iter()]


def test_plots_draw_the_result_on_the_given_axis(ax):
    result = sales_result()
    assert plot.forecast(result, 6, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[1].get_ydata()[1:], result.forecast(6)["mean"])
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], SALES)
    ranking = plot.ranking(result)
    assert [tick.get_text() for tick in ranking.get_yticklabels()] == list(
        result.to_frame()["kernel"]
    )
    drawn = sum(panel.lines[0].get_ydata() for panel in plot.parts(result, 0))
    np.testing.assert_allclose(
        result.decompose().mean + drawn, result.predict(SALES.index, result.best.kernel).mean
    )
    panels = plot.completions(result, 6, ax=ax)
    assert len(panels) == 13 and all(panel.figure is panels[0].figure for panel in panels)
    last = result.predict(["2020-06-01"], panels[-1].get_title("left")).mean
    np.testing.assert_allclose(panels[-1].lines[1].get_ydata()[-1], last)


@pytest.mark.parametrize(
    ("kind", "mark"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_the_plot_flag_writes_each_format(tmp_path, kind, mark):
    sales_result().save(saved := tmp_path / "sales.npz")
    CliRunner().invoke(main, ["forecast", f"--load={saved}", f"--plot={tmp_path}/fit.{kind}"])
    assert (tmp_path / f"fit.{kind}").read_bytes().startswith(mark)


def test_a_batch_report_has_each_series_that_was_fitted(tmp_path, ax):
    wide = pd.DataFrame({"<b>north": 10 * SALES, "south": 2 * SALES, "shut": np.nan}, SALES.index)
    result = jc.search(wide, candidates=jc.COMPOSITIONS)
    result.report(tmp_path / "report.html", horizon=4, folds=1)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall("<h2>(.*)</h2>", page) == ["&lt;b&gt;north", "south"]
    assert ">failed<" in page and "Backtest from 1 origin" in page
    assert [panel.get_title("left") for panel in plot.overview(result).axes] == [
        "<b>north",
        "south",
    ]
    assert "<b>" not in result._repr_html_()
    assert inspected(tmp_path / "report.html", SORTER, tmp_path / "profile") == [
        ["shut", "<b>north", "south"],
        ["south", "<b>north", "shut"],
        ["<b>north", "south", "shut"],
    ]


def test_a_report_on_several_input_columns_has_no_forecast(tmp_path):
    x = pd.DataFrame(np.random.default_rng(0).uniform(size=(30, 2)), columns=["depth", "age"])
    result = with_parameters(x, np.sin(3 * x["age"]), {"RBF[1]": ([1e-3, 1, 0.5], 0)})
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall("<h3>(.*)</h3>", page) == ["Checks", "Ranking", "Parameters"]
    assert "RBF on age has lengthscale 0.5" in page


def test_a_poor_backtest_is_told_and_a_sound_one_is_not():
    table = pd.DataFrame({"actual": [1.0, 9], "mean": 1, "lower": 0, "upper": 2, "naive": [1, 8]})
    test = Backtest(table.assign(seasonal_naive=0), 0.95)
    covered, erred = _doubts(test)
    assert "held only 50%" in covered and "0.5 against 4" in erred
    assert _doubts(Backtest(test.table.assign(actual=1), 0.95)) == []


def test_an_axis_shows_large_numbers_in_full():
    ax = plot.changes(with_parameters(np.arange(9), np.linspace(0, 1e8, 9), {"WN": ([1, 1], 0)}))
    ax.figure.draw_without_rendering()
    assert "40 million" in [tick.get_text() for tick in ax.get_yticklabels()]
    assert not ax.yaxis.get_offset_text().get_text()
