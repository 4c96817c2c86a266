"""MindSpore's real Ascend and GPU back ends, on stand-in CANN and CUDA libraries. See docs/simulated-devices.md."""

from tools.device_sim.events import Event, mark, read_events
from tools.device_sim.simulation import DEVICES, Simulation
from tools.device_sim.toolchain import BuildError

__all__ = ["DEVICES", "BuildError", "Event", "Simulation", "mark", "read_events"]
