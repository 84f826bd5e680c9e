"""What each preset opens and keeps closed, where no session of an agent shows it."""

import pytest

OPEN = {
    "claude": ["mcp-proxy.anthropic.com/v1/mcp/server"],
    "codex": ["chatgpt.com/backend-api/ps/mcp", "auth.openai.com/oauth/revoke"],
    "gemini": [
        "aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/google/models/m:predict"
    ],
    "opencode": [
        "mcp.exa.ai/mcp",
        "search.parallel.ai/mcp",
        "opencode.ai/console/auth/device/token",
    ],
}
CLOSED = {
    "claude": ["platform.claude.com/api/keys", "api.openai.com/v1/responses"],
    "codex": ["chatgpt.com/backend-api/wham/tasks", "auth.openai.com/api/accounts/password"],
    "gemini": ["aiplatform.googleapis.com/v1/projects/p/locations/l/customJobs"],
    "opencode": ["opencode.ai/api/share", "chatgpt.com/backend-api/wham/tasks"],
}
TELEMETRY = {
    "claude": "http-intake.logs.us5.datadoghq.com/api/v2/logs",
    "codex": "ab.chatgpt.com/otlp/v1/metrics",
    "gemini": "play.googleapis.com/log",
}


@pytest.mark.parametrize("preset", OPEN)
def test_only_the_calls_that_the_agent_needs_arrive(desk, preset):
    post(desk, preset, *CLOSED[preset], *OPEN[preset])
    assert [each.headers["Host"] + each.path for each in desk.origin.requests] == OPEN[preset]


@pytest.mark.parametrize("preset", TELEMETRY)
def test_telemetry_is_refused_and_audited_with_no_notice(desk, preset):
    done = post(desk, preset, TELEMETRY[preset])
    assert desk.origin.requests == []
    assert desk.audited("rule", "outcome") == [(f"{preset}: telemetry", "refused")]
    assert "fetchgate: refused" not in done.stderr
    assert "in all" not in done.stderr


def post(desk, preset, *places):
    curl = ["curl", "--silent", "--json", "{}", *(f"https://{place}" for place in places)]
    return desk.type("fetchgate", "run", "--preset", preset, "--", *curl)
