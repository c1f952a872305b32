"""Parsing and printing attribute values. `CODECS` gives the form of each attribute; any other stays a string."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from xlaviz.errors import brief
from xlaviz.hlo.module import Alias, ConvDims, PadDim, SliceDim, WindowDim
from xlaviz.hlo.scanner import STRING, TextError, integer, integers, without_comments


class Codec(NamedTuple):
    decode: Callable[[str], Any]
    encode: Callable[[Any], str]


_ESCAPE = re.compile(rb"\\(?:[0-3][0-7]{2}|x[0-9a-fA-F]{2}|[\\'\"abfnrtv])")
_FIELD = re.compile(rf"(?<!\w)(\w++)\s*+=\s*+({STRING}|[^\s,}}]++)")
_ALIAS = re.compile(r"\s*+\{([^{}]*+)\}\s*+:\s*+\(([^,]*+),\s*+\{([^{}]*+)\}\s*+(?:,\s*+[\w-]++\s*+)?\)\s*+,?")
_WINDOW_FIELDS = {
    "size": ("size",),
    "stride": ("stride",),
    "pad": ("low", "high"),
    "lhs_dilate": ("base_dilation",),
    "rhs_dilate": ("window_dilation",),
    "rhs_reversal": ("reversed",),
}


def unquote(text: str) -> str:
    r"""Return a string's content, with C's escapes undone. Other text is returned as it is.

    >>> unquote(r'"caf\303\251 \"x\""')
    'café "x"'
    """
    if not text.startswith('"'):
        return text
    if "\\" not in text:
        return text[1:-1]
    data = _ESCAPE.sub(_unescape, text[1:-1].encode(errors="replace"))
    return data.decode(errors="replace")


def _unescape(escape: re.Match[bytes]) -> bytes:
    return codecs.decode(escape[0], "unicode_escape").encode("latin-1")


def quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'


def fields(text: str) -> dict[str, str]:
    """Return the `key=value` pairs inside braces, as in `metadata`."""
    return {key: unquote(value) for key, value in _FIELD.findall(text)}


def inside_braces(text: str, example: str) -> str:
    if not text.startswith("{"):
        raise TextError(f"expected braces, as in {example}, found {brief(text)}.")
    return without_comments(text[1:-1])


def braces(values: Iterable[object]) -> str:
    return "{" + ",".join(map(str, values)) + "}"


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise TextError(f"expected true or false, found {brief(text)}.")
    return text.lower() == "true"


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise TextError(f"expected a number, found {brief(text)!r}.") from None


def _numbers(text: str, separator: str, counts: tuple[int, ...], example: str) -> list[int]:
    parts = text.split(separator)
    if len(parts) not in counts:
        raise TextError(f"expected {example}, found {brief(text.strip())!r}.")
    return [integer(part) for part in parts]


def _slice(text: str) -> tuple[SliceDim, ...]:
    inside = inside_braces(text, "{[0:8], [2:10:2]}")
    ranges = [part.strip().removeprefix("[").removesuffix("]") for part in inside.split(",")] if inside.strip() else []
    return tuple(SliceDim(*_numbers(part, ":", (2, 3), "[start:stop] or [start:stop:step]")) for part in ranges)


def _padding(text: str) -> tuple[PadDim, ...]:
    parts = text.split("x") if text not in ("", "{}") else []
    return tuple(PadDim(*_numbers(part, "_", (2, 3), "low_high or low_high_interior")) for part in parts)


def _window(text: str) -> tuple[WindowDim, ...]:
    columns: dict[str, list[Any]] = {}
    for item in re.sub(r"= ", "=", " ".join(inside_braces(text, "{size=3x3}").split()).replace(" =", "=")).split():
        key, _, value = item.partition("=")
        if key not in _WINDOW_FIELDS:
            raise TextError(f"a window has {', '.join(_WINDOW_FIELDS)}, but no {brief(key)}.")
        names = _WINDOW_FIELDS[key]
        if names[0] in columns:
            raise TextError(f"the window's {key} is given twice.")
        rows = [_numbers(part, "_", (len(names),), "_".join(names)) for part in value.split("x")]
        columns |= {name: [row[k] for row in rows] for k, name in enumerate(names)}
    if any(len(column) != len(columns.get("size", ())) for column in columns.values()):
        raise TextError("a window needs a size, and the same number of dimensions in each of its fields.")
    if "reversed" in columns:
        columns["reversed"] = [bool(flag) for flag in columns["reversed"]]
    return tuple(WindowDim(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))


def _format_window(window: tuple[WindowDim, ...]) -> str:
    items = [
        f"{key}=" + "x".join("_".join(str(int(getattr(dim, name))) for name in names) for dim in window)
        for key, names in _WINDOW_FIELDS.items()
        if any(getattr(dim, name) != WindowDim._field_defaults.get(name) for dim in window for name in names)
    ]
    return "{" + " ".join(items) + "}"


def _conv_labels(rank: int) -> list[str]:
    return [letters + "0123456789"[: max(rank - 2, 0)] for letters in ("bf", "oi", "bf")]


def _dim_labels(text: str) -> ConvDims:
    parts = re.split("_|->", text)
    wanted = _conv_labels(len(parts[0]))
    if list(map(sorted, parts)) != list(map(sorted, wanted)):
        raise TextError(f"expected labels such as b01f_01io->b01f, found {brief(text)}.")
    return ConvDims(*(tuple(map(part.index, labels)) for part, labels in zip(parts, wanted, strict=True)))


def _format_dim_labels(dims: ConvDims) -> str:
    pairs = zip(dims, _conv_labels(len(dims.input)), strict=True)
    return "{}_{}->{}".format(*("".join(labels[order.index(d)] for d in sorted(order)) for order, labels in pairs))


def _backend_config(text: str) -> dict[str, Any]:
    """Read JSON, quoted or not, or an MLIR dictionary. Anything else is kept whole under the key "opaque"."""
    content = unquote(text)
    config = _json(content)
    if isinstance(config, dict):
        return config
    if content.startswith("{") and (pairs := _FIELD.findall(content)):
        return {key: _json(value) for key, value in pairs}
    return {"opaque": content} if content else {}


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _aliases(text: str) -> tuple[Alias, ...]:
    inside, aliases, position = inside_braces(text, "{ {0}: (1, {}) }").rstrip(), [], 0
    while position < len(inside):
        if not (found := _ALIAS.match(inside, position)):
            raise TextError("expected aliases such as { {0}: (1, {}, may-alias) }.")
        aliases.append(Alias(integers(found[1]), integer(found[2]), integers(found[3])))
        position = found.end()
    return tuple(aliases)


def _format_aliases(aliases: tuple[Alias, ...]) -> str:
    return "{ " + ", ".join(f"{braces(a.output)}: ({a.parameter}, {braces(a.path)}, may-alias)" for a in aliases) + " }"


def _format_slice(dims: tuple[SliceDim, ...]) -> str:
    return "{" + ", ".join(f"[{':'.join(map(str, dim if dim.step != 1 else dim[:2]))}]" for dim in dims) + "}"


def _format_padding(dims: tuple[PadDim, ...]) -> str:
    width = 3 if any(dim.interior for dim in dims) else 2
    return "x".join("_".join(map(str, dim[:width])) for dim in dims) or "{}"


_INTEGERS = """dimensions dynamic_slice_sizes slice_sizes lhs_batch_dims rhs_batch_dims lhs_contracting_dims
    rhs_contracting_dims offset_dims collapsed_slice_dims start_index_map operand_batching_dims
    start_indices_batching_dims update_window_dims inserted_window_dims scatter_dims_to_operand_dims
    input_batching_dims scatter_indices_batching_dims fft_length"""
_INTEGER = """index index_vector_dim iota_dimension k exponent_bits mantissa_bits feature_group_count
    batch_group_count inferred_dimension num_carries feature_index replica_count num_partitions"""
_BOOLEAN = """is_scheduled is_stable largest lower left_side unit_diagonal indices_are_sorted unique_indices
    is_reverse is_associative custom_call_has_side_effect"""

CODECS: Mapping[str, Codec] = {
    **dict.fromkeys(_INTEGERS.split(), Codec(lambda text: integers(inside_braces(text, "{0,1}")), braces)),
    **dict.fromkeys(_INTEGER.split(), Codec(integer, str)),
    **dict.fromkeys(_BOOLEAN.split(), Codec(_boolean, lambda flag: str(flag).lower())),
    "epsilon": Codec(_real, repr),
    "slice": Codec(_slice, _format_slice),
    "padding": Codec(_padding, _format_padding),
    "window": Codec(_window, _format_window),
    "dim_labels": Codec(_dim_labels, _format_dim_labels),
    "backend_config": Codec(_backend_config, lambda config: json.dumps(config, separators=(",", ":"))),
    "input_output_alias": Codec(_aliases, _format_aliases),
    "custom_call_target": Codec(unquote, quote),
    "direction": Codec(lambda text: unquote(text).upper(), str),
}
VERBATIM = Codec(str, str)

CALLEE_KEYS = frozenset(
    ("to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation")
)
CALLEE_LIST_KEYS = frozenset(("branch_computations", "called_computations"))
