"""The viewer in Chromium."""

import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support.helpers import ROOT
from support.serving import ARABIC, HOSTILE, request, running

import shardstore as ss
from shardstore.server import api

pytestmark = pytest.mark.slow
expect.set_options(timeout=20_000)

# Without these, Chromium asks its maker's servers for updates as it starts.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PAGES = ["overview", "documents", "document?document=1", "batches", "tokenizers"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which(os.environ.get("SHARDSTORE_CHROMIUM", "chromium"))
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Install Chromium, or name it in SHARDSTORE_CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that must end with no script error, no broken policy, no dialog, and no request to another host."""
    faults = []
    with browser.new_page() as page:
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: re.search("Policy|Trusted", line.text) and faults.append(line.text))
        page.on("request", lambda sent: urlsplit(sent.url).hostname != "127.0.0.1" and faults.append(sent.url))
        yield page
    assert faults == []


def visit(page, server, address):
    page.goto("about:blank")
    page.goto(f"{server.url}#/{address}")
    expect(page.locator("main h1, main [role=alert]").first).to_be_visible()
    expect(page.locator("main progress")).to_have_count(0)


def text_of(locator):
    return "".join(locator.all_text_contents())


def test_from_a_chart_to_a_document_to_its_step_and_back(page, server):
    visit(page, server, "overview")
    expect(page.locator(".bars li")).to_have_count(2)
    page.get_by_role("link", name="4,096 to 8,191 tokens: 1 document").click()
    page.get_by_role("link", name="#120").click()
    expect(page.get_by_text("in.jsonl, line 121")).to_be_visible()
    page.get_by_role("link", name=re.compile("^Step ")).first.click()
    expect(page.locator("h1")).to_contain_text("Step")
    page.get_by_role("link", name="document 120").click()
    expect(page.locator("h1")).to_have_text("Document 120")
    for heading in ("Step", "Document 120", "Documents", "text/train"):
        page.go_back()
        expect(page.locator("h1")).to_contain_text(heading)


def test_a_search_leads_to_the_marked_match_and_the_link_can_be_pasted(page, server, browser):
    visit(page, server, "documents")
    page.get_by_label("Search for a text").fill("the needle")
    page.keyboard.press("Enter")
    page.locator(".documents mark").click()
    expect(page.locator("mark.token").first).to_be_in_viewport()
    with browser.new_page() as other:
        other.goto(page.url)
        expect(other.locator("mark.token")).to_have_count(10)
        assert text_of(other.locator("mark.token")) == "the needle"


def test_empty_results_and_errors_say_what_to_do(page, server):
    for address, message in [
        ("documents?search=nowhere+at+all", "try fewer words"),
        ("documents?where=score>3", "It has: language"),
        ("document?document=999", "from 0 to 120"),
        ("constructor", "no such page"),
    ]:
        visit(page, server, address)
        expect(page.locator(".note")).to_contain_text(message)


def test_slow_work_shows_its_progress_and_can_be_cancelled(page, server, monkeypatch):
    def crawl(catalog, question):
        threading.Event().wait(0.02)
        return {"documents": [], "next": question.number("from") + 1, "total": 10_000}

    has_ended = threading.Event()
    monkeypatch.setitem(api.ANSWERS, "documents", crawl)
    monkeypatch.setitem(api.ANSWERS, "batch", lambda *_: {"waited": has_ended.wait(30)})
    page.goto(f"{server.url}#/documents?search=rare")
    expect(page.get_by_text(re.compile("Looked through 0.[1-9]%"))).to_be_visible()
    page.locator("main").get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("link", name="Go on")).to_have_attribute("href", re.compile(r"from=\d+"))
    page.get_by_role("link", name="Batches").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("Cancelled")
    has_ended.set()


def test_masks_pairs_and_lines(page, server):
    visit(page, server, "document?data=chat/train")
    assert text_of(page.locator(".tokens .scored")).startswith("Two miles.")
    assert "Is it far?" in text_of(page.locator(".tokens .unscored"))
    expect(page.locator(".tokens .scored").first).to_have_css("text-decoration-line", "underline")

    visit(page, server, "document?data=pairs/train")
    chosen, rejected = page.locator(".tokens").all()
    assert "Two miles." in text_of(chosen) and "No idea." in text_of(rejected)
    assert chosen.bounding_box()["y"] == rejected.bounding_box()["y"]

    visit(page, server, "batches?data=chat/train&seq_len=100")
    expect(page.locator(".tokens .divider")).to_have_count(2)
    expect(page.locator(".tokens .padding")).to_contain_text("×")
    visit(page, server, "document?data=lines/train")
    expect(page.locator(".tokens br")).to_have_count(2)


def test_characters_stay_whole_and_right_to_left_text_runs_that_way(page, server):
    visit(page, server, "document?data=odd/train&document=1")
    groups = page.locator(".tokens .token").all_text_contents()[1:-1]
    assert groups == ["a", "🦊", "e\u0301", " ", "👨‍👩‍👧", "\t", "b", "\n", "‹U+202E›", "c"]
    page.locator(".token", has_text="🦊").hover()
    expect(page.locator("#tip code")).to_have_text(["f0", "9f", "a6", "8a"])
    page.get_by_label("Show whitespace").check()
    expect(page.locator(".space, .tab, .newline")).to_have_count(3)

    visit(page, server, "document?data=odd/train&document=0")
    letters = page.locator(".tokens .token:not(.special)")
    places = [letter.bounding_box()["x"] for letter in letters.all()]
    assert text_of(letters) == ARABIC and places == sorted(places, reverse=True)


def test_text_is_never_html(page, server):
    for address in (
        "overview",
        "documents",
        f"documents?search={HOSTILE}",
        "document?document=2",
        "tokenizers?document=2",
    ):
        visit(page, server, f"{address}{'&' if '?' in address else '?'}data=odd/train")
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page.locator("main img")).to_have_count(0)


def test_by_keyboard_alone(page, server):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"The Tab key never reaches {selector}.")

    visit(page, server, "document?data=chat/train")
    tab_to("#next")
    for number in (1, 2):  # The focus must outlast the drawing of the next page.
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text(f"Document {number}")
    tab_to(".tokens")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#tip")).to_contain_text("token 2 · not scored")


def test_typing_for_the_tokenizers(page, server):
    visit(page, server, "tokenizers")
    page.get_by_label("A text").fill("né & #?")
    expect(page.get_by_text("8 tokens", exact=True)).to_have_count(2)
    page.reload()
    expect(page.get_by_label("A text")).to_have_value("né & #?")


def test_a_mixture(page, folder):
    with ss.serve(folder / "mix.toml", port=0, quiet=True) as server:
        visit(page, server, "overview")
        expect(page.locator(".stage > div")).to_have_text([re.compile(f"{share}%") for share in (75, 25, 50, 50)])
        page.get_by_role("link", name="Batches").click()
        expect(page.locator(".rows .chip", has_text="talk")).to_have_count(2)
        page.get_by_label("Ranks").fill("4")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Step 0, rank 0 of 4")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_narrow_window(page, server, scheme):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    for address in PAGES:
        visit(page, server, address)
        expect(page.get_by_role("alert")).to_have_count(0)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360, address
    red = int(re.search(r"\d+", page.evaluate("() => getComputedStyle(document.body).backgroundColor"))[0])
    assert (red > 128) == (scheme == "light")


def test_under_a_proxy_on_another_port_that_removes_its_prefix(page, server):
    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            assert self.path.startswith("/proxy/7/")
            path = self.path.removeprefix("/proxy/7/")
            reply = request(
                server.url, path, method=self.command, body=body, headers=dict(self.headers), with_token=False
            )
            self.send_response(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.data)

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{proxy.server_port}/proxy/7/?{urlsplit(server.url).query}#/documents")
        expect(page.locator(".documents li")).to_have_count(25)
        proxy.shutdown()


def test_from_a_wheel_that_is_installed_elsewhere(page, folder, tmp_path):
    without_compiler = os.environ | {"CC": "/no/compiler", "SHARDSTORE_NO_ZIG": "1"}  # The pages need no C.
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True, env=without_compiler)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path, *tmp_path.glob("*.whl")], check=True)
    code = "import os, shardstore.cli.main as cli; assert cli.__file__.startswith(os.getcwd()); cli.main()"
    with running([sys.executable, "-c", code, "serve", folder / "text", "--port", 0], cwd=tmp_path) as server:
        for address in PAGES:
            visit(page, server, address)
            expect(page.get_by_role("alert")).to_have_count(0)
