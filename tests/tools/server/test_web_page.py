"""The page at GET /, in headless Chromium. It can reach nothing but the test's server."""

import os
import shutil

import pytest
from helpers import lively_stub
from serving import CUT_PNG, PAGES, PNG, TIFF, Brake, http, saying, served, wait_until

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = "<img src=x onerror=alert(1)>"
OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("DIVEDOC_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("install Chromium, or set DIVEDOC_BROWSER to its path")
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def tab(browser):
    """It must raise no error, open no dialog, and ask for nothing outside."""
    tab, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(asked.url))
    tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield tab
    tab.close()
    assert faults == []


def drop_and_ask(tab, name, content, question="Who?"):
    tab.evaluate(DROP, [[name, list(content)]])
    tab.get_by_label("Question").fill(question)
    tab.keyboard.press("Enter")


def test_the_keyboard_alone_asks_and_the_answer_stands_beside_its_page(tab, port, expected):
    answer = expected(PAGES[1:3], "Who?")
    tab.on("filechooser", lambda chooser: chooser.set_files({"name": "scan.tif", "mimeType": "", "buffer": TIFF}))
    tab.goto(f"http://127.0.0.1:{port}")
    expect(tab.locator("#model")).to_have_text("Model: toy")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Space")
    expect(tab.locator("#chosen")).to_have_text("scan.tif")
    for key in "Tab", *"Who?", "Tab", "Enter", "Tab", *"2-3", "Enter":
        tab.keyboard.press(key)
    expect(tab.locator("figcaption")).to_have_text(f"scan.tif Page {answer.page_index + 2}")
    assert tab.locator("#answer").text_content() == answer.text
    expect(tab.locator("#confidence")).to_have_text(f"{answer.confidence:.0%}")
    expect(tab.locator("#cut")).to_be_visible()
    expect(tab.locator("#picture")).to_have_js_property("naturalWidth", PAGES[0].width)
    text, picture = tab.locator("#answer").bounding_box(), tab.locator("#picture").bounding_box()
    assert text["x"] + text["width"] < picture["x"]


def test_markup_stays_text_and_fits_a_narrow_screen(tab, p):
    name = MARKUP + "long" * 40 + ".png"
    tab.set_viewport_size({"width": 320, "height": 640})
    with served(p, saying(p, MARKUP), max_new_tokens=50) as port:
        tab.goto(f"http://127.0.0.1:{port}")
        drop_and_ask(tab, name, CUT_PNG)
        expect(tab.get_by_role("alert")).to_contain_text(name)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 320
        drop_and_ask(tab, name, PNG, MARKUP)
        for place, text in {"#answer": MARKUP, "#asked": MARKUP, "#filename": name, "#chosen": name}.items():
            expect(tab.locator(place)).to_have_text(text)
    expect(tab.get_by_role("alert")).to_be_hidden()
    expect(tab.locator("#answer")).to_be_in_viewport()
    assert tab.locator("img").count() == 1 and tab.evaluate("document.documentElement.scrollWidth") <= 320
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("could not be reached")
    expect(tab.locator("#result")).to_be_hidden()


def test_progress_shows_and_cancel_stops_the_model(tab, p):
    model = lively_stub(p)
    with served(p, model, max_new_tokens=1, max_queue=0) as port, Brake(model, step=1) as brake:
        tab.goto(f"http://127.0.0.1:{port}")
        drop_and_ask(tab, "scan.tif", TIFF)
        expect(tab.get_by_role("status")).to_have_text("Reading page 2 of 4")
        tab.get_by_role("button", name="Cancel").click()
        expect(tab.locator("#working")).to_be_hidden()
        expect(tab.get_by_label("Question")).to_be_focused()
        wait_until(lambda: http.send(port, http.ask(None, None)).status == 400)
    assert brake.finished_steps == 1 and tab.get_by_role("alert").is_hidden()


def test_a_key_is_asked_for(tab, p):
    with served(p, saying(p, "Me"), api_key="s3cret") as port:
        tab.goto(f"http://127.0.0.1:{port}")
        expect(tab.get_by_label("API key")).to_be_visible()
        drop_and_ask(tab, "page.png", PNG)
        expect(tab.get_by_role("alert")).to_have_text("The API key is missing or wrong.")
        tab.get_by_label("API key").fill("s3cret")
        tab.keyboard.press("Enter")
        expect(tab.locator("#answer")).to_have_text("Me")
