"""`dse ui` and MLflow's real UI, in headless Chromium."""

import os
import shutil
import socket
from urllib.parse import urlsplit

import psutil

from dse.cli import main
from tests.dse.study.studies import small_experiment, start_dse, study_in_process


def test_the_printed_address_shows_a_fetched_study_and_two_trials_compare(tmp_path, missing_tool):
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or missing_tool("Chromium is not installed")
    name = "<script>alert(1)</script>"
    study = study_in_process(tmp_path / "fetched", small_experiment(tmp_path, name=name, sampler="grid", limits={}))
    with start_dse("ui", "fetched", "--port", 0, cwd=tmp_path) as ui:
        try:
            address = ui.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), ui.stderr.read()
            family = psutil.Process(ui.pid).children(recursive=True)
            with sync_playwright() as playwright:
                # Every name but the server's own fails to resolve, so the browser stays on loopback.
                rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
                browser = playwright.chromium.launch(executable_path=chromium, args=[rules])
                page = browser.new_page(viewport={"width": 1920, "height": 1000})
                page.set_default_timeout(90_000)
                expect.set_options(timeout=90_000)
                dialogs, hosts = [], set()
                page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
                page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
                page.route("**/mlflow/assistant/**", lambda route: route.abort())  # It looks for local model servers.
                page.goto(address)
                expect(page.get_by_text(name).first).to_be_visible()
                for column in ("latency_s", "area_mm2", "array_size", "sram_kib"):
                    expect(page.get_by_role("columnheader").get_by_text(column, exact=True)).to_be_visible()
                by_latency = sorted(range(20), key=lambda trial: study.value(trial, "latency_s"))
                compared = []
                for place in (0, 1):
                    row = page.locator(f'.ag-pinned-left-cols-container [row-index="{place}"]')
                    compared.append(int(row.get_by_role("link").inner_text().split(":")[0].removeprefix("trial ")))
                    row.locator(".ag-checkbox-input").first.check()
                assert [study.objectives(at) for at in compared] == [study.objectives(at) for at in by_latency[:2]]
                page.get_by_role("button", name="Compare", exact=True).click()
                expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()
                sram = page.get_by_role("row").filter(has_text="sram_kib").last
                expect(sram.get_by_role("cell")).to_have_text([str(study.hardware(at).sram_kib) for at in compared])
                for trial in compared:
                    shown = f"{study.value(trial, 'latency_s'):.3e}".replace("e-0", "e-")
                    expect(page.get_by_text(shown, exact=True).first).to_be_attached()
                assert (dialogs, hosts - {None}) == ([], {"127.0.0.1"})
        finally:
            ui.terminate()
    assert ui.returncode == 0
    assert not psutil.wait_procs(family, timeout=10)[1]


def test_with_no_database_or_a_busy_port_it_says_what_to_do(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    assert main(["ui"]) == 2
    assert "run a study here first" in capsys.readouterr().err
    assert main(["ui", "nowhere"]) == 2
    assert "holds no study" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["ui", "--port", str(taken.getsockname()[1])]) == 2
    assert "choose another with --port" in capsys.readouterr().err
    assert os.listdir(tmp_path) == []
