"""A laptop with the coding agents installed, and a project to work on. It needs root."""

import json
import os
import platform
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import tomli_w

from harness import tools
from harness.authority import Authority
from harness.gate import Word, finish
from harness.laptop import USER, Done, Laptop
from harness.network import NETWORKS
from jobs import git, npm
from makers import Makers
from terminal import Terminal

# The laptop's own name server gives the stand-ins' address for these.
HOSTS = [
    "api.anthropic.com",
    "mcp-proxy.anthropic.com",
    "platform.claude.com",
    "downloads.claude.ai",
    "http-intake.logs.us5.datadoghq.com",
    "browser-intake-us5-datadoghq.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "ab.chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "aiplatform.googleapis.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
    "play.googleapis.com",
    "opencode.ai",
    "models.opencode.ai",
    "mcp.exa.ai",
    "search.parallel.ai",
    "github.com",
    "api.github.com",
    "raw.githubusercontent.com",
    "registry.npmjs.org",
]
SYSTEM_ROOTS = "/etc/ssl/certs/ca-certificates.crt"


class Desk(Laptop):
    """Its policy file says only how to reach the stand-ins, and where to log."""

    def __init__(self, stack: ExitStack, folder: Path, authority: Authority):
        programs = folder / "programs"
        install(programs)
        super().__init__(stack, folder, authority, programs)
        self.true_dns.names = HOSTS
        self.makers = Makers(self.origin)
        (folder / "repository").mkdir()
        git.jobs(self.origin, folder / "repository")
        npm.jobs(self.origin, authority.root)
        # So that a program which got round fetchgate would succeed.
        self.host.run("mount", "--bind", self.root, SYSTEM_ROOTS)
        self._use_own_tmp([Path(os.environ["FETCHGATE"]), tools.CACHE])
        stack.callback(self._end_daemons)

        policy = {"policy": {"allow_networks": NETWORKS}, "log": {"file": "audit.jsonl"}}
        self.write("fetchgate.toml", policy | {"tls": self.config["tls"]})
        self.write(".npmrc", f"registry=https://{npm.HOST}/\nupdate-notifier=false\n")
        self.project = self.home / "project"
        for file in (Path(__file__).parent / "project").iterdir():
            self.write(f"project/{file.name}", file.read_text())
        self.user = [*self.user[:-1], f"--chdir={self.project}"]
        self.environment = {
            "PATH": f"{programs}:{tools.folder('node') / 'bin'}:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "FETCHGATE_CONFIG": str(self.home / "fetchgate.toml"),
        }
        self.type("git", "init", "--quiet").check_returncode()

    def write(self, name: str, text: str | dict[str, Any]) -> Path:
        """A table is written as TOML or JSON, by the file's name."""
        if not isinstance(text, str):
            text = tomli_w.dumps(text) if name.endswith(".toml") else json.dumps(text)
        return super().write(name, text)

    def type(self, *command: Word) -> Done:
        """As the user, in the project, with no terminal."""
        return finish([*self.user, *command], self.environment)

    def open_terminal(self, *command: Word) -> Terminal:
        socket = self.temporary / f"tmux{len(list(self.temporary.glob('tmux*')))}"
        return Terminal(self.stack, self.user, self.environment, socket, command)

    def branches(self) -> list[str]:
        """Those of the repository that the chores push to."""
        words = [
            "git",
            "-C",
            str(self.folder / "repository"),
            "branch",
            "--format=%(refname:short)",
        ]
        return subprocess.check_output(words, text=True).split()

    def _use_own_tmp(self, needed: list[Path]) -> None:
        """The agents write to /tmp under fixed names, which tests would otherwise share."""
        self.host.run("mount", "--types=tmpfs", "tmpfs", "/mnt")
        for path in needed:
            if path.is_relative_to("/tmp"):
                place = "/mnt" / path.relative_to("/tmp")
                self.host.run("mkdir", "--parents", place.parent)
                self.host.run("mkdir" if path.is_dir() else "touch", place)
                self.host.run("mount", "--rbind", path, place)
        self.host.run("mount", "--move", "/mnt", "/tmp")

    def _end_daemons(self) -> None:
        """Whatever is still on this laptop's network, this test has started."""
        network = os.readlink(f"/proc/{self.host.pid}/ns/net")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if process.stat().st_uid == USER and os.readlink(process / "ns/net") == network:
                    os.kill(int(process.name), signal.SIGKILL)


def install(programs: Path) -> None:
    """Install scripts are not run, so two links go straight to the program for this processor."""
    modules = tools.folder("coders") / "node_modules"
    cpu = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
    links = {
        "claude": modules / f"@anthropic-ai/claude-code-linux-{cpu}/claude",
        "codex": modules / ".bin/codex",
        "gemini": modules / ".bin/gemini",
        "opencode": modules / f"opencode-linux-{cpu}/bin/opencode",
        "fetchgate": Path(os.environ["FETCHGATE"]),
        **{name: tools.program("workbench", name) for name in ("bwrap", "rg", "socat")},
    }
    programs.mkdir()
    for name, target in links.items():
        (programs / name).symlink_to(target)
