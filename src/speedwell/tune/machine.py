"""What identifies this machine, for tuning records and for compiled code."""

import hashlib
import os
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path


@cache
def cpu() -> str:
    """The processor's name, and a digest of the instructions that it offers: a virtual machine may hide some."""
    name, features = platform.processor(), ""
    if sys.platform == "darwin":
        name = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    elif sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        name = facts.get("model name", facts.get("CPU part", name))
        features = facts.get("model", "") + " ".join(sorted(facts.get("flags", facts.get("Features", "")).split()))
    digest = hashlib.sha256(f"{sys.platform} {platform.machine()} {features}".encode()).hexdigest()
    return f"{name} {digest[:8]}"


def usable_cores() -> int:
    """Physical cores, as ONNX Runtime counts by default, but no more than this process may use."""
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(psutil.cpu_count(logical=False) or allowed, allowed))
