"""`roost bench`, `roost explain` and `roost doctor`."""

import itertools
import json
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import roost
from cli_support import small_model
from roost import _core
from roost._cli import page
from support import counting, crossing, make_model, node
from test_profile import layers
from test_segments import recurrence


def test_bench_gives_percentiles_and_kernels(shell, device):
    report = shell.json(f"bench model.onnx --device {device} --shape x=8,4 --runs 7")
    latency = report["latency_ms"]
    assert (report["runs"], report["inputs"]) == (7, {"x": [8, 4]})
    assert (
        0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    )
    (kernel,) = report["profile"]["segments"][0]["kernels"]
    assert (kernel["nodes"], kernel["operations"]) == (["product", "bend"], 2 * 8 * 4 * 3 + 8 * 3)


def test_bench_lists_the_slowest_kernels(shell, device):
    Path("model.onnx").write_bytes(layers()[0])
    text = shell(f"bench model.onnx --device {device} --seconds 0.01 --top 3").out
    assert text.count("MatMul") == 3 and "and 1 more" in text and "p99" in text


def test_bench_moves_data_in_each_run_only_when_asked(shell, device):
    def fetched(options):
        with counting(device) as change:
            shell(f"bench model.onnx --device {device} {options}")
        return change["bytes_to_host"]

    assert fetched("--runs 9") == fetched("--runs 1")
    assert fetched("--numpy --runs 9") - fetched("--numpy --runs 1") == crossing(device, 8 * 12)


def test_the_trace_lays_kernels_end_to_end_under_their_segments(shell, device):
    Path("model.onnx").write_bytes(recurrence())
    line = f"bench model.onnx --device {device} --shape x=6,300 --runs 1 --trace trace.json"
    profile = shell.json(line)["profile"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    expected = [k["operation"] for segment in profile["segments"] for k in segment["kernels"]]
    assert [event["name"] for event in kernels] == expected
    for before, after in itertools.pairwise(kernels):
        assert round(1e3 * before["ts"]) + round(1e3 * before["dur"]) == round(1e3 * after["ts"])
    assert kernels[-1]["ts"] + kernels[-1]["dur"] == pytest.approx(
        1e6 * profile["seconds"], abs=0.01
    )
    assert 6 in [event["args"]["runs"] for event in events if event.get("cat") == "segment"]


@pytest.mark.parametrize(("extra", "rows"), [("", 1), ("--shape x=5,4", 5)])
def test_explain_names_the_device_and_the_fusions(shell, device, extra, rows):
    line = f"explain model.onnx --device {device} {extra}"
    text = shell(line).out
    assert device in text and f"MatMul + max -> float32 [{rows}, 3]" in text
    report = shell.json(line)
    assert (report["inputs"], report["assumed"]) == ({"x": [rows, 4]}, not extra)
    assert report["profile"]["seconds"] is None
    assert report["profile"]["segments"][0]["inputs"][0]["dtype"] == "float32"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def of_class(self, name):
        return [a for _, a in self.elements if name in a.get("class", "").split()]


def page_of(shell, model, options=""):
    Path("model.onnx").write_bytes(model)
    shell(f"explain model.onnx --html page.html {options}")
    return Page(Path("page.html").read_text(encoding="utf-8"))


def percentages(attributes):
    pairs = (item.split(":") for item in attributes["style"].split(";"))
    return {key.lstrip("-"): float(value.rstrip("%")) for key, value in pairs}


def test_the_page_draws_each_kernel_and_each_temporary(shell, device):
    drawn = page_of(shell, layers()[0], f"--device {device} --shape x=32,64")
    bars = [percentages(bar) for bar in drawn.of_class("bar")]
    blocks = [percentages(block) for block in drawn.of_class("block")]
    assert len(bars) == 4 and sum(bar["width"] for bar in bars) == pytest.approx(100, abs=0.01)
    assert [block["start"] for block in blocks] == [bar["start"] for bar in bars[:3]]
    assert sorted(round(block["bottom"]) for block in blocks) == [0, 33, 67]
    assert blocks[0]["width"] == 100
    links = [a[key] for _, a in drawn.elements for key in ("src", "href") if key in a]
    assert {link[1:] for link in links} <= {a.get("id") for _, a in drawn.elements}


def test_the_page_shows_segments_and_what_the_host_runs(shell, device):
    drawn = page_of(shell, recurrence(), f"--device {device} --shape x=6,300")
    assert any("(6 times)" in band["data-tip"] for band in drawn.of_class("band"))
    assert "(Loop)" in drawn.text


def test_a_name_stays_text_in_the_page(shell):
    name = "\"'></script><img src=x onerror=alert(1)>&amp;"
    drawn = page_of(shell, small_model(name))
    tags = [tag for tag, _ in drawn.elements]
    assert "img" not in tags and tags.count("script") == 1
    assert name in drawn.text and name in drawn.of_class("bar")[0]["data-tip"]


def test_a_page_needs_neither_times_nor_kernels(shell):
    model, feed = layers()
    untimed = Page(page.render(roost.Session(model).profile(feed, timed=False), "model", {}))
    assert [percentages(bar)["width"] for bar in untimed.of_class("bar")] == [25] * 4
    empty = make_model([node("Neg", "x", "y")], {"x": np.float32([])}, {"y": np.float32})
    assert not page_of(shell, empty).of_class("bar")


def test_doctor_tries_every_device_and_has_a_fix_for_all_that_is_missing(shell):
    report = shell.json("doctor")
    assert [(d["name"], d["ok"]) for d in report["devices"]] == [
        (device.name, True) for device in roost.devices()
    ]
    assert report["auto"] == roost.device().name
    for check in report["libraries"] + report["packages"]:
        assert check["ok"] == (check["fix"] is None), check
    assert "NVRTC" in shell("doctor").out


def test_doctor_finds_the_driver_and_the_card(shell, cuda):
    report = shell.json("doctor")
    driver, nvrtc, _ = report["libraries"]
    assert driver["ok"] and nvrtc["ok"]
    assert report["devices"][0]["detail"].partition(",")[0] in driver["detail"]


def test_doctor_passes_on_the_advice_about_nvrtc(shell, monkeypatch):
    real = _core.cuda_inventory()
    absent = SimpleNamespace(version=0, problem="it was not found; get it with: pip install it")
    inventory = SimpleNamespace(driver=real.driver, cards=real.cards, nvrtc=absent)
    monkeypatch.setattr(_core, "cuda_inventory", lambda: inventory)
    assert "fix: pip install it" in shell("doctor").out


def test_doctor_fails_when_a_device_does(shell, monkeypatch):
    monkeypatch.setattr(roost.ops, "matmul", lambda a, b: a)
    assert "came out wrong" in shell("doctor", status=1).out
