"""The console in Chromium. With TAILRACE_SCREENSHOTS set to a directory, each page is saved there."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright
from support import PATIENCE
from web import fill, url

MARKUP = "<img src=x onerror=window.wasRun=1>&amp;</td>%41#?"
PAGES = ["cluster", "streams", "streams/orders", "consumers", "tables", "tables/menu", "flows", "flows/counts"]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, breaks the page's policy, or asks another host."""
    faults = []
    context = browser.new_context(viewport={"width": 1200, "height": 760}, ignore_https_errors=True)
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" not in request.url and faults.append(request.url))
    yield page
    context.close()
    assert faults == []


def save(page, name):
    if directory := os.environ.get("TAILRACE_SCREENSHOTS"):
        page.screenshot(path=Path(directory) / f"{name.replace('/', '-')}.png", full_page=True)


def row(page, table, text):
    return page.get_by_role("region", name=table, exact=True).get_by_role("row").filter(has_text=text)


def test_each_page_shows_what_the_cluster_has(page, cluster):
    page.goto(url(cluster))
    expect(page.get_by_role("status")).to_have_text("Healthy")
    expect(row(page, "Nodes", "leader")).to_contain_text("up")

    page.get_by_role("link", name="Streams").click()
    page.get_by_label("Filter by name").fill("ORDERS")
    expect(row(page, "Streams", "counts.errors")).to_have_count(0)
    page.get_by_role("link", name="orders", exact=True).click()
    expect(row(page, "Records", "no JSON")).to_contain_text("kitchen")

    page.get_by_role("link", name="Consumers").click()
    expect(row(page, "Consumers", "kitchen").filter(has_text="cursor").get_by_role("cell")).to_have_text(
        ["kitchen", "cursor", "orders", "9", re.compile(r"\d (ms|s|min)"), *[re.compile(r"^\D$")] * 3]
    )

    page.goto(f"{url(cluster)}/#/flows/counts")
    expect(page.locator(".graph .title")).to_have_text(["orders", "priced", "totals", "out"])
    expect(page.locator(".graph")).to_contain_text(re.compile("backlog 0 · errors 1.*watermark 2"))
    expect(row(page, "Versions", "start")).to_have_count(1)
    expect(row(page, "Errors", "no JSON")).to_have_count(1)


def test_the_plots_and_the_tail_are_live(page, cluster, name):
    cluster.run("append", name, input="first\n")
    page.goto(f"{url(cluster)}/#/streams/{quote(name, safe='')}")
    expect(row(page, "Records", "first")).to_have_count(1)
    cluster.run("append", name, input="second\n" * 200)
    expect(row(page, "Records", "second")).to_have_count(30)
    page.get_by_role("link", name="Cluster").click()
    for title, peak in [("Appends", "[1-9]"), ("Acknowledgement", r"\d (µs|ms|s)")]:
        expect(page.get_by_role("figure").filter(has_text=title).locator(".axis").first).to_have_text(re.compile(peak))


def test_a_lookup_is_made_by_keyboard_alone(page, cluster):
    def tab_to(locator):
        expect(locator).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if locator.evaluate("own => own === document.activeElement"):
                return
        pytest.fail(f"{locator} cannot be reached")

    page.goto(url(cluster))
    tab_to(page.get_by_role("link", name="Tables"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_role("link", name="menu"))
    with page.expect_response("**/v1/tables?"), page.expect_response("**/v1/cluster?"):
        pass
    page.keyboard.press("Enter")
    expect(row(page, "Rows", "dish")).to_have_count(3)
    tab_to(page.get_by_label("Find by"))
    page.keyboard.press("ArrowDown")
    tab_to(page.get_by_label("or from"))
    page.keyboard.type("4\n")
    expect(row(page, "Rows", "dish")).to_contain_text(["soup", "pizza"])
    expect(row(page, "Rows", "tea")).to_have_count(0)
    page.keyboard.type("x\n")
    expect(page.get_by_text("Nothing was found")).to_contain_text("4x")


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_no_page_is_wider_than_its_window(page, cluster, width, scheme):
    page.set_viewport_size({"width": width, "height": 760})
    page.emulate_media(color_scheme=scheme)
    for name in PAGES:
        page.goto(f"{url(cluster)}/#/{name}")
        expect(page).to_have_title(re.compile(name.split("/")[-1], re.IGNORECASE))
        expect(page.get_by_role("region").last).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        save(page, f"{width}-{name}")


def test_an_empty_cluster_says_what_to_do_and_markup_stays_text(page, own_cluster):
    for name, command in [
        ("streams", "append"),
        ("consumers", "consume"),
        ("tables", "table create"),
        ("flows", "flow start"),
    ]:
        page.goto(f"{url(own_cluster)}/#/{name}")
        expect(page.locator(".empty")).to_contain_text(f"tailrace {command}")
        save(page, f"empty-{name}")

    fill(own_cluster, *[MARKUP] * 5)
    for name, table in [("Streams", "Records"), ("Consumers", "Records"), ("Tables", "Rows"), ("Flows", "Graph")]:
        page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        page.get_by_role("link", name=MARKUP, exact=True).first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(page.get_by_role("region", name=table)).to_contain_text(MARKUP)
        assert (page.locator("main img").count(), page.evaluate("window.wasRun")) == (0, None)
        save(page, f"markup-{name}")


def test_a_token_is_asked_for_and_shows_its_own_team(page, guarded):
    page.goto(f"{url(guarded)}/#/streams")
    for token, expected in [("wrong é", "That token is wrong"), (guarded.us, "us/orders")]:
        page.get_by_label("Token").fill(token)
        save(page, "sign-in")
        page.keyboard.press("Enter")
        expect(page.get_by_role("main")).to_contain_text(expected)
    assert "secret" not in page.content()
    assert guarded.us not in page.url + page.content()
    page.get_by_role("link", name="Cluster").click()
    expect(page.locator(".facts")).to_contain_text("us/")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_lost_node_is_told_of_and_so_is_its_return(page, own_cluster):
    status, alerts = page.get_by_role("status"), page.locator("#alerts")
    page.goto(url(own_cluster, 1))
    expect(status).to_have_text("Healthy")
    own_cluster.kill(0)
    expect(alerts).to_contain_text(re.compile("Node 1 at .* does not answer. The others carry on"))
    expect(row(page, "Nodes", "down")).to_have_count(1)
    save(page, "node-lost")
    own_cluster.kill(2)
    expect(status).to_have_text("In trouble")
    save(page, "majority-lost")
    own_cluster.start(0, 2)
    expect(status).to_have_text("Healthy")

    own_cluster.kill(1)
    expect(status).to_have_text("No contact")
    expect(alerts.get_by_role("link", name="node 3")).to_have_attribute("href", f"{url(own_cluster, 2)}/")
    save(page, "own-node-lost")
    own_cluster.start(1)
    expect(status).to_have_text("Healthy")
