"""The instructions that the interpreter knows, each with a pattern for its modifiers.

A sum or a product of floats must name its rounding: without one, ptxas may fuse it with its neighbour.
"""

import re

_INTEGER, _WORD, _BITS = "[su](16|32|64)", "[su](32|64)", "b(16|32|64)"
_FLOAT, _ROUNDING = "(b?f16(x2)?|f32|f64)", "r[nzmp]"
_ROUNDED = f"{_ROUNDING}( ftz)?( sat)? {_FLOAT}"
_APPROXIMATE = f"approx( ftz)? {_FLOAT}"
_NUMBER, _STORED = f"([su](8|16|32|64)|{_FLOAT})", "(v[24] )?([bsu](8|16|32|64)|f32|f64)"
_ORDER = "(eq|ne|lt|le|gt|ge)"

_PATTERNS = {
    "add sub": f"{_INTEGER}|cc {_WORD}|{_ROUNDED}",
    "addc subc": f"(cc )?{_WORD}",
    "mul": f"(lo|hi|wide) {_INTEGER}|{_ROUNDED}",
    "mad": f"(lo|hi|wide) {_INTEGER}|(lo|hi) cc {_WORD}",
    "madc": f"(lo|hi) (cc )?{_WORD}",
    "fma": _ROUNDED,
    "div": f"{_INTEGER}|{_ROUNDED}|{_APPROXIMATE}|full( ftz)? f32",
    "rem": _INTEGER,
    "neg abs": f"s(16|32|64)|(ftz )?{_FLOAT}",
    "min max": f"{_INTEGER}|(ftz )?(NaN )?{_FLOAT}",
    "sqrt rcp": f"{_ROUNDED}|{_APPROXIMATE}",
    "rsqrt ex2 lg2 sin cos tanh": _APPROXIMATE,
    "copysign": "f32|f64",
    "and or xor not": f"pred|{_BITS}",
    "popc clz brev bfi": "b32|b64",
    "bfe": _WORD,
    "shl": _BITS,
    "shr": _INTEGER,
    "shf": "[lr] (wrap|clamp) b32",
    "prmt": "b32",
    "setp": f"{_ORDER} {_INTEGER}|(lo|ls|hi|hs) u(16|32|64)|(eq|ne) {_BITS}|({_ORDER}u?|nan|num) {_FLOAT}",
    "selp": f"{_BITS}|{_INTEGER}|f32|f64",
    "mov": f"pred|{_BITS}|{_INTEGER}|f32|f64",
    "cvt": f"({_ROUNDING}i? )?(ftz )?(sat )?{_NUMBER} {_NUMBER}",
    "cvta": "(to )?(global|shared|local|const) u64",
    "ld": f"(volatile )?((global( nc)?|shared|local|param|const) )?{_STORED}",
    "st": f"((global|shared|local|param) )?{_STORED}",
    "atom": "(relaxed )?((cta|gpu|sys) )?((global|shared) )?"
    f"(add ([su](32|64)|f32|f64)|add noftz b?f16|(min|max|inc|dec) {_WORD}|(and|or|xor|exch|cas) {_BITS})",
    "shfl": "sync (up|down|bfly|idx) b32",
    "mma": r"sync aligned m(8|16)n8k\d+ row col "
    "(f32 (f16 f16|bf16 bf16|tf32 tf32) f32|f16 f16 f16 f16|s32 (s8 s8|u8 u8) s32)",
    "ldmatrix": "sync aligned m8n8 x[124] (trans )?shared b16",
    "cp": "async (c[ag] shared global|commit_group|wait_group)",
    "vote": "sync ballot b32",
    "match": "any sync b(32|64)",
    "activemask": "b32",
    "bar": "sync|warp sync|red popc u32",
    "membar": "gl",
    "bra call": "(uni)?",
    "brx": "idx( uni)?",
    "ret exit": "",
}
_FORMS = {name: re.compile(pattern) for names, pattern in _PATTERNS.items() for name in names.split()}


def is_known(name, modifiers):
    return name in _FORMS and _FORMS[name].fullmatch(" ".join(modifiers)) is not None
