"""usage: exports.py RUSTDOC_FOLDER SNAPSHOT_FOLDER

Reads rustdoc's JSON of a release, and writes two files. exports.rs compiles only while every public
item is at its path and has its types. reasons.txt has the names of the reasons for a failure.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# The crates, and the part of each that is promised.
PROMISED = {"pg_api": "pg_api", "pg_executor": "pg_executor::format"}

# rustdoc names an item by the module that defines it, which may be private. The first rule that
# matches gives the public name.
PUBLIC_NAMES = [
    (r"(?:core|alloc)::\w+::(Option|Result|String|Vec|Box)", r"\1"),
    (r"core::\w+::(Clone|Copy|Default|From|Into|AsRef)", r"\1"),
    (r"core::\w+::(Send|Sync|Sized|PartialEq|Eq|PartialOrd|Ord)", r"\1"),
    (r"core::(?:iter|ops)::.*::(Iterator|IntoIterator|Fn|FnMut|FnOnce)", r"\1"),
    (r"(?:core|alloc|std)::(\w+)(?:::.*)?::(\w+)", r"std::\1::\2"),
    (r"k8s_openapi::v1_\d+::(.*)::\w+::(\w+)", r"k8s_openapi::\1::\2"),
    (r"k8s_openapi::.*::(\w+)", r"k8s_openapi::\1"),
    (r"jiff::.*::(\w+)", r"k8s_openapi::jiff::\1"),
    (r"kube_core::.*::(HasSpec|HasStatus)", r"kube::core::object::\1"),
    (r"kube_core::.*::(\w+)", r"kube::core::\1"),
    (r"serde_core::de::(?:Deserialize|DeserializeOwned)", r"serde::de::DeserializeOwned"),
    (r"serde_core::ser::Serialize", r"serde::Serialize"),
    (r"clap_builder::.*::(\w+)", r"clap::\1"),
    (r"(chrono|chrono_tz|schemars|serde_json|strum)::(?:.*::)?(\w+)", r"\1::\2"),
]

# The compiler implements these by itself. They are unstable, or depend on private fields.
IGNORED_TRAITS = {
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "TrivialClone",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
}


def variant_of(value: Json) -> tuple[str, Any]:
    """The name and the content of one of rustdoc's enums."""
    return next(iter(value.items()))


class Crate:
    def __init__(self, file: Path) -> None:
        self.json: Json = json.loads(file.read_text())

    def item(self, item_id: int) -> Json:
        item: Json = self.json["index"][str(item_id)]
        return item

    def defined_at(self, item_id: int) -> str:
        return "::".join(self.json["paths"][str(item_id)]["path"])

    def public_items(self, module: Json, prefix: str) -> Iterator[tuple[str, Json]]:
        """Each item under a module, with its public path."""
        for item_id in module["inner"]["module"]["items"]:
            item = self.item(item_id)
            kind, inner = variant_of(item["inner"])
            if kind == "use" and inner["is_glob"]:
                yield from self.public_items(self.item(inner["id"]), prefix)
            elif kind == "use":
                yield f"{prefix}::{inner['name']}", self.reexported(item)
            elif kind == "module":
                yield from self.public_items(item, f"{prefix}::{item['name']}")
            else:
                yield f"{prefix}::{item['name']}", item

    def reexported(self, use: Json) -> Json:
        """The item of a `pub use`, or the `use` itself if the item is another crate's."""
        item: Json = self.json["index"].get(str(use["inner"]["use"]["id"]), use)
        return item


