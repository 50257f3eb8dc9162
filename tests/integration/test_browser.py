"""The MLflow UI and the report, in headless Chromium."""

import getpass
import os
import re
import shutil
import signal
import socket
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from processes import find_free_port, is_reachable, run_in_background, run_mlflow_server, wait_until
from support import replace_in_file, run_command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# Blocking with `page.route` would turn the browser's cache off.
LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=LOOPBACK_ONLY)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.hosts = set()
        page.on("request", lambda request: page.hosts.add(urlsplit(request.url).hostname or "127.0.0.1"))
        expect.set_options(timeout=30_000)
        yield page
        browser.close()


def log_mixed_runs(project, cli):
    """Log runs with a duplicate name and other schemes, and one on a subset of the rows. Return all run names."""
    cli(project, "run", "recipe=mlp,linear", "schemes=[kfold]")
    data_path = project / "data" / "lab.csv"
    data_path.write_text("".join(data_path.read_text().splitlines(keepends=True)[:41]))
    cli(project, "run", "recipe=ridge")
    return {"mlp", "linear", "ridge", "mlp (schemes=[kfold,repeated])"}


def assert_runs_table(page, names):
    """Assert that the runs have the unique `names`, a fully visible error column, and ascending errors."""
    # The table re-renders whenever its view changes, so read it atomically and poll until it is complete.
    script = """count => {
        const findAll = (selector, pattern) => [...document.querySelectorAll(selector)]
            .filter(node => pattern.test(node.innerText))
            .map(node => ({text: node.innerText, ...node.getBoundingClientRect().toJSON()}))
            .sort((a, b) => a.top - b.top);
        const table = [findAll(".ag-row a[href*='/runs/']", /./), findAll(".ag-cell", / rows$/)];
        return table.every(cells => cells.length == count) && table;
    }"""
    links, cells = page.wait_for_function(script, arg=len(names), timeout=60_000).json_value()
    assert {link["text"] for link in links} == names
    parsed = [re.fullmatch(r"([\d.]+) \([\d.]+ to [\d.]+\), (.*)", cell["text"]).groups() for cell in cells]
    assert parsed == sorted(parsed, key=lambda groups: float(groups[0]))
    assert sorted(suffix for _, suffix in parsed) == [*["kfold, 60 rows"] * 2, "repeated, 40 rows", "repeated, 60 rows"]
    assert cells[0]["right"] <= page.viewport_size["width"]


def assert_table_survives_navigation(page, names):
    page.get_by_role("link", name="ridge").click()
    expect(page.get_by_role("link", name="Open the report")).to_be_attached()
    page.go_back()
    assert_runs_table(page, names)
    page.reload()
    assert_runs_table(page, names)


def follow_link(page, name):
    """Navigate to the URL of the link called `name`. A click would open a new tab."""
    page.goto(page.get_by_role("link", name=name).evaluate("link => link.href"))


def assert_report_opens(page):
    follow_link(page, "Open the report")
    report = page.frame_locator("iframe")
    expect(report.get_by_text("expect a typical error")).to_be_visible()
    assert report.locator("img").evaluate_all("all => all.length > 5 && all.every(img => img.naturalWidth > 0)")


def test_mlflow_ui_on_local_store(project, cli, page):
    cli(project, "promote")
    names = log_mixed_runs(project, cli)
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied_socket,
        run_in_background(project, "heldout", "ui", "--port", occupied_socket.getsockname()[1]) as ui,
    ):
        url = ui.stdout.readline().split()[1]
        address = urlsplit(url)
        assert (address.hostname, address.port != occupied_socket.getsockname()[1]) == ("127.0.0.1", True)
        wait_until(lambda: is_reachable(f"http://{address.netloc}/health"))

        page.goto(url)
        assert_runs_table(page, names)
        assert len(set(page.get_by_text(re.compile(r"^lab.csv \(")).all_inner_texts())) == 2
        assert_table_survives_navigation(page, names)

        page.get_by_role("link", name="ridge").click()
        expect(page.get_by_role("link", name="Runs").first).to_be_visible()
        follow_link(page, "Open this run's 16 folds")
        for _ in range(2):
            expect(page.get_by_text("16 matching runs")).to_be_visible()
            expect(page.get_by_role("columnheader").filter(has_text="mse").first).to_be_visible()
            page.reload()

        page.goto(f"http://{address.netloc}/#/models/lab/versions/1")
        expect(page.get_by_text("expect a typical error")).to_be_visible()
        page.get_by_role("link", name="mlp (schemes").click()
        expect(page.get_by_text("About this run")).to_be_visible()
        expect(page.get_by_role("link", name=getpass.getuser(), exact=True)).to_be_visible()
        expect(page.get_by_text(run_command(project, "git", "rev-parse", "HEAD")[:7], exact=True)).to_be_visible()
        assert_report_opens(page)
        assert page.hosts == {"127.0.0.1"}

        cli(project, "run", "recipe=bayes")  # an open UI does not block a writer
        ui.send_signal(signal.SIGINT)
        assert "ERROR" not in ui.communicate(timeout=30)[0]
        with pytest.raises(ProcessLookupError):
            os.killpg(ui.pid, 0)


def test_mlflow_ui_on_remote_server(postgres, create_project, cli, page, tmp_path):
    port, project = find_free_port(), create_project(tmp_path)
    replace_in_file(project / "params.yaml", "uri: null", f"uri: http://127.0.0.1:{port}")
    with run_mlflow_server(tmp_path, postgres, port):
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/health"))
        cli(project, "run")
        names = log_mixed_runs(project, cli)
        url = re.search(r"http\S+", cli(project, "ui"))[0]
        # MLflow's assistant panel opens only on localhost, so suppress it to match what remote users see.
        page.add_init_script("localStorage.setItem('mlflow.assistant.fab.autoOpenedOnFirstLoad_v1', 'true')")
        page.goto(url)
        assert_runs_table(page, names)

        page.reload()  # MLflow resets the columns; selecting the saved view restores them
        page.get_by_role("button", name="Set-ups by held-out error").click()
        page.get_by_role("menuitem", name="Set-ups by held-out error").click()
        assert_runs_table(page, names)

        page.get_by_role("button", name="Override saved view").click()
        assert_table_survives_navigation(page, names)
        page.get_by_role("link", name="ridge").click()
        assert_report_opens(page)
        assert page.hosts == {"127.0.0.1"}


def test_example_report_fits_six_pages_and_mobile_viewport(example_repository, page):
    page.goto((example_repository[0] / "outputs" / "report.html").as_uri())
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="Letter"))) in range(2, 7)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("td").evaluate_all("all => all.every(cell => cell.scrollWidth <= cell.clientWidth + 1)")
