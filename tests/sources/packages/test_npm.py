import pytest
from hypothesis import given
from hypothesis import strategies as st

from docmcp_lab.core.errors import InputError, SourceError
from docmcp_lab.sources.packages.npm.jsdoc import parse_jsdoc

KILN = {
    "package.json": {
        "name": "kiln",
        "version": "2.1.0",
        "exports": {
            ".": {"import": {"types": "./dist/index.d.mts"}, "require": "./dist/missing.cjs"},
            "./tools/*": "./dist/tools/*.js",
            "./tools/internal": None,
        },
    },
    "README.md": "# Kiln\n\nFires pots.",
    "LICENSE.md": "# Licence",
    "docs/glazes.mdx": "import A from './a'\n\n# Glazes\n\nDip twice.",
    "dist/index.d.mts": """
import { Oven as Furnace } from "./oven.js";
export type * from "./types.js";
export * as cones from "./cones/index.js";
export { Furnace };
export default function (cone: number): void;
""",
    "dist/oven.d.ts": """
interface Options { /** Degrees per hour. */ ramp?: number }
declare class Base {
    /**
     * Starts a firing. See {@link stop}.
     * @param {number} [options.ramp=60] - How fast.
     * @example
     * oven.fire({ ramp: 80 })
     */
    fire(options: Options): void;
    fire(): void;
    private secret;
}
/** A gas oven. */
export declare class Oven extends Base {
    /** Heats. @deprecated Use fire(). */
    heat(): void;
    size: number;
}
export {};
""",
    "dist/types.d.ts": 'export * from "./index.mjs";\nexport interface Shelf<in out T> {/** Top. */ top: T}',
    "dist/cones/index.d.ts": "declare const six: 1222;",
    "dist/tools/tongs.d.ts": "export declare function grab(): void;",
    "dist/tools/internal.d.ts": "export declare function hidden(): void;",
}


@pytest.fixture
def read_npm(write, read, tmp_path):
    def read_package(files, name="kiln", directory="node_modules/kiln"):
        write(files, directory)
        return read(f"npm:{name}", environment=tmp_path)

    return read_package


def test_every_export_and_markdown_file_is_a_page(read_npm, store):
    exports = ["Furnace", "Furnace.fire", "Furnace.heat", "Shelf", "cones", "cones.six", "default"]
    expected = ["README.md", "docs/glazes.mdx", "kiln", *(f"kiln.{name}" for name in exports)]
    assert list(read_npm(KILN)) == [*expected, "kiln/tools/tongs", "kiln/tools/tongs.grab"]
    assert store.list_sets()[0].about.version == "2.1.0"


def test_a_page_has_the_overloads_the_jsdoc_and_the_unexported_types(read_npm):
    pages = read_npm(KILN)
    assert pages["kiln.Furnace.fire"].markdown == (
        "# kiln.Furnace.fire\n\nStarts a firing. See `stop`.\n\n"
        "```ts\nfire(options: Options): void\nfire(): void\n```\n\n"
        "## Parameters\n\n- `options.ramp`: How fast. Default: `60`.\n\n"
        "## Examples\n\n```ts\noven.fire({ ramp: 80 })\n```\n\n"
        "## Type aliases\n\n```ts\ninterface Options { /** Degrees per hour. */ ramp?: number }\n```\n"
    )
    assert pages["kiln.Furnace.fire"].url == "kiln/dist/oven.d.ts:10"
    assert "interface Shelf<in out T>" in pages["kiln.Shelf"].markdown
    assert "- `top: T`: Top." in pages["kiln.Shelf"].markdown
    assert pages["kiln.Furnace.heat"].deprioritized and "secret" not in pages["kiln.Furnace"].markdown
    assert "- `heat`: Use fire()." in pages["kiln.Furnace"].markdown


