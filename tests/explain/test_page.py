"""The offline HTML page in real browsers."""

import functools
import re

import numpy as np
import pandas as pd
import pytest

from svmcli.explain import slider
from tests.browser import (
    A4_CONTENT_WIDTH,
    FIND_CUT_ELEMENTS,
    PHONE,
    convert_pdf_to_text,
    get_center,
    get_legend_labels,
    open_page,  # noqa: F401
    parse_number,
    read_rows,
    read_summary,
    start_firefox,
)

pytestmark = pytest.mark.filterwarnings("error::matplotlib.MatplotlibDeprecationWarning")
LONG_PREFIX = "patients who were admitted to the northern hospital in group "


@pytest.fixture(scope="module")
def write_page(svmcli, tmp_path_factory):
    """Returns the page's URL. The slider has only the values C/256, C and 256C, which is quicker."""

    @functools.cache
    def write(*arguments):
        path = tmp_path_factory.mktemp("page") / "page.html"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(slider, "COST_FACTORS", slider.COST_FACTORS[::8])
            patch.setattr(slider, "NU_VALUES", (0.3,))
            svmcli("explain", *arguments, "-o", path)
        return path.as_uri()

    return write


@pytest.fixture
def explain_data(write_page, open_page):  # noqa: F811
    pages = []

    def open_explanation(*arguments, **keywords):
        pages.append(page := open_page(write_page(*arguments), **keywords))
        page.wait_for_selector("#slider:enabled", state="attached")
        return page

    yield open_explanation
    for page in pages:
        page.context.close()


def get_marked_rows(page):
    return set(page.locator("tr.marked").evaluate_all("rows => rows.map(row => Number(row.dataset.row))"))


def is_uncovered(locator):
    return locator.evaluate("""(element) => {
      const { left, right, top, bottom } = element.getBoundingClientRect();
      const points = [[left + 3, top + 3], [right - 3, bottom - 3], [(left + right) / 2, (top + bottom) / 2]];
      return points.every((point) => element.contains(document.elementFromPoint(...point)));
    }""")


def test_names_are_escaped_and_formulas_are_typeset(explain_data, markup_csv, markup_names):
    page = explain_data(markup_csv)
    page.locator("#slider").fill("2")
    assert all(name in page.locator("#introduction").inner_text() for name in markup_names)
    assert all(name in page.locator("#plot").text_content() for name in markup_names if "end" not in name)
    assert (page.locator("i").count(), page.locator("script").count()) == (0, 2)
    assert page.locator(".equations mfrac").first.is_visible()
    assert "\\" not in "".join(page.locator("math").all_text_contents())


def test_slider_replaces_every_number_and_figure(explain_data, markup_csv, report):
    def read_document(page):
        """The iterates of OSQP and rounding errors are left out, since a warm start changes them."""
        text = page.locator("main").inner_text()
        figures = page.locator(".chart path").evaluate_all(
            "paths => paths.map(path => path.getAttribute('d'))"
        )
        return (
            set(re.findall(r"\d+\.\d{4,6}\b", text)),
            page.locator("#plot path[data-label]").count(),
            figures,
        )

    page = explain_data(markup_csv)
    initial_numbers, _, initial_figures = read_document(page)
    page.locator("#slider").fill("2")
    assert page.inner_text("#value") == "256"
    expected_numbers, _, expected_figures = read_document(explain_data(markup_csv, "-C", 256))
    numbers, _, figures = read_document(page)
    assert numbers == expected_numbers and len(numbers - initial_numbers) > 50
    # The chart of the optimum along C has another range in the second page.
    assert len(set(figures) - set(expected_figures)) <= 4 < len(set(figures) - set(initial_figures))
    machine = report("fit", markup_csv, "-C", 256)["machines"][0]
    actual = {
        int(number): (parse_number(alpha), status)
        for number, _, alpha, _, status in read_rows(page.locator(".overview"))
        if status != "inactive"
    }
    assert actual == {
        vector["row"]: (pytest.approx(vector["alpha"], rel=1e-5), vector["status"])
        for vector in machine["support_vectors"]
    }
    page.click("#reset")
    assert read_document(page)[0] == initial_numbers


def test_fit_with_the_shown_cost_gives_the_shown_solution(explain_data, examples, report):
    page = explain_data(examples / "mcycle.csv")
    for index in ("1", "2"):
        page.locator("#slider").fill(index)
        machine = report("fit", examples / "mcycle.csv", "-C", page.inner_text("#value"))["machines"][0]
        summary = read_summary(page)
        assert summary["b"] == f"{machine['b']:.6g}".replace("-", "−")
        assert parse_number(summary["dual"]) == pytest.approx(machine["dual"], rel=1e-7)


def test_click_pins_and_explains_a_row_in_every_frame(explain_data, markup_csv, svmcli):
    page = explain_data(markup_csv)
    page.locator(".overview tr", has_text="inactive").first.click()
    (row_number,) = get_marked_rows(page)
    page.locator("h1").hover()
    assert page.locator("#marker").is_visible()
    assert f"Row {row_number} is not a support vector" in page.inner_text("#reason")
    page.locator("#slider").fill("0")
    expected = svmcli("explain", markup_csv, "-C", 1 / 256, "--row", row_number).stdout.split(":")[0]
    assert "not" not in expected and page.inner_text("#reason").startswith(expected)
    position = get_center(page.locator("#marker"))
    page.keyboard.press("Escape")
    assert not get_marked_rows(page)
    page.mouse.click(*position)
    assert get_marked_rows(page) == {row_number}


