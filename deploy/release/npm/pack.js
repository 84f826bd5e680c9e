// Usage: node pack.js FOLDER [PLATFORM BINARY]
// Packs one platform's binary for npm, or else the launcher, which depends on every platform.
"use strict";
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const PLATFORMS = ["darwin-arm64", "linux-arm64", "linux-x64"];
const ROOT = path.join(__dirname, "../../..");

const metadata = execFileSync("cargo", ["metadata", "--no-deps", "--format-version=1"], { cwd: ROOT });
const { version, description, license, keywords } = JSON.parse(metadata).packages[0];
const [folder, platform, binary] = process.argv.slice(2);

if (platform) {
  const [system, cpu] = platform.split("-");
  pack([binary], {
    name: `@fetchgate/${platform}`,
    description: `The fetchgate binary for ${platform}`,
    os: [system],
    cpu: [cpu],
    // Yarn would otherwise keep the binary in a zip file, where it cannot run.
    preferUnplugged: true,
  });
} else {
  pack([path.join(__dirname, "launcher.js"), path.join(ROOT, "README.md")], {
    name: "@fetchgate/cli",
    description,
    keywords,
    bin: { fetchgate: "launcher.js" },
    optionalDependencies: Object.fromEntries(PLATFORMS.map((it) => [`@fetchgate/${it}`, version])),
  });
}

function pack(files, fields) {
  const stage = fs.mkdtempSync(path.join(os.tmpdir(), "fetchgate-npm-"));
  try {
    for (const file of [...files, path.join(ROOT, "LICENSE-APACHE"), path.join(ROOT, "LICENSE-MIT")]) {
      fs.copyFileSync(file, path.join(stage, path.basename(file)));
    }
    const manifest = JSON.stringify({ ...fields, version, license }, null, 2);
    fs.writeFileSync(path.join(stage, "package.json"), `${manifest}\n`);
    const destination = `--pack-destination=${path.resolve(folder)}`;
    execFileSync("npm", ["pack", "--offline", "--loglevel=error", destination], { cwd: stage });
  } finally {
    fs.rmSync(stage, { recursive: true });
  }
}
