import subprocess
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("nextitem"))


def nextitem(*arguments, **options):
    """Run the installed command, as a user would."""
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def assignments(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
