// Writes the licence notices of the packages in a folder of bundles. Their licences ask for that in every copy.
import { readdir, readFile, writeFile } from "node:fs/promises";

const NOTICE_FILE = /^(licen[sc]e|copying|notice)/i;
const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/;

async function notice(folder) {
  const { name, version, license } = JSON.parse(await readFile(`${folder}/package.json`, "utf8"));
  // A part of a package may have a licence of its own, as undici's fetch does.
  const files = (await readdir(folder, { recursive: true, withFileTypes: true }))
    .filter((entry) => entry.isFile() && NOTICE_FILE.test(entry.name))
    .map((entry) => `${entry.parentPath ?? entry.path}/${entry.name}`)
    .filter((path) => path.match(PACKAGE_FOLDER)[0] === folder)
    .sort();
  if (files.length === 0) throw new Error(`${name} is bundled, but has no licence file to go with it.`);
  const texts = await Promise.all(files.map((path) => readFile(path, "utf8")));
  return [`${"=".repeat(80)}\n${name} ${version} (${license})`, ...texts.map((text) => text.trim())].join("\n\n");
}

/** `builds` are esbuild's results, with their metafiles. */
export async function writeNotices(target, builds) {
  const sources = builds.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const folders = [...new Set(sources.flatMap((path) => path.match(PACKAGE_FOLDER)?.[0] ?? []))].sort();
  const heading = "The JavaScript in this folder is made from these packages, under their own licences.";
  const notices = await Promise.all(folders.map(notice));
  await writeFile(`${target}/THIRD-PARTY-NOTICES.txt`, `${[heading, ...notices].join("\n\n")}\n`);
}
