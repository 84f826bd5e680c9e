#!/usr/bin/env node
// The `fetchgate` command of the npm package. It runs this platform's binary on the same stdin,
// stdout and stderr, passes signals on, and ends as the binary ends.
"use strict";
const { spawn, spawnSync } = require("node:child_process");
const { signals } = require("node:os").constants;
const { optionalDependencies } = require("./package.json");

const FROM_KEYS = ["SIGINT", "SIGQUIT"];
const PASSED = [...FROM_KEYS, "SIGHUP", "SIGTERM", "SIGUSR1", "SIGUSR2"];

// Listen first, or a signal could end this process and leave the binary running.
for (const signal of PASSED) process.on(signal, pass);
const child = spawn(findBinary(), process.argv.slice(2), { stdio: "inherit" });
child.on("error", (error) => fail(`cannot run the binary: ${error.message}`));
child.on("exit", (code, signal) => {
  // The status is for a signal that Node ignores, such as SIGPIPE.
  process.exitCode = code ?? 128 + signals[signal];
  if (signal) process.removeAllListeners(signal).kill(process.pid, signal);
});

function pass(signal) {
  // A terminal signals its whole foreground group, and a second Ctrl-C means "stop at once".
  if (!(FROM_KEYS.includes(signal) && isInForeground())) child.kill(signal);
}

function isInForeground() {
  return spawnSync("ps", ["-o", "stat=", "-p", `${process.pid}`]).stdout?.includes("+");
}

function findBinary() {
  const platform = `${process.platform}-${process.arch}`;
  const name = `@fetchgate/${platform}`;
  if (process.platform === "win32") {
    fail("Windows is not supported. Install and run fetchgate inside WSL.");
  }
  if (!(name in optionalDependencies)) {
    const packages = Object.keys(optionalDependencies).join(", ");
    fail(`there is no binary for ${platform}, only ${packages}. Build fetchgate from source.`);
  }
  try {
    return require.resolve(`${name}/fetchgate`);
  } catch {
    fail(`the package ${name}, which holds the binary, is not installed. It is an optional dependency.`);
  }
}

function fail(message) {
  console.error(`fetchgate: ${message}`);
  process.exit(1);
}
