import os
import sys


class Probe:
    """Tells what a worker's process is like."""

    def __init__(self, send):
        self.switches = (
            os.environ.get("ORT_DISABLE_TELEMETRY"),
            os.environ.get("OPENVINO_TELEMETRY_OPTOUT"),
            sys.modules.get("openvino_telemetry", "importable"),
        )

    def telemetry_switches(self):
        return self.switches

    def pid(self):
        return os.getpid()