class Syntax:
    """Writes rustdoc's types as Rust."""

    def __init__(self, crate: Crate, our_paths: dict[str, str], self_type: str = "") -> None:
        self.crate = crate
        self.our_paths = our_paths
        self.self_type = self_type

    def name(self, item_id: int) -> str:
        defined_at = self.crate.defined_at(item_id)
        if defined_at in self.our_paths:
            return self.our_paths[defined_at]
        for pattern, public in PUBLIC_NAMES:
            if match := re.fullmatch(pattern, defined_at):
                return match.expand(public)
        sys.exit(f"exports.py: add a rule for {defined_at} to PUBLIC_NAMES")

    def path(self, path: Json) -> str:
        name = self.name(path["id"])
        if not path["args"] or name.endswith("DeserializeOwned"):
            return name
        kind, arguments = variant_of(path["args"])
        if kind == "parenthesized":
            return f"{name}({self.types(arguments['inputs'])}){self.returns(arguments['output'])}"
        parts = [part.get("lifetime") or self.type(part["type"]) for part in arguments["args"]]
        for constraint in arguments["constraints"]:
            value = self.type(constraint["binding"]["equality"]["type"])
            parts.append(f"{constraint['name']} = {value}")
        return name + angle_brackets(parts)

    def type(self, value: Json) -> str:
        kind, inner = variant_of(value)
        match kind:
            case "resolved_path":
                return self.path(inner)
            case "generic" if inner == "Self":
                return self.self_type
            case "generic" | "primitive":
                return str(inner)
            case "tuple":
                return f"({self.types(inner)})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                mutable = "mut " if inner["is_mutable"] else ""
                return f"&{lifetime}{mutable}{self.type(inner['type'])}"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                return "dyn " + " + ".join(self.path(one["trait"]) for one in inner["traits"])
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        sys.exit(f"exports.py: cannot write a type of the kind {kind}")

    def types(self, values: list[Json]) -> str:
        return ", ".join(self.type(value) for value in values)

    def returns(self, output: Json | None) -> str:
        return f" -> {self.type(output)}" if output else ""

    def bounds(self, bounds: list[Json]) -> str:
        parts = [one.get("outlives") or self.path(one["trait_bound"]["trait"]) for one in bounds]
        return " + ".join(parts)

    def parameters(self, generics: Json) -> list[str]:
        if generics["where_predicates"]:
            sys.exit("exports.py: cannot write a where clause")
        parts = []
        for parameter in generics["params"]:
            kind, inner = variant_of(parameter["kind"])
            if kind == "lifetime":
                parts.append(parameter["name"])
            elif not inner["is_synthetic"]:
                parts.append(f"{parameter['name']}: {self.bounds(inner['bounds'])}")
        return parts


