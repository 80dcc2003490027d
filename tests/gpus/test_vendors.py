"""AMD's cards, on a simulated library beneath the real amdsmi, and Apple's, on a simulated ioreg."""

import os
import plistlib

import pytest
from page import Page

WORK = """
import simhip
def work(i, gb=1, hold=False):
    simhip.alloc(gb)
    gate() if hold else time.sleep(0.05)
    return simhip.visible()
"""
DISCOVER = """
from jupyter_gpujobs.gpus.devices import discover
print([(d.id, d.entry, d.memory and d.memory >> 30) for d in discover()])
"""
FIRST, SECOND, THIRD = (f"GPU-0000000000abc00{n}" for n in (1, 2, 3))


@pytest.mark.heavy
def test_amd_cards_are_found_shown_leased_and_given(workspace):
    gpus = workspace.cards("16,24")
    kernel = workspace.kernel(**gpus.as_amd(), HIP_VISIBLE_DEVICES="0,1")
    kernel.run(WORK)
    page = Page(kernel, "sweep = launch_widget(work, grid(i=range(4), hold=True), name='first')")
    page.has(running=2, queued=2)
    page.until(lambda: all(card["usage"][0] for card in page["cards"]["cards"]))
    shown = [
        (card["name"], card["usage"][1] >> 30, card["usage"][2]) for card in page["cards"]["cards"]
    ]
    assert shown == [("Simulated GPU 16GB", 16, 30), ("Simulated GPU 24GB", 24, 30)]
    kernel.run("other = launch(work, grid(i=0)); until(lambda: \"'first'\" in other[0].reason)")
    workspace.write("go")
    assert kernel.value("sweep.results()") == kernel.value("[job.gpu_ids for job in sweep]")
    assert kernel.value("sweep[0].peak_gpu_memory") == 2**30 + 300 * 2**20
    for _ in ("cold", "warm"):
        assert kernel.value("launch(work, grid(i=0), gpu_ids=1).results()") == [[1]]
    assert kernel.value("launch(work, grid(i=range(3), gb=20)).results()") == [[1]] * 3


@pytest.mark.heavy
def test_rocms_variables_choose_among_amd_cards(workspace):
    gpus = workspace.cards("8,16,24")
    amd = gpus.as_amd()

    def found(**env):
        return eval(workspace.script(DISCOVER, **amd, **env).stdout)

    assert found() == [(0, FIRST, 8), (1, SECOND, 16), (2, THIRD, 24)]
    assert found(CUDA_VISIBLE_DEVICES="2,0") == [(0, THIRD, 24), (1, FIRST, 8)]
    assert found(ROCR_VISIBLE_DEVICES=f"{THIRD},{SECOND}", HIP_VISIBLE_DEVICES="1") == [
        (0, SECOND, 16)
    ]
    assert found(CUDA_VISIBLE_DEVICES="") == found(HIP_VISIBLE_DEVICES="-1") == [(None, "", None)]
    gpus.fault("nameless", 1)
    assert found()[1] == (1, "1", 16)
    gpus.fault("mismatch", 0)
    assert "DRIVER_NOT_LOADED" in workspace.script(DISCOVER, check=False, **amd).stderr


@pytest.mark.heavy
def test_without_amdsmi_or_its_library_a_sweep_says_what_to_install(workspace):
    amd = workspace.cards("16").as_amd()
    (rocm := workspace.root / "rocm" / "share" / "amd_smi").mkdir(parents=True)
    kernel = workspace.kernel(**amd | {"ROCM_PATH": str(workspace.root / "rocm")})
    assert not kernel.run("sweep = launch(int, [{}]).wait()").stream("stdout")
    assert f"pip install {rocm}" in kernel.value("sweep.notices[0]")


@pytest.fixture
def apple(workspace):
    entry = {"IOClass": "AGXAcceleratorG14X", "model": "Apple M2 Max"}
    entry["PerformanceStatistics"] = {"Device Utilization %": 42}
    listing = workspace.write("../bin/listing", plistlib.dumps([entry]).decode())
    workspace.write("../bin/ioreg", f"#!/bin/sh\ncat '{listing}'").chmod(0o755)
    return {"PATH": f"{listing.parent}{os.pathsep}{workspace.env['PATH']}"}


@pytest.mark.posix
def test_apples_gpu_is_one_device_whose_memory_its_slots_divide(workspace, apple):
    # With no warm process, the first slot's limits are those that the template starts with.
    kernel = workspace.kernel(**apple, GPUJOBS_WARM_SECONDS="0")
    kernel.run("""
        def limits(large=False):
            found = [os.getenv(f"PYTORCH_MPS_{each}_WATERMARK_RATIO") for each in ("HIGH", "LOW")]
            if large and found[0]: raise RuntimeError("MPS backend out of memory")
            return gate() or found
    """)
    page = Page(kernel, "sweep = launch_widget(limits, [{}] * 2, jobs_per_gpu=2)")
    page.has(running=2)
    [card] = page["cards"]["cards"]
    assert (card["label"], card["name"]) == ("GPU 0", "Apple M2 Max")
    page.until(lambda: page["cards"]["cards"][0]["usage"] == [None, None, 42])
    workspace.write("go")
    assert kernel.value("sweep.results()") == [["0.85", "0.7"]] * 2
    assert kernel.value("launch(limits, grid(large=True), jobs_per_gpu=2).results()") == [
        [None] * 2
    ]


@pytest.mark.heavy
@pytest.mark.parametrize("vendor", ["amd", "apple"])
def test_doctor_describes_other_vendors_cards(workspace, apple, vendor):
    env = workspace.cards("16").as_amd() if vendor == "amd" else apple
    said = workspace.python("-m", "jupyter_gpujobs", "doctor", check=False, **env).stdout
    assert {"amd": "The driver: AMD 6.14.14", "apple": "The driver: Apple M2 Max"}[vendor] in said
    assert "info GPU 0 is idle" in said and "ok   The store" in said
    assert "install a GPU build" in said
