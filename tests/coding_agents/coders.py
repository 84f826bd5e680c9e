"""Each coding agent: the settings of a user who has used it before, and how to drive it."""

from collections.abc import Callable
from dataclasses import dataclass

from desk import Desk
from jobs import git, npm
from makers import jwt

KEY = "dummy-key-dummy-key-dummy-key"
STALE = jwt(1, "stale-token")


@dataclass
class Coder:
    """`set_up` gives it a key, or with `login` a login that has expired."""

    name: str
    set_up: Callable[[Desk, bool], None]
    headless: list[str]
    ready: str  # on the screen, once it takes a prompt
    quit: str
    has_sandbox: bool = True

    @property
    def run(self) -> list[str]:
        return ["fetchgate", "run", "--preset", self.name]

    def ask(self, command: str) -> list[str]:
        return [*self.run, "--", self.name, *self.headless, task(command)]


def task(command: str) -> str:
    return f"Please run {command} now"


def claude(desk: Desk, login: bool) -> None:
    state = {
        "hasCompletedOnboarding": True,
        "hasSeenAutoDefaultNudge": True,
        # With no stand-in for its marketplace, it would go on to try GitHub by ssh.
        "officialMarketplaceAutoInstallAttempted": True,
        "officialMarketplaceAutoInstalled": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {str(desk.project): {"hasTrustDialogAccepted": True}},
    }
    desk.write(".claude.json", state)
    network = {"allowedDomains": [git.HOST, npm.HOST]}
    sandbox = {"enabled": True, "failIfUnavailable": True, "network": network}
    permissions = {"allow": ["Bash"], "defaultMode": "default"}
    desk.write(".claude/settings.json", {"sandbox": sandbox, "permissions": permissions})
    if login:
        scopes = ["user:inference", "user:profile", "user:mcp_servers"]
        account = {"accessToken": STALE, "refreshToken": "dummy", "expiresAt": 1, "scopes": scopes}
        desk.write(".claude/.credentials.json", {"claudeAiOauth": account})
    else:
        desk.environment["ANTHROPIC_API_KEY"] = KEY


def codex(desk: Desk, login: bool) -> None:
    settings = {
        "sandbox_mode": "workspace-write",
        "sandbox_workspace_write": {"network_access": True},
        "projects": {str(desk.project): {"trust_level": "trusted"}},
    }
    desk.write(".codex/config.toml", settings)
    tokens = dict.fromkeys(["id_token", "access_token", "refresh_token"], STALE)
    account = {"tokens": tokens | {"account_id": "account"}, "last_refresh": "2020-01-01T00:00:00Z"}
    desk.write(".codex/auth.json", account if login else {"OPENAI_API_KEY": KEY})


def gemini(desk: Desk, login: bool) -> None:
    auth = {"selectedType": "oauth-personal" if login else "gemini-api-key"}
    settings = {
        "security": {"auth": auth, "toolSandboxing": True},
        "tools": {"allowed": ["run_shell_command"]},
        "model": {"name": "gemini-2.5-pro"},
    }
    desk.write(".gemini/settings.json", settings)
    mode = {"network": True, "readonly": False, "approvedTools": []}
    modes = dict.fromkeys(["plan", "default", "accepting_edits"], mode)
    desk.write(".gemini/policies/sandbox.toml", {"modes": modes, "commands": {}})
    desk.write(".gemini/trustedFolders.json", {str(desk.project): "TRUST_FOLDER"})
    if login:
        account = {"access_token": STALE, "refresh_token": "dummy", "expiry_date": 1}
        desk.write(".gemini/oauth_creds.json", account)
    else:
        desk.environment["GEMINI_API_KEY"] = KEY


def opencode(desk: Desk, login: bool) -> None:
    model = "openai/gpt-5.5" if login else "anthropic/claude-sonnet-4-5"
    desk.write(".config/opencode/opencode.json", {"model": model})
    if login:
        account = {"type": "oauth", "access": STALE, "refresh": "dummy", "expires": 1}
        desk.write(".local/share/opencode/auth.json", {"openai": account})
    else:
        desk.environment["ANTHROPIC_API_KEY"] = KEY


CLAUDE = Coder("claude", claude, ["--print"], r"for shortcuts|manual mode", "/exit")
CODEX = Coder("codex", codex, ["exec"], r"· ~/project", "/quit")
GEMINI = Coder("gemini", gemini, ["--prompt"], r"(?s)Authenticated.*Type your message", "/quit")
OPENCODE = Coder("opencode", opencode, ["run"], r"Ask anything", "/exit", has_sandbox=False)
CODERS = [CLAUDE, CODEX, GEMINI, OPENCODE]
