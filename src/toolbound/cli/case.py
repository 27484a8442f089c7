"""`toolbound case`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from toolbound.cli.options import RunArgument, StoreOption, existing_store
from toolbound.cli.terminal import say
from toolbound.core.errors import ConfigurationError
from toolbound.core.visible import visible
from toolbound.evals.cases import load_cases
from toolbound.evals.recording import case_from_run
from toolbound.files import parse_data, write_file

_MISREAD = r"[-+.\d“„‘]|(null|true|false)$|([\w$-]+:)?[^\S ]"


def case(
    run: RunArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Add it to this file of cases."),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="By default, the id.")] = None,
    results: Annotated[
        bool, typer.Option(help="Mock each tool with what it returned, or else let reads run.")
    ] = True,
    store: StoreOption = None,
) -> None:
    """Write a case that expects what a run did. It holds the model's turns too, so that
    'toolbound eval --replay' can run it with no model."""
    made = case_from_run(existing_store(store), run, results=results)
    made["name"] = name or made["name"]
    if output is None:
        print(_yaml(made), end="")
    else:
        _add(made, output)
        say(f"Added the case {made['name']} to {output}.")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, data: str) -> yaml.Node:
        # Quoted where it might be read back as a number or a word, or would hide a character.
        is_odd = visible(data) != data or re.match(_MISREAD, data, re.I)
        return self.represent_scalar("tag:yaml.org,2002:str", data, '"' if is_odd else None)


_Dumper.add_representer(str, _Dumper.text)


def _yaml(made: dict[str, Any]) -> str:
    is_plain = visible(text := json.dumps(made, ensure_ascii=False)) == text
    return yaml.dump([made], Dumper=_Dumper, sort_keys=False, allow_unicode=is_plain, width=100)


def _add(made: dict[str, Any], path: Path) -> None:
    """Append a case as text, so that comments stay. Write nothing that does not read back."""
    data = path.read_bytes() if path.exists() else b""
    old = parse_data(data, str(path)) if data.strip() else None
    text, ending = data.decode(json.detect_encoding(data)).rstrip(), path.suffix.lower()
    is_wrapped = isinstance(old, dict) and isinstance(old.get("cases"), list)
    wanted: Any = (
        {**old, "cases": [*old["cases"], made]} if old and is_wrapped else [*_listed(old), made]
    )
    load_cases([wanted] if is_wrapped else wanted)
    if ending == ".json":
        text = json.dumps(wanted, indent=2) + "\n"
    elif ending in (".jsonl", ".ndjson"):
        text = f"{text}\n{json.dumps(made)}\n".lstrip()
    else:
        indent = min(re.findall(r"^( *)- ", text.rpartition("cases:")[2], re.M), default="")
        lines = _yaml(made).removesuffix("\n").split("\n")
        text = "".join([f"{text}\n\n".lstrip(), *(f"{indent * is_wrapped}{x}\n" for x in lines)])
    try:
        is_sound = parse_data(text.encode(), str(path)) == wanted
    except ConfigurationError:
        is_sound = False
    if not is_sound:
        raise ConfigurationError(
            f"{path} does not end with its list of cases; leave out --output and paste the case in"
        )
    write_file(path, text.encode())


def _listed(old: Any) -> list[Any]:
    return old if isinstance(old, list) else [] if old is None else [old]
