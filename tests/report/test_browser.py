"""The report in headless Chromium. Each visit fails on any request or console message."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from services import program

from report.studies import analyzed, counts, page_of, study

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
ENDS = ["lower", "upper", "ci_lower", "ci_upper"]
CELLS = "rows => rows.map(row => [...row.cells].map(c => [c.textContent, c.dataset.value]))"


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    @contextmanager
    def visiting(result, width=1100):
        page_of(result, tmp_path)
        address, requests, complaints = (tmp_path / "report.html").as_uri(), [], []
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


def test_the_numbers_equal_the_parquet_tables(visit, runs):
    result = runs("clinic")
    with visit(result) as page:
        shown = cells(page, "subgroups")[: len(result.bounds)]
        sentences = page.locator(".sentence strong").all_text_contents()
    for row, truth in zip(shown, result.bounds.iter_rows(named=True), strict=True):
        assert row[0][0] == truth["query"]
        assert row[1][0].split() == f"sex: {truth['sex']}, age_band: {truth['age_band']}".split()
        for (text, value), end in zip(row[3:7], ENDS, strict=True):
            assert float(value) == truth[end]
            assert number(text) == pytest.approx(100 * truth[end], abs=0.05)
    everyone = result.rollups.filter(by="")["lower", "upper"].rows()
    for sentence, ends in zip(sentences, everyone, strict=True):
        said = [number(word) / 100 for word in sentence.split()[1::2]]
        assert said == pytest.approx(ends, abs=0.0005)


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


@pytest.mark.parametrize(("example", "figures"), [("offers", 8), ("adaptive", 8)])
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