def test_keyboard_selects_rows_in_the_plot_and_in_tables(explain_data, markup_csv):
    page = explain_data(markup_csv)
    page.locator("#slider").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert get_marked_rows(page) == {pd.read_csv(markup_csv).iloc[:, 0].argsort()[1] + 1}
    page.locator(".overview .table").focus()
    page.keyboard.press("End")
    page.keyboard.press("ArrowUp")
    assert get_marked_rows(page) == {23} and page.inner_text("#reason").startswith("Row 23 ")
    assert is_uncovered(page.locator(".overview tr.marked"))


def test_row_and_figure_are_both_visible_on_a_projector(explain_data, markup_csv):
    page = explain_data(markup_csv)
    row = page.locator("tr[data-row]").last
    row.hover()
    assert page.locator("#hover-marker").is_visible()
    assert is_uncovered(row) and is_uncovered(page.locator("#plot"))
    assert page.evaluate(FIND_CUT_ELEMENTS) == []


def test_tap_marks_a_row_and_nothing_is_clipped_on_a_phone(explain_data, examples):
    page = explain_data(examples / "mcycle.csv", device=PHONE)
    assert page.evaluate(FIND_CUT_ELEMENTS) == []
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    row = page.locator("tr[data-row='133']").last
    row.tap()
    assert is_uncovered(row) and is_uncovered(page.locator("#plot")) and is_uncovered(page.locator("#reason"))
    page.locator("#deselect").tap()
    page.locator(".overview tr[data-row='133']").tap()
    page.evaluate("scrollTo(0, 0)")
    x, y = get_center(page.locator("#marker"))
    page.locator("#deselect").tap()
    page.evaluate("scrollTo(0, 0)")
    page.touchscreen.tap(x + 8, y + 8)
    assert get_marked_rows(page) == {133} and page.inner_text("#reason").startswith("Row 133 ")


def test_print_has_every_cell_of_the_shown_cost(explain_data, examples):
    page = explain_data(examples / "mcycle.csv")
    page.locator("#slider").fill("2")
    cells = page.locator("#sections > .table-container td.number").all_text_contents()
    sheets = convert_pdf_to_text(page)
    printed = set("".join(sheets).replace("−", "-").split())
    assert {word for cell in cells for word in cell.replace("−", "-").split()} <= printed
    assert page.inner_text("#value") in sheets[0] and len(sheets) <= 12
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_CONTENT_WIDTH, "height": 1000})
    assert page.evaluate(FIND_CUT_ELEMENTS) == []


def test_nu_svc_has_one_scale(explain_data, small_csv):
    page = explain_data(small_csv, "--features", "u,v", "--kind", "nu-svc")
    assert "margins, f = ±ρ" in get_legend_labels(page)
    margins = {margin for _, margin, *_, status in read_rows(page.locator(".overview")) if status == "free"}
    assert len(margins) == 1 and f"ρ={margins.pop()}" in "".join(page.locator("main").text_content().split())


def test_formulation_has_selectable_rows_and_no_slider(explain_data, examples):
    page = explain_data(
        examples / "xor.csv", "--formulation", examples / "../formulations/pinball_svm.py", device=PHONE
    )
    page.locator("tr[data-row='3']").last.tap()
    assert page.inner_text("#reason").startswith("Row 3 ") and page.locator("#marker").is_visible()
    assert not page.is_visible("#slider") and page.evaluate(FIND_CUT_ELEMENTS) == []


def test_classes_keep_distinct_legend_entries_and_violations_are_drawn(explain_data, tmp_path):
    for labels in (["primal", "boundary"], [f"{LONG_PREFIX}日本", f"{LONG_PREFIX}東京"]):
        path = tmp_path / f"{len(labels[0])}.csv"
        pd.DataFrame({"長さ": [0, 1, 3.5, 2.5, 5, 6], "y": np.repeat(labels, 3)}).to_csv(path, index=False)
        page = explain_data(path, "--kernel", "linear")
        legend = get_legend_labels(page)
        assert sorted(legend[:2]) == sorted(labels) and "boundary" in legend[2:]
    assert "長さ" in page.locator("#plot").text_content()
    violation_count = sum(slack != "0" for *_, slack, _ in read_rows(page.locator(".overview")))
    assert page.get_attribute("#plot [data-label=slack]", "d").count("M") == violation_count > 0


def test_firefox_typesets_the_formulas(write_page, examples, tmp_path):
    script = """
      const getBox = (element) => element.getBoundingClientRect();
      const check = (selector, isPlaced) => [...document.querySelectorAll(selector)]
        .map((element) => isPlaced(...[...element.children].map(getBox)));
      const slider = document.getElementById("slider");
      while (slider.disabled) await new Promise((resolve) => setTimeout(resolve, 20));
      slider.value = 2;
      slider.dispatchEvent(new Event("input"));
      document.querySelector("tr[data-row='2']").click();
      return {
        fractions: check("mfrac", (numerator, denominator) => numerator.bottom <= denominator.top),
        subscripts: check("msub", (base, script) => script.top > base.top && script.left > base.left),
        superscripts: check("msup", (base, script) => script.bottom < base.bottom && script.left > base.left),
        errors: document.querySelectorAll("merror").length,
        text: document.getElementById("value").textContent + document.getElementById("reason").textContent,
    """
    url = write_page(examples / "xor.csv", "--kernel", "poly", "--degree", 2, "--gamma", 1)
    with start_firefox(tmp_path) as send_command:
        send_command("SetWindowRect", width=500, height=800)
        send_command("Navigate", url=url)
        body = f"{script} cut: ({FIND_CUT_ELEMENTS})() }};"
        result = send_command("ExecuteScript", script=f"return (async () => {{ {body} }})();", args=[])
    assert result.pop("text").startswith("256Row 2 is a free support vector")
    assert (result.pop("errors"), result.pop("cut")) == (0, [])
    assert all(len(checks) > 5 and all(checks) for checks in result.values())
