"""Decides whether two stores hold the same value, from the text that each store itself prints."""

import json
import math
import re
import struct
import uuid
from datetime import date
from decimal import ROUND_HALF_UP, Decimal, getcontext

getcontext().prec = 500
MICROS_PER_DAY = 86_400_000_000
NUMERIC_KINDS = {"number", "float32", "float64", "boolean", "bits", "bit_field"}


def parse_json(text):
    return json.loads(text, parse_float=Decimal)


def round_to_float32(number):
    return struct.unpack("f", struct.pack("f", float(number)))[0]


def parse_duration(text):
    days, sign, hours, minutes, seconds = re.fullmatch(
        r"(?:(-?\d+) days? ?)?(?:([-+]?)(\d+):(\d\d):([\d.]+))?", text
    ).groups()
    micros = (int(hours or 0) * 3600 + int(minutes or 0) * 60 + Decimal(seconds or 0)) * 10**6
    return int(days or 0) * MICROS_PER_DAY + (-micros if sign == "-" else micros)


def parse_timestamp(text):
    """Returns microseconds since 1970."""
    if text.endswith("infinity"):
        return float(text)
    year, month, day, clock, era = re.fullmatch(
        r"([-+]?\d+)-(\d\d)-(\d\d)(?:[ T]([\d:.]+)(?:Z|\+00|\+00:00)?)?( BC)?", text
    ).groups()
    cycles, year = divmod(1 - int(year) if era else int(year), 400)
    days = (date(2000 + year, int(month), int(day)) - date(1970, 1, 1)).days + (cycles - 5) * 146_097
    return days * MICROS_PER_DAY + parse_duration(clock or "")


PARSERS = {
    "number": Decimal,
    "bit_field": Decimal,
    "float32": round_to_float32,
    "float64": float,
    "boolean": lambda text: {"t": 1, "true": 1, "1": 1, "f": 0, "false": 0, "0": 0}[text],
    "bytes": lambda text: bytes.fromhex(text[2:]) if text.startswith("\\x") else text.encode(),
    "timestamp": parse_timestamp,
    "time": parse_duration,
    "interval": lambda text: text if "mon" in text else parse_duration(text),
    "uuid": uuid.UUID,
    "json": parse_json,
}


class StoredValue:
    """A value of `kind` that its store prints as `text`. `elements` is an array as PostgreSQL converts it to JSON."""

    def __init__(self, kind, text, declared="", elements=None):
        self.kind, self.text, self.declared, self.elements = kind, text, declared, elements

    def __repr__(self):
        return f"{self.text!r} ({self.declared or self.kind})"

    def parse(self):
        return PARSERS.get(self.kind, str)(self.text)

    def get_number(self):
        if self.kind == "bits":
            return Decimal(int(self.text, 2))
        if self.kind == "float32":
            candidates = (f"{self.parse():.{digits}g}" for digits in range(1, 10))
            return Decimal(
                next(
                    text
                    for text in candidates
                    if not math.isfinite(float(text)) or round_to_float32(text) == self.parse()
                )
            )
        return Decimal(repr(self.parse()) if self.kind == "float64" else self.parse())

    def get_bits(self):
        if self.kind == "bytes":
            return "".join(f"{byte:08b}" for byte in self.parse())
        return self.text if self.kind == "bits" else f"{int(self.text):b}".zfill(self.get_modifiers()[0])

    def get_modifiers(self):
        return [int(number) for number in re.findall(r"(?<=[(,])-?\d+", self.declared)]


def from_json(value):
    """A JSON scalar as the value of its own kind."""
    if isinstance(value, bool):
        return StoredValue("boolean", str(int(value)))
    return StoredValue("text", value) if isinstance(value, str) else StoredValue("number", str(value))


def is_equal(left, right):
    return left == right or (left != left and right != right)


def flatten_to_text(items):
    return [
        flatten_to_text(item) if isinstance(item, list) else item if item is None else normalize_element(item)
        for item in items
    ]


def normalize_element(item):
    return Decimal(item) if re.fullmatch(r"[\d.]+", str(item)) else item


