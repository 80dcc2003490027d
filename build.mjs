// Bundles the dashboard's page into jupyter_gpujobs/dashboard/static, which is committed so that
// installing needs no Node. With --check, it fails if that is out of date.

import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const DASHBOARD = "jupyter_gpujobs/dashboard";
const { outputFiles, metafile } = buildSync({
  entryPoints: { page: `${DASHBOARD}/page/main.js` },
  outdir: `${DASHBOARD}/static`,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  metafile: true,
  write: false,
});

// The licences go into the script itself, since every exported page is a copy of it.
const inputs = Object.entries(metafile.outputs[`${DASHBOARD}/static/page.js`].inputs);
const libraries = new Set(
  inputs.flatMap(
    ([path, used]) => (used.bytesInOutput && path.match(/^node_modules\/[^/]+/)) || [],
  ),
);
const licences = [...libraries]
  .sort()
  .map((folder) => `/*! ${folder.split("/")[1]}\n\n${readFileSync(`${folder}/LICENSE`)}*/\n`);

for (const { path, text } of outputFiles) {
  const whole = text + (path.endsWith(".js") ? licences.join("") : "");
  if (!process.argv.includes("--check")) writeFileSync(path, whole);
  else if (readFileSync(path, "utf8") !== whole) throw new Error(`${path} is old: run make page.`);
}
