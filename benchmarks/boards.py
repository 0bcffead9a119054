"""The wheels that each board's requirements resolve to. Needs `uv` on PATH, and installs nothing.

pip's own --platform will not do: it evaluates markers for the machine that it runs on.
"""

import shutil
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parents[1] / "roadfed/field/requirements.txt"
# uv knows no glibc between 2.17 and 2.28, so the Nano's 2.27 is resolved as the stricter 2.17.
BOARDS = {"Nano": ("2_17", "3.10"), "Orin": ("2_35", "3.10"), "Pi": ("2_36", "3.11")}


def resolve(glibc, python):
    command = ["uv", "pip", "compile", REQUIREMENTS, "--quiet", "--no-header", "--no-annotate"]
    target = [f"--python-platform=aarch64-manylinux_{glibc}", f"--python-version={python}"]
    done = subprocess.run([*command, *target, "--only-binary=:all:"], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"The requirements do not resolve for {' '.join(target)}.")
    return dict(line.split("==") for line in done.stdout.splitlines())


if __name__ == "__main__":
    if not shutil.which("uv"):
        sys.exit("This needs uv: pip install uv")
    versions = [resolve(*target) for target in BOARDS.values()]
    print("| Package |", " | ".join(BOARDS), "|")
    print("| --- " * (len(BOARDS) + 1) + "|")
    for name in sorted(set().union(*versions)):
        print(f"| {name} |", " | ".join(board.get(name, "") for board in versions), "|")