def is_same_number(source, actual):
    number = source.get_number()
    if actual.kind in ("float32", "float64") and len(actual.get_modifiers()) < 2:
        is_exact_required = source.kind not in ("float32", "float64") and number.is_finite() and number == int(number)
        nearest = PARSERS[actual.kind](number)
        is_exact = not is_exact_required or number in (Decimal(nearest), actual.get_number())
        return is_equal(nearest, actual.parse()) and (nearest == 0) == (number == 0) and is_exact
    modifiers = [6, 2] if actual.declared in ("price", "money") else actual.get_modifiers()
    if source.kind in ("float32", "float64") and len(modifiers) == 2 and number.is_finite() and modifiers != [65, 30]:
        number = Decimal(f"{number:.14e}").quantize(Decimal(1).scaleb(-modifiers[1]), ROUND_HALF_UP)
    if actual.kind in ("float32", "float64"):
        return PARSERS[actual.kind](number) == actual.parse()
    return str(number) == "NaN" == actual.text or number == actual.get_number()


def is_same_time(source, actual):
    micros, modifiers = source.parse(), actual.get_modifiers()
    if modifiers and not isinstance(micros, str) and math.isfinite(micros):
        unit = 10 ** (6 - modifiers[0])
        micros = (math.floor if actual.kind == "timestamp" else math.trunc)(Decimal(micros) / unit) * unit
    return micros == actual.parse()


def is_same_text(source, actual):
    """`source` is text, which a destination reads as its own kind."""
    text = source.text
    if actual.kind == "bit_field" and re.fullmatch(f"[01]{{{actual.get_modifiers()[0]}}}", text):
        return text == actual.get_bits()
    if actual.kind in NUMERIC_KINDS - {"boolean", "bits"}:
        return is_same_number(StoredValue("number", text), actual)
    if actual.kind == "array":
        return text == actual.text or flatten_to_text(
            parse_json(text.translate({123: "[", 125: "]"}))
        ) == flatten_to_text(actual.elements)
    if actual.kind == "parsed":
        return actual.text in (text, text.replace(" ", ""), text + "+00")
    if actual.kind == "interval" and re.fullmatch(r"-?[\d.]+", text):
        return Decimal(text) * 10**6 == actual.parse()
    if actual.kind == "timestamp" and re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    return is_same(StoredValue(actual.kind, text), actual)


def is_same(source, actual):
    """Whether `actual` is `source` after one of the documented conversions. A pair without one is never the same."""
    kinds = {source.kind, actual.kind}
    if actual.kind == "json":
        value = actual.parse()
        if source.kind in ("json", "array"):
            return value == (source.parse() if source.kind == "json" else source.elements)
        if source.kind == "text" and value != source.text:
            return value == parse_json(source.text)
        return not isinstance(value, (list, dict)) and is_same(source, from_json(value))
    if actual.declared.startswith("set"):
        text = source.parse() if source.kind == "json" else source.text
        return sorted(text.split(",")) == sorted(actual.text.split(","))
    if actual.kind == "text":
        text = source.text.rstrip(" ") if re.match(r"char(acter)?\(", actual.declared) else source.text
        if source.kind == "json" and not actual.text.startswith(("{", "[", '"')) and source.parse() == actual.text:
            return True
        return is_equal(StoredValue(source.kind, text).parse(), StoredValue(source.kind, actual.text).parse())
    if source.kind == "json":
        if actual.kind == "bytes":
            return source.parse() == actual.parse().decode() or source.parse() == parse_json(actual.parse())
        if isinstance(source.parse(), list):
            return (
                is_same_text(StoredValue("text", source.text), actual) if actual.kind in ("array", "parsed") else False
            )
        return is_same(from_json(source.parse()), actual)
    if source.kind == "text":
        return is_same_text(source, actual)
    if kinds <= {"bits", "bit_field", "bytes"} and (kinds == {"bits"} or "bytes" in kinds and len(kinds) == 2):
        return (
            int(source.get_bits() or "0", 2) == int(actual.text)
            if actual.kind == "bit_field"
            else source.get_bits() == actual.get_bits()
        )
    if (source.kind, actual.declared) == ("bytes", "bit(1)"):
        return int(source.get_bits() or "0", 2) == actual.parse()
    if kinds <= NUMERIC_KINDS:
        return is_same_number(source, actual)
    if kinds == {"timestamp"} or kinds <= {"time", "interval"}:
        return is_same_time(source, actual)
    if kinds == {"uuid", "bytes"}:
        return len({value.parse().bytes if value.kind == "uuid" else value.parse() for value in (source, actual)}) == 1
    if kinds == {"array"}:
        return flatten_to_text(source.elements) == flatten_to_text(actual.elements)
    if (source.kind, actual.declared) == ("time", "timetz"):
        return source.parse() == parse_duration(actual.text.removesuffix("+00"))
    if actual.kind == "bytes" and source.kind in ("array", "parsed"):
        return source.text.encode() == actual.parse()
    return source.kind == actual.kind and source.parse() == actual.parse()
