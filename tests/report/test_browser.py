"""The report in headless Chromium. Each visit fails on any request or console message."""

import json
import re
import subprocess
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from services import program

from poc_core.report import write_report
from report.studies import analyzed, counts, study, wordy_run

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
ENDS = ["lower", "upper", "ci_lower", "ci_upper"]
CELLS = "rows => rows.map(row => [...row.cells].map(c => [c.textContent, c.dataset.value]))"
MISPLACED = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const faults = [], lines = [];
    for (let node; (node = walker.nextNode()); ) {
        if (!node.data.trim() || node.parentElement.closest("select")) continue;
        const range = document.createRange();
        range.selectNodeContents(node);
        for (const box of range.getClientRects()) {
            if (box.left < 0 || box.right > innerWidth) faults.push(["off the page", node.data]);
            for (let up = node.parentElement; up; up = up.parentElement) {
                if (getComputedStyle(up).overflow === "visible") continue;
                const room = up.getBoundingClientRect();
                if (box.right > room.right + 1 || box.bottom > room.bottom + 1)
                    faults.push(["clipped", node.data]);
            }
            lines.push([box, node]);
        }
    }
    lines.sort(([a], [b]) => a.top - b.top);
    lines.forEach(([a, one], at) => {
        for (const [b, other] of lines.slice(at + 1, at + 30))
            if (one !== other && b.top < a.bottom - 4 && b.left < a.right - 1
                && a.left < b.right - 1) faults.push(["overlap", one.data, other.data]);
    });
    return faults;
}"""


@pytest.fixture(scope="module")
def wordy():
    return wordy_run()


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    @contextmanager
    def visiting(result, width=1100):
        if stored := result.manifest["report"]:
            path = result.folder / stored
        else:
            write_report(result, path := tmp_path / "report.html")
        address, requests, complaints = path.as_uri(), [], []
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(address)
        yield page
        page.close()
        assert (requests, complaints) == ([address], [])

    return visiting


def cells(page, table, which=""):
    return page.locator(f"#{table} tbody tr{which}").evaluate_all(CELLS)


def number(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", "").split()[0].rstrip("%"))


def numbers(text):
    return [
        number(word) for word in re.findall(r"[+\N{MINUS SIGN}]?[\d,.]+\d(?!% int)|\b0\b", text)
    ]


def test_the_numbers_equal_the_parquet_tables(visit, runs):
    result = runs("clinic")
    with visit(result) as page:
        shown = {row[0][0]: row[2:] for row in cells(page, "subgroups")}
        sentences = page.locator("#answers .sentence").all_text_contents()
    for (sex, age), truth in result.bounds.group_by("sex", "age_band"):
        said = [numbers(text) for text, _ in shown[f"sex: {sex}, age_band: {age}"]]
        np.testing.assert_allclose(said, 100 * truth[ENDS].to_numpy(), atol=0.05)
    everyone = 100 * result.rollups.filter(by="")[ENDS].to_numpy()
    np.testing.assert_allclose([*map(numbers, sentences)], everyone, atol=0.05)


def test_the_list_is_what_is_selected_and_downloads(visit, runs):
    chosen = runs("offers").selection.filter(pl.col("units_selected") > 0).sort("rank")
    with visit(runs("offers")) as page:
        shown = cells(page, "ranking")
        with page.expect_download() as download:
            page.get_by_text("Download this list").click()
        saved = pl.read_csv(download.value.path(), schema_overrides={"years": pl.String})
    assert saved.equals(chosen["region", "plan", "years", "action", "units_selected", "units"])
    listed = [(row[1][0], int(row[2][1]), float(row[3][1])) for row in shown]
    assert listed == chosen["action", "units_selected", "lower"].rows()


def test_each_exact_name_finds_its_subgroup_alone(visit, runs):
    find_each = """box => [...box.querySelectorAll("tbody tr")].map(row => {
        const input = box.querySelector("input");
        input.value = row.cells[0].textContent;
        input.dispatchEvent(new Event("input", { bubbles: true }));
        const shown = box.querySelectorAll("tbody tr:not(.away)");
        return shown.length === 1 && shown[0] === row;
    })"""
    with visit(runs("offers")) as page:
        assert page.locator("#subgroups").evaluate(find_each) == [True] * 305


def test_a_search_matches_whole_labels_words_and_figures(visit, runs):
    def found(text, table="subgroups"):
        page.locator(f"#{table}").get_by_role("searchbox").fill(text)
        return [row[0][0] for row in cells(page, table, ":visible")]

    with visit(runs("clinic")) as page:
        assert [name.split(",")[0] for name in found("male")] == ["sex: male"] * 3
        assert found("fem 70+") == found("age_band:70+, SEX: female") != []
    rows = runs("offers").selection
    passed_over = rows.group_by("region", "plan", "years").agg(pl.sum("units_selected"))
    loss = rows.filter(action="upgrade").sort("lower").row(0, named=True)
    name = "region: {region}, plan: {plan}, years: {years}".format
    with visit(runs("offers")) as page:
        for row in passed_over.filter(units_selected=0, years="1").iter_rows(named=True):
            assert found(name(**row), "ranking") == []
        assert name(**loss) in found(f"{loss['lower']:.1f}")


def test_the_choices_narrow_the_table_and_it_sorts_by_value(visit, runs):
    with visit(runs("offers")) as page:
        table = page.locator("#subgroups")
        table.get_by_label("plan", exact=True).select_option("family")
        table.get_by_label("years", exact=True).select_option("1")
        table.get_by_label("Question", exact=True).select_option("lift_call")
        table.get_by_role("button", name="lift_call").click()
        shown = [float(row[7][1]) for row in cells(page, "subgroups", ":visible")]
        assert not table.get_by_role("button", name="lift_voucher").is_visible()
    truth = runs("offers").bounds.filter(plan="family", years="1", query="lift_call")
    assert shown == sorted(truth["lower"])


@pytest.mark.parametrize("width", [390, 1280])
def test_long_names_are_neither_clipped_nor_overlap(visit, wordy, width):
    with visit(wordy, width) as page:
        assert page.locator(".node").count() == 8
        assert page.evaluate(MISPLACED) == []
        page.add_style_tag(content=".name { max-height: 1em; overflow: hidden }")
        assert page.evaluate(MISPLACED)
        heights = page.locator("#subgroups tbody tr:visible").evaluate_all(
            "rows => rows.map(row => row.offsetHeight)"
        )
    assert max(heights) < 800


def test_the_pdf_holds_the_whole_list_under_repeated_headings(visit, runs, tmp_path):
    with visit(runs("offers")) as page:
        names = [row[0][0] for row in cells(page, "ranking")]
        page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output([program("pdftotext"), "-raw", tmp_path / "report.pdf", "-"])
    listing = text.decode().partition("The list to act on")[2].partition("What other limits")[0]
    sheets = [" ".join(sheet.split()) for sheet in listing.split("\f") if "region:" in sheet]
    assert len(sheets) > 1
    assert all("Subgroup Action Customers selected" in sheet for sheet in sheets)
    assert all(f"{name} " in " ".join(sheets) for name in names)


@pytest.mark.parametrize("width", [1100, 390])
def test_each_bar_is_beside_its_label_and_true_to_the_axis(visit, runs, width):
    measure = """figure => {
        const middle = e => { const b = e.getBoundingClientRect();
                              return [b.x + b.width / 2, b.y + b.height / 2] };
        const bars = figure.querySelector('path[style*="stroke-width: 9"]');
        const onScreen = ([x, y]) => new DOMPoint(x, y).matrixTransform(bars.getScreenCTM());
        const points = bars.getAttribute("d").match(/[\\d.]+ [\\d.]+/g).map(p => p.split(" "));
        const ticks = [...figure.querySelectorAll(".ticks span")].filter(t => t.offsetWidth);
        return [points.map(onScreen).map(p => [p.x, p.y]),
                [...figure.querySelectorAll(".lines .line:not(.heading)")].map(middle),
                ticks.map(tick => [tick.textContent, middle(tick)[0]])];
    }"""
    with visit(runs("clinic"), width) as page:
        points, lines, ticks = page.locator(".forest").first.evaluate(measure)
    assert [y for _, y in points[::2]] == pytest.approx([y for _, y in lines], abs=1)
    (first, left), (last, right) = ticks[0], ticks[-1]
    pixels = (right - left) / (number(last) - number(first))
    read = [(number(first) + (x - left) / pixels) / 100 for x, _ in points[:2]]
    everyone = runs("clinic").rollups.row(0, named=True)
    assert read == pytest.approx([everyone["lower"], everyone["upper"]], abs=0.005)


@pytest.mark.parametrize(("example", "figures"), [("offers", 5), ("adaptive", 7)])
def test_the_figures_are_drawn_and_fit_a_phone(visit, runs, example, figures):
    with visit(runs(example), 390) as page:
        widths = page.locator("figure svg").evaluate_all("all => all.map(s => s.getBBox().width)")
        assert len(widths) >= figures
        assert min(widths) > 100
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_labels_stay_text(visit):
    evil = [
        "<script>alert(1)</script>",
        "</script><img src=x>",
        "\"'>{0}{{7*7}}&amp;",
        "治療 $x$ דג",
    ]
    x, y = json.dumps(evil[0]), json.dumps(evil[2])
    share = f"P(Y[{x}] = {y})"
    keys = study(
        strata=[evil[1]],
        rollups=[[evil[1]]],
        treatment={"column": "x", "levels": evil[:2]},
        outcome={"column": "y", "levels": evil[2:], "utility": {evil[2]: 1, evil[3]: 0}},
        queries={evil[0]: share, "order": f"P(Y[{x}] > Y)"},
        assume=[f"{share} <= 0.99"],
        selection={"actions": {evil[1]: share}},
        graph={"dag": 'dag { x -> y; "<svg onload=alert(1)>" [latent] }'},
        plans={evil[2]: f"do(x = {x})", evil[3]: "do(x = best())"},
    )
    trial, registry = (
        counts(evil, evil[:2], evil[2:], seed).rename({"site": evil[1]}) for seed in (0, 1)
    )
    result = analyzed(keys, trial, registry)
    with visit(result) as page:
        assert page.locator("script").count() == 1
        assert page.locator("img, [onload]").count() == 0
        assert set(evil[:3]) <= set(page.locator(".answer bdi").all_text_contents())
        assert all(label in page.locator("#subgroups").text_content() for label in evil)
    assert "<script" not in result._repr_html_()
    assert "<img" not in result._repr_html_()
