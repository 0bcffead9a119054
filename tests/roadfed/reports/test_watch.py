import contextlib
import http.client
import json
import queue
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from roadfed import InputError, run
from roadfed.reports import progress
from roadfed.reports.server import WatchServer
from roadfed.reports.watching import Watcher
from tests.roadfed.field.lab import Lab, on_loopback
from tests.roadfed.reports.browser import eventually, opened, plotted


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(progress, "BEAT", 0.05)
    monkeypatch.setattr(progress, "SHARE", 0.3)


@contextlib.contextmanager
def watching(folder):
    with WatchServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def get(port, path, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read(), answer.headers


def test_the_page_follows_a_run_and_keeps_the_readers_zoom_and_slider(rough, tmp_path):
    go_on = queue.Queue()

    def pause(done):
        if done.round in (2, 5):
            go_on.get(timeout=40)

    def ranges():
        return page.evaluate("['map', 'by-round'].map(id => document.getElementById(id).layout.xaxis.range)")

    def shows(rounds):
        return page.locator("#by-bytes").count() and len(plotted(page, "by-round", 0)["x"]) == rounds

    with ThreadPoolExecutor(1) as thread, watching(tmp_path / "run") as server, opened(server.url) as page:
        assert page.inner_text("h1") == "Waiting"
        result = thread.submit(run, rough(), tmp_path / "run", on_round=pause)
        eventually(lambda: shows(2))
        assert page.inner_text("#message").startswith("Running: 2 of 8 rounds finished. The model gets")
        assert page.input_value("#time") == page.get_attribute("#time", "max")
        page.locator("#time").fill("10")
        whole, chosen = ranges(), float(page.inner_text("#clock").split()[0])
        for plot in ("map", "by-round"):
            page.locator(f"#{plot}").scroll_into_view_if_needed()
            box = page.locator(f"#{plot} .nsewdrag").bounding_box()
            page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.3 * box["height"])
            page.mouse.down()
            page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 0.6 * box["height"], steps=3)
            page.mouse.up()
        zoomed = eventually(lambda: all(a != b for a, b in zip(ranges(), whole, strict=True)) and ranges())
        for rounds in (5, 8):
            go_on.put(None)
            eventually(lambda rounds=rounds: shows(rounds))
            assert ranges() == [pytest.approx(own, rel=0.01) for own in zoomed]
            assert float(page.inner_text("#clock").split()[0]) == pytest.approx(chosen, abs=0.25)
        page.wait_for_selector("#confusion .main-svg")
        assert page.inner_text("#message").startswith(result.result().summary["message"])
    assert not (tmp_path / "run/progress").exists()


def test_the_commands_follow_a_run_until_it_is_killed_and_report_how_far_it_came(toy, tmp_path):
    (tmp_path / "long.toml").write_text(toy(training__rounds=100_000).toml())
    command, options = [sys.executable, "-m", "roadfed"], {"cwd": tmp_path, "text": True}
    with contextlib.ExitStack() as stack:
        running, watch = (
            stack.enter_context(subprocess.Popen([*command, *words], stdout=out, **options))
            for words, out in (
                (["run", "long.toml", "--out", "run"], subprocess.DEVNULL),
                (["watch", "run"], subprocess.PIPE),
            )
        )
        stack.callback(running.kill)
        stack.callback(watch.kill)
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", watch.stdout.readline())[1])

        def view():
            return json.loads(get(port, "/view.json")[1])

        eventually(lambda: "The model gets" in view()["message"])
        assert not view()["warning"]
        running.kill()
        running.wait()
        eventually(lambda: "has died" in view()["warning"], seconds=10)
        assert "Learning" in [section["heading"] for section in view()["sections"]]
        watch.send_signal(signal.SIGINT)
        assert watch.wait(10) == 0


def test_a_run_on_another_machine_has_died_only_after_a_long_silence():
    assert [progress.has_died({"host": "far away", "pid": 2**22 + 1}, age) for age in (30, 61)] == [
        False,
        True,
    ]


def test_a_testbed_shows_its_machines_and_the_run_that_is_on_them(toy, toy_files, tmp_path):
    machines = {"all": on_loopback(central=True, rsus=["r0"], vehicles=["v0", "v1"])}
    with Lab(tmp_path, machines) as lab:
        lab.give(toy_files["data.source"], toy_files["model.name"].removesuffix(":build"))
        lab.start()
        watcher, seen = Watcher(lab.path), []
        assert "No run" in watcher.view().message

        def look(done):
            if done.round == 2:
                seen.append(eventually(lambda: "2 of 3" in (view := watcher.view()).message and view, 3))

        run(toy(), tmp_path / "run", testbed=lab.path, on_round=look)
        assert seen[0].message.startswith(f"The run is in {tmp_path / 'run'}. Running: 2 of 3")
        eventually(lambda: watcher.view().sections[0].table[-1][:2] == ["all", "waiting"])
        view = watcher.view()
        assert view.sections[0].table[1][2] == "broker, 1 RSU, 2 vehicles"
        assert (view.title, view.is_final) == ("2 vehicles and 1 RSU, testbed run", False)
        assert "Finished 3 of 3" in view.message


def test_a_sweep_shows_each_run_as_it_finishes(toy, tmp_path):
    (tmp_path / "sweep.json").write_text('{"format_version": 1, "vary": ["training.rounds"]}')
    heading, watcher = "training.rounds,seed,folder,status\n", Watcher(tmp_path)
    (tmp_path / "sweep.csv").write_text(f"{heading}3,1,,pending\n4,1,,pending\n")
    assert watcher.view().cards["runs done"] == "0 of 2"
    accuracy = run(toy(), tmp_path / "runs/a").summary["accuracy"]
    (tmp_path / "sweep.csv").write_text(f"{heading}3,1,runs/a,done\n4,1,,pending\n")
    view = watcher.view()
    assert (view.cards["runs done"], view.is_final) == ("1 of 2", False)
    assert f"{accuracy:.2%}" in view.message


def test_the_server_answers_only_to_its_own_name_and_serves_no_file(toy, tmp_path):
    run(toy(), tmp_path)
    with watching(tmp_path) as server:
        address, port = server.socket.getsockname()
        assert address == "127.0.0.1"
        status, _, headers = get(port, "/view.json", Host="localhost:9000")
        assert status == 200
        assert get(port, "/view.json", **{"If-None-Match": headers["ETag"]})[:2] == (304, b"")
        for host in ("site.example", f"127.0.0.1.site.example:{port}", ""):
            assert [get(port, path, Host=host)[0] for path in ("/", "/view.json")] == [403, 403]
        for path in ("/summary.json", "/model.safetensors", f"/../{tmp_path.name}/scenario.toml"):
            assert get(port, path)[0] == 404
        with pytest.raises(InputError, match=f"Cannot listen on port {port}"):
            WatchServer(tmp_path, port)


def test_what_is_no_folder_to_watch_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path, message in ((tmp_path / "notes.txt", "is a file"), (tmp_path, "is not empty")):
        with pytest.raises(InputError, match=message):
            Watcher(path)


def test_a_run_goes_on_when_its_progress_cannot_be_written(toy, tmp_path, caplog):
    def spoil(done):
        if done.round == 1:
            (tmp_path / "progress/.vehicles.csv.part").mkdir()
            eventually(lambda: "cannot follow" in caplog.text)

    assert run(toy(), tmp_path, on_round=spoil).summary["rounds"] == 3
