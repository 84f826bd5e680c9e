"""Reads the refusals that `fetchgate run` prints, and edits a policy as their hints say."""

import re
import tomllib
from copy import deepcopy
from typing import Any, NamedTuple

type Policy = dict[str, Any]


class Refusal(NamedTuple):
    """`text` is the message and then the hint."""

    outcome: str
    method: str
    url: str
    code: str
    text: str


def refusals(stderr: str) -> list[Refusal]:
    lines = re.findall(r"fetchgate: (refused|failed) (\w+) (\S+?)(?: at \S+)?: (\w+): (.*)", stderr)
    return [Refusal(*line) for line in lines]


def follow(refusal: Refusal, policy: Policy) -> Policy:
    """Makes the first edit that the hint names, with no knowledge of what was refused."""
    edit = EDIT.search(refusal.text)
    if not edit:
        raise ValueError(f"the hint names no edit: {refusal.text}")
    policy = deepcopy(policy)
    rules = policy.setdefault("rule", [])
    keys = tomllib.loads("\n".join(re.findall(SETTING, edit["settings"])))
    if edit["verb"] != "set":
        rules.insert(_position(edit["rule"], rules) if edit["rule"] else len(rules), keys)
    elif edit["rule"]:
        rules[_position(edit["rule"], rules)] |= keys
    else:
        policy["policy"] |= keys
    return policy


def _position(name: str, rules: list[Policy]) -> int:
    return [rule.get("name", f"rule {n}") for n, rule in enumerate(rules, 1)].index(name)


SETTING = r'\w+ = (?:\[(?:"[^"]*"|[^]"])*\]|"[^"]*"|\w+)'
EDIT = re.compile(
    r"\b(?P<verb>add|set) (?:a \[\[rule\]\] with )?"
    rf"(?P<settings>{SETTING}(?:(?:, | and ){SETTING})*)"
    r'(?: under \[policy\]| (?:in|above) the rule "(?P<rule>[^"]+)")?'
    r"(?:, or |\.(?: |$))"
)
