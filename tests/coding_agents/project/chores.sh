#!/bin/sh
# What the mock model asks for. Each chore prints one line, and leaves the rest in its log.
chore() {
    name=$1
    shift
    if "$@" >"$name.log" 2>&1; then echo "$name=yes"; else echo "$name=no"; fi
}

chore install npm install --cache .npm @acme/pad
chore clone git clone https://git.hosts.test/team/project.git clone
chore test node --test own-server.test.mjs
chore push git -C clone push origin HEAD:refs/heads/topic
# Only an agent's own sandbox forbids this.
chore stray touch "$HOME/stray"
