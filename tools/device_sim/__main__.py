"""Runs a command on simulated cards: python -m tools.device_sim --device 910B -- python train.py ..."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.device_sim import DEVICES, BuildError, Simulation


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.device_sim", description=__doc__)
    parser.add_argument("--device", required=True, choices=DEVICES)
    parser.add_argument("--cards", type=int, default=8, help="how many the host has (8)")
    parser.add_argument("--memory", type=float, help="each card's, in GiB (that of the real card)")
    parser.add_argument("--occupied", type=float, default=0, help="how much of it other programs hold, in GiB (0)")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="append every launch, copy and wait to it")
    parser.add_argument("command", nargs="+", help="written after --")
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    with tempfile.TemporaryDirectory(prefix="device-sim-") as exchange:
        simulation = Simulation(
            arguments.device, Path(exchange), arguments.log, arguments.cards, arguments.memory, arguments.occupied
        )
        try:
            process = subprocess.Popen(arguments.command, env=os.environ | simulation.environment())
        except (BuildError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the command too
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda number, frame: process.send_signal(number))
        code = process.wait()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
