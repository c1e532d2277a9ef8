"""Count the exports known to the TypeScript compiler that lead to a page of `npm:NAME`.

npm install typescript@5 zod hono commander
python benchmarks/npm_exports.py PROJECT_DIRECTORY [PACKAGE ...]
"""

import json
import subprocess
import sys
from pathlib import Path

from docmcp_lab.sources.packages.npm.reader import read_npm_package

PACKAGES = ("zod", "hono", "commander")
# The compiler resolves each exact subpath of `exports` by itself, independently of the reader.
LIST_EXPORTS = """
const ts = require("typescript"), name = process.argv[1];
const { exports } = require(`./node_modules/${name}/package.json`);
const subpaths = Object.keys(exports ?? {}).filter((key) => /^\\.[^*]*$/.test(key) && !key.endsWith(".json"));
const options = { module: ts.ModuleKind.ESNext, moduleResolution: ts.ModuleResolutionKind.Bundler };
const modules = (subpaths.length ? subpaths : ["."]).map((subpath) => {
  const specifier = name + subpath.slice(1);
  const { resolvedModule } = ts.resolveModuleName(specifier, `${process.cwd()}/main.ts`, options, ts.sys);
  return [specifier, resolvedModule.resolvedFileName];
});
const program = ts.createProgram(modules.map(([, file]) => file), { ...options, types: [] });
const checker = program.getTypeChecker();
console.log(JSON.stringify(modules.flatMap(([specifier, file]) => {
  const module = checker.getSymbolAtLocation(program.getSourceFile(file));
  return module ? checker.getExportsOfModule(module).map((symbol) => `${specifier}.${symbol.name}`) : [];
})));
"""


def compare_package(name: str, project_directory: Path) -> None:
    output = subprocess.check_output(["node", "-e", LIST_EXPORTS, name], cwd=project_directory)
    expected = set(json.loads(output))
    pages = list(read_npm_package(name, project_directory).pages)
    missing = sorted(expected - {name for page in pages for name in (page.path, *page.aliases)})
    found_count = len(expected) - len(missing)
    share = found_count / len(expected)
    print(f"{name}: {found_count:,} of {len(expected):,} ({share:.1%}), {len(pages):,} pages")
    print(*missing[:20], sep="\n", end="\n" if missing else "")


if __name__ == "__main__":
    for package_name in sys.argv[2:] or PACKAGES:
        compare_package(package_name, Path(sys.argv[1]).absolute())
