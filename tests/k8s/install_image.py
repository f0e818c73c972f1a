"""python tests/k8s/install_image.py FOLDER

Carries out the Dockerfiles' own COPY and RUN lines, with FOLDER as the root and a new virtual
environment as the base image's Python. Torch comes from pip's usual index, and the
machine's own system packages are left as they are.
"""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build(dockerfile, context, root, variables):
    folder = root
    for line in re.findall(r"^[A-Z].*", dockerfile.read_text().replace("\\\n", " "), re.MULTILINE):
        verb, _, rest = line.replace(" /opt/", f" {root}/opt/").partition(" ")
        if verb == "WORKDIR":
            (folder := Path(rest)).mkdir(parents=True)
        elif verb == "ENV":
            variables |= dict(pair.split("=") for pair in rest.split() if pair.startswith("PIP_"))
        elif verb == "RUN" and not rest.startswith("apt-get"):
            subprocess.run(["sh", "-c", rest], cwd=folder, env=variables, check=True)
        elif verb == "COPY":
            *sources, target = rest.split()
            for source in (context / name for name in sources):
                if source.is_dir():
                    shutil.copytree(source, folder / target, ignore=shutil.ignore_patterns("__py*"))
                else:
                    (folder / target).mkdir(exist_ok=True)
                    shutil.copy(source, folder / target)


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    venv.create(root / "usr/local", with_pip=True)
    variables = os.environ | {"PATH": f"{root}/usr/local/bin:/usr/bin:/bin", "PIP_QUIET": "2"}
    variables.pop("PYTHONPATH", None)
    build(ROOT / "k8s/Dockerfile", ROOT, root, variables)
    build(ROOT / "k8s/environment.Dockerfile", ROOT / "examples", root, variables)