def angle_brackets(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


def unnamed(function: str) -> str:
    """A function whose name cannot clash with another's."""
    return f"const _: () = {{ fn uses{function} }};"


class Uses:
    """Writes a line of Rust for each thing that a program can do with an item."""

    def __init__(self, crate: Crate, our_paths: dict[str, str]) -> None:
        self.crate = crate
        self.our_paths = our_paths
        self.syntax = Syntax(crate, our_paths)

    def of_item(self, path: str, item: Json) -> Iterator[str]:
        yield f"use {path} as _;"
        kind, inner = variant_of(item["inner"])
        is_another_name = kind == "use" or self.syntax.name(item["id"]) != path
        if is_another_name:
            return
        match kind:
            case "function":
                yield self.call(self.syntax, path, inner, [])
            case "constant":
                yield from self.of_constant(path, inner)
            case "type_alias":
                aliased = self.syntax.type(inner["type"])
                yield unnamed(f"(value: {path}) -> {aliased} {{ value }}")
            case "struct" | "enum":
                yield from self.of_type(path, kind, inner)
            case "trait":
                yield from self.of_trait(path, inner)

    def call(self, syntax: Syntax, path: str, function: Json, outer: list[str]) -> str:
        parameters = outer + syntax.parameters(function["generics"])
        parameters.sort(key=lambda parameter: not parameter.startswith("'"))
        inputs = [syntax.type(value) for _, value in function["sig"]["inputs"]]
        output = syntax.returns(function["sig"]["output"])
        takes_self = bool(inputs) and function["sig"]["inputs"][0][0] == "self"
        if takes_self and inputs[0].startswith("&") and not inputs[0].startswith("&'"):
            # A method's result borrows from `self`. A plain function must say so.
            parameters.insert(0, "'this")
            inputs[0] = "&'this " + inputs[0][1:]
            output = re.sub(r"&(?!')", "&'this ", output).replace("'_", "'this")
        names = [f"a{index}" for index in range(len(inputs))]
        declared = ", ".join(f"{name}: {value}" for name, value in zip(names, inputs))
        body = f"{path}({', '.join(names)})"
        return unnamed(f"{angle_brackets(parameters)}({declared}){output} {{ {body} }}")

    def of_constant(self, path: str, constant: Json) -> Iterator[str]:
        yield f"const _: {self.syntax.type(constant['type'])} = {path};"
        # Labels, annotations and file names are stored, so their values must stay too.
        value = constant["const"]["expr"]
        if re.fullmatch(r'"[\w./-]+"', value):
            yield f"const _: () = assert!(matches!({path}.as_bytes(), b{value}));"

    def of_type(self, path: str, kind: str, inner: Json) -> Iterator[str]:
        parameters = self.syntax.parameters(inner["generics"])
        whole = path + angle_brackets([parameter.split(":")[0] for parameter in parameters])
        syntax = Syntax(self.crate, self.our_paths, whole)
        start = f"{angle_brackets(parameters)}(value: {whole})"

        if kind == "struct":
            for name, field in self.fields(inner["kind"]):
                yield unnamed(f"{start} {{ let _: {syntax.type(field)} = value.{name}; }}")
        for variant in map(self.crate.item, inner.get("variants", [])):
            pattern = f"{path}::{variant['name']}"
            yield unnamed(f"{start} {{ if let {pattern} {{ .. }} = value {{}} }}")
            for name, field in self.fields(variant["inner"]["variant"]["kind"]):
                check = f"let _: {syntax.type(field)} = field;"
                body = f"if let {pattern} {{ {name}: field, .. }} = value {{ {check} }}"
                yield unnamed(f"{start} {{ {body} }}")

        traits = set()
        for impl_id in inner["impls"]:
            impl = self.crate.item(impl_id)["inner"]["impl"]
            if impl["trait"] is None:
                yield from self.of_members(syntax, path, impl["items"], parameters)
            elif self.is_promised(impl, path):
                trait = syntax.path(impl["trait"])
                traits.add(re.sub(r"&(?!')", "&'static ", trait))
        if traits:
            bound = f"impl Sized + {' + '.join(sorted(traits))}"
            yield unnamed(f"{start} -> {bound} {{ value }}")

    def is_promised(self, impl: Json, path: str) -> bool:
        if impl["blanket_impl"] or impl["is_negative"]:
            return False
        if self.crate.defined_at(impl["trait"]["id"]).split("::")[-1] in IGNORED_TRAITS:
            return False
        # rustdoc also lists `impl From<Ours> for Other` under our type.
        implementor = impl["for"].get("resolved_path")
        return implementor is not None and self.syntax.name(implementor["id"]) == path

    def fields(self, shape: Json | str) -> Iterator[tuple[str, Json]]:
        """The public fields of a struct or a variant. Those of a tuple have numbers as names."""
        if isinstance(shape, str):
            return
        kind, inner = variant_of(shape)
        for field_id in inner if kind == "tuple" else inner["fields"]:
            if field_id is not None:
                field = self.crate.item(field_id)
                yield field["name"], field["inner"]["struct_field"]

    def of_trait(self, path: str, trait: Json) -> Iterator[str]:
        syntax = Syntax(self.crate, self.our_paths, "This")
        yield from self.of_members(syntax, "This", trait["items"], [f"This: {path}"])

    def of_members(
        self, syntax: Syntax, owner: str, members: list[int], outer: list[str]
    ) -> Iterator[str]:
        for member in map(self.crate.item, members):
            kind, inner = variant_of(member["inner"])
            path = f"{owner}::{member['name']}"
            if kind == "function":
                yield self.call(syntax, path, inner, outer)
            elif kind == "assoc_const":
                constant = syntax.type(inner["type"])
                yield unnamed(f"{angle_brackets(outer)}() {{ let _: {constant} = {path}; }}")
            else:
                yield unnamed(f"{angle_brackets(outer)}(_: {path}) {{}}")


def main(rustdoc: Path, snapshots: Path) -> None:
    lines = ["// Generated by tests/promises/record. It must never change."]
    our_paths: dict[str, str] = {}
    for name, promised in PROMISED.items():
        crate = Crate(rustdoc / f"{name}.json")
        everything = crate.public_items(crate.item(crate.json["root"]), name)
        items = {path: item for path, item in everything if path.startswith(f"{promised}::")}
        for path, item in items.items():
            if "use" not in item["inner"]:
                our_paths.setdefault(crate.defined_at(item["id"]), path)

        uses = Uses(crate, our_paths)
        for path, item in items.items():
            lines += ["", *uses.of_item(path, item)]

        if reason := items.get("pg_api::Reason"):
            variants = map(crate.item, reason["inner"]["enum"]["variants"])
            names = sorted(variant["name"] for variant in variants)
            (snapshots / "reasons.txt").write_text("\n".join(names) + "\n")
    (snapshots / "exports.rs").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
