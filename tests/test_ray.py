"""A real cluster of two nodes on loopback gives what one process gives, also if a worker dies."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import test_reproduce
from serving import until
from test_reproduce import TINY

from evenhand import EvenhandError, Project, reproduce, simulate
from evenhand.devices import threads_for
from evenhand.project import state
from evenhand.project.embeddings import Stock, live_rows

# Ray swaps 127.0.0.1 for the machine's address on the network, and leaves these as they are.
HEAD, WORKER = "127.0.0.2", "127.0.0.3"
SETTINGS = {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux")
data, write = test_reproduce.data, test_reproduce.write


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def address():
    """Each node is a process group of its own, since `ray stop` would end any other cluster too."""
    port = free_port()
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in (SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}).items():
            patch.setenv(name, value)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))

        def start(host, *options):
            command = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1"]
            command += ["--disable-usage-stats", f"--node-ip-address={host}", "--num-gpus=0"]
            command += ["--object-store-memory=200000000", *options]
            log = stack.enter_context((folder / f"{len(options)}.log").open("w"))
            node = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
            stack.callback(node.wait)
            stack.callback(node.terminate)
            until(lambda: node.poll() is not None or "started" in Path(log.name).read_text())
            assert node.poll() is None, Path(log.name).read_text()

        start(HEAD, "--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}")
        start(WORKER, f"--address={HEAD}:{port}")
        yield f"{HEAD}:{port}"


def busy_workers(address):
    """This cluster's processes that are in the middle of a job."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
            ours = address.encode() in Path("/proc", parent, "cmdline").read_bytes()
            if ours and (process / "cmdline").read_bytes().startswith(b"ray::_on_threads"):
                found.append(int(process.name))
    return found


def test_a_simulation_is_the_same_though_a_worker_is_killed(address, tmp_path, blobs):
    options = {"embedding": "vector", "label": "truth", "group": "site", "k": 8, "rounds": 4}
    options |= {"strategy": "auto,badge,dial,typiclust,entropy+rectify", "seeds": 2}
    killed = []

    def kill():
        until(lambda: any((tmp_path / "spread" / "runs").glob("*.json")))
        killed.append(until(lambda: busy_workers(address))[0])
        os.kill(killed[0], signal.SIGKILL)

    killer = threading.Thread(target=kill)
    killer.start()
    spread = simulate(blobs, tmp_path / "spread", ray=address, **options)
    killer.join()
    assert killed
    alone = simulate(blobs, tmp_path / "alone", device="cpu", **options)
    pd.testing.assert_frame_equal(spread, alone, check_exact=True)


def embeddings(project):
    stock = Stock.read(project.path, None)
    assert stock.cache.holds(stock.fingerprints).all()
    return stock.encoded(live_rows(stock.state))[:]


def test_texts_and_images_are_encoded_as_in_one_process(
    address, tmp_path, text_model, image_folder, image_models, monkeypatch
):
    monkeypatch.setattr(state, "WHOLE_POOL", 1000)
    table = pd.DataFrame({"text": [f"{'very ' * (n % 7)}good {n}" for n in range(4500)]})
    cases = [
        (table, {"text": "text", "encoder": text_model}),
        (image_folder, {"encoder": image_models["vit"]}),
    ]
    for number, (data, options) in enumerate(cases):
        spread = Project.init(tmp_path / f"spread{number}", data, ray=address, **options)
        alone = Project.init(tmp_path / f"alone{number}", data, device="cpu", **options)
        alone.encode()
        np.testing.assert_allclose(embeddings(spread), embeddings(alone), atol=1e-6)


def test_a_recipe_that_fine_tunes_is_the_same(address, tmp_path, data, write):
    recipe = write(f'extends = "coloured-mnist"\nstrategies = ["dial", "badge"]\n{TINY}')
    spread = reproduce(recipe, tmp_path / "spread", data=data, small=True, ray=address)
    with threads_for(0):  # One thread, which is all that a node has.
        alone = reproduce(recipe, tmp_path / "alone", data=data, small=True, device="cpu")
    pd.testing.assert_frame_equal(spread, alone, check_exact=True)


def test_a_wrong_address_or_device_is_named(address, project):
    for wrong in (f"127.0.0.1:{free_port()}", "head"):
        with pytest.raises(EvenhandError, match="Cannot join a Ray cluster"):
            project.encode(ray=wrong)
    with pytest.raises(EvenhandError, match="offers no device 'cuda'"):
        Project(project.path, device="cuda").encode(ray=address)


def test_nothing_else_needs_ray(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert len(project.next(3)) == 3
    with pytest.raises(EvenhandError, match="extra `ray`"):
        project.encode(ray="auto")
