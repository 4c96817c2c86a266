"""The part of the doctor that computes the CPU's values, for another device or precision to match."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from mindyolo.config.settings import DeviceSettings
from mindyolo.distributed.launcher_env import RankInfo
from mindyolo.engine.step import Tensors
from mindyolo.errors import RunError
from mindyolo.jobs.doctor import gradients
from mindyolo.jobs.doctor.findings import Findings
from mindyolo.jobs.doctor.parts import Part, Request, serve
from mindyolo.runtime.device import select_device

_FILE = "expected.npz"
_PLAIN = {
    "device_target": "CPU",
    "devices": [],
    "max_restarts": 0,
    "ms_amp_level": "O0",
    "ms_loss_scaler": "none",
    "ms_jit": False,
    "jit_backend": "ms_backend",
    "precision_mode": None,
    "recompute": False,
}


def compute(request: Request, folder: Path) -> Tensors:
    """`gradients.expected_values`, and under `rounding` its `rounding_error`."""
    part = Part(__name__, folder)
    code = part.run(replace(request, config=request.config.with_values(_PLAIN)))
    if code:
        print(part.log, file=sys.stderr)
        raise RunError(f"The CPU's own step failed: {part.failure(code)}")
    with np.load(folder / _FILE) as arrays:
        return dict(arrays)


def _work(request: Request, findings: Findings) -> None:
    select_device(DeviceSettings.of(request.config), RankInfo())
    findings.begin("computing the CPU's gradient")
    expected = gradients.expected_values(request.config)
    expected["rounding"] = np.array([gradients.rounding_error(request.config, expected)])
    np.savez(findings.path.with_name(_FILE), **expected)


def main() -> int:
    return serve(_work)
