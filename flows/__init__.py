"""Prefect flows, one for each command, and the command line that starts them."""

import os
import sys
from pathlib import Path

# The user's folder goes last, so that `checks.extra` finds modules in it, but its `tasks.py` does not hide ours.
if Path.cwd() != Path(__file__).parent.parent:
    sys.path[:] = [*(entry for entry in sys.path if Path(entry).resolve() != Path.cwd()), str(Path.cwd())]

# These libraries report usage unless told not to, and some read the switch on import. Child processes inherit it.
os.environ |= {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # a price list that it would download
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")  # its warnings quote the tracking URI
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # or it waits for minutes

# Mirrors of the model hub advise a timeout of decades, which overflows in the hub's HTTP client. A day does as well.
if (_seconds := os.environ.get("HF_HUB_ETAG_TIMEOUT", "")).isdecimal():
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(_seconds), 86_400))