def test_a_package_without_declarations_takes_them_from_its_types_package(write, read_npm, store):
    declarations = """/// <reference path="more.d.ts" />
/** Makes a pot. */ declare function pot(): pot.Pot;
declare namespace pot { interface Pot { glaze(): void } }
export = pot;"""
    augmentation = 'import "./index";\ndeclare module "./index" { interface Pot { trim(): void } }'
    types = {"package.json": {"version": "1.0.9"}, "index.d.ts": declarations, "more.d.ts": augmentation}
    write(types, "node_modules/@types/clay__pot")
    pages = read_npm({"package.json": {"version": "1.4.0"}}, "@clay/pot", "node_modules/@clay/pot")
    assert "Makes a pot." in pages["@clay/pot"].markdown
    assert "- `glaze(): void`\n- `trim(): void`" in pages["@clay/pot.Pot"].markdown
    assert store.list_sets()[0].about.version == "1.4.0"


def test_ambient_modules_are_named_as_they_are_imported(read_npm, store):
    declarations = """declare module "oven" { export * from "deno:oven"; }
declare module "deno:oven" { function light(): void; }"""
    files = {"package.json": {}, "index.d.ts": declarations}
    assert "deno:oven.light" in read_npm(files, "@types/deno", "node_modules/@types/deno")
    assert store.find_page_ids("oven.light", ["docs"]) == ["docs/deno:oven.light"]


def test_pnpm_links_lead_to_the_dependencies_beside_the_package(write, read, tmp_path):
    files = {"kiln/index.d.ts": 'export * from "clay";', "clay/index.d.ts": "export const wedge: 1;"}
    files |= {"kiln/package.json": {}, "clay/package.json": {}}
    virtual_store = write(files, "node_modules/.pnpm/kiln@1/node_modules")
    member = tmp_path / "apps/web"
    (member / "node_modules").mkdir(parents=True)
    (member / "node_modules/kiln").symlink_to(virtual_store / "kiln")
    assert "kiln.wedge" in read("npm:kiln", environment=member)


def test_a_workspace_source_file_shows_only_exports_and_no_implementation(read_npm):
    code = "function helper() {}\n/** Adds. */\nexport function add(a: number) { return a + 1 }"
    pages = read_npm({"package.json": {"exports": "./src/index.ts"}, "src/index.ts": code})
    assert list(pages) == ["kiln", "kiln.add"] and "a + 1" not in pages["kiln.add"].markdown


def test_nothing_outside_the_package_is_read(write, read_npm, tmp_path):
    outside = write({"secret.d.ts": "export const key: 1;", "secret.md": "# Key"}, "private")
    code = 'export * from "../../private/secret";\nexport * from "./link";\nexport const own: 1;'
    package = write({"package.json": {}, "index.d.ts": code}, "node_modules/kiln")
    (package / "link.d.ts").symlink_to(outside / "secret.d.ts")
    (package / "link.md").symlink_to(outside / "secret.md")
    assert list(read_npm({})) == ["kiln", "kiln.own"]


@pytest.mark.parametrize(
    ("name", "manifest", "error", "message"),
    [
        ("other", {}, SourceError, "'other' is not installed in node_modules"),
        ("kiln", {}, SourceError, "no Markdown files or type declarations"),
        ("kiln", "{", SourceError, "package.json: it is not valid JSON"),
        ("../kiln", {}, InputError, "does not name a package"),
    ],
)
def test_errors_name_the_cause(read_npm, name, manifest, error, message):
    with pytest.raises(error, match=message):
        read_npm({"package.json": manifest}, name)


@given(st.lists(st.sampled_from(["@Injectable()", "@param x", "  run({ a: 1 })", "", "* item"]), max_size=6))
def test_a_code_block_in_jsdoc_is_kept_whatever_it_holds(lines):
    block = "\n".join(["```ts", *lines, "```"])
    comment = "/**\n" + "".join(f" * {line}\n" for line in f"Runs.\n{block}\n@since 2".split("\n")) + " */"
    assert parse_jsdoc(comment).text == f"Runs.\n{block}\n\nSince: 2"


def test_the_default_export_note_precedes_the_examples(read_npm):
    code = "/**\nFires.\n@example\nfire()\n*/\nexport default function fire(): void;"
    page = read_npm({"package.json": {"version": "1.0.0"}, "index.d.ts": code})["kiln.fire"]
    assert page.markdown.endswith("Default export of `kiln`.\n\n## Examples\n\n```ts\nfire()\n```\n")
