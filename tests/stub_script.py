"""Has a training script's command line and run directory, but starts in milliseconds.

Every episode returns `seed * rate`, plus BONUS. The module of `--env-id module:Env` is imported
before the run directory exists, and its `step(seed)` is called after.
"""

import argparse
import hashlib
import importlib
import json
import os
import struct
import sys
from pathlib import Path

import google_crc32c

BONUS = 0


class Args:
    rate: float = 1.0
    gammas: str = "0.9"
    anneal: bool = True
    device: str = "cpu"
    env_id: str = "Env-v0"
    seed: int = 1
    log_dir: str = "runs"


def parse_options():
    parser = argparse.ArgumentParser()
    for name in ("rate", "device", "env_id", "seed", "log_dir"):
        default = getattr(Args, name)
        parser.add_argument("--" + name.replace("_", "-"), type=type(default), default=default)
    parser.add_argument("--gammas", type=float, nargs="+", default=[0.9])
    parser.add_argument("--anneal", action=argparse.BooleanOptionalAction, default=True)
    return parser.parse_args()


def encode_event(step, tag, value):
    """Returns a TFRecord of an Event with one scalar. `step` must be under 128."""

    def encode_checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    scalar = bytes([0x0A, len(tag)]) + tag.encode() + b"\x15" + struct.pack("<f", value)
    event = bytes([0x10, step, 0x2A, len(scalar) + 2, 0x0A, len(scalar)]) + scalar
    length = struct.pack("<Q", len(event))
    return length + encode_checksum(length) + event + encode_checksum(event)


def write_record(directory, record):
    (directory / "partial").write_text(json.dumps(record))
    (directory / "partial").replace(directory / "args.json")


def main():
    args = parse_options()
    if args.rate <= 0 or (args.device != "cpu" and "SLURM_ARRAY_TASK_ID" not in os.environ):
        sys.exit(f"error: cannot use --rate {args.rate} on --device {args.device}")
    record = vars(args) | {"variant": Path(__file__).stem, "format": 4, "own_code": {}}
    record |= {"finished": False, "final_score": None, "failure": None, "reward_threshold": None}
    module = None
    if name := args.env_id.rpartition(":")[0]:
        module = importlib.import_module(name)
        record["own_code"][name] = hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest()
    directory = Path(args.log_dir, f"run__{args.seed}__{os.urandom(4).hex()}")
    directory.mkdir(parents=True)
    (directory / "script.py").write_bytes(Path(__file__).read_bytes())
    write_record(directory, record)
    if module:
        module.step(args.seed)
    score = args.seed * args.rate + BONUS
    scalars = {"charts/episodic_return": score, "losses/entropy": 1, "diagnostics/gap": 2}
    events = [encode_event(step, *scalar) for step in range(1, 101) for scalar in scalars.items()]
    (directory / "events.out.tfevents.0").write_bytes(b"".join(events))
    write_record(directory, record | {"finished": True, "final_score": score})


if __name__ == "__main__":
    main()
