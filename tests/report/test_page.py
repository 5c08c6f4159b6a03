"""The timeline, in headless Chromium. BRAID_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from programs import ATTENTION, AWKWARD_NAMES, PLAIN_NAMES, awkward_model, explain, layered_model


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, request):
    """Fails its test on any error in the page, and on any request."""
    page = browser.new_page(viewport={"width": 1400, "height": 800}, offline=True)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda sent: faults.append(sent.url))
    yield page
    if folder := os.environ.get("BRAID_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{request.node.name}.png")
    page.close()
    assert faults == []


def show(page, folder, source, *flags):
    plan = json.loads(explain(source, "--json", "--html", folder / "page.html", *flags).stdout)
    page.set_content((folder / "page.html").read_text())
    return plan


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def middle_of(page, number):
    """Where an instruction's bar is in the window, and the colour that is drawn there."""
    settle(page)
    return page.evaluate(
        """(id) => {
          const [x, y, width, height] = tracks.boxOf(plan.instructions[id]);
          const { left, top } = tracks.canvas.getBoundingClientRect();
          const pixel = [...tracks.pen.getImageData(x + width / 2, y, 1, 1).data.slice(0, 3)];
          return [left + x + width / 2, top + y + height / 2, pixel];
        }""",
        number,
    )


def length_in_view(page):
    return page.evaluate("view.end - view.start")


def test_a_click_says_what_an_instruction_waited_for(page, tmp_path):
    plan = show(page, tmp_path, ATTENTION)
    expect(page.locator("#source")).to_have_text("Predicted from estimated costs")
    last = plan["critical_path"][-1]
    x, y, colour = middle_of(page, last)
    assert colour == [0xE0, 0x48, 0x0B], "the critical path is marked"
    page.mouse.click(x, y)
    details = page.locator("#details")
    expect(details.locator("h2")).to_have_text(plan["schedule"][last]["name"])
    expect(details).to_contain_text(f"which #{plan['schedule'][last]['depends_on'][0]} writes")

    source = details.locator("li button").first
    title = source.inner_text()
    source.click()
    expect(details.locator("dd").first).to_have_text(" ".join(title.split()[:2]))
    expect(details).to_contain_text("through an event")


def test_events_are_drawn_and_can_be_hidden(page, tmp_path):
    show(page, tmp_path, ATTENTION)
    with_arrows = page.locator("#tracks").screenshot()
    page.get_by_label("Events").uncheck()
    settle(page)
    assert page.locator("#tracks").screenshot() != with_arrows


def test_zoom_holds_the_point_under_the_pointer_and_a_drag_moves(page, tmp_path):
    plan = show(page, tmp_path, ATTENTION)
    whole = length_in_view(page)
    number = plan["critical_path"][2]
    x, y, _ = middle_of(page, number)
    page.mouse.move(x, y)
    expect(page.locator("#tooltip")).to_contain_text(f"#{number} ")
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"() => view.end - view.start < {whole / 3}")
    assert middle_of(page, number)[0] == pytest.approx(x, abs=4)

    page.mouse.down()
    page.mouse.move(x - 30, y, steps=3)
    page.mouse.up()
    assert middle_of(page, number)[0] == pytest.approx(x - 30, abs=4)
    assert page.evaluate("view.selected === null")
    page.keyboard.press("0")
    assert length_in_view(page) == pytest.approx(whole)


def test_the_memory_in_use_fits_the_arena_and_ends_at_nothing(page, tmp_path):
    plan = show(page, tmp_path, ATTENTION)
    in_use = page.evaluate("memory.steps.map((step) => step.bytes)")
    assert plan["arena_bytes"] / 4 < max(in_use) <= plan["arena_bytes"]
    assert in_use[-1] == 0
    page.locator("#memory").hover()
    expect(page.locator("#tooltip")).to_contain_text("in use")


def test_a_trace_replaces_the_prediction(page, tmp_path):
    page.emulate_media(color_scheme="dark")
    plan = show(page, tmp_path, ATTENTION, "--trace", tmp_path / "trace.json")
    expect(page.locator("#source")).to_have_text("Traced run")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    traced = {e["args"]["instruction"]: e["dur"] for e in events if e.get("cat") == "kernel"}
    shown = page.evaluate("plan.instructions.map((instruction) => instruction.duration)")
    assert shown == pytest.approx([traced[i] for i in range(plan["instructions"])], abs=0.01)


def test_names_stay_text(page, tmp_path):
    show(page, tmp_path, awkward_model(tmp_path), "--trace", tmp_path / "trace.json")
    scripts = page.locator("script").count()
    for number in range(len(AWKWARD_NAMES)):
        page.fill("#search", f"#{number}")
        page.press("#search", "Enter")
        if number < len(PLAIN_NAMES):
            expect(page.locator("#details h2")).to_have_text(PLAIN_NAMES[number])
        page.mouse.move(*middle_of(page, number)[:2])
        expect(page.locator("#tooltip")).to_contain_text(f"#{number} tanh")
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("window.ran") is None
    assert page.locator("script").count() == scripts


def test_five_thousand_instructions_can_be_searched_and_stepped_through(page, tmp_path):
    plan = show(page, tmp_path, layered_model(tmp_path))
    assert plan["instructions"] >= 5000
    assert page.locator("*").count() < 1000
    whole = length_in_view(page)

    page.keyboard.press("/")
    page.keyboard.type("LAYER123/")
    expect(page.locator("#matches")).to_have_text("20 found")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("2 of 20 found")
    expect(page.locator("#details h2")).to_contain_text("layer123/unit")
    assert length_in_view(page) < whole / 10

    number = page.evaluate("view.selected.id")
    page.mouse.click(*middle_of(page, number)[:2])
    page.keyboard.press("ArrowRight")
    following = plan["schedule"][page.evaluate("view.selected.id")]
    assert following["physical_stream"] == plan["schedule"][number]["physical_stream"]
    assert following["start_us"] > plan["schedule"][number]["start_us"]
