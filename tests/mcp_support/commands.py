"""Files of servers, and the command line that reads them."""

import json
import os
import subprocess
import sys


def saved(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(data if isinstance(data, str) else json.dumps(data, indent=2))
    return path


def toolbound(*words, answer="", **env):
    return subprocess.run(
        [sys.executable, "-m", "toolbound", *map(str, words)],
        input=answer,
        capture_output=True,
        text=True,
        env=os.environ | env,
    )
