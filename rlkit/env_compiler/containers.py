"""The storage of lists, deques, sets and dicts, on which the library writes their methods."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from rlkit.env_compiler import memory
from rlkit.env_compiler.code import Operand
from rlkit.env_compiler.flow import Flow
from rlkit.env_compiler.kinds import (
    ITEMS,
    KEYS,
    MISSING,
    TEXTS,
    Atoms,
    Form,
    Record,
    Region,
    Scalar,
    Type,
    Unsupported,
    form_of,
)
from rlkit.env_compiler.machine import before_writing
from rlkit.env_compiler.table import outlined, primitive
from rlkit.env_compiler.values import (
    FORMATTED,
    NONE,
    UNWRITTEN,
    Items,
    Known,
    Value,
    Word,
    integer,
    is_numeric,
)


def allocate(c: Flow, region: Region, slots: Operand) -> Word:
    """Return a collection with so many slots in use, which are yet to be filled."""
    code = c.code
    c.require(code.test("ult", slots, 1 << 26), "a list is too long")
    storage = 0 if slots == 0 else code.allocate(slots)
    thing = code.allocate(1, 2)
    for offset, word in enumerate((memory.POINTER, storage, slots, slots)):
        code.store(word, thing, memory.HEADER + 8 * offset)
    return Word(region, thing)


def list_of(c: Flow, items: Sequence[Value]) -> Word:
    made = new_list(c, Known(len(items)), Known(list))
    for index, value in enumerate(items):
        initialize(c, made, Known(index), value)
    return made


def dict_of(c: Flow, entries: dict[str, Value]) -> Word:
    region = c.new_region(dict, Form.DICT, detail=tuple(entries))
    c.world.note_keys(region, tuple(map(c.world.atom, entries)))
    made = allocate(c, region, 2 * len(entries))
    for index, (name, value) in enumerate(entries.items()):
        _note_entry(c, made, Known(name), value := _storable(c, made, value))
        c.write_slot(*_slot(c, made, 2 * index), Known(name))
        c.write_slot(*_slot(c, made, 2 * index + 1), value)
    return made


def keywords_in(c: Flow, mapping: Value) -> dict[str, Value]:
    """Return the entries of a dict whose keys never vary."""
    region = mapping.kind.find() if isinstance(mapping, Word) else None
    if isinstance(region, Region) and region.form is Form.DICT and not region.written:
        names = [c.world.atoms[number] for number in region.certain or ()]
        if all(isinstance(place, int) or place == KEYS for place in region.places) and len(
            names
        ) == sum(isinstance(place, int) for place in region.places):
            return {name: c.call(dict.__getitem__, mapping, Known(name)) for name in names}
    raise Unsupported("it passes a dict whose keys vary as keywords")


@primitive()
def new_list(c: Flow, length: Value, cls: Known = Known(list), maxlen: Value = NONE) -> Word:  # noqa: B008
    """Return a collection of this length, all of whose items must then be initialized."""
    if not isinstance(maxlen, Known):
        raise Unsupported("a deque's maxlen varies")
    variant = None if maxlen.value is None else int(maxlen.value)
    region = c.new_region(cls.value, form_of(cls.value) or Form.LIST, variant)
    c.world.note_length(region, length.value if isinstance(length, Known) else None)
    return allocate(c, region, c.bits(length))


@primitive()
def new_dict(c: Flow, cls: Known = Known(dict), factory: Value = NONE) -> Value:  # noqa: B008
    if not isinstance(factory, Known):
        raise Unsupported("a defaultdict's factory is made in the step", "Use a plain function.")
    region = c.new_region(cls.value, Form.DICT, factory.value)
    c.world.note_keys(region, ())
    return allocate(c, region, 0)


@primitive()
def is_as_loaded(c: Flow, collection: Word) -> Value:
    """Return whether compiled code puts nothing into any of these collections."""
    return Known(not collection.kind.find().written)


@primitive()
def variant(c: Flow, collection: Word) -> Value:
    return Known(collection.kind.variant)


@primitive(splits=1)
def initialize(c: Flow, collection: Word, index: Value, value: Value) -> None:
    c.world.add(collection.kind, ITEMS, c.type_of(value))
    c.write_slot(*_slot(c, collection, c.bits(index)), value)


@primitive()
def size(c: Flow, collection: Word) -> Value:
    region = collection.kind.find()
    if region.form is not Form.DICT and region.length is not None:
        return Known(region.length)
    if not region.places:
        return Known(0)
    used = c.code.load(collection.bits, memory.USED)
    return integer(c.code.op("lshr", used, 1) if region.form is Form.DICT else used)


@primitive(splits=1)
def item(c: Flow, collection: Word, index: Value) -> Value:
    return _read(c, collection, c.bits(index), collection.kind.find().places.get(ITEMS, ()))


@primitive(splits=1)
def put(c: Flow, collection: Word, index: Value, value: Value) -> None:
    c.world.add(collection.kind, ITEMS, c.type_of(value))
    _write(c, collection, c.bits(index), value)


@primitive(splits=1)
def push(c: Flow, collection: Word, value: Value) -> None:
    c.world.add(collection.kind, ITEMS, c.type_of(value))
    _write(c, collection, _lengthen(c, collection, 1), value)


@primitive(splits=1)
def insert_at(c: Flow, collection: Word, index: Value, value: Value) -> None:
    c.world.add(collection.kind, ITEMS, c.type_of(value))
    at, used = c.bits(index), _lengthen(c, collection, 1)
    _move(c, collection, c.code.add(at, 1), at, c.code.sub(used, at))
    _write(c, collection, at, value)


@primitive(splits=1)
def remove_at(c: Flow, collection: Word, index: Value, count: Value = Known(1)) -> None:  # noqa: B008
    """Remove so many items, or entries."""
    code, width = c.code, 2 if collection.kind.form is Form.DICT else 1
    if width == 2:
        c.world.note_keys(collection.kind, ())
    at, gone = code.mul(c.bits(index), width), code.mul(c.bits(count), width)
    left = code.sub(code.load(collection.bits, memory.USED), gone)
    _set_used(c, collection, left)
    _move(c, collection, at, code.add(at, gone), code.sub(left, at))


@primitive()
def key_at(c: Flow, mapping: Word, index: Value) -> Value:
    type_ = mapping.kind.find().places.get(KEYS, ())
    return _read(c, mapping, c.code.mul(c.bits(index), 2), type_)


@primitive(splits=1)
def value_at(c: Flow, mapping: Word, index: Value, key: Value) -> Value:
    slot = c.code.add(c.code.mul(c.bits(index), 2), 1)
    return _read(c, mapping, slot, _type_at(c, mapping.kind.find(), c.type_of(key)))


@primitive(splits=1)
def set_value(c: Flow, mapping: Word, index: Value, key: Value, value: Value) -> None:
    """`key` is that of the entry."""
    value = _storable(c, mapping, value)
    for place in _places_of(c.type_of(key)):
        c.world.add(mapping.kind, place, c.type_of(value))
    _write(c, mapping, c.code.add(c.code.mul(c.bits(index), 2), 1), value)


@primitive(splits=1)
def add_entry(c: Flow, mapping: Word, key: Value, value: Value) -> None:
    _note_entry(c, mapping, key, value := _storable(c, mapping, value))
    at = _lengthen(c, mapping, 2)
    _write(c, mapping, at, key)
    _write(c, mapping, c.code.add(at, 1), value)


@primitive()
def dict_copy(c: Flow, mapping: Word, cls: Known) -> Value:
    source, code = mapping.kind.find(), c.code
    region = c.new_region(cls.value, Form.DICT, source.variant if cls.value is source.cls else None)
    c.world.note_keys(region, source.certain or ())
    for place, type_ in list(source.places.items()):
        c.world.add(region, place, type_)
    made = allocate(c, region, used := code.load(mapping.bits, memory.USED))
    ends = (code.add(*_slot(c, each, 0)) for each in (made, mapping))
    code.copy(*ends, code.mul(used, memory.SLOT))  # type: ignore[call-arg]
    return made


@primitive(splits=1)
def has_always(c: Flow, mapping: Word, key: Value) -> Value:
    is_text = isinstance(key, Known) and type(key.value) is str
    return Known(is_text and c.bits(key) in (mapping.kind.find().certain or ()))


@primitive(splits=1)
def constant_at(c: Flow, mapping: Word, key: Value) -> Value:
    """Return the value at a key if all these dicts have the same one, or else MISSING."""
    if not has_always(c, mapping, key).value:
        return Known(MISSING)
    return c.only_value(_type_at(c, mapping.kind.find(), c.type_of(key))) or Known(MISSING)


@primitive(splits=0)
def check_key(c: Flow, key: Value) -> None:
    """Keys are found by comparing them, which must come to the same as hashing them."""
    if not _is_plain(c.type_of(key)):
        raise Unsupported("it uses a key that is not a number, a text, a tuple or a plain object")


@primitive()
def holds_only_numbers(c: Flow, sequence: Items | Word) -> Value:
    if isinstance(sequence, Items):
        return Known(all(map(is_numeric, sequence.items)))
    kinds = sequence.kind.find().places.get(ITEMS, ())
    return Known(all(isinstance(kind, Scalar) for kind in kinds))


def _is_plain(type_: Type) -> bool:
    for kind in type_:
        if isinstance(kind, Record):
            if not issubclass(kind.cls, tuple) or not all(map(_is_plain, kind.items)):
                return False
        elif isinstance(kind, Region) and kind.cls is tuple:
            if not all(isinstance(x, Scalar | Atoms) for x in kind.find().places.get(ITEMS, ())):
                return False
        elif not isinstance(kind, Scalar | Atoms) and kind.cls.__eq__ is not object.__eq__:
            return False
    return True


def _places_of(key: Type) -> list[Any]:
    places: list[Any] = []
    for kind in key:
        if isinstance(kind, Atoms) and issubclass(kind.cls, str):
            places += sorted(kind.numbers) if kind.cls is str and kind.numbers else [TEXTS]
        else:
            places.append(ITEMS)
    return places


def _type_at(c: Flow, region: Region, key: Type) -> Type:
    wanted = _places_of(key)
    if TEXTS in wanted:
        wanted += [place for place in region.places if isinstance(place, int)]
    elif any(isinstance(place, int) for place in wanted):
        wanted.append(TEXTS)
    return reduce(c.world.join, [region.places.get(place, ()) for place in wanted], ())


def _storable(c: Flow, mapping: Word, value: Value) -> Value:
    return Known(UNWRITTEN) if value is FORMATTED and c.world.drops_texts else value


def _note_entry(c: Flow, mapping: Word, key: Value, value: Value) -> None:
    c.world.add(mapping.kind, KEYS, c.type_of(key))
    for place in _places_of(c.type_of(key)):
        c.world.add(mapping.kind, place, c.type_of(value))


def _slot(c: Flow, collection: Word, index: Operand) -> tuple[Operand, Operand]:
    offset = c.code.add(c.code.mul(index, memory.SLOT), memory.HEADER)
    return c.code.load(collection.bits, memory.STORAGE), offset


def _read(c: Flow, collection: Word, index: Operand, type_: Type) -> Value:
    if not type_:
        c.leave("a collection is empty")
    return c.only_value(type_) or c.read_slot(*_slot(c, collection, index), type_)


def _write(c: Flow, collection: Word, index: Operand, value: Value) -> None:
    c.world.note_write(collection.kind, ITEMS)
    storage, offset = _slot(c, collection, index)
    before_writing(c, storage, c.code.add(storage, offset), memory.SLOT)
    c.write_slot(storage, offset, value)


def _move(c: Flow, collection: Word, to: Operand, source: Operand, count: Operand) -> None:
    def move() -> None:
        storage, offset = _slot(c, collection, to)
        start, length = c.code.add(storage, offset), c.code.mul(count, memory.SLOT)
        before_writing(c, storage, start, length)
        c.code.copy(start, c.code.add(*_slot(c, collection, source)), length)

    c.fork(c.code.test("sgt", count, 0), move, lambda: None)


def _set_used(c: Flow, collection: Word, used: Operand) -> None:
    c.world.note_write(collection.kind, ITEMS)
    c.world.note_length(collection.kind, None)
    before_writing(c, collection.bits, c.code.add(collection.bits, memory.STORAGE), 24)
    c.code.store(used, collection.bits, memory.USED)


def _lengthen(c: Flow, collection: Word, slots: int) -> Operand:
    """Return the first of so many new slots."""
    c.world.note_write(collection.kind, ITEMS)
    c.world.note_length(collection.kind, None)
    return c.bits(c.call(_take_slots, integer(collection.bits), Known(slots)))


@outlined
def _take_slots(address: int, slots: int) -> Any:
    return _write_take_slots(address, slots)


@primitive()
def _write_take_slots(c: Flow, address: Value, slots: Value) -> Value:
    code, thing = c.code, c.bits(address)
    before_writing(c, thing, code.add(thing, memory.STORAGE), 24)
    used = code.load(thing, memory.USED)
    code.store(needed := code.add(used, c.bits(slots)), thing, memory.USED)

    def grow() -> None:
        room, kept = code.most(code.mul(needed, 2), 6), code.mul(used, memory.SLOT)
        first = code.add(storage := code.allocate(room), memory.HEADER)
        code.copy(first, code.add(code.load(thing, memory.STORAGE), memory.HEADER), kept)
        code.zero(code.add(first, kept), code.sub(code.mul(room, memory.SLOT), kept))
        code.store(storage, thing, memory.STORAGE)
        code.store(room, thing, memory.ROOM)

    c.fork(code.test("sgt", needed, code.load(thing, memory.ROOM)), grow, lambda: None)
    return integer(used)
