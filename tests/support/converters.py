"""Tiny converters in real repositories and environments. Each answers a model with one number."""

import base64
import hashlib
import subprocess
import sys
import sysconfig
import venv
import zipfile
from contextlib import closing
from pathlib import Path

from convfuzz.sandbox import wire
from convfuzz.targets.code import Code
from convfuzz.targets.environments import sandbox_for

PLUGIN = """\
def prepare(model):
    import {0}

    return lambda feeds: [{0}.answer(model)]
"""


def converter(number):
    return f"def answer(model):\n    return {number} + sum(not n.op_type for n in model.graph.node)"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.PIPE).strip()


def commit(folder, files, subject="A change"):
    if not (write(folder, files) / ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")


def wheel(folder, name, version, files):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    hashes = {file: hashlib.sha256(text.encode()).digest() for file, text in files.items()}
    files[f"{info}/RECORD"] = "".join(
        f"{file},sha256={base64.urlsafe_b64encode(hashed).decode().rstrip('=')},\n"
        for file, hashed in hashes.items()
    )
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
    return path


class Environment:
    """It borrows NumPy and onnx."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin" / "python")
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (self.site / "zz.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.python, "install", "--no-index"]
        subprocess.run([*pip, *map(str, arguments)], check=True, capture_output=True)

    def unpack(self, path):
        """Install a wheel as from the index, in less time than pip takes to start."""
        zipfile.ZipFile(path).extractall(self.site)


def ask(target, method, *arguments):
    with closing(sandbox_for(target)) as sandbox:
        return sandbox.call(method, *arguments, timeout=60)


def code_of(target):
    return Code(target, ask(target, "inventory"))


def answer_of(target):
    reply = ask(target, "run", b"", [{}])
    assert isinstance(reply, list), reply
    return wire.unpacked(reply[0][0]).item()
