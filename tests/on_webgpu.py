"""Run by test_devices.py, in a process whose environment offers a software adapter. Prints what it measured."""

import json
import sys

import numpy as np

import stegoctl
from stegoctl.providers import CPU, choose_device, fetch
from stegoctl_export.whisper.export import probe
from support import COFFEE, psnr

found = {"auto": choose_device("auto").provider}
for bundle in ("undertone", "pixinwav"):
    cpu, gpu = (stegoctl.Stego(bundle, device=device) for device in ("cpu", "webgpu"))
    found[bundle] = [
        psnr(COFFEE, b.reveal(a.hide(sys.argv[1], COFFEE).audio).picture)
        for a, b in ((cpu, cpu), (cpu, gpu), (gpu, cpu))
    ]
    found["provider"] = gpu.provider

noises = []
for device in ("cpu", "webgpu"):
    model = stegoctl.Whisper(device=device).model
    objective, _ = probe(model, exact=False)
    for _ in range(3):
        objective.noise.descend(gradient := objective.gradient())
    noises.append(objective.noise.samples())
found["agreement"] = float(np.corrcoef(*noises)[0, 1])
name, feeds = objective.call()
held = model.feeds(feeds) | objective.noise.state | {"mel_grad": gradient}
found["on the host"] = [key for key, value in held.items() if isinstance(value, np.ndarray)]
held["stride"], held["floor"], held["base"] = np.ones(1, "f"), np.ones(1, "f"), fetch(held["noise"])
nodes = [node for graph in (name, "front", "update") for node in model.graph(graph).profile(held)]
found["nodes"], found["on the cpu"] = (
    len(nodes),
    sorted({operator for operator, provider, _ in nodes if provider == CPU}),
)
print(json.dumps(found))
