"""The playground in Chromium."""

import io
import shlex
import threading

import pandas as pd
import pytest
from werkzeug.serving import make_server

from svmcli.options import FitOptions
from svmcli.playground import workspace
from svmcli.playground.server import create_app
from tests.browser import (
    FIND_CUT_ELEMENTS,
    PHONE,
    PROJECTOR,
    convert_pdf_to_text,
    get_center,
    open_page,  # noqa: F401
    parse_number,
    read_rows,
    read_summary,
)


@pytest.fixture(scope="module")
def url():
    server = make_server(
        "127.0.0.1", 0, create_app(workspace.Workspace.from_options(FitOptions())), threaded=True
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/"
    server.shutdown()


@pytest.fixture
def open_playground(open_page, url):  # noqa: F811
    pages = []

    def open_preset(title, device=PROJECTOR):
        pages.append(page := open_page(url, device))
        wait_until_solved(page)
        page.select_option("#preset", label=title)
        wait_until_solved(page)
        return page

    yield open_preset
    for page in pages:
        page.context.close()


def wait_until_solved(page):
    page.wait_for_selector("main[aria-busy=false]")


def find_position(page, x, y):
    """Return the viewport position of coordinates in a preset whose limits are ±4 and ±3."""
    # One script finds and measures the axis, because a response can replace it between two calls.
    left, top, width, height = page.evaluate("""() => {
        const axis = document.querySelector("#plot .axis");
        const [{ x, y, width, height }, m] = [axis.getBBox(), axis.getScreenCTM()];
        return [m.e + m.a * (x + 4), m.f + m.d * y, m.a * (width - 4), m.d * (height - 4)];
    }""")
    return left + width * (x + 4) / 8, top + height * (3 - y) / 6


def export_csv(page):
    wait_until_solved(page)
    with page.expect_download() as download:
        page.locator("#download").dispatch_event("click")
    assert download.value.suggested_filename == "points.csv"
    return download.value.path().read_text(encoding="utf-8")


def check_last_point(page, point_count, expected):
    points = pd.read_csv(io.StringIO(export_csv(page)))
    assert len(points) == point_count and points.iloc[-1].tolist() == pytest.approx(expected, abs=0.05)


def test_mouse_edits_points_and_undo_reverts_each_gesture(open_playground):
    page = open_playground("No free vector")
    original = export_csv(page)
    page.mouse.click(*find_position(page, -2, 2))
    check_last_point(page, 5, [-2, 2, -1])
    assert page.inner_text("#reason").startswith("Row 5 ")
    page.mouse.down()
    page.mouse.move(*find_position(page, 3, -2), steps=5)
    page.mouse.up()
    page.click("#relabel")
    check_last_point(page, 5, [3, -2, 1])
    page.click("#delete")
    assert export_csv(page) == original and page.is_disabled("#delete")
    for _ in range(3):
        page.click("#undo")
    check_last_point(page, 5, [-2, 2, -1])
    page.click("#redo")
    check_last_point(page, 5, [3, -2, -1])


def test_touch_edits_points_and_nothing_is_clipped_on_a_phone(open_playground):
    page = open_playground("No free vector", PHONE)
    page.locator("#classes input").last.tap()
    page.touchscreen.tap(*find_position(page, 3, 2))
    check_last_point(page, 5, [3, 2, 1])
    session = page.context.new_cdp_session(page)
    for phase, y in (("Start", 2), ("Move", 1), ("Move", 0), ("Move", -2), ("End", None)):
        points = [] if y is None else [dict(zip("xy", find_position(page, 3, y), strict=True))]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{phase}", "touchPoints": points})
        wait_until_solved(page)
    page.locator("#relabel").tap()
    check_last_point(page, 5, [3, -2, -1])
    assert page.evaluate(FIND_CUT_ELEMENTS) == []
    page.locator("#delete").tap()
    check_last_point(page, 4, [1, 1, 1])


def test_keyboard_edits_points(open_playground):
    def press_keys(keys):
        for key in keys.split():
            page.keyboard.press(key)
        wait_until_solved(page)

    page = open_playground("No free vector")
    page.focus("#parameter-C")
    press_keys("Tab Shift+ArrowRight Shift+ArrowRight Enter")
    check_last_point(page, 5, [2, 0, -1])
    press_keys("Shift+ArrowUp ArrowLeft l")
    check_last_point(page, 5, [1.9, 1, 1])
    press_keys("Escape p")
    assert page.inner_text("#reason").startswith("Row 5 ")
    press_keys("Delete")
    check_last_point(page, 4, [1, 1, 1])
    press_keys("Control+z")
    check_last_point(page, 5, [1.9, 1, 1])


def test_controls_give_the_numbers_of_the_exported_command(open_playground, report, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = open_playground("Sinc")
    page.select_option("#kernel", "poly")
    page.locator("[data-name=C] [type=range]").fill("1")
    page.locator("[data-name=degree] [type=range]").fill("4")
    page.check("#scale")
    page.fill("#parameter-epsilon", "0.05")
    page.keyboard.press("Enter")
    for machine, arguments in (
        ("SVMR", "--kind svr --kernel poly -C 10 --epsilon 0.05"),
        ("RN", "--kind rn"),
    ):
        page.select_option("#machine", label=machine)
        (tmp_path / "points.csv").write_text(export_csv(page))
        command = page.text_content("#command")
        assert arguments in command and "--degree 4" in command and "--no-scale" not in command
        expected, summary = report(*shlex.split(command)[1:])["machines"][0], read_summary(page)
        for name in ("primal", "dual", "b"):
            assert parse_number(summary[name]) == pytest.approx(expected[name], rel=1e-5)
    assert "support vectors" not in summary and not page.is_visible("#parameter-epsilon")
    assert page.evaluate(FIND_CUT_ELEMENTS) == []


def test_infeasible_state_shows_its_reason_and_keeps_the_points(open_playground):
    page = open_playground("XOR")
    assert read_rows(page.locator("#kernel-matrix"))[0] == ["1", "9", "1", "1", "1"]
    points = export_csv(page)
    page.select_option("#kernel", "linear")
    assert export_csv(page) == points and "separa" in page.inner_text("#error")
    assert not read_summary(page) and not page.locator("#plot [data-label=boundary]").count()
    page.mouse.click(*find_position(page, 1, 1))
    page.click("#relabel")
    wait_until_solved(page)
    assert not page.is_visible("#error") and parse_number(read_summary(page)["primal"]) == 1


def test_late_response_never_mixes_states(open_playground):
    page, routes = open_playground("No free vector"), []
    page.route("**/solve", lambda route: routes.append(route))
    with page.expect_request("**/solve"):
        page.mouse.click(*find_position(page, -3, 0))
    for y in (-2, 2):
        page.mouse.click(*find_position(page, 3, y))
    page.locator("[data-name=C] [type=range]").fill("1")
    assert (len(routes), len(read_rows(page.locator("#table")))) == (1, 4)
    with page.expect_request("**/solve"):
        routes[0].continue_()
    # The first response is shown whole, and marked as outdated.
    assert len(read_rows(page.locator("#table"))) == len(read_rows(page.locator("#kernel-matrix"))) == 5
    assert "-C 0.125" in page.text_content("#command") and page.get_attribute("main", "aria-busy") == "true"
    routes[1].abort()
    assert "still running" in page.wait_for_selector("#error").inner_text()
    page.unroute("**/solve")
    page.locator("[data-name=C] [type=range]").fill("2")
    check_last_point(page, 7, [3, 2, -1])
    assert "-C 100 " in page.text_content("#command") and not page.is_visible("#error")


def test_point_limit_is_stated_and_enforced(open_playground, monkeypatch):
    page = open_playground("XOR")
    assert f"the limit is {workspace.MAX_POINT_COUNT}" in page.inner_text("#count")
    monkeypatch.setattr(workspace, "MAX_POINT_COUNT", 50)
    page.reload()
    wait_until_solved(page)
    page.mouse.click(*find_position(page, -3.5, 2.5))
    assert "The limit is 50 points" in page.inner_text("#reason") and page.is_disabled("#undo")


def test_print_has_the_parameters_and_every_row(open_playground):
    page = open_playground("Overlap")
    page.click("#table tr[data-row='1']")
    assert get_center(page.locator("#marker"))[1] < PROJECTOR["viewport"]["height"]
    text = "".join(convert_pdf_to_text(page))
    assert all(cell in text for row in read_rows(page.locator("#table")) for cell in row)
    assert "--gamma 0.5" in " ".join(text.split()) and "Row 1 is" in text
